"""array-api-extra's `at` under vmap, which refuses to write mapped values into a plain tensor."""

from types import ModuleType
from typing import Any

import array_api_extra
import torch
from torch import Tensor

from interop.adapter.staging import Overlay, redirect_updates

from . import _transforms


def overlay(namespace: ModuleType) -> Overlay:
    def applies(x: Any, y: Any, xp: Any) -> bool:
        return torch.is_tensor(x) and (xp is namespace or _transforms.functional())

    def replaced(x: Tensor, key: Any, new: Any) -> Any:
        # A copy of x that is mapped wherever the new values are too.
        zero = new.new_zeros((), dtype=x.dtype).to(x.device) if torch.is_tensor(new) else False
        copy: Any = torch.where(x.new_ones((), dtype=torch.bool), x, zero)
        return array_api_extra.at(copy, key).set(new, copy=False, xp=namespace)

    return redirect_updates("torch", applies, replaced)
