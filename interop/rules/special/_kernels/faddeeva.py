"""Derivatives of the Faddeeva function w(z) = exp(-z²) erfc(-iz), and of erfcx(x) = w(ix)."""

from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt, piecewise
from interop.rules.special._kernels.dual import polynomial

# Inside this radius the recurrence loses a factor of up to 2|z|² at each order. Outside it, the
# asymptotic series has double precision within this many terms.
_RADIUS = 6.4
_TERMS = 38
# What stands for f[-1] in the recurrence of erfcx.
_BEFORE_FIRST = -1 / np.sqrt(np.pi)


def erfcx_slope(y: Vector, x: Vector) -> Sloped:
    slope = _recur(_BEFORE_FIRST, y, x, 1)
    if np.iscomplexobj(x):
        return slope, abs(x) < _RADIUS
    far = x > _RADIUS
    if far.any():
        np.copyto(slope, polynomial(_far_slope(), 1 / (x * x)), where=far)
    return slope, x < 1e150


def wofz_slope(y: Vector, z: Vector) -> Sloped:
    return -2 * z * y + 2j / np.sqrt(np.pi), abs(z) < _RADIUS


@cache
def _far_slope() -> list[float]:
    """The asymptotic series of erfcx' in 1/x², economized for real x beyond the radius."""
    series = Polynomial(_coefficients(1, _TERMS)).convert(domain=[0, _RADIUS**-2], kind=Chebyshev)
    return [0.0, *series.truncate(11).convert(kind=Polynomial).coef]


def erfcx(y: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    order = len(wrt)
    cases = [
        (abs(x) < _RADIUS, lambda y, x: _recur(_BEFORE_FIRST, y, x, order)),
        (abs(x) < 30, lambda y, x: _asymptotically(x, order, _TERMS)),
        (True, lambda y, x: _asymptotically(x, order, 9)),
    ]
    return piecewise(cases, y, x)


def wofz(y: Vector, z: Vector, *, wrt: Wrt) -> Vector:
    # Part by part, since a complex product would turn an infinite part into NaN.
    x = np.empty(z.shape, complex)
    x.real, x.imag = z.imag, -z.real
    return (-1j) ** len(wrt) * erfcx(y, x, wrt=wrt)


def _recur(previous: Vector | float, current: Vector, x: Vector, order: int) -> Vector:
    """f[n + 1] = 2x f[n] + 2n f[n - 1], which the derivatives of erfcx and of exp(x²) share."""
    for n in range(order):
        previous, current = current, 2 * (x * current + max(n, 1) * previous)
    return current


def _coefficients(order: int, terms: int) -> Vector:
    k = np.arange(terms)
    sizes = special.poch(0.5, k) * special.poch(2 * k + 1, order) / np.sqrt(np.pi)
    return np.asarray((-1.0) ** (k + order) * sizes)


def _asymptotically(x: Vector, order: int, terms: int) -> Vector:
    """erfcx(x) ~ Σ (-1)^k (½)_k x^(-2k - 1) / √π + m exp(x²), differentiated term by term.

    m is 0 on the right and 2 on the left. Near the imaginary axis it is 1: that term is tiny
    there, but it is all of the real part, which is the Voigt profile.
    """
    inverse = np.where(np.isinf(x), 0, 1 / x)
    total: Vector = polynomial(list(_coefficients(order, terms)), inverse * inverse)
    total *= inverse ** (order + 1)
    multiplier = np.where(abs(x.real) < 0.1, 1, 1 - np.sign(x.real))
    square = (x.real - x.imag) * (x.real + x.imag)
    chosen = (multiplier != 0) & (square > -760)
    gaussian = multiplier[chosen] * np.exp(x[chosen] ** 2)
    total[chosen] += gaussian * _recur(0.0, np.ones_like(gaussian), x[chosen], order)
    return total
