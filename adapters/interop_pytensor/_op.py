"""The one Op: a program of a call. Its derivatives and its vectorized form are more of the same."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Constant, Op
from pytensor.graph.null_type import NullType
from pytensor.tensor.exceptions import ShapeError

from interop import Array, RuleError, Spec
from interop.adapter import Flat
from interop.adapter.staging import if_repeated, owned, tokens
from interop_pytensor._function import Function, engine_of_variables
from interop_pytensor._numpy import evaluator, read_only
from interop_pytensor._programs import (
    Again,
    Derivative,
    Linearize,
    Places,
    Program,
    Pull,
    Push,
    Resume,
    Value,
    put,
    take,
)
from interop_pytensor._running import NumPyRunner, has_partials
from interop_pytensor._tape import Tracer
from interop_pytensor._types import output_types
from interop_pytensor._variables import variable_like

_TYPE = operator.attrgetter("shape", "dtype")


class Operation(Op):  # type: ignore[misc]
    """`backend` is "jax" or "numba" once a graph is being compiled for one of those."""

    __props__ = ("function", "program", "backend")

    def __init__(self, function: Function, program: Program, backend: str | None = None) -> None:
        self.function, self.program, self.backend = function, program, backend
        self._last: tuple[Any, Flat | Literal[False] | None] = None, None
        """What it last ran on, and its trace for that: False if there can be none."""
        if backend is not None:  # Neither is imported before it is used, here or by a pickle.
            importlib.import_module(f"interop_pytensor._{backend}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Operation, (self.function, self.program, self.backend)

    def __str__(self) -> str:
        modes, program = [], self.without_token()
        while isinstance(program, Derivative):
            modes.append("pullback" if type(program) is Pull else "pushforward")
            program = program.base  # type: ignore[assignment]
        return ".".join([self.function.name, *reversed(modes)])

    def without_token(self) -> Value | Derivative:
        """Its program, as it was before a rewrite had it share a pullback."""
        if isinstance(self.program, Linearize):
            return self.program.value
        return self.program.pull if isinstance(self.program, Resume) else self.program

    # ---- Types ----

    def make_node(self, *inputs: Array) -> Apply:
        xs = list(map(pt.as_tensor_variable, inputs))
        specs, program = list(map(engine_of_variables().spec, xs)), self.program
        if isinstance(program, Value):
            outputs = self._value_specs(program.depth, specs)
        elif isinstance(program, Linearize):
            outputs = [*self._value_specs(program.value.depth, specs), tokens.TOKEN]
        else:
            outputs = program.specs(specs)
        return Apply(self, xs, list(map(variable_like, outputs)))

    def _value_specs(self, depth: int, inputs: list[Spec]) -> list[Spec]:
        function = self.function
        cores, outputs = [Spec(x.shape[depth:], x.dtype) for x in inputs], function.outputs
        if not all(map(_fits, cores, function.inputs)):  # The graph was cloned with other types.
            outputs = output_types(function, cores)[1]
        batch = tuple(map(_broadcast_size, zip(*(x.shape[:depth] for x in inputs))))
        return [Spec(batch + y.shape, y.dtype) for y in outputs]

    def infer_shape(self, *args: Any) -> list[tuple[Any, ...]]:
        """A jvp is made of two pullbacks, of which the first must not run only to give a shape."""
        node, shapes = args[-2:]  # PyTensor 2 passes the graph first.
        if isinstance(self.program, Value | Linearize):
            raise ShapeError
        specs = self.program.specs([Spec(s, x.dtype) for s, x in zip(shapes, node.inputs)])
        return [spec.shape for spec in specs]

    # ---- Values ----

    def perform(self, node: Apply, inputs: Sequence[Array], cells: list[list[Array]]) -> None:
        kind = self.function.choice(), *map(_TYPE, inputs)
        last, traced = self._last
        if kind == last and traced and self.function.is_as_called():
            results = owned(traced(list(inputs)))
        else:
            results = self.function.as_called(
                lambda function: self._run(node, function, inputs), self._if_alike
            )
            if kind != last:
                self._last = kind, None
            elif traced is None:  # Sizes that change with each run are not worth a trace.
                self._last = kind, self._traced(node, inputs) or False
        for cell, y in zip(cells, results):
            cell[0] = y

    def _run(self, node: Apply, function: Function, inputs: Sequence[Array]) -> list[Array]:
        results = self.program(NumPyRunner(function), list(map(read_only, inputs)))
        # PyTensor may overwrite what it is given. But a copy of a token keeps nothing alive.
        token = [results.pop()] if isinstance(self.program, Linearize) else []
        return self.held_to_types(node, owned(results)) + token

    def _if_alike(self, first: list[Array], again: list[Array]) -> list[Array]:
        count = len(first) - isinstance(self.program, Linearize)  # Tokens differ.
        call = self.function.call_on(evaluator)
        if_repeated(call, call.engine, first[:count], again)
        return first

    def _traced(self, node: Apply, inputs: Sequence[Array]) -> Flat | None:
        program, function, choice = self.without_token(), self.function, self.function.choice()
        if isinstance(program, Pull) and isinstance(program.base, Again):
            program = program.base.value
        if not (program == Value() and choice and has_partials(choice) and function.is_pure()):
            return None
        runner = NumPyRunner(function, tracer := Tracer())
        return tracer.trace(lambda xs: self.held_to_types(node, self.program(runner, xs)), inputs)

    def held_to_types(self, node: Apply, ys: list[Array]) -> list[Array]:
        return [self.held_to_type(node, index, y) for index, y in enumerate(ys)]

    def held_to_type(self, node: Apply, index: int, y: Array) -> Array:
        """The rest of the graph was built, and compiled, for the type of this output."""
        kind = node.outputs[index].type
        if y.shape == kind.shape and y.dtype == kind.numpy_dtype:
            return y
        is_alike = y.dtype.kind == kind.numpy_dtype.kind
        if is_alike and _fits(Spec(y.shape, kind.dtype), Spec(kind.shape, kind.dtype)):
            return y.astype(kind.dtype, copy=False)
        raise RuleError(
            f"output {index} of {self} has shape {y.shape} and dtype {y.dtype}, but PyTensor's "
            f"graph was built for shape {kind.shape} and dtype {kind.dtype}. Neither may depend on "
            "values. If they depend on sizes, give those with pt.specify_shape, or declare the "
            "output with out= of interop.primitive."
        )

    def do_constant_folding(self, graph: Any, node: Apply) -> bool:
        return isinstance(self.program, Value)

    # ---- Derivatives ----

    def _moving(self, xs: Sequence[Array]) -> Places:
        """The inputs that have a derivative. The outputs that `Again` compares with have none."""
        if not self.function.plan.primitive.differentiable:
            return ()
        count = len(self.function.inputs)
        compared = range(count, count + len(self.function.outputs))
        return tuple(index for index in _inexact(xs) if index not in compared)

    def _integers(self, xs: Sequence[Array]) -> Places:
        """The integer variables. PyTensor would take one that is disconnected to have no effect."""
        if not self.function.plan.primitive.differentiable:
            return ()
        operands = enumerate(xs[: len(self.function.inputs)])
        return tuple(i for i, x in operands if np.dtype(x.dtype).kind in "iu" and _is_input(x))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        rows = self._moving(node.inputs) + self._integers(node.inputs)
        columns = _inexact(node.outputs)
        return [[i in rows and j in columns for j in range(node.nout)] for i in range(node.nin)]

    def pullback(self, xs: list[Array], ys: list[Array], cotangents: list[Array]) -> list[Array]:
        """PyTensor does not say which it needs, so all are asked for, and a rewrite drops some."""
        results, wrt = [DisconnectedType()() for _ in xs], self._moving(xs)
        given = tuple(index for index in _inexact(ys) if _is_given(cotangents[index]))
        for index in (*wrt, *self._integers(xs)):
            if why := self._why_no_gradient(xs[index], take(ys, given)):
                results[index] = grad_not_implemented(self, index, xs[index], why)
        wrt = tuple(index for index in wrt if not isinstance(results[index].type, NullType))
        if not wrt:
            return results
        cotangents = [cotangents[index].astype(ys[index].dtype) for index in given]
        base, inputs = self._as_base(xs, ys)
        if isinstance(base, Derivative):
            base, given = base.narrowed(given), tuple(range(len(given)))
            # Transposing by hand keeps PyTensor's jvp, which is two pullbacks, at first order.
            linear = range(base.count, len(inputs))
            transposed = self.related(base.transposed(), *inputs[: base.count], *cotangents)
            results, wrt = put(results, linear, transposed), tuple(i for i in wrt if i < base.count)
        pull = Pull(base, len(inputs), wrt, given)
        return put(results, wrt, self.related(pull, *inputs, *cotangents))

    def pushforward(self, xs: list[Array], ys: list[Array], tangents: list[Array]) -> list[Array]:
        results, given = [DisconnectedType()() for _ in ys], _inexact(ys)
        wrt = tuple(index for index in self._moving(xs) if _is_given(tangents[index]))
        if not (wrt and given):
            return results
        base, inputs = self._as_base(xs, ys)
        tangents = [tangents[index].astype(xs[index].dtype) for index in wrt]
        push = Push(base, len(inputs), wrt, given)
        return put(results, given, self.related(push, *inputs, *tangents))

    if not hasattr(Op, "pullback"):  # PyTensor 2.
        L_op = pullback

        def R_op(self, xs: list[Array], tangents: list[Array]) -> list[Array]:
            results = self.pushforward(xs, self.make_node(*xs).outputs, tangents)
            return [tangent if _is_given(tangent) else None for tangent in results]

    def _as_base(self, xs: list[Array], ys: list[Array]) -> tuple[Again | Derivative, list[Array]]:
        """The program that a derivative of this node differentiates, and its inputs."""
        program = self.without_token()
        if isinstance(program, Value):
            return Again(program, len(xs)), [*xs, *ys[: len(self.function.outputs)]]
        return program, list(xs[:-1] if isinstance(self.program, Resume) else xs)

    def _why_no_gradient(self, x: Array, ys: list[Array]) -> str | None:
        """What is known while the graph is built. PyMC then takes a sampler without gradients."""
        name, primitive = self.function.name, self.function.plan.primitive
        if any(np.dtype(variable.dtype).kind == "c" for variable in (x, *ys)):
            return f"PyTensor has no complex gradients: give {name} real arguments and outputs."
        if np.dtype(x.dtype).kind in "iu":
            return f"integers are data to {name}: cast the variable to a float first."
        if primitive.host and not primitive.rules:
            return f"{name} is host code, and has no rule: write @{name}.rrule."
        return None

    def related(self, program: Program, *inputs: Array) -> list[Array]:
        """The outputs of another program of the same call."""
        return list(Operation(self.function, program).make_node(*inputs).outputs)


def _inexact(variables: Sequence[Array]) -> Places:
    is_inexact = engine_of_variables().is_inexact
    return tuple(index for index, variable in enumerate(variables) if is_inexact(variable))


def _is_input(x: Array) -> bool:
    return x.owner is None and not isinstance(x, Constant)


def _is_given(tangent: Array) -> bool:
    return tangent is not None and not isinstance(tangent.type, DisconnectedType | NullType)


def _fits(spec: Spec, kind: Spec) -> bool:
    sizes = zip(spec.shape, kind.shape)
    is_alike = spec.dtype == kind.dtype and spec.ndim == kind.ndim
    return is_alike and all(known is None or size == known for size, known in sizes)


def _broadcast_size(sizes: Sequence[int | None]) -> Any:
    known = [size for size in sizes if size not in (None, 1)]
    if known:
        return known[0]
    return None if None in sizes else 1
