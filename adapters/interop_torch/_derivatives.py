"""A call's rules as a `Derivative`, in two forms that differ in what the forward pass kept."""

from __future__ import annotations

from collections.abc import Sequence

from interop.adapter import Lifted, Pullback, linearize, push, tokens
from interop_torch._attach import Derivative, Tensors, deferred, deferred_pullback
from interop_torch._tracking import constants, is_tracked


class ByRule(Derivative):
    """What is kept is the tensors of the rule's residual, or a token that owns a residual which
    cannot be opened, or nothing."""

    pullback: Pullback | None = None
    lifted: Lifted | None = None

    def vjp(self, inputs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        if not is_tracked([*inputs, *cts]):
            return self.pull(inputs, constants(kept), cts, needs)
        count = len(inputs)
        return deferred_pullback(
            self.call,
            lambda v: self._run_again(v[:count], v[count:], needs),
            lambda v, kept: self.pull(v[:count], kept, v[count:], needs),
            inputs,
            kept,
            cts,
        )

    def pull(self, xs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        """`vjp` from what was kept, with no thought for a derivative in `xs`."""
        if self.pullback is not None:
            if self.lifted is not None:
                return self.pullback(self.lifted.restore(kept), cts, needs)
            if (residual := tokens.redeem(kept[0].numpy(force=True))) is not None:
                return self.pullback(residual, cts, needs)
        return self._run_again(constants(xs), cts, needs)

    def _run_again(self, xs: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        _, residual, pullback = linearize(self.call, xs)
        return pullback(residual, cts, needs)

    def jvp(self, inputs: Tensors, ts: Tensors) -> Tensors:
        call, count = self.call, len(inputs)
        return deferred(call, lambda v: push(call, v[:count], v[count:])[1], [*inputs, *ts])


class ByClosure(ByRule):
    """A rule whose residual holds only operands and outputs. torch tracks those as they are, so
    nothing else is saved, and higher orders need not run the rule again."""

    def vjp(self, inputs: Tensors, kept: Tensors, cts: Tensors, needs: Sequence[bool]) -> Tensors:
        if not is_tracked([*kept, *cts]):
            return self.pull(inputs, constants(kept), cts, needs)
        count = len(kept)
        return deferred(
            self.call, lambda v: self.pull([], v[:count], v[count:], needs), [*kept, *cts]
        )
