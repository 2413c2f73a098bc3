"""The classes of a tree's containers, whose methods and attributes are state like any other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from interop._state.contents import Instance
from interop._state.origins import is_stateless
from interop._values.trees import Structure


def classes_in(structures: Iterable[Structure]) -> list[Any]:
    """Those that are users' own, each once."""
    found, pending = {}, list(filter(None, structures))
    for (_, kind, _), children, _ in pending:
        if not (isinstance(kind, type) and is_stateless(kind.__module__)):
            found[id(kind)] = kind
        pending += filter(None, children)
    return list(found.values())


def with_classes(structure: Structure, others: Mapping[int, Any]) -> Structure:
    """`structure`, with `others` in place of the classes that have those ids."""
    if structure is None or not others:
        return structure
    (family, kind, keys), children, count = structure
    node = family, others.get(id(kind), kind), keys
    return node, tuple(with_classes(child, others) for child in children), count


def recast(value: Any, kind: type) -> Any:
    """An instance of `kind` with the attributes of `value`."""
    contents = Instance(value)
    other = contents.make(kind)
    contents.fill(other, contents.parts)
    return other
