"""A kernel as a custom call of XLA's."""

from __future__ import annotations

import ctypes
import functools
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop import Array, RuleError
from interop_jax._native import _handler
from interop_jax._native import _xla as xla
from interop_jax._native._work import Kernel, Part, UnfitError, Work

Fill = Callable[[Sequence[Any], Sequence[Any]], None]
"""The callback: it writes the results into its first arrays, given the operands."""

_TARGET = "interop_native"
_SLICES, _LEAST_ELEMENTS = 64, 256
"""Enough slices to even out the threads' work, but none so short that starting it would show.
They do not depend on the threads or on timing, and so neither does any rounding."""


def _array(address: int, shape: Sequence[int], dtype: Any) -> Any:
    memory = ctypes.c_byte * (math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory.from_address(address), dtype).reshape(shape)


def _for_handler(function: Callable[[int], None]) -> Any:
    """A function of the buffers as a C function of the call frame too, which gives XLA's error."""

    def run(frame: int, buffers: int) -> int:
        try:
            function(buffers)
        except BaseException:
            message = ctypes.create_string_buffer(traceback.format_exc().encode(errors="replace"))
            fields = xla.CreateError.itemsize, 0, ctypes.addressof(message), xla.INTERNAL
            arguments = np.array(fields, xla.CreateError)
            api = _array(int(_array(frame, (), xla.CallFrame)["api"]), (), xla.Api)
            create = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(
                int(api["XLA_FFI_Error_Create"])
            )
            return int(create(arguments.ctypes.data))
        return 0

    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(run)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@_for_handler
def _refuse(buffers: int) -> None:
    raise RuleError("this program runs host code, and was compiled in another process")


@functools.cache
def _register() -> Any:
    if _handler.ERROR_WORD < 0:
        raise UnfitError("this Python keeps its exceptions in an unknown place")
    minor = xla.constant(xla.shipped_header(), "XLA_FFI_API_MINOR") or 0
    handler = _handler.make_handler(minor, _address(_refuse))
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(handler.ctypes), platform="cpu")
    return handler


class Launch:
    """It owns all that the handler reads, and must live as long as the program."""

    def __init__(self, work: Work, kernel: Kernel) -> None:
        _register()
        self.work, self.kernel = work, kernel
        parts, self.rows = kernel.inputs + kernel.outputs, math.prod(work.loop)
        # XLA's operands are the call's own, which the callback needs, and then the loop's.
        self.parts = np.array(
            [
                _describe(part, len(work.inputs), index, len(kernel.inputs))
                for index, part in enumerate(parts)
            ],
            _handler.Part,
        )
        steps = [math.prod(part.core) * part.working.itemsize * part.varies for part in parts]
        self.steps = np.array([*steps, *kernel.steps], np.int64)
        self.sizes = np.array([self.rows, *kernel.sizes], np.int64)
        least = -(-_LEAST_ELEMENTS // max(math.prod(part.core) for part in parts))
        self.slice = least * -(-self.rows // (least * _SLICES))

    def stage(self, fill: Fill, xs: Sequence[Array]) -> list[Array]:
        work, operands = self.work, [(x.shape, x.dtype) for x in xs]
        results = [(part.leading + part.core, part.dtype) for part in self.kernel.outputs]
        count = len(xs) + len(self.parts)

        def repeat(buffers: int) -> None:
            addresses = _array(buffers, (count,), np.int64).tolist()
            inputs = [_array(at, *kind) for at, kind in zip(addresses, operands)]
            fill(
                [_array(at, *kind) for at, kind in zip(addresses[-len(results) :], results)], inputs
            )

        self.repeat = _for_handler(repeat)
        sizes = self.steps.ctypes.data, self.sizes.ctypes.data, len(self.sizes)
        rows = self.parts.ctypes.data, len(self.parts), self.rows, self.slice
        self.plan = np.array(
            (*self.kernel.addresses, *sizes, *rows, _address(self.repeat)), _handler.Plan
        )

        def laid_out(part: Part) -> Array:
            if not isinstance(part.source, int):  # As bytes, since JAX may lack its dtype.
                return jnp.asarray(np.frombuffer(part.source.tobytes(), np.uint8))
            x, own = xs[part.source], work.inputs[part.source]
            if not part.varies:
                return x
            return jnp.broadcast_to(x.reshape(own.leading + own.core), work.loop + own.core)

        run = jax.ffi.ffi_call(_TARGET, [jax.ShapeDtypeStruct(*result) for result in results])
        plan = np.array([_handler.KEY, self.plan.ctypes.data], np.int64)
        return list(run(*xs, *map(laid_out, self.kernel.inputs), plan=plan))


def _describe(part: Part, first: int, index: int, inputs: int) -> tuple[int, ...]:
    size, convert = math.prod(part.core), 0
    if part.dtype != part.working:
        pair = (part.dtype, part.working) if index < inputs else (part.working, part.dtype)
        convert = _handler.converter(*pair).address
    step = size * part.dtype.itemsize * part.varies
    return first + index, step, size, size * part.working.itemsize, convert
