"""The state that code reads, as it was when the code first ran.

A pullback, or host code in a compiled function, runs later, when a loop or another call may have
changed what it reads. It gets the caller's own objects for as long as they are unchanged, and
after that copies that hold the old contents.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from interop._base.errors import RuleError
from interop._state import arrays
from interop._state.arrays import SavedArray
from interop._state.contents import ABSENT, Contents, Editable, Globals, Instance
from interop._state.graph import Change, Graph, Node, needs_no_watch
from interop._state.references import Cached
from interop._state.templates import Template
from interop._state.usage import Usage
from interop._state.writes import Write, changed_keys, is_tracked

T = TypeVar("T")

on_copies = ContextVar("interop.on_copies", default=False)
"""Whether code is running on copies of old state."""


class Snapshot:
    """What some values, and the code among them, lead to. `homes` are modules of that code."""

    def __init__(self, values: Sequence[Any], homes: Sequence[str]) -> None:
        self.values, self._roots = values, set(map(id, values))
        graph = Graph(values, needs_no_watch, code=True, homes=homes)
        self.homes, self.nodes = homes, graph.nodes
        self._editable = [node for node in self.nodes.values() if isinstance(node[1], Editable)]
        self._arrays = {id(x): saved for x in graph.arrays if (saved := arrays.save(x))}
        self.has_numbers = graph.has_numbers or bool(graph.arrays)
        self.has_tracked_arrays = any(map(is_tracked, graph.arrays))
        self.opaque_objects, self.generators = graph.opaque_objects, graph.generators
        self.has_unread_code, self.is_random = graph.has_unread_code, graph.is_random
        self.is_partial = graph.is_partial
        self.has_opaque_object = bool(graph.opaque_objects) or any(
            isinstance(x, np.ndarray) and x.dtype.hasobject for x in graph.arrays
        )

    @property
    def may_hide_state(self) -> bool:
        """Whether it leads to memory that it cannot read, and that anything may change unseen."""
        return self.has_opaque_object or self.has_unread_code

    @property
    def can_change(self) -> bool:
        return bool(self._editable or self._arrays or self.may_hide_state)

    def holds(self, value: Any) -> bool:
        return id(value) in self.nodes or id(value) in self._roots

    def overlaps(self, array: Any) -> bool:
        watched = (saved.array for saved in self._arrays.values())
        return any(isinstance(x, np.ndarray) and np.may_share_memory(x, array) for x in watched)

    def changes(self) -> set[Change]:
        found: set[Change] = set()
        contents: Any
        for value, contents in self._editable:
            if not contents.is_current(value):
                now = contents.again(value)
                keys = changed_keys(contents, now)
                if not keys and list(contents.entries()) != list(now.entries()):
                    keys = [None]  # Only their order.
                found.update((id(value), key) for key in keys)
        for key, saved in self._arrays.items():
            if saved.has_changed():
                found.add((key, None))
        return found

    def edits(self) -> set[Change]:
        """The changes that code must not see when it runs again."""
        return self.changes()

    def run_restored(
        self, fn: Callable[[Any], T], value: Any, changes: set[Change]
    ) -> tuple[T, bool]:
        """`fn` of `value`, with a copy for each object that has one of `changes` or leads to one.

        Also whether anything is lost that it wrote. If it only counts or logs, nothing is.
        """
        before, stale = self.changes(), {key for key, _ in changes}
        while True:
            result, written, has_written_arrays = self._run_on_copies(fn, value, stale)
            # What it computes from the old state, such as a cached factor, is wrong beside the new.
            # But compiled code may point into an array, which must then stay the caller's own.
            leaked = self.changes() - before
            if self.may_hide_state:
                leaked = {(key, entry) for key, entry in leaked if key not in self._arrays}
            keys = {key for key, _ in leaked} - stale
            shared = list(self._writes(leaked))
            if not keys or (len(shared) == len(leaked) and self._are_tallies(value, shared)):
                break
            self._undo(leaked)
            stale |= keys
        if has_written_arrays or not self._are_tallies(value, written):
            return result, True
        for write in written:
            write.add()
        return result, False

    def _run_on_copies(
        self, fn: Callable[[Any], T], value: Any, stale: set[int]
    ) -> tuple[T, list[Write], bool]:
        """Also its writes to the copies of objects, and whether it has written to any of arrays."""
        template, groups = self._template(value, stale)
        saved = list(itertools.chain(*groups))
        copies = [copy for group in groups for copy in arrays.old_copies(group)]
        restored, writes = template.lend(copies)
        with self.using_copies(saved):
            result = fn(restored)
        written = [write for write in writes() if id(write.original) in self.nodes]
        return result, written, any(each.differs(copy) for each, copy in zip(saved, copies))

    @contextlib.contextmanager
    def using_copies(self, saved: Sequence[SavedArray] | None = None) -> Iterator[None]:
        """For a block that has copies of these arrays, or of all, in place of the originals."""
        saved = list(self._arrays.values()) if saved is None else saved
        originals = [arrays.save(each.array) for each in saved if self.may_hide_state]
        mark = on_copies.set(True)
        try:
            yield
        finally:
            on_copies.reset(mark)
        if any(each.has_changed() for each in originals if each):
            raise RuleError(
                "a primitive reads state that changed, and cannot run on a copy of the old, since "
                "its compiled code points into an array. Pass what changes as an array argument."
            )

    def _are_tallies(self, value: Any, writes: Sequence[Write]) -> bool:
        """Whether they only count or log, where the code in `value` does not read."""
        if not (writes and all(write.is_increment for write in writes)):
            return not writes
        read = Usage([value], [], *self.homes, whole=True).entries()
        return not any((id(write.original), write.key) in read for write in writes)

    def _writes(self, changes: set[Change]) -> Iterator[Write]:
        """Those of `changes` that are to an entry of an object."""
        then: Any
        for key, entry in changes:
            if entry is not None and key in self.nodes:
                value, then = self.nodes[key]
                was, now = (each.entries().get(entry, ABSENT) for each in (then, then.again(value)))
                yield Write(value, then, entry, was, now)

    def _undo(self, changes: set[Change]) -> None:
        """Take `changes` back in the objects themselves."""
        for write in list(self._writes(changes)):
            write.contents.put(write.original, write.key, write.was)
        for key, _ in changes:
            if key in self._arrays:
                self._arrays[key].put_back()

    def scratch(self, value: Any) -> Any:
        """A copy of `value` as it was, from which no write reaches the originals."""
        # Another package's marker, such as `dataclasses.MISSING`, is known by its identity.
        everything = {
            id(x)
            for x, read in self._editable
            if type(read) is not Instance or read.names or id(type(x)) in self.nodes
        }.union(self._arrays)
        template, groups = self._template(value, everything)
        return template.restore(itertools.chain(*map(arrays.old_copies, groups)))

    def _template(self, value: Any, stale: set[int]) -> tuple[Template, list[list[SavedArray]]]:
        """For copies of `value` with the `stale` objects as they were, and the arrays it needs."""
        known = {k: node for k, node in self.nodes.items() if k in stale or type(node[1]) is Cached}
        graph = Graph([value], needs_no_watch, code=True, homes=self.homes, known=known)
        _tie_ids(graph)
        reached = [self._arrays[id(x)] for x in graph.arrays if id(x) in self._arrays]
        groups = [
            group
            for group in arrays.sharing_memory(reached)
            if any(id(saved.array) in stale for saved in group)
        ]
        originals = [saved.array for group in groups for saved in group]
        return Template(value, graph, originals, stale, keeps_originals=True), groups


def _tie_ids(graph: Graph) -> None:
    """An `id` that is stored, as the key of a table is, becomes that of the object's copy."""
    objects = {id(x): x for x in graph.arrays} | {k: node.value for k, node in graph.nodes.items()}
    for _, contents in list(graph.nodes.values()):
        for part in contents.parts:
            if type(part) is int and part in objects:
                graph.nodes[id(part)] = Node(part, Contents(id, [objects[part]]))


_pending: weakref.WeakValueDictionary[Any, Snapshot] = weakref.WeakValueDictionary()


def snapshot_of(values: Sequence[Any], home: str) -> Snapshot | None:
    """None for no values. Calls that are waiting for their pullbacks share one."""
    if not values:
        return None
    key = tuple([(id(v.namespace), v.names) if type(v) is Globals else id(v) for v in values])
    snapshot = _pending.get(key)
    if snapshot is None or snapshot.changes():
        snapshot = _pending[key] = Snapshot(values, [home])
    return snapshot
