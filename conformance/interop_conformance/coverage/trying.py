"""Whether an engine's own function has each mode, found by running it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from interop_conformance.coverage.samples import Sample, summary
from interop_conformance.drivers import Arrays, Driver, Flat


class Support(NamedTuple):
    """For each mode: "yes", "some" (arguments), "no", or "wrong" (against finite differences)."""

    reverse: str
    forward: str

    @property
    def any_derivative(self) -> bool:
        return bool({*self} & {"yes", "some", "wrong"})

    def __str__(self) -> str:
        if self.reverse == self.forward:
            return {"yes": "both", "no": "value only", "some": "both, some arguments"}.get(
                self.reverse, self.reverse
            )
        words = {"yes": "{}", "some": "{} in some arguments", "wrong": "{} wrong"}
        return ", ".join(words[s].format(mode) for mode, s in self._asdict().items() if s != "no")


ABSENT = Support("-", "-")
UNTRIED = Support("not tried", "not tried")
"""The engine has the name, but no call was found on which it agrees with NumPy or SciPy."""


def try_engine(driver: Driver, native: Callable[..., Any], sample: Sample | None) -> Support:
    if sample is None:
        return UNTRIED
    arrays = [driver.array(array) for array in sample.arrays]

    def in_argument(index: int) -> Flat:
        def fn(values: Arrays) -> Arrays:
            return [summary(native(*arrays[:index], values[0], *arrays[index + 1 :], *sample.rest))]

        return fn

    def reverse(index: int) -> Any:
        pullback = driver.vjp(in_argument(index), [arrays[index]])[1]
        gradient = driver.numpy(pullback([driver.array(np.ones(()))])[0])
        return (gradient * sample.directions[index]).sum()

    def forward(index: int) -> Any:
        direction = driver.array(sample.directions[index])
        return driver.numpy(driver.jvp(in_argument(index), [arrays[index]], [direction])[1][0])

    try:
        if not np.isclose(float(in_argument(0)(arrays)[0]), sample.value, rtol=1e-6):
            return UNTRIED
    except Exception:
        return UNTRIED
    return Support(_judge(reverse, sample), _judge(forward, sample))


def _judge(slope_in: Callable[[int], Any], sample: Sample) -> str:
    outcomes = set()
    for index, expected in enumerate(sample.slopes):
        try:
            slope = float(slope_in(index))
        except Exception:  # Each engine refuses in its own way.
            slope = 0.0
        if np.isclose(slope, expected, rtol=1e-4, atol=1e-7 * abs(sample.value)):
            outcomes.add("yes" if expected else "no derivative to find")
        else:
            outcomes.add("wrong" if slope else "no")
    if "wrong" in outcomes:
        return "wrong"
    return "no" if "yes" not in outcomes else "some" if "no" in outcomes else "yes"
