"""A call in the graph of `torch.fx.symbolic_trace`, whose proxies have no shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interop import Primitive, RuleError, UnsupportedError
from interop.adapter import flatten, load_engine
from interop.adapter.staging import (
    CompiledSnapshot,
    Layout,
    frames_of,
    if_repeated,
    lift_captured,
)
from interop_torch._export import reads_settings

_GRAPH_VALUES = (torch.fx.Proxy, Tensor, int, float, complex, str, type(None))


def symbolic_call(primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """A node of `fx.symbolic_trace`'s graph for the call; None if it has no proxy."""
    leaves, structure = flatten((tuple(args), kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.fx.Proxy)]
    if not places:
        return None
    tracer, proxies = leaves[places[0]].tracer, tuple(leaves[at] for at in places)
    is_plain = all(isinstance(leaf, _GRAPH_VALUES) for leaf in leaves)
    if is_plain and not reads_settings(primitive, frames_of([structure])):
        return tracer.create_proxy("call_function", primitive, tuple(args), kwargs)
    arguments = Layout(structure, leaves, places)
    if lift_captured(arguments.leaves, lambda value: isinstance(value, torch.fx.Proxy))[1]:
        raise UnsupportedError(
            f"a function or an object that is passed to {primitive.__name__} holds a value that "
            "fx.symbolic_trace is tracing: pass that value as an argument, such as params"
        )
    values = [primitive, structure, *arguments.leaves]
    state = CompiledSnapshot(values, [primitive.__module__])
    # As arguments of the node, these are among the traced module's own.
    root = getattr(tracer, "root", torch.nn.Module())
    parameters, buffers = set(map(id, root.parameters())), set(map(id, root.buffers()))
    own = parameters | buffers
    lifted, weights = lift_captured(arguments.leaves, lambda value: id(value) in own)
    own.update(id(table) for each in root.modules() for table in (each._parameters, each._buffers))

    def call(given: Sequence[Tensor], *xs: Any) -> Any:
        for x in (*given, *xs):
            if isinstance(x, torch.fx.Proxy):  # The traced module is being traced in turn.
                return x.tracer.create_proxy("call_function", call, (given, *xs), {})

        def run(old: list[Any]) -> Any:
            args, kwargs = Layout(old[1], old[2:], places).build(xs)
            return old[0](*args, **kwargs)

        def if_alike(first: Any, again: Any) -> Any:
            call, _ = load_engine("torch").bind(primitive, *arguments.build(xs))
            a, b = (list(filter(torch.is_tensor, flatten(y)[0])) for y in (first, again))
            if_repeated(call, call.engine, a, b)
            return first

        edited = {key for key, _ in state.edits()} if weights else set()
        are_replaced = any(map(operator.is_not, given, weights))
        if not (are_replaced or edited & parameters):
            return state.run(primitive.__name__, run, values, if_alike)
        if edited - own:
            raise RuleError(
                f"the parameters that {primitive.__name__} reaches through a module or a function "
                "have changed since it was traced, and so has other state: trace again"
            )
        return run([*values[:2], *lifted.restore(list(given))] if are_replaced else values)

    return tracer.create_proxy("call_function", call, (tuple(weights), *proxies), {})
