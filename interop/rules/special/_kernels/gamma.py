"""The regularized incomplete gamma function P(a, x) and its inverse, with their derivatives."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from interop.rules.special._kernels import dual, threaded
from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, piecewise, undefined, zero
from interop.rules.special._kernels.distribution import (
    SHARP_SHAPE,
    Distribution,
    Edge,
    cdf_derivative,
    lower_quantile,
    off_zero,
    quantile_derivative,
)
from interop.rules.special._kernels.log_gamma import (
    HALF_LOG_TWO_PI,
    STIRLING,
    log1p_minus,
    odd_series,
    polygamma,
    stirling_remainder,
)
from interop.rules.special._kernels.quadrature import integrate, reach

# Above this shape the series is long and ln Γ(a) cancels against a ln x.
_LARGE_SHAPE = 200.0
# The continued fraction has converged at this depth wherever it is used.
_DEPTH = 22
# Above this shape SciPy cuts its series short, more than four deviations below the mean.
_SCIPYS_LARGEST_SHAPE = 1e5


@dataclass
class Gamma(Distribution):
    """The gamma distribution, in u = ln x: g = x^a e^-x / Γ(a)."""

    a: Vector
    x: Vector
    parameters = 1

    def log_density(self) -> Vector:
        return self.where(
            (self.a > _LARGE_SHAPE, Gamma._log_density_about_mode),
            (True, lambda at: at.a * np.log(at.x) - at.x - special.gammaln(at.a)),
        )

    def _log_density_about_mode(self) -> Vector:
        a, x = self.a, self.x
        fall = a * log1p_minus((x - a) / a, np.log(x / a))
        result: Vector = fall + np.log(a) / 2 - HALF_LOG_TWO_PI - stirling_remainder(a)
        return result

    def log_stretch(self) -> Vector:
        return np.asarray(np.log(self.x))

    def bend(self) -> Vector:
        return np.asarray(self.a - 1 - self.x)

    def score(self, parameter: int = 0) -> Vector:
        a, x = self.a, self.x
        log_ratio = np.where(x > a / 2, np.log1p((x - a) / a), np.log(x / a))
        about_mode = log_ratio + 0.5 / a - odd_series(STIRLING, a, 1)
        return np.where(a > _LARGE_SHAPE, about_mode, np.log(x) - special.digamma(a))

    def is_sharp(self) -> Vector:
        return np.asarray(self.a > SHARP_SHAPE)

    def ratio(self, wrt: Wrt) -> Vector:
        # Past the mean the series cancels, by a factor of up to 1/Q: about 100 at this boundary.
        return self.where(
            (self.a > _LARGE_SHAPE, lambda at: at._by_quadrature(wrt)),
            (self.x < self.a + np.sqrt(self.a) + 3, lambda at: at._by_series(wrt)),
            (True, lambda at: at._by_continued_fraction(wrt)),
        )

    def _prefactor(self, wrt: Wrt) -> dual.Number:
        """x^a / Γ(a + 1) as a function of a, divided by its value. It is smooth at a = 0."""
        logarithm = {(): 0.0, (0,): np.log(self.x) - special.digamma(self.a + 1)}
        if len(wrt) == 2:
            logarithm[wrt] = -polygamma(2, self.a + 1)
        return dual.exp(dual.from_partials(logarithm.__getitem__, wrt))

    def _by_series(self, wrt: Wrt) -> dual.Number:
        """P = (g / a) Σ x^n / (a + 1)_n, summed from its far end."""
        (a,), x = dual.variables([self.a], wrt), self.x
        total: dual.Number = 1.0
        for n in range(int(10 + 9 * np.sqrt(x.max())), 0, -1):
            total = 1 + total * x / (a + n)
        return dual.derivative(self._prefactor(wrt) * total, wrt) / self.a

    def _by_continued_fraction(self, wrt: Wrt) -> dual.Number:
        """Legendre's 1 - P = g / (x + 1 - a + 1 (a - 1) / (x + 3 - a + 2 (a - 2) / ...))."""
        (a,) = dual.variables([self.a], wrt)
        excess = self.x - a
        depth = _DEPTH + int(np.sqrt(self.a.max()))
        fraction = excess + (2 * depth + 1)
        for n in range(depth, 0, -1):
            fraction = excess + (2 * n - 1) + n * (a - n) / fraction
        return -dual.derivative(self._prefactor(wrt) * a / fraction, wrt) / self.a

    def _by_quadrature(self, wrt: Wrt) -> Vector:
        """Integrate the derivative of the density over the tail that lies away from the mode."""

        def integrand(
            s: Vector, a: Vector, x: Vector, score: Vector, *variance: Vector
        ) -> list[Vector]:
            weight = (score + s) ** len(wrt) - sum(variance)
            return [weight * np.exp(_fall(s, a, x))]

        # The variable is s = u - ln x.
        a, x = self.a, self.x
        variance = [polygamma(2, a)] if len(wrt) == 2 else []
        side = np.where(x > a, 1.0, -1.0)
        length = side * reach(lambda s: _fall(side * s, a, x), abs(x - a), x)
        return np.asarray(-integrate(integrand, length, a, x, self.score(), *variance)[0])


