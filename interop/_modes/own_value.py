"""At second order an engine differentiates a rule, and with it the code that gives its value.

That is right if the value comes, as it is, from the rule's primitive or a fused one on the same
arrays. Other code, such as a bisection, may have another derivative than the rule's. So the two are
compared, when and if the engine differentiates it. A surrogate's value is given its primitive's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, TypeVar, cast

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.repeating import agree, only_if, size_of
from interop._format.precedence import Rule
from interop._format.primitive import primitive
from interop._modes import frule, rrule
from interop._modes.pullback import Pullback
from interop._modes.transposing import pull_back, push_forward
from interop._state.contents import Unread
from interop._state.origins import is_stateless
from interop._values.dispatch import find_engine
from interop._values.masks import pick, place
from interop._values.tangents import ZeroTangent
from interop._values.trees import flatten, unflatten

T = TypeVar("T", bound=tuple[Any, ...])

on_call: ContextVar[Callable[[Call, list[Array], list[Array]], None] | None]
"""What is told of each call that a rule makes, with its operands and its outputs."""
on_call = ContextVar("interop.on_call", default=None)


def linearize(
    call: Call, rule: Rule, backend: Backend, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    """Run an rrule, with a witness as a factor of the outputs and the cotangents."""
    result, is_in_doubt = _watched(rrule.run, call, rule, backend, xs)
    ys, closure, pullback = rrule.linearized(call, rule, backend, xs, result)
    if not is_in_doubt:
        return ys, closure, pullback
    if rule.surrogate:  # No code has its derivative, so there is nothing to compare.
        return list(map(_standing_for, ys, call.engine.apply(call, xs))), closure, pullback
    one = _witness(call, rule, xs)
    return _times(backend, one, ys), partial(_pull_times, backend, one, closure), pullback


def push(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Run an frule, with a witness as a factor of the outputs and their tangents."""
    results, is_in_doubt = _watched(frule.push, call, rule, backend, xs, tangents)
    return _times(backend, _witness(call, rule, xs), results) if is_in_doubt else results


def _watched(
    run: Callable[..., T], call: Call, rule: Rule, backend: Backend, xs: list[Array], *rest: Any
) -> tuple[T, bool]:
    """The results of `run`, which begin with the rule's value, and whether that needs a witness."""
    is_exempt = backend is not call.engine or is_stateless(rule.module)
    if is_exempt or not any(map(backend.may_be_tracked, xs)):
        return run(call, rule, backend, xs, *rest), False
    trusted: dict[int, Array] = {}

    def note(inner: Call, operands: list[Array], ys: list[Array]) -> None:
        is_own, given = inner.primitive is call.primitive, {*map(id, operands)}
        is_trusted = is_own if rule.surrogate else _has_true_rule(inner)
        # Of the operands that stand for one tied weight, a rule has only the first.
        is_tied = is_own and len(operands) == len(xs) and given < {*map(id, xs)}
        if is_trusted and (is_tied or given == {*map(id, xs)}):
            trusted.update((id(y), y) for y in ys)

    mark = on_call.set(note)
    try:
        results = run(call, rule, backend, xs, *rest)
    finally:
        on_call.reset(mark)
    ys = [leaf for leaf in flatten(results[0])[0] if _is_inexact(backend, leaf)]
    return results, any(id(y) not in trusted for y in ys)


def _has_true_rule(call: Call) -> bool:
    rules = call.choice.eligible
    return bool(call.primitive.differentiable and rules) and not any(r.surrogate for r in rules)


@primitive
def _standing_for(y: Array, original: Array) -> Array:
    """`y`, with the derivative of `original`."""
    return y


_standing_for.partials(lambda result, y, original: (ZeroTangent, 1.0))


def _witness(call: Call, rule: Rule, xs: list[Array]) -> Array:
    """The number 1, whose derivative fails unless the rule's value has the rule's derivative."""
    return _one(xs, check=Unread(partial(_zero_if_consistent, call, rule)))


