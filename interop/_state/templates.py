"""Copying only the objects that lead to certain others. All else keeps its identity."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from interop._state.cached import Cached
from interop._state.contents import ABSENT, Contents, Dict, Editable, Set, are_identical
from interop._state.graph import Graph
from interop._state.reading import readers
from interop._state.writes import Write, changed_keys

_KEYED = Dict, Set, Cached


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
        keeps_originals: Whether `lend` is to be used.
    """

    def __init__(
        self,
        value: Any,
        graph: Graph,
        arrays: Sequence[Any],
        copied: Iterable[int] = (),
        keeps_originals: bool = False,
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
            keeps = keeps_originals and isinstance(form, Editable)
            self._steps.append(_Step(form, parts, slots[key], original if keeps else None))
        self._root = slot_of(value)
        editable = [step for step in self._steps if isinstance(step.contents, Editable)]
        # A key's hash may depend on its attributes.
        self._fills = sorted(editable, key=lambda step: isinstance(step.contents, _KEYED))

    def restore(self, arrays: Iterable[Any]) -> Any:
        """A copy of the value that holds `arrays`."""
        return self._table(arrays)[self._root]

    def lend(self, arrays: Iterable[Any]) -> tuple[Any, Callable[[], list[Write]]]:
        """`restore`, and a function that tells what has since been written to the copies."""
        table = self._table(arrays)

        def writes() -> list[Write]:
            found = []
            for form, parts, slot, original in self._fills:
                now, given = form.again(table[slot]), [table[at] for at in parts]
                start = form.needs
                if now.names != form.names or not are_identical(now.parts[start:], given[start:]):
                    made = form.holding(given)
                    old, new = made.entries(), now.entries()
                    for key in changed_keys(made, now):
                        found.append(
                            Write(original, made, key, old.get(key, ABSENT), new.get(key, ABSENT))
                        )
            return found

        return table[self._root], writes

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle the result of interop.closure: pickle the function itself")

    def _table(self, arrays: Iterable[Any]) -> list[Any]:
        table = [*arrays, *self._blanks, *self.constants]
        for form, parts, slot, _ in self._steps:
            table[slot] = form.make(*[table[at] for at in parts[: form.needs]])
        for form, parts, slot, _ in self._fills:
            form.fill(table[slot], [table[at] for at in parts])
        return table


def _read_template(template: Template) -> Contents:
    def make(*constants: Any) -> Template:
        other = object.__new__(Template)
        other.__dict__ = vars(template) | {"constants": list(constants)}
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
