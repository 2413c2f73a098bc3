"""Each mode of differentiation as one number for a direction `v` and a cotangent `w`.

That number is Re<w, J v> at first order and Re<w, H[v, v]> at second, so comparing, narrowing
down and diagnosing are written once for all modes.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interop import Array
from interop_conformance.checks.trial import Trial
from interop_conformance.drivers import Arrays
from interop_conformance.oracle import Leaves
from interop_conformance.oracle.probes import Probe, Reading
from interop_conformance.vectors import Space, inner

MODE_NAMES = {"vjp": "reverse", "jvp": "forward"}


@dataclass
class Form(ABC):
    trial: Trial
    tracked: Leaves
    # A rule that is not linear may still be right for one sign.
    signs: tuple[int, ...] = (1, -1)
    order = 1
    seed_name = "cotangent"
    # Whether errors may add up, as they cannot under a cotangent of random signs.
    coherent = False

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def contract(self, direction: Array, weights: Array) -> float: ...

    def readings(self, probe: Probe) -> Iterator[Reading]:
        """What the oracle expects, most likely first."""
        yield probe.reading(1)
        yield from probe.other_readings(1)

    def trials(self, probe: Probe, reading: Reading) -> Iterator[tuple[Form, Array]]:
        """The cotangents to compare at, each with the form to use."""
        oracle = self.trial.oracle
        rng = oracle.rng("weights", self.order)
        weights = oracle.weights(reading, probe.direction, rng)
        for sign in self.signs:
            yield self, sign * weights * rng.uniform(0.8, 1.25, weights.size)

    def widened(self) -> Form:
        return dataclasses.replace(self, trial=self.trial.widened)


@dataclass
class Reverse(Form):
    title = "the vjp"

    @functools.cached_property
    def linearized(self) -> tuple[Array, Callable[[Array], Array]]:
        return self.trial.vjp(self.tracked)

    def trials(self, probe: Probe, reading: Reading) -> Iterator[tuple[Form, Array]]:
        """Random signs find one wrong entry. The derivative's own find an error common to all."""
        for form, weights in super().trials(probe, reading):
            yield form, weights
        if len(self.signs) > 1 and weights.size > 1:
            aligned = copy.copy(self)
            aligned.coherent = True
            yield aligned, abs(weights) * np.sign(np.where(reading.value == 0, 1, reading.value))

    def contract(self, direction: Array, weights: Array) -> float:
        got = inner(direction, self.linearized[1](weights))
        if not np.isfinite(got) and (largest := abs(weights).max()) > 0:
            # The size of the cotangent is our choice, and must not be what overflows.
            got = inner(direction, self.linearized[1](weights / largest)) * largest
        return got


@dataclass
class Forward(Form):
    # The engine is given the direction times this.
    factor: float = 1.0
    title = "the jvp"
    seed_name = "tangent"

    def __post_init__(self) -> None:
        self._last: tuple[Array, Array] = (None, None)

    def tangent(self, direction: Array) -> Array:
        if self._last[0] is not direction:
            tangent = self.trial.jvp(self.tracked, self.factor * direction)[1]
            self._last = direction, tangent if self.factor == 1 else tangent / self.factor
        return self._last[1]

    def contract(self, direction: Array, weights: Array) -> float:
        return inner(weights, self.tangent(direction))

    def trials(self, probe: Probe, reading: Reading) -> Iterator[tuple[Form, Array]]:
        """Forward mode gives every output, so the cotangent picks out the worst."""
        for sign in self.signs:
            form = self if sign > 0 else dataclasses.replace(self, factor=-0.75)
            tangent = form.tangent(probe.direction)
            gap = np.where(tangent == reading.value, 0, tangent - reading.value)
            excess = np.nan_to_num(abs(gap) / (reading.bound + self.trial.outputs.tiny), nan=np.inf)
            worst = np.argmax(np.where(np.isfinite(reading.bound), excess, -1))
            weights = np.zeros_like(gap)
            if np.isfinite(reading.bound[worst]):
                weights[worst] = gap[worst] / abs(gap[worst]) if 0 < excess[worst] < 1e300 else 1
            yield form, weights


