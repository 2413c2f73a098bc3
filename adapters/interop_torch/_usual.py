"""The usual call, with the fewest steps: plain reverse mode in eager code, by a host rule, or by an
array rrule whose pullback keeps only operands and the output.

On small tensors the general path of `_reverse` costs more than the arithmetic. Whatever is not
recognised here is handed to it, at the point where that shows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from interop.adapter import Call, Kept, Pullback, Rule, lift_cells, pull, run_rrule
from interop_torch import _reverse
from interop_torch._derivatives import ByClosure, ByRule
from interop_torch._dtypes import WIDENED
from interop_torch._internals import (
    REAL_TENSORS,
    any_autocast,
    bare_apply,
    has_saved_tensor_hooks,
    is_legacy_batched,
    is_plain_eager,
    keeps_graph,
    shares_memory,
    unwrap_if_dead,
)


def apply_usual(call: Call, args: Sequence[Any]) -> Tensor | None:
    if not (is_grad_enabled() and is_plain_eager()):
        return None
    plain, tracked = [], False
    for x in args:
        if type(x) not in REAL_TENSORS or is_legacy_batched(x) or x.dtype in WIDENED:
            return None
        if x.requires_grad:
            x, tracked = x.detach(), True
        plain.append(x)
    if not tracked:
        return None
    rule: Any = call.choice.reverse
    if rule.host:
        return _on_host(call, rule, args, plain)
    if rule.kind != "rrule" or any_autocast():
        return _reverse.reverse(call, args)[0]
    engine = call.engine
    y, closure = run_rrule(call, rule, engine, plain)
    if type(y) is Tensor and not y.requires_grad:
        output, saved = y.detach(), []
        for x in plain:
            if shares_memory(x, y):
                break
        else:
            lifted, kept = lift_cells(rule, closure, _reverse.is_tensor)
            for tensor in kept:
                if tensor is y:
                    saved.append(output)
                    continue
                for x, twin in zip(plain, args):
                    if tensor is x:
                        saved.append(twin)
                        break
            if lifted is not None and len(saved) == len(kept):
                state = call, lifted, list(map(engine.like, plain))
                return _apply((state, saved, output), *map(unwrap_if_dead, args))  # type: ignore[no-any-return]
    ys = call.outputs(engine, y, plain)
    return _reverse.attached(args, plain, ys, closure, Pullback(call, rule, engine, plain, ys))[0]


class _Usual(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *xs: Tensor) -> Tensor:
        ctx.state, saved, output = state
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return output  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        call, lifted, likes = ctx.state
        needs = ctx.needs_input_grad[1:]
        if _is_plain(dy, needs):
            closure = lifted.restore(map(Tensor.detach, ctx.saved_tensors))
            return None, *pull(call, call.choice.reverse, call.engine, closure, dy, likes, needs)
        pullback = Pullback(call, call.choice.reverse, call.engine, [], [])
        pullback.inputs = likes
        derivative = ByClosure(call, [])
        derivative.pullback, derivative.lifted = pullback, lifted
        return _reverse.backward(ctx, derivative, ctx.saved_tensors, (dy,))


def _is_plain(dy: Tensor | None, needs: tuple[bool, ...]) -> bool:
    """Whether a backward pass wants one gradient, and nothing watches how that is computed."""
    if dy is None or needs.count(True) != 1 or is_grad_enabled():
        return False
    return type(dy) is Tensor and is_plain_eager() and not is_legacy_batched(dy)


def _on_host(call: Call, rule: Rule, xs: Sequence[Tensor], plain: list[Tensor]) -> Tensor | None:
    arrays = []
    for x in plain:
        if not x.is_cpu:
            return None
        arrays.append(x.numpy(force=True))
    if has_saved_tensor_hooks():  # A checkpoint must be able to drop the pullback.
        return None
    (y,), kept = Kept.linearize(call, rule, arrays)
    return _apply_host((call, kept, y), *map(unwrap_if_dead, xs))  # type: ignore[no-any-return]


class _UsualOnHost(torch.autograd.Function):
    """A host pullback holds no tensor, so it can wait on the context, and needs no token."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *xs: Tensor) -> Tensor:
        ctx.call, ctx.kept, y = state
        ctx.save_for_backward(*xs)
        ctx.set_materialize_grads(False)
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        xs, kept, needs = ctx.saved_tensors, ctx.kept, ctx.needs_input_grad[1:]
        if _is_plain(dy, needs):
            results, index = kept.pull([dy.numpy(force=True)], needs), needs.index(True)
            results[index] = torch.from_numpy(results[index])
        else:
            call, derivative = ctx.call, ByRule(ctx.call, [])
            derivative.pullback = Pullback(call, call.choice.reverse, call.engine, [], [])
            derivative.lifted, saved = _reverse.TENSORS, (*xs, torch.from_numpy(kept.token()), *xs)
            _, *results = _reverse.backward(ctx, derivative, saved, (dy,))
        if not keeps_graph():
            ctx.kept = None  # As torch frees the saved tensors.
        return None, *results


_apply, _apply_host = bare_apply(_Usual), bare_apply(_UsualOnHost)
