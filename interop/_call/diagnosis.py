"""Turning an exception from the user's code into one that names the mistake."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from interop._base.backend import NUMPY, Backend
from interop._base.discovery import running
from interop._base.errors import RuleError
from interop._call.call import Call, calling

TANGENTS_ARE_A_TUPLE = (
    "An frule's first argument is a tuple, even of one tangent: write (dx,) = tangents."
)
_HINTS = {
    r"'Thunk'": "A Thunk can only be returned: do the arithmetic inside it.",
    r"'_ZeroTangent'": "With lazy=True, test each tangent with `is interop.ZeroTangent` first.",
}

T = TypeVar("T")


def run_users_code(call: Call, backend: Backend, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, which runs the user's code on the arrays of `backend`."""
    is_host = backend is NUMPY
    marks = running.set(None if is_host else backend), calling.set(None if is_host else call)
    try:
        return function(*args)
    except RuleError:
        raise
    except Exception as error:
        _restate(call, error, backend)
        raise
    finally:
        running.reset(marks[0])
        calling.reset(marks[1])


def _restate(call: Call, error: Exception, backend: Backend) -> None:
    """Raise a `RuleError` in place of an error that a misused rule has caused, or add a hint."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, TypeError) and "argument" in str(error):
        _refuse_signature(call, error, frames[-1])
    if backend is not NUMPY and isinstance(error, ValueError) and "read-only" in str(error):
        raise call.edited("an argument or a tangent") from error
    hints = [hint for sign, hint in _HINTS.items() if re.search(sign, str(error))]
    in_frule = any(frame.f_code.co_name == "_run_frule" for frame in frames)
    if in_frule and re.search("tuple|sequence|converted to an index", str(error)):
        hints.append(TANGENTS_ARE_A_TUPLE)
    cause = call.engine.diagnose(error, backend is NUMPY)
    if cause == "captured" or (cause and backend is NUMPY):
        raise call.captured() from error
    if cause:
        raise call.escaped(f" {TANGENTS_ARE_A_TUPLE}" if in_frule else "") from error
    if hints and not hasattr(error, "__notes__"):
        error.add_note(f"In {call.name}: {' '.join(hints)}")


def _refuse_signature(call: Call, error: TypeError, frame: FrameType) -> None:
    """`frame` is where the error arose, which is one of ours if the arguments did not fit."""
    module = frame.f_globals.get("__name__")
    is_rule = module == Call.__module__ and frame.f_locals.get("code") is not call.primitive.fn
    if is_rule or module == "interop._modes.rrule":
        raise RuleError(
            f"a rule of {call.name}, or its pullback, cannot be called: {error}. A rule takes "
            "the keyword arguments of its function, and a pullback takes one argument, dy, "
            "which has the tree of y."
        ) from error
    if module == "interop._values.tangents":
        raise RuleError(
            f"a Thunk in a rule of {call.name} cannot be called: {error}. Its function takes no "
            "arguments: write Thunk(lambda: ...)."
        ) from error
