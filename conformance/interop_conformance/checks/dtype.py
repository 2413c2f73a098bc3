"""The check `dtype`: what comes out has the right form, and any form may go in."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from interop_conformance.checks.precision import (
    compare_plain_precisions,
    compare_precisions,
    narrowed,
)
from interop_conformance.checks.programs import programs_of
from interop_conformance.checks.strides import compare_layout, compare_plain_layout, layouts
from interop_conformance.checks.trial import Failed, Trial, reason_for
from interop_conformance.drivers import Arrays


def check_dtype(trial: Trial) -> None:
    _require_forms(trial)
    if not trial.inputs.size or not trial.outputs.size:
        return
    programs, on_numpy = programs_of(trial), trial.problem.engine is None
    with _unless_refused(trial, "the other precision"):
        if narrow := narrowed(trial):
            for program in programs:
                compare_precisions(dataclasses.replace(program, trial=narrow))
            if on_numpy:
                compare_plain_precisions(narrow)
    for name, layout in layouts(trial).items():
        with _unless_refused(trial, f"{name} input"):
            for program in programs if trial.driver.has_strides else []:
                compare_layout(program, name, layout)
            if on_numpy:
                compare_plain_layout(trial, name, layout)


@contextmanager
def _unless_refused(trial: Trial, variation: str) -> Iterator[None]:
    """The author did not ask for this input, so an error is an answer. A wrong number is not."""
    doubts = list(trial.doubts)
    try:
        yield
    except Failed:
        raise
    except Exception as error:
        trial.notes.append(f"{variation} raises {type(error).__name__}: {reason_for(error)}")
    trial.doubts = doubts


def _require_forms(trial: Trial) -> None:
    """Outputs have the plain function's shape and dtype, and each tangent its value's."""
    problem, driver = trial.problem, trial.driver
    x_names, y_names = trial.inputs.names, trial.outputs.names
    # A Python number that the plain function returns has no dtype to hold the engine to.
    expected = [
        problem.returned[i].astype(y.dtype) if i in problem.numbers else problem.returned[i]
        for i, y in zip(problem.floats, trial.values)
    ]

    def require(kind: str, names: list[str], arrays: Arrays, values: list[Any]) -> None:
        for name, array, value in zip(names, map(driver.numpy, arrays), values):
            if (array.shape, array.dtype) != (value.shape, value.dtype):
                raise Failed(
                    f"{kind}{name} is {array.dtype} of shape {array.shape}, "
                    f"and should be {value.dtype} of shape {value.shape}"
                )

    require("", y_names, [driver.array(y) for y in trial.values], expected)
    if leaves := trial.supported("vjp"):
        xs = trial.primals(problem.x, leaves)
        ys, pullback = driver.vjp(trial.tracking(leaves), xs)
        require("under vjp, ", y_names, ys, expected)
        gradients = pullback(trial.cotangents(np.ones(trial.outputs.size)))
        require(
            "the gradient of ", [x_names[i] for i in leaves], gradients, [*map(driver.numpy, xs)]
        )
    if leaves := trial.supported("jvp"):
        xs, tangents = trial.primals(problem.x, leaves), trial.primals(trial.oracle.sizes, leaves)
        ys, output_tangents = driver.jvp(trial.tracking(leaves), xs, tangents)
        require("under jvp, ", y_names, ys, expected)
        require("the tangent of ", y_names, output_tangents, expected)
