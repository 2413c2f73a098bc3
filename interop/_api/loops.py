"""A loop on values, which each engine can compile and map."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from interop._api.barrier import barrier
from interop._api.engine import Engine
from interop._api.running import as_numbers, as_running, engine_for, take
from interop._base.backend import Like
from interop._base.discovery import owner_name
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._state.writes import is_same
from interop._values.layout import Layout, TreeMismatchError
from interop._values.trees import flatten, leaf_paths, unflatten

T = TypeVar("T")

LOOP_HAS_NO_DERIVATIVE = "put the loop in a primitive, and write a rule for that primitive"
_NUMBERS = (int, float, complex, np.generic)


def while_loop(cond: Callable[[T], Any], body: Callable[[T], T], state: T) -> T:
    """`while cond(state): state = body(state)`, as a loop that the engine can compile and map.

    The state is a tree of arrays and numbers, whose shapes and dtypes `body` keeps. A counter
    becomes an array of integers, so cast it before it meets a float. The loop has no derivative:
    it is for the code of a primitive, whose rule gives one.
    """
    engine = engine_for("while_loop", [state])
    if engine is None:
        while cond(state):
            state = body(state)
        return state
    layout, xs = take("while_loop", engine, _with_integer_arrays(engine, state))
    leaves = flatten(state)[0]
    numbers = [isinstance(leaves[place], _NUMBERS) for place in layout.places]

    def step(xs: list[Array]) -> list[Array]:
        given = [as_numbers(x) if number else x for x, number in zip(xs, numbers)]
        state = as_running(engine, body, layout.build(given))
        return _next_state(engine, layout, [engine.like(x) for x in xs], state)

    xs = engine.while_loop(lambda xs: as_running(engine, cond, layout.build(xs)), step, xs)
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
    leaves, places, xs = _leaves_like(layout, state), set(layout.places), []
    for place, (old, new) in enumerate(zip(layout.leaves, leaves)):
        if place not in places and not is_same(old, new):
            raise RuleError(
                f"the body of while_loop changed state{leaf_paths(layout.structure)[place]} from "
                f"{old!r}, which is no array or number and so is fixed: start with an array"
            )
    for place, (shape, dtype, _) in zip(layout.places, likes):
        value = leaves[place]
        x = value if owner_name(type(value)) else engine.asarray(value, likes)
        kinds = engine.kind(x.dtype), engine.kind(dtype)
        if tuple(x.shape) != tuple(shape) or "buifc".find(kinds[0]) > "buifc".find(kinds[1]):
            path = leaf_paths(layout.structure)[place]
            raise RuleError(
                f"the body of while_loop turned state{path} from {dtype} of shape {tuple(shape)} "
                f"into {x.dtype} of shape {tuple(x.shape)}: start with the latter"
            )
        xs.append(engine.cast(x, dtype))
    return xs


def _leaves_like(layout: Layout, state: Any) -> list[Any]:
    """Those of `state`, in the order of the first state's."""
    leaves, structure = flatten(state)
    if structure == layout.structure:
        return leaves
    count = len(layout.leaves)
    try:
        ordered = Layout(layout.structure, layout.leaves, range(count)).arrays_of(state)
        if len(leaves) != count:
            raise TreeMismatchError(0, "", state, f"a tree of {count} leaves")
    except TreeMismatchError as error:
        raise RuleError(
            f"for state{error.path}, the body of while_loop returned {error.detail}: "
            "return the same tree as the state"
        ) from None
    return ordered
