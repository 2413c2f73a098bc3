"""Student's t distribution function and its inverse, with their derivatives.

The chain rule through the incomplete beta function would lose a factor of df to cancellation,
just where a fit to nearly normal data goes. So the density's own derivative is integrated.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from interop.rules.special._kernels import threaded
from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, piecewise, undefined, zero
from interop.rules.special._kernels.distribution import (
    Distribution,
    cdf_derivative,
    quantile_derivative,
)
from interop.rules.special._kernels.log_gamma import (
    HALF_LOG_TWO_PI,
    LARGE,
    POWERS,
    STIRLING,
    log1p_minus,
    odd_series,
    polygamma,
)
from interop.rules.special._kernels.quadrature import DECAY, integrate

# Below this, terms in 1/df² cancel too far at second order.
_SMALLEST_DF = 1e-4
# Above this, the distribution is normal but for a term in 1/df.
_LARGEST_DF = 1e30
# Beyond this ln(|t| / √df), a tail is a power of t to rounding. SciPy overflows or stalls there.
_POWER_LAW = 18.0


def _log_normalizer(df: Vector, order: int) -> Vector:
    """A derivative in df of ln f(0) + ½ ln 2π = ln Γ(h + ½) - ln Γ(h) - ½ ln h, where h = df/2."""

    def directly(h: Vector) -> Vector:
        if order == 0:
            return np.asarray(special.gammaln(h + 0.5) - special.gammaln(h) - np.log(h) / 2)
        return np.asarray(polygamma(order, h + 0.5) - polygamma(order, h) + 0.5 / (-h) ** order)

    def asymptotically(h: Vector) -> Vector:
        return odd_series(STIRLING * (0.5**POWERS - 2), h, order)

    return piecewise([(df < 2 * LARGE, directly), (True, asymptotically)], df / 2) * 0.5**order


def _log_cosh(u: Vector) -> Vector:
    return np.asarray(np.where(u < 20, np.log1p(2 * np.sinh(u / 2) ** 2), u - np.log(2)))


def _score(df: Vector, square: Vector, log_cosh: Vector, at_zero: Vector) -> Vector:
    """∂ ln f / ∂df at fixed t, given tanh² u. Each term is of order 1/df²."""
    return at_zero + (log1p_minus(-square, -2 * log_cosh) + square / df) / 2


@dataclass
class Student(Distribution):
    """Student's t distribution, in u = arsinh(t / √df): g is proportional to cosh(u)^-df."""

    df: Vector
    t: Vector
    parameters = 1

    def _u(self) -> Vector:
        return np.asarray(np.arcsinh(abs(self.t) / np.sqrt(self.df)))

    def log_density(self) -> Vector:
        at_zero = _log_normalizer(self.df, 0) - HALF_LOG_TWO_PI + np.log(self.df) / 2
        return np.asarray(at_zero - self.df * _log_cosh(self._u()))

    def log_stretch(self) -> Vector:
        return np.asarray(np.log(np.hypot(np.sqrt(self.df), self.t)))

    def bend(self) -> Vector:
        return np.asarray(-(self.df + 1) * np.sign(self.t) * np.tanh(self._u()))

    def score(self, parameter: int) -> Vector:
        u = self._u()
        return _score(self.df, np.tanh(u) ** 2, _log_cosh(u), _log_normalizer(self.df, 1))

    def ratio(self, wrt: Wrt) -> Vector:
        def integrand(
            s: Vector, df: Vector, start: Vector, level: Vector, *at_zero: Vector
        ) -> list[Vector]:
            square, log_cosh = np.tanh(start + s) ** 2, _log_cosh(start + s)
            weight = _score(df, square, log_cosh, at_zero[0])
            if len(wrt) == 2:
                weight = weight**2 + at_zero[1] + square * (square - (2 - square) / df) / (2 * df)
            return [weight * np.exp(df * (level - log_cosh))]

        # Half the mass lies on each side of 0 whatever df is. So integrate from |t| to either 0
        # or infinity: whichever leaves out the bulk, over which the integrand would cancel.
        df, u = self.df, self._u()
        level = _log_cosh(u)
        last = level + DECAY / df
        end = np.where(df * level < 0.5, 0.0, last + np.log1p(np.sqrt(-np.expm1(-2 * last))))
        at_zero = [_log_normalizer(df, order + 1) for order in range(len(wrt))]
        (integral,) = integrate(integrand, end - u, df, u, level, *at_zero)
        return np.where(df < _SMALLEST_DF, np.nan, -np.sign(self.t) * integral)


