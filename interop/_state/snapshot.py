"""The state that code reads, as it was when the code first ran.

A pullback, or host code in a compiled function, runs later, when a loop or another call may have
changed what it reads. It gets the caller's own objects for as long as they are unchanged, and
after that copies that hold the old contents.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interop._state import arrays, constants
from interop._state.arrays import SavedArray
from interop._state.contents import Dict, Editable, Globals, Instance, is_engines_own
from interop._state.graph import Graph
from interop._state.templates import Template
from interop._state.writes import changed_keys, is_tracked

T = TypeVar("T")

Change: TypeAlias = tuple[int, Any]
"""The id of an object, and the entry of it that differs; None for the whole of it."""


def needs_no_watch(value: Any) -> bool:
    return id(value) in constants.declared or is_engines_own(value)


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

        Also whether anything is lost that it wrote to those. If it only counts or logs, nothing is.
        """
        # An empty dict may be a cache. Shared, it would mix what the old and new state give.
        caches = {id(x) for x, read in self._editable if isinstance(read, Dict) and read.is_empty}
        template, groups = self._template(value, caches | {key for key, _ in changes})
        copies = [copy for group in groups for copy in arrays.old_copies(group)]
        restored, writes = template.lend(copies)
        result = fn(restored)
        written = [write for write in writes() if id(write.original) in self.nodes]
        saved = itertools.chain(*groups)
        if any(each.differs(copy) for each, copy in zip(saved, copies)) or not all(
            w.is_increment for w in written
        ):
            return result, True
        for write in written:
            write.add()
        return result, False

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
        known = {key: node for key, node in self.nodes.items() if key in stale}
        graph = Graph([value], needs_no_watch, code=True, homes=self.homes, known=known)
        reached = [self._arrays[id(x)] for x in graph.arrays if id(x) in self._arrays]
        groups = [
            group
            for group in arrays.sharing_memory(reached)
            if any(id(saved.array) in stale for saved in group)
        ]
        originals = [saved.array for group in groups for saved in group]
        return Template(value, graph, originals, stale, keeps_originals=True), groups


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
