"""A call inside `torch.compile`.

Dynamo reads this module's `call`, and none of the code behind it. It sees one opaque function of
tensors, which the compiler's later stages run on fake tensors as they would run any other.
"""

from __future__ import annotations

import operator
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interop import Primitive, RuleError
from interop.adapter import Engine, flatten, load_engine
from interop.adapter.staging import (
    Layout,
    dynamo_constant,
    frames_of,
    instances,
    is_equivalent,
    lift_captured,
    unflatten_result,
)
from interop.tree import Structure
from interop_torch import _guards
from interop_torch._internals import forget_pending_symbols
from interop_torch._limits import UndeclaredOutputError
from interop_torch._opaque import find, key_for


class _Site:
    """One call in a compiled function: its arguments without those that vary, and its result."""

    def __init__(self, primitive: Primitive[..., Any], arguments: Layout) -> None:
        from interop_torch import _dynamo

        self.primitive, self.arguments = primitive, arguments
        self.state, self.is_in_subgraph = _guards.graph_state(), _dynamo.in_subgraph()
        self.result: Layout | Exception | None = None
        self.is_dropped = False
        """Whether the call turned out to belong outside the graph."""


class _Results:
    """Attributes, since Dynamo reads a dict's keys only once in a frame."""

    outside_the_graph: Any


_results = _Results()
_OUTSIDE = (
    "a primitive reads what a graph can neither pass nor guard: a tensor that is no argument, "
    "an object that the compiled function has edited, one written in C, a large "
    "package, a generator of random numbers, or a number that each call updates. Pass a positional "
    "tensor instead, or declare the object with "
    "interop.constant. (Host code with no out= also runs outside the graph.)"
)


def call(engine: Engine, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = primitive.signature.bind(tuple(args), kwargs)
    leaves, structure = flatten((args, kwargs))
    devices = [leaf.device for leaf in leaves if isinstance(leaf, Tensor) and not leaf.is_cpu]
    device = devices[0] if devices else None
    leaves = [torch.as_tensor(v, device=device) if isinstance(v, np.ndarray) else v for v in leaves]
    beside = [(v.shape, v.dtype, v.device) for v in leaves if isinstance(v, Tensor)]
    differentiable = [
        position not in primitive.static for position, a in enumerate(args) for _ in flatten(a)[0]
    ]
    places, varying, static = [], [], []
    for place, leaf in enumerate(leaves):
        if type(leaf) is float and place < len(differentiable) and differentiable[place]:
            # As a product, so that Dynamo need not compile again for each value.
            leaf = engine.asarray(1.0, beside) * leaf
        if isinstance(leaf, Tensor):
            places.append(place)
            varying.append(leaf)
        static.append(None if isinstance(leaf, Tensor) else leaf)
    if not torch.compiler.is_dynamo_compiling():  # It has given up on these arguments.
        return torch.compiler.disable(_call_eagerly)(primitive, *args, **kwargs)
    _pin("static")
    static = [_specialized(leaf) for leaf in static]
    key = _register(id(primitive), structure, tuple(places), *static)
    outputs = _run(key, *varying) if key else ()
    if not key or _drop_if_untraceable(key):
        return _results.outside_the_graph(primitive, *args, **kwargs)
    result_structure, result_leaves, result_places = getattr(_results, _publish_result(key))
    results = list(result_leaves)
    for place, output in zip(result_places, outputs):
        results[place] = output
    return unflatten_result(result_structure, results)


def _specialized(value: Any) -> Any:
    """A static number may be symbolic under dynamic shapes. This compiles for its present value."""
    if isinstance(value, FunctionType):
        repr(value)  # For a new closure over a tensor, Dynamo ends the graph here, or fails later.
    if type(value) is int:
        return operator.index(value)
    if type(value) is float:
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return value


@dynamo_constant
def _pin(local: str) -> None:
    from interop_torch import _dynamo

    _dynamo.pin(local, is_equivalent)


@dynamo_constant
def _register(identity: int, structure: Structure, places: tuple[int, ...], *leaves: Any) -> str:
    """The key of a new site, or "" if the call cannot be in a graph."""
    primitive = instances[identity]  # Before 2.13, Dynamo can pass only constants to this.
    if not hasattr(_results, "outside_the_graph"):  # On import, this would load Dynamo for all.
        torch.compiler.allow_in_graph(_run)
        _results.outside_the_graph = torch.compiler.disable(_call_eagerly, reason=_OUTSIDE)
    if lift_captured(leaves, lambda value: isinstance(value, Tensor))[1]:
        return ""
    statics = [*leaves, *frames_of([structure])]
    if _guards.cannot_be_guarded(primitive, statics):
        return ""
    _guards.guard(primitive, statics)
    return key_for(_Site(primitive, Layout(structure, list(leaves), places)), primitive.__name__)


def _call_eagerly(primitive: Primitive[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return load_engine("torch").call(primitive, args, kwargs)


def _run(key: str, *tensors: Tensor) -> tuple[Tensor, ...]:
    site, engine = find(key), load_engine("torch")
    if site.is_dropped:
        return ()
    args, kwargs = site.arguments.build(tensors)
    site.state.can_order = not site.is_in_subgraph
    try:
        # It is traced, or runs before any edit, so it has reached nothing to refuse.
        result = site.state.run(key, [], lambda _: engine.call(site.primitive, args, kwargs))
        leaves, structure = flatten(result)
    except Exception as error:
        from interop_torch import _dynamo

        if site.result is not None or not (
            isinstance(error, RuleError) or _dynamo.may_break_graph()
        ):
            raise
        site.result = error
        forget_pending_symbols()
        return ()
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    site.result = Layout(structure, leaves, places)
    return tuple(leaves[place] for place in places)


@dynamo_constant
def _drop_if_untraceable(key: str) -> bool:
    """Whether to break the graph, since the call reached host code with no declared output, or
    failed in a way that an eager call will either escape or explain."""
    from interop_torch import _dynamo

    site = find(key)
    is_settled = isinstance(site.result, Layout | RuleError)
    needs_values = isinstance(site.result, UndeclaredOutputError) or not is_settled
    site.is_dropped = needs_values and _dynamo.may_break_graph()
    return bool(site.is_dropped)


@dynamo_constant
def _publish_result(key: str) -> str:
    """Put the tree of a call's result where Dynamo can read it: a folded value holds no types."""
    result = find(key).result
    if isinstance(result, RuleError):
        # Dynamo buries any other exception in one of its own.
        kind = type(type(result).__name__, (type(result), AssertionError), {})
        error: Exception = Exception.__new__(kind, *result.args)
        error.__dict__.update(result.__dict__)
        raise error from result
    name = f"result_{len(vars(_results))}"
    setattr(_results, name, (result.structure, tuple(result.leaves), tuple(result.places)))
    return name
