"""Tracing an elementwise function: a box around NumPy's stand-in, with a node that records.

What `fn` does to the box is recorded as autograd's primitives, which have derivatives. What it does
to the stand-in within, having compared or unboxed it, is recorded as NumPy's work on constants.
Each primitive also runs on the stand-in, which refuses it if it is not elementwise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop import Array
from interop.adapter import tracing
from interop_autograd._internals import (
    ArrayBox,
    VJPNode,
    getval,
    new_trace,
    notrace_primitives,
    unbox,
)

_TRUSTED = ("numpy", "scipy", "autograd", "interop_autograd")
"""The packages whose primitives have elementwise derivatives wherever their values are."""


class _Node:
    """What autograd makes for each primitive that it applies to a box."""

    tape: tracing.Tape
    slot: tracing.Slot

    def __init__(
        self,
        value: Any,
        primitive: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        positions: Sequence[int],
        parents: Sequence[_Node],
    ) -> None:
        self.tape = tape = parents[0].tape
        module = getattr(primitive.fun, "__module__", "numpy")  # A ufunc may have none.
        if type(getval(value)) is not tracing.StandIn or module.split(".")[0] not in _TRUSTED:
            tape.refuse(primitive)
        slots = {position: parent.slot for position, parent in zip(positions, parents)}
        operands = [slots.get(position) or _operand(tape, a) for position, a in enumerate(args)]
        keywords = {name: _operand(tape, a) for name, a in kwargs.items()}
        self.slot = tape.step(primitive, operands, keywords)


def _operand(tape: tracing.Tape, value: Any) -> Any:
    if type(value) is not ArrayBox:
        return tracing.operand(tape, value)
    # An outer differentiation tracks it. If it came of a stand-in, no node here has seen how.
    if type(getval(value)) is tracing.StandIn:
        tape.refuse("a product of a constant and a captured variable")
    return tape.array(value)


def trace(fn: Callable[..., Array], xs: list[Array]) -> tracing.Trace:
    tape = tracing.Tape(xs[0].shape)

    def slot_of(value: Any) -> Any:
        (node,) = unbox([value], level)[1]
        return _operand(tape, value) if node is None else node.slot

    def record_call(primitive: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        values = list(map(getval, args))
        if tracing.StandIn not in map(type, values):
            return None
        samples = [np.ones(1, v.dtype) if isinstance(v, np.ndarray) else v for v in values]
        keywords = {name: tracing.operand(tape, value) for name, value in kwargs.items()}
        slot = tape.step(primitive, list(map(slot_of, args)), keywords)
        return _boxed(tape, slot, primitive(*samples, **kwargs).dtype, level)

    with new_trace() as level:
        boxes = [_boxed(tape, tape.array(x), x.dtype, level) for x in xs]
        y = tracing.recording(record_call, fn, boxes)
    if type(getval(y)) is not tracing.StandIn:
        tape.refuse("a result that it does not lead to")
    return tape.finish(slot_of(y))


def _boxed(tape: tracing.Tape, slot: tracing.Slot, dtype: Any, level: int) -> Any:
    node = _Node.__new__(_Node)
    node.tape, node.slot = tape, slot
    constant = tracing.StandIn(tape, tape.step(getval, [slot], {}), dtype)
    return ArrayBox(constant, level, node)


ArrayBox.register(tracing.StandIn)
notrace_primitives[_Node] = notrace_primitives[VJPNode]
