"""What the derivative should be along one direction, and how closely a rule must match it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from interop import Array
from interop_conformance.oracle.jumps import is_staircase, jump_sizes
from interop_conformance.oracle.ladder import FAINT, Estimate, Ladder

# The relative rounding error that a rule is allowed in double precision, by order.
RULE_ERROR = {1: 5e-10, 2: 2e-8}


@dataclass(frozen=True)
class Reading:
    """A derivative for each output entry, and the most by which a right rule can differ."""

    value: Array
    # Infinite where there is nothing to compare with.
    bound: Array
    # The size of derivative against which errors in this entry are relative.
    scale: Array
    # Where a match would prove too little.
    blind: Array
    # What to add to a pass, if it rests on this reading.
    remark: str = ""
    # Why a match with this reading is no pass.
    doubt: str = ""

    def loosened(self, relative: float) -> Reading:
        return dataclasses.replace(self, bound=self.bound + relative * self.scale)


@dataclass(frozen=True)
class Allowance:
    """The precision in which the rule runs, and the function's declared accuracy."""

    eps: float
    accuracy: float

    def relative(self, order: int) -> float:
        return max(RULE_ERROR[order], 16 * order**2 * self.eps, 4 * self.accuracy)


class Probe:
    """A direction in the inputs, with the derivatives along it that the example gives."""

    def __init__(self, direction: Array, allowance: Allowance, exact: Array = None) -> None:
        self.direction, self.allowance, self._exact = direction, allowance, exact

    def reading(self, order: int) -> Reading:
        finite = np.nan_to_num(abs(self._exact), posinf=0)
        # A number that was typed in is compared with a rule that rounds, even where it is zero.
        floor = 100 * self.allowance.eps * (finite.max(initial=0) or abs(self.direction).max())
        bound = self.allowance.relative(order) * finite + np.where(finite > 0, 0, floor)
        return Reading(self._exact, bound, finite, np.zeros(finite.shape, bool))

    def other_readings(self, order: int) -> Iterator[Reading]:
        """Readings that are less likely, for a rule that does not match the first."""
        return iter(())


class MeasuredProbe(Probe):
    """A direction in the inputs, with the derivatives along it from finite differences.

    A function with a little noise has two slopes: the one that tiny steps see, and the one of
    the smooth function that it approximates. A rule is expected to give the second.
    """

    def __init__(self, direction: Array, allowance: Allowance, ladder: Ladder) -> None:
        super().__init__(direction, allowance)
        self.ladder = ladder
        self.estimate = first = ladder.climb()
        self._noise = np.zeros(ladder.center.shape)
        self._readings: dict[int, Reading] = {}
        if (hidden := first.plateau > 3 * first.noise).any():
            smoothed = ladder.read(1, first.plateau)
            faint = (first.plateau <= FAINT * ladder.sizes()) & ~ladder.unresolved(smoothed)
            staircase = first.flat & (smoothed.error < 0.02 * abs(smoothed.value))
            hidden &= faint | staircase
            if (flat := hidden & first.flat).any():
                hidden &= ~first.flat | is_staircase(ladder, ladder.flat_until(flat))
            self._noise = np.where(hidden, first.plateau, 0)
            self.estimate = first.merged(smoothed, hidden)

    @property
    def length(self) -> float:
        """The direction's largest entry, within the range in which it adds to a rule's rounding."""
        return float(np.clip(abs(self.direction).max(), 1, 1e3))

    def worst_error(self) -> float:
        """The largest error of any entry, relative to what would matter in that entry."""
        estimate = self.estimate
        least = estimate.largest() / (1 if self.ladder.precision.normwise else 1e3)
        size = np.maximum(np.maximum(abs(estimate.value), estimate.reach), least)
        counted = np.isfinite(self.ladder.center) & ~estimate.flat | self.reading(1).blind
        return float(np.max(np.nan_to_num(estimate.error / size)[counted], initial=0))

    def reading(self, order: int) -> Reading:
        if order not in self._readings:
            estimate = self.estimate if order == 1 else self.ladder.read(order, self._noise)
            self._readings[order] = self._bounded(estimate, order)
        return self._readings[order]

    def other_readings(self, order: int) -> Iterator[Reading]:
        literal = self.ladder.read(1, rungs="quiet")
        differs = abs(literal.value - self.estimate.value) > literal.error + self.estimate.error
        if differs.any():
            estimate = self.ladder.read(order, self._noise)
            estimate = estimate.merged(self.ladder.read(order, rungs="quiet"), differs)
            doubt = "the function is a fine staircase, and the rule gives the slope of one step"
            stepped = bool(np.any(literal.flat & differs))
            yield dataclasses.replace(self._bounded(estimate, order), doubt=doubt * stepped)
        noise, level = self._roughness
        if level > 0:
            rough = self._bounded(self.ladder.read(order, noise), order)
            remark = f"the function has noise or jumps of about {level:.0e} of its size"
            doubt = f"{remark}, which could explain the mismatch: if so, declare accuracy="
            yield dataclasses.replace(rough, remark=remark, doubt=doubt * (level > 4 * FAINT))

        # Cancellation can leave an exact zero around the example, just as a dead zone does.
        beyond = self.estimate.flat & (self.ladder.read(1, rungs="moving").error < np.inf)
        if beyond.any():
            estimate = self.ladder.read(order, self._noise)
            estimate = estimate.merged(self.ladder.read(order, rungs="moving"), beyond)
            doubt = "the function is exactly flat here, and the rule gives its slope further out"
            yield dataclasses.replace(self._bounded(estimate, order), doubt=doubt)

    @functools.cached_property
    def _roughness(self) -> tuple[Array, float]:
        """All that could be noise, and its largest relative size beyond what was allowed for."""
        self.ladder.extend(0.3 * self.ladder.near)
        noise = np.maximum(
            self.ladder.read(1).plateau, jump_sizes(self.ladder, self.estimate.value)
        )
        more = noise > 3 * self.estimate.noise
        if (flat := more & self.estimate.flat).any():
            more &= ~flat | is_staircase(self.ladder, self.ladder.flat_until(flat))
        level = np.max(noise / self.ladder.sizes(), where=more, initial=0)
        return np.where(more, noise, self._noise), float(level)

    def _bounded(self, estimate: Estimate, order: int) -> Reading:
        size, significant = abs(estimate.value), estimate.significant
        blind = self.ladder.unresolved(estimate, order)
        if order == 2:
            blind |= self.reading(1).blind
        # A rule may leave rounding error where the derivative is exactly zero.
        if significant.any():
            size = np.where(significant, size, np.maximum(size, size[significant].min()))
        # It may also work from the output, as 1 - y**2 does, and inherit the output's rounding.
        output = np.nan_to_num(abs(self.ladder.center), posinf=0)
        inherited = np.minimum(estimate.reach, output)
        if not self.ladder.moved:
            inherited = 10 * output * self.length**order
        bound = estimate.error + self.allowance.relative(order) * size
        bound += 16 * order**2 * self.allowance.eps * inherited
        return Reading(estimate.value, bound, np.maximum(size, inherited), blind)
