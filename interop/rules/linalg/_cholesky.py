"""The Cholesky factorization."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example

from . import _samples
from ._arguments import LinAlgError, matrix, unless_failed
from ._matrices import adjoint, dense, diagonal, from_lower, lower_half
from ._triangular import solve_triangular

_INDEFINITE = (
    "cholesky: argument 'a' is not positive definite. "
    "Add a multiple of the identity to it, or use eigh."
)


@interop.primitive
def cholesky(a: Array, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `a = L @ L^H`, or with `upper` its adjoint.

    As in NumPy only that triangle of `a` is read, so the gradient in the other is zero. A matrix
    that is not positive definite is an error; compiled or mapped, its result is NaN.
    """
    a = _oriented(matrix("cholesky", "a", a, square=True), upper)
    xp = interop.namespace(a)
    try:
        lower = xp.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        raise LinAlgError(_INDEFINITE) from None
    failed = xp.any(xp.isnan(diagonal(lower)), axis=-1)
    return _oriented(unless_failed(lower, failed, _INDEFINITE), upper)


def _oriented(x: Array, upper: bool) -> Array:
    return x.mT if upper else x


def between_inverses(factor: Array, x: Array, *, upper: bool) -> Array:
    """`T^-1 X T^-H`."""
    half = solve_triangular(factor, adjoint(x), upper=upper)
    return solve_triangular(factor, adjoint(half), upper=upper)


# L^-1 dA L^-H = X + X^H for the lower triangular X = L^-1 dL, whose diagonal is real.
@cholesky.frule
def _forward(tangents: tuple[Array], a: Array, *, upper: bool) -> Any:
    factor = cholesky(a, upper=upper)
    lower = _oriented(factor, upper)
    da = from_lower(_oriented(dense(tangents[0], factor), upper))
    return factor, _oriented(lower @ lower_half(between_inverses(lower, da, upper=False)), upper)


@cholesky.rrule
def _reverse(a: Array, *, upper: bool) -> Any:
    factor = cholesky(a, upper=upper)

    def pullback(dfactor: Array) -> Array:
        transposed = adjoint(_oriented(factor, upper))
        # The other triangle is constant, so even a NaN cotangent there is no matter.
        inner = transposed @ interop.namespace(a).tril(_oriented(dfactor, upper))
        da = between_inverses(transposed, from_lower(inner), upper=True)
        return _oriented(lower_half(da), upper)

    return factor, pullback


@cholesky.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [1, 2, 3], complex), upper=True)
