"""A 0-d tensor that stands for a number: `+=` makes another, and leaves its other names alone."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from interop_torch._internals import is_recorded

_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


class _Number(Tensor):
    """What other operations on it give is a plain tensor, as with a parameter."""

    __torch_function__ = torch.nn.Parameter.__torch_function__

    def __format__(self, spec: str) -> str:
        return format(as_tensor(self), spec)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return as_number(copy.deepcopy(as_tensor(self)))


def _out_of_place(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, other: as_number(getattr(x, f"__{name}__")(other))


for _name in _OPERATORS.split():
    setattr(_Number, f"__i{_name}__", _out_of_place(_name))


def as_number(x: Tensor) -> Tensor:
    if type(x) is not Tensor or x.ndim or is_recorded():
        return x
    return x.as_subclass(_Number)


def as_tensor(x: Tensor) -> Tensor:
    return x.as_subclass(Tensor) if type(x) is _Number else x
