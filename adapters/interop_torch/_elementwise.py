"""Tracing an elementwise function, with a tensor that has no values and records torch's functions.

Each function is tried on small samples, and accepted if all that it dispatches is pointwise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from interop import Primitive
from interop.adapter import tracing
from interop_torch._internals import (
    DispatchMode,
    edit_count,
    in_compiler,
    is_forward_mode_enabled,
    is_recorded,
    wrapper_subclass,
)
from interop_torch._tracking import is_inexact

_UNTAGGED = {
    *("_conj", "_to_copy", "alias", "complex", "detach", "floor_divide", "full_like", "hardswish"),
    *("log_sigmoid_forward", "ones_like", "polar", "scalar_tensor", "zeros_like", "lift_fresh"),
}
"""Operators that are pointwise, and lack the tag."""
_PARTS = {torch.real, torch.imag, Tensor.real.__get__, Tensor.imag.__get__}  # type: ignore[attr-defined]
"""Pointwise too, but dispatched as an index."""
_QUERIES = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cpu")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, torch.numel, torch.result_type),
    *(Tensor.is_floating_point, Tensor.is_complex, torch.is_floating_point, torch.is_complex),
}
_CONSTANTS = (*tracing.CONSTANTS, torch.dtype, torch.device, torch.memory_format)


def _is_torchs_own(func: Any) -> bool:
    """Anyone's function can ask to be overridden, and may do otherwise when it runs again."""
    module = getattr(func, "__module__", None) or "torch"  # A method written in C has none.
    return module.split(".")[0] == "torch"


def _settings() -> tuple[Any, ...]:
    """What changes the meaning of a function, and would not be set when the steps run."""
    autocast = [
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        for device in ("cpu", "cuda")
    ]
    return torch.is_grad_enabled(), is_forward_mode_enabled(), autocast


class _OnlyPointwise(DispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_pointwise = torch.Tag.pointwise in func.tags or func.overloadpacket.__name__ in _UNTAGGED
        if not is_pointwise or torch.Tag.nondeterministic_seeded in func.tags:
            raise tracing.NotElementwiseError(f"{func} is not pointwise")
        return func(*args, **(kwargs or {}))


class _Recorder:
    def __init__(self, shape: Sequence[int]) -> None:
        self.tape = tracing.Tape(shape)
        self.settings = _settings()
        self.given: list[Tensor] = []
        """The samples of real tensors."""

    def operand(self, value: Any) -> tuple[Any, Any]:
        """An argument as a step holds it, and as it is tried."""
        if type(value) is _StandIn and value.recorder is self:
            return value.slot, value.sample
        if type(value) in (Tensor, torch.nn.Parameter):
            return self.real(value.clone())  # The function may go on to edit it.
        if not isinstance(value, _CONSTANTS):
            self.tape.refuse(f"an operation with a {type(value).__name__}")
        return value, value

    def real(self, x: Tensor) -> tuple[tracing.Slot, Tensor]:
        if x.layout is not torch.strided:
            self.tape.refuse("a sparse operation")
        with torch.inference_mode(False):  # Or it would not count its edits.
            sample = torch.ones([min(size, 2) for size in x.shape], dtype=x.dtype, device=x.device)
        self.given.append(sample)
        return self.tape.array(x), sample

    def record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> _StandIn:
        is_known = func in _PARTS or isinstance(func, Primitive)
        if not (is_known or _is_torchs_own(func)):
            self.tape.refuse(func)
        # This is so within a custom Function, whose derivative the steps would not have.
        if _settings() != self.settings:
            self.tape.refuse("code under other settings")
        operands, samples = zip(*map(self.operand, [*args, *kwargs.values()]))
        tensors = [sample for sample in samples if isinstance(sample, Tensor)]
        versions = list(map(edit_count, tensors))
        count = len(args)
        check = nullcontext() if is_known else _OnlyPointwise()  # type: ignore[no-untyped-call]
        with torch.inference_mode(False), check:
            sample = func(*samples[:count], **dict(zip(kwargs, samples[count:])))
        if (
            type(sample) is not Tensor
            or sample.shape != self.given[0].shape
            or sample.requires_grad
        ):
            self.tape.refuse(func)
        if any(map(edit_count, self.given)):
            self.tape.refuse("an edit of a real tensor")
        edits = versions != list(map(edit_count, tensors))
        keywords = dict(zip(kwargs, operands[count:]))
        return self.stand_in(self.tape.step(func, operands[:count], keywords, edits=edits), sample)

    def stand_in(self, slot: tracing.Slot, sample: Tensor) -> _StandIn:
        x: _StandIn = wrapper_subclass(
            _StandIn, self.tape.shape, dtype=sample.dtype, device=sample.device
        )
        x.recorder, x.slot, x.sample = self, slot, sample
        return x


class _StandIn(Tensor):
    recorder: _Recorder
    slot: tracing.Slot
    sample: Tensor

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _QUERIES:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if func == Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
            # Code that has a path for tracked tensors must take it, as the steps may be tracked.
            return is_inexact(args[0])
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            args[0].recorder.tape.refuse(".data, whose meaning varies with the transform")
        for value in (*args, *kwargs.values()):
            if type(value) is cls:
                try:
                    return value.recorder.record(func, args, kwargs)
                except Exception:
                    value.recorder.tape.refuse(func)
        raise tracing.NotElementwiseError(f"{func} takes a list of tensors")

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise tracing.NotElementwiseError(f"{func} was given a tensor that has no values")


def _record_call(primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if _StandIn not in map(type, args):
        return None
    return _StandIn.__torch_function__(primitive, (), args, kwargs)


def trace(fn: Callable[..., Tensor], xs: list[Tensor]) -> tracing.Trace:
    if in_compiler() or is_recorded():
        raise tracing.NotElementwiseError("the samples would become part of another trace")
    recorder = _Recorder(xs[0].shape)
    y = tracing.recording(_record_call, fn, [recorder.stand_in(*recorder.real(x)) for x in xs])
    if type(y) is not _StandIn:
        recorder.tape.refuse("a result that it does not lead to")
    return recorder.tape.finish(recorder.operand(y)[0])
