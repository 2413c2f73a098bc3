"""Differences of logarithms and of log-gamma functions, computed without the cancellation."""

from math import factorial

import numpy as np
from scipy import special

from interop.rules.special._kernels.arrays import Vector, piecewise
from interop.rules.special._kernels.dual import polynomial

# Stirling's series is ln Γ(x) = (x - ½) ln x - x + ½ ln 2π + Σ STIRLING[k] x^-POWERS[k].
POWERS = np.arange(1, 16, 2)
STIRLING = special.bernoulli(16)[2::2] / (POWERS * (POWERS + 1))
LARGE = 12  # from here on, those terms give double precision
HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi)


def odd_series(coefficients: Vector, x: Vector, order: int = 0) -> Vector:
    """The derivative of this order of Σ coefficients[k] x^-POWERS[k]."""
    scaled = coefficients * special.poch(POWERS, order) * (-1) ** order
    result: Vector = polynomial(list(scaled), 1 / (x * x)) / x ** (order + 1)
    return result


def stirling_remainder(x: Vector) -> Vector:
    """ln Γ(x) - (x - ½) ln x + x - ½ ln 2π."""
    cases = [
        (x >= LARGE, lambda x: odd_series(STIRLING, x)),
        (True, lambda x: special.gammaln(x) - (x - 0.5) * np.log(x) + x - HALF_LOG_TWO_PI),
    ]
    return piecewise(cases, x)


def log1p_minus(d: Vector, log1p: Vector) -> Vector:
    """ln(1 + d) - d. The caller gives ln(1 + d), which it knows better when d is near -1."""
    # With r = d / (2 + d), ln(1 + d) = 2 artanh r and d - 2r = rd.
    r = d / (2 + d)
    square = r * r
    series = r * (square * polynomial([2 / 3, 2 / 5, 2 / 7, 2 / 9, 2 / 11, 2 / 13], square) - d)
    return np.where(abs(d) < 0.1, series, log1p - d)


def polygamma(order: int, x: Vector) -> Vector:
    """The derivative of ln Γ of this order, 1 or more."""
    if order == 1:
        return special.digamma(x)
    result: Vector = (-1) ** order * factorial(order - 1) * special.zeta(order, x)
    return result


def polygamma_difference(order: int, x: Vector, step: Vector) -> Vector:
    """polygamma(order, x + step) - polygamma(order, x), for order 1 or 2, however small step is."""

    def directly(x: Vector, step: Vector) -> Vector:
        return polygamma(order, x + step) - polygamma(order, x)

    def term_by_term(x: Vector, step: Vector) -> Vector:
        def power_difference(x: Vector, power: int) -> Vector:
            difference: Vector = np.expm1(-power * np.log1p(step / x)) * (1 / x) ** power
            return difference

        # The recurrence moves x up to where Stirling's series holds. All terms have one sign.
        total = -sum(power_difference(x + k, order) for k in range(LARGE))
        x = x + LARGE
        total += np.log1p(step / x) if order == 1 else -power_difference(x, 1)
        total -= power_difference(x, order) / 2
        for power, coefficient in zip(POWERS.tolist(), STIRLING * special.poch(POWERS, order)):
            total -= coefficient * power_difference(x, power + order)
        return np.asarray(total if order == 1 else -total)

    return piecewise([(step > 0.05 * x, directly), (True, term_by_term)], x, step)
