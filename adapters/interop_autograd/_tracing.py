"""Attaching a rule to autograd's graph.

The rule runs on what is left when the innermost trace is unboxed. The boxes of outer traces flow
through it, which gives the higher orders.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from autograd.extend import VSpace

from interop import Array
from interop.adapter import Call, Engine, Like, Pullback, lift, linearize, present, push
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

_SMALL = 4096
"""Up to this many bytes, a copy is quicker than finding out whether a pullback keeps the array."""


def apply(call: Call, xs: list[Array]) -> list[Array]:
    trace = top_trace(xs)
    if trace < 0:
        return call.value(xs)
    values, nodes = unbox(xs, trace)
    parents = [node for node in nodes if node is not None]
    if is_reverse(parents[0]):
        return _reverse(call, values, nodes, parents, trace)
    engine = call.engine
    ts = [node and received(engine, node.g, engine.like(x)) for node, x in zip(nodes, values)]
    ys, dys = push(call, values, ts)
    _check(call, ys + [dy for dy in dys if dy is not None], trace)
    return [y if dy is None else ArrayBox(y, trace, forward_node(dy)) for y, dy in zip(ys, dys)]


def received(engine: Engine, tangent: Any, like: Like) -> Array:
    """A tangent from autograd, which may be a Python number or lack its value's dtype."""
    if type(getval(tangent)) in (float, complex, int):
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
    if top_trace(ys) >= trace:
        raise call.captured()
    for y in ys:
        if y.dtype.kind == "O":
            raise call.escaped()


def _reverse(
    call: Call, xs: list[Array], nodes: list[Any], parents: list[Any], trace: int
) -> list[Array]:
    engine, needs = call.engine, present(nodes)
    ys, residual, pullback = _linearize_apart(call, xs)
    _check(call, ys, trace)

    def pull(cts: list[Array]) -> list[Array]:
        # autograd's cotangents are the conjugates of the adjoint's.
        cts = [
            None if ct is None else engine.conj(received(engine, ct, like))
            for ct, like in zip(cts, pullback.outputs)
        ]
        results = zip(pullback(residual, cts, needs), pullback.inputs, needs)
        gradients = [
            engine.full(like, 0) if g is None else engine.conj(g) for g, like, n in results if n
        ]
        return gradients

    if len(ys) == 1:
        if not engine.is_inexact(ys[0]):
            return ys
        return [ArrayBox(ys[0], trace, reverse_node(parents, lambda ct: pull([ct])))]
    joint = [reverse_node(parents, lambda cts: pull([cts.get(i) for i in range(len(ys))]))]
    return [
        ArrayBox(y, trace, reverse_node(joint, lambda ct, i=i: [_Cotangents({i: ct})]))  # type: ignore[misc]
        if engine.is_inexact(y)
        else y
        for i, y in enumerate(ys)
    ]


def _linearize_apart(call: Call, xs: list[Array]) -> tuple[list[Array], Any, Pullback]:
    """`linearize`, with a residual that shares no memory with an array that the caller can edit.

    autograd has no version counters, so an edit before the backward pass would go unseen.
    """
    xs, exposed = list(xs), []
    for index, x in enumerate(xs):
        if type(value := getval(x)) is np.ndarray:
            if value.nbytes <= _SMALL:
                xs[index] = with_value(x, np.ndarray.copy)
            elif value.flags.writeable or value.base is not None:
                exposed.append(value)
    ys, residual, pullback = linearize(call, xs)
    results = list(ys)
    for index, y in enumerate(ys):
        if type(value := getval(y)) is np.ndarray:
            if value.nbytes <= _SMALL:
                results[index] = with_value(y, np.ndarray.copy)
            else:
                exposed.append(value)
    if not exposed:
        return results, residual, pullback

    def is_exposed(value: Any) -> bool:
        value = getval(value)
        return type(value) is np.ndarray and any(np.may_share_memory(value, e) for e in exposed)

    lifted = lift(pullback, residual, is_exposed)
    if lifted is not None:
        return results, lifted[0].restore([_copy(array) for array in lifted[1]]), pullback
    if not any(is_exposed(x) and any(getval(x) is e for e in exposed) for x in xs):
        return [_copy(y) for y in ys], residual, pullback
    ys, residual, pullback = linearize(call, [_copy(x) for x in xs])
    return [_copy(y) for y in ys], residual, pullback


def _copy(x: Array) -> Array:
    return with_value(x, np.copy)


class _Cotangents(dict[int, Array]):
    """The cotangents of some of a call's outputs, by index. Unused outputs are absent, not zero."""


class _CotangentSpace(VSpace):  # type: ignore[misc]
    def add(self, a: _Cotangents, b: _Cotangents) -> _Cotangents:
        return _Cotangents({**a, **b})  # Each output's node reports once.

    mut_add = add


_CotangentSpace.register(_Cotangents)
