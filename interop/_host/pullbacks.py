"""A host rule's pullback, between the forward pass and the backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from interop._base.backend import NUMPY
from interop._base.spec import Array
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._host import outputs, tokens
from interop._host.batching import Batch, check_batch_axis, covers, rank_of, stack_rows, stackable
from interop._host.copies import dense, owned, private, refuse_overwrites
from interop._modes.pullback import Pullback
from interop._modes.reverse import linearize_on
from interop._state import clock


class HostResidual:
    """One run of a host rule on NumPy operands. Its outputs must match `specs`, or else `out=`."""

    __slots__ = ("pullback", "residual")

    @staticmethod
    def linearize(
        call: Call, rule: Rule, xs: list[Array], specs: outputs.Specs = None
    ) -> tuple[list[Array], HostResidual]:
        if call.snapshot is not None:
            edits = call.snapshot.edits()
            return call.as_it_was(edits, lambda old: HostResidual.linearize(old, rule, xs, specs))
        if call.primitive.may_keep_state:
            clock.tick()
        if specs is None and call.primitive.out is not None:
            specs = outputs.expected(call, xs)
        kept, given = HostResidual(), private(xs)
        ys, kept.residual, kept.pullback = linearize_on(call, rule, NUMPY, given)
        refuse_overwrites(call, xs, given)
        return outputs.conform(call, xs, owned(ys), specs), kept

    pullback: Pullback
    residual: object

    def pull(self, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        """A new array for each operand in `needs`, and None for the others."""
        pullback, given = self.pullback, private(cotangents)
        results = pullback(self.residual, given, needs)
        refuse_overwrites(pullback.call, cotangents, given, "a cotangent")
        return dense(results, pullback.inputs, needs)

    def token(self) -> Array:
        return tokens.issue(BatchResidual([self], None, 1))


class BatchResidual(NamedTuple):
    """The pullbacks of a batch: one for each row, or one for all with a batch axis on `stacked`."""

    kept: list[HostResidual]
    stacked: list[bool] | None
    size: int


def linearize_batch(
    call: Call, rule: Rule, batch: Batch, specs: outputs.Specs, needs: Sequence[bool] = ()
) -> tuple[list[Array], BatchResidual]:
    stacked = stackable(call, len(batch.arrays))
    specs = specs or outputs.expected(call, batch.specs)
    # One call would sum, over the batch, the gradient of an operand that has no batch axis.
    if covers(stacked, batch.mapped) and covers(stacked, needs):
        whole = batch.whole(stacked, rank_of(call, batch))
        ys, kept = HostResidual.linearize(
            call, rule, whole, outputs.with_batch_axis(specs, batch.size)
        )
        check_batch_axis(call, ys, batch.size)
        return ys, BatchResidual([kept], stacked, batch.size)
    rows = [
        HostResidual.linearize(call, rule, batch.row(index), specs) for index in range(batch.size)
    ]
    ys = stack_rows(call, [ys for ys, _ in rows])
    return ys, BatchResidual([kept for _, kept in rows], None, batch.size)
