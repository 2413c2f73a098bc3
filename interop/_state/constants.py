"""Objects that are known not to change, and so need no watching."""

from __future__ import annotations

import sys
import weakref
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

declared: dict[int, Any] = {}
"""By id: None, or the object itself if it takes no weak reference."""


def constant(value: T) -> T:
    """Promise that nothing in `value` that a derivative depends on will change. Returns `value`.

    interop then neither copies it nor runs a rule again on its account. It can be any object: a
    sparse matrix, a factorization, a compiled function, a module, or a pullback.
    """
    for key in [key for key in list(declared) if _is_only_here(key)]:
        del declared[key]
    if id(value) not in declared:
        try:
            weakref.finalize(value, declared.pop, id(value), None)
            declared[id(value)] = None
        except TypeError:
            declared[id(value)] = [value]
    return value


def _references(held: list[Any]) -> int:
    return sys.getrefcount(held[0])


def _is_only_here(key: int) -> bool:
    held = declared.get(key)
    return held is not None and _references(held) == _references([object()])


def _base_references(array: Any) -> int:
    return sys.getrefcount(array.base)


_ONE_VIEW = _base_references(np.empty(1)[:])


def is_read_only(array: Any) -> bool:
    """Whether a NumPy array can be written neither directly nor through what it is a view of."""
    if array.flags.writeable:
        return False
    if array.base is None:
        return True
    if isinstance(array.base, np.ndarray):
        # The only view of all of an array, as `reshape` leaves, is that array to its user.
        is_whole = array.flags.forc and array.nbytes == array.base.nbytes
        is_alone = array.base.base is None and _base_references(array) == _ONE_VIEW
        return (is_whole and is_alone) or is_read_only(array.base)
    try:
        return memoryview(array.base).readonly
    except TypeError:  # Memory of compiled code.
        return False
