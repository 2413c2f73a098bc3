"""Finite differences along one line, on a ladder of steps from a few ulps upward.

Three neighbouring rungs give one Richardson estimate of sixth order. Its disagreement with the
estimate one rung below, in units of the output, is that rung's residual: rounding or solver
noise at small steps, truncation at large ones. A rung is charged with the largest residual at or
below it. So a large step cannot look accurate by striding over an oscillation or a kink that a
smaller one saw, and the noise of the function is measured on the way up. Each output entry takes
the rung with the least error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from interop import Array

RATIO = 3.0
# Every ladder goes this high. It goes higher only for entries that gain by it, since far from
# the example a function may be undefined or slow.
LOWEST_TOP = 0.02
# No entry needs a smaller relative error than this.
TARGET = 1e-10
# How far beyond `near` a function that has not moved yet is followed.
FARTHEST = 1e22
# A residual above this share of the change in the output means that the step is too large.
ROUGH = 0.02
# Variation this far below the output's size is noise, even where tiny steps could resolve it.
FAINT = 1e-6
# An error this small beside the largest derivative needs no resolving, by order.
NEGLIGIBLE = {1: 1e-9, 2: 1e-6}
_BLOCK = 4096

Rungs = Literal["all", "quiet", "moving"]


@dataclass(frozen=True)
class Precision:
    """What is known beforehand of the error in each output entry."""

    relative: Array
    absolute: Array
    # The relative error of a derivative above which a comparison proves too little.
    resolution: float
    # The declared relative error of the output as a whole, if it is not one entry at a time.
    normwise: float


@dataclass
class Estimate:
    """A derivative along the line. Every field has one entry for each output entry."""

    value: Array
    error: Array
    step: Array
    # The function's error, as measured up to that step.
    noise: Array
    # The steepest secant at moderate steps: the yardstick for a derivative that is about zero.
    reach: Array
    # The output did not change at all within the step.
    flat: Array
    # The largest residual that stayed level while the step grew.
    plateau: Array

    @property
    def significant(self) -> Array:
        return abs(self.value) > 10 * self.error

    def largest(self) -> float:
        return float(np.max(abs(self.value), where=self.significant, initial=0))

    def put(self, columns: Array, part: Estimate) -> None:
        for field in fields(self):
            getattr(self, field.name)[columns] = getattr(part, field.name)

    def merged(self, other: Estimate, where: Array) -> Estimate:
        names = [field.name for field in fields(self)]
        return Estimate(*(np.where(where, getattr(other, n), getattr(self, n)) for n in names))


class Ladder:
    """Samples of `along(t)` either side of zero, where `t = 1` is the size of the input.

    `near` is the `t` at which the step is one in absolute terms, if the input is smaller.
    """

    def __init__(
        self,
        along: Callable[[float], Array],
        center: Array,
        precision: Precision,
        bottom: float,
        near: float,
    ) -> None:
        self.along, self.center, self.precision, self.near = along, center, precision, near
        self.steps: list[float] = []
        self._bottom, self._steepest = bottom, 0.0
        self._ahead: list[Array] = []
        self._behind: list[Array] = []

    @property
    def moved(self) -> bool:
        """Whether any output changed by more than its rounding, at any step."""
        rounding = 16 * self.precision.relative * abs(self.center)
        rows = itertools.chain(*zip(reversed(self._ahead), reversed(self._behind)))
        return any(np.any((abs(row) > rounding) & np.isfinite(row)) for row in rows)

    def undefined_nearby(self) -> Array:
        return ~np.isfinite(self._ahead[0]) & ~np.isfinite(self._behind[0])

    def climb(self) -> Estimate:
        """Add rungs for as long as they help, and estimate the first derivative."""
        self.extend(max(LOWEST_TOP, self._bottom * RATIO**6))
        last = np.fmax(abs(self._ahead[-1]), abs(self._behind[-1])) / self.steps[-1]
        self._steepest = float(np.max(last, where=np.isfinite(last), initial=0))
        estimate = self.read(1)
        while self.steps[-1] < min(self.near * FARTHEST, 1e306):
            columns = np.flatnonzero(self._wants_more(estimate))
            if not columns.size:
                break
            self.extend(self.steps[-1] * (2 if self.steps[-1] < 1 else 2 * RATIO))
            estimate.put(columns, self._read(1, columns, np.zeros(self.center.size)))
        return estimate

    def extend(self, top: float) -> None:
        while not self.steps or self.steps[-1] < top:
            step = self.steps[-1] * RATIO if self.steps else self._bottom
            self.steps.append(step)
            self._ahead.append(self.along(step) - self.center)
            self._behind.append(self.along(-step) - self.center)

    def read(self, order: int, noise: Array = 0.0, rungs: Rungs = "all") -> Estimate:
        """The derivative of this order, taking the function to have at least this noise.

        The "quiet" rungs have no more noise than the smallest steps show. The "moving" ones are
        those at which the output changes.
        """
        noise = np.broadcast_to(noise, self.center.shape)
        starts = range(0, max(self.center.size, 1), _BLOCK)
        parts = [self._read(order, slice(start, start + _BLOCK), noise, rungs) for start in starts]
        names = [field.name for field in fields(Estimate)]
        return Estimate(*(np.concatenate([getattr(part, n) for part in parts]) for n in names))

    def unresolved(self, estimate: Estimate, order: int = 1) -> Array:
        """The entries whose error is too large for agreement to mean much."""
        size = np.maximum(abs(estimate.value), estimate.reach)
        resolution = self.precision.resolution
        # An entry that is only the noise of the others is judged on their scale.
        share = resolution if self.precision.normwise else NEGLIGIBLE[order]
        others = max(estimate.largest(), np.max(estimate.reach, initial=0) if order == 2 else 0)
        allowed = np.maximum(resolution * size, share * others)
        still = estimate.flat & (estimate.reach == 0) if self.moved else estimate.error < np.inf
        return ~((estimate.error <= allowed) | still) & np.isfinite(self.center)

    def sizes(self) -> Array:
        """The larger of each output and its finite changes, up to moderate steps."""
        count = max(1, int(np.searchsorted(self.steps, self.near)))
        changes = abs(np.array(self._ahead[:count] + self._behind[:count]))
        largest = np.max(changes, axis=0, where=np.isfinite(changes), initial=0)
        return np.maximum(abs(self.center), largest)

    def flat_until(self, columns: Array) -> Array:
        """The step before the first at which each of these outputs changes."""
        ahead, behind = self._changes(columns)
        return np.array(self.steps)[np.argmax((ahead != 0) | (behind != 0), axis=0)] / RATIO

    def quotients(self, order: int, weights: Array) -> Array:
        """The plain central difference at each step, contracted with `weights`."""
        used = np.flatnonzero(weights)
        ahead, behind = self._changes(used)
        steps = np.array(self.steps)[:, None]
        rows = (ahead - behind) / (2 * steps) if order == 1 else (ahead + behind) / steps / steps
        return np.real(rows @ np.conj(weights[used]))

    def _wants_more(self, estimate: Estimate) -> Array:
        top, largest = self.steps[-1], estimate.largest()
        moved_ahead, moved_behind = abs(self._ahead[-1]) > 0, abs(self._behind[-1]) > 0
        still = estimate.flat & (self._ahead[-1] == 0) & (self._behind[-1] == 0)
        if np.all(still | ~np.isfinite(self.center)):
            return still
        size = np.where(
            estimate.significant, abs(estimate.value), np.maximum(estimate.reach, largest)
        )
        improving = (estimate.step > top / RATIO**2.5) & (estimate.error > TARGET * size)
        if top > 3 * self.near:
            # This far out only rounding may be averaged away, and not a bounded feature.
            rounding = self.precision.relative * abs(self.center)
            improving &= ~still & (estimate.noise <= 30 * rounding)
        staircase = estimate.flat & moved_ahead & moved_behind & (top < 0.3 * self.near)
        return improving | staircase | (self.unresolved(estimate) & (top < 3))

    def _changes(self, columns: Array) -> tuple[Array, Array]:
        ahead = np.array([row[columns] for row in self._ahead])
        return ahead, np.array([row[columns] for row in self._behind])

    def _read(self, order: int, columns: Array, noise: Array, rungs: Rungs = "all") -> Estimate:
        ahead, behind = self._changes(columns)
        size, steps = abs(self.center[columns]), np.array(self.steps)[:, None]
        terms, residual = _taylor_terms(ahead, behind)
        residual[2] = residual[:3].max(axis=0)
        residual[:2] = residual[2]
        _accumulate_maximum(residual)

        all_changes = np.fmax(abs(ahead), abs(behind))
        change, step = all_changes[1:-2], steps[1:-2]
        known = self.precision.relative[columns] * (size + change)
        known += self.precision.absolute[columns] + noise[columns]
        error = (residual + known) * (2 / step if order == 1 else 12 / step / step)
        smooth = residual <= ROUGH * change
        usable = smooth | (residual <= 30 * known)
        if rungs == "moving":
            usable &= change > 0
        if rungs == "quiet":
            usable &= residual <= 100 * (residual[0] + known)
        trusted = np.where(usable & (error < np.inf), error, np.inf)
        rung, entry = np.argmin(trusted, axis=0), np.arange(size.size)
        least = trusted[rung, entry]

        reach = _reach(all_changes, steps, size)
        if (lost := np.flatnonzero(least == np.inf)).size:
            # Nowhere smooth. That is harmless where all that is rough is minute: at the zero of
            # x|x|, or in an output that is nothing but the rounding error of the others.
            rough = np.nan_to_num(error[:, lost], nan=np.inf, posinf=np.inf)
            rung[lost] = np.argmin(rough, axis=0)
            share = max(1e-10, 10 * self.precision.normwise)
            minute = residual[rung[lost], lost] <= share * self._steepest
            least[lost] = np.where(minute, 10 * rough.min(axis=0), np.inf)

        best = step[rung, 0]
        value = terms[order - 1][rung, entry] / best
        level = smooth[3:] & (residual[3:] <= RATIO * residual[:-3])
        return Estimate(
            value=np.where(least < np.inf, value if order == 1 else 2 * value / best, 0),
            error=least,
            step=best,
            noise=residual[rung, entry] + known[rung, entry],
            reach=reach if order == 1 else reach / np.maximum(1, 10 * best),
            flat=(change[rung, entry] == 0) & (residual[rung, entry] == 0),
            plateau=np.max(residual[3:], axis=0, where=level, initial=0),
        )


def _taylor_terms(ahead: Array, behind: Array) -> tuple[tuple[Array, Array], Array]:
    """The terms in t and t² at every rung but the lowest and top two, and their residual."""
    linear = _isolate((ahead - behind) / 2, 1, (3, 5))
    quadratic = _isolate((ahead + behind) / 2, 2, (4, 6))
    forward = np.isfinite(ahead[0])
    if (edge := np.flatnonzero(forward != np.isfinite(behind[0]))).size:
        # At the edge of a domain the derivative is the one-sided limit.
        inside = np.where(forward[edge], ahead[:, edge], behind[:, edge])
        linear[:, edge] = _isolate(inside, 1, (2, 3)) * np.where(forward[edge], 1, -1)
        quadratic[:, edge] = _isolate(inside, 2, (1, 3))
    # A kink at or near the point leaves the odd part smooth, and shows only in the even part.
    residual = np.maximum(
        abs(linear[1:] - RATIO * linear[:-1]),
        abs(quadratic[1:] / RATIO - RATIO * quadratic[:-1]),
    )
    return (linear[1:], quadratic[1:]), residual


def _isolate(rows: Array, power: int, others: tuple[int, ...]) -> Array:
    """Keep the term in t**power and cancel `others`, at the cost of one rung each."""
    for other in others:
        rows = (RATIO**other * rows[:-1] - rows[1:]) * (1 / (RATIO**other - RATIO**power))
    return rows


def _accumulate_maximum(rows: Array) -> None:
    # Several times faster than np.maximum.accumulate along the first axis. NaN spreads upward.
    for below, row in zip(rows, rows[1:]):  # noqa: RUF007
        np.maximum(below, row, out=row)


def _reach(changes: Array, steps: Array, size: Array) -> Array:
    first = min(int(np.searchsorted(steps[:, 0], LOWEST_TOP / RATIO)), len(steps) - 1)
    changes = np.nan_to_num(changes[first:], posinf=0)
    # The cap keeps explosive growth further out from making every error look small.
    return np.max(np.minimum(changes, np.fmax(size, changes[0])) / steps[first:], axis=0)
