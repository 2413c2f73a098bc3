"""Single precision against double, at a point that both can hold.

This looks for code that mistakes one dtype for the other, and not for rounding. So a difference
counts only if it is large, and beyond what the function's conditioning and noise can explain.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import require_within, worst_entry
from interop_conformance.checks.judging import NARROW_ROUNDING
from interop_conformance.checks.programs import Program
from interop_conformance.checks.trial import Trial
from interop_conformance.oracle.directions import draw
from interop_conformance.oracle.probes import MeasuredProbe
from interop_conformance.vectors import EPS, Space

# Products of up to four numbers within this factor of one stay in single precision's range.
_TAME = float(np.finfo(np.float32).max) ** 0.25
_CLAIM = "in single precision is far from that in double"


def narrowed(trial: Trial) -> Trial | None:
    """The trial in single precision, if the function runs in both. Its notes are `trial`'s."""
    oracle = trial.oracle.narrowed
    if not oracle.wide or not np.isfinite(oracle.problem.x[np.isfinite(trial.problem.x)]).all():
        return None
    narrow = Trial(oracle, trial.driver, trial.inductor)
    narrow.notes = trial.notes
    return narrow


def compare_plain_precisions(narrow: Trial) -> None:
    """What a caller with only NumPy arrays gets."""
    oracle, claim = narrow.oracle, f"the value on NumPy arrays {_CLAIM}"
    _require_close(narrow, narrow.outputs, narrow.problem.y, oracle.center, oracle.evaluate, claim)


def compare_precisions(program: Program) -> None:
    """`program` is of the narrow trial."""
    trial = program.trial
    widened = dataclasses.replace(program, trial=trial.widened)

    def wide_at(point: Array) -> Array:
        return widened.driven_by(trial.driver)(widened.arguments(point))

    got = program.driven_by(trial.driver)(program.arguments(trial.problem.x))
    expected = wide_at(trial.problem.x)
    parts = [("the value", trial.outputs, program.value)]
    if program.mode:
        space = trial.inputs if program.mode == "vjp" else trial.outputs
        parts.append((program.derivative_name, space, program.derivative))
    for name, space, read in parts:
        nearby = lambda point, read=read: read(wide_at(point))  # noqa: E731
        _require_close(trial, space, read(got), read(expected), nearby, f"{name} {_CLAIM}")


def _require_close(
    trial: Trial,
    space: Space,
    got: Array,
    expected: Array,
    expected_at: Callable[[Array], Array],
    claim: str,
) -> None:
    problem, oracle = trial.problem, trial.oracle
    finite = np.isfinite(expected)
    if (lost := finite & ~np.isfinite(got)).any():
        trial.notes.append(f"single precision gives NaN or infinity at {space.entries(lost)}")
    got, expected = np.where(finite & ~lost, got, 0), np.where(finite & ~lost, expected, 0)
    size = space.largest(expected)
    # What one rounding of the output amounts to: a gradient is under weights that make it one.
    if space is trial.inputs:
        floor = np.nan_to_num(1 / space.largest(oracle.sizes), posinf=0)
    else:
        floor = np.max(space.largest(oracle.center), initial=0)
    relative = max(NARROW_ROUNDING, 100 * problem.eps, 4 * oracle.allowance.accuracy)
    bound = relative * size + 100 * problem.eps * floor + space.tiny
    if worst_entry(got, expected, bound) is None:
        return

    rng = oracle.rng("precision")
    for step in (30 * problem.eps * draw(problem, oracle.sizes, rng) for _ in range(2)):
        for point in (problem.x + step, problem.x - step):
            moved = np.where(finite & ~lost, expected_at(point) - expected, 0)
            bound = bound + np.where(np.isfinite(moved).all(), 3 * space.largest(moved), np.inf)
    bound = bound + _rounding(trial) * np.maximum(size, floor)
    sizes = np.concatenate([abs(problem.x), trial.outputs.largest(oracle.center)])
    is_tame = np.all((sizes == 0) | ~np.isfinite(sizes) | ((sizes > 1 / _TAME) & (sizes < _TAME)))
    if is_tame:
        require_within(trial, space, got, expected, bound, claim)
    trial.notes.append(f"{claim}, which rounding or its range can explain")


def _rounding(trial: Trial) -> float:
    """The relative error to expect in single precision, from the noise that double shows."""
    oracle = trial.oracle
    probes = [p for p in oracle.all_probes(trial.inputs.leaves) if isinstance(p, MeasuredProbe)]
    size = trial.outputs.largest(oracle.center)
    noises = [np.maximum(probe.estimate.noise, probe.estimate.plateau) / size for probe in probes]
    worst = np.max(noises, where=np.isfinite(noises), initial=0)
    return float(30 * worst * trial.problem.eps / EPS)
