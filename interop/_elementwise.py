"""Asking the running engine whether a function is elementwise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._captured import lift_captured
from interop._running import engine_for
from interop._spec import Array
from interop._tracing import Trace, trace_numpy


def trace_elementwise(fn: Callable[[Array], Array], x: Array) -> Trace | None:
    """A program for `fn(x)`, if a trace proves that `fn` is elementwise. It computes no result."""
    engine = engine_for("trace_elementwise", [x])
    trace = trace_numpy if engine is None else engine.trace_elementwise
    kinds = {np.ndarray} if engine is None else engine.array_types

    def is_like_x(value: Any) -> bool:
        return type(value) in kinds and value.shape == x.shape

    # With stand-ins for these too, what `fn` makes of them alone is not computed whole.
    shell, captured = lift_captured(fn, is_like_x)
    if captured:
        with contextlib.suppress(Exception):
            return trace(lambda x, *captured: shell.restore(captured)(x), [x, *captured])
    with contextlib.suppress(Exception):  # If it is the fault of `fn`, a real call will show it.
        return trace(fn, [x])
    return None
