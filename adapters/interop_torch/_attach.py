"""Giving a derivative to tensors that were computed without one, under any transform.

A value is always computed first, on detached tensors, and its derivative is attached afterwards.
The derivative is itself computed in that way, so no order does the work of the next. That also
keeps a jvp of a jvp right: torch runs `Function.jvp` with forward mode off at every level, and
only entering another Function turns it back on for the outer ones.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from interop.adapter import Call, Flat, pick, place, present
from interop.adapter.staging import being_transposed, if_repeated, pull_back, push_forward
from interop_torch._internals import (
    any_autocast,
    dynamo_callback,
    edit_count,
    is_legacy_batched,
    through_legacy_vmap,
    unwrap_if_dead,
    vmaps_are_outermost,
    will_be_used,
    without_autocast,
)
from interop_torch._limits import refuse_functionalize
from interop_torch._tracking import constants, detached, in_reverse_mode, is_tracked, untracked

Tensors = list[Any]
"""Tensors, with None for a zero tangent."""


class Derivative:
    """How to differentiate some outputs with respect to the inputs that they are attached to."""

    autocast: list[tuple[str, torch.dtype]] | None = None

    def __init__(self, call: Call, inputs: Sequence[Tensor]) -> None:
        self.call, self.transposed = call, being_transposed.get()
        if any_autocast():
            devices = {x.device.type for x in inputs} - {"meta"}
            enabled = filter(torch.is_autocast_enabled, devices)
            self.autocast = [(device, torch.get_autocast_dtype(device)) for device in enabled]

    def backward(self, inputs: Any, kept: Any, cotangents: Any, needs: Sequence[bool]) -> Tensors:
        """`vjp`, as a Function's backward pass needs it."""
        absent = True
        for cotangent in cotangents:
            if cotangent is not None:
                if is_legacy_batched(cotangent):
                    return through_legacy_vmap(
                        lambda v: self.backward(inputs, kept, v, needs), cotangents
                    )
                absent = False
        if absent or True not in needs:
            return [None] * len(needs)
        counts = list(map(edit_count, cotangents))
        if self.autocast or self.transposed or any_autocast():
            with self.as_when_made():
                results = self.vjp(inputs, kept, cotangents, needs)
        else:
            results = self.vjp(inputs, kept, cotangents, needs)
        # Other operations may have the same cotangent.
        if list(map(edit_count, cotangents)) != counts:
            raise self.call.edited("a cotangent")
        return results

    @contextlib.contextmanager
    def as_when_made(self) -> Iterator[None]:
        """A pullback mixes dtypes as its function did, and a regress goes on where it left off."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(without_autocast())
            for device, dtype in self.autocast or ():
                stack.enter_context(torch.autocast(device, dtype))
            stack.callback(being_transposed.reset, being_transposed.set(self.transposed))
            yield

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        raise NotImplementedError

    def jvp(self, inputs: Tensors, kept: Tensors, tangents: Tensors) -> Tensors:
        raise NotImplementedError


class _ByAutodiff(Derivative):
    """torch's own derivative of a function that computes the outputs again."""

    def __init__(self, call: Call, inputs: Sequence[Tensor], fn: Flat) -> None:
        super().__init__(call, inputs)
        self.fn = fn

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        if not is_tracked(inputs):
            inputs = constants(inputs)
        return pull_back(self.call.engine, self.fn, inputs, cotangents, needs)

    def jvp(self, inputs: Tensors, kept: Tensors, tangents: Tensors) -> Tensors:
        count = len(inputs)

        def pushed(v: Tensors) -> Tensors:
            return push_forward(self.call.engine, self.fn, v[:count], v[count:])[1]

        return deferred(self.call, pushed, [*inputs, *tangents])


class _ByRerun(_ByAutodiff):
    """The same for a function that runs a rule again, and must repeat the outputs that are kept."""

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        return self._checked(inputs, kept, lambda by: by.vjp(inputs, kept, cotangents, needs))

    def jvp(self, inputs: Tensors, kept: Tensors, tangents: Tensors) -> Tensors:
        return self._checked(inputs, kept, lambda by: by.jvp(inputs, kept, tangents))

    def first_outputs(self, inputs: Tensors, kept: Tensors) -> Tensors:
        return detached(kept)

    def _checked(
        self, inputs: Tensors, kept: Tensors, differentiate: Callable[[Derivative], Tensors]
    ) -> Tensors:
        call = self.call
        again: Tensors = []

        def fn(values: Tensors) -> Tensors:
            outputs = self.fn(values)
            if not again:  # A later run, for a further derivative, is under more transforms.
                again.extend(detached(outputs))
            return outputs

        results = differentiate(_ByAutodiff(call, inputs, fn))
        first = self.first_outputs(inputs, kept)
        # On tracked tensors a rule may take other formulas than it did on constants.
        return if_repeated(
            call, call.engine, first, again, results, lambda: untracked(self.fn, inputs)
        )


class _OfPullback(_ByRerun):
    """The derivative of a pullback, whose inputs are `count` operands and then the cotangents.

    In the cotangents alone it needs only what the rule kept, and so not the rule again.
    """

    count: int
    with_kept: Callable[[Tensors, Tensors], Tensors]

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        if any(needs[: self.count]) or is_tracked(inputs[: self.count]):
            return super().vjp(inputs, kept, cotangents, needs)
        by_kept = _ByAutodiff(self.call, inputs, lambda v: self.with_kept(v, kept))
        return by_kept.vjp(inputs, kept, cotangents, needs)

    def first_outputs(self, inputs: Tensors, kept: Tensors) -> Tensors:
        """Computed again, since to keep them would double the memory of every `func.grad`."""
        return untracked(self.with_kept, inputs, kept)


