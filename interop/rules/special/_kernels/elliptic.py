"""Derivatives of the complete elliptic integrals in the parameter m.

The textbook formulas in K and E cancel at m = 0. Carlson's R_D gives the first derivatives with
no subtraction (DLMF 19.25.1), and K and E as hypergeometric functions give the rest.
"""

import numpy as np
from scipy import special

from interop.rules.special._kernels import hypergeometric
from interop.rules.special._kernels.arrays import Vector, Wrt, piecewise, zero


def ellipk(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    return _derivative(0.5, m, len(wrt))


def ellipe(y: Vector, m: Vector, *, wrt: Wrt) -> Vector:
    return _derivative(-0.5, m, len(wrt))


def _derivative(a: float, m: Vector, order: int) -> Vector:
    """A derivative of (π/2) 2F1(a, ½; 1; m)."""

    def first(m: Vector) -> Vector:
        arguments = (1.0, 1 - m) if a > 0 else (1 - m, 1.0)
        return np.asarray(a / 3 * special.elliprd(0.0, *arguments))

    def higher(m: Vector) -> Vector:
        parameters = (np.full_like(m, p) for p in (a, 0.5, 1.0))
        return np.pi / 2 * hypergeometric.derivative(m, *parameters, m, wrt=(3,) * order)

    cases = [
        (m == 1, lambda m: a * np.inf),
        (m == -np.inf, zero),
        (True, first if order == 1 else higher),
    ]
    return piecewise(cases, m)
