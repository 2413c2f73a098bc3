"""Edits to the state that no copy can stand for: compiled objects, and other packages' settings.

Eager code is run again and held to its first result. A compiled program has no first result, so it
must see such an edit, and refuse.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from inspect import ismodule, isroutine
from types import FunctionType
from typing import Any

import numpy as np

from interop._state import arrays
from interop._state.contents import (
    ABSENT,
    Contents,
    Editable,
    Globals,
    Instance,
    Kind,
    has_attributes,
)
from interop._state.exterior import Compiled, Exterior
from interop._state.graph import Change, Node
from interop._state.origins import is_compiled_module, is_stateless, origin_of
from interop._state.references import Cached
from interop._state.usage import Usage
from interop._state.writes import SETTINGS, changed_keys

_idle: weakref.WeakSet[Hidden] = weakref.WeakSet()
"""Those that were read after host code last ran."""
_lock = threading.RLock()
"""A program runs jobs at once, and none may begin to write while another is still comparing."""


def before_host_code() -> None:
    """Any host code may use a compiled object as scratch memory, and that is no edit."""
    if _idle:
        with _lock:
            for hidden in list(_idle):
                hidden.before_run()


class Hidden:
    """What code reads beyond the ends of a snapshot of `values`."""

    def __init__(self, values: Sequence[Any], homes: Sequence[str]) -> None:
        ends = _ends(Usage(values, [], *homes, whole=True))
        usage, near = (_Beyond(ends, [], *homes, *more, whole=True) for more in (["*"], []))
        self._near = {*near.nodes, *map(id, near.arrays)}
        """What is watched after the first run too. Another package has too much for every run."""
        self._unwritten = usage.names.read - usage.names.stored
        self._names = usage.entries()
        self._nodes: dict[int, Any] = {
            key: node for key, node in usage.nodes.items() if self._may_hold_settings(node)
        }
        pointed_at = {
            id(part)
            for _, contents in usage.nodes.values()
            if type(contents) is Exterior
            for part in contents.parts[: contents.needs]
        }
        read = [x for x in usage.arrays if id(x) in pointed_at or self._is_read(id(x), None)]
        self._arrays = {id(x): saved for x in read if (saved := arrays.save(x))}
        self._own: set[Change] = set()
        """What its own runs have been seen to write."""
        self._before: dict[Change, bool] | None = None
        """Once host code has run since the reading: what had changed, and whether by an edit."""
        with _lock:
            _idle.add(self)

    @property
    def is_empty(self) -> bool:
        return not (self._nodes or self._arrays)

    def holds_any(self, changes: set[Change]) -> bool:
        return any(key in self._nodes or key in self._arrays for key, _ in changes)

    def edits(self) -> set[Change]:
        return {change for change, is_edit in self._judged().items() if is_edit}

    def before_run(self) -> set[Change]:
        """The edits so far. From now on only a plain setting can be told from a write."""
        with _lock:
            self._before = self._judged()
            _idle.discard(self)
            return {change for change, is_edit in self._before.items() if is_edit}

    def after_run(self) -> None:
        before = self._before or {}
        is_edited = any(before.values())
        if not is_edited:
            self._nodes = {key: x for key, x in self._nodes.items() if key in self._near}
            self._arrays = {key: x for key, x in self._arrays.items() if key in self._near}
        self._own |= {change for change, _ in self._changes()} - before.keys()
        if not is_edited:
            self._read_again({key for key, _ in before})

    def _read_again(self, keys: set[int]) -> None:
        """These have changed by what other host code has written."""
        for key in keys & self._nodes.keys():
            value, contents = self._nodes[key]
            self._nodes[key] = Node(value, contents.again(value))
        for key in keys & self._arrays.keys():
            self._arrays[key] = arrays.save(self._arrays[key].array) or self._arrays[key]
        with _lock:
            self._before = None
            _idle.add(self)

    def _judged(self) -> dict[Change, bool]:
        before = self._before
        return {
            change: is_setting or before is None or before.get(change, False)
            for change, is_setting in self._changes()
        }

    def _changes(self) -> Iterator[tuple[Change, bool]]:
        """Each with whether it is to a plain setting, which only an assignment can change."""
        for key, (value, then) in self._nodes.items():
            if then.is_current(value):
                continue
            now = then.again(value)
            for entry in changed_keys(then, now):
                is_own = (key, entry) in self._own or _is_memo(value, entry)
                if self._is_read(key, entry) and not is_own:
                    both = (each.entries().get(entry, ABSENT) for each in (then, now))
                    yield (key, entry), all(type(part) in SETTINGS for part in both)
        for key, saved in self._arrays.items():
            if (key, None) not in self._own and saved.has_changed():
                yield (key, None), False

    def _is_read(self, key: int, entry: Any) -> bool:
        text = entry[0] if type(entry) is tuple else entry
        name = self._names.get((key, entry), f".{text}" if type(text) is str else None)
        return type(entry) is Compiled or name in self._unwritten

    def _may_hold_settings(self, node: Node) -> bool:
        """Most classes and modules hold only code, and are not worth a test at each run."""
        value, contents = node
        if not isinstance(contents, Editable) or type(contents) is Cached:
            return False
        return isinstance(contents, Exterior | Instance) or any(
            self._is_read(id(value), entry) and not (callable(part) or ismodule(part))
            for entry, part in contents.entries().items()
        )


def _is_memo(value: Any, entry: Any) -> bool:
    return type(entry) is str and isinstance(getattr(type(value), entry, None), cached_property)


def _ends(usage: Usage) -> list[Any]:
    """Where its walk has ended, and what a copy of its functions would still find."""
    ends, opaque = usage.ends, set(map(id, usage.opaque_objects))
    texts = {name[1:] for name in usage.names.read}
    for fn, _ in usage.nodes.values():
        if type(fn) is FunctionType and id(fn.__code__) in opaque:
            ends.append(Globals(fn.__globals__, frozenset(texts & fn.__globals__.keys())))
            cells = zip(fn.__code__.co_freevars, fn.__closure__ or ())
            ends += [cell for name, cell in cells if name == "__class__"]
    return ends


class _Beyond(Usage):
    def _note(self, value: Any, kind: Kind) -> Contents | None:
        contents = super()._note(value, kind)
        return Exterior(value) if contents is None and _may_show_state(value, kind) else contents

    def _add(self, node: Node) -> None:
        super()._add(Node(os.environ, Exterior(os.environ)) if node.value is os.environ else node)


def _may_show_state(value: Any, kind: Kind) -> bool:
    if kind is Kind.ARRAY:
        return has_attributes(value) or (isinstance(value, np.ndarray) and value.dtype.hasobject)
    if kind is Kind.COMPILED or (kind is Kind.MODULE and is_compiled_module(vars(value))):
        is_function = isroutine(value) or hasattr(type(value), "argtypes")  # The latter in ctypes.
        return not (is_function or is_stateless(origin_of(value, is_compiled=True)))
    return kind is Kind.OPAQUE
