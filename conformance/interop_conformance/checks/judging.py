"""Decides between pass, fail and inconclusive for one derivative along one probe."""

from __future__ import annotations

import dataclasses

import numpy as np

from interop_conformance.checks.causes import likely_cause
from interop_conformance.checks.comparing import Comparison, compare, mismatch
from interop_conformance.checks.forms import Form, Second
from interop_conformance.checks.narrowing import describe, narrow
from interop_conformance.checks.trial import Failed
from interop_conformance.oracle.probes import MeasuredProbe, Probe, Reading
from interop_conformance.vectors import EPS

# A relative error below this in every entry is let through, by order. A converged solver or a
# special function can differ by that much from the function that its rule differentiates.
NEGLIGIBLE = {1: 1e-7, 2: 5e-7}
# The same for a derivative that `finite_differences` gives, which promises no more.
DIFFERENCED = {1: 1e-6, 2: 1e-4}
# What rounding may cost a rule in single precision, once it has passed in double.
NARROW_ROUNDING = 1e-2


def judge(form: Form, probe: Probe) -> None:
    """Raise `Failed`, add to the trial's doubts, or do neither for a pass."""
    readings = form.readings(probe)
    reading = next(readings)
    found = mismatch(form, probe, reading)
    if found is None or _is_rounding(form, probe, reading):
        return _weigh(form, probe, reading)
    if not np.isfinite(found.got) and (reading.blind.any() or np.isinf(reading.bound).any()):
        form.trial.doubts.append(f"{form.title} is not finite, and differences cannot decide")
        return _weigh(form, probe, reading)
    for other in readings:
        if mismatch(form, probe, other) is None or _is_rounding(form, probe, other):
            return _weigh(form, probe, other)

    found = _without_mixing(found)
    narrowed = narrow(found)
    is_differenced = any(run.rule.kind == "differences" for run in form.trial.ran)
    allowed = (DIFFERENCED if is_differenced else NEGLIGIBLE)[form.order]
    slight = narrowed.last.gap <= narrowed.last.bound + allowed * abs(narrowed.last.expected)
    if slight and mismatch(form, probe, reading.loosened(allowed)) is None:
        form.trial.notes.append(f"{form.title} agrees only to about {allowed:.0e}")
        return _weigh(form, probe, reading)
    message, discrepancy = describe(narrowed)
    raise Failed(
        message, dataclasses.replace(discrepancy, cause=likely_cause(found, narrowed.last))
    )


def _is_rounding(form: Form, probe: Probe, reading: Reading) -> bool:
    """Whether a rule that missed in single precision is close there, and right in double."""
    oracle = form.trial.oracle
    if oracle.problem.eps <= EPS or not oracle.wide:
        return False
    # Rounding in a sum or a factorization is relative to the largest entry, and in a formula
    # such as 1 - y**2 to the output.
    output = np.nan_to_num(abs(oracle.center), posinf=0)
    scale = reading.scale + 1e-3 * reading.scale.max() + 1e5 * oracle.problem.eps * output
    spread = dataclasses.replace(reading, scale=scale)
    if mismatch(form, probe, spread.loosened(max(NARROW_ROUNDING, 100 * oracle.problem.eps))):
        return False
    try:
        return mismatch(form.widened(), probe, reading) is None
    except Exception:  # The function runs in double precision, but its rule does not.
        return mismatch(form, probe, reading.loosened(1000 * oracle.problem.eps)) is None


def _without_mixing(found: Comparison) -> Comparison:
    """The same failure in the second derivative alone, if that is where it lies."""
    if not isinstance(found.form, Second):
        return found
    pure = dataclasses.replace(found.form, mixing=0.0)
    again = compare(pure, found.probe, next(pure.readings(found.probe)), found.weights)
    return found if again.agrees else again


def _weigh(form: Form, probe: Probe, reading: Reading) -> None:
    """The rule matches `reading`. Record whatever makes that less than a proof."""
    trial = form.trial
    trial.notes += filter(None, [reading.remark])
    trial.doubts += filter(None, [reading.doubt])
    if not isinstance(probe, MeasuredProbe):
        return
    center, moving = probe.ladder.center, trial.inputs.entries(probe.direction)
    if np.isnan(center).any() or np.isinf(center).all():
        where = trial.outputs.entries(~np.isfinite(center))
        trial.doubts.append(f"the function is not finite at {where}: choose another example")
    elif np.isinf(center).any():
        trial.notes.append(f"skipped {trial.outputs.entries(np.isinf(center))}: it is infinite")
    if reading.blind.any():
        trial.doubts.append(_why_blind(form, probe, reading))
    elif form.order == 1 and probe.ladder.moved:
        if (coarseness := probe.worst_error()) > max(1e-5, 100 * trial.problem.eps):
            trial.notes.append(f"the derivative in {moving} is known only to {coarseness:.0e}")
    elif form.order == 1:
        # Any derivative below the output's rounding matches, so only a zero is borne out.
        zero = 100 * trial.problem.eps * np.minimum(abs(center), 1) * probe.length
        strict = dataclasses.replace(reading, value=np.zeros_like(center), bound=zero)
        if mismatch(form, probe, strict):
            trial.doubts.append(
                f"no step in {moving} changes the output beyond its rounding, yet {form.title} "
                "is not zero: give the derivative with Example.exact"
            )


def _why_blind(form: Form, probe: MeasuredProbe, reading: Reading) -> str:
    trial, first = form.trial, int(np.argmax(reading.blind))
    subject = (
        f"{trial.outputs.entries(reading.blind)} along {trial.inputs.entries(probe.direction)}"
    )
    remedy = "Example.exact" if form.order == 1 else "Example.first_order"
    if probe.ladder.undefined_nearby()[first]:
        why = "the function raises or is not finite on both sides"
    elif np.isinf(reading.bound[first]):
        why = "the function is smooth at no step (a kink, a jump, a singularity or a free phase)"
    else:
        why = "a kink, noise or rounding makes them too uncertain"
    kind = "derivative" if form.order == 1 else "second derivative"
    return (
        f"differences cannot find the {kind} of {subject}: {why}. Move the example, or use {remedy}"
    )
