"""The regularized incomplete beta function I_x(a, b) and its inverse, with their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from interop.rules.special._kernels import dual, threaded
from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, undefined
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
    log1p_minus,
    polygamma,
    polygamma_difference,
    stirling_remainder,
)
from interop.rules.special._kernels.quadrature import integrate, reach

# The distribution's width is about 1/√min(a, b), and rounding x moves it by 1e-16.
_LARGEST_SHAPE = 1e9
# Up to this a + b, the terms of the log-density are small enough to be summed as they are.
_MODERATE_TOTAL = 100.0
# Nearer to 1 than this, a quantile x has lost the digits of 1 - x, on which its derivatives depend.
_CLOSE_TO_ONE = 1e-2
# Below this probability, SciPy's terms can underflow and its search for a quantile can stall.
_FAR_TAIL = 1e-12


@dataclass
class Beta(Distribution):
    """The beta distribution, in u = logit x: g = x^a y^b / B(a, b), where y = 1 - x.

    Of x and y, the smaller is exact.
    """

    a: Vector
    b: Vector
    x: Vector
    y: Vector
    parameters = 2

    def mirrored(self, method: Callable[["Beta", Wrt], Vector], wrt: Wrt) -> Vector:
        """A derivative by I_x(a, b) = 1 - I_y(b, a), which holds for the inverse too."""
        swapped = tuple(sorted((1, 0, 2)[i] for i in wrt))
        sign = 1 if wrt.count(2) % 2 else -1
        return sign * method(Beta(self.b, self.a, self.y, self.x), swapped)

    def _log(self, parameter: int) -> Vector:
        """The logarithm that this parameter multiplies in ln g."""
        own, other = (self.y, self.x) if parameter else (self.x, self.y)
        return np.where(own < 0.5, np.log(own), np.log1p(-other))

    def log_density(self) -> Vector:
        # Expanded about the mode, so that large shapes do not cancel against ln B(a, b).
        a, b, x, y = self.a, self.b, self.x, self.y
        total, excess = a + b, b * x - a * y
        fall = a * log1p_minus(excess / a, np.log(x * (total / a)))
        fall += b * log1p_minus(-excess / b, np.log(y * (total / b)))
        remainder = stirling_remainder(total) - stirling_remainder(a) - stirling_remainder(b)
        result: Vector = fall + np.log(a / total * b) / 2 - HALF_LOG_TWO_PI + remainder
        return result

    def log_stretch(self) -> Vector:
        return np.asarray(np.log(self.x * self.y))

    def bend(self) -> Vector:
        return np.asarray((self.a - 1) * self.y - (self.b - 1) * self.x)

    def score(self, parameter: int) -> Vector:
        own, other = (self.b, self.a) if parameter else (self.a, self.b)
        return self._log(parameter) + polygamma_difference(1, own, other)

    def is_sharp(self) -> Vector:
        return np.asarray(np.minimum(self.a, self.b) > SHARP_SHAPE)

    def ratio(self, wrt: Wrt) -> Vector:
        a, b, x, y = self.a, self.b, self.x, self.y
        return self.where(
            (np.minimum(a, b) > _LARGEST_SHAPE, undefined),
            ((x <= 0.5) & (b * x <= 2), lambda at: at._by_series(wrt)),
            ((y <= 0.5) & (a * y <= 2), lambda at: at.mirrored(Beta._by_series, wrt)),
            (b * x <= a * y, lambda at: at._by_quadrature(wrt)),
            (True, lambda at: at.mirrored(Beta._by_quadrature, wrt)),
        )

    def _prefactor(self, wrt: Wrt, log_y: dual.Number) -> dual.Number:
        """x^a exp(b log_y) / (a B(a, b)) as a function of a and b, divided by its value.

        Its poles and zeros at small shapes are those of b / (a + b), which is differentiated
        apart: as a logarithm it would cancel at second order.
        """
        a, b = self.a, self.b
        total = a + b

        def rational(taken: Wrt) -> dual.Number:
            numerators = {(0,): -1, (1,): a / b, (0, 0): 2, (0, 1): 1 - a / b, (1, 1): -2 * a / b}
            return numerators[taken] / total ** len(taken) if taken else 1.0

        @cache
        def logarithm(taken: Wrt) -> dual.Number:
            if not taken:
                return 0.0
            if taken == (0, 1):
                return polygamma(2, total + 1)
            own, other = (b, a) if taken[0] else (a, b)
            gammas = polygamma_difference(len(taken), own + 1, other)
            return gammas if len(taken) == 2 else gammas + (log_y if taken[0] else self._log(0))

        return dual.from_partials(rational, wrt) * dual.exp(dual.from_partials(logarithm, wrt))

    def _by_series(self, wrt: Wrt) -> dual.Number:
        """I = x^a / (a B(a, b)) (1 + a Σ (1 - b)_n x^n / (n! (a + n))), for small x and bx."""
        (a, b), x = dual.variables([self.a, self.b], wrt), self.x
        # The terms are below both x^n and (bx)^n / n!, give or take a slowly growing factor.
        terms = max(26, int(-37 / np.log(x.max())))
        total: dual.Number = 0.0
        for n in range(terms, 0, -1):
            total = (total + 1 / (a + n)) * ((n - b) * (x / n))
        scaled = dual.derivative(self._prefactor(wrt, 0.0) * (1 + a * total), wrt)
        return scaled * np.exp(-self.b * self._log(1)) / self.a

    def _by_quadrature(self, wrt: Wrt) -> dual.Number:
        """I = g ∫ exp(a Δln x + b Δln y) ds, over the tail u - s that lies left of the mode."""
        moments = sorted({(), wrt[:1], wrt[-1:], wrt})

        def changes(s: Vector, x: Vector, y: Vector) -> tuple[Vector, Vector]:
            growth = np.expm1(s)
            return -np.log1p(y * growth), -np.log1p(-x * growth / (1 + growth))

        def exponent(s: Vector) -> Vector:
            of_x, of_y = changes(s, x, y)
            return np.asarray(a * of_x + b * of_y)

        def integrand(s: Vector, a: Vector, b: Vector, x: Vector, y: Vector) -> list[Vector]:
            logs = changes(s, x, y)
            values: dict[Wrt, Vector] = {(): np.exp(a * logs[0] + b * logs[1])}
            for taken in moments[1:]:
                values[taken] = values[taken[:-1]] * logs[taken[-1]]
            return list(values.values())

        a, b, x, y = self.a, self.b, self.x, self.y
        length = reach(exponent, a * y - b * x, (a + b) * x * y)
        integrals = dict(zip(moments, integrate(integrand, length, a, b, x, y)))
        tail = dual.from_partials(integrals.__getitem__, wrt) * dual.variables([a, b], wrt)[0]
        return dual.derivative(self._prefactor(wrt, self._log(1)) * tail, wrt) / a

    def edge(self) -> Edge:
        """The behaviour at x = 0."""
        a, b = self.a, self.b
        return Edge(a, 1 / special.beta(a, b), 1 - b, polygamma_difference(1, b, a))


def _derivative(
    at: Beta,
    wrt: Wrt,
    inside: Callable[[Distribution, Wrt], Vector],
    at_edge: Callable[[Edge, Wrt], Vector],
) -> Vector:
    def at_zero(at: Beta, wrt: Wrt) -> Vector:
        return at_edge(at.edge(), wrt)

    valid = (at.a > 0) & (at.b > 0) & np.isfinite(at.a + at.b) & (at.x >= 0) & (at.y >= 0)
    return at.where(
        (~valid, undefined),
        (at.x == 0, lambda at: at_zero(at, wrt)),
        (at.y == 0, lambda at: at.mirrored(at_zero, wrt)),
        (True, lambda at: inside(at, wrt)),
    )


def is_far_out(p: Vector, a: Vector, b: Vector, x: Vector) -> Vector:
    """Where x is far in the lower tail, with probability p."""
    # For a tiny b, all of (0, 1) is in that tail. SciPy is right there.
    shapes = (a > 1) & (b > 1e-10) & (np.minimum(a, b) <= _LARGEST_SHAPE) & np.isfinite(a + b)
    return np.asarray(shapes & (p < _FAR_TAIL) & (x != 0) & (x != 1))


def lower_tail(value: Vector, a: Vector, b: Vector, x: Vector) -> Vector:
    return cdf_derivative(Beta(a, b, x, 1 - x), ())


def quantile(x: Vector, a: Vector, b: Vector, p: Vector) -> Vector:
    # Where SciPy found no x at all, start from the leading term, I = x^a / (a B(a, b)).
    start = np.where(np.isnan(x), np.exp((np.log(a * p) + special.betaln(a, b)) / a), x)
    return lower_quantile(lambda x: Beta(a, b, x, 1 - x), start, p)


def density(value: Vector, a: Vector, b: Vector, x: Vector) -> Sloped:
    exponent = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - threaded.betaln(a, b)
    return np.exp(exponent), (np.minimum(a, b) > 1e-100) & (a + b <= _MODERATE_TOTAL)


def betaincinv_slope(x: Vector, a: Vector, b: Vector, p: Vector) -> Sloped:
    slope, accurate = density(p, a, b, x)
    return 1 / slope, accurate & np.isfinite(slope) & (1 - x >= _CLOSE_TO_ONE)


def betainc(value: Vector, a: Vector, b: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    (a, of_a), (b, of_b) = off_zero(a, 0, wrt), off_zero(b, 1, wrt)
    result = _derivative(Beta(a, b, x, 1 - x), wrt, cdf_derivative, Edge.cdf_derivative)
    return np.where(np.isnan(value), np.nan, result * of_a * of_b)


def betaincinv(x: Vector, a: Vector, b: Vector, p: Vector, *, wrt: Wrt) -> Vector:
    y = 1 - x
    close = y < _CLOSE_TO_ONE
    y[close] = threaded.betainccinv(b[close], a[close], p[close])
    return _derivative(Beta(a, b, x, y), wrt, quantile_derivative, Edge.quantile_derivative)
