"""One operator for all the Python code that a compiled graph must call and cannot look into."""

from __future__ import annotations

import itertools
import uuid
import weakref
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from interop import RuleError
from interop.adapter.staging import CompiledSnapshot
from interop_torch._guards import graph_state
from interop_torch._internals import (
    as_outside_an_operator,
    give_to_graph,
    has_no_values,
    in_backward_pass,
    in_compiler,
    in_dual_level,
    is_recorded,
    keep_in_order,
)

library = torch.library.Library("interop", "DEF")

# A graph names Python objects by key. The prefix keeps a graph that was saved by another process
# from finding something else under its keys.
_PREFIX = uuid.uuid4().hex[:12]
_numbers = itertools.count()
_objects: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()
_for_good: list[_Entry] = []


class _Entry:
    def __init__(self, value: Any, name: str) -> None:
        self.value, self.key = value, f"{name}:{_PREFIX}:{next(_numbers)}"
        _objects[self.key] = self

    def __deepcopy__(self, memo: object) -> _Entry:
        return self


def key_for(value: Any, name: str) -> str:
    """A name under which a graph can find `value` for the life of the process."""
    _for_good.append(entry := _Entry(value, name))
    return entry.key


def is_known(key: str) -> bool:
    return key in _objects


def find(key: str) -> Any:
    if not is_known(key):
        raise RuleError(
            f"this graph calls {key.partition(':')[0]} as it was traced in another process: "
            "compile or export it again in this one"
        )
    return _objects[key].value


class Opaque(ABC):
    """A function of tensors whose results share no memory with them, and are contiguous."""

    name: str
    home: str
    """The module whose package counts as the user's code, even if it is installed."""
    may_draw = False
    """From torch's generator, which a compiled checkpoint restores for an operator that says so."""
    may_step = False
    """If so a compiler must neither drop it nor move it past another that may."""

    @abstractmethod
    def reached(self) -> list[Any]:
        """The values through which it finds all of its state."""

    @abstractmethod
    def on(self, reached: list[Any]) -> Opaque:
        """The same function, with copies in place of those."""

    @abstractmethod
    def run(self, xs: list[Tensor]) -> list[Tensor]: ...

    @abstractmethod
    def empty(self, xs: list[Tensor]) -> list[Tensor]:
        """Tensors like the results, found without values."""


def run_opaque(function: Opaque, xs: list[Tensor]) -> list[Tensor]:
    state = graph_state()
    # A compiler counts these in a first pass, which records nothing.
    varies = function.may_step or (function.may_draw and not in_backward_pass())
    is_ordered = varies and in_compiler() and state.can_order
    if not (is_recorded() or is_ordered):  # No graph would outlive the call.
        return function.empty(xs) if any(map(has_no_values, xs)) else function.run(xs)
    if not in_compiler():  # No guard will test this graph, so it keeps the present state.
        state.snapshot = CompiledSnapshot(function.reached(), [function.home, "*"])
    entry = _Entry((function, state), function.name)
    if is_ordered:
        ys = list(torch.ops.interop.ordered(entry.key, xs))
    elif function.may_draw and in_compiler():
        ys = list(torch.ops.interop.seeded(torch.empty(0, device="cpu"), entry.key, xs))
    else:
        ys = list(torch.ops.interop.opaque(entry.key, xs))
    # A compiler discards the graph and keeps the key. `torch.func.linearize` keeps the graph.
    if in_compiler() or not in_dual_level() or not give_to_graph(entry):
        _for_good.append(entry)
    return ys


def _run(key: str, xs: list[Tensor]) -> list[Tensor]:
    """What was edited since the graph began, as before its backward pass, is put back in copies."""
    function, state = find(key)
    reached = function.reached()

    def run(edits: set[Any]) -> Any:
        if not edits:
            return function.run(xs)
        # Another call may since have filled a cache, or left its own state.
        restored, changes = state.snapshot.run_restored, state.snapshot.changes()
        ys, has_lost_writes = restored(lambda old: function.on(old).run(xs), reached, changes)
        if has_lost_writes:
            function.run(xs)  # For its writes alone, as a pullback is.
        return ys

    return as_outside_an_operator(state.run, function.name, reached, run)  # type: ignore[no-any-return]


def _define(name: str, leading: str, *tags: torch.Tag) -> None:
    library.define(f"{name}({leading}str key, Tensor[] xs) -> Tensor[]", tags=tags)
    library.impl(name, lambda *args: _run(*args[-2:]), "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(
        f"interop::{name}", lambda *args: find(args[-2])[0].empty(args[-1]), lib=library
    )


_define("opaque", "", torch.Tag.cudagraph_unsafe)
# The leading tensor tells torch which device's generator to restore.
_define("seeded", "Tensor host, ", torch.Tag.cudagraph_unsafe, torch.Tag.nondeterministic_seeded)
_define("ordered", "", torch.Tag.cudagraph_unsafe)
keep_in_order(library, "interop::ordered")
