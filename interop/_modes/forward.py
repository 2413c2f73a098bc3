"""Forward mode from any kind of rule."""

from __future__ import annotations

from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError, UnsupportedError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.outputs import require_inexact_output
from interop._call.repeating import agree, only_if
from interop._format.precedence import Rule
from interop._modes import own_value, partials
from interop._modes.transposing import transpose
from interop._values.masks import present


def push_on(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The outputs and their tangents."""
    if rule.kind == "frule":
        ys, dys = own_value.push(call, rule, backend, xs, tangents)
    elif rule.kind == "partials":
        ys, dys = partials.push(call, rule, backend, xs, tangents)
    else:
        ys, dys = _from_pullback(call, rule, xs, tangents)
    require_inexact_output(call, rule, backend, ys)
    return ys, dys


def _from_pullback(
    call: Call, rule: Rule, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The transpose of a pullback is the derivative only if the pullback is linear."""
    if rule.surrogate:
        raise UnsupportedError(
            f"the {rule!r} of {call.name} is not its derivative, so forward mode cannot be derived "
            f"from it. Use reverse mode, or write @{call.name}.frule too."
        )
    engine, needs = call.engine, present(tangents)
    ys, closure, pullback = own_value.linearize(call, rule.needing(needs), engine, xs)
    is_linear: Any = True

    def scaled(factor: float, arrays: list[Array]) -> list[Array]:
        return [x if x is None else factor * x for x in arrays]

    def constants(arrays: list[Array]) -> list[Array]:
        return [x if x is None else engine.stop_gradient(x) for x in arrays]

    def pull(cotangents: list[Array]) -> list[Array]:
        nonlocal is_linear
        results = pullback(closure, cotangents, needs)
        # Scaling by -2 is exact, and shows clipping, a constant term and a test of the sign.
        found = constants(pullback(closure, scaled(-2, cotangents), needs))
        expected = scaled(-2, constants(results))
        is_linear = agree(engine, expected, found, call.primitive.accuracy or 0.0)
        return results

    def refusal() -> RuleError:
        return UnsupportedError(
            f"the pullback of the {rule!r} of {call.name} is not linear in dy, so forward mode "
            f"cannot be derived from it. Write @{call.name}.frule too."
        )

    dys = transpose(engine, pull, pullback.outputs, list(map(engine.is_inexact, ys)), tangents)
    return ys, only_if(engine, is_linear, dys, refusal)
