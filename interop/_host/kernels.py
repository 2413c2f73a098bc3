"""Host code and host rules, held to the primitive's contract: `signature=`, `dtype=`, `nan_on=`.

With none of those, and no differences, each function here is one run of the code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import numpy as np

from interop._base.backend import NUMPY, failed_value
from interop._base.errors import NoDerivativeError, RuleError
from interop._base.spec import Array, Spec
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._host import differences, outputs, runs
from interop._host.loans import Loan
from interop._host.outputs import Specs
from interop._host.rows import Piece, Rows
from interop._values.masks import pick, place

T = TypeVar("T")

_catching: ContextVar[Any] = ContextVar("interop.catching", default=None)
"""The primitive whose failure is being caught. When its rule calls it, the rule must fail too."""


class Residual(Protocol):
    def pull(self, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        """A new array for each operand in `needs`, and None for the others."""

    def parts(self) -> list[Any]:
        """What it keeps alive."""


def value(call: Call, xs: list[Array], specs: Specs, stacked: Sequence[bool] = ()) -> list[Array]:
    """The outputs, which must match `specs`. `stacked` tells the operands with a `vmap`'s axis."""
    primitive = call.primitive
    if primitive.contract is None:
        return outputs.conform(call, xs, runs.value(call, xs), specs)
    rows = _rows(call, xs, stacked)
    operands = _Operands(rows, xs)
    pieces = [None] if call.plan.cores is None or primitive.is_gufunc else rows.pieces()
    done = _attempt(call, rows, pieces, lambda piece: runs.value(call, operands[piece]))
    return _outputs(call, rows, xs, done, specs)


def push(
    call: Call,
    rule: Rule,
    xs: list[Array],
    tangents: list[Array],
    specs: Specs,
    stacked: Sequence[bool] = (),
) -> tuple[list[Array], list[Array]]:
    """The outputs, and a tangent for each that is inexact."""
    if call.primitive.contract is None and call.choice.differences is None:
        ys, dys = runs.push(call, rule, xs, tangents)
        ys = outputs.conform(call, xs, ys, specs)
    else:
        rows = _rows(call, xs, stacked)
        operands, moves = _Operands(rows, xs), _Operands(rows, tangents)

        def run(piece: Piece) -> tuple[list[Array], list[Array]]:
            if rule.kind != "differences":
                try:
                    return runs.push(call, rule, operands[piece], moves[piece])
                except NoDerivativeError:
                    if call.choice.differences is None:
                        raise
            return differences.push(call, operands[piece], moves[piece], _stacked(rows, piece))

        done = _attempt(call, rows, _pieces(call, rule, rows), run)
        ys = _outputs(call, rows, xs, _part(done, 0), specs)
        dys = [None] * len(ys)
        for index, y in enumerate(ys):
            if NUMPY.is_inexact(y):
                parts = _part(_part(done, 1), index)
                dys[index] = _joined(rows, parts, Spec(y.shape[len(rows.shape) :], y.dtype))
    return ys, [dy if dy is None else NUMPY.cast(dy, y.dtype) for y, dy in zip(ys, dys)]


def linearize(
    call: Call, rule: Rule, xs: list[Array], specs: Specs = None, stacked: Sequence[bool] = ()
) -> tuple[list[Array], Residual]:
    """The outputs, which must match `specs` or else `out=`, and what the backward pass needs."""
    if call.snapshot is not None:
        edits = call.snapshot.edits()
        return call.as_it_was(edits, lambda old: linearize(old, rule, xs, specs, stacked))
    if specs is None and call.primitive.out is not None:
        specs = outputs.expected(call, xs)
    if call.primitive.contract is None and call.choice.differences is None:
        ys, kept = runs.linearize(call, rule, xs)
        return outputs.conform(call, xs, ys, specs), kept
    rows = _rows(call, xs, stacked)
    operands = _Operands(rows, xs)
    done = _attempt(
        call, rows, _pieces(call, rule, rows), lambda p: _linearize(call, rule, operands, p)
    )
    ys = _outputs(call, rows, xs, _part(done, 0), specs)
    return ys, _PieceResiduals(call, rule, rows, xs, _part(done, 1))


def _linearize(
    call: Call, rule: Rule, operands: _Operands, piece: Piece
) -> tuple[list[Array], Residual]:
    if rule.kind == "differences":
        return differences.linearize(call, operands[piece], _stacked(operands.rows, piece))
    return runs.linearize(call, rule, operands[piece])


