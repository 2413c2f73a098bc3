"""What the namespace needs to know of the running transforms.

Several of torch's derivatives are wrong when they are differentiated again. The namespace takes
another route where that can happen, and torch's own faster one elsewhere.
"""

import torch

from interop_torch._internals import in_functorch as functional
from interop_torch._internals import python_sees_forward_mode as forward_mode
from interop_torch._internals import resume_forward_mode
from interop_torch._tracking import is_tracked

__all__ = ["forward_mode", "functional", "may_differentiate", "resume_forward_mode"]


def may_differentiate(*tensors: torch.Tensor) -> bool:
    if torch.compiler.is_compiling():
        return forward_mode() or functional() or any(x.requires_grad for x in tensors)
    return is_tracked(tensors)
