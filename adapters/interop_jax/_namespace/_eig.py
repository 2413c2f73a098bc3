"""`eig`, with a derivative of its vectors, which JAX's own has only in its later releases.

Higher orders of the eigenvalues need that derivative too.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from interop_jax._op import Op


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def eig(x: Array, /) -> EigResult:
    x = jnp.asarray(x, jnp.result_type(x, float))
    # SciPy 1.17's LAPACK, which JAX uses, scales an extreme matrix and forgets to scale back.
    largest = lax.stop_gradient(jnp.max(jnp.abs(x), axis=(-2, -1), keepdims=True, initial=0))
    unit = jnp.where((largest > 0) & jnp.isfinite(largest), largest, 1)
    values, vectors = _decompose(x / unit)
    return EigResult(values * unit[..., 0], vectors)


class _Decomposition(Op):
    """An `Op`, as JAX can lose a `custom_jvp` at second order inside `scan`."""

    name = "eig"

    def run(self, *xs: Array) -> list[Array]:
        return list(lax.linalg.eig(xs[0], compute_left_eigenvectors=False))

    def jvp(self, xs: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        """With P = V⁻¹ dA V, dw is P's diagonal, and dV = V F for F[i, j] = P[i, j] / (wj - wi)."""
        w, v = self(*xs)
        change = jnp.matmul(
            jnp.linalg.solve(v, tangents[0].astype(v.dtype)), v, precision="highest"
        )
        diagonal = jnp.eye(w.shape[-1], dtype=bool)
        gaps = jnp.where(diagonal, 1, w[..., None, :] - w[..., None])
        dv = jnp.matmul(v, jnp.where(diagonal, 0, change / gaps), precision="highest")
        return [w, v], [jnp.linalg.diagonal(change), _keeping_scale(dv, v)]


def _keeping_scale(dv: Array, v: Array) -> Array:
    """LAPACK's vectors have length 1, and their largest entry is real. They must stay so."""
    if not v.size:
        return dv
    row = jnp.argmax(jnp.abs(lax.stop_gradient(v)), axis=-2, keepdims=True)
    is_largest = jnp.arange(v.shape[-1])[:, None] == row
    growth = jnp.sum(v.conj() * dv, axis=-2, keepdims=True).real
    entry, change = (jnp.sum(is_largest * a, axis=-2, keepdims=True) for a in (v, dv))
    return dv - v * (growth + 1j * change.imag / entry.real)


_decompose = _Decomposition()
