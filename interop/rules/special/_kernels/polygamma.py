"""The derivatives of ln Γ in the whole complex plane, which SciPy has only at first order."""

from math import factorial
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from interop.rules.special._kernels.arrays import Vector, piecewise
from interop.rules.special._kernels.dual import polynomial
from interop.rules.special._kernels.log_gamma import LARGE, POWERS, STIRLING, polygamma_difference


def psi_n(n: int, z: Vector) -> Vector:
    """ψ⁽ⁿ⁾(z), for n up to 6."""

    def by_stirling(z: Vector) -> Any:
        if n == 0:
            return special.digamma(z)
        skipped = sum((1 / (z + k)) ** (n + 1) for k in range(LARGE))
        w = 1 / (z + LARGE)
        series = polynomial(list(STIRLING * special.poch(POWERS, n + 1)), w * w)
        rest = w**n * (factorial(n - 1) + w * (factorial(n) / 2 + w * series))
        return (-1) ** (n + 1) * (factorial(n) * skipped + rest)

    def by_reflection(z: Vector) -> Any:
        angle = np.pi * (z - np.rint(z.real))
        cotangent = 1 / np.tan(angle)
        if n:  # A derivative of cot is a polynomial in it, over sin².
            cot, p = Polynomial([0, 1]), Polynomial([-1])
            for _ in range(n - 1):
                p = -2 * cot * p - (1 + cot * cot) * p.deriv()
            cotangent = p(cotangent) / np.sin(angle) ** 2
        at_pole = np.where(angle == 0, np.nan, 0)
        return (-1) ** n * by_stirling(1 - z) - np.pi ** (n + 1) * cotangent + at_pole

    left = z.real < 0
    if not left.any():
        return np.asarray(by_stirling(z))
    return piecewise([(left & (abs(z.imag) < LARGE), by_reflection), (True, by_stirling)], z)


def psi_difference(n: int, x: Vector, step: Vector) -> Vector:
    """ψ⁽ⁿ⁾(x + step) - ψ⁽ⁿ⁾(x) for n of 0 or 1, however small the step is beside a positive x."""
    difference = psi_n(n, x + step) - psi_n(n, x)
    if (close := abs(step) < 1e-3 * x).any():
        difference[close] = polygamma_difference(n + 1, x[close], step[close])
    return np.asarray(difference)