def _beyond_largest(df: Vector, wrt: Wrt) -> Vector:
    """The factor by which a derivative at `df` differs from that at _LARGEST_DF."""
    order = wrt.count(0)
    return np.asarray(np.minimum(_LARGEST_DF / df, 1.0) ** (order + 1 if order else 0))


def _log_tail_scale(df: Vector) -> Vector:
    """ln c, where the mass beyond a large |t| is c (|t| / √df)^-df."""
    return np.asarray(_log_normalizer(df, 0) - HALF_LOG_TWO_PI - np.log(df) / 2)


def _log_distance(df: Vector, p: Vector) -> Vector:
    """ln(|t| / √df) by the power law."""
    scale = _log_tail_scale(df.ravel()).reshape(df.shape)
    return np.asarray((scale - np.log(np.minimum(p, 1 - p))) / df)


def is_far_out(p: Vector, df: Vector, t: Vector) -> Vector:
    return np.asarray((df > 0) & (abs(t) > np.exp(_POWER_LAW) * np.sqrt(df)))


def far_probability(p: Vector, df: Vector, t: Vector) -> Vector:
    tail = np.exp(_log_tail_scale(df) - df * (np.log(abs(t)) - np.log(df) / 2))
    return np.asarray(np.where(t < 0, tail, 1 - tail))


def has_far_quantile(t: Vector, df: Vector, p: Vector) -> Vector:
    off_centre = (p == 0.5) & (abs(t) > 0)  # SciPy 1.16's median is only close to 0.
    return np.asarray(off_centre | (_log_distance(np.minimum(df, _LARGEST_DF), p) > _POWER_LAW))


def far_quantile(t: Vector, df: Vector, p: Vector) -> Vector:
    df = np.minimum(df, _LARGEST_DF)
    return np.asarray(np.sign(p - 0.5) * np.exp(_log_distance(df, p) + np.log(df) / 2))


def density(y: Vector, df: Vector, t: Vector) -> Sloped:
    half = df / 2
    at_zero = threaded.gammaln(half + 0.5) - threaded.gammaln(half) - np.log(np.pi * df) / 2
    accurate = (df >= _SMALLEST_DF) & (df < 100) & (abs(t) < 1e100)
    return np.exp(at_zero - (half + 0.5) * np.log1p(t * t / df)), accurate


def stdtrit_slope(t: Vector, df: Vector, p: Vector) -> Sloped:
    slope, accurate = density(p, df, t)
    return 1 / slope, accurate


def stdtr(y: Vector, df: Vector, t: Vector, *, wrt: Wrt) -> Vector:
    cases = [
        (~(df > 0) | np.isnan(t), undefined),
        (np.isinf(t), zero),
        (True, lambda df, t: cdf_derivative(Student(df, t), wrt)),
    ]
    return piecewise(cases, np.minimum(df, _LARGEST_DF), t) * _beyond_largest(df, wrt)


def stdtrit(t: Vector, df: Vector, p: Vector, *, wrt: Wrt) -> Vector:
    def at_infinity(df: Vector, t: Vector, p: Vector) -> Vector:
        # |t| falls with df, and grows without bound as p nears 0 or 1.
        side = np.sign(p - 0.5)
        return np.asarray((-1) ** wrt.count(0) * side ** (1 + wrt.count(1)) * np.inf)

    cases = [
        (~((df > 0) & (p >= 0) & (p <= 1)), undefined),
        (np.isinf(t), at_infinity),
        (True, lambda df, t, p: quantile_derivative(Student(df, t), wrt)),
    ]
    return piecewise(cases, np.minimum(df, _LARGEST_DF), t, p) * _beyond_largest(df, wrt)
