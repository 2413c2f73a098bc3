"""The checks `vmap` and `compile`: the value and a derivative, against eager calls."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from interop import Array
from interop_conformance.checks.programs import Program, programs_of
from interop_conformance.checks.trial import Idle, Trial, reason_for, restricted
from interop_conformance.drivers import Arrays, Driver, Flat
from interop_conformance.oracle import Leaves


def _points(trial: Trial) -> list[Array]:
    """Three points to run a transformed program at."""
    if not trial.inputs.leaves or not (trial.outputs.leaves or trial.problem.discrete):
        raise Idle("there is no float or complex argument to vary, or no array in the output")
    points = trial.oracle.neighbours(trial.supported("vjp"))
    if trial.inputs.size and all(point is trial.problem.x for point in points):
        trial.notes.append("the function is defined at no point nearby, so only one was used")
    return [trial.problem.x, *points]


def check_vmap(trial: Trial) -> None:
    """A batch of three points gives what a loop over them gives."""
    trial.driver.vmap(lambda xs: xs, [])  # An engine without it refuses before any work.
    points = _points(trial)
    for program in programs_of(trial):
        try:
            for mapped in _mapped_inputs(program):
                moving = trial.inputs.mask(mapped)
                _map(program, [np.where(moving, point, points[0]) for point in points], mapped)
        except Exception as error:
            if program.mode != "jvp" or not trial.is_refusal(error):
                raise
            trial.notes.append(f"forward mode was not mapped: {reason_for(error)}")
        else:
            _add_an_axis(program, points)


def _mapped_inputs(program: Program) -> list[Leaves]:
    """The choices of inputs to map. Tangents and cotangents are always mapped."""
    leaves, subject = program.trial.inputs.leaves, program.trial.problem.subject
    choices = [leaves]
    # Batching is the author's own code here, and may assume that every argument is mapped.
    if subject.engine or (subject.primitive and subject.primitive.batched):
        if len(leaves) > 1:
            choices += [(leaf,) for leaf in leaves[:4]]
        if program.mode:
            choices.append(())  # As jacfwd and jacrev do.
    return choices


def _map(program: Program, points: list[Array], mapped: Leaves) -> None:
    trial, driver = program.trial, program.trial.driver
    rows = [program.arguments(point, row) for row, point in enumerate(points)]
    flags = [i in mapped or i not in trial.inputs.leaves for i in range(len(rows[0]))]
    batch = [_stacked(driver, each) if flag else each[0] for each, flag in zip(zip(*rows), flags)]
    nesting = driver.for_nesting("vmap", program.mode or "vjp")
    batched = nesting.vmap(program.driven_by(nesting), flags)
    primitive = trial.problem.subject.primitive
    if primitive and not primitive.host:
        batched = driver.staged(batched)
    names = ", ".join(trial.inputs.names[leaf] for leaf in mapped) or "its seed alone"
    _require_rows(program, batched(batch), rows, f"under vmap over {names} differs from a loop's")


def _stacked(driver: Driver, column: Sequence[Array]) -> Array:
    return driver.array(np.stack([driver.numpy(array) for array in column]))


def _require_rows(program: Program, results: Arrays, rows: list[list[Array]], claim: str) -> None:
    driver = program.trial.driver
    results = [driver.numpy(array) for array in results]
    for index, row in enumerate(rows):
        program.require_eager([driver.array(result[index]) for result in results], row, claim)


def _add_an_axis(program: Program, points: list[Array]) -> None:
    """With `signature=`, host code sees one row, but an array rule sees all the leading axes."""
    trial, driver = program.trial, program.trial.driver
    primitive = trial.problem.subject.primitive
    if not (program.mode and primitive and primitive.contract and primitive.contract.cores):
        return
    if all(rule.host for rule in primitive.rules):
        return
    rows = [program.arguments(point, row) for row, point in enumerate(points)]
    batch = [_stacked(driver, column) for column in zip(*rows)]
    count, function = len(trial.inputs.leaves), program.function()
    looped = [_stacked(driver, column) for column in zip(*(function(row[:count]) for row in rows))]
    try:
        whole = function(batch[:count])
    except Exception:
        return  # The example has leading axes of its own, or floats that have no core.
    pairs = zip(map(driver.numpy, whole), map(driver.numpy, looped))
    if all(a.shape == b.shape and np.allclose(a, b, trial.problem.eps**0.5, 0) for a, b in pairs):
        results = program.driven_by(driver)(batch)
        _require_rows(program, results, rows, "with a leading axis differs from a loop's")


def check_compile(trial: Trial) -> None:
    """Compiled at one point and run at another, it gives what eager calls give."""
    trial.driver.jit(lambda xs: xs)  # An engine without it refuses before any work.
    points = _points(trial)[:2]
    programs = programs_of(trial, forward=False)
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
    primitive = subject.primitive
    # Glue may break the graph, and so does a module that holds tensors.
    unbroken = primitive is not None and trial.problem.engine is None
    whole = program.function(driver.compile(subject.fn, whole=unbroken, optimize=trial.inductor))
    compiled = driver.jit(program.driven_by(driver, whole))
    for row, when in enumerate(["when compiled", "when compiled and run at another point"]):
        got = compiled(program.arguments(points[row], row))
        claim = f"{when} differs from eager mode's"
        program.require_eager(got, program.arguments(points[row], row), claim)
    # Compiled array code runs no Python, so it has nowhere to keep one call's state for the next.
    if program.mode and (primitive is None or any(rule.host for rule in primitive.rules)):
        _call_twice(program, driver.staged(whole), points)


def _call_twice(program: Program, compiled: Flat, points: list[Array]) -> None:
    """Both calls come before either pullback, as when a model uses the function twice."""
    driver, count = program.trial.driver, len(program.trial.inputs.leaves)
    rows = [program.arguments(point, row) for row, point in enumerate(points)]
    calls = []
    for row in rows:
        primals = [row[leaf] for leaf in program.tracked]
        ys, pullback = driver.vjp(restricted(compiled, row[:count], program.tracked), primals)
        # Reading the outputs waits for a call that is still under way.
        calls.append(([driver.array(driver.numpy(y)) for y in ys], pullback))
    results = [[*ys, *pullback(row[count:])] for (ys, pullback), row in zip(calls, rows)]
    for got, row in zip(results, rows):
        claim = "of two compiled calls, made before either pullback, differs from eager mode's"
        program.require_eager(got, row, claim)
