"""Both modes of host code by finite differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from interop._base.backend import NUMPY, failed_value
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.engine import Flat
from interop._call.outputs import require_inexact_output
from interop._call.repeating import if_repeated
from interop._host import runs
from interop._host.ladder import scales_of, slope
from interop._host.loans import Loan
from interop._modes.pullback import refuse_keywords
from interop._values.masks import pick, place, present

_SPREAD = 16
"""Coordinates move together only if their moves, for their sizes, are within this factor."""


class _Packed:
    """`fn` as a function of one matrix, with the `moved` operands side by side, to another with the
    inexact outputs. If those operands are `stacked`, their first axis gives its rows."""

    def __init__(
        self,
        call: Call,
        fn: Flat,
        xs: list[Array],
        ys: list[Array],
        moved: list[bool],
        stacked: bool,
        order: int = 1,
    ) -> None:
        self.call, self.fn, self.xs, self.moved = call, fn, xs, moved
        self.inputs, self.inexact = pick(xs, moved), list(map(NUMPY.is_inexact, ys))
        self.outputs = pick(ys, self.inexact)
        self.rows = len(self.inputs[0]) if stacked else 1
        self.x, self.y = self.pack(self.inputs), self.pack(self.outputs)
        self.dtype = max((np.finfo(x.dtype) for x in self.inputs), key=lambda i: i.eps).dtype
        rounding = max(float(np.finfo(a.dtype).eps) for a in (*self.inputs, *self.outputs))
        self.accuracy = max(call.primitive.accuracy or 0.0, rounding)
        if order > 1:  # `fn` is a difference itself, and has lost a quarter of its digits.
            self.accuracy **= 3 / 4

    def pack(self, arrays: Sequence[Array]) -> Array:
        columns = [a.reshape(self.rows, a.size // self.rows) for a in arrays]
        return np.concatenate([np.empty((self.rows, 0)), *columns], axis=1)

    def unpack(self, matrix: Array, likes: Sequence[Array]) -> list[Array]:
        edges = np.cumsum([like.size // self.rows for like in likes])[:-1]
        parts = zip(np.split(matrix, edges, axis=1), likes)
        return [NUMPY.cast(part, like.dtype).reshape(like.shape).copy() for part, like in parts]

    def _at(self, x: Array) -> Array:
        try:
            ys = self.fn(place(self.unpack(x, self.inputs), self.moved, self.xs))
        except RuleError:
            raise
        except Exception:  # The step has left its domain.
            return np.full_like(self.y, failed_value(self.y.dtype))
        return self.pack(pick(ys, self.inexact))

    def slope(self, direction: Array) -> Array:
        with np.errstate(all="ignore"):
            result, settled = slope(self._at, self.x, self.y, direction, self.accuracy, self.dtype)
        contract = self.call.primitive.contract
        if not (settled or (contract and contract.nan_on)):
            raise RuleError(
                f"the finite differences of {self.call.name} do not settle: it jumps here, fails "
                "on both sides, or is noisy. If it is only inexact, as an iteration is, give "
                "interop.primitive accuracy=."
            )
        return result

    def directions(self, tangent: Array) -> Iterator[Array]:
        """Parts of `tangent`, for each of which one step suits every coordinate."""
        with np.errstate(all="ignore"):
            levels = np.log(abs(tangent) / scales_of(self.x)) / math.log(_SPREAD)
            levels = np.floor(levels.max(axis=1, keepdims=True, initial=-np.inf) - levels)
        for level in np.unique(levels[np.isfinite(levels)]):
            yield np.where(levels == level, tangent, 0)


def along(
    call: Call,
    fn: Flat,
    xs: list[Array],
    ys: list[Array],
    tangents: Sequence[Array],
    stacked: Sequence[bool] = (),
    order: int = 1,
) -> list[Array]:
    """The derivative of `ys = fn(xs)` along `tangents`; None for an output that is not inexact."""
    dys = [np.zeros_like(y) if NUMPY.is_inexact(y) else None for y in ys]
    stacked = stacked or [False] * len(xs)
    for has_rows in (True, False):
        moved = [
            t is not None and NUMPY.is_inexact(x) and stack == has_rows
            for x, t, stack in zip(xs, tangents, stacked)
        ]
        if not (any(moved) and any(present(dys))):
            continue
        packed = _Packed(call, fn, xs, ys, moved, has_rows, order)
        tangent = packed.pack(pick(tangents, moved))
        is_finite = np.isfinite(tangent).all(axis=1, keepdims=True)
        total = sum(map(packed.slope, packed.directions(tangent)), np.zeros_like(packed.y))
        total = np.where(is_finite, total, failed_value(total.dtype))
        parts = packed.unpack(total, packed.outputs)
        for dy, part in zip(pick(dys, packed.inexact), parts):
            dy += part
    return dys


def push(
    call: Call, xs: list[Array], tangents: list[Array], stacked: Sequence[bool]
) -> tuple[list[Array], list[Array]]:
    xs = Loan(call, xs).arrays
    ys = runs.value(call, xs)
    require_inexact_output(call, None, NUMPY, ys)
    return ys, along(call, lambda moved: runs.value(call, moved), xs, ys, tangents, stacked)


def linearize(
    call: Call, xs: list[Array], stacked: Sequence[bool]
) -> tuple[list[Array], ByDifferences]:
    xs = Loan(call, xs).arrays
    ys = runs.value(call, xs)
    require_inexact_output(call, None, NUMPY, ys)
    later = call if call.snapshot else call.watching(call.state(call.primitive.fn))
    return ys, ByDifferences(later, xs, list(map(NUMPY.copy, ys)), stacked)


class ByDifferences:
    """A pullback that takes the Jacobian a column at a time, for every row of a batch at once."""

    def __init__(
        self, call: Call, xs: list[Array], ys: list[Array], stacked: Sequence[bool]
    ) -> None:
        self.call, self.xs, self.ys, self.stacked = call, xs, ys, stacked
        self.columns: dict[Any, Array] | None = None
        """Kept from the second cotangent on, since a whole Jacobian is then being taken."""

    def pull(self, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        call = self.call
        refuse_keywords(call, needs)
        if self.columns is None:
            if_repeated(call, NUMPY, self.ys, runs.value(call, self.xs))
        dense = [np.zeros_like(y) if dy is None else dy for y, dy in zip(self.ys, cotangents)]
        results = [self._pull(index, dense) if need else None for index, need in enumerate(needs)]
        self.columns = self.columns or {}
        return results

    def parts(self) -> list[Any]:
        return [*self.xs, *self.ys]

    def _pull(self, index: int, cotangents: list[Array]) -> Array:
        call, moved = self.call, [at == index for at in range(len(self.xs))]
        fn: Callable[[list[Array]], list[Array]] = lambda xs: runs.value(call, xs)  # noqa: E731
        packed = _Packed(call, fn, self.xs, self.ys, moved, self.stacked[index])
        dy = packed.pack(pick(cotangents, packed.inexact))
        result = np.zeros_like(packed.x)
        for unit in (1, 1j) if np.iscomplexobj(result) else (1,):
            for at in range(result.shape[1]):
                column = self._column(packed, index, at, unit)
                terms = np.multiply(
                    dy.conj(), column, where=dy != 0, out=np.zeros_like(dy + column)
                )
                result[:, at] += unit * terms.real.sum(axis=1)
        return packed.unpack(result, packed.inputs)[0]

    def _column(self, packed: _Packed, index: int, at: int, unit: complex) -> Array:
        columns = {} if self.columns is None else self.columns
        if (index, at, unit) not in columns:
            direction = np.zeros_like(packed.x)
            direction[:, at] = unit
            columns[index, at, unit] = packed.slope(direction)
        return columns[index, at, unit]
