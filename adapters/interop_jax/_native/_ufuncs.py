"""A ufunc's own loop as a kernel."""

from __future__ import annotations

import ctypes
import math
import re
from typing import Any

import numpy as np

from interop_jax._native._work import Kernel, Part, UnfitError, Work


class _CallInfo(ctypes.Structure):
    """What `ufunc._get_strided_loop` documents. The name of its capsule carries a version."""

    NAME = b"numpy_1.24_ufunc_call_info"
    _fields_ = (
        ("strided_loop", ctypes.c_int64),
        ("context", ctypes.c_int64),
        ("auxdata", ctypes.c_int64),
        ("requires_pyapi", ctypes.c_bool),
    )


_open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_CallInfo), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def resolve(work: Work) -> tuple[list[Part], list[Part], tuple[Any, ...]]:
    """The inputs and outputs in the dtypes of the loop that NumPy chooses, and what it goes by."""
    fn = work.call.primitive.fn
    args, kwargs = work.call.plan.arguments(work.inputs)
    if (
        kwargs
        or len(args) != fn.nin
        or not all(isinstance(a, Part | int | float | complex) for a in args)
    ):
        raise UnfitError("it is given more than its arrays and numbers")
    # A run on no rows has the ufunc check the core sizes, and has Numba compile a loop.
    ys = fn(*(np.empty((0, *a.core), a.working) if type(a) is Part else a for a in args))
    given = (*map(_dtype_or_weak_type, args), *[None] * fn.nout)
    dtypes = getattr(fn, "ufunc", fn).resolve_dtypes(given)
    inputs = list(map(_converted, args, dtypes))
    outputs = work.returning(dtypes[fn.nin :], fn.nout > 1)
    shapes = [y.shape[1:] for y in (ys if fn.nout > 1 else [ys])]
    ranks = [len(part.core) for part in inputs + outputs]
    if shapes != [part.core for part in outputs] or ranks != list(map(len, _axes(fn))):
        raise UnfitError("its arrays do not have all the axes of the ufunc's own signature")
    return inputs, outputs, given


def _dtype_or_weak_type(argument: Any) -> Any:
    if type(argument) is Part:
        return argument.working
    return type(argument) if type(argument) in (int, float, complex) else np.asarray(argument).dtype


def _converted(argument: Any, dtype: np.dtype[Any]) -> Part:
    if type(argument) is not Part:
        return Part(np.asarray(argument, dtype), (), (), dtype, dtype)
    if argument.working != dtype and not np.can_cast(argument.dtype, argument.working):
        raise UnfitError(f"it has no loop for {argument.working}")
    return argument.working_in(dtype)


def _axes(ufunc: Any) -> list[list[str]]:
    cores = re.findall(r"\((.*?)\)", ufunc.signature or "()" * (ufunc.nin + ufunc.nout))
    return [re.findall(r"\w+", core) for core in cores]


def kernel(work: Work) -> Kernel:
    ufunc: Any = work.call.primitive.fn
    inputs, outputs, given = resolve(work)
    _, capsule = ufunc._resolve_dtypes_and_context(given)
    ufunc._get_strided_loop(capsule)
    info = _open_capsule(capsule, _CallInfo.NAME).contents
    if info.requires_pyapi:
        raise UnfitError("its loop needs Python")
    parts = inputs + outputs
    sizes = {
        axis: size for axes, part in zip(_axes(ufunc), parts) for axis, size in zip(axes, part.core)
    }
    steps = [
        math.prod(part.core[axis + 1 :]) * part.working.itemsize
        for part in parts
        for axis in range(len(part.core))
    ]
    addresses = info.strided_loop, info.context, info.auxdata
    return Kernel(addresses, inputs, outputs, list(sizes.values()), steps, (capsule, ufunc))
