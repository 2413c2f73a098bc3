"""Finds the rules that a call could use, and that no example does."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from interop import Example, Primitive, explain
from interop.adapter import load_engine
from interop_conformance.drivers import load_driver
from interop_conformance.entries import Entry
from interop_conformance.results import Result, Settings
from interop_conformance.subjects import Subject

_MODES = {"vjp": "reverse", "jvp": "forward"}


def has_conditions(subject: Subject) -> bool:
    """Without a `when=`, every example uses the same rules."""
    return bool(subject.primitive and any(rule.when for rule in subject.primitive.rules))


def unreached_rules(
    subject: Subject, examples: Sequence[Example], function: Entry, settings: Settings
) -> list[Result]:
    """An `unchecked` result for each engine and mode that has such a rule."""
    if subject.primitive is None or not has_conditions(subject):
        return []
    results = []
    for engine, check in function.steps(settings):
        if check not in _MODES:
            continue
        used = _used(subject.primitive, examples, engine)
        rules = [r for r in _usable(subject.primitive, engine, _MODES[check]) if r not in used]
        if rules:
            message = (
                f"no example reaches the {' or the '.join(map(repr, rules))}: add an example at "
                "which it wins, or remove it if no call can use it"
            )
            result = function.result(settings, (engine, check), "unchecked", message)
            results.append(dataclasses.replace(result, location=rules[0].location))
    return results


def _usable(primitive: Primitive[..., Any], engine: str, mode: str) -> list[Any]:
    """The rule that wins when no `when=` holds, and those that would beat it if theirs did."""
    (verdict,) = (v for v in explain(primitive, engine=engine).verdicts if v.mode == mode)
    usable = [verdict.rule] if verdict.rule else []
    for rule, reason in verdict.others:
        is_undecided = reason.startswith("its when=") and mode in rule.modes
        wins = verdict.rule is None or rule.rank(verdict.mode) > verdict.rule.rank(verdict.mode)
        if is_undecided and wins:
            usable.append(rule)
    return usable


def _used(primitive: Primitive[..., Any], examples: Sequence[Example], engine: str) -> list[Any]:
    used = []
    for example in examples:
        # An example that cannot be called fails its own checks.
        with load_driver(engine).session(), contextlib.suppress(Exception):
            call, _ = load_engine(engine).bind(primitive, example.args, example.kwargs)
            choice = call.choice
            used += [choice.reverse, choice.forward, choice.array_reverse, choice.array_forward]
    return used
