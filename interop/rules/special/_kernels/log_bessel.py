"""ln I_v(x) and ln K_v(x) for real x, where the functions themselves leave the range of floats."""

from typing import Any

import numpy as np
from scipy import special

from interop.rules.special._kernels import bessel, debye, dual, threaded
from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, corrected
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import either, identity, lift, product
from interop.rules.special._kernels.polygamma import psi_n

# The logarithm of a value that is far from underflow and overflow.
_SAFE = 600.0
# Toward v = -1, a pole of the power series cancels against that of Γ(v + 1).
_LEAST_ORDER = -0.9

_gammaln = lift(special.gammaln, lambda y, x, wrt: psi_n(len(wrt) - 1, x))
_ive = lift(bessel.value_of_ive, bessel.ive)
_kve = lift(threaded.kve, bessel.kve)


def _log_power_series(v: Number, x: Number, last: Any = np.inf) -> Number:
    """ln Σ (x/2)^(v + 2k) / (k! (v + 1)_k), for k up to `last`."""
    square, total = x * x / 4, 0.0
    for k in range(int(dual.primal(x).max()) + 16, 0, -1):
        total = (1 + total) * square / (k * (v + k) + np.where(k > last, np.inf, 0))
    return product(v, dual.log(x) - np.log(2)) + dual.log1p(total)


def _size(v: Number) -> Number:
    return v * np.where(dual.primal(v) < 0, -1, 1)


def _i_by_value(y: Vector, v: Vector, x: Vector, *, wrt: Wrt) -> Any:
    """For the orders at which I can be negative. Its kernel has one derivative in them."""
    if wrt == (0, 0):
        return np.nan
    return identity(lambda f, v, x: dual.log(_ive(v, x)) + x)(y, v, x, wrt=wrt)


def _k_by_series(f: Vector, v: Number, x: Number) -> Number:
    """The terms that have poles at integer orders are left out, with I, which cancels them."""
    v = _size(v)
    return _gammaln(v) - np.log(2) + _log_power_series(-v, x, dual.primal(v) - 0.5)


def _dwarfs_i(v: Vector, x: Vector) -> Any:
    """Where K is so large that the part of its series that is a multiple of I does not count."""
    return (x * x < 4 * abs(v)) & (threaded.kve(v, x) > 1e20)


def _is_expandable(v: Vector, x: Vector) -> Any:
    return debye.holds(abs(v), x) & (x > 0)


def _is_outside(v: Vector, x: Vector) -> Any:
    return ~((x >= 0) & (x < np.inf) & np.isfinite(v))


_nan = identity(lambda f, v, x: (v + x) * np.nan)
_i = either(
    _is_expandable,
    identity(lambda f, v, x: debye.logarithm(1, _size(v), x)),
    identity(lambda f, v, x: _log_power_series(v, x) - _gammaln(v + 1)),
)
_k = either(_dwarfs_i, identity(_k_by_series), identity(lambda f, v, x: dual.log(_kve(v, x)) - x))
log_iv = either(_is_outside, _nan, either(lambda v, x: v > _LEAST_ORDER, _i, _i_by_value))
log_kv = either(
    # SciPy's kve overflows below 1e-305 at every order, and the series needs a larger order.
    lambda v, x: _is_outside(v, x) | ((abs(v) < 0.1) & (x > 0) & (x < 1e-300)),
    _nan,
    either(_is_expandable, identity(lambda f, v, x: debye.logarithm(-1, _size(v), x)), _k),
)


def value_of_log_iv(v: Any, x: Any) -> Any:
    def is_doubtful(y: Vector, v: Vector, x: Vector) -> Any:
        # Near x = 0 and v = 0 the two terms cancel.
        return ~(abs(y - x) < _SAFE) | (abs(y) < 0.1) | (x < 0)

    def own(y: Vector, v: Vector, x: Vector) -> Vector:
        return np.where((x == np.inf) & np.isfinite(v), np.inf, log_iv(y, v, x, wrt=()))

    return corrected(lambda v, x: np.log(bessel.value_of_ive(v, x)) + x, is_doubtful, own, v, x)


def value_of_log_kv(v: Any, x: Any) -> Any:
    def own(y: Vector, v: Vector, x: Vector) -> Vector:
        return np.where((x == np.inf) & np.isfinite(v), -np.inf, log_kv(y, v, x, wrt=()))

    def is_doubtful(y: Vector, v: Vector, x: Vector) -> Any:
        return ~(abs(y + x) < _SAFE)

    return corrected(lambda v, x: np.log(threaded.kve(v, x)) - x, is_doubtful, own, v, x)


def log_iv_slope(y: Vector, v: Vector, x: Vector) -> Sloped:
    above = threaded.ive(v + 1, x)
    accurate = (v > _LEAST_ORDER) & (x < _SAFE) & (above > np.exp(-_SAFE))
    return v / x + above * np.exp(x - y), accurate


def log_kv_slope(y: Vector, v: Vector, x: Vector) -> Sloped:
    below = threaded.kve(abs(v) - 1, x)
    return -abs(v) / x - below * np.exp(-x - y), (x < _SAFE) & (y + x < _SAFE)
