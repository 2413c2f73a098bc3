"""A batch of host calls, made as one call where the code allows it and as a loop elsewhere."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from interop._base.errors import RuleError
from interop._base.spec import Array, Spec
from interop._call.call import Call


class Batch:
    """Arrays with `depth` leading batch axes, each as long as the batch or 1, seen as rows."""

    def __init__(self, arrays: Sequence[Array], depth: int) -> None:
        self.shape = np.broadcast_shapes(*(a.shape[:depth] for a in arrays))
        self.size = math.prod(self.shape)
        self.specs = [Spec(a.shape[depth:], a.dtype) for a in arrays]
        self.mapped = [math.prod(a.shape[:depth]) != 1 for a in arrays]
        self.arrays = [
            np.broadcast_to(a, self.shape + spec.shape).reshape(self.size, *spec.shape)
            if mapped
            else a.reshape(1, *spec.shape)
            for a, spec, mapped in zip(arrays, self.specs, self.mapped)
        ]

    def row(self, index: int) -> list[Array]:
        return [a[index if mapped else 0, ...] for a, mapped in zip(self.arrays, self.mapped)]

    def select(self, rows: Array, which: slice) -> Batch:
        """The batch of these rows of some of the arrays. It has one batch axis."""
        pairs = zip(self.arrays[which], self.mapped[which])
        batch = Batch([a[rows] if mapped else a for a, mapped in pairs], 1)
        batch.shape, batch.size = (len(rows),), len(rows)
        return batch

    def whole(self, stacked: Sequence[bool], rank: int | None) -> list[Array]:
        """Arguments for one call: a batch axis on those in `stacked`, and none on the others.

        With a `rank`, rows get that many axes, so that they broadcast as they would alone.
        """
        arrays = []
        for a, spec, stack in zip(self.arrays, self.specs, stacked):
            shape = (1,) * ((rank or 0) - spec.ndim) + spec.shape
            rows = (
                np.broadcast_to(a.reshape(len(a), *shape), (self.size, *shape)) if stack else None
            )
            arrays.append(a[0, ...] if rows is None else rows)
        return arrays

    def unflatten(self, array: Array) -> Array:
        return array.reshape(*self.shape, *array.shape[1:])


def stackable(call: Call, count: int) -> list[bool]:
    """For each of a call's `count` operands, whether its host code takes a batch axis there."""
    primitive = call.primitive
    if primitive.elementwise or primitive.batched is True:
        positional = [True] * call.plan.positional
    else:
        positional = [position in (primitive.batched or ()) for position in call.plan.positions()]
    return positional + [False] * (count - call.plan.positional)


def rank_of(call: Call, batch: Batch) -> int | None:
    if not call.primitive.elementwise:
        return None
    return max((spec.ndim for spec in batch.specs[: call.plan.positional]), default=0)


def covers(stacked: Sequence[bool], wanted: Sequence[bool]) -> bool:
    return any(stacked) and all(stack or not want for stack, want in zip(stacked, wanted))


def stack_rows(call: Call, rows: list[list[Array]]) -> list[Array]:
    """The results of a loop, each with a batch axis."""
    for column in zip(*rows):
        if len({(a.shape, a.dtype) for a in column}) > 1:
            raise RuleError(
                f"the output of {call.name} has a shape or dtype that depends on its arguments' "
                "values, so it cannot be mapped over a batch: make both the same for all values"
            )
    return [np.stack(column) for column in zip(*rows)]


def check_batch_axis(call: Call, ys: Sequence[Array], size: int) -> None:
    for y in ys:
        if y.shape[:1] != (size,):
            raise RuleError(
                f"{call.name} returned shape {y.shape} for a batch of {size}. With batched=, "
                "every output needs the batch axis first: add it, or remove batched=."
            )
