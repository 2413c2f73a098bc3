"""Whether torch is differentiating a tensor, and what code may do to one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from interop.adapter import Call
from interop_torch._internals import (
    edit_count,
    forward_is_innermost,
    forward_levels,
    in_dual_level,
    in_functorch,
    layers,
)

T = TypeVar("T")

silent_levels: ContextVar[int] = ContextVar("interop_torch.silent_levels", default=0)
"""How many of the outermost forward differentiations are known to carry no tangent here.

Under torch.func, a tensor cannot be asked for its tangent at any level but the innermost.
"""


def is_inexact(x: Tensor) -> bool:
    return x.is_floating_point() or x.is_complex()


def in_reverse_mode(xs: Sequence[Tensor | None]) -> bool:
    if not torch.is_grad_enabled():
        return False
    if in_functorch():
        return any(layer.requires_grad for x in xs if x is not None for layer in layers(x))
    for x in xs:  # noqa: SIM110 (twice as fast, and this is on every call's path)
        if x is not None and x.requires_grad:
            return True
    return False


def in_forward_mode(xs: Sequence[Tensor | None]) -> bool:
    """False only if no tensor has a tangent."""
    if not in_dual_level():
        return False
    inexact = [x for x in xs if x is not None and is_inexact(x)]
    if in_functorch():
        open_levels = forward_levels() - silent_levels.get()
        if open_levels != 1 or not forward_is_innermost():
            return bool(inexact) and open_levels > 0
    return any(forward_ad.unpack_dual(x, level=0).tangent is not None for x in inexact)


def is_surely_tracked(xs: Sequence[Tensor]) -> bool:
    """`is_tracked`, with no guess at the levels of forward mode that cannot be asked."""
    can_ask = forward_is_innermost() and in_dual_level()
    return in_reverse_mode(xs) or (
        can_ask and any(forward_ad.unpack_dual(x, level=0).tangent is not None for x in xs)
    )


def is_tracked(xs: Sequence[Tensor | None]) -> bool:
    return in_reverse_mode(xs) or in_forward_mode(xs)


def constants(xs: Sequence[Tensor]) -> list[Tensor]:
    """`xs`, which stay untracked in reverse mode even where a rule turns grad mode on."""
    return [x.detach() if x.requires_grad else x for x in xs]


def detached(xs: Sequence[Any]) -> list[Any]:
    return [x if x is None else x.detach() for x in xs]


def untracked(fn: Callable[..., T], *lists: Sequence[Any]) -> T:
    """`fn` of these lists of tensors, detached from every differentiation under way."""
    mark = silent_levels.set(forward_levels())
    try:
        return fn(*map(detached, lists))
    finally:
        silent_levels.reset(mark)


def refuse_edits(call: Call, xs: Sequence[Any], given: Sequence[Any], counts: list[int]) -> None:
    """Refuse code that has edited a tracked operand, or what may stand for a Python number.

    It was `given` aliases with these `counts`.
    """
    if list(map(edit_count, given)) != counts:
        for index, (x, alias, count) in enumerate(zip(xs, given, counts)):
            if edit_count(alias) != count:
                if is_tracked([x]):
                    raise call.edited(f"argument '{call.plan.label(index)}'")
                if is_inexact(x) and not x.ndim and not is_ours(call.primitive.__module__):
                    raise call.edited_number(index)


def value_of(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """`call.value(xs)`, which may edit any operand but a number."""
    if is_ours(call.primitive.__module__):
        return call.value(xs)
    xs = [x if x.ndim or not is_inexact(x) else _counting_edits(x) for x in xs]
    counts = edits_of_numbers(xs)
    ys = call.value(xs)
    for index, (before, after) in enumerate(zip(counts, edits_of_numbers(xs))):
        if before != after:
            raise call.edited_number(index)
    return ys


def edits_of_numbers(xs: Sequence[Any]) -> list[int]:
    return [0 if x is None or x.ndim or not is_inexact(x) else edit_count(x) for x in xs]


def _counting_edits(x: Tensor) -> Tensor:
    if not x.is_inference():
        return x
    with torch.inference_mode(False):
        return x.clone()


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("interop", "interop_torch")
