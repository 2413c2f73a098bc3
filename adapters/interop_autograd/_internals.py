"""What this adapter needs of autograd beyond `autograd.extend`.

`defvjp` computes the value first and builds the pullback afterwards, so it cannot run a rule that
does both. The adapter therefore opens boxes and makes graph nodes itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autograd.builtins import DictBox, SequenceBox
from autograd.core import defjvp_argnums, defvjp_argnums, make_jvp, make_vjp
from autograd.extend import JVPNode, VJPNode
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import box_types, getval, notrace_primitives, trace_stack

from interop import Array

__all__ = [
    "ArrayBox",
    "DictBox",
    "SequenceBox",
    "VJPNode",
    "box_types",
    "defjvp_argnums",
    "defvjp_argnums",
    "getval",
    "make_jvp",
    "make_vjp",
    "notrace_primitives",
]


@contextmanager
def new_trace() -> Iterator[int]:
    """A level inside all others. autograd's own context would not leave it after an error."""
    before = trace_stack.top
    trace_stack.top = before + 1
    try:
        yield before + 1
    finally:
        trace_stack.top = before


def trace_count() -> int:
    """How many differentiations are under way, or more after one has failed."""
    return int(trace_stack.top) + 1


def top_trace(xs: Sequence[Array]) -> int:
    """The innermost differentiation that tracks any of `xs`, or -1."""
    top = -1
    for x in xs:
        if type(x) is ArrayBox and x._trace > top:
            top = x._trace
    return top


def unbox(xs: Sequence[Array], trace: int) -> tuple[list[Array], list[Any]]:
    """The values under one trace, and their nodes in it: None for a constant."""
    values, nodes = list(xs), [None] * len(xs)
    for index, x in enumerate(xs):
        if type(x) is ArrayBox and x._trace == trace:
            values[index], nodes[index] = x._value, x._node
    return values, nodes


def is_boxed_number(x: Array) -> bool:
    """Whether `x` is a Python float or complex that autograd is tracking."""
    while type(x) is ArrayBox:
        x = x._value
    return type(x) is float or type(x) is complex


def with_value(x: Array, convert: Callable[[Any], Array]) -> Array:
    """`x`, tracked as before, with its innermost value converted."""
    if type(x) is not ArrayBox:
        return convert(x)
    return ArrayBox(with_value(x._value, convert), x._trace, x._node)


def is_reverse(node: Any) -> bool:
    return type(node) is VJPNode


def reverse_node(parents: Sequence[Any], vjp: Callable[[Any], Sequence[Any]]) -> Any:
    node = VJPNode.__new__(VJPNode)
    node.parents, node.vjp = parents, vjp
    return node


def forward_node(tangent: Array) -> Any:
    return JVPNode.new_root(tangent)
