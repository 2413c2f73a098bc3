"""Debye's expansions of I_v(z) and K_v(z), for v ≥ 0 and Re z ≥ 0 (DLMF 10.41).

With R = √(v² + z²) and t = arsinh(v / z),

    I ~ exp(R - vt) / √(2πR) Σ u_k / R^k,      K ~ π exp(vt - R) / √(2πR) Σ u_k / (-R)^k,

where u_k is a polynomial in (v / R)². Written so, they hold when either v or z is large, away
from the turning points z = ±iv, and every derivative in v has v as an exact factor.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.dual import Dual, Number

_TERMS = 13


def _polynomials() -> list[list[float]]:
    """The coefficients of each u_k, by the recurrence DLMF 10.41.9."""
    p = Polynomial([0.0, 1.0])
    current, coefficients = Polynomial([1.0]), []
    for k in range(_TERMS):
        coefficients.append(current.coef[k::2].tolist())
        current = p**2 * (1 - p**2) * current.deriv() / 2 + ((1 - 5 * p**2) * current).integ() / 8
    return coefficients


_POLYNOMIALS = _polynomials()


class Scaled(NamedTuple):
    """mantissa * exp(exponent ± z): plus for I, minus for K. The exponent is a plain array."""

    mantissa: Number
    exponent: Vector


def holds(v: Vector, z: Vector) -> Vector:
    """Where the expansions have double precision."""
    size = np.sqrt(abs(v + 1j * z)) * np.sqrt(abs(v - 1j * z))
    return np.asarray((size > 40) & (size > 130 * (v / size) ** 2))


def expansion(sign: int, v: Number, z: Number) -> Scaled:
    """The expansion of I (sign 1) or K (sign -1). Derivatives in z leave out the factor exp(±z)."""
    radius = _radius(v, z)
    exponent = sign * _exponent(v, z)
    plain = dual.primal(exponent)
    factor = dual.exp(exponent - plain) / dual.sqrt(2 * np.pi * radius)
    return Scaled(_series(sign, v, radius) * factor * (1.0 if sign > 0 else np.pi), plain)


def logarithm(sign: int, v: Number, z: Number) -> Number:
    """The expansion of ln I (sign 1) or ln K (sign -1)."""
    radius = _radius(v, z)
    factor = dual.log(_series(sign, v, radius)) - (dual.log(radius) + np.log(2 * np.pi**sign)) / 2
    return factor + sign * (_exponent(v, z) + z)


def _series(sign: int, v: Number, radius: Number) -> Number:
    square = (v / radius) * (v / radius)
    return dual.polynomial([dual.polynomial(u, square) for u in _POLYNOMIALS], sign / radius)


def _radius(v: Number, z: Number) -> Number:
    if isinstance(v, Dual) or isinstance(z, Dual):
        (v, dv), (z, dz) = dual.parts(v), dual.parts(z)
        radius = _radius(v, z)
        return Dual(radius, (v * dv + z * dz) / radius)
    if not np.iscomplexobj(z):
        return np.hypot(v, z)
    # As a product it keeps its digits near the turning points. The imaginary axis is a branch cut
    # beyond them, so z is moved to its right side.
    z = z + 1e-100 * abs(z)
    return np.sqrt(v + 1j * z) * np.sqrt(v - 1j * z)


def _exponent(v: Number, z: Number) -> Number:
    """R - z - vt. Its derivatives are -t in v, and (R - z) / z in z."""
    if not isinstance(v, Dual) and not isinstance(z, Dual):
        return v * (v / (_radius(v, z) + z) - angle(v, z))
    (v, dv), (z, dz) = dual.parts(v), dual.parts(z)
    return Dual(_exponent(v, z), dz * v * (v / (_radius(v, z) + z)) / z - dv * angle(v, z))


def angle(v: Number, z: Number) -> Number:
    """t = arsinh(v / z), continued from the right half-plane to the imaginary axis."""
    if isinstance(v, Dual) or isinstance(z, Dual):
        (v, dv), (z, dz) = dual.parts(v), dual.parts(z)
        return Dual(angle(v, z), (dv - dz * v / z) / _radius(v, z))
    # The quotient is more accurate than a difference of logarithms, but a tiny z overflows it.
    lift = np.where(abs(z) < 1e-200, 1e100, 1.0)
    logarithm = np.log((v + _radius(v, z)) / (z * lift)) + np.log(lift)
    return np.where(2 * v < abs(z), np.arcsinh(v / z), logarithm)
