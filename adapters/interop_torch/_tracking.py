"""Whether torch is differentiating a tensor, and keeping such tensors out of NumPy and Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from interop.adapter import Call, flatten
from interop_torch._internals import (
    edit_count,
    forward_is_innermost,
    forward_levels,
    in_dual_level,
    in_functorch,
    innermost_mode,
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
    """Refuse code that has edited a tracked operand. It was `given` aliases with these `counts`."""
    if list(map(edit_count, given)) != counts:
        for index, (x, alias, count) in enumerate(zip(xs, given, counts)):
            if edit_count(alias) != count and is_tracked([x]):
                raise call.edited(f"argument '{call.plan.label(index)}'")


class EscapeError(TypeError):
    """A tracked tensor was turned into something that torch cannot differentiate."""


_ESCAPES = frozenset(
    {Tensor.__float__, Tensor.__complex__, Tensor.__array__, Tensor.item, Tensor.tolist}
    | {Tensor.numpy, torch.tensor}
)
_ESCAPES_FROM_LISTS = frozenset({torch.as_tensor, torch.asarray})


class NoEscape(TorchFunctionMode):
    """Refuses `float(x)` and its like for a tracked `x`, where torch would drop the derivative."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _ESCAPES or (func in _ESCAPES_FROM_LISTS and isinstance(args[0], list | tuple)):
            tensors = [leaf for leaf in flatten(args[:1])[0] if isinstance(leaf, Tensor)]
            if is_tracked(tensors):
                raise EscapeError(f"{func.__name__} would drop the derivative of its argument")
        return func(*args, **(kwargs or {}))


def is_guarded() -> bool:
    return type(innermost_mode()) is NoEscape


def guarded() -> AbstractContextManager[Any]:
    """`NoEscape`, once: each layer of it slows every operation."""
    return nullcontext() if is_guarded() else NoEscape()
