"""Static arguments as they were at the call.

A pullback, or host code in a traced function, runs later, when a loop may have changed what it
reads. Code gets the caller's own objects for as long as they are unchanged, since they are matched
by identity, and after that copies that hold the old contents.
"""

from __future__ import annotations

import copy
import operator
from collections import deque
from types import FunctionType
from typing import Any

import numpy as np

from interop._captured import lift_captured
from interop._closures import build_instance, is_mutable

MAX_OBJECTS = 256
MAX_BYTES = 2**20
"""Of an array within a static object, which is copied at every call."""

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes, type, slice})


def are_constant(statics: Any) -> bool:
    """A quick test for the usual case: numbers, text and tuples of them."""
    for value in statics:
        kind = type(value)
        if kind not in _CONSTANTS and not (kind is tuple and are_constant(value)):
            return False
    return True


def as_it_is_now(static: Any) -> Any:
    """An array, or a local function with its variables, whose identity means nothing."""
    if type(static) is np.ndarray and static.flags.writeable:
        return static.copy()
    if type(static) is FunctionType and "<" in static.__qualname__:  # A lambda, or a local one.
        fixed = lift_captured(static, lambda value: False)[0].restore([])
        fixed.__dict__, fixed.__qualname__ = static.__dict__, static.__qualname__
        return fixed
    return static


class Snapshot:
    """What the containers, arrays and ordinary objects within some values hold, nearest first."""

    def __init__(self, statics: tuple[Any, ...]) -> None:
        self._held: dict[int, tuple[Any, Any]] = {}
        pending = deque(_mutables_in([v for v in statics if type(v) is not np.ndarray]))
        while pending and len(self._held) < MAX_OBJECTS:
            value = pending.popleft()
            if id(value) not in self._held:
                contents = _contents(value)
                self._held[id(value)] = value, contents
                pending += _mutables_in(_children(contents))

    def __bool__(self) -> bool:
        return bool(self._held)

    def is_stale(self) -> bool:
        return not all(_still_holds(*pair) for pair in self._held.values())

    def restored(self, value: Any) -> Any:
        """`value`, with a copy in place of each object within it that has changed."""
        return self._restored(value, {})

    def _restored(self, value: Any, done: dict[int, Any]) -> Any:
        lifted, found = lift_captured(value, lambda part: id(part) in self._held)
        before = [self._as_it_was(part, done) for part in found]
        return value if _identical(found, before) else lifted.restore(before)

    def _as_it_was(self, value: Any, done: dict[int, Any]) -> Any:
        if id(value) not in done:
            done[id(value)] = value  # An object may lead back to itself.
            contents = self._held[id(value)][1]
            children = before = _children(contents)
            if _mutables_in(children):
                before = [self._restored(child, done) for child in children]
            if not (_still_holds(value, contents) and _identical(children, before)):
                done[id(value)] = _rebuilt(value, contents, before)
        return done[id(value)]


def _mutables_in(values: list[Any]) -> list[Any]:
    if len(values) > MAX_OBJECTS or are_constant(values):
        return []
    found = lift_captured(tuple(values), lambda value: _is_watched(value) or _is_long(value))[1]
    return [value for value in found if type(value) is not tuple]


def _is_long(value: Any) -> bool:
    return type(value) is tuple and len(value) > MAX_OBJECTS


def _is_watched(value: Any) -> bool:
    return is_mutable(value) and not (type(value) is np.ndarray and value.nbytes > MAX_BYTES)


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    plain = next((kind for kind in (dict, list, set) if isinstance(value, kind)), None)
    return vars(value).copy() if plain is None else plain(value)


def _children(contents: Any) -> list[Any]:
    if type(contents) is dict:
        return list(contents.values())
    return contents if type(contents) is list else []


def _identical(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def _still_holds(value: Any, contents: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape == contents.shape and value.tobytes() == contents.tobytes())
    if type(contents) is not dict:
        return _identical(value, contents) if type(contents) is list else bool(value == contents)
    now = value if isinstance(value, dict) else vars(value)
    return _identical(now, contents) and _identical(now.values(), contents.values())


def _rebuilt(value: Any, contents: Any, children: list[Any]) -> Any:
    if isinstance(value, np.ndarray | set):
        return contents.copy()
    if isinstance(value, list):
        return type(value)(children)
    if not isinstance(value, dict):
        return build_instance(type(value), [dict(zip(contents, children))])
    result = copy.copy(value)  # It may have more than its items, as a defaultdict has.
    result.clear()
    result.update(dict(zip(contents, children)))
    return result
