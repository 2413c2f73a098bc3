"""A function at one example, seen as a map from one flat vector to another."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from interop import Array, Example, Primitive
from interop.adapter import engine_names
from interop.tree import Structure, flatten, leaf_paths, unflatten
from interop_conformance.drivers import Driver, load_driver
from interop_conformance.errors import ShapeError, UsageError
from interop_conformance.subjects import Subject
from interop_conformance.vectors import EPS, Space

_T = TypeVar("_T")
Wrt = Iterable[str | int] | str | int | None
_NARROW = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"


def _is_inexact(leaf: Any) -> bool:
    return leaf.dtype.kind in "fc" if is_array(leaf) else isinstance(leaf, float | complex)


class Problem:
    """The leaves that vary are `inputs`, at `x`. The float outputs are `outputs`, at `y`."""

    stays_near = False

    def __init__(
        self, subject: Subject, example: Example, wrt: Wrt, heartbeat: Callable[[], object]
    ) -> None:
        self.subject, self.example, self._heartbeat = subject, example, heartbeat
        self.notes: list[str] = []
        self._flatten_arguments()
        # The engine that runs the plain function, if NumPy cannot.
        self.engine = subject.engine or self._engine_of_layers()
        self._wrt = wrt
        self.varied = self._choose_varied(wrt)
        self._pack_inputs()
        self.constraints = self._by_input(example.constraints)
        self.derivatives = self._by_input(example.derivatives)
        self._evaluate()

    def at(self, point: Array) -> Problem:
        """The same problem at other values of the inputs."""
        moved = copy.copy(self)
        moved.x = point
        moved._evaluate()
        return moved

    def narrowed(self) -> Problem:
        """The same problem, with its numbers rounded to single precision."""
        narrow = copy.copy(self)
        narrow.leaves = self.arguments(self.x, wide=False)
        for i, leaf in enumerate(narrow.leaves):
            if is_array(leaf) and leaf.dtype in _NARROW and i not in self.static:
                narrow.leaves[i] = leaf.astype(_NARROW[leaf.dtype])
        narrow._pack_inputs()
        narrow._evaluate()
        return narrow

    def in_its_defaults(self) -> Problem | None:
        """The problem in a primitive's float arguments that the example leaves out, if any."""
        fn, example = self.subject.fn, self.example
        if not isinstance(fn, Primitive) or self._wrt is not None:
            return None
        left = {
            name: fn.signature.defaults.get(name)
            for name in fn.signature.names[len(example.args) :]
            if name not in example.kwargs
        }
        floats = {name: value for name, value in left.items() if _is_inexact(value)}
        if not floats:
            return None
        example = copy.copy(example)
        example.args, example.kwargs = fn.signature.bind(example.args, dict(example.kwargs))
        problem = Problem(self.subject, example, list(floats), self._heartbeat)
        problem.stays_near = True
        return problem

    def allows(self, point: Array) -> bool:
        """A setting keeps its sign and its size, as no iteration meets a tolerance below 0."""
        if not self.stays_near:
            return True
        is_near = (point == self.x) | (abs(point - self.x) <= abs(self.x) / 2)
        return bool(np.all(is_near | (self.x == 0)))

    def _pack_inputs(self) -> None:
        arrays = self._varied_arrays()
        self.inputs = Space([self.names[i] for i in self.varied], arrays)
        self.x = self.inputs.pack(arrays)

    def _engine_of_layers(self) -> str | None:
        """That of an argument such as a torch module, which a method has for `self`."""
        objects = [leaf for leaf in self.leaves if hasattr(leaf, "__dict__")]
        for name in filter(sys.modules.get, engine_names() if objects else []):
            with suppress(UsageError):  # An engine that cannot be used is reported elsewhere.
                if any(map(load_driver(name).is_layer, objects)):
                    return name
        return None

    def _evaluate(self) -> None:
        leaves, self.structure = self.run(self.x, wide=False)
        self.numbers = [i for i, y in enumerate(leaves) if _is_inexact(y) and not is_array(y)]
        self.returned = [np.array(y) if is_array(y) or _is_inexact(y) else y for y in leaves]
        self.paths = leaf_paths(self.structure)
        self.floats = [i for i, leaf in enumerate(self.returned) if _is_inexact(leaf)]
        self.discrete = [
            i for i, y in enumerate(self.returned) if is_array(y) and not _is_inexact(y)
        ]
        names = [f"y{self.paths[i]}" for i in self.floats]
        self.outputs = Space(names, [self.returned[i] for i in self.floats])
        self.y = self.outputs.pack([self.returned[i] for i in self.floats])
        # The precision that the engines work in, at its worst.
        self.eps = float(np.max(np.r_[self.inputs.eps, self.outputs.eps], initial=EPS))

    def _flatten_arguments(self) -> None:
        args, kwargs, parameters = self.example.args, self.example.kwargs, self.subject.parameters
        fn = self.subject.fn
        if isinstance(fn, Primitive):
            # A ufunc would take one argument too many for its output, and write to it.
            fn.signature.bind(args, dict(kwargs))
        named = {name: value for name, value in kwargs.items() if name in parameters}
        self._static = {name: value for name, value in kwargs.items() if name not in named}
        # One copy for all calls on an engine, which matches an unhashable value by identity.
        self._shared_static = self.keywords()
        leaves, self._arguments = flatten((args, named))
        self.leaves = [self._tidied(leaf) for leaf in leaves]
        # For each leaf: its argument's position, and its name with the path to it.
        self.positions: list[int] = []
        self.names: list[str] = []
        for position, value in [
            *enumerate(args),
            *((parameters.index(k), named[k]) for k in named),
        ]:
            paths = leaf_paths(flatten(value)[1])
            self.positions += [position] * len(paths)
            self.names += [self._argument_name(position) + path for path in paths]
        declared = fn.static if isinstance(fn, Primitive) else ()
        self.static = {i for i, position in enumerate(self.positions) if position in declared}

    def _tidied(self, leaf: Any) -> Any:
        if is_array(leaf) and isinstance(leaf, np.ndarray):
            return np.array(leaf, leaf.dtype.newbyteorder("="), order="C")
        if array_api_compat.is_torch_array(leaf) or array_api_compat.is_jax_array(leaf):
            raise UsageError(
                f"an argument of {self.subject.name} has the type {type(leaf).__name__}: pass "
                "NumPy arrays, which the check converts for each engine"
            )
        return leaf

    def _argument_name(self, position: int) -> str:
        parameters = self.subject.parameters
        return parameters[position] if position < len(parameters) else f"args[{position}]"

    def _select(self, argument: str | int) -> list[int]:
        """The leaves under an argument's name, position or path."""
        if isinstance(argument, str):
            path = argument.replace('"', "'")
            starts = (f"{path}.", f"{path}[")
            found = [i for i, n in enumerate(self.names) if n == path or n.startswith(starts)]
            defaulted = path in self.subject.parameters
        else:
            count = max(len(self.example.args), len(self.subject.parameters))
            found = [i for i, p in enumerate(self.positions) if argument in (p, p - count)]
            defaulted = -count <= argument < count
        if not found and not defaulted:
            raise UsageError(
                f"{self.subject.name} has no argument {argument!r}: choose from {self.names}"
            )
        return found

    def _choose_varied(self, wrt: Wrt) -> list[int]:
        varied = [i for i, x in enumerate(self.leaves) if _is_inexact(x) and i not in self.static]
        if wrt is not None:
            wanted = [wrt] if isinstance(wrt, str | int) else wrt
            chosen = {i for argument in wanted for i in self._select(argument)}
            varied = [i for i in varied if i in chosen]
        elif self.subject.primitive is None and any(is_array(self.leaves[i]) for i in varied):
            # Code that is not a primitive often takes its settings as Python numbers.
            first = 0 if self.subject.engine else len(self.example.args)
            settings = [
                i for i in varied if not is_array(self.leaves[i]) and self.positions[i] >= first
            ]
            varied = [i for i in varied if i not in settings]
            self.notes += [
                f"{self.names[i]} is a Python number, held fixed: name it in wrt to check it"
                for i in settings
            ]
        held = {i for argument in self.example.held for i in self._select(argument)}
        return [i for i in varied if i not in held]

    def _varied_arrays(self) -> list[Array]:
        """Python numbers take the precision of the arrays beside them, as on the engines."""
        floats = {leaf.real.dtype for leaf in self.leaves if is_array(leaf) and _is_inexact(leaf)}
        precision = np.result_type(*floats or [np.float64])
        leaves = [self.leaves[i] for i in self.varied]
        return [x if is_array(x) else np.asarray(x, np.result_type(precision, x)) for x in leaves]

    def _by_input(self, given: Mapping[str | int, _T]) -> dict[int, _T]:
        chosen = {i: value for argument, value in given.items() for i in self._select(argument)}
        return {leaf: chosen[i] for leaf, i in enumerate(self.varied) if i in chosen}

    def arguments(self, point: Array, wide: bool) -> list[Any]:
        """Every leaf at `point`. Arrays are fresh copies, since a function may write to them."""
        leaves = [leaf.copy() if is_array(leaf) else leaf for leaf in self.leaves]
        if wide:
            for i, leaf in enumerate(leaves):
                if is_array(leaf) and _is_inexact(leaf):
                    leaves[i] = leaf.astype(np.result_type(leaf.dtype, np.float64))
        for leaf, i in enumerate(self.varied):
            part = self.inputs.part(point, leaf, wide)
            leaves[i] = part if isinstance(self.leaves[i], np.ndarray) else part[()]
        return leaves

    def converted(self, leaves: Sequence[Any], driver: Driver) -> list[Any]:
        """The leaves, with arrays as the engine's unless they are declared static."""
        return [
            driver.array(leaf) if is_array(leaf) and i not in self.static else leaf
            for i, leaf in enumerate(leaves)
        ]

    def keywords(self) -> dict[str, Any]:
        """The static keyword arguments, with fresh copies of their arrays."""
        return {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in self._static.items()}

    def apply(
        self,
        leaves: Sequence[Any],
        fn: Callable[..., Any] | None = None,
        static: Mapping[str, Any] | None = None,
        driver: Driver | None = None,
    ) -> Any:
        """The function's output, reduced as the example says."""
        self._heartbeat()
        args, named = unflatten(self._arguments, leaves)
        output = (fn or self.subject.fn)(*args, **named, **(static or self._shared_static))
        if (reduction := self.example.reduction) is None:
            return output
        return driver.array_code(reduction)(output) if driver else reduction(output)

    def run(self, point: Array, wide: bool) -> tuple[list[Any], Structure]:
        """The plain function: no derivative is taken, and so no rule is used."""
        leaves = self.arguments(point, wide)
        if self.engine is None:
            outputs, structure = flatten(self.apply(leaves, static=self.keywords()))
        else:
            driver = load_driver(self.engine)
            outputs, structure = flatten(self.apply(self.converted(leaves, driver)))
            outputs = [driver.numpy(y) if driver.is_array(y) else y for y in outputs]
        return outputs, structure

    def aligned(self, output: Any) -> list[Any]:
        """The leaves of `output`, in the order of the plain function's."""
        leaves, structure = flatten(output)
        if structure == self.structure:
            return leaves
        paths = leaf_paths(structure)
        if sorted(paths) != sorted(self.paths):
            raise ShapeError(
                f"the output holds {[f'y{path}' for path in paths]}, where the plain function's "
                f"holds {[f'y{path}' for path in self.paths]}"
            )
        return [leaves[paths.index(path)] for path in self.paths]
