"""The check `value`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import require_within, worst_entry
from interop_conformance.checks.trial import Failed, Idle, Trial
from interop_conformance.drivers import Arrays
from interop_conformance.oracle.probes import MeasuredProbe
from interop_conformance.problem import is_array
from interop_conformance.results import Discrepancy
from interop_conformance.vectors import EPS


def check_value(trial: Trial) -> None:
    """The engine's output is the plain function's, also where a rule computes it."""
    problem = trial.problem
    if not any(map(is_array, problem.arguments(problem.x, wide=False))):
        raise Idle("no argument is an array, so the call never reaches the engine")
    require_plain_value(
        trial, trial.vector(trial.outputs, [*map(trial.driver.array, trial.values)]), "the value"
    )
    if problem.discrete:
        got = trial.function(outputs=problem.discrete)(trial.primals(problem.x))
        expected = [problem.returned[i] for i in problem.discrete]
        require_equal_discrete(trial, got, expected, "the value differs from the plain function's")
    for mode, value in _values_under_rules(trial):
        require_plain_value(trial, value, f"the value under {mode}")


def _values_under_rules(trial: Trial) -> Iterator[tuple[str, Array]]:
    for mode in ("vjp", "jvp"):
        # A mode that raises is the business of its own check.
        with contextlib.suppress(Exception):
            leaves = trial.differentiable(mode)
            result = trial.vjp(leaves) if mode == "vjp" else trial.jvp(leaves, trial.oracle.sizes)
            yield mode, result[0]


def require_plain_value(trial: Trial, got: Array, what: str) -> None:
    oracle, outputs, expected = trial.oracle, trial.outputs, trial.problem.y
    eps, size = trial.problem.eps, np.nan_to_num(abs(expected), posinf=0)
    bound = oracle.allowance.relative(1) * size + outputs.tiny
    if worst_entry(got, expected, bound) is not None:
        # Another algorithm may round differently, by as much as this one is seen to.
        largest = outputs.largest(expected)
        bound += 100 * eps * np.where((size == 0) | (eps > EPS), largest, 0)
        bound += 10 * np.nan_to_num(abs(expected - oracle.center), posinf=0)
        for probe in oracle.all_probes(trial.inputs.leaves):
            if isinstance(probe, MeasuredProbe):
                noise = np.where(probe.reading(1).blind, 0, probe.estimate.noise)
                measured = 10 * noise + 100 * eps * abs(probe.estimate.value)
                bound += np.nan_to_num(measured, posinf=0)
    claim = f"{what} differs from the plain function's"
    require_within(trial, outputs, got, expected, bound, claim)


def require_equal_discrete(trial: Trial, got: Arrays, expected: Arrays, claim: str) -> None:
    for leaf, array, wanted in zip(trial.problem.discrete, got, expected):
        name, value = f"y{trial.problem.paths[leaf]}", trial.driver.numpy(array)
        if value.shape != wanted.shape:
            raise Failed(f"{claim}: {name} has shape {value.shape}, not {wanted.shape}")
        if len(wrong := np.argwhere(value != wanted)):
            where = tuple(wrong[0])
            entry = name + (f"[{', '.join(map(str, where))}]" if where else "")
            found = Discrepancy(float(value[where]), float(wanted[where]), 0.0, output=entry)
            raise Failed(f"{claim}, at {entry}", found)
