"""`while_loop`, which in torch is a Python loop: masked under vmap, and opaque when traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from interop import NoDerivativeError, UnsupportedError, primitive
from interop.adapter import Flat
from interop.adapter.staging import LOOP_HAS_NO_DERIVATIVE, lift_captured
from interop_torch._internals import (
    has_no_values,
    in_functorch,
    is_jit_tracing,
    is_mapped,
    is_recorded,
    layers,
    loop_operator,
)
from interop_torch._limits import is_for_onnx
from interop_torch._numbers import as_tensor
from interop_torch._opaque import Opaque, run_opaque

Cond = Callable[[list[Tensor]], Any]


def while_loop(cond: Cond, body: Flat, xs: list[Tensor]) -> list[Tensor]:
    if not (is_recorded() or any(map(has_no_values, xs))):
        return _iterate(cond, body, xs)
    # The graph must pass the loop every tensor that it uses, captured ones too.
    lifted, captured = lift_captured((cond, body), lambda v: isinstance(v, Tensor | torch.SymInt))
    sizes = [None if isinstance(value, Tensor) else int(value) for value in captured]
    count = len(xs)

    def restored(tensors: Sequence[Tensor]) -> tuple[Cond, Flat]:
        given = iter(tensors[count:])
        return lifted.restore([next(given) if size is None else size for size in sizes])  # type: ignore[no-any-return]

    def run(*tensors: Tensor) -> list[Tensor]:
        return _iterate(*restored(tensors), list(tensors[:count]))

    tensors = [*xs, *(value for value in captured if isinstance(value, Tensor))]
    if is_for_onnx():
        return _onnx_loop(restored, [x.detach() for x in tensors], count)
    return _opaque_loop(tensors, loop=_Loop(run, count))


def _onnx_loop(
    restored: Callable[[Sequence[Tensor]], tuple[Cond, Flat]], tensors: list[Tensor], count: int
) -> list[Tensor]:
    """ONNX has a loop of its own. Its functions may return no argument, and keep all strides."""
    if is_jit_tracing():
        raise UnsupportedError(
            "torch.onnx.export with dynamo=False cannot store a while_loop: pass dynamo=True"
        )

    def fresh(x: Tensor) -> Tensor:
        return x.clone(memory_format=torch.contiguous_format)

    def cond(*values: Tensor) -> Tensor:
        return fresh(torch.as_tensor(restored(values)[0](list(values[:count]))))

    def body(*values: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(fresh, restored(values)[1](list(values[:count]))))

    return loop_operator(cond, body, list(map(fresh, tensors[:count])), tensors[count:])


def _iterate(cond: Cond, body: Flat, xs: list[Tensor]) -> list[Tensor]:
    while True:
        going = cond(xs)
        if not (isinstance(going, Tensor) and is_mapped(going)):
            if not going:
                return xs
            xs = list(map(as_tensor, body(xs)))
        elif any(list(layers(going))[-1].flatten().tolist()):
            turned = body([x.clone() for x in xs])  # It may edit them, in rows that have ended too.
            xs = [torch.where(going, new, old) for new, old in zip(turned, xs)]
        else:
            return xs


class _Loop(Opaque):
    """A loop whose first `count` arguments are its state."""

    name, home = "while_loop", __name__

    def __init__(self, fn: Callable[..., list[Tensor]], count: int) -> None:
        self.fn, self.count = fn, count

    def reached(self) -> list[Any]:
        return [self.fn]

    def on(self, reached: list[Any]) -> Opaque:
        return _Loop(reached[0], self.count)

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        state, captured = xs[: self.count], xs[self.count :]
        ys = self.fn(*(x.detach().clone() for x in state), *(x.detach() for x in captured))
        return [y.clone(memory_format=torch.contiguous_format) for y in ys]

    def empty(self, xs: list[Tensor]) -> list[Tensor]:
        return [x.new_empty(x.shape) for x in xs[: self.count]]

    def apply(self, xs: list[Tensor]) -> list[Tensor]:
        return list(_MappableLoop.apply(self, *xs)) if in_functorch() else run_opaque(self, xs)


@primitive
def _opaque_loop(xs: list[Tensor], *, loop: _Loop) -> list[Tensor]:
    return loop.apply(xs)


@_opaque_loop.rrule
def _(xs: list[Tensor], *, loop: _Loop) -> tuple[list[Tensor], Any]:
    def pullback(dy: Any) -> Any:
        raise NoDerivativeError("while_loop", "state", LOOP_HAS_NO_DERIVATIVE)

    return _opaque_loop(xs, loop=loop), pullback


class _MappableLoop(torch.autograd.Function):
    """Brings a loop below every torch.func transform, taking each vmap into the loop."""

    @staticmethod
    def forward(loop: _Loop, *xs: Tensor) -> tuple[Tensor, ...]:
        return tuple(loop.apply(list(xs)))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        """Nothing here is tracked."""

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], loop: _Loop, *xs: Tensor) -> Any:
        moved = [
            x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
            for x, dim in zip(xs, dims[1:])
        ]
        return tuple(_Loop(torch.vmap(loop.fn), loop.count).apply(moved)), 0
