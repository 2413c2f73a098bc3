"""The running engine's own derivative of any function, in the format of a rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from interop._api.engine import Engine
from interop._api.running import as_running, engine_for, take
from interop._base.backend import Like, is_numeric
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._values.layout import COTANGENT, SINGLE, TANGENT, Layout, Reading, TreeMismatchError
from interop._values.masks import pick, place, present
from interop._values.tangents import ZeroTangent, describe, is_missing
from interop._values.trees import flatten, unflatten


class _Flattened:
    """A function of trees, as a function of some of its arrays for an engine to differentiate."""

    def __init__(self, caller: str, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        engine = engine_for(caller, args)
        if engine is None:
            raise RuleError(
                f"{caller} needs an engine to differentiate with: call it in an array rule "
                "(host=False), or on an engine's arrays"
            )
        self.caller, self.fn, self.engine = caller, fn, engine
        self.layout, self.xs = take(caller, engine, args)
        if any(engine.as_tree(leaf) is not leaf for leaf in self.layout.leaves):
            leaves, structure = flatten(args)
            args = unflatten(structure, list(map(engine.as_tree, leaves)))
            self.layout, self.xs = take(caller, engine, args)
        self.varied = [engine.is_inexact(x) for x in self.xs]

    output: Layout

    def __call__(self, values: list[Array]) -> list[Array]:
        args = self.layout.build(place(values, self.varied, self.xs))
        y = as_running(self.engine, self.fn, *args)
        self.output, ys = take(self.caller, self.engine, y)
        return ys


def _tangent_arrays(
    caller: str, engine: Engine, layout: Layout, likes: list[Like], tree: Any, reading: Reading
) -> list[Array]:
    """The arrays of a tangent of `layout`'s tree; None where it is zero."""
    inexact = [engine.kind(like[1]) in "fc" for like in likes]
    is_array = layout is SINGLE and type(tree) in engine.array_types
    if is_array and inexact[0] and engine.like(tree) == likes[0]:
        return [tree]
    try:
        entries = layout.gather(tree, inexact, reading)
    except TreeMismatchError as error:
        raise RuleError(
            f"{caller} was given a tangent with {error.detail} (at {error.path or 'its root'}): "
            "give a tangent the tree of its value"
        ) from None
    arrays: list[Array] = []
    for entry, like, wanted in zip(entries, likes, inexact):
        if not wanted or entry is ZeroTangent:
            arrays.append(None)
            continue
        convert = is_numeric(entry) or isinstance(entry, int)
        array = engine.asarray(entry, [like]) if convert else entry
        if is_missing(entry) or (array := engine.project_tangent(array, like)) is None:
            raise RuleError(
                f"{caller} was given {describe(entry)} as the tangent of an array of shape "
                f"{tuple(like[0])}: give an array of that shape, or interop.ZeroTangent"
            )
        arrays.append(array)
    return arrays


def _dense(engine: Engine, layout: Layout, likes: list[Like], tangents: list[Array]) -> Any:
    """A tangent tree of plain arrays, with `ZeroTangent` for what is not differentiable."""
    arrays = [
        t
        if t is not None
        else engine.full(like, 0)
        if engine.kind(like[1]) in "fc"
        else ZeroTangent
        for t, like in zip(tangents, likes)
    ]
    return layout.build_tangent(arrays, lazy=True)


def rrule_via_ad(fn: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """`(y, pullback)` for any function of the running engine, as an rrule would give them."""
    flat = _Flattened("rrule_via_ad", fn, args)
    engine, layout, varied = flat.engine, flat.layout, flat.varied
    ys, flat_pullback = engine.vjp(flat, pick(flat.xs, varied))
    output = flat.output
    inputs, outputs = [engine.like(x) for x in flat.xs], [engine.like(y) for y in ys]

    def pullback(dy: Any) -> Any:
        cts = _tangent_arrays(
            "the pullback of rrule_via_ad", engine, output, outputs, dy, COTANGENT
        )
        results = flat_pullback(cts) if any(present(cts)) else [None] * sum(varied)
        return _dense(engine, layout, inputs, place(results, varied))

    return output.build(ys), pullback


def frule_via_ad(tangents: Any, fn: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """`(y, dy)` for any function of the running engine, with a tangent for each of `args`."""
    flat = _Flattened("frule_via_ad", fn, args)
    engine = flat.engine
    likes = [engine.like(x) for x in flat.xs]
    ts = _tangent_arrays("frule_via_ad", engine, flat.layout, likes, tangents, TANGENT)
    flat.varied = present(ts)
    if any(flat.varied):
        ys, dys = engine.jvp(flat, pick(flat.xs, flat.varied), pick(ts, flat.varied))
        # torch gives a float64 tangent to the product of a float32 scalar and a Python number.
        dys = [dy if dy is None else engine.cast(dy, y.dtype) for y, dy in zip(ys, dys)]
    else:
        ys = flat([])
        dys = [None] * len(ys)
    return flat.output.build(ys), _dense(engine, flat.output, [engine.like(y) for y in ys], dys)