@dataclass
class Second(Form):
    """The derivative of a vjp or jvp, as a function of the input and of its own seed.

    The seed moves by `mixing` times itself, which adds that much of the first derivative. So
    the same calls show that the rule is differentiable in its tangent, as any loss that is not
    linear in the output requires.
    """

    outer: str = "vjp"
    inner: str = "vjp"
    mixing: float = 0.0
    # The engine is given the direction times this, to keep its square in range.
    stretch: float = 1.0
    order = 2

    @property
    def title(self) -> str:
        return f"{MODE_NAMES[self.outer]} over {MODE_NAMES[self.inner]} mode"

    def readings(self, probe: Probe) -> Iterator[Reading]:
        firsts = super().readings(probe)
        seconds = itertools.chain([probe.reading(2)], probe.other_readings(2))
        for first, second in zip(firsts, seconds):
            if self.mixing:
                fields = ("value", "bound", "scale")
                sums = {f: getattr(second, f) + self.mixing * getattr(first, f) for f in fields}
                second = dataclasses.replace(second, **sums)
            yield second

    @property
    def across(self) -> Leaves:
        """The inputs that the outer mode tracks."""
        return self.tracked

    def contract(self, direction: Array, weights: Array) -> float:
        trial, count = self.trial, len(self.across)
        v, w = direction * self.stretch, weights / self.stretch / self.stretch
        mixing = self.mixing * self.stretch
        sides = [
            _Side(w, trial.outputs, None, trial.cotangents),
            _Side(v, trial.inputs, self.tracked, lambda t: trial.primals(t, self.tracked)),
        ]
        seed, result = sides if self.inner == "vjp" else sides[::-1]
        point = [*trial.primals(trial.problem.x, self.across), *seed.arrays(seed.vector)]
        driver = trial.driver.for_nesting(self.outer, self.inner)
        if self.outer == "jvp":
            tangents = [*trial.primals(v, self.across), *seed.arrays(mixing * seed.vector)]
            return result.contract(trial, driver.jvp(self._derivative, point, tangents)[1])
        gradients = driver.vjp(self._derivative, point)[1](result.arrays(result.vector))
        through_seed = mixing * seed.contract(trial, gradients[count:]) if mixing else 0
        return inner(v, trial.vector(trial.inputs, gradients[:count], self.across)) + through_seed

    def _derivative(self, arrays: Arrays) -> Arrays:
        """The inner mode, as a function of the inputs `across` and then of its seed."""
        trial, moving = self.trial, dict(zip(self.across, arrays))
        xs = [moving.get(leaf, x) for leaf, x in enumerate(trial.primals(trial.problem.x))]
        function, primals = trial.tracking(self.tracked, xs), [xs[leaf] for leaf in self.tracked]
        driver, seed = trial.driver.for_nesting(self.outer, self.inner), arrays[len(moving) :]
        if self.inner == "vjp":
            return driver.vjp(function, primals)[1](seed)
        return driver.jvp(function, primals, seed)[1]


@dataclass
class Mixed(Second):
    """The inner mode in `tracked` and the outer in `others`: Re<w, H[u, v]>.

    For an argument that has no second derivative of its own, but has one with the rest.
    """

    others: Leaves = ()

    @property
    def across(self) -> Leaves:
        return self.others

    def readings(self, probe: Probe) -> Iterator[Reading]:
        """By polarization: 2 H[u, v] = H[u + v, u + v] - H[u, u] - H[v, v]."""
        whole, within = probe.reading(2), self.trial.inputs.mask(self.others)
        parts = [np.where(mask, probe.direction, 0) for mask in (within, ~within)]
        alone = [self.trial.oracle.along(part).reading(2) for part in parts if part.any()]
        yield Reading(
            (whole.value - sum(part.value for part in alone)) / 2,
            whole.bound + sum(part.bound for part in alone),
            whole.scale + sum(part.scale for part in alone),
            whole.blind,
        )


class _Side(NamedTuple):
    """The direction or the cotangent, and how it becomes the engine's arrays."""

    vector: Array
    space: Space
    leaves: Leaves | None
    arrays: Callable[[Array], list[Array]]

    def contract(self, trial: Trial, arrays: Arrays) -> float:
        return inner(self.vector, trial.vector(self.space, arrays, self.leaves))
