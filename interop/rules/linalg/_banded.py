"""Banded linear systems, in time and memory that are linear in the number of unknowns.

Row `k` of the band holds the entries `A[j + k - upper, j]`, so it meets a vector shifted by
`k - upper`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

import interop
from interop import Array, Example, Thunk

from . import _samples
from ._arguments import LinAlgError, floating, integer, require_dense, require_operand
from ._host import each_matrix, require_solved, spec_of
from ._kernels import stacked_like
from ._matrices import conj, dense, epsilon, present

_REFINEMENTS = 4
_SINGULAR = (
    "solve_banded: argument 'ab' is singular. "
    "Remove its null space, by fixing an unknown or adding a multiple of the identity."
)


@interop.primitive(static="l_and_u")
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve `A @ x = b`, where `ab[u + i - j, j] = A[i, j]` for `l` lower and `u` upper diagonals.

    `b` is a vector `(n,)` or matrices `(..., n, k)`. The corners of `ab` are not read, and nothing
    is overwritten. A singular matrix is an error; compiled or mapped, its result is NaN.
    """
    require_dense("solve_banded", ab=ab, b=b)
    ab, b = floating(ab, b)
    counts = [integer("solve_banded", "l_and_u", count) for count in np.ravel(l_and_u)]
    if len(counts) != 2 or min(counts) < 0 or ab.ndim < 2 or ab.shape[-2] != sum(counts) + 1:
        raise LinAlgError(
            f"solve_banded: argument 'l_and_u' is {l_and_u!r}, and 'ab' has shape "
            f"{tuple(ab.shape)}. Pass (l, u), neither negative, and the shape (..., l + u + 1, n)."
        )
    require_operand("solve_banded", "b", b.shape, ab.shape[-1], ab.shape[:-2])
    xp = interop.namespace(ab, b)
    columns = xp.expand_dims(b, axis=-1) if b.ndim == 1 else b
    x = _solve(ab, stacked_like(columns, ab), upper=counts[1])
    return xp.squeeze(x, axis=-1) if b.ndim == 1 else x


@solve_banded.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    ab = _samples.normal(rng, 4, 4, dtype=complex) / 2 + np.array([[0], [4], [0], [0]])
    yield Example((2, 1), ab, _samples.normal(rng, 4))


def _shifted(x: Array, by: int) -> Array:
    """The rows `x[j + by]`, with zeros beyond the ends."""
    if by == 0:
        return x
    xp = interop.namespace(x)
    if by > 0:
        return xp.concat([x[..., by:, :], xp.zeros_like(x[..., :by, :])], axis=-2)
    return xp.concat([xp.zeros_like(x[..., by:, :]), x[..., :by, :]], axis=-2)


def _diagonals(ab: Array, upper: int) -> list[tuple[Array, int]]:
    """Each row of the band as a column, and its shift."""
    return [(ab[..., k, :, None], k - upper) for k in range(ab.shape[-2])]


def _row_sums(x: Array) -> Array:
    """Libraries are slow to sum over an axis of one."""
    return x[..., 0] if x.shape[-1] == 1 else interop.namespace(x).sum(x, axis=-1)


def _adjoint(ab: Array, upper: int) -> Array:
    rows = [_shifted(diagonal, -shift)[..., 0] for diagonal, shift in _diagonals(ab, upper)]
    return conj(interop.namespace(ab).stack(rows[::-1], axis=-2))


@interop.primitive
def _solve(ab: Array, b: Array, *, upper: int) -> Array:
    """Differentiating `A x = b` gives `A dx = db - dA x`."""
    return require_solved(_on_host(b, ab, upper=upper), (ab, b), _SINGULAR)


@_solve.frule(lazy=True)
def _forward(tangents: Any, ab: Array, b: Array, *, upper: int) -> Any:
    x, source = _solve(ab, b, upper=upper), dense(tangents[1], b)
    if present(tangents[0]):
        for diagonal, shift in _diagonals(dense(tangents[0], ab), upper):
            source = source - _shifted(diagonal * x, -shift)
    return x, _solve(ab, source, upper=upper)


@_solve.rrule
def _reverse(ab: Array, b: Array, *, upper: int) -> Any:
    xp, x, width = interop.namespace(ab, b), _solve(ab, b, upper=upper), ab.shape[-2]

    def pullback(dx: Array) -> Any:
        db = _solve(_adjoint(ab, upper), dx, upper=width - 1 - upper)

        def of_band() -> Array:
            right = -conj(x)
            rows = [_row_sums(_shifted(db, k - upper) * right) for k in range(width)]
            return xp.stack(rows, axis=-2)

        return Thunk(of_band), db

    return x, pullback


@interop.primitive(host=True, out=lambda b, ab, *, upper: spec_of(b), differentiable=False)
def _on_host(b: Array, ab: Array, *, upper: int) -> Array:
    return each_matrix(lambda b, ab: _checked(ab, b, upper), spec_of(b), b, ab)


def _checked(ab: Array, b: Array, upper: int) -> Array | None:
    """Pivoting bounds the error only beside the largest row, so each is checked on its own scale.
    A singular matrix shows in an `x` so large that `b` is lost in the rounding of `A x`.
    """
    (width, n), eps = ab.shape, epsilon(ab)
    counts, offsets = (width - 1 - upper, upper), upper - np.arange(width)
    magnitudes, allowed = abs(ab), 8 * (8 + width) * eps
    a: Any = scipy.sparse.dia_array((ab, offsets), shape=(n, n))
    sizes: Any = scipy.sparse.dia_array((magnitudes, offsets), shape=(n, n))
    x, residual = None, b
    for _ in range(_REFINEMENTS):
        try:
            step = scipy.linalg.solve_banded(counts, ab, residual, check_finite=False)
        except np.linalg.LinAlgError:
            return None
        x = step if x is None else x + step
        residual, terms = a @ x, sizes @ abs(x)
        np.subtract(b, residual, out=residual)
        if holds := np.all(abs(residual) - np.finfo(float).tiny / eps <= allowed * terms):
            break
    # This bound needs no pass over the rows, and mostly suffices.
    if holds and np.all(50 * eps * width * magnitudes.max() * _largest(x) <= _largest(b)):
        return x
    rows = (sizes @ np.ones(n))[:, None]
    lack, terms, source = (_largest(v / rows) for v in (residual, terms, b))
    return x if np.all((lack <= allowed * terms) & (50 * eps * terms <= source)) else None


def _largest(columns: Array) -> Array:
    return abs(columns).max(axis=0)
