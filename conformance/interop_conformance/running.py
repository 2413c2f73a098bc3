"""Runs the checks on one example, and turns whatever happens into results."""

from __future__ import annotations

import dataclasses
import functools
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import interop
from interop import Example
from interop_conformance.checks import BY_NAME
from interop_conformance.checks.repeating import irregularity
from interop_conformance.checks.trial import Failed, Idle, Trial, reason_for
from interop_conformance.drivers import load_driver
from interop_conformance.entries import Entry
from interop_conformance.errors import UsageError, describe_error
from interop_conformance.oracle import Oracle
from interop_conformance.problem import Problem, Wrt
from interop_conformance.results import CHECKS, Result, Settings
from interop_conformance.subjects import Subject

_DERIVATIVE_CHECKS = ("vjp", "jvp", "second")


class Examination:
    """The checks on one example. The engines share its oracle.

    `heartbeat` is called whenever the function is, which tells a slow one from a hung one.
    """

    def __init__(
        self,
        subject: Subject,
        example: Example,
        entry: Entry,
        settings: Settings,
        wrt: Wrt = None,
        heartbeat: Callable[[], object] = lambda: None,
    ) -> None:
        self.subject, self.example, self.entry = subject, example, entry
        self.settings, self.wrt, self.heartbeat = settings, wrt, heartbeat
        self._trials: dict[str, Trial] = {}

    @functools.cached_property
    def oracle(self) -> Oracle | BaseException:
        """The oracle, or why there can be none."""
        try:
            with undisturbed(self.settings.engines):
                problem = Problem(self.subject, self.example, self.wrt, self.heartbeat)
                return Oracle(problem, self.settings.seed)
        except (Exception, SystemExit) as error:
            return error

    def run(self, engine: str, check: str) -> Result:
        result = functools.partial(self.entry.result, self.settings, (engine, check))
        if unknown := sorted(set(self.example.skipped) - set(CHECKS)):
            return result("fail", f"the example skips {unknown[0]!r}: choose from {list(CHECKS)}")
        if check in self.example.skipped:
            note = f"an example skips {check}: {self.example.skipped[check]}"
            return dataclasses.replace(result("unsupported", note), notes=(note,))
        if isinstance(self.oracle, BaseException):
            return result("fail", self._why_no_oracle(self.oracle))
        if (owner := self.oracle.problem.engine) not in (None, engine):
            return result("unsupported", f"the example holds an object of {owner}'s")
        if engine not in self._trials:
            self._trials[engine] = Trial(self.oracle, load_driver(engine), self.settings.inductor)
        outcome = self._outcome(self._trials[engine], check)
        if outcome.status in ("fail", "inconclusive"):
            return self._explained(outcome, self._trials[engine])
        if outcome.status == "unsupported" and self.settings.requires(engine, check):
            message = f"{check} is required, and is unsupported: {outcome.message}"
            return dataclasses.replace(outcome, status="fail", message=message)
        return outcome

    def _explained(self, problem: Result, trial: Trial) -> Result:
        """Any check can fail on a function that does not repeat, whatever its formula."""
        with undisturbed(self.settings.engines):
            cause = irregularity(trial)
        if cause is None:
            return problem
        discrepancy = problem.discrepancy and dataclasses.replace(problem.discrepancy, cause=cause)
        message = problem.message if discrepancy else f"{problem.message}\nLikely cause, {cause}"
        return dataclasses.replace(problem, message=message, discrepancy=discrepancy)

    def _outcome(self, trial: Trial, check: str) -> Result:
        result = functools.partial(self.entry.result, self.settings, (trial.driver.name, check))
        trial.notes, trial.doubts = list(trial.problem.notes), []
        extra: dict[str, Any] = {}
        with undisturbed(self.settings.engines), interop.record() as ran:
            trial.ran = ran
            try:
                BY_NAME[check](trial)
                if check in _DERIVATIVE_CHECKS:
                    self._require_rule(trial, ran)
                outcome = (
                    result("inconclusive", trial.doubts[0]) if trial.doubts else result("pass")
                )
            except Failed as failure:
                outcome = result("fail", str(failure), failure.against)
                extra["discrepancy"] = failure.discrepancy
            except Idle as idle:
                outcome, extra["idle"] = result("unchecked", str(idle)), True
            except (Exception, SystemExit) as error:
                if trial.is_refusal(error):
                    outcome = result("unsupported", reason_for(error))
                else:
                    outcome = result("fail", describe_error(error))
        location = self._location(ran, check)
        notes = tuple(dict.fromkeys(trial.notes))
        return dataclasses.replace(outcome, location=location, notes=notes, **extra)

    def _why_no_oracle(self, error: BaseException) -> str:
        if isinstance(error, UsageError):
            return str(error)
        message = f"the plain function cannot run at this example: {describe_error(error)}"
        if self.subject.primitive or self.subject.engine:
            return message
        return f"{message}\nIf it is written for one engine, name that engine alone."

    def _require_rule(self, trial: Trial, ran: Sequence[Any]) -> None:
        """A pass must be the rule's, and not that of the engine differentiating the code."""
        primitive, engine = self.subject.primitive, trial.driver.name
        if primitive is None or any(run.primitive is primitive for run in ran):
            return
        if any(rule.engines is None or engine in rule.engines for rule in primitive.rules):
            raise Idle(
                f"no rule of {self.subject.name} ran: its when= is false, or it is opted out"
            )
        if not ran:
            trial.notes.append("there is no rule, so the engine differentiated the function's code")

    def _location(self, ran: Sequence[Any], check: str) -> str:
        primitive = self.subject.primitive
        runs = [run for run in ran if run.primitive is primitive] or ran
        mode = {"vjp": "reverse", "jvp": "forward"}.get(check)
        runs = [run for run in runs if run.mode == mode] or runs
        return ", ".join(dict.fromkeys(run.rule.location for run in runs)) or self.subject.location


@contextmanager
def undisturbed(engines: Sequence[str]) -> Iterator[None]:
    """Leave random seeds and settings as they were, and keep quiet about steps out of a domain."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with ExitStack() as stack:
        stack.callback(random.setstate, python_state)
        stack.callback(np.random.set_state, numpy_state)
        # An engine that is not imported yet has no state to keep.
        for engine in filter(sys.modules.get, engines):
            stack.enter_context(load_driver(engine).session())
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield
