"""Plain reverse mode, eager or compiled, by the cheap old style of Function."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interop import NoDerivativeError
from interop.adapter import Call, Lifted, Pullback, lift, linearize, tokens
from interop_torch._attach import Tensors, exact_needs
from interop_torch._derivatives import ByClosure, ByRule
from interop_torch._internals import (
    bare_apply,
    is_traced,
    shares_memory,
    unwrap_if_dead,
)
from interop_torch._tracking import constants, in_reverse_mode

_INERT = (torch.dtype, torch.device, torch.Size, torch.SymInt, torch.layout)
_LARGE = 10_000
"""Elements beyond which it pays to ask which gradients `autograd.grad` really wants."""
TENSORS = Lifted(list, None, has_numbers=False)
"""A residual that is a list of tensors."""
is_tensor = Tensor.__instancecheck__


def lift_tensors(pullback: Pullback, residual: Any) -> tuple[Lifted, list[Tensor]] | None:
    return lift(pullback, residual, is_tensor, _INERT)


def reverse(call: Call, xs: Sequence[Tensor]) -> Sequence[Tensor]:
    # Grad mode stays on, so that a tensor which the code captured shows in its results.
    plain = constants(xs)
    return attached(xs, plain, *linearize(call, plain))


def attached(
    xs: Sequence[Tensor], plain: Tensors, ys: Tensors, residual: Any, pullback: Pullback
) -> Sequence[Tensor]:
    """`ys`, which a rule computed from `plain`, as tracked functions of `xs`."""
    seen, outputs = plain.copy(), []
    for y in ys:
        if y.requires_grad:
            raise pullback.call.captured()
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
    call, rule = pullback.call, pullback.rule
    lifted: Lifted | None = None
    kind, kept = ByRule, []
    if rule is not None and rule.host:
        lifted, kept = TENSORS, residual  # A token and the operands.
    elif (opened := lift_tensors(pullback, residual)) is not None:
        lifted, kept = opened
        if not lifted.has_numbers and (twins := _twins(kept, plain, [*xs, *outputs])) is not None:
            kind, kept = ByClosure, twins
        elif in_reverse_mode(kept):
            raise call.captured()
    elif is_traced(xs):
        return ByRule(call, xs), list(xs)
    else:
        # The outputs are saved so that an edit of them is noticed.
        kept = [torch.from_numpy(tokens.issue(residual)), *outputs]
    derivative = kind(call, xs)
    derivative.pullback, derivative.lifted = pullback, lifted
    return derivative, kept if kind is ByClosure else [*xs, *kept]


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
    def backward(ctx: Any, *cts: Any) -> tuple[Any, ...]:
        return backward(ctx, ctx.derivative, ctx.saved_tensors, cts)


_apply = bare_apply(_Reverse)


def backward(ctx: Any, derivative: ByRule, saved: Any, cts: Sequence[Any]) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad[1:]
    count = 0 if type(derivative) is ByClosure else len(needs)
    inputs, kept = saved[:count], saved[count:]
    if needs.count(True) > 1:
        if not any(map(_is_large, saved)):
            # It may lack a derivative that this backward pass does not want.
            with contextlib.suppress(NoDerivativeError):
                return None, *derivative.backward(inputs, kept, cts, needs)
        needs = exact_needs(ctx, needs)
    return None, *derivative.backward(inputs, kept, cts, needs)


def _is_large(x: Tensor) -> bool:
    size = x.numel()
    return type(size) is not int or size > _LARGE
