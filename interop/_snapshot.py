"""The contents of mutable objects at one moment, from which old copies of them can be made."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from interop._captured import lift_captured
from interop._closures import is_mutable
from interop._discovery import loaded, owner_name
from interop._errors import RuleError

MAX_OBJECTS = 256
MAX_BYTES = 2**20
"""Of an array within a static object, which is copied at every call."""


class Snapshot:
    """What the containers, arrays and plain objects within some values hold, nearest first."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._held: dict[int, _Held] = {}
        self._holders: dict[int, list[int]] = defaultdict(list)
        pending = deque(_mutables_in(list(values)))
        while pending and len(self._held) < MAX_OBJECTS:
            value = pending.popleft()
            if id(value) not in self._held:
                held = self._held[id(value)] = _hold(value)
                for part in _mutables_in(held.parts()):
                    self._holders[id(part)].append(id(value))
                    pending.append(part)

    def __bool__(self) -> bool:
        return bool(self._held)

    def is_stale(self) -> bool:
        return any(held.has_changed() for held in self._held.values())

    def restored(self, value: Any) -> Any:
        """`value`, with a copy in place of each object that has changed, or that leads to one."""
        changed = [key for key, held in self._held.items() if held.has_changed()]
        arrays = [held for key in changed if type(held := self._held[key]) is _HeldArray]
        copies = {}
        for key in changed:  # All are made before any is filled, since they may form a cycle.
            if key not in copies:
                copies[key] = self._held[key].blank()
                changed += self._holders[key]

        def old(part: Any) -> Any:
            if id(part) in copies or type(part) is not np.ndarray:
                return copies.get(id(part))
            viewed = (held for held in arrays if np.may_share_memory(part, held.value))
            return next((held.old_view(part) for held in viewed), None)

        def replaced(whole: Any) -> Any:
            lifted, found = lift_captured(whole, lambda part: old(part) is not None)
            return lifted.restore(list(map(old, found))) if found else whole

        for key, copy in copies.items():
            self._held[key].fill(copy, replaced)
        return replaced(value)


def _mutables_in(values: list[Any]) -> list[Any]:
    if len(values) > MAX_OBJECTS:
        return []
    found = lift_captured(tuple(values), _ends_the_walk)[1]
    return [value for value in found if type(value) is not tuple]


def _ends_the_walk(value: Any) -> bool:
    if type(value) is tuple:
        return len(value) > MAX_OBJECTS
    if type(value) is np.ndarray:
        return is_mutable(value) and value.nbytes <= MAX_BYTES
    if (owner := owner_name(type(value))) is not None:
        return loaded[owner].edits(value) is not None and value.nbytes <= MAX_BYTES
    return is_mutable(value)


def _hold(value: Any) -> _Held:
    if type(value) is np.ndarray:
        return _HeldArray(value)
    return _HeldEngineArray(value) if owner_name(type(value)) else _HeldObject(value)


class _Held:
    """One object, and what it held."""

    value: Any
    contents: Any

    def has_changed(self) -> bool:
        raise NotImplementedError

    def parts(self) -> list[Any]:
        return []

    def blank(self) -> Any:
        """A copy, which is complete once `fill` has given it its parts."""
        return self.contents

    def fill(self, copy: Any, replaced: Callable[[Any], Any]) -> None:
        pass


class _HeldArray(_Held):
    def __init__(self, value: Any) -> None:
        self.value, self.contents = value, value.copy("K")

    def has_changed(self) -> bool:
        now, old = self.value, self.contents
        return bool(now.shape != old.shape or now.tobytes() != old.tobytes())

    def old_view(self, view: Any) -> Any:
        """The same view of the old contents."""
        (start, stop), (low, high) = byte_bounds(self.value), byte_bounds(view)
        if self.value.strides != self.contents.strides or low < start or high > stop:
            raise RuleError(
                f"an array of shape {self.value.shape} within a static argument was edited after "
                "the call, and a pullback keeps a view of it: edit a copy instead"
            )
        memory, offset = self.contents.ravel("K"), view.ctypes.data - start
        return np.ndarray(view.shape, view.dtype, memory, offset, view.strides)


class _HeldEngineArray(_Held):
    def __init__(self, value: Any) -> None:
        self.engine = engine = loaded[str(owner_name(type(value)))]
        self.value, self.edits = value, engine.edits(value)
        self.contents = engine.xp.asarray(value, copy=True)

    def has_changed(self) -> bool:
        return self.engine.edits(self.value) != self.edits


class _HeldObject(_Held):
    """Its items if it is a container, and its attributes. None of its own methods is called."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.base: Any = next(
            (b for b in (OrderedDict, dict, list, deque, set) if isinstance(value, b)), None
        )
        self.contents = self._read()

    def _read(self) -> tuple[list[Any], list[Any], dict[str, Any], dict[str, Any]]:
        """Its keys, its items, and the attributes in its `__dict__` and in its slots."""
        value, base = self.value, self.base
        keys = list(base.__iter__(value)) if base in (OrderedDict, dict, set) else []
        items = list(base.__iter__(value)) if base in (list, deque) else []
        if isinstance(value, dict):
            items = list(base.values(value))
        state: Any = None if type(value) is base else object.__getstate__(value)
        attributes, slots = state if type(state) is tuple else (state, None)
        return keys, items, dict(attributes or {}), slots or {}

    def has_changed(self) -> bool:
        return not all(map(_identical, _rows(self._read()), _rows(self.contents)))

    def parts(self) -> list[Any]:
        _, items, attributes, slots = self.contents
        return [*items, *attributes.values(), *slots.values()]

    def blank(self) -> Any:
        kind: Any = type(self.value)
        return (self.base or kind).__new__(kind)

    def fill(self, copy: Any, replaced: Callable[[Any], Any]) -> None:
        value, base, (keys, items, attributes, slots) = self.value, self.base, self.contents
        if isinstance(value, defaultdict):
            slots = {"default_factory": value.default_factory, **slots}
        if base is set:
            set.update(copy, keys)
        elif base is deque:
            deque.__init__(copy, map(replaced, items), value.maxlen)
        elif base is list:
            list.extend(copy, map(replaced, items))
        else:
            for key, item in zip(keys, items):
                base.__setitem__(copy, key, replaced(item))
        if attributes and vars(value) is value:  # A dict whose keys are its attributes.
            object.__setattr__(copy, "__dict__", copy)
        elif attributes:
            vars(copy).update({name: replaced(part) for name, part in attributes.items()})
        for name, part in slots.items():
            object.__setattr__(copy, name, replaced(part))


def _rows(contents: tuple[Any, ...]) -> tuple[Collection[Any], ...]:
    keys, items, attributes, slots = contents
    return keys, items, attributes, attributes.values(), slots, slots.values()


def _identical(these: Collection[Any], those: Collection[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))
