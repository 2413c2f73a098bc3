"""A function argument together with the arrays that it has captured."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from interop._arguments import Held
from interop._closures import Builder, Lifted, Walk, is_mutable
from interop._discovery import owner_name
from interop._spec import Array


@dataclass(frozen=True, eq=False)
class Closure:
    """A function as a tree, whose leaves are the arrays that it uses without being passed them."""

    code: Lifted
    captured: list[Array]
    objects: Held
    """What else it has captured that can be edited, with None in the place of each array. As a
    static argument, this is watched for edits."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arrays = iter(self.captured)
        parts = [next(arrays) if value is None else value for value in self.objects.value]
        return self.code.restore(parts)(*args, **kwargs)


def closure(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` as a callable tree of the engine's arrays that it has captured.

    Passed to a primitive, those arrays are then arguments like any other, and
    `rrule_via_ad(lambda fn, x: fn(x), fn, x)` gives the rule its entry for `fn`. They are found in
    closures, defaults, the globals of `fn`'s own module, partials and the attributes of ordinary
    objects, a torch module's parameters among them. The variables that `fn` reads are fixed
    at their present values, since a pullback may call it long after a loop has moved on.
    """
    if isinstance(fn, Closure):
        return fn
    closed = closure_over(fn, lambda value: owner_name(type(value)) is not None)
    return closed if closed.captured else closed.code.restore(closed.objects.value)


def closure_over(fn: Callable[..., Any], takes: Callable[[Any], bool]) -> Closure:
    """`fn` as a callable tree of those of its captured values that `takes` accepts."""
    walk = _ClosureWalk(takes)
    code = Lifted(walk.visit(fn, 0), fn, walk.has_numbers)
    objects = tuple(None if takes(value) else value for value in walk.arrays)
    return Closure(code, list(filter(takes, walk.arrays)), Held(objects))


def lift_captured(value: Any, takes: Callable[[Any], bool]) -> tuple[Lifted, list[Array]]:
    """Functions without the arrays that they have captured, and those arrays.

    What cannot be opened is left as it is.
    """
    walk = _CapturedWalk(takes)
    return Lifted(walk.visit(value, 0), value, walk.has_numbers), walk.arrays


class _CapturedWalk(Walk):
    """The walk through a user's function, which may lead anywhere in their program."""

    __slots__ = ("barren", "home")

    def __init__(self, takes: Callable[[Any], bool]) -> None:
        super().__init__(None, takes, ())
        self.barren: dict[int, Any] = {}
        self.home: dict[str, Any] | None = None

    def visit(self, value: Any, depth: int) -> Builder | None:
        if id(value) in self.barren:
            return None
        if self.home is None and type(value) is FunctionType:
            self.home = value.__globals__
        found = len(self.arrays)
        builder = super().visit(value, depth)
        if len(self.arrays) == found and type(value) not in _FUNCTIONS:
            builder = None  # An object keeps its identity, and so its state.
        if builder is None and id(value) not in self.path:
            self.barren[id(value)] = value  # Held, so that its id is not reused.
        return builder

    def _took_arrays(self, since: int) -> bool:
        return any(map(self.takes, self.arrays[since:]))

    def _opaque(self) -> Builder | None:
        return None

    def _cell(self, fn: FunctionType, index: int, cell: CellType) -> CellType:
        assigned = fn.__code__.co_freevars[index] in _names(fn.__code__, "STORE_DEREF")
        return cell if assigned or fn.__globals__ is not self.home else CellType(cell.cell_contents)

    def _scope(self, fn: FunctionType, depth: int) -> Builder | None:
        """The globals that it reads, unless it is from another module than the first function."""
        if fn.__globals__ is not self.home:
            return None
        scope, found = dict(fn.__globals__), len(self.arrays)
        names = [name for name in _names(fn.__code__, "LOAD_GLOBAL") if name in scope]
        builders = {name: b for name in names if (b := self.visit(scope[name], depth + 1))}
        if not self._took_arrays(found) and (not names or _names(fn.__code__, "STORE_GLOBAL")):
            del self.arrays[found:]
            return None
        return lambda arrays: scope | {name: build(arrays) for name, build in builders.items()}


class _ClosureWalk(_CapturedWalk):
    """Also takes, whole, each mutable object that holds no array."""

    __slots__ = ()

    def visit(self, value: Any, depth: int) -> Builder | None:
        found = len(self.arrays)
        builder = super().visit(value, depth)
        if isinstance(value, (*_FUNCTIONS, tuple)) or self._took_arrays(found):
            return builder
        del self.arrays[found:]
        if id(value) not in self.path:
            self.barren[id(value)] = value
        if not is_mutable(value):
            return None
        self.arrays.append(value)
        return next


_FUNCTIONS = (FunctionType, MethodType, functools.partial)


@functools.lru_cache(1024)
def _names(code: CodeType, operation: str) -> tuple[str, ...]:
    """The variables on which `code`, or a function defined in it, does this operation."""

    def each(code: CodeType) -> Iterator[str]:
        yield from (i.argval for i in dis.get_instructions(code) if i.opname == operation)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from each(constant)

    return tuple(dict.fromkeys(each(code)))
