"""Derivatives of the complete elliptic integrals in the parameter m.

The formulas in K and E cancel near m = 0. There, and at higher orders, K and E are differentiated
as the hypergeometric functions (π/2) 2F1(±½, ½; 1; m).
"""

import numpy as np
from scipy import special

from interop.rules.special._kernels import hypergeometric, threaded
from interop.rules.special._kernels.arrays import Kernel, Sloped, Vector, Wrt, piecewise, zero
from interop.rules.special._kernels.dual import polynomial

# The formula for the derivative of order n holds beyond n² times this.
_SMALL = 0.02
# Within that radius, these terms of the series give the first two derivatives in double precision.
_TERMS = np.arange(16)


def ellipk_slope(k: Vector, m: Vector) -> Sloped:
    return (threaded.ellipe(m) / (1 - m) - k) / m / 2, abs(m) > _SMALL


def ellipe_slope(e: Vector, m: Vector) -> Sloped:
    return (e - threaded.ellipk(m)) / m / 2, abs(m) > _SMALL


def ellipk(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    def by_formula(k: Vector, m: Vector) -> Vector:
        first, _ = ellipk_slope(k, m)
        return first if len(wrt) == 1 else (k / 4 + (2 * m - 1) * first) / m / (1 - m)

    return _derivative(0.5, by_formula, y, m, len(wrt))


def ellipe(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    def by_formula(e: Vector, m: Vector) -> Vector:
        first, _ = ellipe_slope(e, m)
        return first if len(wrt) == 1 else -(first + e / (1 - m) / 4) / m

    return _derivative(-0.5, by_formula, y, m, len(wrt))


def _derivative(a: float, by_formula: Kernel, y: Vector, m: Vector, order: int) -> Vector:
    def near_zero(y: Vector, m: Vector) -> Vector:
        n = _TERMS + order
        at_zero = np.pi / 2 * special.poch(a, n) * special.poch(0.5, n) / special.gamma(n + 1)
        return np.asarray(polynomial(list(at_zero / special.gamma(_TERMS + 1)), m))

    def as_hypergeometric(y: Vector, m: Vector) -> Vector:
        parameters = (np.full_like(m, p) for p in (a, 0.5, 1.0))
        return np.pi / 2 * hypergeometric.derivative(m, *parameters, m, wrt=(3,) * order)

    cases = [
        (m == 1, lambda y, m: a * np.inf),
        (m == -np.inf, zero),
        (order > 2, as_hypergeometric),
        (abs(m) <= _SMALL * order**2, near_zero),
        (True, by_formula),
    ]
    return piecewise(cases, y, m)
