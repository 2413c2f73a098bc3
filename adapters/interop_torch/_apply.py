"""A call of a primitive, differentiated by its rules, along the cheapest path that is right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from interop.adapter import Call, Pullback, linearize, pick, place, present, push
from interop.adapter.staging import by_running_again, running, with_batch_first
from interop_torch._attach import Tensors, attach, attach_rerun
from interop_torch._derivatives import ByRule, ByValue, pushed
from interop_torch._internals import (
    edit_count,
    forward_is_innermost,
    in_backward_pass,
    in_dual_level,
    in_functorch,
    is_legacy_batched,
    is_mapped_last,
    is_traced,
    layers,
    shares_memory,
    through_legacy_vmap,
)
from interop_torch._limits import require_repeatable
from interop_torch._reverse import lift_tensors, reverse
from interop_torch._tracking import (
    constants,
    in_forward_mode,
    in_reverse_mode,
    is_tracked,
    refuse_edits,
    untracked,
    value_of,
)

T = TypeVar("T")


def apply(call: Call, xs: list[Tensor]) -> list[Tensor]:
    if any(map(is_legacy_batched, xs)):
        return through_legacy_vmap(lambda rows: apply(call, rows), xs)
    if in_functorch() or in_dual_level():
        return _transformed(call, xs)
    if in_backward_pass() and running.get() is None and not is_traced(xs) and call.may_vary():
        require_repeatable(call, call.value, constants(xs))
    return list(reverse(call, xs)) if in_reverse_mode(xs) else value_of(call, xs)


def _transformed(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """Under torch.func or forward mode."""
    if call.primitive.broadcasts and any(map(is_mapped_last, xs)):
        return list(_Broadcast.apply(call, *xs))
    if in_reverse_mode(xs):
        needs = [in_reverse_mode([x]) for x in xs]
        ys, pullback, lifted = _detached(call, lambda plain: _linearized(call, plain, needs), xs)
        derivative, kept = ByRule(pullback, xs, lifted.restore), lifted.arrays
        if in_forward_mode(xs):
            derivative.outputs, kept = len(ys), [*kept, *map(call.engine.copy, ys)]
        # Under torch.func an alias has a version counter of its own, so an edit would go unseen.
        return attach(derivative, xs, _apart_wrapped(ys, [*xs, *kept]), kept)
    if not in_forward_mode(xs):
        return value_of(call, xs)
    if forward_is_innermost():
        duals = [forward_ad.unpack_dual(x, level=0) for x in xs]
        if any(dual.tangent is not None for dual in duals):
            return _forward(call, xs, [d.primal for d in duals], [d.tangent for d in duals])
    return value_first(call, xs)


def value_first(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """Only the function runs now. A rule does if a derivative is asked for."""
    return _by_value(call, xs, _apart_wrapped(_detached(call, call.value, xs), xs))


class _Broadcast(torch.autograd.Function):
    """Brings a call below the innermost transform, which is a vmap of some of its operands."""

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        """torch.func requires it, and only `vmap` ever runs."""

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], call: Call, *xs: Tensor) -> Any:
        return tuple(call.engine.apply(call, with_batch_first(call, xs, dims[1:]))), 0


def _detached(call: Call, fn: Callable[..., T], xs: Tensors, *tangents: Tensors) -> T:
    """`untracked(fn, xs, *ts)`, which may not edit a tracked operand."""

    def checked(plain: Tensors, *rest: Tensors) -> tuple[T, Tensors, list[int]]:
        counts = list(map(edit_count, plain))
        return fn(plain, *rest), plain, counts

    result, plain, counts = untracked(checked, xs, *tangents)
    refuse_edits(call, xs, plain, counts)
    return result


def _linearized(call: Call, xs: Tensors, needs: list[bool]) -> tuple[Tensors, Pullback, Any]:
    ys, residual, pullback = linearize(call, xs, needs)
    if (lifted := lift_tensors(pullback, residual)) is None:
        residual, pullback = by_running_again(pullback, xs, ys)
        lifted = lift_tensors(pullback, residual)
    return ys, pullback, lifted


def _by_value(call: Call, xs: Tensors, ys: Tensors) -> Tensors:
    return attach(ByValue(call, xs), xs, ys, list(map(call.engine.copy, ys)))


def _forward(call: Call, duals: Tensors, xs: Tensors, tangents: Tensors) -> list[Tensor]:
    """One run of the forward rule gives both the value and the tangent."""
    count = len(xs)
    if any(t is not None and is_legacy_batched(t) for t in tangents):
        ys = _detached(call, call.value, duals)
        dys = pushed(call, xs, ys, tangents)
    else:
        ys, dys = _detached(call, lambda plain, given: push(call, plain, given), duals, tangents)
        if is_tracked([*xs, *tangents, *dys]):
            dys = attach_rerun(
                call, lambda v: push(call, v[:count], v[count:])[1], xs + tangents, dys
            )
    ys, live = _apart_wrapped(ys, xs), present(dys)
    others = [*xs, *ys, *pick(tangents, present(tangents))]
    dys = place(_apart_wrapped(pick(dys, live), others), live)
    if is_tracked([*xs, *ys]):
        ys = _by_value(call, xs, ys)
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
