"""What a rule returns, checked and taken apart: an entry for each operand or output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interop._base.backend import Backend, Like
from interop._base.errors import NoDerivativeError, RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.diagnosis import TANGENTS_ARE_A_TUPLE
from interop._call.outputs import as_array
from interop._format.precedence import Rule
from interop._values.layout import COTANGENT, TANGENT, TreeMismatchError
from interop._values.tangents import Thunk, ZeroTangent, describe, is_missing, unthunk


def filled(backend: Backend, tangents: Sequence[Array], likes: list[Like], lazy: bool) -> list[Any]:
    """`tangents`, with the zeros that a rule gets in place of None."""
    dense = list(tangents)
    for index, tangent in enumerate(dense):
        if tangent is None:
            dense[index] = ZeroTangent if lazy else backend.full(likes[index], 0)
    return dense


def per_operand(call: Call, rule: Rule, entries: Any, needs: Sequence[bool]) -> list[Any]:
    """What a rule's entries, one for each argument, hold for each operand that is needed."""
    layout = call.plan.layout
    count = (
        call.plan.positional
        if layout is None or layout.structure is None
        else len(layout.structure[1])
    )
    if type(entries) is Thunk and count != 1:
        entries = unthunk(entries)
    if type(entries) is not tuple and (count == 1 or entries is ZeroTangent):
        entries = (entries,) * count
    if not isinstance(entries, tuple) or len(entries) != count:
        names = ", ".join(map(call.primitive.signature.name, range(count)))
        what = "partials" if rule.kind == "partials" else "a pullback's result"
        raise RuleError(
            f"the {rule!r} of {call.name} gave {describe(entries)} as {what}. Return a tuple of "
            f"{count}, with an entry for each of ({names}); None serves for an argument that has "
            "no derivative."
        )
    if layout is None:
        found = [unthunk(entry) if need else None for entry, need in zip(entries, needs)]
    else:
        try:
            found = layout.gather(entries, needs, COTANGENT)
        except TreeMismatchError as error:
            label = call.primitive.signature.label(error.path)
            raise RuleError(
                f"for argument '{label}', the {rule!r} of {call.name} gave "
                f"{error.detail}. Give each entry the tree of its argument."
            ) from None
    return found if call.plan.keywords is None else found + [None] * (len(needs) - len(found))


def per_output(call: Call, rule: Rule, tree: Any, wanted: Sequence[bool]) -> list[Any]:
    assert call.output is not None
    try:
        return call.output.gather(tree, wanted, TANGENT)
    except TreeMismatchError as error:
        raise RuleError(
            f"for output{error.path}, the {rule!r} of {call.name} gave {error.detail}. "
            "Give dy the tree of y."
        ) from None


def no_derivative(call: Call, rule: Rule, index: int, entry: Any) -> NoDerivativeError:
    why = f"its {rule!r} gave None (if the derivative is zero, give interop.ZeroTangent)"
    return NoDerivativeError(call.name, call.plan.label(index), why if entry is None else entry.why)


def as_cotangent(
    call: Call, rule: Rule, backend: Backend, index: int, entry: Any, like: Like
) -> Array:
    """A rule's entry for an operand, with that operand's shape and dtype."""
    if type(entry) in backend.array_types and entry.shape == like[0] and entry.dtype == like[1]:
        return entry
    if entry is ZeroTangent:
        return None
    if is_missing(entry):
        raise no_derivative(call, rule, index, entry)
    array = as_array(call, backend, entry, [like])
    projected = None if array is None else backend.project_cotangent(array, like)
    if projected is None:
        raise RuleError(
            f"for argument '{call.plan.label(index)}' of shape {tuple(like[0])}, the {rule!r} of "
            f"{call.name} gave {describe(entry)}. Give an array of the argument's shape or of a "
            "broadcast of it, Thunk(fn) to defer it, interop.ZeroTangent if it is zero, or "
            'interop.not_implemented("why") if there is no derivative.'
        )
    return projected


def as_tangent(
    call: Call, rule: Rule, backend: Backend, index: int, entry: Any, like: Like
) -> Array:
    """A rule's tangent for an output, with that output's shape and dtype."""
    if entry is ZeroTangent:
        return None
    array = as_array(call, backend, entry, [like])
    projected = None if array is None else backend.project_tangent(array, like)
    if projected is None:
        assert call.output is not None
        raise RuleError(
            f"for output{call.output.paths()[index]} of shape {tuple(like[0])}, the {rule!r} of "
            f"{call.name} gave {describe(entry)} as the tangent. Give an array that broadcasts "
            f"to the output's shape, or interop.ZeroTangent. {TANGENTS_ARE_A_TUPLE}"
        )
    return projected
