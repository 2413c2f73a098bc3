"""Plain reverse mode, eager or compiled, by the cheap old style of Function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from interop import NoDerivativeError
from interop.adapter import Call, Pullback, linearize
from interop.adapter.staging import Lifted, by_running_again, tokens
from interop_torch._attach import Tensors, exact_needs, is_seen_by_dynamo
from interop_torch._derivatives import ByClosure, ByRule, ByToken
from interop_torch._internals import (
    bare_apply,
    edit_count,
    is_traced,
    shares_memory,
    unwrap_if_dead,
)
from interop_torch._tracking import constants, in_reverse_mode, refuse_edits

_LARGE = 10_000
"""Elements beyond which it pays to ask which gradients `autograd.grad` really wants."""


def lift_tensors(pullback: Pullback, residual: Any) -> Lifted | None:
    """None also for a residual with a graph of its own, as from `rrule_via_ad`."""
    lifted = pullback.lift(residual, Tensor.__instancecheck__)
    return None if lifted is None or in_reverse_mode(lifted.arrays) else lifted


def reverse(call: Call, xs: Sequence[Tensor]) -> Sequence[Tensor]:
    # Grad mode stays on, so that a tensor which the code captured shows in its results.
    plain = constants(xs)
    counts = list(map(edit_count, plain))
    ys, residual, pullback = linearize(call, plain, [x.requires_grad for x in xs])
    refuse_edits(call, xs, plain, counts)
    seen, outputs = plain.copy(), []
    for y in ys:
        if y.requires_grad:
            raise call.captured()
        output = y.detach()
        for other in seen:
            if shares_memory(y, other):  # An edit of one must not reach another unseen.
                output = y.clone()
                break
        seen.append(y)
        outputs.append(output)
    derivative, saved = _what_to_keep(pullback, residual, seen, xs, outputs)
    return _apply((derivative, outputs, saved), *map(unwrap_if_dead, xs))  # type: ignore[no-any-return]


def _what_to_keep(
    pullback: Pullback, residual: Any, plain: Tensors, xs: Sequence[Tensor], outputs: Tensors
) -> tuple[ByRule, Tensors]:
    """A derivative and the tensors to save, which start with `xs` unless it is `ByClosure`.

    `plain` is the operands and the outputs as the rule saw them.
    """
    rule, count = pullback.rule, len(xs)
    kind = ByRule
    restore: Callable[[Tensors], Any]
    if rule is not None and rule.host:
        restore, kept = list, residual  # The operands, a token and the outputs.
    elif (lifted := lift_tensors(pullback, residual)) is not None:
        restore, kept = lifted.restore, lifted.arrays
        if not lifted.has_numbers and (twins := _twins(kept, plain, [*xs, *outputs])) is not None:
            kind, kept = ByClosure, twins
    elif is_traced(xs):
        residual, pullback = by_running_again(pullback, plain[:count], plain[count:])
        return _what_to_keep(pullback, residual, plain, xs, outputs)
    else:
        # A token owns the residual. The outputs are saved so that an edit of them is noticed.
        kept = [torch.from_numpy(tokens.issue(residual)), *outputs]
        return ByToken(pullback, xs), [*xs, *kept]
    return kind(pullback, xs, restore), kept if kind is ByClosure else [*xs, *kept]


def _twins(kept: Tensors, plain: Tensors, tracked: Tensors) -> Tensors | None:
    """The tracked twin of each of `kept`, if all are among `plain`."""
    twins = list(map(dict(zip(map(id, plain), tracked)).get, map(id, kept)))
    return None if type(None) in map(type, twins) else twins


class _Reverse(torch.autograd.Function):
    """Takes the operands, and returns outputs that have been computed already."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *xs: Tensor) -> tuple[Tensor, ...]:
        ctx.derivative, outputs, saved = state
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        if is_seen_by_dynamo():
            return torch.compiler.disable(_Reverse.backward)(ctx, *cotangents)  # type: ignore[no-any-return]
        return backward(ctx, ctx.derivative, ctx.saved_tensors, cotangents)


_apply = bare_apply(_Reverse)


def backward(
    ctx: Any, derivative: ByRule, saved: Any, cotangents: Sequence[Any]
) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad[1:]
    count = 0 if type(derivative) is ByClosure else len(needs)
    inputs, kept = saved[:count], saved[count:]
    if needs.count(True) > 1:
        if not any(map(_is_large, saved)):
            # It may lack a derivative that this backward pass does not want.
            with contextlib.suppress(NoDerivativeError):
                return None, *derivative.backward(inputs, kept, cotangents, needs)
        needs = exact_needs(ctx, needs)
    return None, *derivative.backward(inputs, kept, cotangents, needs)


def _is_large(x: Tensor) -> bool:
    size = x.numel()
    return type(size) is not int or size > _LARGE
