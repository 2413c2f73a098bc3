"""Checks one kept call.

An example's author says what a check may assume, and moves it off a kink. A program's call comes
with no such help. So one that does not pass is tried again in the ways that an author would.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from interop import Array, Example
from interop_conformance.checks.trial import Trial
from interop_conformance.drivers import load_driver
from interop_conformance.entries import Entry
from interop_conformance.oracle import Oracle
from interop_conformance.problem import Wrt
from interop_conformance.results import Result, Settings
from interop_conformance.running import Examination, undisturbed
from interop_conformance.subjects import Subject
from interop_conformance.watching.replaying import Replay

# Checking takes some hundreds of bytes for each entry of the arguments.
MOST_ENTRIES = 2**23


def examine(replay: Replay, subject: Subject, settings: Settings, wrt: Wrt) -> list[Result]:
    call, engine = replay.call, replay.watcher.name
    entry = Entry(subject.name, subject.location, call.number)
    entries = sum(operand.value.size for operand in replay.operands if operand.is_inexact)
    examinations: dict[tuple[int, ...], Examination] = {}
    results = []
    for check in settings.checks:
        tracked = tuple(replay.tracked(check, wrt))
        first = Examination(subject, replay.example(), entry, settings, tracked)
        if entries > MOST_ENTRIES:
            message = (
                f"it has {entries:,} entries, and {MOST_ENTRIES:,} is the most: run it smaller"
            )
            result = entry.result(settings, (engine, check), "unchecked", message)
        else:
            result = _settled(examinations.setdefault(tracked, first), engine, check)
        notes = (*call.notes, *replay.notes, *result.notes)
        facts = {"caller": call.caller, "inputs": replay.summary(), "notes": notes}
        results.append(dataclasses.replace(result, **facts))  # type: ignore[arg-type]
    return results


def _settled(first: Examination, engine: str, check: str) -> Result:
    result = first.run(engine, check)
    if result.ok or result.idle:
        return result
    if result.status == "inconclusive" and (where := _not_finite(first, engine, check)):
        message = f"the {check} is NaN or infinite at {where}, on finite input"
        return dataclasses.replace(result, status="fail", message=message)
    for example, note in _other_ways(first, result):
        again = Examination(first.subject, example, first.entry, first.settings, first.wrt)
        if (outcome := again.run(engine, check)).status == "pass":
            return dataclasses.replace(outcome, notes=(*outcome.notes, note))
        if outcome.discrepancy and result.status == "fail" and not result.discrepancy:
            result = outcome
    if not isinstance(first.oracle, Oracle):
        # The program made this call, so the fault is not the function's.
        message = f"the call cannot be made again: {result.message}"
        return dataclasses.replace(result, status="unchecked", message=message)
    return _unless_unread(first, first.oracle, result)


def _not_finite(examination: Examination, engine: str, check: str) -> str | None:
    """The entries of the derivative that would spoil the program's, right or wrong."""
    oracle = examination.oracle
    if check not in ("vjp", "jvp") or not isinstance(oracle, Oracle):
        return None
    if not all(np.isfinite(array).all() for array in examination.example.args):
        return None
    trial = Trial(oracle, load_driver(engine), inductor=False)
    with undisturbed([engine]):
        leaves = trial.differentiable(check)
        if check == "vjp":
            space, derivative = trial.inputs, trial.vjp(leaves)[1](np.ones(trial.outputs.size))
        else:
            space, derivative = trial.outputs, trial.jvp(leaves, oracle.sizes)[1]
    return None if np.isfinite(derivative).all() else space.entries(~np.isfinite(derivative))


def _unless_unread(first: Examination, oracle: Oracle, result: Result) -> Result:
    """Some glue is handed its value and its gradient, and takes an array only to attach them."""
    problem = oracle.problem
    with undisturbed(first.settings.engines):
        unread = [leaf for leaf in problem.inputs.leaves if _is_unread(oracle, leaf)]
    if not unread or result.check not in ("vjp", "jvp"):
        return result
    others = [index for leaf, index in enumerate(problem.varied) if leaf not in unread]
    again = Examination(first.subject, first.example, first.entry, first.settings, others)
    if others and not (outcome := _settled(again, result.engine, result.check)).ok:
        return outcome
    names = ", ".join(problem.inputs.names[leaf] for leaf in unread)
    message = (
        f"it gives a derivative for {names}, which it does not read. If its value is computed "
        "outside it, call interop_conformance.check on the function around it"
    )
    return dataclasses.replace(result, status="unchecked", message=message, discrepancy=None)


def _is_unread(oracle: Oracle, leaf: int) -> bool:
    x, within = oracle.problem.x, oracle.problem.inputs.mask([leaf])
    outputs = (oracle.evaluate(np.where(within, value, x)) for value in (np.nan, np.inf, -np.inf))
    return bool(within.any()) and all(np.array_equal(y, oracle.center) for y in outputs)


def _other_ways(first: Examination, result: Result) -> Iterator[tuple[Example, str]]:
    example, oracle = first.example, first.oracle
    arrays = example.args
    if result.status == "fail" and not result.discrepancy:
        wide = [x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x for x in arrays]
        # The checker has 64-bit types on, where JAX's default dtype is not the program's.
        if first.subject.engine == "jax":
            yield Example(*wide), "it was checked in double precision"
    if not isinstance(oracle, Oracle):
        return

    constrained, kinds = example, []
    for leaf in oracle.problem.varied:
        if found := _structure(arrays[leaf]):
            constrained = constrained.constrained(leaf, found[1])
            kinds.append(f"{first.subject.parameters[leaf]} stays {found[0]}")
    if kinds:
        yield constrained, f"the derivative holds only while {' and '.join(kinds)}"

    primitive = first.subject.primitive
    declared = primitive.make_examples(np.random.default_rng(0)) if primitive else []
    for reduction in dict.fromkeys(e.reduction for e in declared if e.reduction):
        yield constrained.reduced(reduction), "its output was reduced as its examples' is"

    if result.status == "inconclusive":
        with undisturbed(first.settings.engines):
            point = oracle.neighbours(oracle.problem.inputs.leaves)[0]
        nearby = Example(*oracle.problem.arguments(point, wide=False))
        note = "differences cannot decide at one call, as at a kink, so a point nearby was checked"
        yield nearby, note
        # A constraint moves all of an array at once, and not each order of magnitude in turn.
        for leaf in oracle.problem.varied:
            nearby = nearby.constrained(leaf, np.asarray)
        yield nearby, f"{note}, where its smallest entries count for little"


def _structure(x: Array) -> tuple[str, Callable[[Array], Array]] | None:
    """The set of matrices that `x` is in, for which alone its function may be written."""
    if x.ndim < 2 or not 1 < x.shape[-1] == x.shape[-2]:
        return None
    rounding = 100 * np.finfo(x.dtype).eps * abs(x).max(initial=0)
    if np.all(abs(x - x.mT.conj()) <= rounding):
        return "symmetric", lambda d: (d + d.mT.conj()) / 2
    for name, part in [("lower triangular", np.tril), ("upper triangular", np.triu)]:
        if np.array_equal(part(x), x):
            return name, part
    return None
