"""Looking at a value, and branching on it, in code that may be compiled or mapped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from interop._api.loops import while_loop
from interop._api.running import engine_for, namespace
from interop._base.backend import NUMPY
from interop._base.discovery import loaded, owner_name
from interop._base.errors import RuleError
from interop._base.spec import Array

T = TypeVar("T")


def concrete(x: Array) -> bool | int | None:
    """The Python value of a 0-d boolean or integer array, or None where it is traced or mapped.

    On an accelerator this waits for the value.
    """
    owner = owner_name(type(x))
    if owner is None:
        # NumPy's arrays are the running engine's own if it is autograd, or computes with autograd.
        engine, x = engine_for("concrete", []), np.asarray(x)
        backend = engine if engine and np.ndarray in engine.array_types else NUMPY
    else:
        backend = loaded[owner]
    # A float would be a constant from here on, and its derivative would be lost without a word.
    if x.ndim or backend.kind(x.dtype) not in "biu":
        raise RuleError(
            f"concrete: argument 'x' is {x.dtype} of shape {tuple(x.shape)}. Pass one boolean or "
            "integer, such as xp.all(x > 0)."
        )
    value = backend.read(x)
    return None if type(value) is list else value


def with_fallback(value: T, safe: Array, fallback: Callable[..., T], *arrays: Array) -> T:
    """`value` if all of `safe` is true, and otherwise `fallback(*arrays)`, a tree like `value`.

    The fallback runs only if it is needed, in compiled code too; under `vmap`, if any row needs it.
    There the branch is a `while_loop` of one turn or none, which has no derivative: it is for the
    code of a primitive, or for constants.
    """
    xp = namespace(safe)
    safe = xp.all(safe)
    is_safe = concrete(safe)
    if is_safe is not None:
        return value if is_safe else fallback(*arrays)

    def turn(state: tuple[Array, T]) -> tuple[Array, T]:
        done = state[0]
        # A compiler would move work that does not depend on the state out of the loop.
        dependent = [xp.where(done, xp.zeros_like(x), x) for x in arrays]
        return done | True, fallback(*dependent)

    return while_loop(lambda state: ~state[0], turn, (safe, value))[1]
