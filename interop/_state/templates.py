"""Copying only the objects that lead to certain others. All else keeps its identity."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from interop._base.discovery import loaded, owner_name
from interop._state.contents import (
    ABSENT,
    Contents,
    Dict,
    Editable,
    Items,
    Set,
    are_identical,
    readers,
)
from interop._state.graph import Graph


class _Step(NamedTuple):
    """How to make one copy. Numbers index a table of the constants, arrays and copies."""

    contents: Any
    """Without its parts, which would keep the arrays alive."""
    parts: list[int]
    slot: int
    original: Any


class Template:
    """A value without some of the arrays that it leads to, from which copies can be made.

    Args:
        graph: Of `value`.
        arrays: What each copy gets others in place of.
        copied: The ids of further objects that each copy has its own of.
        writes_back: Whether to keep the originals, for `lent`.
    """

    def __init__(
        self,
        value: Any,
        graph: Graph,
        arrays: Sequence[Any],
        copied: Iterable[int] = (),
        writes_back: bool = False,
    ) -> None:
        nodes = graph.nodes
        order = _in_order_of_making(graph, _holders(graph, [*map(id, arrays), *copied]))
        slots = {key: slot for slot, key in enumerate([*map(id, arrays), *order])}
        self._blanks = [None] * len(order)
        self.constants: list[Any] = []

        def slot_of(part: Any) -> int:
            if id(part) not in slots:
                slots[id(part)] = len(slots)
                self.constants.append(part)
            return slots[id(part)]

        self._steps = []
        for key in order:
            original, contents = nodes[key]
            form = contents.holding(())
            parts = list(map(slot_of, contents.parts))
            keeps = writes_back and isinstance(form, Editable)
            self._steps.append(_Step(form, parts, slots[key], original if keeps else None))
        self._root = slot_of(value)
        editable = [step for step in self._steps if isinstance(step.contents, Editable)]
        # A key's hash may depend on its attributes.
        self._fills = sorted(editable, key=lambda step: isinstance(step.contents, Dict | Set))

    def restore(self, arrays: Iterable[Any]) -> Any:
        """A copy of the value that holds `arrays`."""
        return self._table(arrays)[self._root]

    @contextmanager
    def lent(self, arrays: Iterable[Any]) -> Iterator[Any]:
        """`restore`, for a block whose writes to the copy then reach the originals."""
        table = self._table(arrays)
        try:
            yield table[self._root]
        finally:
            for form, parts, slot, original in self._fills:
                now, given = form.again(table[slot]), [table[at] for at in parts]
                start = form.needs
                if now.names != form.names or not are_identical(now.parts[start:], given[start:]):
                    _write_back(original, form.holding(given), now)

    def _table(self, arrays: Iterable[Any]) -> list[Any]:
        table = [*arrays, *self._blanks, *self.constants]
        for form, parts, slot, _ in self._steps:
            table[slot] = form.make(*[table[at] for at in parts[: form.needs]])
        for form, parts, slot, _ in self._fills:
            form.fill(table[slot], [table[at] for at in parts])
        return table


def _read_template(template: Template) -> Contents:
    def make(*constants: Any) -> Template:
        other = copy.copy(template)
        other.constants = list(constants)
        return other

    return Contents(make, template.constants)


readers[Template] = _read_template


def _holders(graph: Graph, keys: list[int]) -> set[int]:
    """The nodes among `keys`, and those that lead to one of `keys`."""
    if not keys:
        return set()
    parents = defaultdict(list)
    for key, node in graph.nodes.items():
        for part in node.contents.parts:
            parents[id(part)].append(key)
    found = set()
    for key in keys:
        if key not in found:
            found.add(key)
            keys += parents[key]
    return found & graph.nodes.keys()


def _in_order_of_making(graph: Graph, keys: set[int]) -> list[int]:
    """Each after the parts that it cannot be made without."""
    order: dict[int, None] = {}
    pending = [key for key in graph.nodes if key in keys]
    while pending:
        contents = graph.nodes[pending[-1]].contents
        needed = map(id, contents.parts[: contents.needs])
        if missing := [key for key in needed if key in keys and key not in order]:
            pending += missing
        else:
            order[pending.pop()] = None
    return list(order)


def changed_keys(before: Editable, after: Editable) -> list[Any]:
    old, new = before.entries(), after.entries()
    return [key for key in old | new if not is_same(old.get(key, ABSENT), new.get(key, ABSENT))]


def is_same(a: Any, b: Any) -> bool:
    if type(a) is Items and type(b) is Items:
        return len(a) == len(b) and all(map(is_same, a, b))
    return a is b or (type(a) is type(b) and type(a) in (int, float, str) and repr(a) == repr(b))


def _write_back(original: Any, before: Editable, after: Editable) -> None:
    """Make the same changes to `original`, which may have had changes of its own.

    A count goes up by as much, and a list gains the same items. Otherwise the last write wins.
    """
    now = before.again(original)
    old, new, current = before.entries(), after.entries(), now.entries()
    for key in changed_keys(before, after):
        was, part, present = (entries.get(key, ABSENT) for entries in (old, new, current))
        is_appended = type(part) is Items and are_identical(was, part[: len(was)])
        if is_appended:
            part = part[len(was) :]
        if _holds_tracked_arrays(part):  # They belong to a differentiation that is about to end.
            continue
        if is_appended:
            part = (*present, *part)
        elif type(was) is type(part) is type(present) is int:
            part += present - was
        now.put(original, key, part)


def _holds_tracked_arrays(value: Any) -> bool:
    return any(map(is_tracked, Graph([value], lambda part: False).arrays))


def is_tracked(array: Any) -> bool:
    owner = owner_name(type(array))
    return owner is not None and not loaded[owner].is_constant(array)
