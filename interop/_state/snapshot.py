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
from interop._state.cached import Cached
from interop._state.contents import Contents, Dict, Editable, Globals, Instance
from interop._state.graph import Change, Graph, Node, needs_no_watch
from interop._state.templates import Template
from interop._state.usage import Usage
from interop._state.writes import changed_keys, is_tracked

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
        usage = self._usage([value])
        stale = {key for key, _ in changes} | self._memos(usage.reused())
        template, groups = self._template(value, stale)
        saved = list(itertools.chain(*groups))
        copies = [copy for group in groups for copy in arrays.old_copies(group)]
        restored, writes = template.lend(copies)
        with self.using_copies(saved):
            result = fn(restored)
        written = [write for write in writes() if id(write.original) in self.nodes]
        read = usage.entries() if written else {}
        if any(each.differs(copy) for each, copy in zip(saved, copies)) or not all(
            w.is_increment and (id(w.original), w.key) not in read for w in written
        ):
            return result, True
        for write in written:
            write.add()
        return result, False

    def _usage(self, values: Sequence[Any]) -> Usage:
        return Usage(values, [], *self.homes, whole=True)

    def _memos(self, reused: set[int]) -> set[int]:
        """What may be a cache. Shared, it would mix what the old state and the new give.

        An array is more likely a workspace, for whose writes a pullback must not be called twice.
        """
        empty = {id(x) for x, read in self._editable if isinstance(read, Dict) and read.is_empty}
        return empty | (reused & self.nodes.keys())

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
        written = {(id(each.array), None) for each in originals if each and each.has_changed()}
        if written and written & self._usage(self.values).entries().keys():
            raise RuleError(
                "a primitive reads state that changed, and cannot run on a copy of the old, since "
                "its compiled code points into an array. Pass what changes as an array argument."
            )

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
