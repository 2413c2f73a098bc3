"""Checking from Python, in the caller's process."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from interop import Example
from interop.adapter import engine_names
from interop_conformance.config import Configured, configured
from interop_conformance.drivers import choose_engines, load_driver, usable_engines
from interop_conformance.entries import NO_EXAMPLES, Entry
from interop_conformance.errors import UsageError
from interop_conformance.problem import Wrt
from interop_conformance.reaching import unreached_rules
from interop_conformance.reports.terminal import as_text
from interop_conformance.results import CHECKS, Run, Settings, without_idle
from interop_conformance.running import Examination
from interop_conformance.subjects import subject_of, target_of

Names = Iterable[str] | str | None


class Report(Run):
    """The results of a run. Printed, it is a table followed by whatever went wrong."""

    __module__ = "interop_conformance"  # What a pickle names.

    def __repr__(self) -> str:
        return as_text(self)


def check(
    fn: Any,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
    engines: Names = None,
    checks: Names = None,
    seed: int = 0,
    require: Names = None,
) -> Report:
    """Check the derivatives of `fn` against finite differences.

    Args:
        fn: A primitive; a function built from primitives and `interop.namespace`; or, with one
            engine named, any function of that engine.
        args: NumPy arrays, scalars or trees of them, or a single `interop.Example`. With none,
            a primitive is checked on its examples.
        kwargs: Keyword arguments for `fn`.
        wrt: The names or positions of the arguments to differentiate. By default, all.
        engines: By default, all that are installed.
        checks: Any of "value", "vjp", "jvp", "second", "vmap", "compile", "dtype" and "purity".
            By default, all.
        seed: Decides the examples, directions and cotangents.
        require: Checks for which `unsupported` is a failure: "jvp", or "jax:vmap" for one engine.
    """
    settings = make_settings(engines, checks, seed, require=require)
    subject = subject_of(fn, settings.engines)
    if subject.engine:
        if subject.engine not in settings.engines:
            raise UsageError(f"{subject.name} is a function of {subject.engine}: name that engine")
        settings = dataclasses.replace(settings, engines=(subject.engine,))
    usable = usable_engines(settings.engines, load_driver, are_named=engines is not None)
    settings = dataclasses.replace(settings, engines=usable)
    if wrt is not None and not isinstance(wrt, str | int):
        wrt = tuple(wrt)

    report, entry = Report(settings), Entry(subject.name, subject.location)
    if len(args) == 1 and isinstance(args[0], Example) and not kwargs:
        cases = [(entry, subject.completed(args[0]))]
    elif args or kwargs:
        cases = [(entry, subject.completed(Example(*args, **kwargs or {})))]
    else:
        # The command has no wrt, so it could not reproduce such a result.
        target = (found,) if wrt is None and (found := target_of(subject)) else ()
        entry, examples = dataclasses.replace(entry, target=target), subject.make_examples(seed)
        cases = [
            (dataclasses.replace(entry, index=index, label=example.label), example)
            for index, example in enumerate(examples)
        ]
        if cases:
            report.results += unreached_rules(subject, examples, entry, settings)
        else:
            report.results += [
                entry.result(settings, s, "unchecked", NO_EXAMPLES) for s in settings.steps
            ]
    for entry, example in cases:
        examination = Examination(subject, example, entry, settings, wrt)
        if isinstance(examination.oracle, UsageError) and entry.index is None:
            raise examination.oracle
        report.results += [examination.run(*step) for step in settings.steps]
    report.results = without_idle(report.results)
    return report


def assert_conforms(
    fn: Any,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    wrt: Wrt = None,
    engines: Names = None,
    checks: Names = None,
    seed: int = 0,
    require: Names = None,
) -> None:
    """Run `check`, and raise an `AssertionError` that holds the report unless it is ok."""
    __tracebackhide__ = True
    report = check(
        fn,
        *args,
        kwargs=kwargs,
        wrt=wrt,
        engines=engines,
        checks=checks,
        seed=seed,
        require=require,
    )
    if not report.ok:
        raise AssertionError(f"\n{report}")


def make_settings(
    engines: Names, checks: Names, seed: int, inductor: bool = False, require: Names = None
) -> Settings:
    required = as_names(require)
    for engine, colon, _ in (word.rpartition(":") for word in required):
        if colon and engine not in engine_names():
            raise UsageError(f"there is no engine {engine!r}: choose from {engine_names()}")
    # A check that is required is run.
    named = [*(CHECKS if checks is None else as_names(checks)), *map(check_of, required)]
    if unknown := [name for name in named if name not in CHECKS]:
        raise UsageError(f"there is no check {unknown[0]!r}: choose from {list(CHECKS)}")
    if not hasattr(seed, "__index__") or seed < 0:
        raise UsageError(f"the seed is {seed!r}: give an integer that is not negative")
    chosen = tuple(name for name in CHECKS if name in named)
    return Settings(choose_engines(engines), chosen, operator.index(seed), inductor, required)


def read_config(folder: Path) -> Configured:
    try:
        return configured(folder)
    except ValueError as error:
        raise UsageError(str(error)) from None


def check_of(requirement: str) -> str:
    return requirement.rpartition(":")[2]


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))
