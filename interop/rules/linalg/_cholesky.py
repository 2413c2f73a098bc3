"""The Cholesky factorization."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example

from . import _samples
from ._arguments import LinAlgError, matrix, unless_failed
from ._matrices import adjoint, diagonal, from_lower, identity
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
    a = matrix("cholesky", "a", a, square=True)
    if upper:
        return _cholesky(from_lower(a.mT)).mT
    return _cholesky(from_lower(a))


@cholesky.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [1, 2, 3]))
    yield Example(_samples.hermitian(rng, [1, 2, 3], complex), upper=True)


@interop.primitive
def _cholesky(a: Array) -> Array:
    """`L^-1 dA L^-H = X + X^H` for the lower triangular `X = L^-1 dL`, whose diagonal is real."""
    xp = interop.namespace(a)
    try:
        lower = xp.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        raise LinAlgError(_INDEFINITE) from None
    return unless_failed(lower, xp.any(xp.isnan(diagonal(lower)), axis=-1), _INDEFINITE)


def _lower_half(x: Array) -> Array:
    return interop.namespace(x).tril(x) * (1 - identity(x.shape[-1], x) / 2)


def _between_inverses(factor: Array, x: Array, *, upper: bool) -> Array:
    """`T^-1 X T^-H`."""
    half = solve_triangular(factor, adjoint(x), upper=upper)
    return solve_triangular(factor, adjoint(half), upper=upper)


@_cholesky.frule
def _forward(tangents: tuple[Array], a: Array) -> Any:
    lower = _cholesky(a)
    return lower, lower @ _lower_half(_between_inverses(lower, tangents[0], upper=False))


@_cholesky.rrule
def _reverse(a: Array) -> Any:
    lower = _cholesky(a)

    def pullback(dlower: Array) -> Array:
        # The entries above the diagonal are constant, so even a NaN cotangent there is no matter.
        inner = adjoint(lower) @ interop.namespace(a).tril(dlower)
        return _between_inverses(adjoint(lower), _lower_half(inner), upper=True)

    return lower, pullback
