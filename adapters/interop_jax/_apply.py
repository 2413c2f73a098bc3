"""A call of a primitive as an `Op`, differentiated by its rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp

from interop import Array, RuleError
from interop.adapter import Call, Pullback, linearize, pick, place, present, push
from interop.adapter.staging import (
    by_running_again,
    if_same_value,
    is_taken_for_real,
    refuse_undeclared_complex,
    transposing,
    with_batch_first,
)
from interop_jax._internals import (
    Linearization,
    Traced,
    is_linearized,
    is_staged,
    is_tracer,
    primal_trace,
    trace,
    underlying,
)
from interop_jax._op import Axes, LinearOp, Op, as_array, is_inexact
from interop_jax._sharding import over_shards


def apply(call: Call, xs: list[Array]) -> list[Array]:
    if not any(map(is_tracer, xs)):
        return call.value(xs)
    if not is_staged(xs):
        rule = call.choice.reverse
        if rule is None or "reverse" not in rule.modes or (opened := Linearization.of(xs)) is None:
            return RuleOp(call)(*xs)
        with opened.on_values():
            ys, make_tangents = _linearized(
                call, list(map(as_array, opened.values)), opened.tangents
            )
        with opened.on_tangents():
            return opened.closed(ys, make_tangents())
    primitive = call.primitive
    if primitive.host and primitive.elementwise and not primitive.out:
        refuse_undeclared_complex(call, list(map(call.engine.spec, xs)))
        if not call.plan.keywords:
            return over_shards(lambda shards: _staged(call, shards), xs)
    return _staged(call, xs)


def _staged(call: Call, xs: list[Array]) -> list[Array]:
    """Traced now and once, while Python's variables still hold what the caller gave them."""
    traced, captured = trace(lambda *values: call.value(list(values)), xs)
    return RuleOp(call, traced, captured)(*xs, *captured)


class RuleOp(Op):
    """Its operands are the call's, then any tracers that the primitive's code captured."""

    def __init__(
        self, call: Call, traced: Traced | None = None, captured: Sequence[Array] = ()
    ) -> None:
        self.name, self.call, self.traced, self.captured = call.name, call, traced, captured
        self.is_taken_for_real = traced is not None and is_taken_for_real(call)

    def run(self, *xs: Array) -> list[Array]:
        return self.call.value(list(xs)) if self.traced is None else self.traced(*xs)

    def abstract(self, avals: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        traced, captured = trace(self.run, avals)
        if captured:
            raise self.call.captured()
        return traced.avals, traced.effects

    def vmap(self, xs: Sequence[Array], dims: Axes, size: int) -> tuple[list[Array], int]:
        if not (self.call.primitive.broadcasts and size):
            return super().vmap(xs, dims, size)
        return apply(self.call, with_batch_first(self.call, xs, dims)), 0

    def transposing(self) -> AbstractContextManager[None]:
        return transposing(self.call)

    def jvp(self, xs: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        call, count = self.call, len(xs) - len(self.captured)
        # The rule will use the very tracers that the code captured, so they must still be current.
        if any(present(tangents[count:])) or any(
            a is not b for a, b in zip(xs[count:], self.captured)
        ):
            raise call.captured()
        xs, tangents = xs[:count], tangents[:count]
        evaluated = not any(is_tracer(underlying(t)) for t in tangents)
        if evaluated or _jax_can_transpose(call):
            reverse = any(map(is_linearized, tangents))
            ys, dys = push(call, xs, tangents, "reverse" if reverse else "forward")
        else:
            with primal_trace(xs, pick(tangents, present(tangents))[0]):
                ys, make_tangents = _linearized(call, xs, tangents)
            dys = make_tangents()
        return self._as_traced(ys), self._as_traced(dys)

    def _as_traced(self, ys: list[Array]) -> list[Array]:
        """The code around the call was traced for the function's outputs, not for the rule's."""
        if self.traced is None:
            return ys
        for y, aval in zip(ys, self.traced.avals):
            if y is not None and y.shape != aval.shape:
                raise RuleError(
                    f"a rule of {self.name} gave an output of shape {y.shape} where the function "
                    f"gives {aval.shape}: make the rule return the function's value"
                )
            if y is not None and jnp.iscomplexobj(y) and not jnp.iscomplexobj(aval):
                raise RuleError(
                    f"a rule of {self.name} gave a complex output where the function is declared "
                    f"to give {aval.dtype}: make the rule return the function's value, or declare "
                    "a complex output with out= of interop.primitive"
                )
        cast = self.call.engine.cast
        return [y if y is None else cast(y, a.dtype) for y, a in zip(ys, self.traced.avals)]


def _jax_can_transpose(call: Call) -> bool:
    """Whether one array rule, written in forward mode, is the choice for both modes."""
    rule = call.choice.forward
    if rule is None or rule.host:
        return False
    return rule is call.choice.reverse and "forward" in rule.modes


def _linearized(
    call: Call, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], Callable[[], list[Array]]]:
    """The outputs, and a function for their tangents. Those come from forward mode if JAX evaluates
    them, and from the pullback if it transposes them. Only then are the unused outputs known."""
    engine, needs = call.engine, present(tangents)
    ys, residual, pullback = linearize(call, xs, needs)
    inexact = [is_inexact(y) for y in ys]
    kept, pull = _as_operands(xs, ys, residual, pullback)
    first = list(map(engine.copy, ys))
    count, stop = len(kept), len(kept) + len(xs)

    def forward(saved: list[Array], given: list[Array]) -> list[Array]:
        again, dys = push(call, saved[count:stop], place(given, needs))
        return pick(if_same_value(call, saved[count:stop], saved[stop:], again, dys), inexact)

    def backward(saved: list[Array], cotangents: list[Array]) -> list[Array]:
        adjoint = place(engine.conjugates(cotangents), inexact)
        return engine.conjugates(pick(pull(saved[:count], adjoint, needs), needs))

    if not any(inexact):
        return ys, lambda: [None] * len(ys)
    avals = [jax.typeof(y).to_tangent_aval() for y in pick(ys, inexact)]
    op = LinearOp(f"linearized({call.name})", stop + len(ys), avals, forward, backward)
    return ys, lambda: place(op(*kept, *xs, *first, *pick(tangents, needs)), inexact)


def _as_operands(
    xs: list[Array], ys: list[Array], residual: Any, pullback: Pullback
) -> tuple[list[Array], Callable[..., list[Array]]]:
    """The tracers in a residual, and the pullback as a function of them."""
    if not any(map(is_tracer, (*xs, *ys))):
        return [], lambda kept, cotangents, needs: pullback(residual, cotangents, needs)
    lifted = pullback.lift(residual, is_tracer)
    if lifted is None:
        return _as_operands(xs, ys, *by_running_again(pullback, xs, ys))
    restore = lifted.restore
    return lifted.arrays, lambda kept, cotangents, needs: pullback(restore(kept), cotangents, needs)
