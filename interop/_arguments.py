"""Telling the arrays of a call from its static values."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from interop._arrays import Arrays, is_numeric
from interop._discovery import owner_name
from interop._errors import RuleError
from interop._layout import Layout
from interop._spec import Array
from interop._trees import flatten, leaf_paths


def take_arrays(
    on: Arrays, tree: Any, mismatch: Callable[[str, str], RuleError]
) -> tuple[Layout, list[Array]]:
    """The layout of `tree` and its arrays, with NumPy arrays and floats converted to `on`'s."""
    leaves, structure = flatten(tree)
    places, foreign = [], []
    for place, leaf in enumerate(leaves):
        owner = owner_name(type(leaf))
        if type(leaf) in on.array_types:
            places.append(place)
        elif owner is not None:
            raise mismatch(leaf_paths(structure)[place], owner)
        elif is_numeric(leaf):
            places.append(place)
            foreign.append(place)
    if foreign:
        beside = [on.like(leaves[place]) for place in places if place not in foreign]
        # NumPy's arrays first, since they too decide the precision of Python's numbers.
        for place in sorted(foreign, key=lambda place: type(leaves[place]) in (float, complex)):
            strong = type(leaves[place]) not in (float, complex)
            leaves[place] = on.asarray(leaves[place], beside)
            if strong:
                beside.append(on.like(leaves[place]))
    return Layout(structure, leaves, places), [leaves[place] for place in places]


class Held:
    """A static argument, as a leaf that is no array."""

    def __init__(self, value: Any) -> None:
        self.value = value


def listed_numbers_as_array(value: Any) -> Any:
    """A ufunc reads a list of numbers as an array, not as a tree."""
    if type(value) in (list, tuple) and not any(owner_name(type(v)) for v in flatten(value)[0]):
        return np.asarray(value)
    return value


def as_it_is_now(static: Any) -> Any:
    """A pullback, or compiled host code, runs later, when a loop may have changed what it reads."""
    if type(static) is np.ndarray and static.flags.writeable:
        return static.copy()
    if type(static) is FunctionType and "<" in static.__qualname__:  # A lambda, or a local one.
        from interop._captured import lift_captured

        fixed = lift_captured(static, lambda value: False)[0].restore([])
        fixed.__dict__, fixed.__qualname__ = static.__dict__, static.__qualname__
        return fixed
    return static
