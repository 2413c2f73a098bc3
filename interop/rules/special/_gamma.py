"""The gamma function, its logarithm and its ratios."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array
from interop.rules.special._define import (
    INF,
    alias,
    closed_form,
    define,
    in_double,
    integer,
    require_real,
    second_order,
)
from interop.rules.special._derivatives import Limit
from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Kernel, Vector, Wrt
from interop.rules.special._kernels.dual import Dual, Number
from interop.rules.special._kernels.formulas import Formulas, either, identity, lift
from interop.rules.special._kernels.polygamma import psi_difference, psi_n

_SIXTH = Limit("x z a", 6, "the derivatives of ln Γ go up to sixth order")


def _log_gamma(y: Vector, z: Vector, *, wrt: Wrt) -> Vector:
    return psi_n(len(wrt) - 1, z)


def _digamma(y: Vector, z: Vector, *, wrt: Wrt) -> Vector:
    return psi_n(len(wrt), z)


gammaln = define(sp.gammaln, "x", _log_gamma, _SIXTH)
loggamma = define(sp.loggamma, "z", _log_gamma, _SIXTH)
psi = define(sp.psi, "z", _digamma, _SIXTH)
digamma = define(alias(sp.psi, "digamma"), "z", _digamma, _SIXTH)
gammasgn = closed_form(sp.gammasgn, "x", dx=0, dx_dx=0)


@interop.primitive(host=True, elementwise=True)
def polygamma(n: Array, x: Array) -> Array:
    """The nth derivative of the digamma function, as `scipy.special.polygamma`."""
    require_real("polygamma", x=x)
    return in_double(sp.polygamma, n, x)


@interop.primitive(host=True, elementwise=True, static="d")
def multigammaln(a: Array, d: int) -> Array:
    """The logarithm of the multivariate gamma function, as `scipy.special.multigammaln`."""
    require_real("multigammaln", a=a)
    return in_double(partial(sp.multigammaln, d=d), a)


def _multigammaln(y: Vector, a: Vector, d: Vector, *, wrt: Wrt) -> Any:
    return sum(psi_n(len(wrt) - 1, a - j / 2) for j in range(int(d[0])))


define(polygamma, "n x", lambda f, n, x, wrt: sp.polygamma(n + len(wrt), x), integer("n"))
define(multigammaln, "a d", _multigammaln, integer("d"), _SIXTH, at=[2.3, 3])


def _exponential(logarithm: Kernel) -> Kernel:
    """A function's kernel, from that of its logarithm. It cancels beside a zero of the function."""

    def kernel(y: Vector, *args: Vector, wrt: Wrt) -> Any:
        rates = {i: logarithm(y, *args, wrt=(i,)) for i in set(wrt)}
        if len(wrt) == 1:
            return y * rates[wrt[0]]
        return y * rates[wrt[0]] * rates[wrt[1]] + y * logarithm(y, *args, wrt=wrt)

    return kernel


def _ratio(function: Any, arguments: str, kernel: Kernel, **options: Any) -> Any:
    return define(function, arguments, kernel, second_order(arguments), needs_value=True, **options)


_gamma = _exponential(_log_gamma)
# Beside its zeros, 1 / Γ(z) = Γ(1 - z) sin(πz) / π.
_rgamma = either(
    lambda z: (z.real < 0.1) & (abs(z.imag) < 1),
    Formulas(
        "z",
        scale=lambda z: sp.gamma(1 - z) * (1 - 2 * (np.rint(z.real) % 2)),
        t=lambda z: np.pi * (z - np.rint(z.real)),
        rate=lambda z: psi_n(0, 1 - z),
        bend=lambda z, rate: rate * rate + psi_n(1, 1 - z) - np.pi**2,
        dz=lambda scale, t, rate: scale * (np.cos(t) - rate * np.sin(t) / np.pi),
        dz_dz=lambda scale, t, rate, bend: (
            scale * (bend * np.sin(t) / np.pi - 2 * rate * np.cos(t))
        ),
    ),
    _exponential(lambda f, z, wrt: -_log_gamma(f, z, wrt=wrt)),
)
gamma = _ratio(sp.gamma, "z", _gamma, ends={INF: (INF, INF)})
rgamma = _ratio(sp.rgamma, "z", _rgamma, ends={INF: (0, 0)})


