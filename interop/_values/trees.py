"""Trees of values: tuples, lists, dicts, dataclasses and the engines' own containers.

This is plain Python, where a compiled tree library would otherwise serve, because `torch.compile`
has to read it, and because dataclasses and engines' containers need no registration with it.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from interop._base.backend import Node
from interop._base.discovery import LEAF_TYPES, dynamo_constant, loaded, opener_name, owner_name
from interop._base.errors import RuleError

MAX_DEPTH = 100

Structure: TypeAlias = "tuple[Node, tuple[Structure, ...], int] | None"
"""None for a leaf; otherwise the node, its children's structures and the number of leaves."""

_TUPLE: Node = ("sequence", tuple, None)


@dynamo_constant
def _family(kind: type) -> str | None:
    if owner_name(kind):
        return None
    if issubclass(kind, tuple | list):
        return "namedtuple" if hasattr(kind, "_fields") else "sequence"
    if issubclass(kind, dict):
        return "dict"
    return opener_name(kind) or ("dataclass" if dataclasses.is_dataclass(kind) else None)


@dynamo_constant
def field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


@functools.cache
def _plain_namedtuple(name: str, fields: tuple[str, ...]) -> type:
    """For SciPy's result tuples, which cannot be rebuilt from their fields."""
    return namedtuple(name, fields)


@dynamo_constant  # torch 2.11 cannot ask this of a namedtuple's class.
def _can_be_made(kind: type) -> bool:
    return hasattr(kind, "_make")


_PLAIN = (list, dict, OrderedDict, defaultdict)


def _attributes(container: Any) -> dict[str, Any]:
    """Those of a list or a dict, apart from any that are other names for its items."""
    keys = container if isinstance(container, dict) else ()
    return {k: v for k, v in getattr(container, "__dict__", {}).items() if k not in keys}


@dataclasses.dataclass(frozen=True)
class _WithAttributes:
    """Stands for a subclass of a container. Its instances have these attributes, as statics."""

    kind: type
    attributes: dict[str, Any] = dataclasses.field(hash=False)

    @property
    def __name__(self) -> str:
        return self.kind.__name__

    def __call__(self, items: Any) -> Any:
        for name, value in self.attributes.items():
            if any(hasattr(leaf, "dtype") for leaf in flatten(value)[0]):
                raise RuleError(
                    f"a {self.__name__} holds an array in its attribute '{name}', and only its "
                    "items are part of a tree: make that an item, or use a dataclass"
                )
        container = self.kind(items)
        vars(container).update(self.attributes)
        return container


