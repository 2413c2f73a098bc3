"""The pullbacks of a batch, between the forward pass and the backward pass."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from interop._base.spec import Array
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._host import kernels, outputs
from interop._host.batching import (
    Batch,
    check_batch_axis,
    covers,
    is_one_call,
    ranks_of,
    stack_rows,
    stackable,
)


class BatchResidual(NamedTuple):
    """The pullbacks of a batch: one for each row, or one for all with a batch axis on `stacked`."""

    kept: list[kernels.Residual]
    stacked: list[bool] | None
    size: int


def linearize_batch(
    call: Call, rule: Rule, batch: Batch, specs: outputs.Specs, needs: Sequence[bool] = ()
) -> tuple[list[Array], BatchResidual]:
    stacked = stackable(call)
    if call.primitive.broadcasts and isinstance(rule.needs, tuple):  # A gradient for each row.
        stacked = list(map(operator.or_, batch.mapped, rule.needs))
    specs = specs or outputs.expected(call, batch.specs)
    # One call would sum, over the batch, the gradient of an operand that has no batch axis.
    if is_one_call(call, batch, stacked) and covers(stacked, needs):
        whole = batch.whole(stacked, ranks_of(call, batch))
        ys, kept = kernels.linearize(
            call, rule, whole, outputs.with_batch_axis(specs, batch.size), stacked
        )
        check_batch_axis(call, ys, batch.size)
        return ys, BatchResidual([kept], stacked, batch.size)
    rows = [kernels.linearize(call, rule, batch.row(index), specs) for index in range(batch.size)]
    ys = stack_rows(call, [ys for ys, _ in rows])
    return ys, BatchResidual([kept for _, kept in rows], None, batch.size)
