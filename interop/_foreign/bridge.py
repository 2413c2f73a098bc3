"""A function of one engine's arrays, at one set of shapes, as a primitive of another.

First order keeps the source's pullback, so the function runs once. The rules for higher orders
call two further bridges, of the source's vjp and jvp. Those have bridges of their own, and so on
to any order.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from interop._api.source import Linearization, Source
from interop._base.backend import NUMPY
from interop._base.errors import RuleError
from interop._base.spec import Array, Spec, broadcast_shape
from interop._call.repeating import agree, only_if
from interop._foreign.function import Function
from interop._format.primitive import Primitive, primitive
from interop._state.contents import Contents, Sealed, Unread
from interop._state.reading import readers
from interop._values.layout import Layout
from interop._values.masks import pick, place, present
from interop._values.tangents import ZeroTangent
from interop._values.trees import flatten, unflatten

Mask: TypeAlias = tuple[bool, ...]
Pullback: TypeAlias = Callable[[Any], tuple[Any, ...]]


@dataclasses.dataclass(eq=False)
class Bridge:
    """`function` itself, or a derivative of the bridge `base`.

    A derivative takes the operands of `base` and then tangents or cotangents. It gives the outputs
    of `base`, and then the others that those lead to.
    """

    function: Function
    ranks: tuple[int, ...]
    """Of the operands. Any axes before those are a batch, and broadcast."""
    base: Bridge | None = None
    moving: Mask = ()
    """The operands of `base` in which this is the derivative."""
    used: Mask | None = None
    """In reverse mode, the outputs of `base` that have a cotangent."""

    output: Layout = dataclasses.field(init=False)
    """The tree of the latest result."""

    def __post_init__(self) -> None:
        self._derivatives: dict[Any, Bridge] = {}
        self._linearizations: dict[Mask, Linearization] = {}
        self._value = self.function.source.value(self.flat)

    def __call__(self, *xs: Array) -> Any:
        """The result for the caller's arrays, which the caller's engine can differentiate."""
        return (self._in_place if self._can_lend(xs) else self._by_host)(*xs)

    def _can_lend(self, xs: Sequence[Array]) -> bool:
        caller = self.function.caller
        return not self.function.is_widened and caller.source.can_lend(xs)

    def _are_at_hand(self, xs: Sequence[Array]) -> bool:
        return self._can_lend(xs) and not any(map(self.function.caller.may_be_tracked, xs))

    # ---- On the source's arrays ----

    def flat(self, xs: list[Array]) -> list[Array]:
        depths = [x.ndim - rank for x, rank in zip(xs, self.ranks)]
        if depth := max(depths, default=0):
            mapped = [own == depth and x.shape[0] != 1 for x, own in zip(xs, depths)]
            triples = zip(xs, depths, mapped)
            rows = [x if is_mapped or own < depth else x[0, ...] for x, own, is_mapped in triples]
            if any(mapped):
                return self.function.source.vmap(self._rows_alike(), rows, mapped)
            return [y[None] for y in self.flat(rows)]
        tree = self.function.source.fn(xs) if self.base is None else self._derive(self.base, xs)
        self.output, ys = self.function.take_outputs(tree)
        return ys

    def _rows_alike(self) -> Callable[[list[Array]], list[Array]]:
        """`flat` for the rows of one batch, whose results are to be stacked into one tree."""
        seen: list[Layout] = []

        def row(xs: list[Array]) -> list[Array]:
            ys = self.flat(xs)
            seen.append(self.output)
            if (seen[0].structure, seen[0].leaves) != (seen[-1].structure, seen[-1].leaves):
                raise RuleError(
                    f"{self.function.name} returns other keys or text for some rows of a batch: "
                    "return the same tree for every input"
                )
            return ys

        return row

    def _derive(self, base: Bridge, arrays: list[Array]) -> list[Array]:
        source, engine = self.function.source, self.function.source.engine
        xs, given = arrays[: len(self.moving)], arrays[len(self.moving) :]
        if self.used is None:
            ys, dys = source.jvp(base.flat, xs, self.moving, given)
            inexact = list(map(engine.is_inexact, ys))
            pairs = zip(pick(dys, inexact), pick(ys, inexact))
        else:
            with self.function.running_again():
                ys, pullback = source.vjp(base.flat, xs, self.moving)
            pairs = zip(pullback(place(given, self.used)), pick(xs, self.moving))
        return [*ys, *(engine.full(engine.like(x), 0) if dx is None else dx for dx, x in pairs)]

    def _outputs(self, *specs: Spec) -> Any:
        """What `flat` would give, as a tree of specs."""
        depths = [spec.ndim - rank for spec, rank in zip(specs, self.ranks)]
        rows = [Spec(spec.shape[depth:], spec.dtype) for spec, depth in zip(specs, depths)]
        if self.base is None:
            tree = self.function.outputs()
        else:
            rows = rows[: len(self.moving)]
            ys = [y for y in flatten(self.base._outputs(*rows))[0] if isinstance(y, Spec)]
            inexact = [y for y in ys if y.dtype.kind in "fc"]
            tree = ys + (inexact if self.used is None else pick(rows, self.moving))
        batch = broadcast_shape([spec.shape[:depth] for spec, depth in zip(specs, depths)]) or ()
        leaves, structure = flatten(tree)
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, Spec):
                leaves[at] = Spec(batch + leaf.shape, leaf.dtype)
        return unflatten(structure, leaves)

    # ---- First order, on arrays that have values. `side` lends and adopts them. ----

    def value(self, side: type[Source], *xs: Array) -> Any:
        lent = list(map(side.lend, xs))
        if self.base is None:
            ys = self.function.run(self._value, lent, None)
        else:
            ys = self._derived(self.base, lent)
        return self.output.build([side.adopt(y, *xs[:1]) for y in ys])

    def _derived(self, base: Bridge, lent: list[Array]) -> list[Array]:
        """Along an axis that only tangents have, as a Jacobian's, the function may run for each."""
        run = functools.partial(self.function.run, self._value, lent, self._trial(lent))
        batch, own = self._batch(lent), base._batch(lent)
        if math.prod(own) >= math.prod(batch):
            return run()
        with self.function.running_again():
            ys = run()
        first = tuple(map(slice, (1,) * (len(batch) - len(own)) + own))
        values = [np.asarray(y) for y in ys[: len(base.output.places)]]
        if not agree(NUMPY, [np.broadcast_to(y[first], y.shape) for y in values], values, 0.0):
            raise self._changed()
        return ys

    def _batch(self, xs: Sequence[Array]) -> tuple[int, ...]:
        shapes = [x.shape[: x.ndim - rank] for x, rank in zip(xs, self.ranks) if x.ndim > rank]
        return broadcast_shape(shapes) or ()

    def _trial(self, lent: list[Array]) -> Callable[[], object]:
        """A run with no derivative, which tells a fault of the function from a lack of one."""
        if self.base is None:
            return lambda: self._value(lent)
        return self.base._trial(lent[: len(self.moving)])

    def _linearize(self, side: type[Source], needs: Mask, *xs: Array) -> tuple[Any, Pullback]:
        if needs not in self._linearizations:
            self._linearizations[needs] = self.function.source.linearization(self.flat, needs)
        lent, run = list(map(side.lend, xs)), self.function.run
        ys, pull = run(self._linearizations[needs], lent, self._trial(lent))
        output = self.output

        def pullback(dy: Any) -> tuple[Any, ...]:
            given = [dy if dy is None else side.lend(dy) for dy in _gather(output, dy)]
            pairs = zip(place(run(pull, given, lambda: None), needs), xs)
            return tuple(ZeroTangent if dx is None else side.adopt(dx, x) for dx, x in pairs)

        return output.build([side.adopt(y, xs[0]) for y in ys]), pullback

    # ---- The derivatives, as calls of other bridges ----

    def _derivative(self, ranks: Sequence[int], moving: Mask, used: Mask | None) -> Bridge:
        key = tuple(ranks), moving, used
        if key not in self._derivatives:
            self._derivatives[key] = Bridge(self.function, key[0], self, moving, used)
        return self._derivatives[key]

    def _push(
        self, apply: Callable[..., list[Array]], tangents: Sequence[Any], *xs: Array
    ) -> tuple[Any, Any]:
        moving = tuple(tangent is not ZeroTangent for tangent in tangents)
        pushed = self._derivative([*self.ranks, *pick(self.ranks, moving)], moving, None)
        results = apply(pushed, *xs, *pick(tangents, moving))
        output = self._layout(xs)
        ys, dys = results[: len(output.places)], results[len(output.places) :]
        inexact = [self.function.is_inexact(y) for y in ys]
        dys = place(dys, inexact, [ZeroTangent] * len(ys))
        return output.build(ys), output.build_tangent(dys, lazy=True)

    def _layout(self, xs: Sequence[Array]) -> Layout:
        """A compiler may ask for a derivative before the function has run."""
        if not hasattr(self, "output"):
            self.output = _layout_of(self._outputs(*map(self.function.caller.spec, xs)), Spec)
        return self.output

    def _pull(self, needs: Mask, xs: Sequence[Array], y: Any, dy: Any) -> tuple[Any, ...]:
        """This runs the function again, which must give `y` again."""
        output, caller = self._layout(xs), self.function.caller
        ys = _gather(output, y)
        cotangents = _gather(output, dy)
        used = tuple(present(cotangents))
        arrays = [*xs, *pick(cotangents, used)]
        # Of the whole batch, so that an operand which its rows share has one cotangent.
        results = self._derivative([x.ndim for x in arrays], needs, used)(*arrays)
        first, again = (list(map(caller.stop_gradient, v)) for v in (ys, results[: len(ys)]))
        dxs = only_if(caller, agree(caller, first, again, 0.0), results[len(ys) :], self._changed)
        return tuple(place(dxs, needs, [ZeroTangent] * len(xs)))

    def _changed(self) -> RuleError:
        return RuleError(
            f"{self.function.name} had to run again for this derivative, and gave another result: "
            "it is random, or reads state that changed. Pass random numbers as an argument, and "
            "turn dropout off."
        )

    # ---- The two primitives ----

    def _primitive(self, fn: Callable[..., Any], **options: Any) -> Primitive[..., Any]:
        """With the array frule. Array rules hide the bridge, whose code runs on the host."""
        made, hidden = primitive(fn, **options), Unread(self)
        made.__name__ = made.__qualname__ = self.function.name
        made.varies = self.function.may_vary

        @made.frule(host=False, lazy=True)
        def _(tangents: Any, *xs: Array) -> Any:
            return hidden.value._push(Bridge.__call__, tangents, *xs)

        return made

    @functools.cached_property
    def _by_host(self) -> Primitive[..., Any]:
        """For arrays that are traced or mapped, and so reach the source through NumPy."""
        value = functools.partial(self.value, Source)
        made, hidden = self._primitive(value, host=True), Unread(self)
        made.broadcasts, made.traced_out = True, self._outputs

        @made.rrule(lazy=True, needs=True)
        def _(needs: Mask, *xs: Array) -> Any:
            y, pullback = self._linearize(Source, needs, *xs)
            kept = Unread(pullback)
            return y, lambda dy: kept.value(dy)

        @made.frule(lazy=True)
        def _(tangents: Any, *xs: Array) -> Any:
            return self._push(lambda bridge, *xs: bridge.value(Source, *xs), tangents, *xs)

        @made.rrule(host=False, lazy=True, needs=True)
        def _(needs: Mask, *xs: Array) -> Any:
            y = hidden.value._by_host(*xs)
            return y, lambda dy: hidden.value._pull(needs, xs, y, dy)

        return made

    @functools.cached_property
    def _in_place(self) -> Primitive[..., Any]:
        """For eager arrays, which stay where they are."""
        side, hidden = self.function.caller.source, Unread(self)

        def value(*xs: Array) -> Any:
            bridge = hidden.value
            return bridge.value(side, *xs) if bridge._are_at_hand(xs) else bridge._by_host(*xs)

        made = self._primitive(value)

        @made.rrule(lazy=True, needs=True)
        def _(needs: Mask, *xs: Array) -> Any:
            if not hidden.value._are_at_hand(xs):
                y = hidden.value._by_host(*xs)
                return y, lambda dy: hidden.value._pull(needs, xs, y, dy)
            return hidden.value._linearize_in_place(needs, xs)

        return made

    def _linearize_in_place(self, needs: Mask, xs: Sequence[Array]) -> tuple[Any, Pullback]:
        y, kept = self._linearize(self.function.caller.source, needs, *xs)
        output = self.output

        def pullback(dy: Any) -> tuple[Any, ...]:
            cotangents = _gather(output, dy)
            if self._are_at_hand(pick(cotangents, present(cotangents))):
                return kept(dy)
            return self._pull(needs, xs, y, dy)

        return y, Sealed(pullback)


def _gather(output: Layout, tree: Any) -> list[Array]:
    """The arrays of a result or of its lazy tangent, with None for zero."""
    return [None if x is ZeroTangent else x for x in output.arrays_of(tree)]


def _layout_of(tree: Any, kind: type) -> Layout:
    leaves, structure = flatten(tree)
    return Layout(structure, leaves, [at for at, x in enumerate(leaves) if isinstance(x, kind)])


def _read(bridge: Bridge) -> Contents:
    def make(function: Function, base: Bridge | None) -> Bridge:
        return dataclasses.replace(bridge, function=function, base=base)

    return Contents(make, (bridge.function, bridge.base))


readers[Bridge] = _read