_assembled: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the dataclasses that `join` has made with attributes that their constructor derives."""


@dynamo_constant
def _derived_fields(kind: type) -> tuple[str, ...]:
    can_tell = hasattr(kind, "__post_init__") and hasattr(kind, "__weakref__")
    return tuple(field.name for field in dataclasses.fields(kind) if can_tell and not field.init)


def derived_names(node: Node) -> tuple[str, ...]:
    """The children of a dataclass that its constructor computes from the others."""
    family, kind, keys = node
    return (
        (*_derived_fields(kind), *keys[len(field_names(kind)) :]) if family == "dataclass" else ()
    )


def is_assembled(value: Any) -> bool:
    return id(value) in _assembled


def split(value: Any) -> tuple[Node, Sequence[Any]] | None:
    """One level of a container, or None for a leaf."""
    kind = type(value)
    if kind is tuple:
        return _TUPLE, value
    if kind is dict:
        return ("dict", dict, tuple(value)), list(value.values())
    family = None if kind in LEAF_TYPES else _family(kind)
    if family is None:
        return None
    if family == "namedtuple" and not _can_be_made(kind):
        kind = _plain_namedtuple(kind.__name__, kind._fields)
    if family in ("sequence", "dict") and kind not in _PLAIN and (extra := _attributes(value)):
        kind = _WithAttributes(kind, extra)  # type: ignore[assignment]
    if family in ("sequence", "namedtuple"):
        return (family, kind, None), value
    if family == "dict":
        return (family, dict if kind is defaultdict else kind, tuple(value)), list(value.values())
    if family == "dataclass":
        fields = field_names(kind)
        # __post_init__ may have set more than the fields.
        attributes = value.__dict__.keys() if hasattr(value, "__dict__") else ()
        names = (*fields, *[name for name in attributes if name not in fields])
        return (family, kind, names), [getattr(value, name) for name in names]
    return loaded[family].open(value)


def join(node: Node, children: list[Any], may_be_tangent: bool = True) -> Any:
    """The inverse of `split`."""
    family, kind, keys = node
    if family == "sequence":
        return kind(children)
    if family == "namedtuple":
        return kind._make(children)
    if family == "dict":
        return kind(dict(zip(keys, children)))
    if family == "dataclass":
        # Not through __init__, whose checks are for values and may refuse tangents and Specs.
        value = object.__new__(kind)
        for name, child in zip(keys, children):
            object.__setattr__(value, name, child)
        if may_be_tangent and derived_names(node):
            _assembled[id(value)] = value
        return value
    return loaded[family].close(node, children)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, static values included, and the structure that holds them."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, 0)


def _flatten(tree: Any, leaves: list[Any], depth: int) -> Structure:
    parts = split(tree)
    if parts is None:
        leaves.append(tree)
        return None
    if depth > MAX_DEPTH:
        raise RuleError(
            f"a {type(tree).__name__} is nested more than {MAX_DEPTH} deep, or contains itself: "
            "pass a flatter tree"
        )
    start = len(leaves)
    children = tuple([_flatten(child, leaves, depth + 1) for child in parts[1]])
    return parts[0], children, len(leaves) - start


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Any:
    """The inverse of `flatten`."""
    return _unflatten(structure, iter(leaves), True)


def unflatten_result(structure: Structure, leaves: Sequence[Any]) -> Any:
    """The same for what is no tangent, in code that `torch.compile` can always read."""
    return _unflatten(structure, iter(leaves), False)


def _unflatten(structure: Structure, leaves: Iterator[Any], may_be_tangent: bool) -> Any:
    if structure is None:
        return next(leaves)
    node, parts, _ = structure
    children = [
        _unflatten(part, leaves, may_be_tangent) if part else next(leaves) for part in parts
    ]
    return tuple(children) if node is _TUPLE else join(node, children, may_be_tangent)


def row_structure(count: int) -> Structure:
    """That of a tuple of leaves."""
    return _TUPLE, (None,) * count, count


def leaf_count(structure: Structure) -> int:
    return 1 if structure is None else structure[2]


def child_labels(node: Node, count: int) -> list[str]:
    """How Python spells the step from a container to each child."""
    family, kind, keys = node
    if family == "dict":
        return [f"[{key!r}]" for key in keys]
    if family in ("dataclass", "namedtuple"):
        return [f".{name}" for name in keys or kind._fields]
    return [f"[{index}]" for index in range(count)]


def leaf_paths(structure: Structure) -> list[str]:
    """For each leaf, the way to it from the root, such as `['w'][0]`."""
    if structure is None:
        return [""]
    node, children, _ = structure
    steps = zip(child_labels(node, len(children)), children)
    return [label + path for label, child in steps for path in leaf_paths(child)]


def children_like(node: Node, count: int, value: Any, missing: Any) -> Sequence[Any] | None:
    """The children of `value` in the order of `node`'s, or None if the two do not match.

    A dict may stand for a container with named children. `missing` fills in for absent keys, and
    for every child of an empty container.
    """
    parts = split(value)
    if parts is None:
        return None
    (family, kind, keys), children = parts
    if parts[0] == node and len(children) == count:
        return children
    if not children:
        return [missing] * count
    if family == "namedtuple" and set(kind._fields) == set(_child_names(node, count) or ()):
        keys = kind._fields
    elif family not in ("dict", "dataclass"):
        return children if len(children) == count and node[0] != "dict" else None
    given = dict(zip(keys, children))
    names = _child_names(node, count)
    if names is None or not given.keys() <= set(names):
        return None
    return [given.get(name, missing) for name in names]


def _child_names(node: Node, count: int) -> Sequence[Any] | None:
    family, kind, keys = node
    if family in ("dict", "dataclass", "namedtuple"):
        return keys if keys is not None else kind._fields  # type: ignore[no-any-return]
    if family != "sequence" and dataclasses.is_dataclass(kind):
        # An engine's container may keep some fields static: see where each child lands.
        markers = [object() for _ in range(count)]
        filled = join(node, list(markers))
        names = {id(getattr(filled, name, None)): name for name in field_names(type(filled))}
        return [names.get(id(marker)) for marker in markers]
    return None
