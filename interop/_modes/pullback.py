"""The backward half of a rule, as an engine sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import NoDerivativeError
from interop._base.spec import Array
from interop._call.call import Call
from interop._format.precedence import Rule
from interop._state.residuals import Lifted, lift_list
from interop._state.snapshot import Snapshot


class Pullback(ABC):
    """The backward half of a rule. The arrays that it needs are apart from it, in a residual,
    so that an engine can store them its own way."""

    def __init__(
        self,
        call: Call,
        rule: Rule | None,
        backend: Backend,
        xs: list[Array],
        ys: list[Array],
        shared: Snapshot | None = None,
    ) -> None:
        self.call, self.rule, self.backend = call, rule, backend
        self.inputs = list(map(backend.like, xs))
        self.outputs = list(map(backend.like, ys))
        self.shared = shared
        """What the backward half reads that other code can edit."""

    def __call__(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        """The cotangents of the operands in `needs`, from the `cotangents` of the outputs."""
        if self.call.plan.keywords is not None:
            refuse_keywords(self.call, needs)
        return self.pull(residual, cotangents, needs)

    @abstractmethod
    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        """The same, for positional operands."""

    def lift(self, residual: Any, takes: Callable[[Any], bool]) -> Lifted | None:
        """The residual without the arrays that `takes` accepts; None if some may be hidden."""
        return lift_list(residual, takes)


def refuse_keywords(call: Call, tracked: Sequence[bool]) -> None:
    for index in range(call.plan.positional, len(tracked)):
        if tracked[index]:
            why = "keyword-only arguments are static, so make it a positional parameter"
            raise NoDerivativeError(call.name, call.plan.label(index), why)