def _in_range(function: Kernel, kernel: Kernel) -> Callable[[Number], Number]:
    """For an identity. It is NaN where Γ leaves the range of floats, as a ratio of two need not."""
    lifted = lift(function, kernel)
    return lambda x: lifted(x) * np.where(abs(dual.primal(x)) < 169, 1, np.nan)


lifted_gamma, _lifted_rgamma = _in_range(sp.gamma, _gamma), _in_range(sp.rgamma, _rgamma)


_positive_poch = _exponential(
    Formulas(
        "z m",
        dz=lambda z, m: psi_difference(0, z, m),
        dm=lambda z, m: psi_n(0, z + m),
        dz_dz=lambda z, m: psi_difference(1, z, m),
        dz_dm=lambda z, m: psi_n(1, z + m),
        dm_dm=lambda dz_dm: dz_dm,
    )
)
_lifted_positive_poch = lift(sp.poch, _positive_poch)


def _among_poles(z: Number, m: Number, top: Number) -> Number:
    """Γ(top) / Γ(z), for top = z + m. At a fixed integer m, poles of both cancel."""
    ratio = lifted_gamma(top) * _lifted_rgamma(z)
    if isinstance(m, Dual):
        return ratio
    cancel = (m == np.rint(m)) & (np.maximum(dual.primal(z), dual.primal(top)) < 0.5)
    reflected = _lifted_positive_poch(1 - top, m)
    sign = np.where(dual.primal(reflected) > 1e-290, 1 - 2 * (m % 2), np.nan)
    return dual.where(cancel, sign * reflected, ratio)


_poch = either(
    lambda z, m: np.minimum(z, z + m) > np.minimum(abs(m), 0.01),
    _positive_poch,
    identity(lambda f, z, m: _among_poles(z, m, z + m)),
)
poch = _ratio(sp.poch, "z m", _poch)


def _beta_among_poles(f: Vector, a: Number, b: Number) -> Number:
    moving, other = (a, b) if isinstance(a, Dual) else (b, a)
    return lifted_gamma(other) * _among_poles(a + b, -other, moving)


def _is_among_poles(a: Vector, b: Vector) -> Any:
    return (np.minimum(a, b) < 0) & (a + b < 0.1)


_betaln = Formulas(
    "a b",
    da=lambda a, b: -psi_difference(0, a, b),
    db=lambda a, b: -psi_difference(0, b, a),
    da_da=lambda a, b: -psi_difference(1, a, b),
    da_db=lambda a, b: -psi_n(1, a + b),
    db_db=lambda a, b: -psi_difference(1, b, a),
)
# Where beta is negative its logarithm is NaN, but the derivatives are those of ln |beta|.
_betaln_among_poles = identity(lambda f, a, b: dual.log(_beta_among_poles(f, a, b)))
betaln = define(
    sp.betaln, "a b", either(_is_among_poles, _betaln_among_poles, _betaln), second_order("a b")
)
beta = _ratio(
    sp.beta, "a b", either(_is_among_poles, identity(_beta_among_poles), _exponential(_betaln))
)

_log_binom = Formulas(
    "x y",
    dx=lambda x, y: psi_difference(0, x - y + 1, y),
    dy=lambda x, y: psi_n(0, x - y + 1) - psi_n(0, y + 1),
    dx_dx=lambda x, y: psi_difference(1, x - y + 1, y),
    dx_dy=lambda x, y: psi_n(1, x - y + 1),
    dy_dy=lambda y, dx_dy: -dx_dy - psi_n(1, y + 1),
)
_binom = either(
    lambda x, y: np.minimum(x - y, y) > -0.99,
    _exponential(_log_binom),
    identity(lambda f, x, y: _among_poles(x - y + 1, y, x + 1) * _lifted_rgamma(y + 1)),
)
binom = _ratio(sp.binom, "x y", _binom)
