"""The standard's linear algebra extension."""

# mypy: disable-error-code="no-redef, no-any-return, no-untyped-call"

import math
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, custom_jvp, jvp, lax
from jax.numpy.linalg import *  # noqa: F403

from interop.adapter import formulas as _formulas
from interop_jax import _namespace as _xp
from interop_jax._namespace._eig import eig  # type: ignore[assignment]


def _from_lower(x: Array) -> Array:
    """The Hermitian matrix in the lower triangle, as NumPy reads it. JAX averages the two."""
    lower = jnp.tril(x)
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), x.real, lower + lower.mT.conj())


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return jnp.linalg.cholesky(_from_lower(x), upper=upper, symmetrize_input=False)


def eigh(x: Array, /) -> Any:
    return jnp.linalg.eigh(_from_lower(x), symmetrize_input=False)


def eigvalsh(x: Array, /) -> Array:
    return jnp.linalg.eigvalsh(_from_lower(x), symmetrize_input=False)


def lu_factor(a: Array, /) -> tuple[Array, Array]:
    lu, pivots, _ = lax.linalg.lu(a)
    return lu, pivots


def lu_solve(lu: Array, pivots: Array, b: Array, /, *, adjoint: bool = False) -> Array:
    return jax.scipy.linalg.lu_solve((lu, pivots), b, trans=2 * adjoint)


def solve_triangular(a: Array, b: Array, /, *, upper: bool) -> Array:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=not upper)


def eigvals(x: Array, /) -> Array:
    return eig(x).eigenvalues


def det(x: Any, /) -> Array:
    x = jnp.asarray(x, jnp.result_type(x, float))
    if x.shape[-2:] in ((0, 0), (1, 1)):
        return jnp.prod(x, (-2, -1))
    return jnp.linalg.det(x) if x.shape[-1] <= 3 else _large_det(x)  # JAX expands the small ones.


def _det_in_singular_basis(x: Array) -> Array:
    """JAX's own derivatives are wrong at a singular matrix."""
    return _formulas.det_in_singular_basis(_xp, x, lax.stop_gradient(x))


_large_det = custom_jvp(lambda x: jnp.linalg.det(x))
_large_det.defjvp(lambda x, t: (_large_det(*x), jvp(_det_in_singular_basis, x, t)[1]))


def _tolerance(x: Array, rtol: Any) -> Any:
    return max(x.shape[-2:]) * jnp.finfo(jnp.result_type(x, float)).eps if rtol is None else rtol


def pinv(x: Array, /, *, rtol: Any = None) -> Array:
    x = jnp.asarray(x, jnp.result_type(x, float))
    rtol = None if rtol is None else jnp.asarray(rtol)
    y = jnp.linalg.pinv(x, _tolerance(x, rtol))  # JAX's default is ten times the standard's.
    return _formulas.nan_slope_if_truncated(_xp, y, x, lax.stop_gradient(x), rtol)


def matrix_rank(x: Array, /, *, rtol: Any = None) -> Array:
    # JAX takes a given `rtol` as an absolute tolerance.
    s = jnp.linalg.svdvals(lax.stop_gradient(x))
    return jnp.sum(s > s[..., :1] * jnp.asarray(_tolerance(x, rtol))[..., None], axis=-1)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Array:
    # JAX's has a NaN derivative at the zero vector.
    x = jnp.asarray(x, jnp.result_type(x, float))
    if ord == 0:
        return jnp.linalg.vector_norm(x, axis=axis, keepdims=keepdims, ord=0)
    if math.isinf(ord):
        # XLA may compute the sizes twice and round them apart, so that none equals the extreme.
        sizes = lax.optimization_barrier(_xp.abs(x))
        return _formulas.extreme_size(_xp, sizes, axis, keepdims, ord)
    return _formulas.vector_norm(_xp, x, axis, keepdims, ord)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return _formulas.matrix_norm(_xp, jnp.asarray(x, jnp.result_type(x, float)), keepdims, ord)
