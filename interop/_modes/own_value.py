"""At second order an engine differentiates a rule, and with it the code that gives its value.

That is right if the rule calls its primitive. Other code, such as a bisection, may have another
derivative than the rule's. So the two are compared, when and if the engine differentiates it.
"""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial, reduce
from types import FunctionType
from typing import Any, cast

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.repeating import agree, only_if, size_of
from interop._format.precedence import Rule
from interop._format.primitive import Method, primitive
from interop._modes import frule, rrule
from interop._modes.pullback import Pullback
from interop._modes.transposing import pull_back, push_forward
from interop._state.contents import Unread
from interop._state.origins import is_stateless, names_in
from interop._values.dispatch import find_engine
from interop._values.masks import pick, place
from interop._values.tangents import ZeroTangent
from interop._values.trees import flatten, unflatten

nested_calls: ContextVar[list[Any] | None] = ContextVar("interop.nested_calls", default=None)
"""While a rule in doubt runs: each call that it makes, with its arguments and its outputs."""


def linearize(
    call: Call, rule: Rule, backend: Backend, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    """`rrule.linearize`, with a witness as a factor of the outputs and the cotangents."""
    if not _is_in_doubt(call, rule, backend, xs):
        return rrule.linearize(call, rule, backend, xs)
    calls: list[Any] = []
    is_passed_on = False

    def judge(y: Any) -> None:
        nonlocal is_passed_on
        is_passed_on = any(_passes_on(xs, y, *each) for each in calls)
        calls.clear()  # Or what the pullback holds would count as shared.

    mark = nested_calls.set(calls)
    try:
        ys, closure, pullback = rrule.linearize(call, rule, backend, xs, judge)
    finally:
        nested_calls.reset(mark)
    if is_passed_on:
        return ys, closure, pullback
    one = _witness(call, rule, xs)
    return _times(backend, one, ys), partial(_pull_times, backend, one, closure), pullback


def witnessed(call: Call, rule: Rule, backend: Backend, xs: list[Array], tree: Any) -> Any:
    """`tree`, with a witness as a factor of each inexact array."""
    if not _is_in_doubt(call, rule, backend, xs):
        return tree
    return _times(backend, _witness(call, rule, xs), tree)


def _is_in_doubt(call: Call, rule: Rule, backend: Backend, xs: list[Array]) -> bool:
    if backend is not call.engine or rule.surrogate or is_stateless(rule.module):
        return False
    return not _names_its_primitive(call, rule.run) and any(map(call.engine.may_be_tracked, xs))


def _passes_on(xs: list[Array], y: Any, inner: Call, arguments: Any, outputs: list[Array]) -> bool:
    """Whether a rule has its value, as it is, from another rule's primitive: a fused kernel."""
    rules = inner.choice.eligible
    if not inner.primitive.differentiable or not rules or any(rule.surrogate for rule in rules):
        return False
    return _array_ids(arguments) == _array_ids(xs) and _array_ids(y) <= _array_ids(outputs)


def _array_ids(tree: Any) -> set[int]:
    return {id(leaf) for leaf in flatten(tree)[0] if hasattr(leaf, "dtype")}


def _witness(call: Call, rule: Rule, xs: list[Array]) -> Array:
    """The number 1, whose derivative fails unless the rule's value has the rule's derivative."""
    return _one(xs, check=Unread(partial(_zero_if_consistent, call, rule)))


def _times(backend: Backend, one: Array, tree: Any) -> Any:
    leaves, structure = flatten(tree)
    for at, leaf in enumerate(leaves):
        if hasattr(leaf, "dtype") and backend.is_inexact(leaf):
            leaves[at] = leaf * backend.cast(one, leaf.dtype)
    return unflatten(structure, leaves)


def _pull_times(backend: Backend, one: Array, closure: Callable[[Any], Any], dy: Any) -> Any:
    return closure(_times(backend, one, dy))


def _names_its_primitive(call: Call, run: Callable[..., Any]) -> bool:
    if type(run) is not FunctionType:
        return False
    if type(call.primitive) is Method:
        return call.primitive.__name__ in names_in(run.__code__, "LOAD_ATTR", "LOAD_METHOD")
    named = map(run.__globals__.get, names_in(run.__code__, "LOAD_GLOBAL"))
    captured = gc.get_referents(*run.__closure__ or ())
    return any(value is call.primitive for value in (*named, *captured))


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
    flag = _is_consistent(call, rule, xs, needs)
    if flag is not True and (flag is False or not engine.concrete_bool(flag)):
        # At a kink or a stationary point the two may differ, and then they agree beside it.
        def nudged(x: Array) -> Array:
            step = float(xp.finfo(x.dtype).eps) ** 0.5 * _probe(engine, x)
            return x + step * xp.where(x == 0, xp.ones_like(x), x)

        beside = place([nudged(x) for x in pick(xs, needs)], needs, xs)
        flag = _is_consistent(call, rule, beside, needs) | flag

    def refusal() -> RuleError:
        return RuleError(
            f"the {rule!r} of {call.name} computes its value by code whose derivative is not the "
            f"rule's, so it has no second order. Get the value by calling {call.name} in the rule."
        )

    return only_if(engine, flag, [xp.zeros((), dtype=xp.float32)], refusal)[0]


def _is_consistent(call: Call, rule: Rule, xs: list[Array], needs: Sequence[bool]) -> Any:
    engine, xp, flag = call.engine, call.engine.xp, True
    for y, by_rule, by_code in _both_derivatives(call, rule, xs, needs):
        eps, size = float(xp.finfo(by_rule.dtype).eps), size_of(engine, pick(xs, needs))
        by_code = xp.zeros_like(by_rule) if by_code is None else engine.stop_gradient(by_code)
        # A NaN needs no test, as it shows wherever it is used.
        by_code = xp.where(xp.isnan(by_code) | xp.isnan(by_rule), by_rule, by_code)
        # Where the slope all but vanishes, the code's is the rounding of its value.
        floor = 16 * eps * size_of(engine, [y]) / xp.where(size > 0, size, 1)
        rtol = max(eps**0.25, call.primitive.accuracy or 0.0)
        flag = agree(engine, [by_rule], [by_code], rtol, floor) & flag
    return flag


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
        outputs, closure, pullback = rrule.linearize(call, rule.needing(needs), engine, xs)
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
