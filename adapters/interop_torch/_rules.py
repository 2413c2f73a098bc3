"""A call of a primitive, differentiated by its rules, along the cheapest path that is right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from interop import NoDerivativeError
from interop.adapter import Call, Lifted, Pullback, lift, linearize, push, tokens
from interop_torch._attach import (
    Derivative,
    Tensors,
    attach,
    attach_autodiff,
    deferred,
    deferred_pullback,
    exact_needs,
)
from interop_torch._internals import (
    forward_is_innermost,
    in_dual_level,
    in_functorch,
    is_legacy_batched,
    is_traced,
    layers,
    shares_memory,
    through_legacy_vmap,
)
from interop_torch._tracking import (
    constants,
    in_forward_mode,
    in_reverse_mode,
    is_tracked,
    untracked,
)

_INERT = (torch.dtype, torch.device, torch.Size, torch.SymInt, torch.layout)
_LARGE = 10_000
"""Elements beyond which it pays to ask which gradients `autograd.grad` really wants."""


def apply(call: Call, xs: list[Tensor]) -> list[Tensor]:
    reverse = False
    for x in xs:
        if is_legacy_batched(x):
            return through_legacy_vmap(lambda rows: apply(call, rows), xs)
        reverse = reverse or x.requires_grad
    if in_functorch() or in_dual_level():
        return _transformed(call, xs)
    if reverse and torch.is_grad_enabled():
        return _reverse(call, xs)
    return call.value(xs)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


_TENSORS = Lifted(list, None, has_numbers=False)
"""A residual that is a list of tensors."""


class ByRule(Derivative):
    """The call's rules. What is kept for the backward pass is the tensors of the rule's residual,
    or a token that owns a residual which cannot be opened, or nothing."""

    __slots__ = ("lifted", "pullback")

    def __init__(
        self, call: Call, xs: Tensors, pullback: Pullback | None, lifted: Lifted | None
    ) -> None:
        super().__init__(call, xs)
        self.pullback, self.lifted = pullback, lifted

    def vjp(self, inputs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        if not is_tracked([*inputs, *cts]):
            return self._pull(inputs, constants(kept), cts, needs)
        count = len(inputs)
        return deferred_pullback(
            self.call,
            lambda v: self._run_again(v[:count], v[count:], needs),
            lambda v, kept: self._pull(v[:count], kept, v[count:], needs),
            inputs,
            kept,
            cts,
        )

    def _pull(self, xs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        if self.pullback is not None:
            if self.lifted is not None:
                return self.pullback(self.lifted.restore(kept), cts, needs)
            if (residual := tokens.redeem(kept[0].numpy(force=True))) is not None:
                return self.pullback(residual, cts, needs)
        return self._run_again(constants(xs), cts, needs)

    def _run_again(self, xs: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        _, residual, pullback = linearize(self.call, xs)
        return pullback(residual, cts, needs)

    def jvp(self, inputs: Tensors, ts: Tensors) -> Tensors:
        call, count = self.call, len(inputs)
        return deferred(call, lambda v: push(call, v[:count], v[count:])[1], [*inputs, *ts])


class ByClosure(ByRule):
    """A rule whose residual holds only operands and outputs. torch tracks those as they are, so
    nothing else is saved, and higher orders need not run the rule again."""

    __slots__ = ()

    def vjp(self, inputs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        if not is_tracked([*kept, *cts]):
            return self._pull(inputs, constants(kept), cts, needs)
        count = len(kept)
        return deferred(
            self.call, lambda v: self._pull([], v[:count], v[count:], needs), [*kept, *cts]
        )


def _apart(ys: list[Tensor], xs: Sequence[Tensor]) -> list[Tensor]:
    """`ys`, copied where they share memory: an edit of one must not reach another unseen."""
    others, results = list(xs), []
    for y in ys:
        for other in others:
            if shares_memory(y, other):
                y = y.clone()
                break
        others.append(y)
        results.append(y)
    return results


def _reverse(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """Plain reverse mode, eager or compiled."""
    # Grad mode stays on, so that a tensor which the code captured shows in its results.
    plain = constants(xs)
    ys, residual, pullback = linearize(call, plain)
    outputs = []
    for y in _apart(ys, plain):
        if y.requires_grad:
            raise call.captured()
        outputs.append(y.detach())
    if pullback.rule is not None and pullback.rule.host:
        # Its residual is a token and the operands.
        state = ByRule(call, xs, pullback, _TENSORS), outputs, len(xs), [*xs, *residual]
    elif (opened := lift(pullback, residual, _is_tensor, _INERT)) is not None:
        lifted, kept = opened
        tracked = None if lifted.has_numbers else _as_tracked(kept, plain + ys, xs + outputs)
        if tracked is not None:
            state = ByClosure(call, xs, pullback, lifted), outputs, 0, tracked
        elif in_reverse_mode(kept):
            raise call.captured()
        else:
            state = ByRule(call, xs, pullback, lifted), outputs, len(xs), xs + kept
    elif is_traced(xs):
        state = ByRule(call, xs, None, None), outputs, len(xs), xs
    else:
        token = torch.from_numpy(tokens.issue(residual))
        # The outputs are saved so that an edit of them is noticed.
        state = ByRule(call, xs, pullback, None), outputs, len(xs), [*xs, token, *outputs]
    return list(_Reverse.apply(state, *xs))


def _as_tracked(kept: Tensors, plain: Tensors, tracked: Tensors) -> Tensors | None:
    """The tracked twin of each of `kept`, if all are among `plain`."""
    twins = []
    for tensor in kept:
        for candidate, twin in zip(plain, tracked):
            if tensor is candidate:
                twins.append(twin)
                break
        else:
            return None
    return twins


class _Reverse(torch.autograd.Function):
    """Takes the operands, and returns outputs that have been computed already."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *xs: Tensor) -> tuple[Tensor, ...]:
        """Of the tensors to save, the first `count` are the operands."""
        ctx.derivative, outputs, ctx.count, saved = state
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cts: Any) -> tuple[Any, ...]:
        derivative, saved, needs = ctx.derivative, ctx.saved_tensors, ctx.needs_input_grad[1:]
        inputs, kept = saved[: ctx.count], saved[ctx.count :]
        several = needs.count(True) > 1
        if several and any(map(_is_large, saved)):
            return None, *derivative.backward(inputs, kept, cts, exact_needs(ctx, needs))
        try:
            return None, *derivative.backward(inputs, kept, cts, needs)
        except NoDerivativeError:  # It may be one that this backward pass does not want.
            if not several:
                raise
        return None, *derivative.backward(inputs, kept, cts, exact_needs(ctx, needs))


