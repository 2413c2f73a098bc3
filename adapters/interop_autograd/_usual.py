"""The usual call, with the fewest steps: first order in reverse, on small real arrays, by an rrule.

On such arrays the general path of `_tracing` costs several times the arithmetic. Whatever is not
recognised here is declined, and goes that way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from interop import Array
from interop.adapter import Call, Pullback, pull, run_rrule
from interop_autograd import _tracing
from interop_autograd._edits import SMALL
from interop_autograd._internals import ArrayBox, VJPNode, reverse_node


def apply_usual(call: Call, args: Sequence[Any]) -> Array | None:
    rule: Any = call.choice.reverse
    if rule.kind != "rrule" or rule.host:
        return None
    engine, xs, likes, needs, trace = call.engine, [], [], [], None
    parents: list[Any] = []
    for x in args:
        needs.append(type(x) is ArrayBox)
        if needs[-1]:
            if type(x._node) is not VJPNode or (parents and x._trace != trace):
                return None
            parents.append(x._node)
            trace, x = x._trace, x._value
        if type(x) is not ndarray or x.nbytes > SMALL or x.dtype.kind != "f":
            return None
        xs.append(x.copy())
        likes.append(engine.like(x))
    if trace is None:
        return None
    y, closure = run_rrule(call, rule, engine, xs)
    if type(y) is not ndarray or y.nbytes > SMALL or y.dtype.kind != "f":
        ys = call.outputs(engine, y, xs)
        ran = ys, closure, Pullback(call, rule, engine, xs, ys)
        return _tracing.reverse(call, xs, needs, parents, trace, ran)[0]
    like = engine.like(y)

    def vjp(dy: Array) -> list[Array]:
        if type(dy) is not ndarray or engine.like(dy) != like:
            dy = _tracing.received(engine, dy, like)
        results = pull(call, rule, engine, closure, dy, likes, needs)
        if len(results) == 1 and results[0] is not None:
            return results
        return _tracing.gradients(engine, results, likes, needs)

    return ArrayBox(y.copy(), trace, reverse_node(parents, vjp))
