"""Cutting the operands of a call into what its kernel takes, and joining what it gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from interop._base.spec import Array
from interop._call.call import Call
from interop._format.cores import Shape
from interop._host import outputs

Piece: TypeAlias = range | None
"""The rows that one run of host code gets. None is all of them, in the shapes that they came in."""


class Rows:
    """The operands of a call as a loop over their leading axes. It holds only their shapes.

    The loop is that of `signature=`, or over the elements of elementwise code. Failing those, it is
    the first axis of the operands that a `vmap` has `stacked`, or has only one row.
    """

    def __init__(self, call: Call, xs: Sequence[Array], stacked: Sequence[bool] = ()) -> None:
        primitive, plan = call.primitive, call.plan
        self.output_cores: list[Shape] | None = None
        ranks: list[int | None] = [None] * len(xs)
        if plan.cores is not None:
            self.shape, ranks, self.output_cores = outputs.by_signature(call, xs)
            batched = primitive.batched
            positions = plan.positions() + [-1] * (len(xs) - plan.positional)
            stacked = [
                rank is not None and (batched is True or position in (batched or ()))
                for rank, position in zip(ranks, positions)
            ]
        elif primitive.elementwise:
            self.shape = outputs.broadcast(call, xs[: plan.positional])
            stacked = [index < plan.positional for index in range(len(xs))]
            ranks = [0 if stack else None for stack in stacked]
        else:
            self.shape = next((x.shape[:1] for x, stack in zip(xs, stacked) if stack), ())
            stacked = stacked or [False] * len(xs)
            ranks = [x.ndim - 1 if stack else None for x, stack in zip(xs, stacked)]
        self.size = math.prod(self.shape)
        self.stacked = stacked
        """Which operands keep a leading axis in a piece."""
        self.cores = [
            x.shape if rank is None else x.shape[x.ndim - rank :] for x, rank in zip(xs, ranks)
        ]
        self.varies = [
            stack or math.prod(x.shape[: x.ndim - len(core)]) != 1
            for x, core, stack in zip(xs, self.cores, stacked)
        ]
        """Which operands have a value for each row."""
        self.is_batched = any(stacked)

    def pieces(self) -> list[Piece]:
        """As few as the code allows."""
        if self.is_batched and self.size and self.varies == self.stacked:
            return [range(self.size)]
        return [range(row, row + 1) for row in range(self.size)]

    def parts(self, piece: Piece) -> list[Piece]:
        """Smaller pieces, among which to look for the rows that fail. None for a single row."""
        rows = range(self.size) if piece is None else piece
        if len(rows) < 2:
            return []
        if not (self.is_batched and self.varies == self.stacked):
            return self.pieces()
        return [rows[: len(rows) // 2], rows[len(rows) // 2 :]]

    def count(self, piece: Piece) -> int:
        return self.size if piece is None else len(piece)

    def leading(self, piece: Piece) -> Shape:
        """The axes that a piece's outputs have before their core shapes."""
        if piece is None:
            return self.shape
        return (len(piece),) if self.is_batched else ()

    def spread(self, arrays: Sequence[Array]) -> list[Array]:
        """Operands, or their tangents, with one leading axis on those that vary, and no other."""
        spread = []
        for x, core, varies in zip(arrays, self.cores, self.varies):
            if x is not None and varies:
                if x.shape != self.shape + core:
                    x = np.broadcast_to(x, self.shape + core)
                x = x.reshape(self.size, *core)
            elif x is not None:
                x = x.reshape(core)
            spread.append(x)
        return spread

    def take(self, spread: Sequence[Array], piece: range) -> list[Array]:
        taken = list(spread)
        for index, x in enumerate(spread):
            if x is not None and self.stacked[index]:
                taken[index] = x[piece.start : piece.stop]
            elif x is not None and self.varies[index]:
                taken[index] = x[piece.start, ...]
        return taken

    def take_output(self, y: Array, piece: Piece) -> Array:
        """A piece of an output's cotangent."""
        if y is None or piece is None:
            return y
        core = y.shape[len(self.shape) :]
        return y.reshape(self.size, *core)[piece.start : piece.stop].reshape(
            self.leading(piece) + core
        )

    def join(self, pieces: Sequence[Piece], parts: Sequence[Array], core: Shape) -> Array:
        """One array from its `parts`, which are in order."""
        if len(parts) == 1:
            return parts[0].reshape(self.shape + core)
        rows = [part.reshape(self.count(piece), *core) for piece, part in zip(pieces, parts)]
        return np.concatenate(rows).reshape(self.shape + core)
