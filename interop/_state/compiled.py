"""The state of code that is traced once and runs many times."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from interop._base.errors import RuleError
from interop._state.contents import Cell
from interop._state.graph import Graph
from interop._state.origins import names_in
from interop._state.snapshot import Change, Snapshot, needs_no_watch

_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_CONST")


class _Written(set[Any]):
    """The entries of one object that compiled code has been seen to write."""


_written: weakref.WeakValueDictionary[int, _Written] = weakref.WeakValueDictionary()


class CompiledSnapshot(Snapshot):
    """What host code writes itself, as a simulator does its state, is no edit, and stays for the
    next run to see. `traced` is the array code among the values, which will not run again."""

    def __init__(self, values: Sequence[Any], homes: Sequence[str], traced: Sequence[Any]) -> None:
        super().__init__(values, homes)
        self._memory = {id(x): (x, old) for x in self.opaque_objects if (old := _bytes(x))}
        keys = [*(id(node.value) for node in self._editable), *self._arrays, *self._memory]
        self._written = {key: _written.setdefault(key, _Written()) for key in keys}
        self._baked = self._numbers_named_by(traced)
        self._has_run = False

    @staticmethod
    def misses_changes(traced: Sequence[Any], home: str) -> bool:
        """Whether array code could read something else at its next run, with no change to be seen.

        The host code that it calls reads its own state as it runs.
        """

        def stops(value: Any) -> bool:
            return needs_no_watch(value) or (hasattr(type(value), "rrule") and value.host)

        graph = Graph(traced, stops, code=True, homes=[home])
        return bool(graph.opaque_objects) or graph.is_random or graph.leaves_python

    def changes(self) -> set[Change]:
        found = super().changes()
        for key, (value, old) in self._memory.items():
            if _bytes(value) != old:
                found.add((key, None))
        return found

    def edits(self) -> set[Change]:
        changes = self.changes()
        return changes and {
            (key, entry) for key, entry in changes if entry not in self._written[key]
        }

    def can_undo(self, edits: set[Change]) -> bool:
        return not any(key in self._memory for key, _ in edits)

    @property
    def may_be_written(self) -> bool:
        """False once host code has run, and has written nothing that could be hidden or seen."""
        return self.may_hide_state or not self._has_run or any(self._written.values())

    def note_writes(self, before: set[Change]) -> None:
        """Once users' code has run: whatever differs besides the edits `before`, it has written."""
        for key, entry in self.edits() - before:
            self._written[key].add(entry)
        self._has_run = True
        for (key, entry), name in self._baked.items():
            if entry in self._written[key]:
                raise RuleError(
                    f"array code reads state that changed after it was compiled: host code writes "
                    f"'{name}'. Write the rule with host=True, or return that as another output."
                )

    def _numbers_named_by(self, traced: Sequence[Any]) -> dict[Change, str]:
        """The floats and arrays that `traced` looks up, and that a program holds as constants."""
        graph = Graph(traced, lambda value: hasattr(type(value), "rrule"), scopes=True)
        functions = [
            node.value for node in graph.nodes.values() if type(node.value) is FunctionType
        ]
        methods: dict[str, list[FunctionType]] = {}
        for node in self.nodes.values():
            if type(node.value) is FunctionType:
                methods.setdefault(node.value.__name__, []).append(node.value)
        names: set[Any] = set()
        variables: dict[int, str] = {}
        for fn in functions:
            loaded = names_in(fn.__code__, *_LOADS)
            names |= loaded
            variables.update(zip(map(id, fn.__closure__ or ()), fn.__code__.co_freevars))
            functions += [method for name in loaded for method in methods.pop(name, ())]
        found: dict[Change, str] = {}
        contents: Any
        for value, contents in self._editable:
            for entry, part in contents.entries().items():
                name = entry[0] if type(entry) is tuple else entry
                is_named = id(value) in variables if type(contents) is Cell else name in names
                if is_named and isinstance(name, str) and isinstance(part, _MAY_BE_NUMBERS):
                    found[id(value), entry] = name = variables.get(id(value), name)
                    if id(part) in self._arrays:
                        found[id(part), None] = name
        return found


def _bytes(value: Any) -> bytes | None:
    """The memory of a compiled object, if it shows it."""
    try:
        return memoryview(value).tobytes()
    except (TypeError, ValueError):
        return None


_MAY_BE_NUMBERS = (type(None), float, complex, np.inexact, np.ndarray)
