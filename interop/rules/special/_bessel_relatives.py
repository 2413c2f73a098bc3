"""Functions that are Bessel's at a fixed order, on another ray, or as a logarithm or derivative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array
from interop.rules.special._bessel import ORDER, SCALED
from interop.rules.special._define import (
    INF,
    Function,
    alias,
    define,
    in_double,
    integer,
    require_real,
    second_order,
    spec_like,
    standing_for,
)
from interop.rules.special._kernels import bessel, dual, log_bessel
from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, corrected
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import identity, lift, product

# Beyond this, SciPy's quick routines round the phase, and a scaled function's slope cancels.
_LARGE = 1e3


def _in_x(kernel: bessel.Bessel, v: Any, x: Vector, wrt: Wrt) -> Vector:
    """With a value of its own, since that of a quick routine may have too few digits."""
    v = np.broadcast_to(v, x.shape)
    return kernel(kernel.function(v, x), v, x, wrt=wrt)


def _of_order(v: int, kernel: bessel.Bessel, function: np.ufunc, slope: Any) -> Function:
    return define(
        function,
        "x",
        lambda f, x, wrt: _in_x(kernel, float(v), x, (1,) * len(wrt)),
        *[SCALED] * kernel.scaled,
        slope=lambda f, x: (slope(f, x), (abs(x) < _LARGE) & (abs(x) > 1e-300)),
        needs_value=v > 0 or kernel.scaled,
    )


jn = define(alias(sp.jv, "jn"), "v x", bessel.jv, ORDER, slope=bessel.jv.slope)
j1 = _of_order(1, bessel.jv, sp.j1, lambda f, x: sp.j0(x) - f / x)
y0 = _of_order(0, bessel.yv, sp.y0, lambda f, x: -sp.y1(x))
y1 = _of_order(1, bessel.yv, sp.y1, lambda f, x: sp.y0(x) - f / x)
i0 = _of_order(0, bessel.iv, sp.i0, lambda f, x: sp.i1(x))
i1 = _of_order(1, bessel.iv, sp.i1, lambda f, x: sp.i0(x) - f / x)
k1 = _of_order(1, bessel.kv, sp.k1, lambda f, x: -sp.k0(x) - f / x)
i0e = _of_order(0, bessel.ive, sp.i0e, lambda f, x: sp.i1e(x) - np.sign(x) * f)
i1e = _of_order(1, bessel.ive, sp.i1e, lambda f, x: sp.i0e(x) - np.sign(x) * f - f / x)
k0e = _of_order(0, bessel.kve, sp.k0e, lambda f, x: f - sp.k1e(x))
k1e = _of_order(1, bessel.kve, sp.k1e, lambda f, x: f - sp.k0e(x) - f / x)


def _of_integer_order(kernel: bessel.Bessel, function: np.ufunc, sign: int) -> Function:
    def slope(f: Vector, n: Vector, x: Vector) -> Sloped:
        return sign * function(n.astype(int) - 1, x) - np.trunc(n) / x * f, x < _LARGE

    def derivative(f: Vector, n: Vector, x: Vector, *, wrt: Wrt) -> Vector:
        return _in_x(kernel, np.trunc(n), x, wrt)

    return define(function, "n x", derivative, integer("n"), slope=slope, needs_value=True)


yn = _of_integer_order(bessel.yv, sp.yn, 1)
kn = _of_integer_order(bessel.kv, sp.kn, -1)


def _derivative_of(kernel: bessel.Bessel, function: Callable[..., Any]) -> Function:
    def value(v: Array, z: Array, n: int = 1) -> Array:
        return in_double(partial(function, n=n), v, z)

    def derivative(f: Vector, v: Vector, z: Vector, n: Vector, *, wrt: Wrt) -> Vector:
        return _in_x(kernel, v, z, wrt + (1,) * int(n[0]))

    primitive = standing_for(function, value, static="n")
    return define(primitive, "v z n", derivative, integer("n"), ORDER, at=[1.3, 2.1])


jvp = _derivative_of(bessel.jv, sp.jvp)
yvp = _derivative_of(bessel.yv, sp.yvp)
ivp = _derivative_of(bessel.iv, sp.ivp)
kvp = _derivative_of(bessel.kv, sp.kvp)


def _spherical(function: Callable[..., Any], below: int, above: int) -> Function:
    """(2n + 1) f' = below n f(n - 1) + above (n + 1) f(n + 1), which holds at z = 0 too."""

    def value(n: Array, z: Array, derivative: bool = False) -> Array:
        return in_double(lambda n, z: function(np.trunc(n), z, derivative), n, z)

    def in_z(n: Vector, z: Vector, order: int) -> Any:
        if not order:
            return function(n, z)
        lower, upper = in_z(abs(n - 1), z, order - 1), in_z(n + 1, z, order - 1)
        return (below * product(n, lower) + above * (n + 1) * upper) / (2 * n + 1)

    def kernel(f: Vector, n: Vector, z: Vector, derivative: Vector, *, wrt: Wrt) -> Any:
        result = in_z(np.trunc(n), z, len(wrt) + bool(derivative[0]))
        return np.where(np.isinf(f) & (z == 0), (-1) ** len(wrt) * f, result)

    def slope(f: Vector, n: Vector, z: Vector, derivative: Vector) -> Sloped:
        accurate = (abs(f) > 1e-200) & (derivative == 0)
        return np.trunc(n) / z * f + above * function(n + 1, z), accurate

    primitive, limit = standing_for(function, value, static="derivative"), integer("n derivative")
    options: dict[str, Any] = {"slope": slope, "argument": 1, "needs_value": True, "at": [2, 1.7]}
    return define(primitive, "n z derivative", kernel, limit, **options)


