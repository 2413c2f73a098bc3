"""The check `second`: all four pairs of modes, against second differences."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from interop import NoDerivativeError, UnsupportedError
from interop_conformance.checks.first_order import first_order_leaves, measured, require_entries
from interop_conformance.checks.forms import Mixed, Second
from interop_conformance.checks.judging import judge
from interop_conformance.checks.trial import Idle, Trial, available, cause_of, reason_for
from interop_conformance.oracle import Leaves, pace
from interop_conformance.oracle.probes import MeasuredProbe, Probe

_PAIRS = [("vjp", "vjp"), ("jvp", "vjp"), ("vjp", "jvp"), ("jvp", "jvp")]


def check_second(trial: Trial) -> None:
    if not trial.problem.example.has_second_order:
        raise Idle("the example is marked first_order")
    modes = {mode: measured(trial, trial.supported(mode)) for mode in ("vjp", "jvp")}
    if trial.is_surrogate:
        raise UnsupportedError("the rule is a surrogate, so there is no derivative to compare with")
    if not any(modes.values()):
        first_order_leaves(trial, "vjp", "jvp")
        raise Idle("the example gives its first derivatives, so differences cannot give more")
    refusals: dict[str, list[str]] = {}
    judged = False
    for outer, inner in _PAIRS:
        form = Second(trial, modes[inner] or modes["vjp"] or modes["jvp"], (1,), outer, inner)
        require_entries(trial, form.tracked)
        try:
            judged |= _judge_pair(form)
        except Exception as error:
            if not trial.is_refusal(error) and not cause_of(error, NoDerivativeError):
                raise
            refusals.setdefault(reason_for(error), []).append(form.title)
    if not judged:
        raise UnsupportedError(next(iter(refusals), "no argument has a second derivative"))
    trial.notes += [f"skipped {', '.join(titles)}: {why}" for why, titles in refusals.items()]


def _judge_pair(form: Second) -> bool:
    """Whether any argument has a second derivative in this pair of modes."""
    trial, attempt = form.trial, functools.partial(_judge_together, form)
    leaves, notes = available(trial.inputs, form.tracked, attempt, "second order: ")
    trial.notes += notes
    if notes and len(leaves) > 1:
        attempt(leaves)
    probes = trial.oracle.all_probes(leaves)
    # Between them the two like pairs use both rules, so they alone are given the closer look.
    if form.outer == form.inner and probes:
        # The joint direction may drown out a weak argument.
        for probe in probes if len(probes) > 1 else []:
            _judge_along(dataclasses.replace(form, tracked=leaves), probe)
        for leaf in sorted(set(form.tracked) - set(leaves)):
            _judge_mixed(form, leaves, (leaf,))
            _judge_mixed(form, (leaf,), leaves)
    return bool(probes)


def _judge_together(form: Second, leaves: Leaves) -> None:
    _judge_along(dataclasses.replace(form, tracked=leaves), form.trial.oracle.joint(leaves))


def _judge_along(form: Second, probe: Probe | None) -> None:
    if isinstance(probe, MeasuredProbe):
        # As much of the first derivative as leaves the tolerance about what it was.
        ratios = probe.reading(2).bound / probe.reading(1).bound
        usable, stretch = ratios[np.isfinite(ratios) & (ratios > 0)], pace(probe)
        mixing = min(float(np.median(usable)), 1 / stretch) if usable.size else 1 / stretch
        judge(dataclasses.replace(form, mixing=mixing, stretch=stretch), probe)


def _judge_mixed(form: Second, inner: Leaves, outer: Leaves) -> None:
    trial = form.trial
    probe = trial.oracle.joint(tuple(sorted(inner + outer)))
    try:
        if probe is not None:
            judge(Mixed(trial, inner, (1,), form.outer, form.inner, others=outer), probe)
    except Exception as error:
        if not cause_of(error, NoDerivativeError):
            raise
        names = [", ".join(trial.inputs.names[leaf] for leaf in side) for side in (inner, outer)]
        trial.notes.append(f"second order: skipped {names[0]} followed by {names[1]}")
