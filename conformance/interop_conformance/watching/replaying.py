"""A kept call as a function of its arrays alone, which is how the checks take it."""

from __future__ import annotations

import dataclasses
import functools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from interop import Array, Example, namespace
from interop.tree import flatten, leaf_paths, unflatten
from interop_conformance.drivers import Arrays, load_driver
from interop_conformance.problem import Wrt
from interop_conformance.subjects import Subject, subject_of
from interop_conformance.watching.calls import Call, span_of
from interop_conformance.watching.watcher import load_watcher

# Differences take some thousands of bytes for each entry of the output.
MOST_OUTPUTS = 2**15
_INEXACT = ("real floating", "complex floating")


class Place(NamedTuple):
    """Where a leaf is among the arguments."""

    position: int | None
    argument: str
    path: str


class Replay:
    """Makes the call again, on other values."""

    def __init__(self, call: Call) -> None:
        self.call, self.watcher = call, load_watcher(call.function.engine)
        self.defined = subject_of(call.function.fn, [call.function.engine])
        self.operands = list(call.operands.values())
        places = list(self._places())
        self.places = [places[index] for index in call.operands]
        self.names = tuple(place.argument + place.path for place in self.places)
        self.notes: set[str] = set()

    def _places(self) -> Iterator[Place]:
        args, kwargs = unflatten(self.call.structure, self.call.leaves)
        parameters = self.defined.parameters
        names = [*parameters, *(f"args[{i}]" for i in range(len(parameters), len(args)))]
        assert self.call.structure is not None
        positional, named = (part[1] for part in self.call.structure[1] if part)
        for name, structure in [*zip(names, positional), *zip(kwargs, named)]:
            position = names.index(name) if name in names else None
            yield from (Place(position, name, path) for path in leaf_paths(structure))

    def subject(self, name: str, surrogate: bool) -> Subject:
        function = self.call.function
        return dataclasses.replace(
            self.defined,
            fn=self.watcher.quickened(self),
            name=name,
            location=function.location,
            parameters=self.names,
            engine=function.engine,
            surrogate=surrogate,
            # Fused kernels do that to save memory. JAX's arrays cannot be overwritten.
            pulls_once=function.engine != "jax",
        )

    def example(self) -> Example:
        return Example(*(operand.value for operand in self.operands))

    def tracked(self, mode: str, wrt: Wrt) -> list[int]:
        """The operands that the program differentiated, or all if it differentiated none."""
        modes = {mode} & self.call.modes or self.call.modes
        wanted = [wrt] if isinstance(wrt, str | int) else wrt
        return [
            index
            for index, (operand, place) in enumerate(zip(self.operands, self.places))
            if operand.is_inexact and (not modes or modes & set(operand.modes))
            if wanted is None or {place.position, place.argument, self.names[index]} & set(wanted)
        ]

    def summary(self) -> str:
        """Each array's dtype, shape and range."""
        parts = []
        for name, operand in zip(self.names, self.operands):
            value, (low, high) = operand.value, span_of(operand.value)
            span = f" from {low:.4g} to {high:.4g}" if low < high else f" = {low:.4g}"
            parts.append(f"{name}: {value.dtype}{list(value.shape)}" + span * (low <= high))
        return "; ".join(parts)

    def __call__(self, *arrays: Array) -> Any:
        outputs, structure = flatten(self._mapped(arrays))
        return unflatten(structure, [self._folded(y) for y in outputs])

    def _folded(self, y: Any) -> Any:
        """A large output as sums of its entries with random signs, so that each still counts."""
        size = math.prod(getattr(y, "shape", ()))
        if size < 2 * MOST_OUTPUTS or not namespace(y).isdtype(y.dtype, _INEXACT):
            return y
        terms, rest = divmod(size, MOST_OUTPUTS)
        self.notes.add("a large output was checked as sums of its entries, with random signs")
        signs = load_driver(self.watcher.name).array(_signs(terms))
        sums = (y.reshape(-1)[rest:].reshape(signs.shape) * signs).sum(0)
        return {"sums": sums, "first": y.reshape(-1)[:rest]} if rest else {"sums": sums}

    def _mapped(self, arrays: Sequence[Array]) -> Any:
        mapped = [bool(operand.levels) for operand in self.operands]
        if not any(mapped):
            return self._once(arrays)
        driver = load_driver(self.watcher.name)
        seen: list[Any] = []

        def flat(xs: Arrays) -> Arrays:
            seen[:] = flatten(self._once(xs))
            return list(filter(driver.is_array, seen[0]))

        rows = iter(driver.vmap(flat, mapped)(arrays))
        return unflatten(seen[1], [next(rows) if driver.is_array(y) else y for y in seen[0]])

    def _once(self, arrays: Sequence[Array]) -> Any:
        leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in self.call.leaves]
        for (index, operand), x in zip(self.call.operands.items(), arrays):
            leaves[index] = self.watcher.restore(x, operand.form)
        args, kwargs = unflatten(self.call.structure, leaves)
        # With the same draws each time, a function such as dropout has a derivative to check.
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        self.watcher.reseed()
        outputs, structure = flatten(self.defined.fn(*args, **kwargs))
        return unflatten(structure, [self.watcher.for_checker(y) for y in outputs])


@functools.lru_cache(maxsize=2)
def _signs(terms: int) -> Array:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (terms, MOST_OUTPUTS))
