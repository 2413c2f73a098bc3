"""torch's functions in other engines, and theirs in torch."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils.dlpack import from_dlpack

from interop.adapter import Flat, Linearization, Source, pick, place
from interop_torch._dtypes import TORCH_DTYPES, WIDENED
from interop_torch._internals import (
    DispatchMode,
    fake_tensors,
    in_dual_level,
    in_functorch,
    is_forward_mode_enabled,
    is_sole_owner,
    is_traced,
    is_unwrapped,
    layers,
    set_forward_mode,
    set_grad_mode,
    to_numpy,
)
from interop_torch._tracking import in_reverse_mode, is_inexact

T = TypeVar("T")


class _NotingDraws(DispatchMode):
    has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = dict(zip((a.name for a in func._schema.arguments), args)) | (kwargs or {})
        for argument in func._schema.arguments:  # As a norm's running statistics are.
            if argument.is_write and type(given.get(argument.name)) in (Tensor, torch.nn.Parameter):
                self.has_drawn = True
        self.has_drawn |= torch.Tag.nondeterministic_seeded in func.tags
        return func(*args, **(kwargs or {}))


class _AsInPlainAutograd(TorchFunctionMode):
    """Where a transform would give another derivative than `backward` does, this mends it, or
    raises so that the function runs row by row."""

    has_paused = False
    WRONG_IF_MAPPED = (
        # A tracked tensor says that it is not, and code that asks would leave out a hook.
        *(getattr(Tensor, name).__get__ for name in ("requires_grad", "grad_fn", "is_leaf")),
        Tensor.register_hook,
        Tensor.data.__get__,  # type: ignore[attr-defined]  # It detaches one level only.
        torch.cdist,  # Its pullback gives every cotangent the first one's result.
    )
    # A primitive that the function calls looks beneath torch's wrappers by itself.
    EXEMPT = ("interop_torch._engine", "interop_torch._tracking")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is set_grad_mode:
            self._follow(args[0])
        is_wrong = func in self.WRONG_IF_MAPPED and not all(
            is_unwrapped(x) for x in args if isinstance(x, Tensor)
        )
        if is_wrong and sys._getframe(1).f_globals.get("__name__") not in self.EXEMPT:
            raise RuntimeError(f"torch.vmap changes the derivative of {func}")
        return func(*args, **(kwargs or {}))

    def _follow(self, grad_mode: bool) -> None:
        """Forward mode would ignore `torch.no_grad`."""
        if self.has_paused or is_forward_mode_enabled():
            set_forward_mode(grad_mode)
            self.has_paused = not grad_mode

    def __exit__(self, *details: Any) -> None:
        self._follow(True)
        super().__exit__(*details)  # type: ignore[no-untyped-call]


def _on_copies(fn: Callable[[list[Tensor]], T], xs: list[Tensor]) -> T:
    copies = [x.clone() for x in xs]
    if in_dual_level() or (in_functorch() and any(v.requires_grad for x in xs for v in layers(x))):
        with _AsInPlainAutograd():
            return fn(copies)
    return fn(copies)


class TorchSource(Source):
    """The function gets copies, since nothing can keep it from editing a tensor."""

    may_draw = True  # Until a trace shows otherwise.

    def __init__(self, engine: Any, fn: Any, specs: Any, watch: Any) -> None:
        super().__init__(engine, functools.partial(_on_copies, fn), specs, watch)

    @staticmethod
    def can_lend(xs: Sequence[Tensor]) -> bool:
        return all(map(is_unwrapped, xs)) and not (in_functorch() or is_traced(xs))

    @staticmethod
    def lend(x: Tensor) -> Any:
        if x.is_cpu:
            return to_numpy(x)
        return x.detach().resolve_conj().resolve_neg().contiguous()

    @staticmethod
    def adopt(x: Any, beside: Tensor | None = None) -> Tensor:
        is_plain = type(x) is np.ndarray and x.flags.writeable  # For which this is quicker.
        tensor = torch.from_numpy(x) if is_plain else from_dlpack(x)
        return tensor if beside is None else tensor.to(beside.device)

    def value(self, fn: Flat) -> Flat:
        def run(xs: list[Any]) -> list[Any]:
            with torch.inference_mode(False):  # This also turns grad mode on.
                return self._released(fn(list(map(self.adopt, xs))))

        return run

    def linearization(self, fn: Flat, needs: Sequence[bool]) -> Linearization:
        def linearize(xs: list[Any]) -> tuple[list[Any], Flat]:
            with torch.inference_mode(False):
                leaves = [self.adopt(x).requires_grad_(need) for x, need in zip(xs, needs)]
                ys = fn(leaves)
                edges = [get_gradient_edge(y) if y.requires_grad else None for y in ys]
            leaves = pick(leaves, needs)

            def pullback(cotangents: list[Any]) -> list[Any]:
                live = [not (edge is None or dy is None) for edge, dy in zip(edges, cotangents)]
                if not any(live):
                    return [None] * len(leaves)
                given = list(map(self.adopt, pick(cotangents, live)))
                outputs = pick(edges, live)
                return self._released(
                    list(torch.autograd.grad(outputs, leaves, given, True, allow_unused=True))
                )

            return self._released(ys), pullback

        return linearize

    def _released(self, ys: list[Any]) -> list[Any]:
        """The caller must hold the tensors through `ys` alone, or they are copied."""
        for at in range(len(ys)):
            if ys[at] is not None:
                ys[at] = ys[at].detach().to(WIDENED.get(ys[at].dtype, ys[at].dtype))
                if ys[at].layout is not torch.strided:  # As the gradient of an embedding may be.
                    ys[at] = ys[at].to_dense()
                if not (ys[at].is_contiguous() and is_sole_owner(ys[at])):
                    ys[at] = ys[at].clone(memory_format=torch.contiguous_format)
                ys[at] = self.lend(ys[at])
        return ys

    def without_values(self, fn: Callable[[list[Tensor]], T]) -> T:
        with fake_tensors(), _NotingDraws() as noted:  # type: ignore[no-untyped-call]
            y = fn([torch.empty(x.shape, dtype=TORCH_DTYPES[x.dtype]) for x in self.specs])
        self.may_draw = noted.has_drawn
        return y

    def vjp(self, fn: Flat, xs: list[Tensor], needs: Sequence[bool]) -> tuple[list[Tensor], Flat]:
        """A `Function` whose backward pass has no derivative gives zero for one, with no error."""

        def watched(values: list[Tensor]) -> list[Tensor]:
            ys = fn(values)
            for node in _graph(ys):
                if issubclass(type(node), BackwardCFunction):
                    if in_functorch() or in_dual_level():
                        raise NotImplementedError(f"{node.name()} needs plain reverse mode")
                    node.register_hook(_history_check(node.name()))
            return ys

        ys, pullback = super().vjp(watched, xs, needs)

        def checked(cotangents: list[Any]) -> list[Any]:
            if any(x.requires_grad for x in xs) and not (in_functorch() or in_dual_level()):
                cotangents = [
                    dy if dy is None else dy.clone().requires_grad_() for dy in cotangents
                ]
            return pullback(cotangents)

        return ys, checked

    def jvp(
        self, fn: Flat, xs: list[Tensor], given: Sequence[bool], tangents: list[Tensor]
    ) -> tuple[list[Tensor], list[Any]]:
        """Many operations have no forward mode, and that of some, such as `det` and `solve`,
        has a wrong derivative. A pullback's own pullback then serves."""
        is_nested = in_dual_level() or in_reverse_mode([*xs, *tangents])
        if not is_nested and in_functorch():
            return super().jvp(fn, xs, given, tangents)
        if not is_nested:
            with contextlib.suppress(NotImplementedError), forward_ad.dual_level():
                # Code that takes a gradient of its own detaches an input that requires none.
                tracked = [x.detach().requires_grad_() for x in pick(xs, given)]
                duals = list(map(forward_ad.make_dual, tracked, tangents))
                pairs = list(map(forward_ad.unpack_dual, fn(place(duals, given, xs))))
                return [y for y, _ in pairs], [dy for _, dy in pairs]
        is_second = in_dual_level() or in_reverse_mode(xs)
        ys, pullback = self.vjp(
            functools.partial(_without_norms, fn) if is_second else fn, xs, given
        )
        inexact = list(map(is_inexact, ys))

        def pull(cotangents: list[Tensor]) -> list[Tensor]:
            pairs = zip(pick(xs, given), pullback(place(cotangents, inexact)))
            return [torch.zeros_like(x) if dx is None else dx for x, dx in pairs]

        probes = list(map(torch.ones_like, pick(ys, inexact)))
        _, push = self.vjp(pull, probes, [True] * len(probes))
        return ys, place(push(tangents), inexact)

    def vmap(self, fn: Flat, xs: list[Tensor], mapped: Sequence[bool]) -> list[Tensor]:
        """torch cannot map code that branches on values, draws, or edits what it has captured."""
        with contextlib.suppress(RuntimeError):
            return list(torch.vmap(fn, ([0 if m else None for m in mapped],))(xs))
        return super().vmap(fn, xs, mapped)


