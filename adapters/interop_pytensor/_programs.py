"""What a node computes: a call's value, or a derivative of another program.

A program is plain data, and runs on the engine that a `Runner` hands it. The derivative of a
program is a program, which gives every order. Its fields are part of the stored format.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from interop import Array, Spec
from interop.adapter import Flat
from interop.adapter.staging import if_same_value
from interop_pytensor._running import Pullback, Runner

Places: TypeAlias = tuple[int, ...]


def take(values: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [values[place] for place in places]


def put(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    results = list(values)
    for place, value in zip(places, new):
        results[place] = value
    return results


@dataclass(frozen=True)
class Value:
    """From the operands to the outputs. All have `depth` batch axes, which broadcast."""

    depth: int = 0

    def __call__(self, runner: Runner, xs: list[Array]) -> list[Array]:
        depth, xp = self.depth, runner.engine.xp
        if not depth:
            return runner.value(xs)
        batch = np.broadcast_shapes(*(x.shape[:depth] for x in xs))
        size = math.prod(batch)
        mapped = [size == 1 or math.prod(x.shape[:depth]) != 1 for x in xs]
        rows = []
        for x, is_mapped in zip(xs, mapped):
            core = x.shape[depth:]
            if is_mapped:
                rows.append(xp.reshape(xp.broadcast_to(x, batch + core), (size, *core)))
            else:
                rows.append(xp.reshape(x, core))
        return [xp.reshape(y, batch + y.shape[1:]) for y in runner.vmap(rows, mapped, size)]

    def mapped(self, axes: int) -> Self:
        """The program for arrays that have this many more batch axes."""
        return replace(self, depth=self.depth + axes)


@dataclass(frozen=True)
class Again:
    """From `count` operands and the outputs that the graph has, to the same outputs.

    A derivative runs the call again, and belongs to the graph's value only if that repeats.
    """

    value: Value
    count: int

    def __call__(self, runner: Runner, arrays: list[Array]) -> list[Array]:
        xs, engine = arrays[: self.count], runner.engine
        ys = self.value(runner, xs)
        first = [
            _spread(runner, y.shape[: self.value.depth], x)
            for x, y in zip(arrays[self.count :], ys)
        ]
        return if_same_value(runner.function.call_on(engine), xs, first, ys, ys)

    def mapped(self, axes: int) -> Self:
        return replace(self, value=self.value.mapped(axes))

    def specs(self, inputs: list[Spec]) -> list[Spec]:
        return inputs[self.count :]


@dataclass(frozen=True)
class Derivative:
    """It takes the `count` inputs of `base`, and then arrays in which it is linear.

    It relates the inputs `wrt` to the outputs `given`. Along its first `spread` axes, each row has
    its own derivative, even in an input that the rows share. The linear arrays have those in full.
    """

    base: Again | Derivative
    count: int
    wrt: Places
    given: Places
    spread: int = 0

    def __call__(self, runner: Runner, arrays: list[Array]) -> list[Array]:
        raise NotImplementedError

    def specs(self, inputs: list[Spec]) -> list[Spec]:
        """Those of its outputs. Sizes may be numbers, None or variables."""
        raise NotImplementedError

    def narrowed(self, outputs: Sequence[int]) -> Self:
        """The program for only some of its outputs."""
        raise NotImplementedError

    def transposed(self) -> Derivative:
        """Its adjoint in the linear arrays, which is of the same order in the others."""
        raise NotImplementedError

    def mapped(self, axes: int) -> Self:
        return replace(self, base=self.base.mapped(axes), spread=self.spread + axes)

    def _restricted(
        self, runner: Runner, arrays: list[Array]
    ) -> tuple[Flat, list[Array], list[Array]]:
        """`base` as a function from `wrt` to `given`, where to differentiate it, and the linear
        arrays. Within a further derivative, those may lack rows that others have."""
        xs, linear = arrays[: self.count], arrays[self.count :]
        batch = np.broadcast_shapes(*(x.shape[: self.spread] for x in arrays))

        def restricted(values: list[Array]) -> list[Array]:
            return take(self.base(runner, put(xs, self.wrt, values)), self.given)

        point = [_spread(runner, batch, x) for x in take(xs, self.wrt)]
        return restricted, point, [_spread(runner, batch, x) for x in linear]

    def _in_full(self, specs: list[Spec], inputs: list[Spec]) -> list[Spec]:
        batch = inputs[-1].shape[: self.spread]
        return [Spec(batch + spec.shape[self.spread :], spec.dtype) for spec in specs]


class Pull(Derivative):
    """Reverse mode: from the cotangents of `given` to those of `wrt`."""

    def __call__(self, runner: Runner, arrays: list[Array]) -> list[Array]:
        if isinstance(base := self.base, Again) and not base.value.depth:
            xs, ys = arrays[: base.count], arrays[base.count : self.count]
            if pullback := runner.pullback_at(xs, ys):
                return self.by(pullback, len(ys), arrays)
        restricted, point, cotangents = self._restricted(runner, arrays)
        return runner.engine.vjp(restricted, point)[1](cotangents)

    def by(self, pullback: Pullback, outputs: int, arrays: list[Array]) -> list[Array]:
        """The same results, from a pullback of `base`, which has this many `outputs`."""
        return pullback(put([None] * outputs, self.given, arrays[self.count :]), self.wrt)

    def specs(self, inputs: list[Spec]) -> list[Spec]:
        return self._in_full(take(inputs, self.wrt), inputs)

    def narrowed(self, outputs: Sequence[int]) -> Self:
        return replace(self, wrt=tuple(take(self.wrt, outputs)))

    def transposed(self) -> Derivative:
        return Push(self.base, self.count, self.wrt, self.given, self.spread)


class Push(Derivative):
    """Forward mode: from the tangents of `wrt` to those of `given`."""

    def __call__(self, runner: Runner, arrays: list[Array]) -> list[Array]:
        engine = runner.engine
        ys, tangents = engine.jvp(*self._restricted(runner, arrays))
        return [engine.full(engine.like(y), 0) if t is None else t for y, t in zip(ys, tangents)]

    def specs(self, inputs: list[Spec]) -> list[Spec]:
        return self._in_full(take(self.base.specs(inputs[: self.count]), self.given), inputs)

    def narrowed(self, outputs: Sequence[int]) -> Self:
        given = tuple(take(self.given, outputs))
        if isinstance(self.base, Again):
            return replace(self, given=given)
        return replace(self, base=self.base.narrowed(given), given=tuple(range(len(given))))

    def transposed(self) -> Derivative:
        return Pull(self.base, self.count, self.wrt, self.given, self.spread)


@dataclass(frozen=True)
class Linearize:
    """`value`, with one more output: a token for its pullback to `wrt`."""

    value: Value
    wrt: Places
    spread: int

    def __call__(self, runner: Runner, xs: list[Array]) -> list[Array]:
        pullback: Pullback | None
        if self.value.depth:
            batch = np.broadcast_shapes(*(x.shape[: self.spread] for x in xs))
            xs = put(xs, self.wrt, [_spread(runner, batch, x) for x in take(xs, self.wrt)])
            ys, pullback = runner.vjp(lambda xs: self.value(runner, xs), xs, self.wrt)
        else:
            ys, pullback = runner.linearize(xs, self.wrt)
        return [*ys, runner.issue(pullback)]


@dataclass(frozen=True)
class Resume:
    """A first-order `pull`, with one more input: a token, whose pullback saves running the call."""

    pull: Pull
    operands: int

    def __call__(self, runner: Runner, arrays: list[Array]) -> list[Array]:
        pull, pullback = self.pull, runner.redeem(arrays.pop())
        ys = arrays[self.operands : pull.count]
        # A Jacobian has more rows than the value had.
        if pullback is None or ys[0].shape[: pull.spread] != arrays[-1].shape[: pull.spread]:
            return pull(runner, arrays)
        return pull.by(pullback, len(ys), arrays)

    def specs(self, inputs: list[Spec]) -> list[Spec]:
        return self.pull.specs(inputs[:-1])


Program: TypeAlias = Value | Derivative | Linearize | Resume


def _spread(runner: Runner, batch: tuple[int, ...], x: Array) -> Array:
    shape = (*batch, *x.shape[len(batch) :])
    return x if shape == x.shape else runner.engine.xp.broadcast_to(x, shape)
