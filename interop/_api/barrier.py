"""A value whose derivative is an error, once an engine needs it."""

from __future__ import annotations

import functools
from typing import Any

from interop._base.backend import Backend
from interop._base.discovery import owner_name
from interop._base.errors import NoDerivativeError
from interop._base.spec import Array
from interop._call.names import name_of
from interop._format.primitive import Primitive, primitive
from interop._state.graph import Graph
from interop._values.trees import flatten, unflatten


@primitive
def barrier(x: Array, *, function: str, argument: str, why: str) -> Array:
    """`x`, with a `NoDerivativeError` for a derivative."""
    return x


@barrier.rrule
def _(x: Array, *, function: str, argument: str, why: str) -> tuple[Array, Any]:
    def pullback(dy: Array) -> Any:
        raise NoDerivativeError(function, argument, why)

    return barrier(x, function=function, argument=argument, why=why), pullback


def refuse_bypass(
    engine: Backend, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any], y: Any
) -> Any:
    """No rule is attached to `y`, so for an array within a static argument the engine would
    differentiate the function's own code."""
    named = [(primitive.signature.name(at), value) for at, value in enumerate(args)]
    for name, value in [*named, *kwargs.items()]:
        held = Graph([value], lambda part: owner_name(type(part)) == engine.library).stopped
        if any(map(engine.may_be_tracked, held)):
            why = (
                f"it holds arrays that {engine.name} is tracking, where the rules cannot reach "
                "them. Pass interop.closure of it, or the arrays themselves"
            )
            stop = functools.partial(barrier, function=name_of(primitive), argument=name, why=why)
            leaves, structure = flatten(y)
            return unflatten(structure, [stop(v) if owner_name(type(v)) else v for v in leaves])
    return y