def deferred(call: Call, fn: Flat, inputs: Tensors) -> Tensors:
    """`fn(inputs)`, which runs again on tracked tensors only if its derivative is asked for."""
    if any(x is not None and is_legacy_batched(x) for x in inputs):
        return through_legacy_vmap(lambda rows: deferred(call, fn, rows), inputs)
    results = untracked(fn, inputs)
    given, live = present(inputs), present(results)
    derivative = _ByAutodiff(call, pick(inputs, given), _without_nones(fn, given, live))
    return place(attach(derivative, pick(inputs, given), pick(results, live)), live)


def attach_rerun(call: Call, fn: Flat, inputs: Tensors, results: Tensors) -> Tensors:
    """`results`, which a rule gave, with the derivative of `fn(inputs)`, which runs it again."""
    given, live = present(inputs), present(results)
    derivative = _ByRerun(call, pick(inputs, given), _without_nones(fn, given, live))
    outputs = pick(results, live)
    copies = list(map(call.engine.copy, outputs))
    return place(attach(derivative, pick(inputs, given), outputs, copies), live)


def deferred_pullback(
    call: Call,
    again: Flat,
    with_kept: Callable[[Tensors, Tensors], Tensors],
    xs: Tensors,
    kept: Tensors,
    cotangents: Tensors,
) -> Tensors:
    """`with_kept(xs + cts, kept)`, differentiated as `again(xs + cts)`, which reruns the rule."""
    inputs = [*xs, *cotangents]
    results = untracked(with_kept, inputs, kept)
    given, live = present(inputs), present(results)
    derivative = _OfPullback(call, pick(inputs, given), _without_nones(again, given, live))
    derivative.count, derivative.with_kept = len(xs), _without_nones(with_kept, given, live)
    return place(attach(derivative, pick(inputs, given), pick(results, live), detached(kept)), live)


def _without_nones(fn: Callable[..., Tensors], given: list[bool], live: list[bool]) -> Any:
    return lambda values, *rest: pick(fn(place(values, given), *rest), live)


def attach(
    derivative: Derivative, inputs: Tensors, outputs: Tensors, kept: Sequence[Tensor] = ()
) -> Tensors:
    """`outputs` with a derivative, which gets `kept` back in the backward pass."""
    if in_reverse_mode([*outputs, *kept]):
        raise derivative.call.captured()
    if not outputs:
        return []
    refuse_functionalize(derivative.call.name)
    joint = _Joint(derivative, len(inputs), len(outputs))
    function = _AttachWithinVmap if vmaps_are_outermost(inputs) else _Attach
    return list(function.apply(joint, *inputs, *outputs, *kept))


def is_seen_by_dynamo() -> bool:
    """Whether a backward pass is being compiled, as compiled autograd does.

    Dynamo would turn a pullback's NumPy into torch, so the pullback must run outside its graph.
    """
    return torch.compiler.is_dynamo_compiling() or dynamo_callback() is not None


def exact_needs(ctx: Any, needs: Sequence[bool]) -> list[bool]:
    """Which of a Function's first tensor arguments this backward pass wants a gradient for."""
    return [need and will_be_used(node) for need, (node, _) in zip(needs, ctx.next_functions)]


class _Joint:
    """A plain object, which torch.func passes through without looking inside."""

    def __init__(self, derivative: Derivative, inputs: int, outputs: int) -> None:
        self.derivative, self.inputs, self.outputs = derivative, inputs, outputs


class _Attach(torch.autograd.Function):
    """Takes the inputs, the outputs and what is kept, and returns the outputs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(joint: _Joint, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(y.detach() for y in tensors[joint.inputs : joint.inputs + joint.outputs])

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        joint, *tensors = arguments
        ctx.joint = joint
        ctx.set_materialize_grads(False)
        saved = *tensors[: joint.inputs], *tensors[joint.inputs + joint.outputs :]
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.outputs = [joint.derivative.call.engine.like(y) for y in outputs]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        if is_seen_by_dynamo():
            return torch.compiler.disable(_Attach.backward)(ctx, *cotangents)  # type: ignore[no-any-return]
        joint, saved = ctx.joint, list(map(unwrap_if_dead, ctx.saved_tensors))
        derivative, count = joint.derivative, joint.inputs
        rest = [None] * (len(saved) - count + joint.outputs)
        needs = exact_needs(ctx, ctx.needs_input_grad[1 : 1 + count])
        return None, *derivative.backward(saved[:count], saved[count:], cotangents, needs), *rest

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        joint = ctx.joint
        derivative, count = joint.derivative, joint.inputs
        engine = derivative.call.engine
        if any(present(tangents[count:])):
            raise derivative.call.captured()
        saved = list(ctx.saved_tensors)
        with derivative.as_when_made():
            dys = derivative.jvp(saved[:count], saved[count:], list(tangents[:count]))
        return tuple(
            engine.full(like, 0) if dy is None and engine.kind(like[1]) in "fc" else dy
            for dy, like in zip(dys, ctx.outputs)
        )


class _AttachWithinVmap(_Attach):
    """With no derivative to carry through a vmap, torch's costly generated rule is not needed."""

    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], joint: _Joint, *tensors: Tensor) -> Any:
        return _Attach.forward(joint, *tensors), dims[1 + joint.inputs :][: joint.outputs]
