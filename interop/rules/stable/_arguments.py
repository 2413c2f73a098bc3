"""Reading arguments as NumPy reads them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import interop
from interop import Array

Axis = int | tuple[int, ...] | None
Axes = tuple[int, ...]

_NUMBERS = (bool, int, float, complex)
_INEXACT = ("real floating", "complex floating")

# `where` computes both of its sides, and NumPy would warn about the one that is thrown away.
quiet = np.errstate(divide="ignore", invalid="ignore", over="ignore", under="ignore")


def as_array(value: Any) -> Array:
    return value if hasattr(value, "dtype") else interop.namespace(value).asarray(value)


def as_tangent_of(value: Any, tangent: Array) -> Any:
    """The tangent of `as_array(value)`, or of a broadcast of it, in the shape of a nested list."""
    if not isinstance(value, list | tuple):
        return tangent
    xp = interop.namespace(tangent)
    parts = [tangent] if len(value) == 1 else xp.unstack(tangent, axis=-as_array(value).ndim)
    return type(value)(map(as_tangent_of, value, parts))


def as_operand(value: Any) -> Any:
    """A number, or an array of the engine. NumPy's integer scalars reach array code unconverted."""
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value if type(value) in _NUMBERS else as_array(value)


def inexact(*values: Any) -> list[Array]:
    """Numbers and arrays as arrays of one floating-point dtype. Arrays set the precision."""
    xp = interop.namespace(*values)
    values = tuple(map(as_operand, values))
    arrays = [v for v in values if type(v) not in _NUMBERS]
    if not any(xp.isdtype(v.dtype, _INEXACT) for v in arrays):
        dtype = xp.asarray(1j if complex in map(type, values) else 1.0).dtype
    elif len(arrays) == len(values) and all(v.dtype == arrays[0].dtype for v in arrays):
        return arrays
    else:
        dtype = xp.result_type(*values)
    return [
        xp.asarray(v, dtype=dtype) if type(v) in _NUMBERS else xp.astype(v, dtype, copy=False)
        for v in values
    ]


def axes_of(function: str, x: Array, axis: Axis) -> Axes:
    """The axes that `axis` names, counted from the front."""
    if axis is None or (x.ndim == 0 and axis in (0, -1)):
        return tuple(range(x.ndim))
    return tuple(normalize_axis_tuple(axis, x.ndim, f"{function}: axis"))


def dropped(y: Array, axes: Axes, keepdims: bool) -> Array:
    """A reduction that kept its axes, with the shape that `keepdims` asks for."""
    return y if keepdims or not axes else interop.namespace(y).squeeze(y, axis=axes)


def restored(y: Array, x: Array, axes: Axes) -> Array:
    """A reduction of `x`, with its reduced axes in place."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return interop.namespace(y).reshape(y, shape)
