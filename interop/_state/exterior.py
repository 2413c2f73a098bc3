"""What can be seen of an object that cannot be copied."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

import numpy as np

from interop._state.contents import Editable
from interop._state.origins import native_base
from interop._state.reading import Kind, reader_for


class Compiled(str):
    """The name of a field that compiled code can read, whether or not Python code names it."""

    __slots__ = ()


MEMORY = Compiled("<memory>")


class Exterior(Editable):
    """Its first parts are the objects that it leads to by no name."""

    def __init__(self, value: Any) -> None:
        held, entries = [], {}
        with contextlib.suppress(ReferenceError):  # A proxy may have lost its object.
            held = [value.__class__, *_held_by(value)]
            entries = dict(value if value is os.environ else getattr(value, "__dict__", {}))
            if reader_for(type(value)) is not Kind.ARRAY:
                entries.update(_fields(value))
        self.needs, self.names = len(held), tuple(entries)
        self.parts = (*held, *entries.values())


def _held_by(value: Any) -> Sequence[Any]:
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype.hasobject else []
    if isinstance(value, weakref.ref):
        return [value()]
    if hasattr(value, "_b_base_"):  # Of ctypes. NumPy's `data_as` leaves its array in `_arr`.
        return [getattr(value, "_arr", None), value._objects]
    return gc.get_referents(value) if native_base(type(value)) is type(value) else []


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Its slots, and what compiled code keeps in it. That comes as a new object, so as bytes."""
    with contextlib.suppress(TypeError, ValueError):
        yield MEMORY, memoryview(value).tobytes()
    if isinstance(value, ContextVar):
        with contextlib.suppress(LookupError):
            yield Compiled("<value>"), value.get()
    kind: type = type(value)
    for name, member in _descriptors(kind):
        with contextlib.suppress(Exception):  # It need not have a value yet.
            part = member.__get__(value)
            if type(name) is not Compiled:
                yield name, part
            elif isinstance(part, _VALUES) and not (array := np.asarray(part)).dtype.hasobject:
                yield name, array.tobytes()


_VALUES = int, float, complex, str, np.ndarray, list, tuple


@functools.lru_cache(256)
def _descriptors(kind: type) -> list[tuple[str, Any]]:
    found = []
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if not name.startswith("__") and _is_field(member):
                is_slot = type(member) is MemberDescriptorType and "__slots__" in vars(base)
                found.append((name if is_slot else Compiled(name), member))
    return found


def _is_field(member: Any) -> bool:
    """A compiled property that cannot be set may compute anything, or crash before a solve."""
    if isinstance(member, property):  # As pybind11 and nanobind make them.
        return member.fset is not None and type(member.fset) is not FunctionType
    if type(member) is GetSetDescriptorType:  # As Cython does. It ends with its C definition.
        last = id(member) + type(member).__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
        _name, _getter, setter = ctypes.POINTER(ctypes.c_void_p).from_address(last)[:3]
        return setter is not None
    return type(member) is MemberDescriptorType
