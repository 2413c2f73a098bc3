"""torch's own two modes, on flat lists, wherever a rule may be running."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from interop.adapter import Flat, pick, place
from interop_torch._escapes import guarded
from interop_torch._internals import (
    forward_mode_on,
    in_dual_level,
    in_functorch,
    is_forward_mode_enabled,
    set_forward_mode,
    without_saved_tensor_hooks,
)
from interop_torch._tracking import is_inexact, silent_levels

_spent: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
"""By id, the leaves that `vjp` made for functions that have returned.

Only that function's own pullback differentiates in them. To anything that uses the pullback, as
forward mode does when it transposes one, they are constants.
"""


def vjp(fn: Flat, xs: list[Tensor]) -> tuple[list[Tensor], Flat]:
    with without_saved_tensor_hooks():
        return _functional_vjp(fn, xs) if in_functorch() else _plain_vjp(fn, xs)


def _functional_vjp(fn: Flat, xs: list[Tensor]) -> tuple[list[Tensor], Flat]:
    inexact: list[bool] = []

    def split(*values: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        with guarded():
            ys = fn(list(values))
        inexact[:] = map(is_inexact, ys)
        # func.vjp refuses a function with no output to differentiate.
        return pick(ys, inexact) or [values[0]], ys

    varying, pullback, ys = torch.func.vjp(split, *xs, has_aux=True)  # type: ignore[misc]

    def adjoint(cotangents: list[Any]) -> list[Any]:
        given = zip(pick(cotangents, inexact), varying)
        return list(
            pullback(
                [torch.zeros_like(y) if cotangent is None else cotangent for cotangent, y in given]
            )
        )

    return ys, adjoint


def _plain_vjp(fn: Flat, xs: list[Tensor]) -> tuple[list[Tensor], Flat]:
    """Cheaper than torch.func, and at home with old-style Functions."""
    recording = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) if x.requires_grad else _leaf(x).requires_grad_() for x in xs]
        with guarded():
            ys = fn(inputs)
    _spent.update((id(x), x) for x in inputs if x.is_leaf)
    outer = recording and (any(x.requires_grad for x in xs) or any(True for _ in _sources(ys)))

    def adjoint(cotangents: list[Any]) -> list[Any]:
        live = [cotangent is not None and y.requires_grad for y, cotangent in zip(ys, cotangents)]
        if not any(live):
            return [None] * len(inputs)
        given = pick(cotangents, live)
        graph = torch.is_grad_enabled() and (
            outer or any(cotangent.requires_grad for cotangent in given)
        )
        return list(
            torch.autograd.grad(
                pick(ys, live), inputs, given, True, create_graph=graph, allow_unused=True
            )
        )

    return ys if outer else [_leaf(y) for y in ys], adjoint


def _leaf(x: Tensor) -> Tensor:
    """`x` with no history in reverse mode. It keeps its tangent, which `detach` would drop."""
    if not in_dual_level() and not x.is_inference():
        return x.detach()
    forward_mode = is_forward_mode_enabled()
    with torch.no_grad():
        set_forward_mode(forward_mode)  # In a foreign function, that has paused it.
        return x.clone()


def _sources(ys: Sequence[Tensor]) -> Iterator[Tensor]:
    """The leaves that `ys` depend on, and whose gradient someone may yet ask for."""
    yield from (y for y in ys if y.requires_grad and y.is_leaf and id(y) not in _spent)
    pending: list[Any] = [y.grad_fn for y in ys]
    seen: set[Any] = {None}
    for node in pending:
        if node not in seen:
            seen.add(node)
            parents = node.next_functions
            if not parents and hasattr(node, "variable") and id(node.variable) not in _spent:
                yield node.variable
            pending += map(operator.itemgetter(0), parents)


def call_with_inner_ad(fn: Callable[..., Tensor], xs: Sequence[Tensor]) -> Tensor:
    """A function that calls `torch.autograd.grad` makes leaves, and its result depends on them.

    They differ from tracked tensors that it has captured in that they go when the result's graph
    does. If `fn` has stored them, they go with its next call.
    """
    if in_functorch():
        return fn(*xs)

    def call() -> Tensor:
        return fn(*(x.view_as(x) for x in xs))  # It may call `requires_grad_` on an argument.

    y = call()
    if not y.requires_grad or any(x.requires_grad for x in xs):
        return y
    sources = list(map(weakref.ref, _sources([y]))) if torch.is_grad_enabled() else []
    y = _leaf(y)
    if all(source() is None for source in sources):
        return y
    again = call()
    return y if all(source() is None for source in sources) else again


def jvp(fn: Flat, xs: list[Tensor], tangents: list[Tensor]) -> tuple[list[Tensor], list[Any]]:
    # A dual tensor's primal may not overlap itself, as a broadcast one does.
    xs = [x.contiguous() for x in xs]
    is_level_free, mark = silent_levels.get() > 0, silent_levels.set(0)
    try:
        with forward_mode_on() as plain:
            if not plain:
                return _functional_jvp(fn, xs, tangents)
            return (_same_level_jvp if is_level_free else _transposed_jvp)(fn, xs, tangents)
    finally:
        silent_levels.reset(mark)


def _functional_jvp(
    fn: Flat, xs: list[Tensor], tangents: list[Tensor]
) -> tuple[list[Tensor], list[Any]]:
    def checked(*values: Tensor) -> list[Tensor]:
        with guarded():
            return [values[0], *fn(list(values))]  # func.jvp refuses an empty result.

    ys, dys = torch.func.jvp(checked, tuple(xs), tuple(tangents))  # type: ignore[misc]
    inexact = [is_inexact(y) for y in ys[1:]]
    return ys[1:], place(pick(dys[1:], inexact), inexact)


def _same_level_jvp(
    fn: Flat, xs: list[Tensor], tangents: list[Tensor]
) -> tuple[list[Tensor], list[Any]]:
    """`forward_ad` cannot nest, so this uses its one level, on tensors that have no tangent."""
    duals = [forward_ad.make_dual(x, t) for x, t in zip(xs, tangents)]
    with guarded():
        pairs = [forward_ad.unpack_dual(y) for y in fn(duals)]
    return [pair.primal for pair in pairs], [pair.tangent for pair in pairs]


def _transposed_jvp(
    fn: Flat, xs: list[Tensor], tangents: list[Tensor]
) -> tuple[list[Tensor], list[Any]]:
    """Where that level is in use, even by a tensor that `fn` has captured, reverse mode serves."""
    ys, pullback = vjp(fn, xs)
    inexact = [is_inexact(y) for y in ys]
    if not any(inexact):
        return ys, [None] * len(ys)

    def pull(cotangents: list[Tensor]) -> list[Tensor]:
        results = pullback(place(cotangents, inexact))
        return [torch.zeros_like(x) if dx is None else dx for x, dx in zip(xs, results)]

    _, push = vjp(pull, [torch.zeros_like(y) for y in pick(ys, inexact)])
    return ys, place(push(tangents), inexact)
