"""Running an rrule or an frule: the trees that it is given, and checks of what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from interop._arrays import NUMPY, Arrays, Like
from interop._discovery import running
from interop._errors import NoDerivativeError, RuleError
from interop._layout import SINGLE, TreeMismatchError
from interop._spec import Array
from interop._tangents import Thunk, ZeroTangent, describe, is_missing, unthunk

if TYPE_CHECKING:
    from interop._call import Call
    from interop._modes import Pullback
    from interop._rules import Rule


def run_rrule(call: Call, rule: Rule, on: Arrays, xs: list[Array]) -> tuple[list[Array], Any]:
    """This and `pull` run for every call, so each spells out `call.within`."""
    mark = running.set(None if on is NUMPY else call.engine)
    try:
        args, kwargs = call.arguments(xs)
        result = rule.run(*args, **kwargs)
    except Exception as error:
        call.restate(error, on)
        raise
    finally:
        running.reset(mark)
    if type(result) is not tuple or len(result) != 2 or not callable(result[1]):
        raise RuleError(
            f"the {rule!r} of {call.name} returned {describe(result)}: "
            "return (y, pullback), where pullback is a function of dy"
        )
    return call.outputs(on, result[0], xs), result[1]


def pull(
    pullback: Pullback, closure: Any, cts: Sequence[Array], needs: Sequence[bool]
) -> list[Array]:
    call, on = pullback.call, pullback.on
    rule: Rule = pullback.rule  # type: ignore[assignment]
    dy = cts[0]
    if call.output is not SINGLE or dy is None:
        assert call.output is not None
        dy = call.output.build_tangent(_filled(on, cts, pullback.outputs, rule.lazy), rule.lazy)
    mark = running.set(None if on is NUMPY else call.engine)
    try:
        entries = per_operand(call, rule, closure(dy), needs)
    except Exception as error:
        call.restate(error, on)
        raise
    finally:
        running.reset(mark)
    for index, like in enumerate(pullback.inputs):
        if needs[index]:
            entries[index] = cotangent(call, rule, on, index, entries[index], like)
    return entries


def run_frule(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ts: list[Array]
) -> tuple[list[Array], list[Array]]:
    args, kwargs = call.arguments(xs)
    filled = _filled(on, ts[: call.count], list(map(on.like, xs)), rule.lazy)
    layout = call.layout
    tangents = tuple(filled) if layout is None else layout.build_tangent(filled, rule.lazy)
    result = rule.run(tangents, *args, **kwargs)
    if type(result) is not tuple or len(result) != 2:
        raise RuleError(f"the {rule!r} of {call.name} returned {describe(result)}: return (y, dy)")
    ys = call.outputs(on, result[0], xs)
    inexact = [on.is_inexact(y) for y in ys]
    dys = per_output(call, rule, result[1], inexact)
    for dy, wanted in zip(dys, inexact):
        if wanted and is_missing(dy):
            first = next(index for index, t in enumerate(ts) if t is not None)
            raise no_derivative(call, rule, first, dy)
    return ys, [
        tangent(call, rule, on, index, dy, on.like(y)) if inexact[index] else None
        for index, (y, dy) in enumerate(zip(ys, dys))
    ]


def _filled(on: Arrays, tangents: Sequence[Array], likes: list[Like], lazy: bool) -> list[Any]:
    return [
        t if t is not None else ZeroTangent if lazy else on.full(like, 0)
        for t, like in zip(tangents, likes)
    ]


def per_operand(call: Call, rule: Rule, entries: Any, needs: Sequence[bool]) -> list[Any]:
    """What a rule's entries, one for each argument, hold for each operand that is needed."""
    layout = call.layout
    if len(needs) == 1 and layout is None and type(entries) in call.engine.array_types:
        return [entries if needs[0] else None]
    count = call.count if layout is None or layout.structure is None else len(layout.structure[1])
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
            found = layout.gather(entries, needs)
        except TreeMismatchError as error:
            raise RuleError(
                f"for argument '{call.label_at(error.path)}', the {rule!r} of {call.name} gave "
                f"{error.detail}. Give each entry the tree of its argument."
            ) from None
    return found if call.keywords is None else found + [None] * (len(needs) - len(found))


def per_output(call: Call, rule: Rule, tree: Any, wanted: Sequence[bool]) -> list[Any]:
    assert call.output is not None
    try:
        return call.output.gather(tree, wanted)
    except TreeMismatchError as error:
        raise RuleError(
            f"for output{error.path}, the {rule!r} of {call.name} gave {error.detail}. "
            "Give dy the tree of y."
        ) from None


def no_derivative(call: Call, rule: Rule, index: int, entry: Any) -> NoDerivativeError:
    why = f"its {rule!r} gave None (if the derivative is zero, give interop.ZeroTangent)"
    return NoDerivativeError(call.name, call.label(index), why if entry is None else entry.why)


def cotangent(call: Call, rule: Rule, on: Arrays, index: int, entry: Any, like: Like) -> Array:
    """A rule's entry for an operand, with that operand's shape and dtype."""
    if type(entry) in on.array_types and entry.shape == like[0] and entry.dtype == like[1]:
        return entry
    if entry is ZeroTangent:
        return None
    if is_missing(entry):
        raise no_derivative(call, rule, index, entry)
    array = call.as_array(on, entry, [like])
    projected = None if array is None else on.project_cotangent(array, like)
    if projected is None:
        raise RuleError(
            f"for argument '{call.label(index)}' of shape {tuple(like[0])}, the {rule!r} of "
            f"{call.name} gave {describe(entry)}. Give an array of the argument's shape or of a "
            "broadcast of it, or interop.ZeroTangent."
        )
    return projected


def tangent(call: Call, rule: Rule, on: Arrays, index: int, entry: Any, like: Like) -> Array:
    """A rule's tangent for an output, with that output's shape and dtype."""
    if entry is ZeroTangent:
        return None
    array = call.as_array(on, entry, [like])
    projected = None if array is None else on.project_tangent(array, like)
    if projected is None:
        assert call.output is not None
        raise RuleError(
            f"for output{call.output.paths()[index]} of shape {tuple(like[0])}, the {rule!r} of "
            f"{call.name} gave {describe(entry)} as the tangent. Give an array that broadcasts "
            "to the output's shape, or interop.ZeroTangent. (An frule's first argument is a "
            "tuple, even of one tangent.)"
        )
    return projected
