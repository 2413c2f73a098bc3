"""PyTensor's variables as interop's arrays. A size that is unknown until run time is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from interop import Array, Spec
from interop.adapter import DelegatingEngine, Like
from interop.adapter.staging import Snapshot, private_copy


class Variables(DelegatingEngine):
    """All of the engine but `call`."""

    name = "pytensor"

    def owns(self, kind: type) -> bool:
        return issubclass(kind, Variable)

    def kind(self, dtype: Any) -> str:
        return self.numpy_dtype(dtype).kind

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]:
        return np.dtype(dtype)  # type: ignore[no-any-return]

    def like(self, x: Array) -> Like:
        # What is no tensor is refused later, by the name of its argument.
        return getattr(x.type, "shape", ()), np.dtype(getattr(x.type, "dtype", object)), None

    def spec(self, x: Array) -> Spec:
        return Spec(*self.like(x)[:2])

    def is_inexact(self, x: Array) -> bool:
        return self.like(x)[1].kind in "fc"

    def asarray(self, value: Any, beside: Sequence[Like]) -> Array:
        if not any(dtype.kind in "fc" for _, dtype, _ in beside):
            beside = [((), np.dtype(pytensor.config.floatX), None)]
        data = super().asarray(value, beside)
        # What is read-only, or an `interop.constant`, cannot be edited before the graph runs.
        if not data.dtype.isnative or Snapshot([data], []).can_change:
            data = private_copy(data)
        return pt.TensorConstant(pt.TensorType(data.dtype.name, data.shape), data)

    def stop_gradient(self, x: Array) -> Array:
        return pytensor.gradient.disconnected_grad(x)

    def may_be_tracked(self, x: Array) -> bool:
        return self.is_inexact(x)

    def is_constant(self, x: Array) -> bool:
        return False  # None has a value that NumPy can read.


def is_variable(value: Any) -> bool:
    return isinstance(value, Variable)


def variable_like(spec: Spec) -> Array:
    """A new input of a graph."""
    return pt.TensorType(spec.dtype.name, spec.shape)()
