"""Taking the arrays out of what the user's code returned."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from interop._base.backend import NUMPY, Backend
from interop._base.discovery import owner_name
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._values.layout import SINGLE, Layout, TreeMismatchError, row_of_arrays
from interop._values.tangents import describe
from interop._values.trees import flatten, leaf_paths

_STATIC_OUTPUTS = (type(None), int, str, enum.Enum, np.dtype, slice)


def other_output(call: Call, path: str, detail: str) -> RuleError:
    return RuleError(
        f"output{path} of {call.name} is {detail}. The function, its rules and its out= "
        "must all give the same tree of outputs. For compiled code, declare several outputs with "
        "signature=, such as '(),()->(),()', or with out=."
    )


def output_arrays(call: Call, backend: Backend, y: Any, xs: Sequence[Array]) -> list[Array]:
    """The arrays of the result `y`, in the same order whichever code computed it."""
    if type(y) in backend.array_types and (call.output is None or call.output is SINGLE):
        call.output = SINGLE
        return [y]
    if type(y) is tuple and y and backend.array_types.issuperset(map(type, y)):
        call.output = call.output or row_of_arrays(len(y))
        if call.output is row_of_arrays(len(y)):
            return list(y)
    if type(y) is int and backend is NUMPY and call.choice.eligible:
        y = float(y)  # A lone `return 0` from a function with a derivative is not a count.
    if call.output is None:
        call.output = _layout_of(call, backend, y)
    elif call.output is not SINGLE and not call.output.has_text_of(y):
        raise other_output(call, "", f"a tree with other text than {call.output.texts()}")
    try:
        ys = call.output.arrays_of(y)
    except TreeMismatchError as error:
        raise other_output(call, error.path, error.detail) from None
    for index, value in enumerate(ys):
        if not _is_array(backend, value):
            found = f"{describe(value)} where an array belongs"
            raise other_output(call, call.output.paths()[index], found)
    beside = [backend.like(x) for x in xs]
    return [as_array(call, backend, value, beside) for value in ys]


def require_inexact_output(
    call: Call, rule: Rule | None, backend: Backend, ys: list[Array]
) -> None:
    """Host code may give integers by accident, and a surrogate is meant to move them. Either way
    an engine would take them for constants, and skip the rule."""
    is_suspect = (call.primitive.host and not call.primitive.out) or (rule and rule.surrogate)
    if is_suspect and ys and not any(map(backend.is_inexact, ys)):
        raise RuleError(
            f"{call.name} returned only integers or booleans, which have no derivative, so its "
            "rule cannot apply. Return floats on every path, as in 1.0 for 1. If they are "
            "constants, pass differentiable=False."
        )


def as_array(call: Call, backend: Backend, value: Any, beside: Sequence[Any]) -> Array | None:
    """What the user's code returned, as one of `backend`'s arrays; None if it is no array."""
    if type(value) in backend.array_types:
        return value
    if (owner := owner_name(type(value))) is not None:
        if type(value) in backend.array_types:
            return value
        kind, running = ("host", "NumPy") if backend is NUMPY else ("array", call.engine.name)
        raise RuleError(
            f"{kind} code of {call.name} returned a {owner} array while running on {running}. Pass "
            "every array that it uses as an argument, and in array code use interop.namespace."
        )
    if isinstance(value, np.ndarray) and value.dtype == object:
        raise call.escaped()
    if isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
        return backend.asarray(value, beside)
    return None


def _layout_of(call: Call, backend: Backend, y: Any) -> Layout:
    """Which leaves of a result are arrays."""
    leaves, structure = flatten(y)
    places = [i for i, leaf in enumerate(leaves) if _is_array(backend, leaf)]
    if call.primitive.differentiable and (call.primitive.host or call.choice.eligible):
        for place, leaf in enumerate(leaves):
            if not (isinstance(leaf, _STATIC_OUTPUTS) or _is_array(backend, leaf)):
                raise RuleError(
                    f"output{leaf_paths(structure)[place]} of {call.name} is {describe(leaf)}, "
                    "which would pass for a constant. Return arrays or floats, or trees of "
                    "them; if it is a constant, pass differentiable=False."
                )
    return Layout(structure, leaves, places) if structure or not places else SINGLE


def _is_array(backend: Backend, value: Any) -> bool:
    """Integers from array code are static, as sizes are; from host code they may be results."""
    if isinstance(value, int | np.integer | np.bool_):
        return backend is NUMPY or not isinstance(value, int)
    return isinstance(value, np.ndarray | float | complex | np.inexact) or bool(
        owner_name(type(value))
    )
