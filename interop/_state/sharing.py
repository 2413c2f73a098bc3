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

from interop._state.contents import Kind, globals_of, is_engines_own, reader_for, readers
from interop._state.origins import is_stateless, names_in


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
    for key, value in found.items():
        if isinstance(value, np.ndarray):
            if _is_shared_array(value, private, operands):
                shared.append(value)
        elif key not in private:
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


def _variables(fn: FunctionType) -> list[Any]:
    """What a function holds. A cell that it shares with no other stands for its contents."""
    parts: list[Any] = []
    for cell in fn.__closure__ or ():
        parts += gc.get_referents(cell) if sys.getrefcount(cell) == _OWN_CELL else [cell]
    if fn.__defaults__ or fn.__kwdefaults__:
        parts += fn.__defaults__, fn.__kwdefaults__
    return parts


def _references_to_a_cell() -> int:
    for cell in (lambda held: lambda: held)(None).__closure__ or ():
        return sys.getrefcount(cell)
    raise AssertionError


_OWN_CELL = _references_to_a_cell()


def _count_parts(
    value: Any, found: dict[int, Any], inner: dict[int, int], shared: list[Any]
) -> list[int]:
    """Count the references that a private object holds. Gives the ids of what they lead to."""
    parts: Sequence[Any]
    if type(value) is FunctionType:
        parts = _variables(value)
        if not is_stateless(value.__module__):
            scope = globals_of(value)
            if (
                scope.names
                or ModuleType in map(type, parts)
                or names_in(value.__code__, "IMPORT_NAME")
            ):
                shared += value.__code__, scope
    elif isinstance(value, np.ndarray):
        parts = [value.base] if type(value.base) is np.ndarray else []
    else:
        parts = [] if is_engines_own(value) else gc.get_referents(value)
    keys = []
    for part in parts:
        reader = readers.get(type(part)) or reader_for(type(part))
        if reader is Kind.INERT or reader is Kind.NUMBER or reader is Kind.RANDOM:
            continue
        if reader is Kind.ARRAY and not isinstance(part, np.ndarray):  # The engine guards it.
            continue
        if reader is Kind.MODULE and is_stateless(part.__name__):
            continue
        key = id(part)
        found[key] = part
        inner[key] = inner.get(key, 0) + 1
        keys.append(key)
    return keys
