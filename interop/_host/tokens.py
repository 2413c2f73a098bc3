"""Carrying a host pullback, which may hold any object, through an engine that moves only arrays.

The forward pass returns a token: a small integer array that names the pullback, and that owns it
for as long as the token's memory lives. Names are never reused, so a token finds its own pullback
or nothing, and on finding nothing the backward pass runs the rule again.
"""

from __future__ import annotations

import functools
import gc
import itertools
import os
import sys
import weakref
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from interop._base.spec import Array, Spec

TOKEN = Spec((3,), np.int32)
"""Two words of name, since an engine may lack 64-bit integers, and the index within a batch."""

_live: dict[bytes, Any] = {}
"""Weak references, each of which removes itself, at less cost than a WeakValueDictionary."""


def _restart_names() -> None:
    """Start at random, so that a token from another process means nothing here."""
    global _names
    _names = itertools.count(int.from_bytes(os.urandom(7)) + 1)


_names: itertools.count[int]
_restart_names()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_names)


class Token(np.ndarray[Any, Any]):
    """An array that keeps `held` alive. Views of it, and tensors on its memory, keep it alive."""

    held: Any


def issue(held: Any, count: int | None = None) -> Array:
    """A token for `held`, or one for each of the `count` members of a batch."""
    name = next(_names).to_bytes(8)
    row = bytearray(name + bytes(4))
    if count is None:
        token = Token((3,), np.int32, row)
    else:
        token = Token((count, 3), np.int32, row * count)
        token[:, 2] = np.arange(count)
    token.held = held
    _live[name] = weakref.ref(token, functools.partial(_live.pop, name))
    return token


def name_of(token: Array) -> bytes:
    """The name in one token, or in the first of a batch."""
    return token.tobytes()[:8]  # type: ignore[no-any-return]


def redeem(token: Array) -> Any:
    """What a token with these values was issued for, if that is still alive."""
    reference = _live.get(name_of(token))
    owner = None if reference is None else reference()
    return None if owner is None else owner.held


def weigh(token: Array) -> tuple[int, bool]:
    """An estimate of the bytes that a token keeps alive, and whether it could see them all.

    It counts the arrays and other objects that the pullback reaches, and for a compiled sparse
    object that hides its memory, such as SuperLU, its `nnz`.
    """
    is_whole = True
    seen: set[int] = set()
    total, pending = 0, [part for kept in redeem(token).kept for part in kept.parts()]
    while pending and len(seen) < 1000:
        value = pending.pop()
        if id(value) in seen or isinstance(value, type | ModuleType):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            total += value.nbytes
        elif isinstance(value, FunctionType):
            pending += value.__closure__ or ()  # Not its globals, which it does not own.
        elif parts := gc.get_referents(value):
            pending += parts
        else:
            nonzeros = getattr(value, "nnz", 0)
            total += sys.getsizeof(value) + 12 * (nonzeros if isinstance(nonzeros, int) else 0)
            is_whole &= isinstance(value, _PLAIN)
    return total, is_whole and not pending


_PLAIN = (int, float, complex, str, np.generic, tuple, list, dict, type(None))
