"""Which engine a call belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.discovery import LEAF_TYPES, loaded, owner_name, running_name
from interop._values.trees import flatten


def find_engine(args: Sequence[Any], kwargs: dict[str, Any]) -> Backend | None:
    """The engine of the first array that has one; failing that, the one running a rule."""
    name = None
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind not in LEAF_TYPES:
            name = owner_name(kind) or _owner_within(value)
            if name is not None:
                break
    name = name or running_name()
    return None if name is None else loaded[name]


def _owner_within(tree: Any) -> str | None:
    for leaf in flatten(tree)[0]:
        name = owner_name(type(leaf))
        if name is not None:
            return name
    return None
