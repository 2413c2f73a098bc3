"""At second order an engine differentiates a rule, and with it the code that gives its value.

That is right if the rule calls its primitive. Other code, such as a bisection, may have another
derivative than the rule's. So the two are compared, when and if the engine differentiates it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.repeating import agree, only_if
from interop._format.precedence import Rule
from interop._format.primitive import primitive
from interop._modes import frule, rrule
from interop._modes.transposing import pull_back, push_forward
from interop._state.contents import Unread
from interop._state.origins import is_stateless, names_in
from interop._values.masks import pick, place, present
from interop._values.tangents import ZeroTangent


def checked_operands(call: Call, rule: Rule, backend: Backend, xs: list[Array]) -> list[Array]:
    """`xs`, whose derivatives fail unless the rule's value has the rule's own derivative."""
    if backend is not call.engine or rule.surrogate or is_stateless(rule.module):
        return xs
    if _names_its_primitive(call, rule.run) or not any(map(call.engine.may_be_tracked, xs)):
        return xs
    return _checked(xs, check=Unread(functools.partial(_if_consistent, call, rule)))


def _names_its_primitive(call: Call, run: Callable[..., Any]) -> bool:
    if type(run) is not FunctionType:
        return False
    return call.primitive.__name__ in names_in(
        run.__code__, "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"
    )


@primitive
def _checked(xs: list[Array], *, check: Unread) -> list[Array]:
    return xs


@_checked.frule(lazy=True)
def _(tangents: Any, xs: list[Array], *, check: Unread) -> Any:
    given = [None if tangent is ZeroTangent else tangent for tangent in tangents[0]]
    checked = check.value(xs, given)
    return _checked(xs, check=check), [ZeroTangent if dx is None else dx for dx in checked]


def _if_consistent(call: Call, rule: Rule, xs: list[Array], tangents: list[Array]) -> list[Array]:
    engine, needs = call.engine, present(tangents)
    # One run gives both derivatives, as a random rule would not give the same ones again.
    by_rule: list[Array] = []
    probes = place(_probes(engine, pick(xs, needs)), needs) if rule.kind == "frule" else []

    def value(xs: list[Array]) -> list[Array]:
        if rule.kind == "frule":
            ys, found = frule.push(call, rule, engine, xs, probes)
        else:
            ys, closure, pullback = rrule.linearize(call, rule.needing(needs), engine, xs)
            probes[:] = _probes(engine, ys)
            found = pullback(closure, probes, needs)
        by_rule[:] = [x if x is None else engine.stop_gradient(x) for x in found]
        return ys

    xs = list(map(engine.stop_gradient, xs))
    if rule.kind == "frule":
        by_code = push_forward(engine, value, xs, probes)[1]
    else:
        by_code = pull_back(engine, value, xs, probes, needs)
    flag: Any = True
    for a, b in zip(by_rule, by_code):
        if a is not None and engine.is_inexact(a):
            rtol = max(float(engine.xp.finfo(a.dtype).eps) ** 0.25, call.primitive.accuracy or 0.0)
            flag = (
                agree(engine, [a], [0 * a if b is None else engine.stop_gradient(b)], rtol) & flag
            )

    def refusal() -> RuleError:
        return RuleError(
            f"the {rule!r} of {call.name} computes its value by code whose derivative is not the "
            f"rule's, so it has no second order. Get the value by calling {call.name} in the rule."
        )

    return only_if(engine, flag, tangents, refusal)


def _probes(backend: Backend, arrays: Sequence[Array]) -> list[Array]:
    """A tangent for each inexact array, in no special direction."""

    def probe(x: Array) -> Array:
        values = np.reshape(2 + np.sin(np.arange(1, np.prod(x.shape) + 1) ** 1.5), x.shape)
        return backend.cast(backend.asarray(values, [backend.like(x)]), x.dtype)

    return [probe(x) if backend.is_inexact(x) else None for x in arrays]
