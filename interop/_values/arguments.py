"""Telling the arrays of a call from its static values."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from interop._base.backend import Backend, is_numeric
from interop._base.discovery import loaded, owner_name
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._values.layout import SINGLE, Layout
from interop._values.trees import flatten, leaf_paths, row_structure, unflatten

T = TypeVar("T")


class StaticLeaf:
    """A static argument, as a leaf that is no array."""

    def __init__(self, value: Any) -> None:
        self.value = value


_STATIC_LEAVES = frozenset({type(None), bool, int, str, FunctionType, StaticLeaf})


def take_arrays(
    backend: Backend, tree: Any, unusable: Callable[[str, Any], RuleError]
) -> tuple[Layout, list[Array]]:
    """The layout of `tree` and its arrays, with NumPy arrays and floats converted to `backend`'s.

    `unusable` makes the error for another engine's array, or a subclass of NumPy's, at a path.
    """
    if type(tree) in backend.array_types:
        return SINGLE, [tree]
    if type(tree) is tuple:  # The usual arguments: arrays, and statics that need no look inside.
        places = [place for place, leaf in enumerate(tree) if type(leaf) not in _STATIC_LEAVES]
        arrays = [tree[place] for place in places]
        if backend.array_types.issuperset(map(type, arrays)):
            return Layout(row_structure(len(tree)), list(tree), places), arrays
    leaves, structure = flatten(tree)
    places, foreign = [], []
    for place, leaf in enumerate(leaves):
        owner = owner_name(type(leaf))
        if type(leaf) in backend.array_types:
            places.append(place)
        elif owner is None and is_numeric(leaf):
            places.append(place)
            foreign.append(place)
        elif owner is not None or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc"):
            raise unusable(leaf_paths(structure)[place], leaf)
    if foreign:
        beside = [backend.like(leaves[place]) for place in places if place not in foreign]
        # NumPy's arrays first, since they too decide the precision of Python's numbers.
        for place in sorted(foreign, key=lambda place: type(leaves[place]) in (float, complex)):
            strong = type(leaves[place]) not in (float, complex)
            leaves[place] = backend.asarray(leaves[place], beside)
            if strong:
                beside.append(backend.like(leaves[place]))
    return Layout(structure, leaves, places), [leaves[place] for place in places]


def subclass_advice(array: Any) -> str:
    return (
        f"a {type(array).__name__}, whose arithmetic is not that of an engine's arrays. Pass a "
        "plain array, such as numpy.asarray(x), and any mask or unit as an argument of its own."
    )


def stop_gradient(x: T) -> T:
    """An array, or a tree of them, as a constant."""
    leaves, structure = flatten(x)
    for index, leaf in enumerate(leaves):
        owner = owner_name(type(leaf))
        if owner is not None:
            leaves[index] = loaded[owner].stop_gradient(leaf)
    return unflatten(structure, leaves)  # type: ignore[no-any-return]
