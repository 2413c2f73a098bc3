"""Turning an exception from the user's code into one that names the mistake."""

from __future__ import annotations

import re
import traceback
from typing import TYPE_CHECKING, Any

from interop._arrays import NUMPY, Arrays
from interop._errors import RuleError

if TYPE_CHECKING:
    from interop._call import Call

TANGENTS_ARE_A_TUPLE = (
    "An frule's first argument is a tuple, even of one tangent: write (dx,) = tangents."
)
_HINTS = {
    r"'Thunk'": "A Thunk can only be returned: do the arithmetic inside it.",
    r"'_ZeroTangent'": "With lazy=True, test each tangent with `is interop.ZeroTangent` first.",
    r"read-only": "Host code gets read-only arrays: copy one before writing to it.",
}
_CALLERS_OF_RULES = ("interop._written", "interop._partials")


def restate(call: Call, error: Exception, on: Arrays) -> None:
    """Raise a `RuleError` in place of an error that a misused rule has caused, or add a hint."""
    if isinstance(error, RuleError):
        return
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, TypeError) and "argument" in str(error):
        _refuse_signature(call, error, [frame.f_globals.get("__name__") for frame in frames])
    if on is not NUMPY and isinstance(error, ValueError) and "read-only" in str(error):
        raise edited(call, "an argument or a tangent") from error
    hints = [hint for sign, hint in _HINTS.items() if re.search(sign, str(error))]
    in_frule = any(frame.f_code.co_name == "run_frule" for frame in frames)
    if in_frule and re.search("tuple|sequence|converted to an index", str(error)):
        hints.append(TANGENTS_ARE_A_TUPLE)
    cause = call.engine.diagnose(error, on is NUMPY)
    if cause == "captured" or (cause and on is NUMPY):
        raise captured(call) from error
    if cause:
        raise escaped(call, in_frule) from error
    if hints and not hasattr(error, "__notes__"):
        error.add_note(f"In {call.name}: {' '.join(hints)}")


def _refuse_signature(call: Call, error: TypeError, modules: list[Any]) -> None:
    """`modules` lead to where the error arose, which is in ours if the arguments did not fit."""
    *_, module = [name for name in modules if name != "interop._call"] or [None]
    if module in _CALLERS_OF_RULES:
        raise RuleError(
            f"a rule of {call.name}, or its pullback, cannot be called: {error}. A rule takes "
            "the keyword arguments of its function, and a pullback takes one argument, dy, "
            "which has the tree of y."
        ) from error
    if module == "interop._tangents":
        raise RuleError(
            f"a Thunk in a rule of {call.name} cannot be called: {error}. Its function takes no "
            "arguments: write Thunk(lambda: ...)."
        ) from error


def escaped(call: Call, in_frule: bool = False) -> RuleError:
    names = ", ".join(f"'{call.label(index)}'" for index in range(call.count))
    return RuleError(
        f"array code of {call.name} handed NumPy or Python a value that {call.engine.name} is "
        f"tracking (from argument {names}, or a tangent). Compute with interop.namespace and "
        "do not branch on values, or declare the function or rule with host=True."
        + (f" {TANGENTS_ARE_A_TUPLE}" if in_frule else "")
    )


def edited(call: Call, what: str) -> RuleError:
    return RuleError(
        f"array code of {call.name} edits {what} in place, which no rule can account for. "
        "Have it copy the array first, and return what it computes."
    )


def not_repeated(call: Call) -> RuleError:
    return RuleError(
        f"{call.name} had to run again for a derivative, and gave another result: it is random, or "
        "reads state that changed. Draw random numbers outside it and pass them as an argument, "
        "and do not edit what it reads before the backward pass. If it is only inexact, as an "
        "iteration is, give interop.primitive accuracy=."
    )


def captured(call: Call) -> RuleError:
    return RuleError(
        f"{call.name} uses an array that {call.engine.name} is tracking and that is not among "
        "its arguments: it comes from a closure, a global or a static object, where no rule "
        "can give it a derivative. Pass it as a positional argument, or wrap it in "
        "interop.stop_gradient."
    )
