"""Taking the arrays out of a pullback's closure, and putting others in their place.

An engine must see what a pullback keeps: torch to free it, to notice edits and to run its hooks,
and JAX because a traced value is only valid where the trace passes it.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from interop._spec import Array
from interop._state.contents import Editable
from interop._state.graph import Graph
from interop._state.snapshot import Snapshot
from interop._state.templates import Template


class Lifted(NamedTuple):
    """A residual, apart from its arrays."""

    template: Template
    arrays: list[Array]
    has_numbers: bool
    """Whether it also reaches floats or other arrays, which may depend on the operands."""


def lift(residual: Any, shared: Snapshot | None, takes: Callable[[Any], bool]) -> Lifted | None:
    """The residual without the arrays that `takes` accepts; None if some may be out of reach.

    `shared` is what the residual has in common with other code, which keeps its identity.
    """
    if shared is not None and shared.has_tracked_arrays:
        return None

    def stops(value: Any) -> bool:
        return takes(value) or (shared is not None and shared.holds(value))

    graph = Graph([residual], stops)
    outer = shared.nodes if shared else {}
    if graph.has_opaque_object or graph.has_unread_code:
        return None
    if any(_is_local(kind) and id(kind) not in outer for kind in graph.classes):
        return None
    arrays = [x for x in graph.stopped if takes(x) and not (shared and shared.holds(x))]
    # Each copy starts afresh, so what a pullback memoizes never outlives the arrays it came from.
    private = [
        key
        for key, (value, contents) in graph.nodes.items()
        if isinstance(contents, Editable) and not weakref.getweakrefcount(value)
    ]
    has_numbers = graph.has_numbers or any(isinstance(x, np.ndarray) for x in graph.arrays)
    template = Template(residual, graph, arrays, private)
    return Lifted(template, arrays, has_numbers or bool(shared and shared.has_numbers))


def _is_local(kind: type) -> bool:
    """The methods of a class that a rule defines can hold anything that the rule computed."""
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    return "<locals>" in kind.__qualname__ and not is_record
