"""Making arrays, and changing or asking about their dtypes."""

from typing import Any

import numpy as np

from . import _define
from ._define import Array, value_of
from ._define import compat as _numpy
from ._elementwise import where
from ._manipulation import broadcast_to, stack

empty = _numpy.empty
eye = _numpy.eye
ones = _numpy.ones
zeros = _numpy.zeros
isdtype = _numpy.isdtype
empty_like = _define.constant(_numpy.empty_like)
ones_like = _define.constant(_numpy.ones_like)
zeros_like = _define.constant(_numpy.zeros_like)
can_cast = _define.constant(_numpy.can_cast)
finfo = _define.constant(_numpy.finfo)
iinfo = _define.constant(_numpy.iinfo)
result_type = _define.constant(_numpy.result_type)
arange = _define.left_out(_numpy.arange, "arange")
from_dlpack = _define.left_out(_numpy.from_dlpack, "from_dlpack")

_cast = _define.projection(lambda x, dtype: np.array(x, dtype))


@_define.composite(_numpy.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    if np.dtype(dtype).kind not in "fc":
        return value_of(x).astype(dtype)
    return _cast(x, dtype)


@_define.composite(_numpy.asarray)
def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    x = stack([asarray(item) for item in obj]) if _define.is_sequence(obj) else obj
    value = _define.untracked(x)
    if isinstance(value, np.ndarray) and (dtype is None or dtype == value.dtype) and not copy:
        return x
    return astype(x, value_of(x).dtype if dtype is None else dtype)


@_define.composite(_numpy.full)
def full(shape: Any, fill_value: Array, dtype: Any = None, *, device: Any = None) -> Array:
    return asarray(broadcast_to(fill_value, shape), dtype, copy=True)


@_define.composite(_numpy.full_like)
def full_like(x: Array, /, fill_value: Array, dtype: Any = None, *, device: Any = None) -> Array:
    like = value_of(x)
    return full(like.shape, fill_value, dtype=like.dtype if dtype is None else dtype)


@_define.composite(_numpy.linspace)
def linspace(
    start: Array,
    stop: Array,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    ends = np.broadcast(value_of(start), value_of(stop))
    weight = np.linspace(0, 1, num, endpoint=endpoint, dtype=result_type(start, stop))
    weight = weight.reshape((num,) + (1,) * ends.ndim)
    return asarray(where(weight == 1, stop, start + weight * (stop - start)), dtype)
