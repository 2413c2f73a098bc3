"""The Array API attributes and operators that autograd's `ArrayBox` lacks or gets wrong."""

from types import ModuleType
from typing import Any

import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox

from . import _elementwise, _manipulation
from ._define import Array, Function, untracked, value_of

_OPERANDS = (ArrayBox, np.ndarray, np.number, int, float, complex)
_native_getitem = ArrayBox.__getitem__


def _getitem(self: Array, key: Any) -> Array:
    # autograd's pullback adds in place, which a scalar refuses, and reads a list of booleans as
    # integers. Elsewhere it is right, and costs nothing for the elements that were not taken.
    if type(key) is list or value_of(self).ndim == 0:
        return _manipulation._index(self, key)
    return _native_getitem(self, key)


def _to_device(self: Array, device: Any, /, *, stream: Any = None) -> Array:
    if device != "cpu":
        raise ValueError(f"autograd's arrays live on 'cpu', so they cannot move to {device!r}")
    return self


def _set_operator(name: str, fn: Function) -> None:
    """Use `fn` for `__name__` and `__rname__`, and autograd's own for other libraries' arrays."""

    def method(native: Function | None, reflected: bool) -> Function:
        def operator(self: Array, other: Any) -> Any:
            if isinstance(other, _OPERANDS):
                return fn(other, self) if reflected else fn(self, other)
            return NotImplemented if native is None else native(self, other)

        return operator

    for attribute, reflected in (f"__{name}__", False), (f"__r{name}__", True):
        setattr(ArrayBox, attribute, method(getattr(ArrayBox, attribute, None), reflected))


def extend(namespace: ModuleType) -> None:
    ArrayBox.__array_namespace__ = lambda self, /, *, api_version=None: namespace
    ArrayBox.mT = property(_manipulation.matrix_transpose)
    ArrayBox.real = property(_elementwise.real)
    ArrayBox.imag = property(_elementwise.imag)
    ArrayBox.device = "cpu"
    ArrayBox.to_device = _to_device
    ArrayBox.conj = _elementwise.conj
    ArrayBox.__pos__ = _elementwise.positive
    ArrayBox.__int__ = lambda self: int(untracked(self))
    ArrayBox.__getitem__ = _getitem
    _set_operator("floordiv", _elementwise.floor_divide)
    # autograd's own rules for these turn float32 into float64, overflow early, or are wrong at
    # second order for a zero exponent.
    ArrayBox.__abs__ = _elementwise.abs
    _set_operator("pow", _elementwise.pow)
    _set_operator("truediv", _elementwise.divide)
