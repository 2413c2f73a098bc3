"""Square linear systems, solved and differentiated with one LU factorization."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent

from . import _samples
from ._arguments import floating, require_matrix, require_operand, truth, unless_failed
from ._kernels import LU, lu_factor, lu_solve
from ._matrices import adjoint, dense, diagonal, epsilon, identity, indices, lazily, present


@interop.primitive
def solve(a: Array, b: Array) -> Array:
    """Solve `a @ x = b`, where `b` is a vector of shape `(n,)` or matrices `(..., n, k)`.

    A matrix that is singular to rounding is an error; compiled or mapped, its result is NaN.
    """
    return _like(b)(solve_factored(*_factored(a, b)))


def _factored(a: Array, b: Array) -> tuple[Array, Array, LU]:
    a, b = floating(a, b)
    require_matrix("solve", "a", a.shape, square=True)
    require_operand("solve", "b", b.shape, a.shape[-1], a.shape[:-2])
    packed, pivots = lu_factor(interop.stop_gradient(a))
    message = "solve: argument 'a' is singular. For a least-squares solution, use lstsq."
    return a, _columns(b)(b), LU(unless_failed(packed, is_singular(packed), message), pivots)


def _columns(b: Array) -> Callable[[Array], Array]:
    return lambda x: x[..., None] if np.ndim(b) == 1 else x


def _like(b: Array) -> Callable[[Array], Array]:
    return lambda x: x[..., 0] if np.ndim(b) == 1 else x


@solve.frule(lazy=True)
def _forward(tangents: Any, a: Array, b: Array) -> Any:
    x, dx = _factored_forward((tangents[0], lazily(_columns(b), tangents[1])), *_factored(a, b))
    return _like(b)(x), _like(b)(dx)


@solve.rrule
def _reverse(a: Array, b: Array) -> Any:
    x, of_columns = _factored_reverse(*_factored(a, b))

    def pullback(dx: Array) -> Any:
        da, db, _ = of_columns(_columns(b)(dx))
        return da, _like(b)(db)

    return _like(b)(x), pullback


@solve.examples
def _solve_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [3, 2, 1]), _samples.normal(rng, 3))
    a = _samples.with_singular_values(rng, [3, 2, 1], dtype=complex)
    yield Example(a, _samples.normal(rng, 3, 3))


def is_singular(packed: Array) -> Array:
    """Whether the smallest pivot is lost in the rounding of the sum that it was left over from.

    Pivot k is `a[k, k] - L[k, :k] @ U[:k, k]`. Comparing it with those terms, and not with the
    norm of the matrix, lets through a matrix that is only badly scaled.
    """
    xp, n = interop.namespace(packed), packed.shape[-1]
    sizes = xp.abs(diagonal(packed))
    if n <= 1:
        return xp.any(sizes == 0, axis=-1)
    k = xp.argmin(sizes, axis=-1, keepdims=True)
    row = xp.take_along_axis(packed, k[..., None], axis=-2)[..., 0, :]
    column = xp.take_along_axis(packed, k[..., None], axis=-1)[..., 0]
    terms = xp.sum(xp.abs(xp.where(indices(n, packed) < k, row, 0.0) * column), axis=-1)
    return xp.min(sizes, axis=-1) <= epsilon(packed) ** 0.9 * terms


def inverse(a: Array, lu: LU) -> Array:
    return solve_factored(a, identity(a.shape[-1], a), lu)


def inverse_or_nan(a: Array, lu: LU) -> Array:
    xp, singular = interop.namespace(lu.packed), is_singular(lu.packed)[..., None, None]
    if truth(xp.any(singular)) is not False:
        lu = LU(xp.where(singular, xp.nan, lu.packed), lu.pivots)
    return inverse(a, lu)


@interop.primitive
def solve_factored(a: Array, b: Array, lu: LU, *, transposed: bool = False) -> Array:
    """`x = A^-1 b`, or `A^-H b`. Differentiating `A x = b` gives `A dx = db - dA x`."""
    return lu_solve(lu, b, adjoint=transposed)


@solve_factored.frule(lazy=True)
def _factored_forward(
    tangents: Any, a: Array, b: Array, lu: LU, *, transposed: bool = False
) -> Any:
    x = solve_factored(a, b, lu, transposed=transposed)
    source = dense(tangents[1], b)
    if present(tangents[0]):
        da = dense(tangents[0], a)
        source = source - (adjoint(da) if transposed else da) @ x
    return x, solve_factored(a, source, lu, transposed=transposed)


@solve_factored.rrule
def _factored_reverse(a: Array, b: Array, lu: LU, *, transposed: bool = False) -> Any:
    x = solve_factored(a, b, lu, transposed=transposed)

    def pullback(dx: Array) -> Any:
        db = solve_factored(a, dx, lu, transposed=not transposed)
        left, right = (x, db) if transposed else (db, x)
        return Thunk(lambda: -left @ adjoint(right)), db, ZeroTangent

    return x, pullback
