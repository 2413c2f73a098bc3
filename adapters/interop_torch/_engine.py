"""torch, as an `Engine`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interop import Array, Primitive, Spec
from interop.adapter import Call, Engine, Flat, Like
from interop.adapter.staging import private_copy, running
from interop.stored import Method
from interop_torch import _apply, _autodiff, _compile, _export, _host, _loops, _namespace
from interop_torch._dtypes import NUMPY_DTYPES, REAL_DTYPES, TORCH_DTYPES, WIDENED
from interop_torch._elementwise import trace
from interop_torch._escapes import EscapeError, guarded, is_guarded
from interop_torch._internals import (
    REAL_TENSORS,
    any_autocast,
    edit_count,
    has_no_values,
    in_compiler,
    in_dual_level,
    in_functorch,
    is_legacy_batched,
    is_recorded,
    is_symbolic_tracing,
    is_traced,
    is_untransformed,
    is_unwrapped,
    keep_edits_in_order,
    layers,
    outside_innermost_mode,
    without_autocast,
)
from interop_torch._modules import as_tree, with_parameters
from interop_torch._namespace import _updates
from interop_torch._numbers import as_number
from interop_torch._source import TorchSource
from interop_torch._symbolic import symbolic_call
from interop_torch._tracking import in_forward_mode, is_tracked, value_of

_ESCAPED = re.compile(
    r"Can't call numpy\(\)|Cannot access data pointer|\.numpy\(\) is not supported"
    r"|data-dependent control flow|calling \.item\(\)|can't convert \S+ device type tensor"
    r"|'numpy.ndarray' and 'Tensor'|data-dependent expression|aten\._local_scalar_dense"
)
_CAPTURED = re.compile(r"convert all Tensors to FakeTensors")


class TorchEngine(Engine):
    name = "torch"
    has_forward_mode = True
    xp = _namespace
    source = TorchSource
    widened = WIDENED
    generators = (torch.default_generator,)
    overlays = (_updates.overlay(_namespace),)
    inert_types = (
        *(torch.dtype, torch.device, torch.Size, torch.SymInt, torch.layout, torch.memory_format),
        *(torch.finfo, torch.iinfo, torch.Generator),
    )

    @property
    def fuses(self) -> bool:  # type: ignore[override]
        return torch.compiler.is_compiling() or in_compiler()

    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _compile.call(self, primitive, args, kwargs)
        if is_symbolic_tracing():
            proxy = symbolic_call(primitive, args, kwargs)
            if proxy is not None:
                return proxy
        if not is_untransformed():
            if _export.outlives_python([]):
                args, kwargs = _export.with_sizes_fixed((tuple(args), kwargs))
            elif is_recorded() and not in_compiler() and in_dual_level():
                keep_edits_in_order(running.get)
        if type(primitive) is Method:
            args = with_parameters(primitive, args)
        # torch's own linear algebra keeps its precision too.
        if any_autocast() and primitive.__module__.startswith("interop.rules."):
            with without_autocast():
                return Engine.call(self, primitive, args, kwargs)
        return Engine.call(self, primitive, args, kwargs)

    def are_constants(self, xs: Sequence[Tensor]) -> bool:
        for x in xs:
            if type(x) is not Tensor or x.requires_grad:
                return False
        return is_untransformed() or not (
            in_functorch() or in_dual_level() or _export.outlives_python(xs)
        )

    def owns(self, kind: type) -> bool:
        return issubclass(kind, Tensor | torch.fx.Proxy)

    def kind(self, dtype: torch.dtype) -> str:
        if dtype.is_floating_point:
            return "f"
        return "c" if dtype.is_complex else "b" if dtype is torch.bool else "i"

    def numpy_dtype(self, dtype: torch.dtype) -> np.dtype[Any]:
        return NUMPY_DTYPES.get(dtype, np.dtype("V1"))

    def asarray(self, value: Any, beside: Sequence[Like]) -> Tensor:
        device = next((like[2] for like in beside if like[2].type != "cpu"), None)
        if type(value) in (float, complex):
            inexact = [like[1] for like in beside if self.kind(like[1]) in "fc"]
            dtype = functools.reduce(torch.promote_types, inexact or [torch.float64])
            dtype = REAL_DTYPES.get(dtype, dtype)
            if type(value) is complex:
                dtype = torch.promote_types(dtype, torch.complex64)
            return torch.full((), value, dtype=dtype, device=device)
        if type(value) in (int, bool):
            return torch.full((), value, device=device)
        return torch.as_tensor(private_copy(value), device=device)

    def full(self, like: Like, value: float) -> Tensor:
        return torch.full(like[0], value, dtype=like[1], device=like[2])

    def conj(self, x: Tensor) -> Tensor:
        return x.conj()

    def apply(self, call: Call, xs: list[Tensor]) -> list[Tensor]:
        if is_untransformed():
            return _apply.apply(call, xs)
        self._note_compiler(call)
        if _export.outlives_python(xs):
            return _export.apply(call, xs)
        if is_guarded():  # Rules run on detached tensors, which have nothing to lose.
            with outside_innermost_mode():
                return _apply.apply(call, xs)
        return _apply.apply(call, xs)

    def apply_without_rules(self, call: Call, xs: list[Tensor]) -> list[Tensor]:
        self._note_compiler(call)
        if not is_tracked(xs):
            return value_of(call, xs)
        with guarded():
            return value_of(call, xs)

    def _note_compiler(self, call: Call) -> None:
        if in_compiler():
            call.primitive.compiled_by.add(self.name)

    as_number = staticmethod(as_number)
    as_tree = staticmethod(as_tree)
    run_host = staticmethod(_host.run_host)
    vjp = staticmethod(_autodiff.vjp)
    jvp = staticmethod(_autodiff.jvp)
    call_with_inner_ad = staticmethod(_autodiff.call_with_inner_ad)

    def output_specs(self, call: Call, inputs: Sequence[Spec]) -> list[Spec]:
        metas = [torch.empty(s.shape, dtype=TORCH_DTYPES[s.dtype], device="meta") for s in inputs]
        return [self.spec(y) for y in call.value(metas)]

    def stop_gradient(self, x: Tensor) -> Tensor:
        return x.detach()

    def may_be_tracked(self, x: Tensor) -> bool:
        if self.fuses:  # A graph may later run on tracked tensors.
            return self.is_inexact(x)
        return is_tracked([x])

    def runs_later(self, xs: list[Tensor]) -> bool:
        # Dynamo does not trace again for a changed object, so compiled host code must see it.
        return is_tracked(xs) and not self.fuses

    trace_elementwise = staticmethod(trace)

    def is_constant(self, x: Tensor) -> bool:
        return is_unwrapped(x) and not x.requires_grad and not in_forward_mode([x])

    def edits(self, x: Tensor) -> int | None:
        if type(x) not in REAL_TENSORS or has_no_values(x):
            return None
        return 0 if x.is_inference() else edit_count(x)

    def differ(self, x: Tensor, copy: Tensor) -> bool:
        # `.data` and `.numpy()` write past the counter.
        if (
            not x.is_cpu
            or x.layout is not torch.strided
            or not is_unwrapped(copy)
            or not is_untransformed()
        ):
            return False
        if x.shape != copy.shape or x.dtype != copy.dtype:
            return True
        return not (torch.equal(x, copy) or torch.allclose(x, copy, 0, 0, equal_nan=True))

    def buffers(self, value: Any) -> Iterable[Tensor]:
        if not isinstance(value, torch.nn.Module):
            return ()
        return filter(self.is_constant, value.buffers(recurse=False))

    def copy(self, x: Tensor) -> Tensor:
        return x.detach().clone()

    def is_compiling(self) -> bool:
        return self.fuses

    def is_on_cpu(self, x: Tensor) -> bool:
        return isinstance(x, Tensor) and x.is_cpu  # A proxy of torch.fx has no device.

    def read(self, x: Tensor) -> Any:
        if self.fuses or is_traced([x]):
            return None
        *_, inner = layers(x)
        if is_legacy_batched(inner):
            return None
        return inner.tolist() if inner.ndim else x.item()

    def while_loop(
        self, cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]
    ) -> list[Array]:
        return _loops.while_loop(cond, body, xs)

    def diagnose(self, error: Exception, host: bool) -> str | None:
        if isinstance(error, EscapeError) or _ESCAPED.search(str(error)):
            return "escaped"
        return "captured" if _CAPTURED.search(str(error)) else None

    def threads(self) -> int:
        return torch.get_num_threads()

    def clear_caches(self) -> None:
        torch.compiler.reset()


engine = TorchEngine()
