"""The old values of arrays that can be edited in place."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from interop._base.discovery import loaded, owner_name
from interop._state.constants import is_read_only

_SMALL = 2**16
"""Up to this many bytes, it is quickest to compare copies of them."""


def have_same_bits(a: Any, b: Any) -> bool:
    """Whether two NumPy arrays are equal, with NaN equal to NaN."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return (a.nbytes > _SMALL and np.array_equal(a, b)) or bool(a.tobytes() == b.tobytes())


class SavedArray:
    """A NumPy array and a copy of it."""

    def __init__(self, array: Any) -> None:
        self.array, self.old = array, array.copy("K")

    def has_changed(self) -> bool:
        return self.differs(self.array)

    def copy(self) -> Any:
        return self.old.copy("K")

    def put_back(self) -> None:
        self.array[...] = self.old

    def differs(self, copy: Any) -> bool:
        return not have_same_bits(copy, self.old)


class _SavedEngineArray(SavedArray):
    """Where values would have to leave a device, only the engine's count of edits is compared."""

    def __init__(self, array: Any) -> None:
        self.engine = loaded[str(owner_name(type(array)))]
        self.array, self.edits, self.old = array, self.engine.edits(array), self.engine.copy(array)

    def has_changed(self) -> bool:
        return self.engine.edits(self.array) != self.edits or self.engine.differ(
            self.array, self.old
        )

    def copy(self) -> Any:
        return self.engine.copy(self.old)

    def put_back(self) -> None:
        self.engine.stop_gradient(self.array)[...] = self.old
        self.edits = self.engine.edits(self.array)

    def differs(self, copy: Any) -> bool:
        return bool(self.engine.edits(copy))


_latest: weakref.WeakValueDictionary[int, SavedArray] = weakref.WeakValueDictionary()
"""So that all the calls that are waiting for their pullbacks share one copy of each array."""


def save(array: Any) -> SavedArray | None:
    """The array as it is now, or None if it cannot change."""
    if isinstance(array, np.ndarray):
        if is_read_only(array):
            return None
    elif loaded[str(owner_name(type(array)))].edits(array) is None:
        return None
    saved = _latest.get(id(array))
    if saved is None or saved.has_changed():
        kind = SavedArray if isinstance(array, np.ndarray) else _SavedEngineArray
        saved = _latest[id(array)] = kind(array)
    return saved


def sharing_memory(saved: Sequence[SavedArray]) -> list[list[SavedArray]]:
    """`saved` in groups, each of the views of one array."""
    groups = defaultdict(list)
    for each in saved:
        array = each.array
        is_plain = type(array) is np.ndarray and array.shape == each.old.shape and array.size
        groups[id(array.base if is_plain and array.base is not None else array)].append(each)
    return list(groups.values())


def old_copies(group: list[SavedArray]) -> list[Any]:
    """Copies with the old values, which overlap as the arrays do."""
    if len(group) == 1 or any(each.array.shape != each.old.shape for each in group):
        return [each.copy() for each in group]
    lows, highs = zip(*(byte_bounds(each.array) for each in group))
    memory, copies = np.empty(max(highs) - min(lows), np.uint8), []
    for each in group:
        array, offset = each.array, each.array.ctypes.data - min(lows)
        copies.append(np.ndarray(array.shape, array.dtype, memory, offset, array.strides))
        copies[-1][...] = each.old
    return copies
