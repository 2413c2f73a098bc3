"""Static arguments as they were at the call.

A pullback, or host code in a traced function, runs later, when a loop may have changed what it
reads. Code gets the caller's own objects for as long as they are unchanged, since they are matched
by identity, and after that copies that hold the old contents.
"""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from interop._captured import lift_captured
from interop._closures import is_mutable
from interop._snapshot import Snapshot

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes, type, slice})


def are_constant(statics: Any) -> bool:
    """A quick test for the usual case: numbers, text and tuples of them."""
    for value in statics:
        kind = type(value)
        if kind not in _CONSTANTS and not (kind is tuple and are_constant(value)):
            return False
    return True


def as_it_is_now(static: Any) -> Any:
    """An array, or a local function with its variables, whose identity means nothing."""
    if type(static) is np.ndarray and is_mutable(static):
        return static.copy()
    if type(static) is FunctionType and "<" in static.__qualname__:  # A lambda, or a local one.
        fixed = lift_captured(static, lambda value: False)[0].restore([])
        fixed.__dict__, fixed.__qualname__ = static.__dict__, static.__qualname__
        return fixed
    return static


def snapshot(statics: tuple[Any, ...]) -> Snapshot | None:
    """Of what `as_it_is_now` has not copied already. None if there is nothing that could change."""
    return Snapshot(value for value in statics if type(value) is not np.ndarray) or None
