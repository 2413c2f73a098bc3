"""The check `purity`: nothing is written to, and nothing is remembered between calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import (
    require_same,
    require_within,
    unit_weights,
)
from interop_conformance.checks.trial import Failed, Trial
from interop_conformance.oracle import Leaves
from interop_conformance.oracle.directions import draw
from interop_conformance.problem import is_array
from interop_conformance.vectors import Space


class _Watch:
    """Arrays that must keep their values."""

    def __init__(self, trial: Trial) -> None:
        self.driver = trial.driver
        self.watched: list[tuple[str, Any, Array]] = []

    def add(self, names: Sequence[str], arrays: Sequence[Any]) -> list[Any]:
        for name, array in zip(names, arrays):
            if is_array(array) or self.driver.is_array(array):
                self.watched.append((name, array, self._read(array)))
        return list(arrays)

    def _read(self, array: Any) -> Array:
        return np.array(array) if is_array(array) else self.driver.numpy(array)

    def verify(self, culprit: str) -> None:
        for name, array, before in self.watched:
            if not np.array_equal(self._read(array), before, equal_nan=True):
                raise Failed(f"{culprit} writes to {name}: work on a copy")


def check_purity(trial: Trial) -> None:
    _plain_function(trial)
    problem, watch = trial.problem, _Watch(trial)
    constants = watch.add(problem.names, trial.constants())
    xs = watch.add(trial.inputs.names, trial.primals(problem.x))
    whole = trial.function(constants=constants)
    first = trial.vector(trial.outputs, whole(xs))
    watch.verify("the function")
    again = trial.vector(trial.outputs, whole(xs))
    _require_repeat(trial, trial.outputs, again, first, "a second call gives another value")
    if leaves := trial.supported("vjp"):
        _reverse(trial, watch, leaves, trial.tracking(leaves, xs, whole), [xs[i] for i in leaves])
    if leaves := trial.supported("jvp"):
        _forward(trial, watch, leaves, trial.tracking(leaves, xs, whole), [xs[i] for i in leaves])


def _plain_function(trial: Trial) -> None:
    problem = trial.problem
    if problem.engine:
        return
    # LAPACK's wrappers overwrite an argument only if it is in Fortran order.
    for order in ("C", "F"):
        watch, leaves = _Watch(trial), problem.arguments(problem.x, wide=False)
        leaves = [np.array(x, order=order) if isinstance(x, np.ndarray) else x for x in leaves]
        static = problem.keywords()
        watch.add([*problem.names, *static], [*leaves, *static.values()])
        try:
            problem.apply(leaves, static=static)
        except Exception:
            if order == "C":  # Host code may count on the order in which engines hand it arrays.
                raise
        watch.verify("the plain function")


def _require_repeat(trial: Trial, space: Space, got: Array, expected: Array, claim: str) -> None:
    relative = trial.oracle.allowance.relative(1)
    bound = relative * space.largest(expected) + space.tiny
    require_within(trial, space, got, expected, bound, claim)


def _reverse(trial: Trial, watch: _Watch, leaves: Leaves, fn: Any, xs: list[Array]) -> None:
    ys, pullback = trial.driver.vjp(fn, xs)
    watch.verify("the rule")
    watch.add([f"the output {name}" for name in trial.outputs.names], ys)

    def pull(weights: Array) -> Array:
        names = [f"the cotangent of {name}" for name in trial.outputs.names]
        gradients = pullback(watch.add(names, trial.cotangents(weights)))
        watch.verify("the pullback")
        watch.add(["a gradient that it returned earlier"] * len(leaves), gradients)
        return trial.vector(trial.inputs, gradients, leaves)

    weights = unit_weights(trial)
    first = pull(weights)
    _require_repeat(trial, trial.inputs, pull(weights), first, "the pullback is not repeatable")
    if not trial.is_surrogate:
        _require_linear(trial, trial.inputs, pull, first, weights, unit_weights(trial, 1), leaves)
    trial.vjp(leaves, trial.oracle.neighbours(leaves)[0])[1](weights)
    watch.verify("a later call")
    claim = "the pullback gives another answer after a later call of the function"
    _require_repeat(trial, trial.inputs, pull(weights), first, claim)
    fresh = trial.vjp(leaves)[1](weights)
    _require_repeat(trial, trial.inputs, fresh, first, "a second call gives another gradient")


def _forward(trial: Trial, watch: _Watch, leaves: Leaves, fn: Any, xs: list[Array]) -> None:
    def push(direction: Array) -> Array:
        names = [f"the tangent of {trial.inputs.names[leaf]}" for leaf in leaves]
        tangents = watch.add(names, trial.primals(direction, leaves))
        _, pushed = trial.driver.jvp(fn, xs, tangents)
        watch.verify("the forward rule")
        return np.where(np.isfinite(trial.problem.y), trial.vector(trial.outputs, pushed), 0)

    rng = trial.oracle.rng("purity")
    one, other = (draw(trial.problem, trial.oracle.sizes, rng) for _ in range(2))
    _require_linear(trial, trial.outputs, push, push(one), one, other, leaves)


def _require_linear(
    trial: Trial,
    space: Space,
    apply: Callable[[Array], Array],
    first: Array,
    one: Array,
    other: Array,
    leaves: Leaves,
) -> None:
    """`first` is `apply(one)`."""
    second, mixed = apply(other), apply(0.6 * other - 1.7 * one)
    finite = ~(np.isinf(first) | np.isinf(second))
    # Arranged so that the expected side is one term, which no cancellation can make small.
    got, expected = np.where(finite, (0.6 * second - mixed) / 1.7, 0), np.where(finite, first, 0)
    what = "pullback" if space is trial.inputs else "forward rule"
    require_same(trial, space, got, expected, f"the {what} is not linear", leaves)
