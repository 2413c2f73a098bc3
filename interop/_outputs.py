"""Telling the arrays of a result from its static values."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any

import numpy as np

from interop._arrays import NUMPY, Arrays
from interop._discovery import owner_name
from interop._errors import RuleError
from interop._layout import SINGLE, Layout
from interop._tangents import describe
from interop._trees import flatten, leaf_paths

if TYPE_CHECKING:
    from interop._call import Call

_STATIC_OUTPUTS = (type(None), int, str, enum.Enum, np.dtype, slice)


def layout_of(call: Call, on: Arrays, y: Any) -> Layout:
    """Which leaves of a result are arrays."""
    leaves, structure = flatten(y)
    places = [i for i, leaf in enumerate(leaves) if is_output_array(on, leaf)]
    if call.primitive.differentiable and (call.primitive.host or call.choice.eligible):
        for place, leaf in enumerate(leaves):
            if not (isinstance(leaf, _STATIC_OUTPUTS) or is_output_array(on, leaf)):
                raise RuleError(
                    f"output{leaf_paths(structure)[place]} of {call.name} is {describe(leaf)}, "
                    "which would pass for a constant. Return arrays or floats, or trees of "
                    "them; if it is a constant, pass differentiable=False."
                )
    return Layout(structure, leaves, places) if structure or not places else SINGLE


def is_output_array(on: Arrays, value: Any) -> bool:
    """Integers from array code are static, as sizes are; from host code they may be results."""
    if isinstance(value, int | np.integer | np.bool_):
        return on is NUMPY or not isinstance(value, int)
    return isinstance(value, np.ndarray | float | complex | np.inexact) or bool(
        owner_name(type(value))
    )


def texts(leaves: list[Any]) -> list[str]:
    return sorted(leaf for leaf in leaves if isinstance(leaf, str))
