"""What `interop.foreign` needs of an engine."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interop._base.spec import Array, Spec
from interop._call.call import Call
from interop._call.engine import Autodiff, Flat
from interop._host.copies import owned
from interop._state.reversible import Reversible
from interop._values.masks import pick, place

T = TypeVar("T")

Linearization: TypeAlias = Callable[[list[Array]], tuple[list[Array], Flat]]
"""From operands to outputs and a pullback, which gives the cotangents that are needed."""


class CapturedError(Exception):
    """A result is tracked by the source's own engine, from outside the call."""


class Source:
    """One function of an engine, at one set of shapes, as other engines run it.

    Arrays cross as NumPy's, or as anything with `__dlpack__`. The static methods serve where this
    engine is the caller. As it stands, the class is right for an engine of NumPy arrays.

    Args:
        fn: From a list of the engine's arrays, like `specs`, to a tree.
        watch: Saves the state that `fn` reads and writes.
    """

    may_draw = False
    """Whether `fn` may take numbers from a generator of the engine's own."""

    def __init__(
        self,
        engine: Autodiff[Call],
        fn: Callable[[list[Array]], Any],
        specs: Sequence[Spec],
        watch: Callable[[], Reversible],
    ) -> None:
        self.engine, self.fn, self.specs, self.watch = engine, fn, specs, watch

    # ---- Exchanging arrays ----

    @staticmethod
    def as_data(x: Array) -> Array:
        """An operand, in a dtype that other engines have."""
        return x

    @staticmethod
    def can_lend(xs: Sequence[Array]) -> bool:
        """Whether these have values, and no edit of one could go unseen by a backward pass."""
        return False

    @staticmethod
    def lend(x: Array) -> Array:
        """A constant array of this engine, for another to read where it is."""
        return np.require(x, requirements="C")

    @staticmethod
    def adopt(x: Array, beside: Array | None = None) -> Array:
        """Another engine's array as one of this engine, on the device of `beside`."""
        return x if isinstance(x, np.ndarray) else np.from_dlpack(x, device="cpu")

    # ---- Running the function. These take what was lent, and give what no one else holds. ----

    def check_statics(self, leaves: Sequence[Any]) -> None:
        """Refuse a static argument that the engine would misread."""

    def value(self, fn: Flat) -> Flat:
        """`fn`, which calls `self.fn` or takes its derivative."""
        return lambda xs: self._released(fn(self._read_only(xs)))

    def linearization(self, fn: Flat, needs: Sequence[bool]) -> Linearization:
        """First order, by one run of `fn`."""

        def linearize(xs: list[Array]) -> tuple[list[Array], Flat]:
            ys, pullback = self.vjp(fn, self._read_only(xs), needs)
            return self._released(ys), lambda cotangents: owned(
                pullback(self._read_only(cotangents))
            )

        return linearize

    def _released(self, ys: list[Array]) -> list[Array]:
        if any(map(self.engine.may_be_tracked, ys)):
            raise CapturedError
        return owned(ys)

    def _read_only(self, xs: list[Array]) -> list[Array]:
        return [x if x is None else np.broadcast_to(self.adopt(x), x.shape) for x in xs]

    def without_values(self, fn: Callable[[list[Array]], T]) -> T:
        """`fn` of arrays like `specs`. With no way to trace, they hold random numbers."""
        rng = np.random.default_rng(0)
        samples = [rng.uniform(0.25, 0.75, spec.shape).astype(spec.dtype) for spec in self.specs]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return fn(self._read_only(samples))

    # ---- The engine's own transforms, which nest ----

    def vjp(self, fn: Flat, xs: list[Array], needs: Sequence[bool]) -> tuple[list[Array], Flat]:
        """`fn(xs)`, and a pullback to the cotangents in `needs`."""
        return self.engine.vjp(lambda values: fn(place(values, needs, xs)), pick(xs, needs))

    def jvp(
        self, fn: Flat, xs: list[Array], given: Sequence[bool], tangents: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """`fn(xs)`, and its derivative along the tangents of the `given` operands."""
        moving = pick(xs, given)
        return self.engine.jvp(lambda values: fn(place(values, given, xs)), moving, tangents)

    def vmap(self, fn: Flat, xs: list[Array], mapped: Sequence[bool]) -> list[Array]:
        """`fn` over the first axis of the `mapped` arrays."""
        size, stack = pick(xs, mapped)[0].shape[0], functools.partial(self.engine.xp.stack, axis=0)
        rows = [fn([x[at, ...] if m else x for x, m in zip(xs, mapped)]) for at in range(size)]
        return list(map(stack, zip(*rows)))
