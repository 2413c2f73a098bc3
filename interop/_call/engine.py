"""What running a rule needs of an engine. `interop.adapter.Engine` completes it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias, TypeVar

from interop._base.backend import Backend
from interop._base.spec import Array, Spec

Flat: TypeAlias = Callable[[list[Array]], list[Array]]
"""A function from a list of arrays to a list of arrays. In tangents, None stands for zero."""

C = TypeVar("C")
"""The type of a call, which holds its engine."""


class Autodiff(Backend, ABC, Generic[C]):
    """It works on flat lists of arrays, and on adjoint cotangents, as ChainRules and torch do."""

    @abstractmethod
    def apply(self, call: C, xs: list[Array]) -> list[Array]:
        """`call.value(xs)`, differentiated by `linearize(call, ...)` and `push(call, ...)`."""

    @abstractmethod
    def vjp(self, fn: Flat, xs: list[Array]) -> tuple[list[Array], Flat]:
        """`fn(xs)` and its pullback, by the engine's own reverse mode."""

    @abstractmethod
    def jvp(
        self, fn: Flat, xs: list[Array], tangents: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """`fn(xs)` and its derivative along `tangents`, by the engine's own forward mode."""

    @abstractmethod
    def diagnose(self, error: Exception, host: bool) -> str | None:
        """What an error from array or host code means: "escaped" if a tracked array reached NumPy
        or Python, "captured" if one was used without being passed, and otherwise None."""

    @abstractmethod
    def value(self, call: C, xs: list[Array]) -> list[Array]:
        """`call.value(xs)`. interop provides it."""

    @abstractmethod
    def value_on_host(self, call: C, xs: list[Array]) -> list[Array]:
        """The primitive's own code on NumPy arrays. interop provides it."""

    def runs_later(self, xs: list[Array]) -> bool:
        """Whether a call on `xs` may run its code again, after the caller's has moved on."""
        return any(map(self.may_be_tracked, xs))

    def is_staged(self, xs: list[Array]) -> bool:
        """Whether a call on `xs` goes into a program that runs later, any number of times."""
        return False

    def output_specs(self, call: C, inputs: Sequence[Spec]) -> list[Spec]:
        """The outputs of array code, found without values. Only a compiling engine is asked."""
        raise NotImplementedError

    def threads(self) -> int:
        """The most threads that the user has allowed the engine."""
        return sys.maxsize
