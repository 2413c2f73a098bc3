"""What counts as a tie between eigenvalues or singular values, and what follows from one.

The vectors of tied values have no derivative, and no cotangent can show that the loss is
indifferent to them, so their derivative is NaN. The values have a kink, where the subgradient of
least norm gives each the mean of the group; that leaves symmetric functions exact.
"""

from typing import Any, NamedTuple

import interop
from interop import Array

from ._arguments import LinAlgError, index_range
from ._frechet import Linear
from ._matrices import (
    adjoint,
    column_dots,
    conj,
    epsilon,
    imaginary,
    indices,
    is_complex,
    largest,
    real,
)
from ._resolvent import Blocks


class Selection(NamedTuple):
    """The values that the caller wants, and the broadening that they asked for."""

    start: int
    stop: int
    broadening: float | None

    def of(self, x: Array) -> Array:
        return x[..., self.start : self.stop]


def select(function: str, count: int, subset_by_index: Any, broadening: Any) -> Selection:
    if broadening is not None and not broadening > 0:
        raise LinAlgError(
            f"{function}: argument 'broadening' is {broadening!r}. "
            "Pass a positive width in the units of the values, or None for exact derivatives."
        )
    return Selection(*index_range(function, subset_by_index, count), broadening)


def tolerance(x: Array) -> float:
    """Gaps below this, relative to the norm, are ties: 3e-13 in double and 3e-6 in single.

    Forming a matrix and decomposing it splits a tie by tens of roundings. Double precision can
    spare a wider margin than single, where the gaps of ordinary matrices come close to that.
    """
    return float(epsilon(x) ** 0.8)


def rounding_error(a: Array, vectors: Array) -> Array:
    """How far rounding the entries of `a` can move the value that belongs to each vector.

    It is far below the norm for the small values of a graded matrix, which are then not mistaken
    for zero or for one another.
    """
    xp = interop.namespace(a, vectors)
    rows = largest(a)
    reach = xp.minimum(xp.sum(rows * xp.abs(vectors), axis=-2), xp.sum(largest(rows, -2), axis=-2))
    return 16 * epsilon(a) * reach


def clearly_apart(values: Array) -> bool:
    """Whether sorted values are known to have no tie, which spares looking for groups."""
    xp = interop.namespace(values)
    gaps = xp.abs(values[..., 1:] - values[..., :-1])
    return bool(interop.concrete(xp.all(gaps > tolerance(values) * largest(values))))


def averaging(values: Array, error: Array) -> Linear:
    """The map that replaces each entry that belongs to a tied value by the mean of its group.

    Its matrix is symmetric with rows that sum to one, even where nearness is not transitive. So it
    is its own adjoint, and equal cotangents pass through it unchanged.
    """
    xp = interop.namespace(values, error)
    reach = xp.maximum(tolerance(values) * xp.abs(values), error)
    gaps = xp.abs(values[..., :, None] - values[..., None, :])
    near = (gaps <= reach[..., None, :]) & (gaps <= reach[..., :, None])
    counts = xp.sum(xp.where(near, xp.ones_like(gaps), 0.0), axis=-1)
    largest_count = xp.maximum(counts[..., :, None], counts[..., None, :])
    shares = xp.where(near, 1 / xp.clip(largest_count, min=1.0), 0.0)
    left_over = 1 - xp.sum(shares, axis=-1)
    return lambda x: interop.namespace(x).sum(shares * x[..., None, :], axis=-1) + left_over * x


def reciprocal(gaps: Array, norm: Array, excluded: Array, broadening: float | None) -> Array:
    """`1 / gaps`: 0 where `excluded`, and NaN at a tie unless the caller asked for broadening."""
    xp = interop.namespace(gaps)
    if broadening is None:
        safe = xp.where(xp.abs(gaps) <= tolerance(gaps) * norm, xp.nan, gaps)
        return 1 / xp.where(excluded, xp.inf, safe)
    width = xp.hypot(gaps, xp.zeros_like(gaps) + broadening)
    return xp.where(excluded, 0.0, gaps / width * (1 / width))


def splice(selected: Array, whole: Array, start: int) -> Array:
    """`whole`, with the `selected` columns in place of its own."""
    stop = start + selected.shape[-1]
    if stop - start == whole.shape[-1]:
        return selected
    xp = interop.namespace(selected, whole)
    return xp.concat([whole[..., :start], selected, whole[..., stop:]], axis=-1)


def _largest_entries(vectors: Array) -> tuple[Array, Array]:
    """A mask of the largest entry in each column, and a row of those entries."""
    xp = interop.namespace(vectors)
    sizes = xp.abs(interop.stop_gradient(vectors))
    # Entries of equal size are common, and rounding must not choose between them.
    earliness = sizes.shape[-2] - indices(sizes.shape[-2], sizes)[:, None]
    candidates = xp.where(sizes >= 0.999 * largest(sizes, axis=-2), earliness, 0)
    first = earliness == largest(candidates, axis=-2)
    return first, xp.sum(xp.where(first, vectors, 0.0), axis=-2, keepdims=True)


def phase_correction(vectors: Array) -> Array:
    """The unit factors that make the largest entry of each column real and positive.

    LAPACK's phases are arbitrary or depend on an entry that may vanish. With these the vectors are
    a smooth function of the matrix, and even a loss that sees the phase gets its true derivative.
    """
    entries = _largest_entries(vectors)[1]
    return conj(entries) / interop.namespace(vectors).abs(entries)


def _anchors(vectors: Array) -> Array:
    first, entries = _largest_entries(vectors)
    return interop.namespace(vectors).where(first, 1 / conj(entries), 0.0)


def hold_phase(vectors: Blocks, tangents: Blocks) -> Blocks:
    """Turn all the blocks together, so that the largest entries of the last keep their phase."""
    if not is_complex(vectors[-1]):
        return tangents
    turn = imaginary(column_dots(_anchors(vectors[-1]), tangents[-1]))
    return tuple(tangent - v * turn for v, tangent in zip(vectors, tangents))


def hold_phase_adjoint(vectors: Blocks, cotangents: Blocks) -> Blocks:
    if not is_complex(vectors[-1]):
        return cotangents
    turn = imaginary(sum(map(column_dots, vectors, cotangents)))
    return *cotangents[:-1], cotangents[-1] - _anchors(vectors[-1]) * turn


def value_tangent(left: Array, moved: Array) -> Array:
    """The real diagonal of `U^H dA V`, given `U` and `dA V`."""
    return real(column_dots(left, moved))[..., 0, :]


def spectral_cotangent(
    shares: Array,
    selected: tuple[Array, Array],
    bases: tuple[Array, Array],
    start: int,
    extra: Array | float,
) -> Array:
    """`U diag(shares) V^H + extra V^H`, where `extra` belongs to the `selected` vectors.

    The other vectors are constants. They have a share only if they are tied with a selected one.
    """
    (u, v), shares = selected, shares[..., None, :]
    own = u * shares[..., start : start + u.shape[-1]] + extra
    if u.shape[-1] == bases[0].shape[-1]:
        return own @ adjoint(v)
    return splice(own, bases[0] * shares, start) @ adjoint(splice(v, bases[1], start))
