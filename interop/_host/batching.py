"""A batch of host calls, made as one call where the code allows it and as a loop elsewhere."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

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

    def whole(self, stacked: Sequence[bool], ranks: Sequence[int] = ()) -> list[Array]:
        """Arguments for one call: a batch axis on those in `stacked`, and none on the others.

        With `ranks`, rows get that many axes, so that they broadcast as they would alone.
        """
        arrays = []
        for a, spec, stack, rank in zip(self.arrays, self.specs, stacked, ranks or repeat(0)):
            shape = (1,) * (rank - spec.ndim) + spec.shape
            rows = (
                np.broadcast_to(a.reshape(len(a), *shape), (self.size, *shape)) if stack else None
            )
            arrays.append(a[0, ...] if rows is None else rows)
        return arrays

    def unflatten(self, array: Array) -> Array:
        return array.reshape(*self.shape, *array.shape[1:])


def with_batch_first(call: Call, xs: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    """The operands of a `vmap`, with a first axis of length 1 on those that it does not map."""
    moveaxis = call.engine.xp.moveaxis
    return [x[None] if axis is None else moveaxis(x, axis, 0) for x, axis in zip(xs, axes)]


def stackable(call: Call) -> list[bool]:
    """For each of a call's operands, whether its host code takes a batch axis there."""
    primitive, plan = call.primitive, call.plan
    if primitive.elementwise or primitive.batched is True or (plan.cores and not primitive.batched):
        stacked = [True] * plan.positional
    else:
        stacked = [position in (primitive.batched or ()) for position in plan.positions()]
    stacked += [False] * (plan.operands - plan.positional)
    if plan.cores is None:
        return stacked
    # A batch axis would pass for one that the signature lets an argument lack.
    has_optional_axes = any(axis[-1] == "?" for core in plan.cores for axis in core or ())
    return [
        s and core is not None and not has_optional_axes for s, core in zip(stacked, plan.cores)
    ]


def ranks_of(call: Call, batch: Batch) -> list[int]:
    """For each operand, how many axes must follow the batch's for all to broadcast as one row."""
    plan = call.plan
    cores = plan.cores or [() if call.primitive.elementwise else None] * plan.positional
    loops = [spec.ndim - len(core) for spec, core in zip(batch.specs, cores) if core is not None]
    ranks = [0 if core is None else max(loops) + len(core) for core in cores]
    return ranks + [0] * (plan.operands - len(ranks))


def is_one_call(call: Call, batch: Batch, stacked: Sequence[bool]) -> bool:
    """Whether the code can take the batch at once, with its axis on the `stacked` arrays.

    Nothing says how `batched=` code lines up arguments of different ranks. If it broadcasts them,
    NumPy refuses, unless the batch's axis happens to fit an axis of the other, or `nan_on=` would
    catch the refusal: then the rows loop.
    """
    if not covers(stacked, batch.mapped):
        return False
    primitive, contract = call.primitive, call.primitive.contract
    is_unchecked = primitive.elementwise and primitive.out is not None
    is_unchecked |= contract is not None and contract.gives_nan_for(ValueError())
    return not any(
        is_unchecked or batch.size in shape or (is_stacked and 1 in shape)
        for _, shape, is_stacked in _of_higher_rank(call, batch, stacked)
    )


def _of_higher_rank(
    call: Call, batch: Batch, stacked: Sequence[bool]
) -> list[tuple[int | None, tuple[int, ...], bool]]:
    """The arrays with an axis that broadcasting would pair with another's batch axis.

    Each has its index, unless it is static, its shape, and whether it is `stacked`.
    """
    plan = call.plan
    if call.primitive.broadcasts or plan.cores is not None or not any(stacked):
        return []
    arrays: list[tuple[int | None, tuple[int, ...], bool]] = [
        (index, spec.shape, stacked[index])
        for index, spec in enumerate(batch.specs[: plan.operands])
    ]
    ranks = [len(shape) for _, shape, is_stacked in arrays if is_stacked]
    arrays += [(None, shape, False) for shape in map(_static_shape, plan.static_leaves())]
    if call.primitive.elementwise:  # Its positional arguments are lined up for it.
        return [array for array in arrays[plan.positional :] if len(array[1]) > max(ranks)]
    return [array for array in arrays if len(array[1]) > min(ranks)]


def _static_shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple | range):
        return (len(value), *_static_shape(value[0])) if value else (0,)
    return value.shape if isinstance(value, np.ndarray) else ()


def refuse_misalignment(call: Call, batch: Batch, error: ValueError) -> None:
    """Name the cause, if `error` says that the arguments of a batch do not broadcast."""
    higher = _of_higher_rank(call, batch, stackable(call))
    if higher and call.primitive.batched and "broadcast" in str(error):
        index = higher[0][0]
        label = "a static argument" if index is None else f"'{call.plan.label(index)}'"
        raise RuleError(
            f"{call.name} has batched=, so its arguments get the batch's axis first, but "
            f"{label} has more axes than another, and the code does not "
            f"line them up: {error}. Index them, as in w[..., None], or give signature= instead."
        ) from error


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
