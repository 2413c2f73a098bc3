"""The state of code that is traced once and runs many times."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from interop._base.errors import RuleError
from interop._state.graph import Node
from interop._state.snapshot import Change, Snapshot


class _Written(set[Any]):
    """The entries of one object that compiled code has been seen to write."""


_written: weakref.WeakValueDictionary[int, _Written] = weakref.WeakValueDictionary()


class CompiledSnapshot(Snapshot):
    """What host code writes itself, as a simulator does its state, is no edit, and stays for the
    next run to see. `baked` are the entries that array code has read, and a program now holds."""

    def __init__(
        self, values: Sequence[Any], homes: Sequence[str], baked: Mapping[Change, str] = {}
    ) -> None:
        super().__init__(values, homes)
        self._memory = {id(x): (x, old) for x in self.opaque_objects if (old := _bytes(x))}
        keys = [*(id(node.value) for node in self._editable), *self._arrays, *self._memory]
        self._written = {key: _written.setdefault(key, _Written()) for key in keys}
        self._baked = {change: name for change, name in baked.items() if change[0] in self._written}
        self._has_run = False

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
                what = repr(name.lstrip(".")) if name else "a static argument"
                raise RuleError(
                    f"array code reads state that changed after it was compiled: host code writes "
                    f"{what}. Write the rule with host=True, or return that as another output."
                )

    def keep_writes(self) -> None:
        """After a run with no edits: what is put back from now on is what that run has left."""
        contents: Any
        for at, (value, contents) in enumerate(self._editable):
            if self._written[id(value)]:
                self._editable[at] = self.nodes[id(value)] = Node(value, contents.again(value))


def _bytes(value: Any) -> bytes | None:
    """The memory of a compiled object, if it shows it, or the settings that one thread has."""
    if isinstance(value, ContextVar | threading.local):
        held = [value.get(None)] if isinstance(value, ContextVar) else vars(value).values()
        return repr([part for part in held if isinstance(part, bool | float | str)]).encode()
    try:
        return memoryview(value).tobytes()
    except (TypeError, ValueError):
        return None
