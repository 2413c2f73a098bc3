"""The checks `vmap` and `compile`: the value and a derivative, against eager calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import require_same, unit_weights
from interop_conformance.checks.trial import Idle, Trial, reason_for, restricted
from interop_conformance.checks.value import require_equal_discrete
from interop_conformance.drivers import Arrays, Driver, Flat
from interop_conformance.oracle import Leaves


@dataclass
class Program:
    """From the inputs, and then a cotangent if there is one, to the outputs and gradients.

    With no `tracked` inputs it differentiates nothing, and gives the integer outputs instead.
    """

    trial: Trial
    tracked: Leaves

    def driven_by(self, driver: Driver, fn: Callable[..., object] | None = None) -> Flat:
        problem, count = self.trial.problem, len(self.trial.inputs.leaves)
        if not self.tracked:
            return self.trial.function(fn, outputs=problem.floats + problem.discrete)
        whole = self.trial.function(fn)

        def program(arrays: Arrays) -> Arrays:
            xs, primals = arrays[:count], [arrays[leaf] for leaf in self.tracked]
            ys, pullback = driver.vjp(restricted(whole, xs, self.tracked), primals)
            return [*ys, *pullback(arrays[count:])]

        return program

    def arguments(self, point: Array, row: int) -> list[Array]:
        trial = self.trial
        cotangents = trial.cotangents(unit_weights(trial, row)) if self.tracked else []
        return [*trial.primals(point), *cotangents]

    def require_eager(self, got: Arrays, arguments: Arrays, claim: str) -> None:
        trial, count = self.trial, len(self.trial.outputs.leaves)
        expected = self.driven_by(trial.driver)(arguments)
        noisy = self.tracked or trial.inputs.leaves
        values = [trial.vector(trial.outputs, arrays[:count]) for arrays in (got, expected)]
        require_same(trial, trial.outputs, values[0], values[1], f"the value {claim}", noisy)
        if self.tracked:
            a, b = (trial.vector(trial.inputs, r[count:], self.tracked) for r in (got, expected))
            require_same(trial, trial.inputs, a, b, f"the gradient {claim}", noisy)
        else:
            wanted = [trial.driver.numpy(array) for array in expected[count:]]
            require_equal_discrete(trial, got[count:], wanted, f"the value {claim}")


def _programs(trial: Trial) -> tuple[list[Program], list[Array]]:
    """What to transform, and three points to run it at."""
    if not trial.inputs.leaves or not (trial.outputs.leaves or trial.problem.discrete):
        raise Idle("there is no float or complex argument to vary, or no array in the output")
    tracked = trial.supported("vjp")
    programs = [Program(trial, tracked)] if tracked else []
    if not tracked or trial.problem.discrete:
        programs.append(Program(trial, ()))
    points = trial.oracle.neighbours(tracked)
    if trial.inputs.size and all(point is trial.problem.x for point in points):
        trial.notes.append("the function is defined at no point nearby, so only one was used")
    return programs, [trial.problem.x, *points]


def check_vmap(trial: Trial) -> None:
    """A batch of three points gives what a loop over them gives."""
    trial.driver.vmap(lambda xs: xs, [])  # An engine without it refuses before any work.
    programs, points = _programs(trial)
    leaves, primitive = trial.inputs.leaves, trial.problem.subject.primitive
    choices = [leaves]
    # Batching is the author's own code here, and may assume that every argument is mapped.
    if len(leaves) > 1 and (trial.problem.subject.engine or (primitive and primitive.batched)):
        choices += [(leaf,) for leaf in leaves[:4]]
    for program in programs:
        for mapped in choices:
            moving = trial.inputs.mask(mapped)
            _map(program, [np.where(moving, point, points[0]) for point in points], mapped)


def _map(program: Program, points: list[Array], mapped: Leaves) -> None:
    trial, driver = program.trial, program.trial.driver
    rows = [program.arguments(point, row) for row, point in enumerate(points)]
    flags = [i in mapped or i not in trial.inputs.leaves for i in range(len(rows[0]))]
    batch = [
        driver.array(np.stack([driver.numpy(array) for array in column])) if flag else column[0]
        for column, flag in zip(zip(*rows), flags)
    ]
    nesting = driver.for_nesting("vmap", "vjp")
    batched = nesting.vmap(program.driven_by(nesting), flags)
    primitive = trial.problem.subject.primitive
    if primitive and not primitive.host:
        batched = driver.staged(batched)
    results = [driver.numpy(array) for array in batched(batch)]
    names = ", ".join(trial.inputs.names[leaf] for leaf in mapped)
    for index, row in enumerate(rows):
        got = [driver.array(result[index]) for result in results]
        program.require_eager(got, row, f"under vmap over {names} differs from a loop's")


def check_compile(trial: Trial) -> None:
    """Compiled at one point and run at another, it gives what eager calls give."""
    trial.driver.jit(lambda xs: xs)  # An engine without it refuses before any work.
    programs, points = _programs(trial)
    try:
        for program in programs:
            _compile(program, points)
    except Exception as error:
        # This engine has a compiler, so the author can mend this, most often with out=.
        if trial.is_refusal(error):
            trial.notes.append(f"not compiled: {reason_for(error)}")
        raise


def _compile(program: Program, points: list[Array]) -> None:
    trial, driver, subject = program.trial, program.trial.driver, program.trial.problem.subject
    fn = driver.compile(subject.fn, whole=subject.primitive is not None, optimize=trial.inductor)
    compiled = driver.jit(program.driven_by(driver, fn))
    for row, when in enumerate(["when compiled", "when compiled and run at another point"]):
        got = compiled(program.arguments(points[row], row))
        claim = f"{when} differs from eager mode's"
        program.require_eager(got, program.arguments(points[row], row), claim)
