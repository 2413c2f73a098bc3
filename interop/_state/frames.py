"""A tree apart from its leaves. The classes and keys of its containers are state like any other."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from collections.abc import Container, Iterable
from types import FunctionType
from typing import Any

from interop._state.contents import Contents, Instance, TreeClass
from interop._state.origins import home_of, is_installed, is_stateless, package
from interop._state.reading import INERT_TYPES
from interop._values.trees import Structure, field_names, flatten, unflatten

_stand_ins: weakref.WeakValueDictionary[int, TreeClass] = weakref.WeakValueDictionary()


def frames_of(structures: Iterable[Structure]) -> list[Any]:
    """What stands for each class that is a user's own, and for keys that are more than names."""
    found, pending = {}, list(filter(None, structures))
    for (_, kind, keys), children, _ in pending:
        if not INERT_TYPES.issuperset(map(type, keys if type(keys) is tuple else [keys])):
            found[id(keys)] = keys
        if not isinstance(kind, type):  # A subclass, with the attributes of its instance.
            found[id(kind)] = kind
        elif not is_stateless(home_of(kind)):
            found[id(kind)] = _stand_ins.setdefault(id(kind), TreeClass(kind))
        pending += filter(None, children)
    return list(found.values())


def with_frames(structure: Structure, pairs: Iterable[tuple[Any, Any]]) -> Structure:
    """`structure`, given pairs of a result of `frames_of` and a copy to put in its place."""
    others = {id(_kind(old)): _kind(new) for old, new in pairs if new is not old}

    def replaced(structure: Structure) -> Structure:
        if structure is None:
            return None
        (family, kind, keys), children, count = structure
        node = family, others.get(id(kind), kind), others.get(id(keys), keys)
        return node, tuple(map(replaced, children)), count

    return replaced(structure) if others else structure


def read_tree(tree: Any, whole: bool) -> Contents:
    """An engine's container by its leaves, and if `whole` by its frames too.

    A walk that only lifts arrays leaves them out: it would copy JAX's programs, which are known by
    their identity.
    """
    leaves, structure = flatten(tree)
    frames, count = frames_of([structure]) if whole else [], len(leaves)

    def make(*parts: Any) -> Any:
        return unflatten(with_frames(structure, zip(frames, parts[count:])), parts[:count])

    return Contents(make, leaves + frames)


def _kind(value: Any) -> Any:
    return value.kind if type(value) is TreeClass else value


def members_of(kind: type, homes: Container[str], named: Container[str] | None) -> list[str]:
    """Those that code can use if it has `named` these attributes, or with None any at all.

    The fields are not among them, nor what only makes instances, nor another package's members.
    """
    fields = field_names(kind) if dataclasses.is_dataclass(kind) else getattr(kind, "_fields", ())
    found = set()
    for base in kind.__mro__:
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        is_foreign = is_installed(module) and package(base.__module__) not in homes
        if is_stateless(home_of(base)) or is_foreign:
            continue
        for name, member in vars(base).items():
            if name.startswith(("__", "_abc_")):
                is_used = type(member) is FunctionType and not name.endswith("init__")
            else:
                is_used = name not in fields and (named is None or name in named)
            if is_used:
                found.add(name)
    return sorted(found)


def recast(value: Any, kind: type) -> Any:
    """An instance of `kind` with the attributes of `value`."""
    contents = Instance(value)
    other = contents.make(kind)
    contents.fill(other, contents.parts)
    return other
