"""Square linear systems, solved and differentiated with one LU factorization."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent

from . import _samples
from ._arguments import floating, require_dense, require_matrix, require_operand, unless_failed
from ._conditioning import is_singular
from ._kernels import LU, lu_factor
from ._matrices import adjoint, dense, identity, lazily, present
from ._refinement import refined_solve


@interop.primitive
def solve(a: Array, b: Array) -> Array:
    """Solve `a @ x = b`, where `b` is a vector of shape `(n,)` or matrices `(..., n, k)`.

    A matrix that is singular to rounding is an error; compiled or mapped, its result is NaN.
    """
    a, columns = _operands(a, b)
    return _like(b)(refined_solve(a, columns, _regular_factors(a)))


def _operands(a: Array, b: Array) -> tuple[Array, Array]:
    require_dense("solve", a=a, b=b)
    a, b = floating(a, b)
    require_matrix("solve", "a", a.shape, square=True)
    require_operand("solve", "b", b.shape, a.shape[-1], a.shape[:-2])
    return a, _columns(b)(b)


def _regular_factors(a: Array) -> LU:
    lu = lu_factor(a)
    message = (
        "solve: argument 'a' is singular, to within the rounding of its dtype. Use a more precise "
        "dtype if there is one, or lstsq for a least-squares solution."
    )
    return LU(unless_failed(lu.packed, is_singular(a, lu), message), lu.pivots)


def _factored(a: Array, b: Array) -> tuple[Array, Array, LU]:
    a, columns = _operands(a, b)
    return a, columns, _regular_factors(interop.stop_gradient(a))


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


def inverse(a: Array, lu: LU) -> Array:
    return solve_factored(a, identity(a.shape[-1], a), lu)


def inverse_or_nan(a: Array, lu: LU) -> Array:
    xp, singular = interop.namespace(a), is_singular(a, lu)[..., None, None]
    if interop.concrete(xp.any(singular)) is not False:
        lu = LU(xp.where(singular, xp.nan, lu.packed), lu.pivots)
    return inverse(a, lu)


@interop.primitive
def solve_factored(a: Array, b: Array, lu: LU, *, transposed: bool = False) -> Array:
    """`x = A^-1 b`, or `A^-H b`. Differentiating `A x = b` gives `A dx = db - dA x`."""
    return refined_solve(a, b, lu, transposed=transposed)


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
