"""A function with one of its derivatives, to be run in two ways that must give the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import require_same, unit_weights
from interop_conformance.checks.first_order import measured
from interop_conformance.checks.trial import Trial, restricted
from interop_conformance.checks.value import require_equal_discrete
from interop_conformance.drivers import Arrays, Driver, Flat
from interop_conformance.oracle import Leaves
from interop_conformance.oracle.directions import draw


@dataclass
class Program:
    """From the inputs and then the cotangents or tangents, to the outputs and their derivative.

    With no mode it differentiates nothing, and the integer outputs take the derivative's place.
    """

    trial: Trial
    mode: Literal["vjp", "jvp"] | None = None
    tracked: Leaves = ()

    @property
    def derivative_name(self) -> str:
        return "the gradient" if self.mode == "vjp" else "the jvp"

    def driven_by(self, driver: Driver, whole: Flat | None = None) -> Flat:
        count = len(self.trial.inputs.leaves)
        function = whole or self.function()
        if self.mode is None:
            return function

        def program(arrays: Arrays) -> Arrays:
            part = restricted(function, arrays[:count], self.tracked)
            primals, seeds = [arrays[leaf] for leaf in self.tracked], arrays[count:]
            if self.mode == "jvp":
                ys, tangents = driver.jvp(part, primals, seeds)
                return [*ys, *tangents]
            ys, pullback = driver.vjp(part, primals)
            return [*ys, *pullback(seeds)]

        return program

    def function(
        self, fn: Callable[..., object] | None = None, constants: Arrays | None = None
    ) -> Flat:
        problem = self.trial.problem
        outputs = problem.floats if self.mode else problem.floats + problem.discrete
        return self.trial.function(fn, constants, outputs)

    def arguments(self, point: Array, row: int = 0) -> list[Array]:
        trial, seeds = self.trial, []
        if self.mode == "vjp":
            seeds = trial.cotangents(unit_weights(trial, row))
        if self.mode == "jvp":
            direction = draw(trial.problem, trial.oracle.sizes, trial.oracle.rng("tangent", row))
            seeds = trial.primals(direction, self.tracked)
        return [*trial.primals(point), *seeds]

    def value(self, results: Arrays) -> Array:
        return self.trial.vector(self.trial.outputs, results[: len(self.trial.outputs.leaves)])

    def derivative(self, results: Arrays) -> Array:
        trial = self.trial
        arrays = results[len(trial.outputs.leaves) :]
        if self.mode == "vjp":
            return trial.vector(trial.inputs, arrays, self.tracked)
        return np.where(np.isfinite(trial.problem.y), trial.vector(trial.outputs, arrays), 0)

    def require_eager(self, got: Arrays, arguments: Arrays, claim: str) -> None:
        """Fail unless `got` is what a plain eager call gives."""
        trial, count = self.trial, len(self.trial.outputs.leaves)
        expected = self.driven_by(trial.driver)(arguments)
        noisy = self.tracked or trial.inputs.leaves
        values = self.value(got), self.value(expected)
        require_same(trial, trial.outputs, *values, f"the value {claim}", noisy)
        if self.mode is None:
            wanted = [trial.driver.numpy(array) for array in expected[count:]]
            require_equal_discrete(trial, got[count:], wanted, f"the value {claim}")
            return
        space = trial.inputs if self.mode == "vjp" else trial.outputs
        derivatives = self.derivative(got), self.derivative(expected)
        require_same(trial, space, *derivatives, f"{self.derivative_name} {claim}", noisy)


def programs_of(trial: Trial, forward: bool = True) -> list[Program]:
    """Programs that between them give every output, and run the code written for each mode."""
    programs = []
    if tracked := trial.supported("vjp"):
        programs.append(Program(trial, "vjp", tracked))
    if not tracked or trial.problem.discrete:
        programs.append(Program(trial))
    primitive = trial.problem.subject.primitive
    # Otherwise forward mode runs the code that reverse mode does.
    has_frule = primitive is None or any(rule.kind == "frule" for rule in primitive.rules)
    if forward and has_frule and (tracked := measured(trial, trial.supported("jvp"))):
        programs.append(Program(trial, "jvp", tracked))
    return programs
