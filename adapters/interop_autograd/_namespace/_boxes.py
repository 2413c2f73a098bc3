"""The Array API attributes and operators that autograd's `ArrayBox` lacks or gets wrong.

What it lacks is added for good. What would change a program's outcome is an overlay, and so holds
only in array code.
"""

import functools
from typing import Any

import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox

from interop.adapter.staging import Overlay, running_name
from interop_autograd import _namespace

from . import _elementwise, _manipulation
from ._define import Array, Function, untracked, value_of

_OPERANDS = (ArrayBox, np.ndarray, np.number, int, float, complex)


def _to_device(self: Array, device: Any, /, *, stream: Any = None) -> Array:
    if device != "cpu":
        raise ValueError(f"autograd's arrays live on 'cpu', so they cannot move to {device!r}")
    return self


def _operator(fn: Function, *, reflected: bool = False) -> Function:
    def operator(self: Array, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return fn(other, self) if reflected else fn(self, other)

    return operator


def _getitem(self: Array, key: Any) -> Array:
    # autograd's pullback adds in place, which a scalar refuses, and reads a list of booleans as
    # integers. Elsewhere it is right, and costs nothing for the elements that were not taken.
    if type(key) is list or value_of(self).ndim == 0:
        return _manipulation._index(self, key)
    return NotImplemented


def _in_array_code(mended: Function, native: Function | None) -> Function:
    """A method that is `native` outside array code, and where `mended` gives `NotImplemented`."""

    def method(self: Array, *args: Any, **kwargs: Any) -> Any:
        if running_name() == "autograd":
            result = mended(self, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if native is None:
            raise TypeError("autograd's ArrayBox does not support this operation")
        return native(self, *args, **kwargs)

    return method


_ADDED = {
    "mT": property(_manipulation.matrix_transpose),
    "real": property(_elementwise.real),
    "imag": property(_elementwise.imag),
    "device": "cpu",
    "to_device": _to_device,
    "conj": _elementwise.conj,
    "__pos__": _elementwise.positive,
    "__floordiv__": _operator(_elementwise.floor_divide),
    "__rfloordiv__": _operator(_elementwise.floor_divide, reflected=True),
}
_MENDED: dict[str, Function] = {
    "__array_namespace__": lambda self, /, *, api_version=None: _namespace,
    "__int__": lambda self: int(untracked(self)),
    "__getitem__": _getitem,
    # autograd's own rules for these turn float32 into float64, overflow early, or are wrong at
    # second order for a zero exponent.
    "__abs__": _elementwise.abs,
    "__pow__": _operator(_elementwise.pow),
    "__rpow__": _operator(_elementwise.pow, reflected=True),
    "__truediv__": _operator(_elementwise.divide),
    "__rtruediv__": _operator(_elementwise.divide, reflected=True),
}

overlay = Overlay(
    ArrayBox, {name: functools.partial(_in_array_code, fn) for name, fn in _MENDED.items()}
)

for _name, _attribute in _ADDED.items():
    if not hasattr(ArrayBox, _name):
        setattr(ArrayBox, _name, _attribute)
