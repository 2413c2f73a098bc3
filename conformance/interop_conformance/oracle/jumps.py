"""Detects small jumps, as of a solver, which is smooth while its number of iterations holds.

Those are too far apart for the ladder, whose large steps are few, so they are sought on a grid.
"""

from __future__ import annotations

import numpy as np

from interop import Array
from interop_conformance.oracle.ladder import Ladder

_GRID = np.cos(np.pi * (np.arange(49) + 0.37) / 49)
_INNER = abs(_GRID) < 0.9


def jump_sizes(ladder: Ladder, slope: Array) -> Array:
    """For each output entry, the size of the jumps near the example; zero if there are none."""
    sizes = ladder.sizes()
    widths = {0.03, 0.3, 0.3 * ladder.near}
    jumps = np.max([_jumps_within(ladder, slope, width) for width in widths], axis=0)
    found = jumps > 1e3 * ladder.precision.relative * sizes
    # Which entries happen to meet a jump is luck. If many do, the rest come from the same solver.
    if found.any() and found.mean() >= 0.2:
        return np.maximum(jumps, np.median(jumps[found] / sizes[found]) * sizes)
    return np.where(found, jumps, 0)


def is_staircase(ladder: Ladder, flat_steps: Array) -> Array:
    """For entries that are flat within these steps, whether they are flat further out as well.

    Rounding makes a function so. A narrow dead zone, which looks the same on the ladder, does not.
    """
    points, nudge = flat_steps.max() * np.array([311.0, -473.0, 659.0]), flat_steps.min() / 100
    return np.any([ladder.along(t) == ladder.along(t + nudge) for t in points], axis=0)


def _jumps_within(ladder: Ladder, slope: Array, width: float) -> Array:
    changes = np.array([ladder.along(width * t) for t in _GRID]) - ladder.center
    changes[:, ~np.isfinite(changes).all(axis=0)] = 0
    coarse, fine = _misfit(changes, 12), _misfit(changes, 22)
    # Ten more degrees gain orders of magnitude on a smooth function, and little on a jump.
    change = abs(changes).max(axis=0)
    is_jump = (fine > 0.35 * coarse) & (coarse < 1e-4 * change)
    # A grid far wider than the function's own scale sees only its tails.
    is_jump &= change > 0.1 * width * abs(slope)
    return np.where(is_jump, 4 * coarse, 0)


def _misfit(changes: Array, degree: int) -> Array:
    basis, _ = np.linalg.qr(np.polynomial.chebyshev.chebvander(_GRID, degree))
    return abs(changes - basis @ (basis.T @ changes))[_INNER].max(axis=0)