def _without_norms(fn: Flat, xs: list[Tensor]) -> list[Tensor]:
    """At third order, as in the derivative of a pullback's own pullback, torch takes the mean and
    the variance of a norm for constants."""
    ys = fn(xs)
    for node in _graph(ys):
        is_norm = node.name().startswith(("NativeLayerNorm", "NativeBatchNorm", "CudnnBatchNorm"))
        if is_norm and getattr(node, "_saved_training", True):
            raise NotImplementedError(f"the derivative of forward mode is wrong for {node.name()}")
    return ys


def _graph(ys: Sequence[Tensor]) -> Iterator[Any]:
    pending: list[Any] = [y.grad_fn for y in ys]
    seen: set[Any] = {None}
    for node in pending:
        if node not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
            yield node


def _history_check(name: str) -> Any:
    """A hook for a node. What it gives for tracked cotangents is zero, or else is tracked too."""

    def check(results: Sequence[Any], cotangents: Sequence[Any]) -> None:
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in cotangents):
            results = [x for x in results if x is not None]
            is_marked = any(node.name() == "torch::autograd::Error" for node in _graph(results))
            if is_marked or any(not x.requires_grad and x.any() for x in results):
                raise NotImplementedError(
                    f"{name} is once_differentiable, or computes outside torch's graph"
                )

    return check
