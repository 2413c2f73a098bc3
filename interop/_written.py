"""Running an rrule or an frule: the trees that it is given, and checks of what it returns."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from interop._arrays import Arrays, Like
from interop._diagnosis import TANGENTS_ARE_A_TUPLE
from interop._errors import NoDerivativeError, RuleError
from interop._layout import Layout, TreeMismatchError
from interop._spec import Array
from interop._tangents import Thunk, ZeroTangent, describe, is_missing, unthunk
from interop._trees import flatten, unflatten

if TYPE_CHECKING:
    from interop._call import Call
    from interop._modes import Pullback
    from interop._rules import Rule


def run_rrule(call: Call, rule: Rule, xs: list[Array]) -> tuple[Any, Any]:
    """The rule's `y` and pullback."""
    result = call.run(rule.run, xs)
    if type(result) is tuple and len(result) == 2 and callable(result[1]):
        return result
    raise RuleError(
        f"the {rule!r} of {call.name} returned {_describe_pair(result)}: "
        "return (y, pullback), where pullback is a function of dy"
    )


def _describe_pair(result: Any) -> str:
    is_pair = type(result) is tuple and len(result) == 2
    return f"({', '.join(map(describe, result))})" if is_pair else describe(result)


def pull(
    pullback: Pullback, residual: Any, cts: Sequence[Array], needs: Sequence[bool]
) -> list[Array]:
    """What an rrule's pullback gives for each operand in `needs`."""
    call, rule, on = pullback.call, pullback.rule, pullback.on
    assert rule is not None
    assert call.output is not None
    dy = call.output.build_tangent(_filled(on, cts, pullback.outputs, rule.lazy), rule.lazy)
    entries = per_operand(call, rule, residual(dy), needs)
    for index, like in enumerate(pullback.inputs):
        if needs[index]:
            entries[index] = cotangent(call, rule, on, index, entries[index], like)
    return entries


_FLOATS = object()
"""Stands for an inexact array."""


def given_indices(closure: Any, outputs: Any, dy: Any) -> Any:
    """`closure(dy)`, with `_with_indices` for each of the `outputs`."""
    if type(outputs) in (tuple, list):
        return closure(type(outputs)(map(_with_indices, dy, outputs)))
    return closure(_with_indices(dy, outputs))


def without_floats(on: Arrays, layout: Layout, arrays: Sequence[Array]) -> Any:
    return layout.build([_FLOATS if on.is_inexact(x) else x for x in arrays])


def _with_indices(tangent: Any, primal: Any) -> Any:
    """A tree of floats and integer arrays, such as a sparse matrix, lends its tangent all but the
    floats. That makes the tangent a sparse matrix too."""
    leaves, structure = flatten(primal)
    floats = [leaf is _FLOATS for leaf in leaves]
    if not (any(floats) and any(hasattr(leaf, "dtype") for leaf in leaves)):
        return tangent
    given = zip(flatten(tangent)[0], leaves, floats)
    return unflatten(structure, [own if is_float else leaf for own, leaf, is_float in given])


def run_frule(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ts: list[Array]
) -> tuple[list[Array], list[Array]]:
    tangents, has_indices = _frule_tangents(call, rule, on, xs, ts)
    ys, dys = _frule_results(call, rule, on, xs, ts, tangents)
    if not has_indices:
        return ys, dys
    # A rule may take the integers for numbers, and so for a tangent that should have been zero.
    # It is linear, so what they add is what it gives when the floats do not move.
    at_rest, _ = _frule_tangents(call, rule, on, xs, [None] * len(ts))
    offsets = _frule_results(call, rule, on, xs, ts, at_rest)[1]
    xp = on.xp
    return ys, [
        dy if dy is None or offset is None else dy - xp.where(xp.isfinite(offset), offset, 0)
        for dy, offset in zip(dys, offsets)
    ]


def _frule_tangents(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ts: list[Array]
) -> tuple[tuple[Any, ...], bool]:
    """An frule's first argument, and whether it holds integers of the primals."""
    filled = _filled(on, ts[: call.count], list(map(on.like, xs)), rule.lazy)
    if call.layout is None:
        return tuple(filled), False
    tangents = call.layout.build_tangent(filled, rule.lazy)
    if rule.lazy or all(map(on.is_inexact, xs)):
        return tangents, False
    primals = without_floats(on, call.layout, xs)
    usable = tuple(map(_with_indices, tangents, primals))
    return usable, any(map(operator.is_not, usable, tangents))


def _frule_results(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ts: list[Array], tangents: Any
) -> tuple[list[Array], list[Array]]:
    result = call.run(rule.run, xs, tangents)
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
