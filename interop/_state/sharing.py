"""Telling what a pullback alone holds from what other code can reach, and so edit.

An object is private if every reference to it comes from a private object. That is how Python's
collector finds garbage. A reference that is overlooked only makes an object seem shared.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from interop._state.constants import declared
from interop._state.contents import Sealed, globals_of
from interop._state.names import names_of
from interop._state.origins import home_of, is_outside, is_stateless, names_in
from interop._state.reading import (
    Kind,
    engine_array_types,
    has_attributes,
    is_engines_own,
    reader_for,
)


def _references(found: dict[int, Any], key: int) -> int:
    return sys.getrefcount(found[key])


_UNREFERENCED = _references({0: object()}, 0)


def shared_within(root: tuple[Any, ...], operands: Sequence[Any]) -> list[Any]:
    """The nearest objects that `root` leads to and that something else can reach too.

    The caller must hold what is in `root` through `root` alone. `operands` count as private.
    """
    found: dict[int, Any] = {}
    inner: dict[int, int] = {}
    private = set(map(id, operands))
    shared: list[Any] = []
    pending: list[Any] = [root]
    while pending:
        for key in _count(_parts(pending.pop(), shared), found, inner):
            if key not in private and _references(found, key) - inner[key] == _UNREFERENCED:
                private.add(key)
                if type(found[key]) is not np.ndarray or found[key].base is not None:
                    pending.append(found[key])
    for key, value in found.items():
        if isinstance(value, np.ndarray):
            if _is_shared_array(value, private, operands):
                shared.append(value)
        elif key not in private or hasattr(value, "__next__"):
            shared.append(value)
    return shared


def _is_shared_array(array: Any, private: set[int], operands: Sequence[Any]) -> bool:
    """A view is as shared as its memory, and memory that NumPy does not own may be anyone's."""
    base = array.base
    if base is None:
        return id(array) not in private and not any(
            array is getattr(x, "base", 0) for x in operands
        )
    if any(base is x or (type(x) is np.ndarray and base is x.base) for x in operands):
        return False
    return not (id(array) in private and id(base) in private and base.base is None)


def _references_to_a_cell() -> int:
    for cell in (lambda held: lambda: held)(None).__closure__ or ():
        return sys.getrefcount(cell)
    raise AssertionError


_OWN_CELL = _references_to_a_cell()


def _parts(value: Any, shared: list[Any]) -> Sequence[Any]:
    """The references that a private object holds. A function's globals are added to `shared`."""
    kind = type(value)
    if kind is tuple:
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.ndarray):
        return [value.base] if type(value.base) is np.ndarray else []
    if kind is not FunctionType:
        return [] if is_engines_own(value) else gc.get_referents(value)
    parts: list[Any] = []
    if names_of(value.__code__).updated and not is_stateless(home_of(value)):
        shared += value.__closure__ or ()  # Its next call must not find what this one has used up.
    for cell in value.__closure__ or ():  # One that no other function has stands for its contents.
        parts += gc.get_referents(cell) if sys.getrefcount(cell) == _OWN_CELL else [cell]
    if value.__defaults__ or value.__kwdefaults__:
        parts += value.__defaults__, value.__kwdefaults__
    may_look_up = names_in(value.__code__, "LOAD_GLOBAL", "STORE_GLOBAL", "IMPORT_NAME")
    if (may_look_up or ModuleType in map(type, parts)) and not is_stateless(home_of(value)):
        shared += value.__code__, globals_of(value)
    return parts


def _count(parts: Sequence[Any], found: dict[int, Any], inner: dict[int, int]) -> list[int]:
    """Count the references to those of `parts` that need watching if shared, and give their ids."""
    keys = []
    for part in parts:
        if id(part) in declared:  # Nor is anything that it leads to watched on its account.
            continue
        kind = type(part)
        if kind is Sealed or (kind in engine_array_types and not has_attributes(part)):
            continue  # Its engine guards it.
        if kind is not FunctionType and kind is not np.ndarray and _is_fixed(part):
            continue
        key = id(part)
        found[key] = part
        inner[key] = inner.get(key, 0) + 1
        keys.append(key)
    return keys


def _is_fixed(value: Any) -> bool:
    reader = reader_for(type(value))
    if reader is Kind.MODULE:
        return is_stateless(value.__name__) and not is_outside(value.__name__)
    return reader in _FIXED or (type(value) in engine_array_types and not has_attributes(value))


_FIXED = (Kind.INERT, Kind.NUMBER, Kind.RANDOM)
