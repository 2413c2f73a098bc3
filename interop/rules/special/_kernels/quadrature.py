"""Gauss-Legendre quadrature of many smooth integrals at once, each checked by a finer rule."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy import special

from interop.rules.special._kernels.arrays import BLOCK, Vector

Integrand = Callable[..., Sequence[Vector]]

_SIZES = (20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640, 896)
# This bounds the error of the coarser rule of two. The finer one, which is kept, is far better.
_AGREEMENT = 1e-10
# An integrand is cut off where it has fallen by e to this power.
DECAY = 42.0


def integrate(integrand: Integrand, length: Vector, *arrays: Vector) -> Vector:
    """Integrals over s from 0 to `length`, a row for each array in `integrand(s, *arrays)`.

    An element is NaN if no two successive rules agree on it.
    """
    previous, _ = _apply_rule(_SIZES[0], integrand, length, arrays)
    result = np.full_like(previous, np.nan)
    pending = np.arange(length.size)
    for size in _SIZES[1:]:
        subset = [array[pending] for array in arrays]
        current, magnitude = _apply_rule(size, integrand, length[pending], subset)
        # Written so that NaN counts as settled: more nodes would not mend it.
        unsettled = (abs(current - previous) > _AGREEMENT * magnitude).any(axis=0)
        result[:, pending[~unsettled]] = current[:, ~unsettled]
        pending, previous = pending[unsettled], current[:, unsettled]
        if not pending.size:
            break
    return result


def reach(exponent: Callable[[Vector], Vector], slope: Vector, curvature: Vector) -> Vector:
    """How far a concave `exponent` takes to fall by DECAY, given how it starts falling at 0."""
    length: Vector = DECAY / (slope + np.sqrt(slope * slope + 2 * DECAY * curvature))
    for _ in range(200):
        short = exponent(length) > -DECAY
        if not short.any():
            return length
        length = np.where(short, 1.2 * length, length)
    return np.where(short, np.nan, length)


def _apply_rule(
    size: int, integrand: Integrand, length: Vector, arrays: Sequence[Vector]
) -> tuple[Vector, Vector]:
    """One rule's value for the integrals, and for the integrals of the absolute values."""
    nodes, weights = _rule(size)
    totals, magnitudes = [], []
    stride = BLOCK // size
    for start in range(0, length.size, stride):
        rows = slice(start, start + stride)
        values = integrand(length[rows, None] * nodes, *(array[rows, None] for array in arrays))
        totals.append([value @ weights for value in values])
        magnitudes.append([abs(value) @ weights for value in values])
    return np.hstack(totals) * length, np.hstack(magnitudes) * abs(length)


@cache
def _rule(size: int) -> tuple[Vector, Vector]:
    nodes, weights = special.roots_legendre(size)
    return (nodes + 1) / 2, weights / 2
