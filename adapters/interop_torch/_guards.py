"""Compiling again when anything changes that a primitive's array code read while it was traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from interop import Primitive
from interop.adapter.staging import Baked, CompiledSnapshot, Snapshot, Usage
from interop_torch._internals import tracing_context

T = TypeVar("T")


class GraphState:
    """The static arguments and the code of all the calls in one graph."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        """What is guarded. Host code reads its state as it runs, and so as a rule is not."""
        self.calls: list[Sequence[Any]] = []
        """The static arguments and the primitive of each call."""
        self.baked: dict[Any, str] = {}
        self.passed: dict[Any, str] = {}
        """From one host primitive to another. The backward pass finds what the last call left."""
        self.homes = ["*"]  # Dynamo guards what plain code reads in an installed package too.
        self.snapshot: CompiledSnapshot | None = None
        self.can_order = True
        """False while a call in a subgraph is traced, where torch fails on an ordered operator."""

    def make_test(self, edited: Sequence[Any]) -> Callable[[], bool]:
        """The graph has `edited` some NumPy arrays, and a compiler may do that ahead of a call."""
        for values in self.calls if edited else ():
            if any(map(Snapshot(values, self.homes).overlaps, edited)):
                self.values += values
        if not self.values:
            return lambda: True
        baked = self.baked | self.passed if len(self.calls) > 1 else self.baked
        snapshot = self.snapshot = CompiledSnapshot(self.values, self.homes, baked, is_guarded=True)
        return lambda: not snapshot.has_edits()

    def run(self, name: str, reached: Sequence[Any], fn: Callable[[set[Any]], T]) -> T:
        """`fn` of the edits so far. What that itself writes is no reason to compile again."""
        if self.snapshot is None:
            return fn(set())
        before = self.snapshot.before_run(name, reached)
        result = fn(before)
        self.snapshot.note_writes(before)
        if not before:
            self.snapshot.keep_writes()
        return result


_states: weakref.WeakKeyDictionary[Any, GraphState] = weakref.WeakKeyDictionary()


def graph_state() -> GraphState:
    """That of the graph that is being compiled, if there is one."""
    context = tracing_context()
    return GraphState() if context is None else _states.setdefault(context, GraphState())


def guard(primitive: Primitive[..., Any], statics: Sequence[Any]) -> None:
    from interop_torch import _dynamo

    state, home = graph_state(), primitive.__module__
    if not state.calls:
        _dynamo.guard_graph(state.make_test)
    state.calls.append([*statics, primitive])
    state.homes.append(home)
    if traced := primitive.traced_code:
        state.values += *statics, *traced
        baked = Baked(primitive, traced, statics)
        state.baked |= baked.by_array_code
        state.passed |= baked.by_host_code


def cannot_be_guarded(primitive: Primitive[..., Any], statics: Sequence[Any]) -> bool:
    """Whether array code may do otherwise at its next run with no change to be seen, host code
    draws or steps where it cannot be kept in order, or the call can reach anything that the
    function which is being traced has changed."""
    from interop_torch import _dynamo

    home, traced = primitive.__module__, primitive.traced_code
    usage = Usage(traced, statics, home)
    if not usage.repeats or any(isinstance(x, Tensor) for x in (*usage.arrays, *usage.stopped)):
        return True
    if _dynamo.in_subgraph():
        whole = Usage([primitive], statics, home, whole=True)
        if whole.carries_state or whole.is_random:
            return True
    objects, arrays = _dynamo.pending_edits()
    reached = Snapshot([*statics, primitive], [home, "*"])
    if reached.is_partial and usage.has_unread_code:
        return True
    return any(map(reached.holds, objects)) or any(map(reached.overlaps, arrays))
