"""Taking the arrays out of a pullback's closure, and putting others in their place.

An engine must see what a pullback keeps: torch to free it, to notice edits and to run its hooks,
and JAX because a traced value is only valid where the trace passes it.
"""

from __future__ import annotations

import dataclasses
import gc
import weakref
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from interop._base.spec import Array
from interop._state.contents import Editable
from interop._state.graph import Graph
from interop._state.origins import names_in
from interop._state.reading import Kind, reader_for
from interop._state.snapshot import Snapshot
from interop._state.templates import Template


class Lifted(NamedTuple):
    """A residual, apart from its arrays."""

    restore: Callable[[Sequence[Array]], Any]
    """Gives a copy of the residual that holds other arrays."""
    arrays: list[Array]
    has_numbers: bool
    """Whether it also reaches floats or other arrays, which may depend on the operands."""


def lift(residual: Any, shared: Snapshot | None, takes: Callable[[Any], bool]) -> Lifted | None:
    """The residual without the arrays that `takes` accepts; None if some may be out of reach.

    `shared` is what the residual has in common with other code, which keeps its identity.
    """
    if shared is not None and shared.has_tracked_arrays:
        return None
    if type(residual) is FunctionType and (lifted := _lift_variables(residual, shared, takes)):
        return lifted

    def stops(value: Any) -> bool:
        return takes(value) or (shared is not None and shared.holds(value))

    graph = Graph([residual], stops)
    outer = shared.nodes if shared else {}
    if graph.opaque_objects or graph.has_unread_code:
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
    return Lifted(template.restore, arrays, has_numbers or bool(shared and shared.has_numbers))


def lift_list(residual: list[Array], takes: Callable[[Any], bool]) -> Lifted:
    """`lift` for a list of arrays."""
    rest = [None if takes(x) else x for x in residual]

    def restore(arrays: Sequence[Array]) -> list[Array]:
        given = iter(arrays)
        return [next(given) if x is None else x for x in rest]

    return Lifted(restore, list(filter(takes, residual)), has_numbers=False)


def _lift_variables(
    fn: FunctionType, shared: Snapshot | None, takes: Callable[[Any], bool]
) -> Lifted | None:
    """Most pullbacks hold their arrays directly, and there is no graph to walk. None for others."""
    code, scope = fn.__code__, fn.__globals__
    if fn.__defaults__ or fn.__kwdefaults__ or names_in(code, "STORE_DEREF"):
        return None
    if shared is not None and shared.holds(fn):
        return None
    cells: list[CellType | None] = []
    arrays, has_numbers = [], shared is not None and shared.has_numbers
    for cell in fn.__closure__ or ():
        if shared is None or not shared.holds(cell):
            for value in gc.get_referents(cell):  # None, if it was never assigned.
                if takes(value):
                    arrays.append(value)
                    cell = None  # type: ignore[assignment]
                elif (reader := reader_for(type(value))) in _NUMBERS:
                    has_numbers = True
                elif not (reader in _HOLD_NOTHING or (shared is not None and shared.holds(value))):
                    return None
        cells.append(cell)

    def restore(arrays: Sequence[Array]) -> FunctionType:
        given = map(CellType, arrays)
        closure = tuple([next(given) if cell is None else cell for cell in cells])
        return FunctionType(code, scope, None, None, closure)

    return Lifted(restore, arrays, has_numbers)


_NUMBERS = (Kind.NUMBER, Kind.ARRAY)
_HOLD_NOTHING = (Kind.INERT, Kind.MODULE, Kind.RANDOM)


def _is_local(kind: type) -> bool:
    """The methods of a class that a rule defines can hold anything that the rule computed."""
    is_record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    return "<locals>" in kind.__qualname__ and not is_record