def _is_large(x: Tensor) -> bool:
    size = x.numel()
    return type(size) is not int or size > _LARGE


def _transformed(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """Under torch.func or forward mode."""
    if in_reverse_mode(xs):
        ys, residual, pullback = untracked(lambda plain: linearize(call, plain), xs)
        lifted, kept = lift(pullback, residual, _is_tensor, _INERT) or (None, [])
        derivative = ByRule(call, xs, None if lifted is None else pullback, lifted)
        # Under torch.func an alias has a version counter of its own, so an edit would go unseen.
        return attach(derivative, xs, _apart_wrapped(ys, [*xs, *kept]), kept)
    if not in_forward_mode(xs):
        return call.value(xs)
    if forward_is_innermost():
        duals = [forward_ad.unpack_dual(x, level=0) for x in xs]
        if any(dual.tangent is not None for dual in duals):
            return _forward(call, [d.primal for d in duals], [d.tangent for d in duals])
    return attach(ByRule(call, xs, None, None), xs, _apart_wrapped(untracked(call.value, xs), xs))


def _forward(call: Call, xs: Tensors, ts: Tensors) -> list[Tensor]:
    """One run of the forward rule gives both the value and the tangent."""
    count = len(xs)
    if any(t is not None and is_legacy_batched(t) for t in ts):
        ys, dys = untracked(call.value, xs), ByRule(call, xs, None, None).jvp(xs, ts)
    else:
        ys, dys = untracked(lambda plain, given: push(call, plain, given), xs, ts)
        if is_tracked([*xs, *ts, *dys]):
            dys = attach_autodiff(call, lambda v: push(call, v[:count], v[count:])[1], xs + ts, dys)
    ys = _apart_wrapped(ys, xs)
    if is_tracked([*xs, *ys]):
        ys = attach(ByRule(call, xs, None, None), xs, ys)
    return [
        y if dy is None else forward_ad.make_dual(y.contiguous(), dy, level=0)
        for y, dy in zip(ys, dys)
    ]


def _apart_wrapped(ys: list[Tensor], xs: Sequence[Tensor]) -> list[Tensor]:
    inner_ys, inner_xs = ([list(layers(t))[-1] for t in tensors] for tensors in (ys, xs))
    inner = inner_xs + inner_ys
    return [
        y.clone() if any(shares_memory(core, other) for other in inner[: len(xs) + index]) else y
        for index, (y, core) in enumerate(zip(ys, inner_ys))
    ]
