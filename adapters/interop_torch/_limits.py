"""Where torch cannot run a primitive, and what to do instead."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from interop import UnsupportedError
from interop.adapter import Call
from interop.adapter.staging import if_repeated
from interop_torch._internals import is_functionalizing


class UndeclaredOutputError(UnsupportedError):
    """Host code is being traced, and nothing tells the shapes of its outputs."""


def is_for_onnx() -> bool:
    """Whether the graph that is being recorded will run without Python, and with no derivative."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def refuse_onnx(name: str) -> None:
    if is_for_onnx():
        raise UnsupportedError(
            f"{name} runs host code, which torch.onnx.export cannot store: an ONNX model has no "
            "Python. Write the function as array code; its rules may stay on the host."
        )


def refuse_functionalize(name: str) -> None:
    if is_functionalizing():
        raise UnsupportedError(
            f"torch.func.functionalize cannot run the rules or the host code of {name}, as it can "
            "run no autograd.Function. Call it outside functionalize, or use torch.compile or "
            "torch.export, which remove mutations too."
        )


def refuse_unreadable(name: str, xs: Sequence[Tensor]) -> None:
    """Refuse the kinds of tensor that are not one dense array."""
    for x in xs:
        if x.is_nested:
            kind, remedy = "a nested tensor", "Call it on each of x.unbind(), or on x.values()"
        elif hasattr(x, "device_mesh"):
            kind, remedy = "a DTensor", "Pass x.full_tensor(), or x.to_local() for this rank's part"
        elif x.layout is not torch.strided:
            kind, remedy = f"a tensor with the layout {x.layout}", "Pass x.to_dense()"
        else:
            continue
        raise UnsupportedError(
            f"{name} runs host code, which takes NumPy arrays, and was given {kind}. {remedy}."
        )


def require_repeatable(
    call: Call, run: Callable[[list[Tensor]], list[Tensor]], xs: list[Tensor]
) -> None:
    """For a call that a checkpoint runs again. That restores torch's generators, and no others."""

    def on_the_same_seeds() -> list[Tensor]:
        with torch.random.fork_rng([x.device for x in xs if x.is_cuda]):
            return run(xs)

    if_repeated(call, call.engine, on_the_same_seeds(), on_the_same_seeds())
