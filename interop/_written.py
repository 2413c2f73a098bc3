"""Running an rrule or an frule: the trees that it is given, and checks of what it returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from interop._arrays import NUMPY, Arrays, Like
from interop._diagnosis import TANGENTS_ARE_A_TUPLE
from interop._discovery import running
from interop._errors import NoDerivativeError, RuleError
from interop._layout import TreeMismatchError
from interop._spec import Array
from interop._tangents import Thunk, ZeroTangent, describe, is_missing, unthunk

if TYPE_CHECKING:
    from interop._call import Call
    from interop._modes import Pullback
    from interop._rules import Rule


def run_rrule(call: Call, rule: Rule, on: Arrays, xs: list[Array]) -> tuple[Any, Any]:
    """The rule's `y` and pullback. This and `pull` run for every call, so each spells out
    `call.within`."""
    mark = running.set(None if on is NUMPY else on)  # type: ignore[arg-type]
    try:
        if call.flat:
            result = rule.run(*xs)
        else:
            args, kwargs = call.arguments(xs)
            result = rule.run(*args, **kwargs)
    except Exception as error:
        call.restate(error, on)
        raise
    finally:
        running.reset(mark)
    if type(result) is tuple and len(result) == 2 and callable(result[1]):
        return result
    raise RuleError(
        f"the {rule!r} of {call.name} returned {_describe_pair(result)}: "
        "return (y, pullback), where pullback is a function of dy"
    )


def _describe_pair(result: Any) -> str:
    is_pair = type(result) is tuple and len(result) == 2
    return f"({', '.join(map(describe, result))})" if is_pair else describe(result)


def output_cotangent(pullback: Pullback, cts: Sequence[Array]) -> Any:
    """The `dy` that an rrule's pullback takes."""
    output, lazy = pullback.call.output, pullback.rule.lazy  # type: ignore[union-attr]
    assert output is not None
    return output.build_tangent(_filled(pullback.on, cts, pullback.outputs, lazy), lazy)


def pull(
    call: Call, rule: Rule, on: Arrays, closure: Any, dy: Any, likes: Any, needs: Sequence[bool]
) -> list[Array]:
    """What an rrule's pullback gives for each operand in `needs`, projected to its `likes`."""
    if call.snapshot is not None and call.snapshot.is_stale():
        closure = call.snapshot.restored(closure)
    mark = running.set(None if on is NUMPY else on)  # type: ignore[arg-type]
    try:
        entries = closure(dy)
        # The usual result for one operand, which is then the one that is needed.
        if type(entries) in on.array_types and call.flat and [on.like(entries)] == likes:
            return [entries]
        entries = per_operand(call, rule, entries, needs)
    except Exception as error:
        call.restate(error, on)
        raise
    finally:
        running.reset(mark)
    for index, like in enumerate(likes):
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
            "broadcast of it, Thunk(fn) to defer it, interop.ZeroTangent if it is zero, or "
            'interop.not_implemented("why") if there is no derivative.'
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
            f"to the output's shape, or interop.ZeroTangent. {TANGENTS_ARE_A_TUPLE}"
        )
    return projected
