"""A call inside `torch.compile`.

Dynamo reads this module's `call`, and none of the code behind it. It sees one opaque function of
tensors, which the compiler's later stages run on fake tensors as they would run any other.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interop import Primitive, RuleError
from interop.adapter import Layout, Structure, flatten, folded, load_engine, unflatten
from interop_torch._opaque import find, key_for


class _Site:
    """One call in a compiled function: its arguments without those that vary, and its result."""

    def __init__(self, primitive: Primitive[..., Any], arguments: Layout) -> None:
        self.primitive, self.arguments = primitive, arguments
        self.result: Layout | RuleError | None = None


def call(primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    leaves, structure = flatten((tuple(args), kwargs))
    places, varying, static = [], [], []
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor | np.ndarray):
            places.append(place)
            varying.append(leaf if isinstance(leaf, Tensor) else torch.as_tensor(leaf))
        static.append(None if isinstance(leaf, Tensor | np.ndarray) else _specialized(leaf))
    key = _register(primitive, structure, tuple(places), *static)
    outputs = _run(key, *varying)
    result_structure, result_leaves, result_places = _result(key)
    results = list(result_leaves)
    for place, output in zip(result_places, outputs):
        results[place] = output
    return unflatten(result_structure, results)


def _specialized(value: Any) -> Any:
    """A static number may be symbolic under dynamic shapes. This compiles for its present value."""
    if type(value) is int:
        return operator.index(value)
    if type(value) is float:
        return torch.fx.experimental.symbolic_shapes.guard_scalar(value)
    return value


@folded
def _register(
    primitive: Primitive[..., Any], structure: Structure, places: tuple[int, ...], *leaves: Any
) -> str:
    torch.compiler.allow_in_graph(_run)  # Not on import, which would load Dynamo for everyone.
    return key_for(_Site(primitive, Layout(structure, list(leaves), places)), primitive.__name__)


def _run(key: str, *tensors: Tensor) -> tuple[Tensor, ...]:
    site, engine = find(key), load_engine("torch")
    args, kwargs = site.arguments.build(tensors)
    site.primitive.compiled_by.add("torch")
    try:
        leaves, structure = flatten(engine.call(site.primitive, args, kwargs))
    except RuleError as error:
        if site.result is not None:
            raise
        site.result = error
        return ()
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    site.result = Layout(structure, leaves, places)
    return tuple(leaves[place] for place in places)


@folded
def _result(key: str) -> tuple[Structure, tuple[Any, ...], tuple[int, ...]]:
    result = find(key).result
    if isinstance(result, RuleError):
        # Dynamo buries any other exception in one of its own.
        kind = type(type(result).__name__, (type(result), AssertionError), {})
        error = Exception.__new__(kind, *result.args)
        error.__dict__.update(result.__dict__)
        raise error from result
    return result.structure, tuple(result.leaves), tuple(result.places)
