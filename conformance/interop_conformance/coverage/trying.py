"""Whether an engine's own function has each mode, found by running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from interop_conformance.coverage.samples import Sample, direction, summary
from interop_conformance.drivers import Driver, Flat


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


def try_engine(driver: Driver, native: Callable[..., Any], samples: Iterable[Sample]) -> Support:
    """At the first of the samples whose value the engine's function gives too.

    A mode may be missing only for an odd call, such as `tril` of a vector, so then it goes on.
    """
    found = []
    for sample in samples:
        leaves = [driver.array(x) if isinstance(x, np.ndarray) else x for x in sample.leaves]
        try:
            value = float(summary(native, sample.structure, leaves))
        except Exception:  # Not the arguments that it takes on this engine.
            continue
        if np.isclose(value, sample.value, rtol=1e-6):
            found.append(_try_modes(driver, native, sample, leaves))
            if "no" not in found[-1]:
                break
    return min(found, key=lambda support: support.count("no"), default=UNTRIED)


def _try_modes(
    driver: Driver, native: Callable[..., Any], sample: Sample, leaves: list[Any]
) -> Support:
    def in_leaf(index: int) -> Flat:
        before, after = leaves[:index], leaves[index + 1 :]
        return lambda xs: [summary(native, sample.structure, [*before, xs[0], *after])]

    def reverse(index: int) -> Any:
        pullback = driver.vjp(in_leaf(index), [leaves[index]])[1]
        gradient = driver.numpy(pullback([driver.array(np.ones(()))])[0])
        return (gradient * direction(sample.leaves[index])).sum()

    def forward(index: int) -> Any:
        tangent = driver.array(direction(sample.leaves[index]))
        return driver.numpy(driver.jvp(in_leaf(index), [leaves[index]], [tangent])[1][0])

    return Support(_judge(reverse, sample), _judge(forward, sample))


def _judge(slope_in: Callable[[int], Any], sample: Sample) -> str:
    outcomes = set()
    for index, expected in sample.slopes.items():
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
