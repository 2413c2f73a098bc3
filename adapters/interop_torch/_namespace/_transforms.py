"""What the namespace needs to know of the running transforms, for which torch has no public API.

Several of torch's derivatives are wrong when they are differentiated again. The namespace takes
another route where that can happen, and torch's own faster one elsewhere.
"""

from typing import Any

import torch
from torch.autograd import forward_ad

from interop_torch._tracking import is_tracked


def forward_mode() -> bool:
    """Whether this call is inside `forward_ad.dual_level`, which `torch.func.jvp` also enters."""
    return forward_ad._current_level >= 0


def functional() -> bool:
    """Whether this call is inside any transform of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def may_differentiate(*tensors: torch.Tensor) -> bool:
    if torch.compiler.is_compiling():
        return forward_mode() or functional() or any(x.requires_grad for x in tensors)
    return is_tracked(tensors)


def resume_forward_mode() -> Any:
    """Turn forward mode back on inside a `Function.jvp`, or an outer jvp would see a constant."""
    return forward_ad._set_fwd_grad_enabled(True)
