"""The state of code that is traced once and runs many times."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from interop._base.errors import RuleError
from interop._state import arrays
from interop._state.graph import Change, Node
from interop._state.hidden import Hidden
from interop._state.snapshot import Snapshot, on_copies

T = TypeVar("T")


class _Written(set[Any]):
    """The entries of one object that compiled code has been seen to write."""


_written: weakref.WeakValueDictionary[int, _Written] = weakref.WeakValueDictionary()


class CompiledSnapshot(Snapshot):
    """What host code writes itself, as a simulator does its state, is no edit, and stays for the
    next run to see.

    Args:
        baked: The entries that array code has read, and a program now holds.
        is_guarded: Whether an edit only makes the engine compile again, unless a backward pass is
            waiting. It then costs little to take a solver's own writes for one.
    """

    def __init__(
        self,
        values: Sequence[Any],
        homes: Sequence[str],
        baked: Mapping[Change, str] = {},
        is_guarded: bool = False,
    ) -> None:
        super().__init__(values, homes)
        self._hidden = self._watch_hidden_state(lambda change: is_guarded or change in baked)
        self._hidden_edits: set[Change] = set()
        keys = [*(id(node.value) for node in self._editable), *self._arrays]
        self._written = {key: _written.setdefault(key, _Written()) for key in keys}
        self._baked = {change: name for change, name in baked.items() if change[0] in self._written}
        self._has_run = False
        self.is_of_copies = on_copies.get()
        """If so it holds old state, beside objects that calls on the new state write to."""

    def _watch_hidden_state(self, is_lasting: Callable[[Change], bool]) -> Hidden | None:
        hidden = Hidden(self.values, self.homes, is_lasting) if self.may_hide_state else None
        if hidden is None or hidden.is_empty:
            return None
        hidden.begin_tracing()
        return hidden

    def edits(self) -> set[Change]:
        changes = self.changes()
        return changes and {
            (key, entry) for key, entry in changes if entry not in self._written[key]
        }

    def _memos(self, reused: set[int]) -> set[int]:
        """Arrays too, unless compiled code may point into them."""
        buffers = set() if self.may_hide_state else reused & self._arrays.keys()
        return super()._memos(reused) | buffers

    def has_edits(self) -> bool:
        """Of any kind, also those that cannot be undone in a copy."""
        return bool(self.edits() or (self._hidden and self._hidden.edits()))

    def end_tracing(self, name: str) -> None:
        """For an engine that goes straight on to differentiate or compile what it has traced."""
        if self._hidden:
            self._hidden.end_tracing()
            if self._hidden.edits():
                raise _cannot_put_back(name)

    def before_run(self, name: str, reached: Sequence[Any] | None = None) -> set[Change]:
        """The edits that copies can undo. Any other is refused, if `reached` code can see it."""
        if self._hidden:
            self._hidden_edits = self._hidden.before_run()
            keys = [key for key, _ in self._hidden_edits]
            if keys and (reached is None or Hidden(reached, self.homes).holds_any(keys)):
                raise _cannot_put_back(name)
        return self.edits()

    def run(
        self,
        name: str,
        fn: Callable[[Any], T],
        value: Any,
        if_alike: Callable[[T, T], T] | None = None,
    ) -> T:
        """`fn` of `value`, on the state that it was traced with or has itself written.

        Beside an edit its writes are dropped, so the next run must not need them. If it may,
        `if_alike` is given two results in a row, and returns one.
        """
        edits = self.before_run(name)
        try:
            if not edits:
                return fn(value)
            usage = self._usage(self.values)
            if if_alike is not None and usage.carries_state:
                if usage.cannot_read(edits):
                    return fn(value)
                fn = functools.partial(_twice, fn, if_alike)
            # What another call has written since may be a cache of the new state.
            return self.run_restored(fn, value, self.changes())[0]
        finally:
            self.note_writes(edits)

    @property
    def may_be_written(self) -> bool:
        """False once host code has run, and has written nothing that could be hidden or seen."""
        return self.may_hide_state or not self._has_run or any(self._written.values())

    def note_writes(self, before: set[Change]) -> None:
        """Once users' code has run: whatever differs besides the edits `before`, it has written."""
        for key, entry in self.edits() - before:
            self._written[key].add(entry)
        self._has_run = True
        if self._hidden:
            self._hidden.after_run(self._hidden_edits)
        for (key, entry), name in self._baked.items():
            if entry in self._written[key]:
                what = repr(name.lstrip(".")) if name else "a static argument"
                raise RuleError(
                    "array code, or a primitive that it calls, reads state that changed after it "
                    f"was compiled or mapped: host code writes {what}. Write the rule with "
                    "host=True, or return that as another output."
                )

    def keep_writes(self) -> None:
        """After a run with no edits: what is put back from now on is what that run has left."""
        contents: Any
        for at, (value, contents) in enumerate(self._editable):
            if self._written[id(value)]:
                self._editable[at] = self.nodes[id(value)] = Node(value, contents.again(value))
        for key, saved in self._arrays.items():
            if self._written[key]:
                self._arrays[key] = arrays.save(saved.array) or saved


def _twice(fn: Callable[[Any], T], if_alike: Callable[[T, T], T], value: Any) -> T:
    return if_alike(fn(value), fn(value))


def _cannot_put_back(name: str) -> RuleError:
    return RuleError(
        f"{name} is random, or reads state that changed after the call was traced, in a compiled "
        "object or another package, where it cannot be put back. Pass what changes as an array "
        "argument, or trace the function again."
    )
