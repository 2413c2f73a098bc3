"""Whether a failure comes of randomness or state, and not of a wrong formula."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import unit_weights, worst_entry
from interop_conformance.checks.trial import Trial
from interop_conformance.vectors import Space


def irregularity(trial: Trial) -> str | None:
    """Says what changes between equal calls, if anything does."""
    # What raises is reported by the check that met it.
    with contextlib.suppress(Exception, SystemExit):
        for name, space, compute in _computations(trial):
            first = compute()
            bound = trial.oracle.allowance.relative(1) * space.largest(first) + space.tiny
            # A random choice among few, such as a dropout mask, can come out the same by chance.
            if any(worst_entry(compute(), first, bound) is not None for _ in range(6)):
                return (
                    f"randomness or state: equal calls give different {name}. Pass random numbers "
                    "and state in as arguments"
                )
    return None


def _computations(trial: Trial) -> Iterator[tuple[str, Space, Callable[[], Array]]]:
    problem, oracle = trial.problem, trial.oracle

    def value() -> Array:
        leaves, _ = problem.run(problem.x, wide=False)
        return trial.outputs.pack([np.asarray(leaves[i]) for i in problem.floats])

    yield "values", trial.outputs, value
    if reverse := trial.supported("vjp"):
        yield "gradients", trial.inputs, lambda: trial.vjp(reverse)[1](unit_weights(trial))
    if forward := trial.supported("jvp"):
        yield "tangents", trial.outputs, lambda: trial.jvp(forward, oracle.sizes)[1]
