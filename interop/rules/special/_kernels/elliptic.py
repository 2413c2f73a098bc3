"""Derivatives of the complete elliptic integrals in the parameter m.

The formulas in K and E cancel near m = 0. There, and at higher orders, K and E are differentiated
as the hypergeometric functions (π/2) 2F1(±½, ½; 1; m).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from interop.rules.special._kernels import hypergeometric
from interop.rules.special._kernels.arrays import Vector, Wrt, piecewise, zero


def ellipk(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    def by_formula(m: Vector) -> Vector:
        k, e = special.ellipk(m), special.ellipe(m)
        first: Vector = (e / (1 - m) - k) / m / 2
        return first if len(wrt) == 1 else (k / 4 + (2 * m - 1) * first) / m / (1 - m)

    return _derivative(0.5, by_formula, m, len(wrt))


def ellipe(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    def by_formula(m: Vector) -> Vector:
        k, e = special.ellipk(m), special.ellipe(m)
        first: Vector = (e - k) / m / 2
        return first if len(wrt) == 1 else -(first + e / (1 - m) / 4) / m

    return _derivative(-0.5, by_formula, m, len(wrt))


def _derivative(a: float, by_formula: Callable[[Vector], Vector], m: Vector, order: int) -> Vector:
    def by_series(m: Vector) -> Vector:
        parameters = (np.full_like(m, p) for p in (a, 0.5, 1.0))
        return np.pi / 2 * hypergeometric.derivative(m, *parameters, m, wrt=(3,) * order)

    cases = [
        (m == 1, lambda m: a * np.inf),
        (m == -np.inf, zero),
        (order <= 2 and abs(m) > 0.02 * order**2, by_formula),
        (True, by_series),
    ]
    return piecewise(cases, m)