spherical_jn = _spherical(sp.spherical_jn, 1, -1)
spherical_yn = _spherical(sp.spherical_yn, 1, -1)
spherical_in = _spherical(sp.spherical_in, 1, 1)
spherical_kn = _spherical(sp.spherical_kn, -1, -1)


def _hankel(function: np.ufunc, side: int, kernel: bessel.Bessel) -> Function:
    """It is a multiple of K(∓iz), continued where that turn crosses K's cut (DLMF 10.27.8)."""
    k = lift(kernel.function, kernel)

    def formula(f: Vector, v: Number, z: Number) -> Number:
        w, at = -1j * side * z, dual.primal(z)
        beyond = (at.real <= 0) & (at.imag < 0) if side > 0 else (at.real < 0) & (at.imag >= 0)
        total = k(v, w)
        if beyond.any():
            other = 2 * dual.sin_cos_pi(v)[1] * k(v, -w) * dual.exp(2 * kernel.scaled * w)
            total = dual.where(beyond, other - total, total)
        sine, cosine = dual.sin_cos_pi(v / 2)
        return -2 / np.pi * (sine + 1j * side * cosine) * total

    def slope(f: Vector, v: Vector, z: Vector) -> Sloped:
        below = function(v - 1, z)  # Scaled, SciPy's is 0 at large orders in half of the plane.
        result = below - (v / z + 1j * side * kernel.scaled) * f
        return result, (abs(z) < _LARGE) & (below != 0) | (not kernel.scaled)

    def value(v: Array, z: Array) -> Array:
        z = np.asarray(z) if isinstance(z, list | tuple) else z
        return corrected(function, lambda y, v, z: (y == 0) & np.isfinite(z), formula, v, z + 0j)

    made: Callable[..., Any] = function
    if kernel.scaled:
        made = standing_for(function, value, out=lambda v, z: spec_like(v, z, 1j))
    limits = ORDER, *[SCALED] * kernel.scaled
    return define(made, "v z", identity(formula), *limits, slope=slope, needs_value=True)


hankel1 = _hankel(sp.hankel1, 1, bessel.kv)
hankel2 = _hankel(sp.hankel2, -1, bessel.kv)
hankel1e = _hankel(sp.hankel1e, 1, bessel.kve)
hankel2e = _hankel(sp.hankel2e, -1, bessel.kve)


@interop.primitive(host=True, elementwise=True)
def log_iv(v: Array, x: Array) -> Array:
    """log(iv(v, x)) for x ≥ 0, also where `iv` underflows or overflows."""
    require_real("log_iv", v=v, x=x)
    return log_bessel.value_of_log_iv(v, x)


@interop.primitive(host=True, elementwise=True)
def log_kv(v: Array, x: Array) -> Array:
    """log(kv(v, x)) for x ≥ 0, also where `kv` underflows or overflows."""
    require_real("log_kv", v=v, x=x)
    return log_bessel.value_of_log_kv(v, x)


define(
    log_iv,
    "v x",
    log_bessel.log_iv,
    second_order("v x"),
    ends={INF: (1, 0)},
    slope=log_bessel.log_iv_slope,
    needs_value=True,
)
define(
    log_kv,
    "v x",
    log_bessel.log_kv,
    ORDER,
    second_order("v x"),
    ends={0: (-INF, INF), INF: (-1, 0)},
    slope=log_bessel.log_kv_slope,
    needs_value=True,
)
