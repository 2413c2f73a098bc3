"""PyTensor, as an engine whose calls are nodes."""

from __future__ import annotations

from typing import Any

import pytensor.tensor as pt
from pytensor.scalar import ScalarType
from pytensor.tensor.type import DenseTensorType

from interop import Primitive, RuleError
from interop.adapter import flatten
from interop.adapter.staging import running_name
from interop_pytensor._function import Function
from interop_pytensor._op import Operation
from interop_pytensor._programs import Value
from interop_pytensor._types import output_types
from interop_pytensor._variables import Variables, is_variable


class PyTensorEngine(Variables):
    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if running_name() and not any(map(is_variable, flatten((args, kwargs))[0])):
            return primitive(*args, **kwargs)  # Array code has called a registered function.
        function = Function()
        xs = function.take(primitive, args, kwargs)
        for index, x in enumerate(xs):
            if not isinstance(x.type, DenseTensorType | ScalarType):
                raise RuleError(
                    f"argument '{function.label(index)}' of {function.name} has PyTensor's type "
                    f"{x.type}. Pass a dense tensor: the .values of one with named dimensions, or "
                    "the parts of a sparse matrix in an interop.rules.sparse.CSR."
                )
        xs = list(map(pt.as_tensor_variable, xs))
        function.inputs = list(map(self.spec, xs))
        function.remember()
        function.layout, function.outputs = output_types(function, function.inputs, xs)
        if not function.outputs:
            return function.layout.build([])
        return function.layout.build(Operation(function, Value())(*xs, return_list=True))


engine = PyTensorEngine()
