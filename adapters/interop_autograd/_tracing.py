"""Attaching a rule to autograd's graph.

The rule runs on what is left when the innermost trace is unboxed. The boxes of outer traces flow
through it, which gives the higher orders.
"""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any

import numpy as np
from autograd.extend import VSpace

from interop import Array
from interop.adapter import Call, Engine, Like, present, push
from interop_autograd._edits import linearize_apart, read_only, refuse_edits, writable
from interop_autograd._internals import (
    ArrayBox,
    forward_node,
    getval,
    is_reverse,
    reverse_node,
    top_trace,
    unbox,
    with_value,
)

opened: ContextVar[int] = ContextVar("interop_autograd.opened", default=0)
"""How many of the differentiations under way have had their boxes taken off for a rule."""


def apply(engine: Engine, call: Call, xs: list[Array]) -> list[Array]:
    trace = top_trace(xs)
    if trace < 0:
        return call.value(xs)
    mark = opened.set(opened.get() + 1)
    try:
        return _unboxed(engine, call, xs, trace)
    finally:
        opened.reset(mark)


def _unboxed(engine: Engine, call: Call, xs: list[Array], trace: int) -> list[Array]:
    values, nodes = unbox(xs, trace)
    parents = [node for node in nodes if node is not None]
    if is_reverse(parents[0]):
        return reverse(engine, call, values, present(nodes), parents, trace)
    tangents = [node and received(engine, node.g, engine.like(x)) for node, x in zip(nodes, values)]
    results = push(call, list(map(read_only, values)), list(map(read_only, tangents)))
    ys, dys = (list(map(writable, arrays)) for arrays in results)
    _check(call, ys + [dy for dy in dys if dy is not None], trace)
    return [y if dy is None else ArrayBox(y, trace, forward_node(dy)) for y, dy in zip(ys, dys)]


def received(engine: Engine, tangent: Any, like: Like) -> Array:
    """A tangent from autograd, which may be a Python number or lack its value's dtype."""
    if type(tangent) is not np.ndarray and type(getval(tangent)) in (float, complex, int):
        tangent = with_value(tangent, np.asarray)
    if tangent.shape == like[0] and tangent.dtype == like[1]:
        return tangent
    projected = engine.project_tangent(tangent, like)
    if projected is None:
        projected = engine.project_cotangent(tangent, like)
    if projected is None:
        raise ValueError(f"a tangent of shape {tangent.shape} for a value of shape {like[0]}")
    return projected


def _check(call: Call, ys: list[Array], trace: int) -> None:
    for y in ys:
        if type(y) is ArrayBox and top_trace([y]) >= trace:
            raise call.captured()
        if y.dtype.kind == "O":
            raise call.escaped()


def gradients(
    engine: Engine, results: list[Array], likes: list[Like], needs: list[bool]
) -> list[Array]:
    """Adjoint cotangents as autograd takes them: dense, conjugated, and only those it needs."""
    return [
        engine.full(like, 0) if result is None else writable(engine.conj(result))
        for result, like, need in zip(results, likes, needs)
        if need
    ]


def reverse(
    engine: Engine, call: Call, xs: list[Array], needs: list[bool], parents: list[Any], trace: int
) -> list[Array]:
    ys, residual, pullback, watched = linearize_apart(call, xs, needs)
    ys = list(map(writable, ys))
    _check(call, ys, trace)

    def pull(*cotangents: Array) -> list[Array]:
        given = list(cotangents)
        for index, like in enumerate(pullback.outputs):
            if given[index] is not None:
                given[index] = read_only(engine.conj(received(engine, given[index], like)))
        if watched:
            refuse_edits(call, watched)
        results = pullback(residual, given, needs)
        return gradients(engine, results, pullback.inputs, needs)

    if len(ys) == 1:
        y = ys[0]
        return [ArrayBox(y, trace, reverse_node(parents, pull))] if y.dtype.kind in "fc" else ys
    count = len(ys)
    joint = [reverse_node(parents, lambda found: pull(*map(found.get, range(count))))]
    for index, y in enumerate(ys):
        if engine.is_inexact(y):
            node = reverse_node(joint, functools.partial(_as_one_of_several, index))
            ys[index] = ArrayBox(y, trace, node)
    return ys


def _as_one_of_several(index: int, cotangent: Array) -> list[_Cotangents]:
    return [_Cotangents({index: cotangent})]


class _Cotangents(dict[int, Array]):
    """The cotangents of some of a call's outputs, by index. Unused outputs are absent, not zero."""


class _CotangentSpace(VSpace):  # type: ignore[misc]
    def add(self, a: _Cotangents, b: _Cotangents) -> _Cotangents:
        return _Cotangents({**a, **b})  # Each output's node reports once.

    mut_add = add


_CotangentSpace.register(_Cotangents)
