"""Derivatives of Lambert's W on any branch: the nth is exp(-nW) p_n(W) / (1 + W)^(2n - 1)."""

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from interop.rules.special._kernels.arrays import Sloped, Vector, Wrt
from interop.rules.special._kernels.dual import polynomial

# 1/e as the sum of two doubles, which keeps the digits of z + 1/e.
_INVERSE_E = (0.36787944117144233, -1.2428753672788363e-17)
# 1 + W in powers of ±√(2(ez + 1)) (DLMF 4.13.6).
_AT_BRANCH_POINT = [0, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505, 680863 / 43545600]


def slope(w: Vector, z: Vector, k: Vector, tol: Vector) -> Sloped:
    # Away from the branch point nothing cancels, so w needs only the digits that the result has.
    size, above = abs(z), 1 + w
    return w / (z * above), (abs(above) > 0.5) & (size > 1e-30) & (size < 1e290) & (tol <= 1e-8)


@np.errstate(all="ignore")
def solution(z: Vector, k: Vector, tol: float = 1e-8) -> tuple[Vector, Vector]:
    """W and 1 + W. Beside the branch point, SciPy's iteration stops short on the branches ±1."""
    z = np.asarray(z, complex)
    w = special.lambertw(z, k, tol)
    root = np.sqrt(2 * np.e) * np.sqrt(z - -_INVERSE_E[0] - -_INVERSE_E[1])  # keeps the sign of 0
    # The branches that meet at -1/e. There W has lost the digits of 1 + W.
    near = (abs(root) < 0.02) & ((k == 0) | (k == np.where(np.signbit(z.imag), 1, -1)))
    above = np.where(near, polynomial(_AT_BRANCH_POINT, np.where(k == 0, root, -root)), 1 + w)
    return np.where(near, above - 1, w), above


def lambertw(y: Vector, z: Vector, k: Vector, tol: Vector, *, wrt: Wrt) -> Vector:
    w, above = solution(z, k.astype(int))  # y is only as accurate as the caller's tol
    first = np.where(abs(w) < 1, np.exp(-w), w / z) / above
    numerator = Polynomial([1.0])
    for n in range(1, len(wrt)):
        numerator = Polynomial([1, 1]) * numerator.deriv() - Polynomial([3 * n - 1, n]) * numerator
    result = first ** len(wrt) * numerator(w) / above ** (len(wrt) - 1)
    return np.where(np.isinf(z), 0, result)
