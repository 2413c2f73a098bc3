"""The inverse of a small operator, for systems whose units defeat a Krylov method.

It is written out because the engines' own raise an error for a singular matrix, which would take
the other rows of a batch with it.
"""

from collections.abc import Callable

from array_api_compat import device

import interop
from interop import Array

from .._solving import row, with_row
from ._krylov import Linear
from ._settings import Settings

_BALANCING_SWEEPS = 32


def inverse(apply: Linear, like: Array, needed: Array, settings: Settings) -> tuple[Array, Array]:
    """The inverse matrix if it is `needed`, and whether that is well-conditioned in some units."""
    xp, size = interop.namespace(like), like.shape[0]
    identity = xp.eye(size, dtype=like.dtype, device=device(like))

    def repeated(count: int, turn: Callable[[Array, Array], Array], start: Array) -> Array:
        return interop.while_loop(
            lambda s: needed & (s[0] < count), lambda s: (s[0] + 1, turn(*s)), (0, start)
        )[1]

    def read_column(j: Array, columns: Array) -> Array:
        return with_row(columns, j, apply(row(identity, j)))

    def balance(_: Array, units: Array) -> Array:
        """Sinkhorn's iteration, which finds the units of the equations."""
        shares = xp.abs(columns) / units
        return units * xp.sum(shares / xp.sum(shares, axis=1, keepdims=True), axis=0)

    def eliminate(j: Array, table: Array) -> Array:
        """A step of Gauss and Jordan, on the transpose beside the identity."""
        current = row(table, j)
        pivot = xp.argmax(xp.abs(current[:size]))
        current = current / row(current, pivot)
        reduced = table - row(table.T, pivot)[:, None] * current
        return with_row(reduced, j, current)

    columns = repeated(size, read_column, xp.zeros_like(identity))
    units = repeated(_BALANCING_SWEEPS, balance, xp.max(xp.abs(columns), axis=0))
    table = repeated(size, eliminate, xp.concat([columns / units, identity], axis=1))
    matrix = table[:, size:].T @ xp.round(table[:, :size]) / units
    # The relative gains `A^-1 * A^T` are the same in all units, and large if `A` is near singular.
    condition = xp.max(xp.sum(xp.abs(matrix * columns), axis=1))
    return matrix, needed & (condition * settings.eps <= settings.acceptable)
