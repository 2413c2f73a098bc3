"""torch: `torch.autograd` where it suffices, as all glue works there, and else `torch.func`."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from interop import Array
from interop_conformance.drivers import Arrays, Driver, Flat

_inside_vjp = ContextVar("inside_vjp", default=False)


class TorchDriver(Driver):
    name = "torch"
    refusals = (
        "must implement the jvp function",
        "must implement either the backward or vjp",
        "must override the setup_context",
        "does not have vmap support",
        "marked with @once_differentiable",
        "numpy() on Tensor that requires grad",
        "Tensor that doesn't have storage",
        "Trying to use forward AD with",
    )

    def array(self, value: Array) -> Array:
        # In torch's own memory, as a user's tensors are. It cannot read negative strides.
        return torch.tensor(np.array(value), device="cpu")

    def numpy(self, array: Array) -> Array:
        return np.array(array.numpy(force=True))

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        nested = _inside_vjp.get() or any(x.requires_grad for x in primals)
        # A view tells the argument from the same tensor in `fn`'s closure.
        xs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in primals]
        mark = _inside_vjp.set(True)
        try:
            ys = fn(xs)
        finally:
            _inside_vjp.reset(mark)
        live = [i for i, y in enumerate(ys) if y.requires_grad]

        def pullback(cotangents: Arrays) -> Arrays:
            if not live:
                return [torch.zeros_like(x) for x in xs]
            gradients = torch.autograd.grad(
                [ys[i] for i in live],
                xs,
                [cotangents[i] for i in live],
                retain_graph=True,
                create_graph=nested,
                allow_unused=True,
            )
            if nested:
                _refuse_once_differentiable(gradients)
            return [torch.zeros_like(x) if g is None else g for x, g in zip(xs, gradients)]

        return ys, pullback

    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        with forward_ad.dual_level():
            duals = fn([forward_ad.make_dual(x, t) for x, t in zip(primals, tangents)])
            pairs = [forward_ad.unpack_dual(dual) for dual in duals]
        return [y for y, _ in pairs], [torch.zeros_like(y) if t is None else t for y, t in pairs]

    def for_nesting(self, *transforms: str) -> Driver:
        return self if set(transforms) == {"vjp"} else _FUNCTIONAL

    def vmap(self, fn: Flat, mapped: Sequence[bool]) -> Flat:
        axes = tuple(0 if is_mapped else None for is_mapped in mapped)
        return lambda xs: torch.func.vmap(lambda *xs: list(fn(xs)), in_dims=axes)(*xs)

    def compile(
        self, fn: Callable[..., Any], *, whole: bool, optimize: bool, dynamic: bool | None = False
    ) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

        # torch counts recompilations by code object, and gives up after eight.
        fresh = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
        backend = "inductor" if optimize else "aot_eager"
        return torch.compile(fresh, backend=backend, fullgraph=whole, dynamic=dynamic)

    def jit(self, fn: Flat) -> Flat:
        return fn

    @contextmanager
    def session(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            yield

    def warm_up(self, checks: Sequence[str]) -> None:
        if {"jvp", "second", "compile"} & set(checks):
            torch.compile(abs, backend="aot_eager")

    def owns(self, fn: Any) -> bool:
        return isinstance(fn, torch.nn.Module) or _function_class(fn) is not None

    def is_layer(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Module) or any(map(self.is_array, vars(value).values()))

    def unwrap(self, fn: Any) -> tuple[Any, Any]:
        if isinstance(fn, torch.nn.Module):
            return fn, fn.forward
        function = _function_class(fn)
        return (fn, fn) if function is None else (function.apply, function.forward)


class _FunctionalDriver(TorchDriver):
    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        ys, pullback, *_ = torch.func.vjp(lambda *xs: tuple(fn(xs)), *primals)
        return ys, lambda cotangents: pullback(tuple(cotangents))

    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        results = torch.func.jvp(lambda *xs: tuple(fn(xs)), tuple(primals), tuple(tangents))
        return results[0], results[1]


def _function_class(fn: Any) -> Any:
    owner = getattr(fn, "__self__", fn)
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def _refuse_once_differentiable(gradients: Sequence[Array]) -> None:
    """`autograd.grad` never reaches the node that would raise this, and would answer zero.

    Private API: the name of that node's C++ class.
    """
    pending = [g.grad_fn for g in gradients if g is not None and g.grad_fn is not None]
    seen = set(pending)
    while pending:
        node = pending.pop()
        if node.name() == "torch::autograd::Error":
            raise RuntimeError("the backward of this Function is marked with @once_differentiable")
        following = {child for child, _ in node.next_functions if child is not None} - seen
        seen |= following
        pending += following


_FUNCTIONAL = _FunctionalDriver()
driver = TorchDriver()
