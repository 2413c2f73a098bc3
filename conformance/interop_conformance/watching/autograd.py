"""Watching HIPS autograd. Private API: its boxes, its nodes and its tables of rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from autograd import core
from autograd.tracer import Box, getval, isbox, new_box

from interop.tree import flatten, unflatten
from interop_conformance.watching.calls import Function, Operand
from interop_conformance.watching.keeping import Alarm
from interop_conformance.watching.patching import patched
from interop_conformance.watching.watcher import Listener, Run, Watcher, glue_function


class AutogradWatcher(Watcher):
    name = "autograd"

    @contextmanager
    def hooks(self, listener: Listener) -> Iterator[None]:
        """A primitive cannot be intercepted, but the node that it makes is told of the call."""
        reverse = _seeing(listener, core.VJPNode.__init__)
        forward = _seeing(listener, core.JVPNode.__init__)
        with patched(core.VJPNode, "__init__", reverse), patched(core.JVPNode, "__init__", forward):
            yield

    def glue(self, fn: Any) -> Function | None:
        rules = [table.get(fn) for table in (core.primitive_vjps, core.primitive_jvps)]
        return glue_function(fn, self.name, rules, core.__name__)

    def read(self, leaf: Any) -> Operand | None:
        modes = set()
        while isbox(leaf):
            modes.add("jvp" if isinstance(leaf._node, core.JVPNode) else "vjp")
            leaf = leaf._value
        # A Python number is a setting, unless it is tracked.
        if not modes and not isinstance(leaf, np.ndarray | np.generic):
            return None
        value = np.asarray(leaf)
        return Operand(value, tuple(sorted(modes))) if value.dtype.kind in "biufc" else None

    def follow(self, function: Function, run: Run, leaves: Sequence[Any], alarm: Alarm) -> Any:
        output = run(leaves)
        inputs = [x._node for x in leaves if isbox(x)]
        nodes = [y._node for y in flatten(output)[0] if isbox(y)]
        for index, node in enumerate(nodes):
            if node not in inputs and node not in nodes[:index]:
                self.hook(node, inputs, alarm)
                nodes += getattr(node, "parents", ())
        return output

    def hook(self, node: Any, inputs: Sequence[Any], alarm: Alarm) -> None:
        if isinstance(node, core.JVPNode):
            self.judge(alarm, "jvp", [getattr(other, "g", None) for other in inputs], node.g)
        else:
            node.vjp = functools.partial(self._pull, node.vjp, alarm)

    def _pull(self, vjp: Callable[[Any], Any], alarm: Alarm, cotangent: Any) -> list[Any]:
        results = list(vjp(cotangent))
        self.judge(alarm, "vjp", cotangent, results)
        return results

    def are_finite(self, tree: Any) -> bool:
        leaves = map(getval, flatten(getval(tree))[0])
        return super().are_finite([np.asarray(x) if type(x) is float else x for x in leaves])


def _seeing(listener: Listener, original: Callable[..., None]) -> Any:
    # Every operation comes here, so each is looked into only once.
    function_for = functools.lru_cache(maxsize=1024)(watcher.glue)

    def init(node: Any, value: Any, fun: Any, *details: Any) -> None:
        original(node, value, fun, *details)
        if function := function_for(fun):
            args, kwargs, tracked, parents = details
            boxed = list(args)
            for position, parent in zip(tracked, parents):
                boxed[position] = _boxed(args[position], parent)
            attach = functools.partial(watcher.hook, node, parents)
            listener.see(function, lambda *_, **__: value, boxed, kwargs, attach)

    return init


def _boxed(tree: Any, node: Any) -> Any:
    leaves, structure = flatten(getval(tree))
    values = map(getval, leaves)
    return unflatten(
        structure, [new_box(x, 0, node) if type(x) in Box.type_mappings else x for x in values]
    )


watcher = AutogradWatcher()
