"""Host code that draws or steps, which a program must run as often as Python would, and in order.

JAX's own `io_callback` is refused by `jax.checkpoint`, by custom derivatives and by a mapped loop,
and can hang on a single core. So this is an ordered effect of our own, which those allow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from interop import Array
from interop_jax._internals import (
    Primitive,
    ShapedArray,
    create_token,
    emit_callback,
    mlir,
    ordered_effect,
)

STEPS = ordered_effect(
    "interop keeps host code in order if it may keep state, and not every operation allows that. "
    "If it keeps none, pass its compiled objects to interop.constant and make its arrays read-only."
)
"""It also keeps `jax.checkpoint` from repeating an operation, whatever its policy."""


def call_in_order(
    fn: Callable[..., list[Array]], shapes: Sequence[jax.ShapeDtypeStruct], *xs: Array
) -> list[Array]:
    avals = tuple(ShapedArray(shape.shape, shape.dtype) for shape in shapes)
    return list(_primitive.bind(*xs, fn=fn, avals=avals))


def needed(ys: list[Array]) -> list[Array]:
    """`ys`, which XLA will now compute even if nothing uses them."""
    call_in_order(lambda *_: [], [], *ys)
    return ys


def lower_in_no_order(fn: Callable[..., list[Array]], context: Any, *values: Any) -> Any:
    """For an operation that has not declared the effect, and so has been given no token."""
    own = context.replace(tokens_in=_with_token(context, create_token()), tokens_out=None)
    context.set_tokens_out(context.tokens_in)
    return mlir.lower_fun(fn)(own, *values)


def _with_token(context: Any, token: Any) -> Any:
    return mlir.TokenSet({**dict(context.tokens_in.items()), STEPS: token})


def _lower(context: Any, *values: Any, fn: Callable[..., list[Array]], avals: Any) -> Any:
    results, token = emit_callback(context, fn, context.tokens_in.get(STEPS), values)
    context.set_tokens_out(_with_token(context, token))
    return results


_primitive = Primitive("interop_in_order")
_primitive.multiple_results = True
_primitive.def_effectful_abstract_eval(lambda *_, fn, avals: (avals, {STEPS}))
mlir.register_lowering(_primitive, _lower)
