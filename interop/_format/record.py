"""Seeing which rules ran."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from interop._format.precedence import Mode, Rule
from interop._format.primitive import Primitive


class RuleRun(NamedTuple):
    """One use of a rule."""

    primitive: Primitive[..., Any]
    rule: Rule
    engine: str
    mode: Mode

    @property
    def derived(self) -> bool:
        """Whether the mode came from the other one by transposition."""
        return self.mode not in self.rule.modes

    def __repr__(self) -> str:
        how = "derived from the" if self.derived else "by the"
        return f"{self.primitive.__name__} on {self.engine}: {self.mode} mode {how} {self.rule!r}"


records: ContextVar[tuple[list[RuleRun], ...]] = ContextVar("interop.records", default=())


def note(primitive: Primitive[..., Any], rule: Rule | None, engine: str, mode: Mode) -> None:
    """Tell `record` that a rule runs."""
    for ran in records.get():
        if rule is not None:
            ran.append(RuleRun(primitive, rule, engine, mode))


@contextmanager
def record() -> Iterator[list[RuleRun]]:
    """Yield the list of the rules that this thread runs inside the block.

    A compiler runs a rule when it traces it, so a call of code compiled earlier adds nothing.
    """
    ran: list[RuleRun] = []
    mark = records.set((*records.get(), ran))
    try:
        yield ran
    finally:
        records.reset(mark)
