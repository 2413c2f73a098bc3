"""At second order an engine differentiates a rule, and with it the code that gives its value.

That is right if the rule calls its primitive. Other code, such as a bisection, may have another
derivative than the rule's. So the two are compared, when and if the engine differentiates it.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.repeating import agree, only_if, size_of
from interop._format.precedence import Rule
from interop._format.primitive import Method, primitive
from interop._modes import frule, rrule
from interop._modes.transposing import pull_back, push_forward
from interop._state.contents import Unread
from interop._state.origins import is_stateless, names_in
from interop._values.dispatch import find_engine
from interop._values.masks import pick, place, present
from interop._values.tangents import ZeroTangent
from interop._values.trees import flatten, unflatten


def witness(call: Call, rule: Rule, backend: Backend, xs: list[Array]) -> Array:
    """The number 1, whose derivative fails unless the rule's value has the rule's own derivative.

    None if there is no need. All that the rule gives is multiplied by it, and so depends on it.
    """
    if backend is not call.engine or rule.surrogate or is_stateless(rule.module):
        return None
    if _names_its_primitive(call, rule.run) or not any(map(call.engine.may_be_tracked, xs)):
        return None
    return _one(xs, check=Unread(functools.partial(_zero_if_consistent, call, rule)))


def times(backend: Backend, one: Array, tree: Any) -> Any:
    """`tree`, with a `witness` as a factor of each inexact array."""
    if one is None:
        return tree
    leaves, structure = flatten(tree)
    for at, leaf in enumerate(leaves):
        if hasattr(leaf, "dtype") and backend.is_inexact(leaf):
            leaves[at] = leaf * backend.cast(one, leaf.dtype)
    return unflatten(structure, leaves)


def pull_times(backend: Backend, one: Array, closure: Callable[[Any], Any], dy: Any) -> Any:
    return closure(times(backend, one, dy))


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
    backend = find_engine(xs, {})
    assert backend is not None
    return backend.asarray(1.0, list(map(backend.like, xs)))


@_one.frule(lazy=True)
def _(tangents: Any, xs: list[Array], *, check: Unread) -> Any:
    given = [None if tangent is ZeroTangent else tangent for tangent in tangents[0]]
    return _one(xs, check=check), check.value(xs, given)


def _zero_if_consistent(call: Call, rule: Rule, xs: list[Array], tangents: list[Array]) -> Array:
    engine, needs = call.engine, present(tangents)
    # One run gives both derivatives, as a random rule would not give the same ones again.
    by_rule: list[Array] = []
    outputs: list[Array] = []
    probes = place(_probes(engine, pick(xs, needs)), needs) if rule.kind == "frule" else []

    def value(xs: list[Array]) -> list[Array]:
        if rule.kind == "frule":
            ys, found = frule.push(call, rule, engine, xs, probes)
        else:
            ys, closure, pullback = rrule.linearize(call, rule.needing(needs), engine, xs)
            probes[:] = _probes(engine, ys)
            found = pullback(closure, probes, needs)
        by_rule[:] = [x if x is None else engine.stop_gradient(x) for x in found]
        outputs[:] = map(engine.stop_gradient, ys)
        return ys

    xs = list(map(engine.stop_gradient, xs))
    if rule.kind == "frule":
        by_code = push_forward(engine, value, xs, probes)[1]
    else:
        by_code = pull_back(engine, value, xs, probes, needs)
    flag: Any = True
    for a, b in zip(by_rule, by_code):
        if a is not None and engine.is_inexact(a):
            eps = float(engine.xp.finfo(a.dtype).eps)
            rtol = max(eps**0.25, call.primitive.accuracy or 0.0)
            # Where the slope all but vanishes, the code's is the rounding of its terms.
            floor = eps**0.75 * (1 + size_of(engine, outputs))
            b = 0 * a if b is None else engine.stop_gradient(b)
            flag = agree(engine, [a], [b], rtol, floor) & flag

    def refusal() -> RuleError:
        return RuleError(
            f"the {rule!r} of {call.name} computes its value by code whose derivative is not the "
            f"rule's, so it has no second order. Get the value by calling {call.name} in the rule."
        )

    zero = sum(engine.xp.sum(0 * engine.xp.real(dx)) for dx in pick(tangents, needs))
    return only_if(engine, flag, [zero], refusal)[0]


def _probes(backend: Backend, arrays: Sequence[Array]) -> list[Array]:
    """A tangent for each inexact array, in no special direction."""
    xp = backend.xp

    def probe(x: Array) -> Array:
        ones = xp.ones_like(xp.real(backend.stop_gradient(x)), dtype=xp.float32)
        counts = xp.cumulative_sum(xp.reshape(ones, (-1,)))
        return backend.cast(xp.reshape(2 + xp.sin(counts**1.5), x.shape), x.dtype)

    return [probe(x) if backend.is_inexact(x) else None for x in arrays]
