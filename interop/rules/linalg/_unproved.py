"""Checking a function of eigenvalues that no trace has proved elementwise.

Many are elementwise all the same: a special function, a table, a network on `w[..., None]`. Divided
differences call `f` again, at the eigenvalues and at a matrix of their midpoints, and take its
Jacobian to be diagonal. Those are the facts that are checked here, for the eigenvalues at hand.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from array_api_compat import device

import interop
from interop import Array

from .._solving.failure import repeats, require, require_repeated
from ._arguments import LinAlgError
from ._divided_differences import Elementwise, midpoints, slope, with_slope
from ._matrices import diagonal, epsilon

_NAME = "funm_hermitian: argument 'f'"
_NOT_ELEMENTWISE = (
    f"{_NAME} is not elementwise: what it gives for one eigenvalue depends on the others, or on "
    "their order or number. For a derivative in A, pass a function of each eigenvalue alone, and "
    "normalize or shift the matrix outside it."
)


@dataclass(frozen=True)
class Unproved:
    """`f`, which at every call must give at the eigenvalues what it first gave."""

    f: Elementwise
    values: Array
    slopes: Array | None = None

    def __call__(self, x: Array) -> Array:
        y = self._unchecked(x)
        at_eigenvalues = y if x.ndim == self.values.ndim else diagonal(y)
        repeated = _agree(self.values, interop.stop_gradient(at_eigenvalues))
        one = interop.namespace(x).ones((), dtype=x.dtype, device=device(x))
        return y * require_repeated(repeated, one, _NAME)

    def _unchecked(self, x: Array) -> Array:
        return self.f(x * 1)  # It may edit its argument.

    def with_slopes(self, w: Array) -> "Unproved":
        """For a pullback. The values alone would not show that `p` has changed in `1**p`."""
        return replace(self, slopes=slope(self)(w))

    @np.errstate(all="ignore")
    def require_elementwise(self, w: Array, x: Array, *, order: int) -> Array:
        """`x`, as `require` has it, if divided differences give the derivatives up to `order`."""
        f, points, slopes = self._unchecked, midpoints(w), slope(self)(w)
        if self.slopes is not None:
            x = require_repeated(_agree(self.slopes, slopes), x, _NAME)
        holds = _has_diagonal_jacobian(f, w)
        if order == 2:
            holds = holds & _has_diagonal_jacobian(slope(f, _irregular(_indices(w), w)), w)
        for nodes, table in zip((self.values, slopes), with_slope(f, points)):
            if table.shape != points.shape:
                raise LinAlgError(_NOT_ELEMENTWISE)
            # The midpoints are symmetric, and have the eigenvalues on their diagonal.
            holds = holds & _agree(nodes, diagonal(table)) & _agree(table, table.mT)
        return require(holds, x, _NOT_ELEMENTWISE, LinAlgError)


def _has_diagonal_jacobian(f: Elementwise, w: Array) -> Array:
    """Whether the result stays exactly still wherever `w` does.

    Any two eigenvalues differ in some bit of their index. So each is held still, at some turn,
    while any other moves.
    """
    xp, index = interop.namespace(w), _indices(w)
    steps, moved = _irregular(index, w), xp.zeros_like(w, dtype=xp.bool)
    for bit in range(max(int(math.prod(w.shape)) - 1, 0).bit_length()):
        for side in 0, 1:
            still = index // 2**bit % 2 == side
            # An infinite slope times no move is NaN, which is not greater than zero.
            moved = moved | (still & (xp.abs(slope(f, xp.where(still, 0, steps))(w)) > 0))
    return ~xp.any(moved)


def _indices(w: Array) -> Array:
    xp = interop.namespace(w)
    return xp.reshape(xp.arange(math.prod(w.shape), device=device(w)), w.shape)


def _irregular(index: Array, w: Array) -> Array:
    """Steps that do not cancel in a sum or a difference, as equal ones would."""
    xp = interop.namespace(w)
    return 2 + xp.sin(xp.astype(index, w.dtype))


def _agree(first: Array, again: Array) -> Array:
    """To half the digits, since kernels round by position and `f` may cancel inside."""
    xp = interop.namespace(first, again)
    if 0 in first.shape:
        return xp.all(first == again)
    size = xp.max(xp.where(xp.isfinite(first), xp.abs(first), 0), axis=-1, keepdims=True)
    return repeats(first, again, epsilon(first) ** 0.5 * size)