class _PieceResiduals:
    """The pullbacks of the pieces of one call, with None for each piece that failed."""

    def __init__(
        self, call: Call, rule: Rule, rows: Rows, xs: list[Array], kept: dict[Piece, Any]
    ) -> None:
        self.call, self.rule, self.rows, self.kept = call, rule, rows, kept
        self.inputs = list(map(NUMPY.like, xs))
        contract = call.primitive.contract
        is_divisible = contract and contract.nan_on and any(map(rows.parts, kept))
        if is_divisible or (call.choice.differences and rule.kind != "differences"):
            # A piece may have to run again: in parts, or for a derivative that its rule lacks.
            self.operands = _Operands(rows, Loan(call, xs).arrays)
            self.call = call.watching(call.state())

    def pull(self, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        rows = self.rows

        def run(piece: Piece) -> list[Array] | None:
            if piece in self.kept:
                kept = self.kept[piece]
            else:
                kept = _linearize(self.call, self.rule, self.operands, piece)[1]
            given = [rows.take_output(dy, piece) for dy in cotangents]
            return None if kept is None else self._pull(kept, piece, given, needs)

        done = _attempt(self.call, rows, list(self.kept), run)
        results: list[Array] = [None] * len(needs)
        for index, like in enumerate(self.inputs):
            if needs[index]:
                total = self._total(index, _part(done, index))
                results[index] = np.asarray(NUMPY.project_cotangent(total, like))
        return results

    def parts(self) -> list[Any]:
        return [part for kept in self.kept.values() if kept for part in kept.parts()]

    def _pull(
        self, kept: Residual, piece: Piece, cotangents: list[Array], needs: Sequence[bool]
    ) -> list[Array]:
        call, differences = self.call, self.call.choice.differences
        try:
            return kept.pull(cotangents, needs)
        except NoDerivativeError as error:
            labels = [call.plan.label(index) for index in range(call.plan.positional)]
            if differences is None or error.function != call.name or error.argument not in labels:
                raise
            missing = [index == labels.index(error.argument) for index in range(len(needs))]
        others = [need and not lacks for need, lacks in zip(needs, missing)]
        filled = _linearize(call, differences, self.operands, piece)[1].pull(cotangents, missing)
        return place(pick(filled, missing), missing, self._pull(kept, piece, cotangents, others))

    def _total(self, index: int, parts: dict[Piece, Array]) -> Array:
        """An operand's cotangent, before the axes along which it was broadcast are summed."""
        rows, (shape, dtype, _) = self.rows, self.inputs[index]
        if rows.varies[index] and parts and None not in parts:
            return _joined(rows, parts, Spec(rows.cores[index], dtype))
        if any(part is None for part in parts.values()):
            return np.full(shape, failed_value(dtype), dtype)
        if len(parts) == 1:
            return next(iter(parts.values())).reshape(shape)
        return sum((part.reshape(shape) for part in parts.values()), np.zeros(shape, dtype))


class _Operands:
    """A call's operands, or their tangents, by the piece."""

    def __init__(self, rows: Rows, arrays: list[Array]) -> None:
        self.rows, self.arrays = rows, arrays
        self.spread: list[Array] | None = None

    def __getitem__(self, piece: Piece) -> list[Array]:
        if piece is None:
            return self.arrays
        if self.spread is None:
            self.spread = self.rows.spread(self.arrays)
        return self.rows.take(self.spread, piece)


def _rows(call: Call, xs: list[Array], stacked: Sequence[bool]) -> Rows:
    """The plan keeps those of its latest shapes."""
    key, latest = ([x.shape for x in xs], stacked), call.plan.latest
    known, rows = latest[0]
    if known != key:
        rows = Rows(call, xs, stacked)
        latest[0] = key, rows
    return rows  # type: ignore[no-any-return]


def _pieces(call: Call, rule: Rule, rows: Rows) -> list[Piece]:
    """Differences move every row at once, so they need to know the rows."""
    if call.plan.cores is not None or (
        rule.kind == "differences" and rows.is_batched and rows.size
    ):
        return rows.pieces()
    return [None]


def _stacked(rows: Rows, piece: Piece) -> Sequence[bool]:
    return [False] * len(rows.stacked) if piece is None else rows.stacked


def _attempt(
    call: Call, rows: Rows, pieces: Sequence[Piece], run: Callable[[Piece], T]
) -> dict[Piece, T | None]:
    """What `run` gives for each piece, in order. One that fails is divided, down to the rows that
    fail by themselves, which get None."""
    contract = call.primitive.contract
    if contract is None or not contract.nan_on or _catching.get() is call.primitive:
        return {piece: run(piece) for piece in pieces}
    done: dict[Piece, T | None] = {}
    pending = list(reversed(pieces))
    mark = _catching.set(call.primitive)
    try:
        while pending:
            piece = pending.pop()
            try:
                done[piece] = run(piece)
            except Exception as error:
                if not contract.gives_nan_for(error):
                    raise
                if parts := rows.parts(piece):
                    pending += reversed(parts)
                else:
                    done[piece] = None
    finally:
        _catching.reset(mark)
    return done


def _part(done: dict[Piece, Any], index: int) -> dict[Piece, Any]:
    """One entry of what each piece gave."""
    return {piece: None if result is None else result[index] for piece, result in done.items()}


def _outputs(
    call: Call, rows: Rows, xs: list[Array], done: dict[Piece, list[Array] | None], specs: Specs
) -> list[Array]:
    """The outputs of the pieces as those of the call, in the caller's precision."""
    found = {piece: ys for piece, ys in done.items() if ys is not None}
    if None in found and rows.output_cores is None:  # The code has done its own broadcasting.
        return outputs.conform(call, xs, found[None], specs)
    if found:
        cores = outputs.cores_of(
            call, rows.output_cores, [(rows.leading(p), found[p]) for p in found]
        )
    else:
        specs = specs or outputs.declared(call, list(map(NUMPY.spec, xs)))
        cores = [Spec(spec.shape[len(rows.shape) :], spec.dtype) for spec in specs]
    if len(found) < len(done) and not any(core.dtype.kind in "fc" for core in cores):
        raise RuleError(
            f"{call.name} failed, and has no float among its outputs for nan_on= to mark"
        )
    ys = [_joined(rows, _part(done, index), core) for index, core in enumerate(cores)]
    return outputs.conform(call, xs, ys, specs)


def _joined(rows: Rows, parts: dict[Piece, Array], core: Spec) -> Array:
    """One array from those of the pieces. A piece that failed gives NaN, or 0 for integers."""
    if not parts:
        return np.empty(rows.shape + core.shape, core.dtype)
    failed = failed_value(core.dtype)
    filled = [
        np.full((rows.count(piece), *core.shape), failed, core.dtype) if part is None else part
        for piece, part in parts.items()
    ]
    return rows.join(list(parts), filled, core.shape)