def _is_inexact(backend: Backend, leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and backend.is_inexact(leaf)


def _times(backend: Backend, one: Array, tree: Any) -> Any:
    leaves, structure = flatten(tree)
    for at, leaf in enumerate(leaves):
        if _is_inexact(backend, leaf):
            leaves[at] = leaf * backend.cast(one, leaf.dtype)
    return unflatten(structure, leaves)


def _pull_times(backend: Backend, one: Array, closure: Callable[[Any], Any], dy: Any) -> Any:
    return closure(_times(backend, one, dy))


@primitive
def _one(xs: list[Array], *, check: Unread) -> Array:
    """It is made of each of `xs`, so that on several devices it varies wherever they do."""
    xp = cast(Backend, find_engine(xs, {})).xp
    return xp.astype(reduce(operator.or_, [xp.any(x != x) for x in xs]) | True, xp.float32)


@_one.frule(lazy=True)
def _(tangents: Any, xs: list[Array], *, check: Unread) -> Any:
    xp, needs = cast(Backend, find_engine(xs, {})).xp, [dx is not ZeroTangent for dx in tangents[0]]
    zero = check.value(xs, needs)
    return _one(xs, check=check), sum(xp.sum(zero * xp.real(dx)) for dx in pick(tangents[0], needs))


@_one.rrule(needs=True)
def _(needs: Any, xs: list[Array], *, check: Unread) -> Any:
    def pullback(_: Array) -> Any:
        xp, zero = cast(Backend, find_engine(xs, {})).xp, check.value(xs, needs[0])
        return ([zero * xp.ones_like(x) if need else None for x, need in zip(xs, needs[0])],)

    return _one(xs, check=check), pullback


def _zero_if_consistent(call: Call, rule: Rule, xs: list[Array], needs: Sequence[bool]) -> Array:
    engine, xp = call.engine, call.engine.xp
    xs = list(map(engine.stop_gradient, xs))
    here = list(_both_derivatives(call, rule, xs, needs))

    def is_consistent(latitudes: Sequence[Array]) -> Any:
        flag, size = True, size_of(engine, pick(xs, needs))
        for (y, by_rule, by_code), latitude in zip(here, latitudes):
            eps = float(xp.finfo(by_rule.dtype).eps)
            by_code = xp.zeros_like(by_rule) if by_code is None else engine.stop_gradient(by_code)
            # A NaN needs no test, as it shows wherever it is used.
            by_code = xp.where(xp.isnan(by_code) | xp.isnan(by_rule), by_rule, by_code)
            # Where the slope all but vanishes, the code's is the rounding of its value.
            rounding = 16 * eps * size_of(engine, [y]) / xp.where(size > 0, size, 1)
            floor = eps**0.25 * xp.abs(by_rule) + rounding + latitude
            rtol = max(eps**0.5, call.primitive.accuracy or 0.0)
            flag = agree(engine, [by_rule], [by_code], rtol, floor) & flag
        return flag

    def changes_beside(side: float) -> Iterator[Array]:
        def nudged(x: Array) -> Array:
            step = side * float(xp.finfo(x.dtype).eps) ** 0.5 * _probe(engine, x)
            return x + step * xp.where(x == 0, xp.ones_like(x), x)

        beside = place([nudged(x) for x in pick(xs, needs)], needs, xs)
        for (_, a, _), (_, b, _) in zip(here, _both_derivatives(call, rule, beside, needs)):
            yield xp.where(xp.isnan(a - b), 0, xp.abs(a - b))

    flag = is_consistent([0.0] * len(here))
    if flag is not True and (flag is False or not engine.concrete_bool(flag)):
        # At a kink the two may choose other subgradients, as far apart as the rule's jump there.
        flag = is_consistent([2 * (a + b) for a, b in zip(changes_beside(-1), changes_beside(1))])

    def refusal() -> RuleError:
        return RuleError(
            f"the {rule!r} of {call.name} computes its value by code whose derivative is not the "
            f"rule's, so it has no second order. Get the value by calling {call.name} in the rule."
        )

    return only_if(engine, flag, [xp.zeros((), dtype=xp.float32)], refusal)[0]


def _both_derivatives(
    call: Call, rule: Rule, xs: list[Array], needs: Sequence[bool]
) -> Iterator[tuple[Array, Array, Array]]:
    """An output, and one of its derivatives by the rule and by the rule's code, for each in turn.

    One run gives both, as a random rule would not give the same ones again.
    """
    engine = call.engine
    ys: list[Array] = []
    by_rule: list[Array] = []
    probes = place([_probe(engine, x) for x in pick(xs, needs)], needs)

    def kept(outputs: list[Array], derivatives: list[Array]) -> list[Array]:
        ys[:] = map(engine.stop_gradient, outputs)
        by_rule[:] = [x if x is None else engine.stop_gradient(x) for x in derivatives]
        return outputs

    def pushed(xs: list[Array]) -> list[Array]:
        return kept(*frule.push(call, rule, engine, xs, probes))

    def pulled(at: int, xs: list[Array]) -> list[Array]:
        arguments = call, rule.needing(needs), engine, xs
        outputs, closure, pullback = rrule.linearized(*arguments, rrule.run(*arguments))
        is_chosen = [i == at and engine.is_inexact(y) for i, y in enumerate(outputs)]
        probes[:] = place([_probe(engine, y) for y in pick(outputs, is_chosen)], is_chosen)
        return kept(outputs, pullback(closure, probes, needs) if any(is_chosen) else [])

    if rule.kind == "frule":
        by_code = push_forward(engine, pushed, xs, probes)[1]
        yield from (each for each in zip(ys, by_rule, by_code) if each[1] is not None)
        return
    assert call.output is not None
    for at in range(len(call.output.places)):
        by_code = pull_back(engine, partial(pulled, at), xs, probes, needs)
        yield from ((ys[at], a, b) for a, b in zip(by_rule, by_code) if a is not None)


def _probe(backend: Backend, x: Array) -> Array:
    """A tangent of `x` in no special direction."""
    xp = backend.xp
    phase = xp.ones_like(xp.real(backend.stop_gradient(x)), dtype=xp.float32)
    for axis, size in enumerate(x.shape[::-1]):
        counts = xp.arange(size, dtype=xp.float32, device=getattr(phase, "device", None))
        phase = phase * 1.5 + counts[(slice(None), *[None] * axis)] ** 1.5
    return backend.cast(2 + xp.sin(phase), x.dtype)