def _fall(s: Vector, a: Vector, x: Vector) -> Vector:
    """ln g(u + s) - ln g(u)."""
    return np.asarray((a - x) * s + x * log1p_minus(np.expm1(s), s))


def _edge(a: Vector) -> Edge:
    return Edge(a, special.rgamma(np.minimum(a, 3)), -1.0)  # the scale matters only for a ≤ 2


def is_cut_short(y: Vector, a: Vector, x: Vector) -> Vector:
    """Where SciPy's P, and so its 1 - P, is too small by up to a factor of √a."""
    return np.asarray((a > _SCIPYS_LARGEST_SHAPE) & (x > 0) & (x < a - 4 * np.sqrt(a)))


def lower_tail(y: Vector, a: Vector, x: Vector) -> Vector:
    return cdf_derivative(Gamma(a, x), ())


def quantile(x: Vector, a: Vector, p: Vector) -> Vector:
    return lower_quantile(partial(Gamma, a), x, p)


def density(y: Vector, a: Vector, x: Vector) -> Sloped:
    return np.exp((a - 1) * np.log(x) - x - threaded.gammaln(a)), (a > 1e-300) & (a <= _LARGE_SHAPE)


def gammaincc_slope(y: Vector, a: Vector, x: Vector) -> Sloped:
    slope, accurate = density(y, a, x)
    return -slope, accurate


def gammaincinv_slope(x: Vector, a: Vector, p: Vector) -> Sloped:
    slope, accurate = density(p, a, x)
    return 1 / slope, accurate & np.isfinite(slope)


def gammainc(y: Vector, a: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    a, factor = off_zero(a, 0, wrt)
    cases = [
        (~((a > 0) & (x >= 0)) | np.isnan(y), undefined),
        (np.isinf(x) | np.isinf(a), zero),
        (x == 0, lambda a, x: _edge(a).cdf_derivative(tuple(2 * i for i in wrt))),
        (True, lambda a, x: cdf_derivative(Gamma(a, x), wrt)),
    ]
    return piecewise(cases, a, x) * factor


def gammaincc(y: Vector, a: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    return -gammainc(y, a, x, wrt=wrt)


def gammaincinv(x: Vector, a: Vector, p: Vector, *, wrt: Wrt) -> Vector:
    cases = [
        (~((a > 0) & (x >= 0)), undefined),
        (np.isinf(x), lambda a, x: -np.inf if wrt == (0, 0) else np.inf),
        (x == 0, lambda a, x: _edge(a).quantile_derivative(tuple(2 * i for i in wrt))),
        (True, lambda a, x: quantile_derivative(Gamma(a, x), wrt)),
    ]
    return piecewise(cases, a, x)
