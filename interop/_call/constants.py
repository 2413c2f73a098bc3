"""Large arrays that are declared constant, of which all calls of host code share one copy.

An engine hands host code a new view of an array each time, so it is known there by its memory.
"""

from __future__ import annotations

import weakref
from typing import Any, TypeVar

import numpy as np

from interop._base.backend import Backend
from interop._base.discovery import loaded, owner_name
from interop._base.fingerprint import SMALL, fingerprint
from interop._base.spec import Array
from interop._state import constants

T = TypeVar("T")


class Table:
    """What is kept for one constant array, for as long as the array lives."""

    def __init__(self, array: Array) -> None:
        self._array = weakref.ref(array)
        self._converted: dict[Any, Array] = {}
        self._copies: dict[np.dtype[Any], Array] = {}
        self._mark: bytes | None = None
        """If this is the copy that host code gets, its fingerprint."""
        self._readers: set[Any] = set()
        self._is_spoiled = False

    def on(self, engine: Backend) -> Array:
        """A NumPy array as one of `engine`, on the CPU."""
        array: Array = self._array()
        key = engine.name, engine.asarray(np.empty(0, array.dtype), []).dtype  # JAX's can change.
        if key in self._converted:
            return self._converted[key]
        x = engine.asarray(array, [])
        if not owner_name(type(x)):
            return x
        if _on_host(x) is None:  # It stands for the array in a trace.
            _register(x, self)
        else:
            self._converted[key] = constant(x)
            if engine.numpy_dtype(x.dtype) == array.dtype:  # A compiler may pass either.
                tables[id(x)]._copies = self._copies
        return x

    def in_place_of(self, x: Array) -> Array:
        """Known memory for `x`, which has this array's values, unless it is only a shard."""
        array = self._array()
        if array is None or x.shape != (1,) * (x.ndim - array.ndim) + tuple(array.shape):
            return x
        view = np.asarray(array)
        return (view if view.dtype == x.dtype else self.shared_copy(x.dtype)).reshape(x.shape)

    def shared_copy(self, dtype: np.dtype[Any]) -> Array:
        """What host code gets. It may hold it for good, and other calls have it too."""
        view = np.asarray(self._array())
        if self._mark is not None and view.dtype == dtype:
            return view
        copy = self._copies.get(dtype)
        if copy is None or tables[id(copy)]._is_spoiled:
            copy = self._copies[dtype] = constant(np.array(view, dtype, order="C"))
            table = tables.get(id(copy)) or _register(copy, Table(copy))  # It may be narrower.
            table._mark = fingerprint(copy)
        return copy

    def is_intact_after(self, code: Any) -> bool:
        """Of a shared copy. Each piece of code is held to the promise the first time it runs."""
        if code not in self._readers:
            self._is_spoiled = fingerprint(self._array()) != self._mark
            if not self._is_spoiled:
                self._readers.add(code)
        return not self._is_spoiled


tables: dict[int, Table] = {}
"""By the id of the array."""

_by_memory: dict[Any, Table] = {}
"""A call may keep a table for longer than its array lives, whose memory is then another's."""


def constant(value: T) -> T:
    """Promise that nothing in `value` that a derivative depends on will change. Returns `value`.

    interop then neither saves it nor runs a rule again on its account. It can be any object: a
    sparse matrix, a factorization, a compiled function, a module, or a pullback. An array that is
    passed to host code is copied once, and not for each call, so that code must not write to it.
    """
    if id(value) not in tables and (view := _on_host(value)) is not None and view.nbytes > SMALL:
        table, memory = _register(value, Table(value)), _memory(view)
        if _by_memory.setdefault(memory, table) is table:
            weakref.finalize(value, _by_memory.pop, memory)
    return constants.constant(value)


def table_at(x: Array) -> Table | None:
    """The table of the constant that the NumPy array `x` is a view of."""
    return _by_memory.get(_memory(x))


def is_declared_constant(x: Array) -> bool:
    """Whether a large NumPy array, or the one that it is a whole view of, is a `constant`."""
    return bool(tables) and _memory(x) in _by_memory


def _register(array: Array, table: Table) -> Table:
    tables[id(array)] = table
    weakref.finalize(array, tables.pop, id(array), None)
    return table


def _memory(x: Array) -> Any:
    return x.ctypes.data, x.shape, x.strides, x.dtype


def _on_host(value: Any) -> Array | None:
    """A NumPy view of `value`, if it is an array of numbers whose values are on the CPU."""
    owner = owner_name(type(value))
    if owner is None:
        is_numbers = type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufc"
        return np.asarray(value) if is_numbers else None
    engine = loaded[owner]
    if not (engine.is_constant(value) and engine.is_on_cpu(value)):
        return None
    try:
        return np.asarray(value)
    except (TypeError, RuntimeError):  # It has no values, or a dtype that NumPy lacks.
        return None
