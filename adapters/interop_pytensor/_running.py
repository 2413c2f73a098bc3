"""Running a `Function` on an engine that has values."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from interop import Array, Spec
from interop.adapter import Call, Engine, Flat, linearize, pick, place
from interop.adapter.staging import ValueJob, tokens
from interop_pytensor._function import Function
from interop_pytensor._numpy import Evaluator, evaluator
from interop_pytensor._types import rehearse

Pullback: TypeAlias = Callable[[list[Array], Sequence[int]], list[Array]]
"""From the cotangents of the outputs, with None for zero, to those of some operands."""


class Runner(ABC):
    """What programs need of a backend."""

    engine: Engine

    def __init__(self, function: Function) -> None:
        self.function = function

    def value(self, xs: list[Array]) -> list[Array]:
        function, engine = self.function, self.engine
        ys = function.gather(engine.call(function.plan.primitive, *function.arguments(xs)))
        return [engine.xp.asarray(y) if isinstance(y, int) else y for y in ys]

    def vjp(self, fn: Flat, xs: list[Array], wrt: Sequence[int]) -> tuple[list[Array], Pullback]:
        """`fn(xs)`, and its pullback to any of the operands `wrt`."""
        needs = [index in wrt for index in range(len(xs))]
        ys, pull = self.engine.vjp(lambda values: fn(place(values, needs, xs)), pick(xs, needs))

        def pullback(cotangents: list[Array], wanted: Sequence[int]) -> list[Array]:
            results = place(pull(cotangents), needs)
            return [results[index] for index in wanted]

        return ys, pullback

    def linearize(self, xs: list[Array], wrt: Sequence[int]) -> tuple[list[Array], Pullback | None]:
        """`vjp` of `value`. There need be no pullback where `pullback_at` will give one."""
        return self.vjp(self.value, xs, wrt)

    def pullback_at(self, xs: list[Array], ys: list[Array]) -> Pullback | None:
        """The pullback, if it can be had from the outputs `ys` without running the call again."""
        return None

    @abstractmethod
    def vmap(self, xs: list[Array], mapped: list[bool], size: int) -> list[Array]:
        """`value` over the first axis of the `mapped` operands."""

    @abstractmethod
    def issue(self, pullback: Pullback | None) -> Array:
        """What carries a pullback from one node to another."""

    @abstractmethod
    def redeem(self, token: Array) -> Pullback | None:
        """The pullback that `token` carries, unless it was lost on the way."""


class _Computed(Call):
    """A call whose outputs are at hand."""

    ys: list[Array]

    def value(self, xs: list[Array]) -> list[Array]:
        return self.ys


class NumPyRunner(Runner):
    """For the Python, C and Numba backends."""

    def __init__(self, function: Function, engine: Evaluator = evaluator) -> None:
        self.function, self.engine = function, engine

    def issue(self, pullback: Pullback | None) -> Array:
        if pullback is None:
            return np.zeros(tokens.TOKEN.shape, tokens.TOKEN.dtype)
        return tokens.issue(pullback)

    def redeem(self, token: Array) -> Pullback | None:
        return tokens.redeem(token) if isinstance(token, np.ndarray) else None

    def linearize(self, xs: list[Array], wrt: Sequence[int]) -> tuple[list[Array], Pullback | None]:
        """A rule needs no trace, and no copy: the node that resumes it has its arrays as inputs,
        so nothing overwrites them first."""
        call = self._bound(xs)
        if call is None:
            return self.vjp(self.value, xs, wrt)
        if has_partials(call.choice):
            return self.value(xs), None
        return self._by_rule(call, xs)

    def pullback_at(self, xs: list[Array], ys: list[Array]) -> Pullback | None:
        call = self._bound(xs)
        if call is None or not has_partials(call.choice):
            return None
        computed = _Computed(call.plan, call.engine)
        computed.ys = ys
        return self._by_rule(computed, xs)[1]

    def _bound(self, xs: list[Array]) -> Call | None:
        """The call, if its rule has just the node's inputs and outputs, and is all it takes."""
        function, primitive = self.function, self.function.plan.primitive
        call, operands = self.engine.bind(primitive, *function.arguments(xs))
        if len(operands) != len(xs) or not all(map(operator.is_, operands, xs)):
            return None
        if not primitive.host and any(y.dtype.kind not in "fc" for y in function.outputs):
            return None  # To array code, a Python integer is no array.
        if primitive.contract and primitive.contract.nan_on and call.choice.array_reverse:
            return None  # The engine's `call` gives a failed value NaN derivatives.
        return call if call.choice.eligible else None

    def _by_rule(self, call: Call, xs: list[Array]) -> tuple[list[Array], Pullback]:
        call.output = self.function.layout
        ys, residual, pull = linearize(call, xs)

        def pullback(cotangents: list[Array], wanted: Sequence[int]) -> list[Array]:
            results = pull(residual, cotangents, [index in wanted for index in range(len(xs))])
            zeros, inputs = self.engine.full, pull.inputs
            return [zeros(inputs[i], 0) if results[i] is None else results[i] for i in wanted]

        return ys, pullback

    def vmap(self, xs: list[Array], mapped: list[bool], size: int) -> list[Array]:
        function, xp = self.function, evaluator.xp
        primitive, positional = function.plan.primitive, function.plan.positional
        if not size:
            rows = [Spec(x.shape[m:], x.dtype) for x, m in zip(xs, mapped)]
            return [np.empty((0, *y.shape), y.dtype) for y in rehearse(function, rows)[1]]
        if primitive.elementwise and len(xs) == positional:
            # With equal ranks, the rows broadcast as they would alone.
            rank = max(x.ndim - m for x, m in zip(xs, mapped))
            shapes = [(size, *[1] * (rank + 1 - x.ndim), *x.shape[1:]) for x in pick(xs, mapped)]
            return self.value(place(list(map(xp.reshape, pick(xs, mapped), shapes)), mapped, xs))

        def row(index: int) -> list[Array]:
            return [x[index, ...] if m else x for x, m in zip(xs, mapped)]

        if primitive.host and len(xs) == positional and evaluator.are_constants(xs):
            call, _ = evaluator.bind(primitive, *function.arguments(row(0)))
            call.output = function.layout
            axes = [0 if m else None for m in mapped]
            return ValueJob(call).mapped(evaluator.run_host, xs, axes, size)[0]
        return list(map(xp.stack, zip(*(self.value(row(index)) for index in range(size)))))


def has_partials(choice: Any) -> bool:
    """Whether array `partials` serve reverse mode. They keep nothing from the forward pass."""
    rule = choice.reverse
    return rule is not None and rule.kind == "partials" and not rule.host
