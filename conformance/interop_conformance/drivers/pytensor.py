"""PyTensor. An array is a graph on shared variables, which is compiled when its value is read.

Sizes are left unknown, as those of PyMC's data are, except under `jit`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode, SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, vectorize_graph

import interop
from interop import Array, UnsupportedError
from interop_conformance.drivers import Arrays, Driver, Flat

# To compile C or Numba for each of thousands of graphs would take hours.
_EAGER = Mode("py", "minimum_compile").including("merge", "ShapeOpt", "useless")
_REWRITTEN = Mode("py", "fast_run")

# PyTensor 3 has new names for the two.
_pullback = getattr(pytensor.gradient, "pullback", pytensor.gradient.Lop)
_pushforward = getattr(pytensor.gradient, "pushforward", pytensor.gradient.Rop)


class PyTensorDriver(Driver):
    name = "pytensor"
    has_strides = False
    differentiates_complex = False

    def array(self, value: Array) -> Array:
        value = np.array(value)
        return pytensor.shared(value, shape=[1 if size == 1 else None for size in value.shape])

    def numpy(self, array: Array) -> Array:
        if isinstance(array, SharedVariable):
            return np.array(array.get_value())
        return np.array(pytensor.function([], array, mode=_EAGER)())

    def is_array(self, value: Any) -> bool:
        return isinstance(value, Variable)

    def array_code(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return interop.primitive(fn)

    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        xs = _distinct(primals)
        ys = _distinct(fn(xs))

        def pullback(cotangents: Arrays) -> Arrays:
            with _refusing():
                return list(_pullback(ys, xs, _like(cotangents, ys), disconnected_inputs="ignore"))

        return ys, pullback

    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        xs = _distinct(primals)
        ys = _distinct(fn(xs))
        with _refusing():
            pushed = _pushforward(ys, xs, _like(tangents, xs), disconnected_outputs="ignore")
        # PyTensor gives every tangent in its default precision.
        return ys, [tangent.astype(y.dtype) for tangent, y in zip(pushed, ys)]

    def vmap(self, fn: Flat, mapped: Sequence[bool]) -> Flat:
        def batched(xs: Arrays) -> Arrays:
            rows = [x[0].copy() if is_mapped else x for x, is_mapped in zip(xs, mapped)]
            batches = {row: x for row, x, is_mapped in zip(rows, xs, mapped) if is_mapped}
            ys = list(fn(rows))
            size = next(iter(batches.values())).shape[0]
            return [
                pt.broadcast_to(y, (size, *y.shape)) if y.ndim == row.ndim else y
                for y, row in zip(vectorize_graph(ys, batches), ys)
            ]

        return batched

    def jit(self, fn: Flat) -> Flat:
        compiled: list[Any] = []

        def run(xs: Arrays) -> Arrays:
            values = list(map(self.numpy, xs))
            if not compiled:
                inputs = [pt.tensor(dtype=value.dtype.name, shape=value.shape) for value in values]
                outputs = list(fn(inputs))
                function = pytensor.function(inputs, outputs, _REWRITTEN, on_unused_input="ignore")
                compiled.append(function)
            return list(map(self.array, compiled[0](*values)))

        return run


def _distinct(variables: Arrays) -> list[Array]:
    """`grad` differentiates in all uses of a variable, and a transform only in those inside it."""
    return [variable.copy() for variable in variables]


def _like(tangents: Arrays, values: Arrays) -> list[Array]:
    """A tangent must broadcast along the same axes as its value."""
    return [pt.specify_shape(tangent, value.type.shape) for tangent, value in zip(tangents, values)]


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except NullTypeGradError as error:
        raise UnsupportedError(str(error)) from error


driver = PyTensorDriver()
