"""A call's rules as a `Derivative`, in forms that differ in what the forward pass kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from interop.adapter import Call, Pullback, linearize, push
from interop.adapter.staging import by_running_again, if_same_value, tokens
from interop_torch._attach import Derivative, Tensors, deferred, deferred_pullback
from interop_torch._tracking import constants, edits_of_numbers, is_tracked


class ByRule(Derivative):
    """What is kept is the tensors of the rule's residual, which `restore` puts back in it.

    Where forward mode is on, copies of the `outputs` follow those.
    """

    outputs = 0

    def __init__(
        self, pullback: Pullback, inputs: Sequence[Any], restore: Callable[[Tensors], Any] = list
    ) -> None:
        super().__init__(pullback.call, inputs)
        self.pullback, self.restore = pullback, restore

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        kept = kept[: len(kept) - self.outputs]
        if not is_tracked([*inputs, *cotangents]):
            return self.pull(inputs, constants(kept), cotangents, needs)
        count = len(inputs)
        return deferred_pullback(
            self.call,
            lambda v: _run_again(self.call, v[:count], v[count:], needs),
            lambda v, kept: self.pull(v[:count], kept, v[count:], needs),
            inputs,
            kept,
            cotangents,
        )

    def pull(
        self, xs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        """`vjp` from what was kept, with no thought for a derivative in `xs`."""
        operands = xs or kept  # With none at hand, nothing but operands and outputs is kept.
        counts = edits_of_numbers(operands)
        results = self.pullback(self.restore(kept), cotangents, needs)
        if edits_of_numbers(operands) != counts:
            raise self.call.edited("a number, which is a 0-d array,")
        return results

    def jvp(self, inputs: Tensors, kept: Tensors, tangents: Tensors) -> Tensors:
        return pushed(self.call, inputs, kept[len(kept) - self.outputs :], tangents)


class ByClosure(ByRule):
    """A rule whose residual holds only operands and outputs. torch tracks those as they are, so
    nothing else is saved, and higher orders need not run the rule again."""

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        if not is_tracked([*kept, *cotangents]):
            return self.pull(inputs, constants(kept), cotangents, needs)
        count = len(kept)
        return deferred(
            self.call, lambda v: self.pull([], v[:count], v[count:], needs), [*kept, *cotangents]
        )


class ByToken(ByRule):
    """What is kept is a token that owns a residual which cannot be opened, and the outputs."""

    def pull(
        self, xs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        token, *ys = kept
        residual, pullback = tokens.redeem(token.numpy(force=True)), self.pullback
        if residual is None:  # A hook has saved the token's values, and not its owner.
            residual, pullback = by_running_again(pullback, constants(xs), ys)
        return pullback(residual, cotangents, needs)


class ByValue(Derivative):
    """Only the function has run. What is kept is copies of its outputs, to hold the rules to."""

    def vjp(
        self, inputs: Tensors, kept: Tensors, cotangents: Tensors, needs: Sequence[bool]
    ) -> Tensors:
        call, count, stop = self.call, len(inputs), len(inputs) + len(kept)

        def pulled(v: Tensors) -> Tensors:
            ys, residual, pullback = linearize(call, v[:count], needs)
            results = pullback(residual, v[stop:], needs)
            return if_same_value(call, v[:count], v[count:stop], ys, results, by_function=True)

        return deferred(call, pulled, [*inputs, *kept, *cotangents])

    def jvp(self, inputs: Tensors, kept: Tensors, tangents: Tensors) -> Tensors:
        return pushed(self.call, inputs, kept, tangents)


def _run_again(call: Call, xs: Tensors, cotangents: Tensors, needs: Sequence[bool]) -> Tensors:
    _, residual, pullback = linearize(call, xs, needs)
    return pullback(residual, cotangents, needs)


def pushed(call: Call, xs: Tensors, ys: Tensors, tangents: Tensors) -> Tensors:
    """The tangents of `ys`, which other code than the forward rule has computed from `xs`."""
    count, stop = len(xs), len(xs) + len(ys)

    def moved(v: Tensors) -> Tensors:
        again, dys = push(call, v[:count], v[stop:])
        return if_same_value(call, v[:count], v[count:stop], again, dys)

    return deferred(call, moved, [*xs, *ys, *tangents])
