"""Telling what a pullback alone holds from what other code can reach, and so edit.

An object is private if every reference to it comes from a private object. That is how Python's
collector finds garbage. A reference that is overlooked only makes an object seem shared.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from interop._state.contents import INERT_TYPES, Kind, globals_of, is_engines_own, reader_for


def _references(found: dict[int, Any], key: int) -> int:
    return sys.getrefcount(found[key])


_UNREFERENCED = _references({0: object()}, 0)


def shared_within(root: tuple[Any, ...], operands: Sequence[Any]) -> list[Any]:
    """The nearest objects that `root` leads to and that something else can reach too.

    The caller must hold what is in `root` through `root` alone. `operands` count as private.
    """
    found: dict[int, Any] = {}
    inner: dict[int, int] = {}
    private = {id(x) for x in operands}
    shared: list[Any] = []
    pending = [root]
    while pending:
        for key in _count_parts(pending.pop(), found, inner, shared):
            if key not in private and _references(found, key) - inner[key] == _UNREFERENCED:
                private.add(key)
                pending.append(found[key])
    owners = {id(x.base) for x in operands if type(x) is np.ndarray and x.base is not None}
    for key, value in found.items():
        if isinstance(value, np.ndarray):
            # A view is as shared as its memory, and memory that NumPy does not own may be anyone's.
            owner = value if value.base is None else value.base
            if id(value) in map(id, operands) or id(owner) in owners:
                continue
            if not (key in private and id(owner) in private and type(owner) is np.ndarray):
                shared.append(value)
        elif key not in private:
            shared.append(value)
    return shared


def _count_parts(
    value: Any, found: dict[int, Any], inner: dict[int, int], shared: list[Any]
) -> list[int]:
    """Count the references that a private object holds. Gives the ids of what they lead to."""
    parts: list[Any]
    if type(value) is FunctionType:
        parts = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        shared += value.__code__, globals_of(value)
    elif isinstance(value, np.ndarray):
        parts = [value.base] if type(value.base) is np.ndarray else []
    else:
        parts = [] if is_engines_own(value) else gc.get_referents(value)
    keys = []
    for part in parts:
        if type(part) in INERT_TYPES:
            continue
        reader = reader_for(type(part))
        if reader is Kind.INERT or reader is Kind.NUMBER:
            continue
        if reader is Kind.ARRAY and not isinstance(part, np.ndarray):  # The engine guards it.
            continue
        key = id(part)
        found[key] = part
        inner[key] = inner.get(key, 0) + 1
        keys.append(key)
    return keys
