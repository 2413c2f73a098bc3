"""What watching needs of an engine. Each of the three has a module here that provides it."""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from types import CellType, FunctionType
from typing import Any, Protocol

import numpy as np

from interop import Array, Primitive
from interop.tree import flatten, unflatten
from interop_conformance.watching.calls import Function, Operand
from interop_conformance.watching.keeping import Alarm

ENGINES = ("torch", "jax", "autograd")
# Makes the call, with the program's own arguments or with other leaves in place of theirs.
Run = Callable[[Sequence[Any] | None], Any]


class Unreadable(Exception):
    """A call's arguments have no values to keep. The message says why, and what to do."""


class Listener(Protocol):
    """Where an engine's hooks send the calls that they intercept."""

    def see(
        self,
        function: Function,
        call: Callable[..., Any],
        args: Any,
        kwargs: Any,
        attach: Callable[[Alarm], object] | None = None,
    ) -> Any:
        """`call(*args, **kwargs)`, which is a call of `function`.

        `attach` takes the place of `Watcher.follow`, where the hook has the call's node at hand.
        """

    def miss(self, function: Function, reason: str, caller: str | None = None) -> None: ...


class Watcher(ABC):
    name: str

    @abstractmethod
    def hooks(self, listener: Listener) -> AbstractContextManager[Any]:
        """Intercept the calls of this engine's glue."""

    @abstractmethod
    def glue(self, fn: Any) -> Function | None:
        """`fn`, which is this engine's kind of glue, unless the engine itself wrote it."""

    def function(self, fn: Any) -> Function | None:
        return primitive_function(fn, self.name) if isinstance(fn, Primitive) else self.glue(fn)

    @abstractmethod
    def read(self, leaf: Any) -> Operand | None:
        """The array under the engine's wrappers, or None for what is no array of its own."""

    @abstractmethod
    def follow(self, function: Function, run: Run, leaves: Sequence[Any], alarm: Alarm) -> Any:
        """Make the call, so that `alarm` sounds if its derivative turns out not to be finite."""

    def restore(self, x: Array, form: Any) -> Array:
        """The checker's array `x`, as the program had it."""
        return x

    def for_checker(self, y: Any) -> Any:
        """An output, as the checker's arrays are."""
        return y

    def quickened(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, for the hundreds of calls that finite differences make."""
        return fn

    def shared(self, leaves: Sequence[Any]) -> set[int]:
        """The places of arrays that the function can reach through another argument too."""
        return set()

    def reseed(self) -> None:  # noqa: B027
        """Make the engine's own random numbers the same for each call."""

    def are_finite(self, tree: Any) -> bool:
        """Whether no array in `tree` is known to hold NaN or infinity."""
        try:
            operands = [self.read(leaf) for leaf in flatten(tree)[0]]
        except Exception:  # This runs in the program's backward pass, which must go on.
            return True
        return all(np.isfinite(operand.value).all() for operand in operands if operand)

    def judge(self, alarm: Alarm, mode: str, given: Any, results: Any) -> None:
        if not self.are_finite(results) and self.are_finite(given):
            alarm.sound(mode)


def load_watcher(engine: str) -> Watcher:
    watcher: Watcher = importlib.import_module(f"{__package__}.{engine}").watcher
    return watcher


def primitive_function(primitive: Primitive[..., Any], engine: str) -> Function | None:
    """The primitive, unless it is a constant or part of interop's own working."""
    module = primitive.__module__
    if module.startswith(("interop._", f"interop_{engine}.")) or not primitive.differentiable:
        return None
    # A method goes by its class too.
    name = primitive.__qualname__.rpartition("<locals>.")[2]
    return Function(primitive, engine, name, primitive.location, module)


def glue_function(
    fn: Any, engine: str, rules: Iterable[Any], wrappers: str = ""
) -> Function | None:
    """`fn`, unless its `rules` are the engine's own work or its adapter's.

    `wrappers` is the module in which the engine wraps the rules that it is given, in closures.
    """
    pending = [fn, *rules]
    for rule in itertools.islice(pending, 1, None):
        parts = []
        if isinstance(rule, functools.partial):
            parts = [rule.func, *rule.args]
        elif type(rule) in (tuple, list, dict):
            parts = flatten(rule)[0]
        elif callable(rule) and hasattr(rule, "__wrapped__"):
            parts = [rule.__wrapped__]
        elif not isinstance(rule, FunctionType):
            parts = [getattr(rule, "__func__", inspect.getattr_static(rule, "__call__", None))]
        elif (module := rule.__globals__.get("__name__", "")) == wrappers:
            parts = [cell.cell_contents for cell in rule.__closure__ or () if _is_filled(cell)]
        elif module.partition(".")[0] not in (engine, f"interop_{engine}"):
            is_named = hasattr(fn, "__name__") and fn.__module__ != wrappers
            location = f"{rule.__code__.co_filename}:{rule.__code__.co_firstlineno}"
            return Function(fn, engine, (fn if is_named else rule).__name__, location, module)
        pending += [part for part in parts if all(part is not seen for seen in pending)]
    return None


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def with_leaves(args: Any, kwargs: Any, leaves: Sequence[Any]) -> tuple[Any, Any]:
    """The arguments with other leaves. One whose leaves are all the same is the same object."""
    remaining = iter(leaves)

    def rebuilt(argument: Any) -> Any:
        old, structure = flatten(argument)
        new = [next(remaining) for _ in old]
        return argument if all(a is b for a, b in zip(old, new)) else unflatten(structure, new)

    return [rebuilt(a) for a in args], {name: rebuilt(a) for name, a in kwargs.items()}
