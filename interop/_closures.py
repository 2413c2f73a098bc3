"""Taking the arrays out of a pullback's closure, and putting others in their place.

An engine must see what a pullback keeps: torch to free it, to notice edits and to run its hooks,
and JAX because a traced value is only valid where the trace passes it.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from interop._arrays import Arrays
from interop._discovery import owner_name
from interop._primitive import Primitive
from interop._spec import Array
from interop._tangents import NotImplementedTangent, Thunk, ZeroTangent
from interop._trees import join, split

if TYPE_CHECKING:
    from interop._modes import Pullback
    from interop._rules import Rule

Builder = Callable[[Iterator[Array]], Any]

_INERT = (
    *(type(None), bool, int, str, bytes, slice, range, type(...), enum.Enum, np.dtype),
    *(ModuleType, np.ufunc, Primitive, Arrays),
    *(type(ZeroTangent), NotImplementedTangent),
)
_INERT_TYPES = frozenset(_INERT)
_NUMBERS = (float, complex, np.ndarray, np.generic)
_MAX_DEPTH = 24


class _OpaqueError(Exception):
    """Something in the closure may hold arrays that cannot be reached."""


class Lifted:
    """A residual without its arrays. `lift` makes one."""

    __slots__ = ("_builder", "_value", "has_numbers")

    def __init__(self, builder: Builder | None, value: Any, has_numbers: bool) -> None:
        self._builder, self._value = builder, None if builder else value
        self.has_numbers = has_numbers
        """Whether it also keeps floats or NumPy arrays, which may depend on the operands."""

    def restore(self, arrays: Iterable[Array]) -> Any:
        """A copy of the residual that holds `arrays`."""
        return self._value if self._builder is None else self._builder(iter(arrays))


class _LiftedCells(Lifted):
    """A function with None for each cell that held an array."""

    __slots__ = ("_cells", "_code", "_scope")

    def __init__(self, code: CodeType, scope: dict[str, Any], cells: list[CellType | None]) -> None:
        self._code, self._scope, self._cells, self.has_numbers = code, scope, cells, False

    def restore(self, arrays: Iterable[Array]) -> Any:
        fresh, cells = map(CellType, arrays), []
        for cell in self._cells:
            cells.append(next(fresh) if cell is None else cell)
        return FunctionType(self._code, self._scope, None, None, tuple(cells))


def lift(
    pullback: Pullback, residual: Any, takes: Callable[[Any], bool], inert: tuple[type, ...] = ()
) -> tuple[Lifted, list[Array]] | None:
    """The residual without the arrays that `takes` accepts, and those arrays; None if opaque.

    `inert` lists the engine's types that hold no arrays, such as its dtypes.
    """
    lifted, arrays = lift_cells(pullback.rule, residual, takes)
    if lifted is not None:
        return lifted, arrays
    walk = Walk(pullback, takes, inert)
    try:
        builder = walk.visit(residual, 0)
    except _OpaqueError:
        return None
    return Lifted(builder, residual, walk.has_numbers), walk.arrays


def lift_cells(
    rule: Rule | None, residual: Any, takes: Callable[[Any], bool]
) -> tuple[Lifted | None, list[Array]]:
    """`lift` with no walk, for the usual pullback, whose variables are arrays. None for another."""
    if type(residual) is not FunctionType or residual.__defaults__ or residual.__kwdefaults__:
        return None, []
    cells: list[CellType | None] = []
    arrays, outer = [], rule.enclosing if rule else ()
    for cell in residual.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:
            return None, []
        if type(value) in _INERT_TYPES or (outer and id(cell) in map(id, outer)):
            cells.append(cell)
        elif takes(value):
            cells.append(None)
            arrays.append(value)
        elif type(value) is tuple and _INERT_TYPES.issuperset(map(type, value)):
            cells.append(cell)
        else:
            return None, []
    return _LiftedCells(residual.__code__, residual.__globals__, cells), arrays


class Walk:
    """Builds functions that copy whatever holds a taken array. All else keeps its identity."""

    __slots__ = ("arrays", "has_numbers", "inert", "outer", "path", "pullback", "takes")

    def __init__(
        self, pullback: Pullback | None, takes: Callable[[Any], bool], inert: tuple[type, ...]
    ) -> None:
        self.pullback, self.takes, self.inert = pullback, takes, inert
        self.arrays: list[Array] = []
        self.path: list[int] = []
        self.has_numbers = False
        rule = pullback and pullback.rule
        self.outer = rule.enclosing if rule else ()

    def visit(self, value: Any, depth: int) -> Builder | None:
        kind = type(value)
        if kind in _INERT_TYPES:
            return None
        if self.takes(value):
            self.arrays.append(value)
            return next
        if isinstance(value, Lifted):
            return None
        if isinstance(value, _INERT + self.inert) or owner_name(kind) or self._is_static(value):
            return None
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType | type | None):
            return None
        if isinstance(value, type) and not _may_be_the_rules(value):
            return None
        if isinstance(value, _NUMBERS):
            self.has_numbers = True
            return None
        # A function that calls itself leads back to itself.
        closed = depth > _MAX_DEPTH or id(value) in self.path
        parts = None if closed or kind is FunctionType else _parts(value, self.pullback is not None)
        if closed or (parts is None and kind is not FunctionType):
            return self._opaque()
        self.path.append(id(value))
        builder = self._composite(*parts, depth) if parts else self._function(value, depth)
        self.path.pop()
        return builder

    def _opaque(self) -> Builder | None:
        raise _OpaqueError

    def _scope(self, fn: FunctionType, depth: int) -> Builder | None:
        """A rule computes no globals."""
        return None

    def _is_static(self, value: Any) -> bool:
        """A static argument was there before the rule ran, so holds nothing that it computed."""
        if self.pullback is None:
            return False
        return any(value is static for static in self.pullback.call.statics())

    def _composite(
        self, make: Callable[[list[Any]], Any], children: Sequence[Any], depth: int
    ) -> Builder | None:
        builders = [self.visit(child, depth + 1) for child in children]
        if not any(builders):
            return None
        parts = [(b, None if b else child) for b, child in zip(builders, children)]
        return lambda arrays: make([b(arrays) if b else child for b, child in parts])

    def _cell(self, fn: FunctionType, index: int, cell: CellType) -> CellType:
        """The cell that a copy of `fn` gets for a variable that holds no array."""
        return cell

    def _function(self, fn: FunctionType, depth: int) -> Builder | None:
        parts: list[tuple[Builder | None, CellType | None]] = []
        changed = False
        for index, cell in enumerate(fn.__closure__ or ()):
            builder = None
            # The variables of the rule's own enclosing scope were there before it ran.
            if not self.outer or id(cell) not in map(id, self.outer):
                try:
                    contents = cell.cell_contents
                except ValueError:  # Not assigned on the path that the rule took.
                    parts.append((None, cell))
                    continue
                builder = self.visit(contents, depth + 1)
            kept = None if builder else self._cell(fn, index, cell)
            changed = changed or kept is not cell
            parts.append((builder, kept))
        defaults: Any = fn.__defaults__, fn.__kwdefaults__
        build_defaults = self.visit(defaults, depth + 1) if defaults[0] or defaults[1] else None
        build_scope = self._scope(fn, depth)
        if not (changed or build_defaults or build_scope):
            return None
        code, scope, defaults = fn.__code__, fn.__globals__, None if build_defaults else defaults

        def build(arrays: Iterator[Array]) -> FunctionType:
            cells: Any = tuple([CellType(b(arrays)) if b else cell for b, cell in parts])
            positional, keyword = build_defaults(arrays) if build_defaults else defaults
            names = build_scope(arrays) if build_scope else scope
            result = FunctionType(code, names, None, positional, cells)
            result.__kwdefaults__ = keyword
            return result

        return build


def _parts(value: Any, strict: bool) -> tuple[Callable[[list[Any]], Any], Sequence[Any]] | None:
    """How to make a value like this one from its parts, and those parts; None if unknown."""
    kind: Any = type(value)
    if kind is Thunk:
        if value.fn is None:
            return (lambda parts: Thunk(lambda: parts[0])), [value.value]
        return (lambda parts: Thunk(parts[0])), [value.fn]
    if kind is functools.partial:
        return (lambda p: kind(p[0], *p[1], **p[2])), [value.func, value.args, value.keywords]
    if kind is MethodType:
        return (lambda parts: MethodType(*parts)), [value.__func__, value.__self__]
    if (opened := split(value)) is not None:
        return functools.partial(join, opened[0]), opened[1]
    if not _is_ordinary(value) or (strict and _may_be_the_rules(kind)):
        return None
    return functools.partial(_build_instance, kind), [vars(value)]


def _is_plain_class(kind: Any) -> bool:
    """Whether all that its instances hold is in their attributes."""
    if kind is object or (kind.__new__ is not object.__new__ and kind is not SimpleNamespace):
        return False
    return not (issubclass(kind, _INERT) or owner_name(kind))


def _is_ordinary(value: Any) -> bool:
    """Whether all that an object holds is in its `__dict__`."""
    slotted = any(getattr(base, "__slots__", ()) for base in type(value).__mro__)
    return _is_plain_class(type(value)) and not slotted and hasattr(value, "__dict__")


def is_mutable(value: Any) -> bool:
    """Whether `value` can be edited, and also copied without harm."""
    kind = type(value)
    if kind is np.ndarray:
        # A read-only view changes with the array that it views.
        return value.flags.writeable or (type(value.base) is np.ndarray and is_mutable(value.base))
    if issubclass(kind, dict | list | set | deque):
        return True
    return (
        _is_plain_class(kind)
        and not hasattr(kind, "__del__")
        and not issubclass(kind, Lifted | Thunk)
    )


def _may_be_the_rules(kind: type) -> bool:
    """The methods of a class that a rule defines can hold anything that the rule computed."""
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    return "<locals>" in kind.__qualname__ and not is_record


def _build_instance(kind: Any, parts: list[Any]) -> Any:
    instance = kind.__new__(kind)
    instance.__dict__.update(parts[0])
    return instance
