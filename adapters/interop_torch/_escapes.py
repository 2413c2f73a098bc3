"""Keeping tensors that torch is differentiating out of NumPy and Python."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from interop.adapter import flatten
from interop.adapter.staging import calling
from interop_torch._internals import innermost_mode
from interop_torch._tracking import is_inexact, is_ours, is_surely_tracked, is_tracked


class EscapeError(TypeError):
    """A tracked tensor was turned into something that torch cannot differentiate."""


_CONVERTERS = frozenset(
    {Tensor.__float__, Tensor.__complex__, Tensor.__array__, Tensor.item, Tensor.tolist}
    | {Tensor.numpy, torch.tensor}
)
_READ_AS_NUMBERS: dict[Any, tuple[slice, tuple[str, ...]]] = {
    **dict.fromkeys(_CONVERTERS, (slice(1), ("data",))),
    **dict.fromkeys((torch.full, torch.full_like), (slice(1, 2), ("fill_value",))),
    **dict.fromkeys((torch.linspace, torch.logspace), (slice(2), ("start", "end"))),
    torch.arange: (slice(3), ("start", "end", "step")),
    Tensor.new_tensor: (slice(1, 2), ("data",)),
    Tensor.new_full: (slice(2, 3), ("fill_value",)),
}
"""The positions and the names of the arguments whose derivative a function drops."""
_READ_IN_LISTS = frozenset({torch.as_tensor, torch.asarray})
_DETACHERS = frozenset({torch.detach, Tensor.detach, Tensor.data.__get__})  # type: ignore[attr-defined]


class NoEscape(TorchFunctionMode):
    """Refuses `float(x)` and its like for a tracked `x`, where torch would drop the derivative.

    In a rule that goes for `x.detach().numpy()` too, which is how torch has one convert.
    """

    def __init__(self) -> None:
        self.outer = calling.get()
        self.detached: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _READ_AS_NUMBERS:
            positions, names = _READ_AS_NUMBERS[func]
            self._refuse(func, [*args[positions], *map(kwargs.get, names)])
        elif func in _READ_IN_LISTS and args and isinstance(args[0], list | tuple):
            self._refuse(func, args[0])
        elif "alpha" in kwargs:
            self._refuse(func, kwargs["alpha"])
        y = func(*args, **kwargs)
        if func in _DETACHERS:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if (
                not is_ours(caller)
                and self._is_in_a_rule()
                and self._counts(args[:1], is_surely_tracked)
            ):
                self.detached[id(y)] = y
        elif self.detached and any(id(x) in self.detached for x in args):
            for x in y if type(y) is tuple else (y,):
                if isinstance(x, Tensor) and is_inexact(x):
                    self.detached[id(x)] = x
        return y

    def _is_in_a_rule(self) -> bool:
        """A user's, which is being differentiated: not one that differentiates code of its own."""
        call = calling.get()
        if call is None or call is self.outer:
            return False
        return bool(call.choice.eligible) and not is_ours(call.primitive.__module__)

    def _counts(self, xs: Sequence[Tensor], tracks: Callable[[Sequence[Tensor]], bool]) -> bool:
        return tracks(xs) or any(id(x) in self.detached for x in xs)

    def _refuse(self, func: Any, tree: Any) -> None:
        tensors = [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Tensor)]
        # The others often take constants, which under nested forward mode look tracked.
        tracks = is_tracked if func in _CONVERTERS or func in _READ_IN_LISTS else is_surely_tracked
        if self._counts(tensors, tracks):
            raise EscapeError(f"{func.__name__} would drop the derivative of its argument")


def is_guarded() -> bool:
    return type(innermost_mode()) is NoEscape


def guarded() -> AbstractContextManager[Any]:
    """`NoEscape`, once: each layer of it slows every operation."""
    return nullcontext() if is_guarded() else NoEscape()
