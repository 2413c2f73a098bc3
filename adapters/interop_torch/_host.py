"""Host code: a direct call when the values are at hand, and an opaque operator when traced."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interop import Spec, UnsupportedError
from interop.adapter import HostJob
from interop.adapter.staging import LinearizeJob, PullJob
from interop_torch._dtypes import TORCH_DTYPES
from interop_torch._internals import (
    in_backward_pass,
    in_functorch,
    is_legacy_batched,
    is_traced,
    through_legacy_vmap,
    to_numpy,
    untraced,
)
from interop_torch._limits import (
    UndeclaredOutputError,
    refuse_functionalize,
    refuse_onnx,
    refuse_unreadable,
    require_repeatable,
)
from interop_torch._opaque import Opaque, run_opaque
from interop_torch._tracking import is_tracked


def run_host(job: HostJob, xs: list[Tensor]) -> list[Tensor]:
    if is_tracked(xs):
        return job.reference(xs)
    return _run(job, xs)


def _run(job: HostJob, xs: list[Tensor]) -> list[Tensor]:
    if in_functorch():
        refuse_functionalize(job.call.name)
        return list(_Mappable.apply(job, *xs))
    if is_traced(xs):
        refuse_onnx(job.call.name)
        refuse_unreadable(job.call.name, xs)
        return run_opaque(_OpaqueJob(job), xs)
    return _on_host(job, xs, False)


def _run_beneath(job: HostJob, xs: list[Tensor]) -> list[Tensor]:
    """Beneath a `torch.vmap` there may be the batch of `is_grads_batched`."""
    if any(map(is_legacy_batched, xs)):
        return through_legacy_vmap(lambda rows: _run(job, rows), xs)
    return _run(job, xs)


def _devices(job: HostJob, xs: list[Tensor], count: int) -> list[torch.device]:
    """Results go where the operands are. A token stays on the CPU, where its memory owns it."""
    cpu = torch.device("cpu")
    if type(job) is PullJob:
        return [x.device for x, need in zip(xs, job.needs) if need]
    device = next((x.device for x in xs if not x.is_cpu), cpu)
    return [device] * (count - 1) + [cpu if type(job) is LinearizeJob else device]


def _on_host(job: HostJob, xs: list[Tensor], compiled: bool) -> list[Tensor]:
    try:
        arrays = list(map(to_numpy, xs))
    except (RuntimeError, TypeError):
        refuse_unreadable(job.call.name, xs)
        raise
    ys = list(map(torch.from_numpy, job.evaluated(arrays, True) if compiled else job.run(arrays)))
    for x in xs:
        if not x.is_cpu:
            return [y.to(device) for y, device in zip(ys, _devices(job, xs, len(ys)))]
    return ys


class _OpaqueJob(Opaque):
    def __init__(self, job: HostJob) -> None:
        self.job, self.name, self.home = job, job.call.name, job.call.primitive.__module__
        self.may_step = not in_backward_pass() and job.call.may_vary()
        self.may_draw = type(job) is not PullJob and job.call.may_draw_from_torch()

    def reached(self) -> list[Any]:
        """A pullback has kept its own state."""
        return [] if type(self.job) is PullJob else self.job.call.reached()

    def on(self, reached: list[Any]) -> Opaque:
        if not reached:
            return self
        other = copy.copy(self)
        other.job = self.job.for_call(self.job.call.on(reached))
        return other

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        if self.may_step and in_backward_pass():
            job = self.job.without_token() if type(self.job) is LinearizeJob else self.job
            require_repeatable(job.call, lambda xs: _on_host(job, xs, True), xs)
        return [y.contiguous() for y in _on_host(self.job, xs, True)]

    def empty(self, xs: list[Tensor]) -> list[Tensor]:
        engine = self.job.call.engine
        inputs = [engine.spec(x) for x in xs]
        try:
            with untraced():  # This may run host code on empty arrays, and that may use torch.
                specs: list[Spec] = self.job.specs(inputs)
        except UnsupportedError as error:
            raise UndeclaredOutputError(*error.args) from None
        return [
            torch.empty(spec.shape, dtype=TORCH_DTYPES[np.dtype(spec.dtype)], device=device)
            for spec, device in zip(specs, _devices(self.job, xs, len(specs)))
        ]


class _Mappable(torch.autograd.Function):
    """Brings a job below every torch.func transform, with an axis for each vmap on the way."""

    @staticmethod
    def forward(job: HostJob, *xs: Tensor) -> tuple[Tensor, ...]:
        return tuple(_run(job, list(xs)))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        """Nothing here is tracked."""

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], job: HostJob, *xs: Tensor) -> Any:
        ys, unmapped = job.mapped(_run_beneath, xs, dims[1:], info.batch_size)
        return tuple(ys), (None,) * unmapped + (0,) * (len(ys) - unmapped)
