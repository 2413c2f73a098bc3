"""Linear functionals of the samples on one panel of unit width, and extrapolation beyond it."""

import functools

import numpy as np
from numpy.polynomial import chebyshev, legendre

import interop
from interop import Array

_DEGREE = 32
# A function that is even or odd about the middle lacks every other coefficient.
_JUDGED = 4

# Chebyshev's points include both ends, so that no jump can hide between two panels.
_POINTS = chebyshev.chebpts2(_DEGREE + 1)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE))
_INTEGRAL = chebyshev.chebint(_COEFFICIENTS, lbnd=1, scl=0.5)

NODES = (_POINTS + 1) / 2
IDENTITY = np.eye(_DEGREE + 1)
LAST_COEFFICIENTS = _COEFFICIENTS[-_JUDGED:]
SLOPES = chebyshev.chebval(_POINTS, chebyshev.chebder(_COEFFICIENTS, scl=2)).T
SUMS = chebyshev.chebval(np.linspace(-1, 1, 13), _INTEGRAL).T
"""The integrals from the far end back to 13 evenly spaced points."""
WEIGHTS = -SUMS[0]
SPREAD = 3 / (len(SUMS) - 1)
"""The error that `beyond` gives is how far its limit moves in this part of a panel."""


@functools.cache
def gauss(eps: float) -> tuple[Array, Array, float]:
    """Points about zero, functionals of their samples, and the margin that Gauss's nodes leave.

    The last four points are two near the ends and two nearer still. The functionals are the mean,
    the interpolant's errors at the first two of those, its two ends, and its last coefficients.
    """
    points, weights = legendre.leggauss(_DEGREE)
    near = np.array([-1, 1]) * (1 - 2 * eps ** (1 / 3))
    nearer = np.array([-1, 1]) * (1 - 2 * eps ** (2 / 3))
    coefficients = np.linalg.inv(chebyshev.chebvander(points, _DEGREE - 1))
    outside = chebyshev.chebval(np.r_[near, -1, 1], coefficients).T
    rows = weights / 2, outside, coefficients[-_JUDGED:]
    functionals = np.pad(np.vstack(rows), ((0, 0), (0, 4)))
    functionals[1:3, -4:-2] = -np.eye(2)
    return np.concatenate([points, near, nearer]) / 2, functionals, float(1 + points[0]) / 2


def beyond(sums: Array, sizes: Array) -> tuple[Array, Array]:
    """The limit of the `sums`, and its error, by Wynn's epsilon algorithm.

    Its k-th even column is exact for k exponentials, and so for a power of the distance times
    k - 1 logarithms. It would sum a divergent series too, so the terms must be falling.
    """
    xp = interop.namespace(sums)
    unit, late = xp.max(sizes, axis=0), xp.max(sizes[_DEGREE // 2 :], axis=0)
    falls = (late < 0.98 * unit) & (xp.abs(sums[-1] - sums[-2]) < xp.abs(sums[1] - sums[0]))
    tail, doubt = xp.zeros_like(unit), xp.full_like(unit, xp.inf)
    before, column = xp.zeros_like(sums), sums / unit
    while column.shape[0] >= 5:
        for _ in range(2):
            before, column = column, before[1 : column.shape[0]] + 1 / (column[1:] - column[:-1])
        spread = unit * (xp.abs(column[-1] - column[-2]) + xp.abs(column[-1] - column[-3]))
        better = falls & (spread < doubt)
        tail, doubt = xp.where(better, unit * column[-1], tail), xp.where(better, spread, doubt)
    return tail, doubt
