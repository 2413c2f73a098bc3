"""Functions whose derivative in `jax.numpy` is wrong, or differs at a kink.

They select with `where`, as JAX can lose a `custom_jvp` at second order inside `scan`.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient as _stop_gradient

from interop.adapter import formulas as _formulas
from interop_jax import _namespace as _xp


def abs(x: Any, /) -> Array:
    if not jnp.issubdtype(jnp.result_type(x), jnp.inexact):
        return jnp.abs(x)
    return jnp.where(x == 0, 0, jnp.abs(x))


def sign(x: Any, /) -> Array:
    if not jnp.iscomplexobj(x):
        return jnp.sign(x)
    nonzero = jnp.where(x == 0, 1, x)
    return jnp.where(x == 0, 0, nonzero / jnp.abs(nonzero))


def copysign(x1: Any, x2: Any, /) -> Array:
    return jnp.where(x1 == 0, jnp.copysign(0, x2), jnp.copysign(x1, x2))


def hypot(x1: Any, x2: Any, /) -> Array:
    # JAX's goes by the larger and the smaller size, and so has no curvature where they are equal.
    origin, tied = (x1 == 0) & (x2 == 0), (jnp.abs(x1) == jnp.abs(x2)) & jnp.isfinite(x1)
    first, second = (jnp.where(tied & ~origin, x, 1) for x in (x1, x2))
    at_a_tie = jnp.where(origin, 0, jnp.abs(first) * jnp.sqrt(1 + (second / first) ** 2))
    return jnp.where(tied, at_a_tie, jnp.hypot(jnp.where(origin, 1, x1), x2))


def remainder(x1: Any, x2: Any, /) -> Array:
    # JAX differentiates it by floor(x1 / x2), which is 5 for 1.0 and 0.2, of which it removes 4.
    if not (isinstance(x2, Array) and jnp.issubdtype(x2.dtype, jnp.floating)):
        return jnp.remainder(x1, x2)
    fixed = _stop_gradient(x2)
    count = _stop_gradient(jnp.floor_divide(x1, fixed))
    moves = jnp.isfinite(count) & jnp.isfinite(fixed)
    y = jnp.remainder(x1, jnp.where(moves, fixed, x2))
    return y - jnp.where(moves, count, 0) * jnp.where(moves, x2 - fixed, 0)


def sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    if not descending:
        return jnp.sort(x, axis, stable=stable)
    # JAX reverses an ascending sort, and the order of ties with it.
    return jnp.sort(jnp.flip(x, axis), axis, stable=stable, descending=True)


def acosh(x: Any, /) -> Array:
    if not jnp.iscomplexobj(x):
        return jnp.acosh(x)
    # JAX differentiates it as 1 / sqrt(x**2 - 1), which has the wrong sign in the left half plane.
    return 2 * jnp.asinh(jnp.sqrt((x - 1) / 2))


def permute_dims(x: Any, /, axes: tuple[int, ...]) -> Array:
    return jnp.transpose(x, axes)  # Unlike jnp.permute_dims, it takes negative axes.


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    x = jnp.asarray(x)
    y: Array = _formulas.clip(_xp, x, min, max)
    return y.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else y


def std(x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Any:
    return _formulas.std(_xp, jnp.asarray(x), axis, correction, keepdims)
