"""Asking the running engine whether a function is elementwise."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._api.engine import Engine
from interop._api.running import engine_for
from interop._api.tape import Trace, trace_numpy
from interop._base.spec import Array
from interop._state.closures import lift_captured


def trace_elementwise(fn: Callable[[Array], Array], x: Array) -> Trace | None:
    """A program for `fn(x)`, or None unless a trace proves that `fn` is elementwise.

    It computes no result. The program does the same at every call, even if `fn` is random or reads
    state, so it can run on an array a piece at a time. It has these fields:

    - `arrays`: `x`, and then the arrays that `fn` used, which broadcast to the shape of `x`.
    - `run`: `run(*arrays)` is `fn(x)`, and pieces of the arrays give a piece of it.
    - `length`: how many arrays it computes on the way.
    """
    engine = engine_for("trace_elementwise", [x])
    kinds = {np.ndarray} if engine is None else engine.array_types

    def is_like_x(value: Any) -> bool:
        return type(value) in kinds and value.shape == x.shape

    # With stand-ins for these too, what `fn` makes of them alone is not computed whole.
    shell, captured = lift_captured(fn, is_like_x)
    if captured:
        with contextlib.suppress(Exception):
            return _trace(engine, lambda x, *arrays: shell.restore(arrays)(x), [x, *captured])
    with contextlib.suppress(Exception):  # If it is the fault of `fn`, a real call will show it.
        return _trace(engine, fn, [x])
    return None


def _trace(engine: Engine | None, fn: Callable[..., Array], xs: list[Array]) -> Trace:
    if engine is None:
        return trace_numpy(fn, xs)
    run, arrays, length = engine.trace_elementwise(fn, xs)
    tracked = list(map(engine.may_be_tracked, arrays[1:]))

    def with_constants(x: Array, *others: Array) -> Array:
        """A rule tracks all that it is given, but an operation may have no derivative in some."""
        return run(x, *[a if t else engine.stop_gradient(a) for a, t in zip(others, tracked)])

    return Trace(with_constants, arrays, length)
