"""What array code can ask of the engine that is running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from interop._arguments import take_arrays
from interop._arrays import Like, is_numeric
from interop._discovery import loaded, owner_name, running, running_name
from interop._engine import Engine
from interop._errors import RuleError
from interop._layout import Layout, TreeMismatchError
from interop._modes import pick, place, present
from interop._register import barrier
from interop._spec import Array
from interop._tangents import ZeroTangent, describe, is_missing
from interop._trees import flatten, unflatten

T = TypeVar("T")

LOOP_HAS_NO_DERIVATIVE = "put the loop in a primitive, and write a rule for that primitive"


def _engine_for(function: str, values: Sequence[Any]) -> Engine | None:
    name = running_name()
    if name is None:
        for leaf in flatten(tuple(values))[0]:
            owner = owner_name(type(leaf))
            if name is not None and owner is not None and owner != name:
                raise _two_engines(function, name, owner)
            name = name or owner
    return None if name is None else loaded[name]


def _two_engines(function: str, one: str, other: str) -> RuleError:
    return RuleError(f"{function} was given arrays of {one} and of {other}: convert them to one")


def namespace(*arrays: Any) -> Any:
    """The Array API namespace for these arrays, with `linalg` and `fft`.

    Inside an array rule it is that of the engine running the rule, whatever the arrays' types.
    """
    if (name := running_name()) is not None:
        return loaded[name].xp
    engine = _engine_for("namespace", arrays)
    if engine is not None:
        return engine.xp
    from interop import _numpy_namespace

    return _numpy_namespace


class EngineInfo(NamedTuple):
    """What an engine can do."""

    name: str
    has_forward_mode: bool
    fuses: bool
    """Whether it can compile array code, fusing operations so that they need no temporaries."""


def engine_of(*arrays: Any) -> EngineInfo:
    """The engine of these arrays, or the one running the rule. Plain arrays give "numpy"."""
    engine = _engine_for("engine_of", arrays)
    if engine is None:
        return EngineInfo("numpy", has_forward_mode=False, fuses=False)
    return EngineInfo(engine.name, engine.has_forward_mode, engine.fuses)


def stop_gradient(x: T) -> T:
    """An array, or a tree of them, as a constant."""
    leaves, structure = flatten(x)
    for index, leaf in enumerate(leaves):
        owner = owner_name(type(leaf))
        if owner is not None:
            leaves[index] = loaded[owner].stop_gradient(leaf)
    return unflatten(structure, leaves)  # type: ignore[no-any-return]


def _take(function: str, engine: Engine, tree: Any) -> tuple[Layout, list[Array]]:
    return take_arrays(engine, tree, lambda _, owner: _two_engines(function, engine.name, owner))


def _as_running(engine: Engine, fn: Callable[..., T], *args: Any) -> T:
    mark = running.set(engine)
    try:
        return fn(*args)
    finally:
        running.reset(mark)


def while_loop(cond: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`while cond(state): state = body(state)`, as a loop that the engine can compile and map.

    The state is a tree of arrays and numbers, whose shapes and dtypes `body` keeps. The loop has
    no derivative: it is for the code of a primitive, whose rule gives one.
    """
    engine = _engine_for("while_loop", [state])
    if engine is None:
        while cond(state):
            state = body(state)
        return state
    layout, xs = _take("while_loop", engine, _with_integer_arrays(engine, state))

    def step(xs: list[Array]) -> list[Array]:
        state = _as_running(engine, body, layout.build(xs))
        return _next_state(engine, layout, [engine.like(x) for x in xs], state)

    xs = engine.while_loop(lambda xs: _as_running(engine, cond, layout.build(xs)), step, xs)
    why = LOOP_HAS_NO_DERIVATIVE
    stopped = [barrier(x, function="while_loop", argument="state", why=why) for x in xs]
    return layout.build(stopped)  # type: ignore[no-any-return]


def _with_integer_arrays(engine: Engine, state: Any) -> Any:
    """A counter changes from one turn to the next, so it cannot be static."""
    leaves, structure = flatten(state)
    beside = [engine.like(leaf) for leaf in leaves if owner_name(type(leaf)) == engine.name]
    counters = [isinstance(leaf, int | np.integer | np.bool_) for leaf in leaves]
    return unflatten(
        structure, [engine.asarray(v, beside) if c else v for v, c in zip(leaves, counters)]
    )


def _next_state(engine: Engine, layout: Layout, likes: list[Like], state: Any) -> list[Array]:
    try:
        values = layout.gather(state, [True] * len(likes))
    except TreeMismatchError as error:
        raise RuleError(
            f"for state{error.path}, the body of while_loop returned {error.detail}: "
            "return the same tree as the state"
        ) from None
    xs = []
    for path, value, (shape, dtype, _) in zip(layout.paths(), values, likes):
        x = value if owner_name(type(value)) else engine.asarray(value, likes)
        kinds = engine.kind(x.dtype), engine.kind(dtype)
        if tuple(x.shape) != tuple(shape) or "buifc".find(kinds[0]) > "buifc".find(kinds[1]):
            raise RuleError(
                f"the body of while_loop turned state{path} from {dtype} of shape {tuple(shape)} "
                f"into {x.dtype} of shape {tuple(x.shape)}: start with the latter"
            )
        xs.append(engine.cast(x, dtype))
    return xs


class _Flattened:
    """A function of trees, as a function of some of its arrays for an engine to differentiate."""

    def __init__(self, caller: str, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        engine = _engine_for(caller, args)
        if engine is None:
            raise RuleError(
                f"{caller} needs an engine to differentiate with: call it in an array rule "
                "(host=False), or on an engine's arrays"
            )
        self.caller, self.fn, self.engine = caller, fn, engine
        self.layout, self.xs = _take(caller, engine, args)
        self.varied = [engine.is_inexact(x) for x in self.xs]

    output: Layout

    def __call__(self, values: list[Array]) -> list[Array]:
        args = self.layout.build(place(values, self.varied, self.xs))
        y = _as_running(self.engine, self.fn, *args)
        self.output, ys = _take(self.caller, self.engine, y)
        return ys


def _tangent_arrays(
    caller: str, engine: Engine, layout: Layout, likes: list[Like], tree: Any
) -> list[Array]:
    """The arrays of a tangent of `layout`'s tree; None where it is zero."""
    inexact = [engine.kind(like[1]) in "fc" for like in likes]
    try:
        entries = layout.gather(tree, inexact)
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
        cts = _tangent_arrays("the pullback of rrule_via_ad", engine, output, outputs, dy)
        results = flat_pullback(cts) if any(present(cts)) else [None] * sum(varied)
        return _dense(engine, layout, inputs, place(results, varied))

    return output.build(ys), pullback


def frule_via_ad(tangents: Any, fn: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """`(y, dy)` for any function of the running engine, with a tangent for each of `args`."""
    flat = _Flattened("frule_via_ad", fn, args)
    engine = flat.engine
    likes = [engine.like(x) for x in flat.xs]
    ts = _tangent_arrays("frule_via_ad", engine, flat.layout, likes, tangents)
    flat.varied = present(ts)
    if any(flat.varied):
        ys, dys = engine.jvp(flat, pick(flat.xs, flat.varied), pick(ts, flat.varied))
    else:
        ys = flat([])
        dys = [None] * len(ys)
    return flat.output.build(ys), _dense(engine, flat.output, [engine.like(y) for y in ys], dys)
