"""What JAX's loops get wrong about an ordered effect, put right for those that have ours.

Any other loop goes to JAX's own rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun
from jax.extend.core.primitives import while_p

from interop import Array
from interop_jax._internals import checkpoint_rules, is_hoisting, lowering_of, mlir, partial_eval
from interop_jax._order import STEPS


def stay_in_scans(primitive: Any) -> None:
    """A `scan` finds what it need compute only once by partial evaluation of its body."""
    usual = partial_eval.custom_partial_eval_rules.get(primitive)

    def rule(trace: Any, *tracers: Any, **params: Any) -> Any:
        is_leaving = all(x.is_known() for x in tracers) and is_hoisting()
        if is_leaving and STEPS in primitive.abstract_eval(*(x.aval for x in tracers), **params)[1]:
            tracers = tuple(map(trace.instantiate_const, tracers))
        elif usual is not None:
            return usual(trace, *tracers, **params)
        return trace.default_process_primitive(primitive, tracers, params)

    partial_eval.custom_partial_eval_rules[primitive] = rule


def _keep_result(policy: Any, unknown: Sequence[bool], at_hand: Sequence[bool], loop: Any) -> Any:
    """A checkpoint would run the loop again, and fail for want of the results of its steps."""
    if STEPS not in loop.effects or any(unknown):
        return _usual_checkpoint(policy, unknown, at_hand, loop)
    neither = [False] * len(loop.outvars)
    return loop, None, neither, neither, []


def _lower(context: Any, *values: Any, **params: Any) -> Any:
    """Under `vmap`, an effect in the condition would run every row for as long as the slowest."""
    cond, body = params["cond_jaxpr"], params["body_jaxpr"]
    if STEPS not in cond.effects or not cond.out_avals[0].shape:
        return _usual_lowering(context, *values, **params)
    first = params["cond_nconsts"]
    second = first + params["body_nconsts"]

    def loop(*xs: Array) -> list[Array]:
        return _while_any(
            lambda carry: jaxpr_as_fun(cond)(*xs[:first], *carry)[0],
            lambda carry: jaxpr_as_fun(body)(*xs[first:second], *carry),
            list(xs[second:]),
        )

    return mlir.lower_fun(loop)(context, *values)


def _while_any(
    cond: Callable[[list[Array]], Array],
    body: Callable[[list[Array]], list[Array]],
    start: list[Array],
) -> list[Array]:
    """A loop in which each row stops at its own time."""

    def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        active, old = state
        masks = [jnp.expand_dims(active, range(active.ndim, x.ndim)) for x in old]
        new = list(map(jnp.where, masks, body(old), old))
        return active & cond(new), new

    return jax.lax.while_loop(lambda state: state[0].any(), step, (cond(start), start))[1]


_usual_checkpoint, _usual_lowering = checkpoint_rules[while_p], lowering_of(while_p)
checkpoint_rules[while_p] = _keep_result
mlir.register_lowering(while_p, _lower)
stay_in_scans(while_p)
