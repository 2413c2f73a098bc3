"""Small operations on stacks of matrices, which the formulas are written in."""

from collections.abc import Callable
from typing import Any

from array_api_compat import device

import interop
from interop import Array, ZeroTangent

from ._arguments import floating


def is_complex(x: Array) -> bool:
    return bool(interop.namespace(x).isdtype(x.dtype, "complex floating"))


def epsilon(x: Array) -> float:
    return float(interop.namespace(x).finfo(x.dtype).eps)


def conj(x: Array) -> Array:
    return interop.namespace(x).conj(x) if is_complex(x) else x


def real(x: Array) -> Array:
    return interop.namespace(x).real(x) if is_complex(x) else x


def imaginary(x: Array) -> Array:
    """`i Im(x)`."""
    return x - real(x)


def adjoint(a: Array) -> Array:
    return conj(a).mT


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def diagonal(a: Array) -> Array:
    return interop.namespace(a).linalg.diagonal(a)


def column_dots(x: Array, y: Array) -> Array:
    """The diagonal of `x^H y`, as a row: it scales the columns of what it multiplies."""
    return interop.namespace(x, y).sum(conj(x) * y, axis=-2, keepdims=True)


def identity(n: int, like: Array) -> Array:
    return interop.namespace(like).eye(n, dtype=like.dtype, device=device(like))


def indices(n: int, like: Array) -> Array:
    return interop.namespace(like).arange(n, device=device(like))


def on_diagonal(n: int, like: Array) -> Array:
    index = indices(n, like)
    return index[:, None] == index


def from_lower(a: Array) -> Array:
    """The Hermitian matrix in the lower triangle of `a`, which is all that LAPACK reads."""
    index = indices(a.shape[-1], a)
    mirrored = interop.namespace(a).where(index[:, None] >= index, a, adjoint(a))
    return hermitian_part(mirrored) if is_complex(a) else mirrored


def lower_half(x: Array) -> Array:
    """The lower triangle, with half of the diagonal."""
    xp = interop.namespace(x)
    return xp.where(on_diagonal(x.shape[-1], x), diagonal(x)[..., None] / 2, xp.tril(x))


def onto_lower(x: Array) -> Array:
    """The adjoint of `from_lower`."""
    return lower_half(x + adjoint(x))


def largest(x: Array, axis: int | tuple[int, ...] = -1) -> Array:
    """The largest magnitude along `axis`, which is kept. It is 0 where there are no entries."""
    xp = interop.namespace(x)
    reduce = xp.sum if 0 in x.shape else xp.max
    return reduce(xp.abs(x), axis=axis, keepdims=True)


def unit_of(a: Array) -> Array:
    """A constant power of two near the largest entry of each matrix. Dividing by it is exact."""
    size = largest(interop.stop_gradient(a), axis=(-2, -1))
    xp = interop.namespace(size)
    return 2.0 ** xp.floor(xp.log2(xp.where((size > 0) & xp.isfinite(size), size, 1.0)))


def present(tangent: Any) -> bool:
    return tangent is not ZeroTangent


def dense(tangent: Any, like: Array) -> Array:
    """The array for a tangent that a lazy rule received."""
    tangent = interop.unthunk(tangent)
    if not present(tangent):
        return interop.namespace(like).zeros_like(like)
    return tangent if tangent.dtype == like.dtype else floating(tangent, like)[0]


def lazily(linear: Callable[[Array], Array], tangent: Any) -> Any:
    """`linear(tangent)`, except that a tangent known to be zero stays so."""
    return linear(interop.unthunk(tangent)) if present(tangent) else ZeroTangent
