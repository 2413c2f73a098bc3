"""Reading arguments as NumPy reads them."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import interop
from interop import Array

Axis = int | tuple[int, ...] | None
Axes = tuple[int, ...]

# `where` computes both of its sides, and NumPy would warn about the one that is thrown away.
quiet = np.errstate(divide="ignore", invalid="ignore", over="ignore", under="ignore")


def inexact(*values: Any) -> list[Array]:
    """Numbers and arrays as arrays of one floating-point dtype."""
    xp = interop.namespace(*values)
    numbers = (bool, int, float, complex)
    values = tuple(
        v if type(v) in numbers or hasattr(v, "dtype") else xp.asarray(v) for v in values
    )
    arrays = [v for v in values if type(v) not in numbers]
    if not arrays:
        return inexact(*(xp.asarray(v + 0.0) for v in values))
    dtype = arrays[0].dtype
    if not all(getattr(v, "dtype", None) == dtype for v in values) or not is_inexact(arrays[0]):
        dtype = (
            xp.result_type(*values, 1.0) if any(map(is_inexact, arrays)) else _default(xp, values)
        )
    return [v if getattr(v, "dtype", None) == dtype else _as(xp, v, dtype) for v in values]


def _default(xp: Any, values: tuple[Any, ...]) -> Any:
    return xp.asarray(1j if complex in map(type, values) else 1.0).dtype


def _as(xp: Any, value: Any, dtype: Any) -> Array:
    return xp.astype(value, dtype) if hasattr(value, "dtype") else xp.asarray(value, dtype=dtype)


def is_inexact(x: Array) -> bool:
    return bool(interop.namespace(x).isdtype(x.dtype, ("real floating", "complex floating")))


def is_complex(x: Array) -> bool:
    return bool(interop.namespace(x).isdtype(x.dtype, "complex floating"))


def axes_of(function: str, x: Array, axis: Axis) -> Axes:
    """The axes that `axis` names, counted from the front."""
    if axis is None:
        return tuple(range(x.ndim))
    return tuple(normalize_axis_tuple(axis, x.ndim, f"{function}: axis"))


def dropped(y: Array, axes: Axes, keepdims: bool) -> Array:
    """A reduction that kept its axes, with the shape that `keepdims` asks for."""
    return y if keepdims or not axes else interop.namespace(y).squeeze(y, axis=axes)


def restored(y: Array, x: Array, axes: Axes) -> Array:
    """A reduction of `x`, with its reduced axes in place."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return interop.namespace(y).reshape(y, shape)
