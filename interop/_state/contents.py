"""What one object holds directly, and how to make another like it. Its own methods never run."""

from __future__ import annotations

import inspect
import operator
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple, Self

from interop._state.origins import (
    names_in,
)

ABSENT = object()


def are_identical(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class Contents:
    """The parts of an object that cannot be edited. `make` builds one from other parts."""

    parts: Sequence[Any]

    def __init__(self, make: Callable[..., Any], parts: Sequence[Any]) -> None:
        self.make, self.parts = make, parts
        self.needs = len(parts)
        """How many of the first parts `make` takes."""

    def holding(self, parts: Sequence[Any]) -> Self:
        """This reading with other parts."""
        other = object.__new__(type(self))
        other.__dict__ = {**self.__dict__, "parts": parts}
        return other


class Editable(Contents):
    """The parts of an object at one moment. `make` gives a blank, so that copies can form cycles.

    After the parts that `make` takes come the attributes called `names`, and then any items.
    """

    names: tuple[Any, ...]

    def again(self, value: Any) -> Self:
        """The same reading of `value`, as it is now."""
        return type(self)(value)  # type: ignore[call-arg]

    def is_current(self, value: Any) -> bool:
        now = self.again(value)
        return self.names == now.names and are_identical(self.parts, now.parts)

    def entries(self) -> dict[Any, Any]:
        """The parts that can be assigned, by the keys that `put` takes."""
        return dict(zip(self.names, self.parts[self.needs :]))

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        for name, part in zip(self.names, parts[self.needs :]):
            self.put(blank, name, part)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            delattr(value, key)
        else:
            setattr(value, key, part)


class Cell(Editable):
    """A variable of a closure."""

    def __init__(self, cell: CellType) -> None:
        self.make, self.needs = CellType, 0
        try:
            self.names, self.parts = ("cell_contents",), (cell.cell_contents,)
        except ValueError:  # Not assigned yet.
            self.names, self.parts = (), ()


class Scope(Editable):
    """Some of the globals of a module."""

    def __init__(self, namespace: dict[str, Any], names: Collection[str]) -> None:
        self.make, self.needs = namespace.copy, 0
        self.names = (*names,)
        self.parts = [namespace.get(name, ABSENT) for name in self.names]

    def is_current(self, value: Any) -> bool:
        for name, part in zip(self.names, self.parts):  # noqa: SIM110 (quicker, on every call)
            if value.get(name, ABSENT) is not part:
                return False
        return True

    def again(self, value: Any) -> Self:
        return type(self)(value, self.names)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            value.pop(key, None)
        else:
            value[key] = part


class Class(Editable):
    """A copy is a subclass, so that its instances still pass for the original's."""

    def __init__(self, kind: type) -> None:
        members: dict[str, Any] = {
            name: member
            for name, member in vars(kind).items()
            if not name.startswith(("__", "_abc_")) or type(member) is FunctionType
        }

        def make(*bases: type) -> type:
            copy = _subclass(kind, *bases)
            for name in vars(kind).keys() - known:  # Since added, and hiding what it inherited.
                for base in reversed(kind.__mro__[1:]):
                    if name in vars(base):
                        setattr(copy, name, vars(base)[name])
            return copy

        known = set(vars(kind))
        self.make, self.needs = make, len(kind.__bases__)
        self.names = tuple(members)
        self.parts = (*kind.__bases__, *members.values())


class TreeClass:
    """Stands for the class of a container in a tree, of which only the `Members` are state."""

    def __init__(self, kind: type) -> None:
        self.kind = kind


class Members(Editable):
    """Some attributes of a class, wherever it inherits them from."""

    def __init__(self, value: TreeClass, names: Collection[str]) -> None:
        kind = value.kind
        self.make, self.needs = lambda: TreeClass(_subclass(kind)), 0
        self.names = (*names,)
        self.parts = [inspect.getattr_static(kind, name, ABSENT) for name in self.names]

    def again(self, value: Any) -> Self:
        return type(self)(value, self.names)

    def put(self, value: Any, key: Any, part: Any) -> None:
        super().put(value.kind, key, part)


def _subclass(kind: type, *bases: type) -> type:
    copied = [base for base in bases if base not in kind.__bases__]
    # As the first base, this keeps the copy from its ancestors' hooks.
    quiet = type("Copy", (), {"__slots__": (), "__init_subclass__": lambda cls: None})
    body = {"__slots__": (), "__module__": kind.__module__}
    return types.new_class(
        kind.__name__, (quiet, kind, *copied), exec_body=lambda ns: ns.update(body)
    )


class Instance(Editable):
    """An object of a Python class. Its first part is that class."""

    base: Any = object

    def __init__(self, value: Any) -> None:
        state: Any = None if type(value) in CONTAINERS else object.__getstate__(value)
        attributes, slots = state if type(state) is tuple else (state or {}, {})
        if slots:  # A subclass may hide one behind a constant, or compute it anew each time.
            kind = type(value)
            slots = {k: v for k, v in slots.items() if inspect.ismemberdescriptor(getattr(kind, k))}
        if attributes and vars(value) is value:  # A dict whose keys are its attributes.
            attributes, slots = {}, {"__dict__": value}
        elif isinstance(value, defaultdict):
            slots = {"default_factory": value.default_factory, **slots}
        attributes = attributes or {}
        self.make, self.needs, self.slots = self.base.__new__, 1, tuple(slots)
        self.names = (*attributes, *slots)
        self.parts = (type(value), *attributes.values(), *slots.values(), *self.read_items(value))

    def read_items(self, value: Any) -> Sequence[Any]:
        return ()

    def items(self, parts: Sequence[Any]) -> Sequence[Any]:
        return parts[1 + len(self.names) :]

    def put(self, value: Any, key: Any, part: Any) -> None:
        if part is ABSENT:
            object.__delattr__(value, key)
        elif key in self.slots or not hasattr(value, "__dict__"):
            object.__setattr__(value, key, part)
        else:
            vars(value)[key] = part


class Namespace(Instance):
    base = SimpleNamespace


class Dict(Instance):
    """Its items are its keys and then its values. As an entry, a key is in a tuple of one."""

    base: Any = dict

    def read_items(self, value: Any) -> Sequence[Any]:
        return *self.base.keys(value), *self.base.values(value)

    @property
    def is_empty(self) -> bool:
        return not self.items(self.parts)

    def _pairs(self, parts: Sequence[Any]) -> dict[Any, Any]:
        items = self.items(parts)
        return {(key,): item for key, item in zip(items, items[len(items) // 2 :])}

    def entries(self) -> dict[Any, Any]:
        return super().entries() | self._pairs(self.parts)

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        super().fill(blank, parts)
        for (key,), item in self._pairs(parts).items():
            self.base.__setitem__(blank, key, item)

    def put(self, value: Any, key: Any, part: Any) -> None:
        if type(key) is not tuple:
            super().put(value, key, part)
        elif part is ABSENT:
            self.base.pop(value, key[0], None)
        else:
            self.base.__setitem__(value, key[0], part)


class Ordered(Dict):
    base = OrderedDict


class Items(tuple[Any, ...]):
    """All the items of a list, a deque or a set, as one entry."""


class List(Instance):
    base: Any = list

    def read_items(self, value: Any) -> Sequence[Any]:
        return tuple(self.base.__iter__(value))

    def entries(self) -> dict[Any, Any]:
        return super().entries() | {Items: Items(self.items(self.parts))}

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        super().fill(blank, parts)
        self.put(blank, Items, self.items(parts))

    def put(self, value: Any, key: Any, part: Any) -> None:
        if key is Items:
            self.put_items(value, part)
        else:
            super().put(value, key, part)

    def put_items(self, value: Any, items: Sequence[Any]) -> None:
        self.base.__init__(value, items)


class Set(List):
    base = set


class Deque(List):
    base = deque

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self.maxlen = value.maxlen

    def put_items(self, value: Any, items: Sequence[Any]) -> None:
        deque.__init__(value, items, self.maxlen)


CONTAINERS: dict[type, type[Instance]] = {
    dict: Dict,
    defaultdict: Dict,
    OrderedDict: Ordered,
    list: List,
    set: Set,
    deque: Deque,
}


class Globals(NamedTuple):
    """The globals that a function names; with no names, whichever any code may look up."""

    namespace: dict[str, Any]
    names: frozenset[str] | None


def globals_of(fn: FunctionType) -> Globals:
    return Globals(fn.__globals__, names_in(fn.__code__, "LOAD_GLOBAL", "STORE_GLOBAL"))


class Unread:
    """Holds a value where no walk will find it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Sealed(Unread):
    """The same for a pullback that holds arrays, which an engine must then keep whole."""

    __slots__ = ()

    def __call__(self, cotangent: Any) -> Any:
        return self.value(cotangent)
