"""A function argument together with the arrays that it has captured."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType, MethodType
from typing import Any

from interop._base.discovery import loaded, owner_name
from interop._base.spec import Array
from interop._state.contents import Cell, Editable, Scope
from interop._state.graph import Graph
from interop._state.origins import home_of, is_stateless, names_in
from interop._state.reading import readers
from interop._state.templates import Template
from interop._state.writes import SETTINGS, Write, arrays_within, is_same


@dataclass(frozen=True, eq=False)
class Closure:
    """A function as a tree, whose leaves are the arrays that it uses without being passed them."""

    code: Template
    captured: list[Array]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        fn, writes = self.code.lend(self.captured)
        result = fn(*args, **kwargs)
        if written := writes():
            _keep(written)
        return result


def _keep(writes: list[Write]) -> None:
    """Keep what a function wrote to itself, unless it may be a cache that would be wrong there.

    That is one of arrays, which are detached here, or of settings that have since changed.
    """
    is_safe = not any(arrays_within(write.now) for write in writes if not write.is_increment)
    written = {(id(write.original), write.key) for write in writes}
    for write in writes:
        made = write.contents.entries()
        for key, present in write.contents.again(write.original).entries().items():
            if type(present) in SETTINGS and (id(write.original), key) not in written:
                is_safe = is_safe and is_same(present, made.get(key))
    for write in writes:
        if write.is_increment:
            write.add()
        elif is_safe:
            write.assign()


def closure(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` as a callable tree of the engine's arrays that it has captured.

    Passed to a primitive, those arrays are then arguments like any other, and
    `rrule_via_ad(lambda fn, x: fn(x), fn, x)` gives the rule its entry for `fn`. They are found in
    closures, defaults, globals, partials and the attributes of objects, a torch module's parameters
    among them. The variables that `fn` reads are fixed at their present values, since a pullback
    may call it long after a loop has moved on.
    """
    if isinstance(fn, Closure):
        return fn
    closed = closure_over(fn, lambda value: owner_name(type(value)) is not None)
    return closed if closed.captured else closed.code.restore([])


def closure_over(fn: Callable[..., Any], takes: Callable[[Any], bool]) -> Closure:
    """`fn` as a callable tree of those of its captured values that `takes` accepts."""
    graph = Graph([fn], takes, scopes=True)
    buffers = {
        id(buffer)
        for engine in loaded.values()
        for node in graph.nodes.values()
        for buffer in engine.buffers(node.value)
    }
    arrays = [array for array in graph.stopped if id(array) not in buffers]
    return Closure(Template(fn, graph, arrays, _variables(fn, graph), keeps_originals=True), arrays)


def lift_captured(value: Any, takes: Callable[[Any], bool]) -> tuple[Template, list[Array]]:
    """Functions without the arrays that they have captured, and those arrays.

    What cannot be opened is left as it is.
    """
    graph = Graph([value], takes, scopes=True)
    return Template(value, graph, graph.stopped, _variables(value, graph)), graph.stopped


def is_equivalent(a: Any, b: Any) -> bool:
    """Whether two values are one object, or functions with the same code and the same variables."""
    pairs: list[Any] = [(a, b)]
    seen = {}
    for a, b in pairs:
        if is_same(a, b) or (id(a), id(b)) in seen:
            continue
        seen[id(a), id(b)] = a, b
        if type(a) is not type(b) or type(a) not in _FUNCTION_PARTS:
            return False
        if type(a) is FunctionType:
            if a.__globals__ is not b.__globals__ or names_in(a.__code__, "STORE_DEREF"):
                return False
            keywords = [tuple((fn.__kwdefaults__ or {}).items()) for fn in (a, b)]
            pairs += (a.__code__, b.__code__), (a.__defaults__, b.__defaults__), (*keywords,)
            pairs.append((a.__closure__, b.__closure__))
            continue
        if type(a) is functools.partial:
            pairs.append([(fn.func, fn.args, (*fn.keywords.items(),)) for fn in (a, b)])
            continue
        these, those = (readers[type(a)](value).parts for value in (a, b))  # type: ignore[operator, union-attr]
        if len(these) != len(those):
            return False
        pairs += zip(these, those)
    return True


_FUNCTION_PARTS = (FunctionType, MethodType, functools.partial, CellType, tuple)


def _variables(root: Any, graph: Graph) -> set[int]:
    """The cells and globals that users' functions read and never assign.

    Those behind an object are left out, since the object would have to be copied.
    """
    read: set[int] = set()
    assigned: set[int] = set()
    for node in graph.nodes.values():
        if type(fn := node.value) is FunctionType:
            stored = names_in(fn.__code__, "STORE_DEREF")
            cells = zip(fn.__code__.co_freevars, fn.__closure__ or ())
            is_ours = is_stateless(home_of(fn))
            assigned.update(id(cell) for name, cell in cells if is_ours or name in stored)
            if names_in(fn.__code__, "STORE_GLOBAL"):
                assigned.add(id(fn.__globals__))
    pending, seen = [id(root)], set()
    for key in pending:
        if key in graph.nodes and key not in seen:
            seen.add(key)
            contents = graph.nodes[key].contents
            if isinstance(contents, Cell | Scope):
                read.add(key)
            elif isinstance(contents, Editable):
                continue
            pending += map(id, contents.parts)
    return read - assigned
