"""What a run is asked to do, and what it finds."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

CHECKS = ("value", "vjp", "jvp", "second", "vmap", "compile", "dtype", "purity")

Status: TypeAlias = Literal["pass", "fail", "inconclusive", "unchecked", "unsupported"]
# Where several results are shown as one, the first of these that occurs stands for them.
STATUSES: tuple[Status, ...] = ("fail", "inconclusive", "unchecked", "pass", "unsupported")
ACCEPTABLE = ("pass", "unsupported")


@dataclass(frozen=True)
class Settings:
    """The choices that hold for a whole run."""

    engines: tuple[str, ...]
    checks: tuple[str, ...] = CHECKS
    seed: int = 0
    inductor: bool = False
    # Where `unsupported` is a failure: each is a check, or ENGINE:CHECK.
    require: tuple[str, ...] = ()

    def requires(self, engine: str, check: str) -> bool:
        return check in self.require or f"{engine}:{check}" in self.require

    @property
    def steps(self) -> list[tuple[str, str]]:
        return [(engine, check) for engine in self.engines for check in self.checks]


@dataclass(frozen=True)
class Curve:
    """Plain central differences at each step: how far from the rule, and from their own limit."""

    steps: tuple[float, ...]
    from_rule: tuple[float, ...]
    from_limit: tuple[float, ...]


@dataclass(frozen=True)
class Discrepancy:
    """One number that is wrong."""

    got: float | complex
    expected: float | complex
    bound: float
    argument: str | None = None
    # The entries, as in `x[3]` and `y[0, 1]`.
    entry: str | None = None
    output: str | None = None
    cause: str | None = None
    curve: Curve | None = None
    # The value of `entry`.
    at: float | complex | None = None


@dataclass(frozen=True)
class Result:
    """The outcome of one check, on one engine, at one example."""

    name: str
    engine: str
    check: str
    status: Status
    message: str = ""
    example: int | None = None
    label: str | None = None
    # The `file:line` of the rules that ran, or else of the function.
    location: str = ""
    notes: tuple[str, ...] = ()
    discrepancy: Discrepancy | None = None
    reproduce: str = ""
    # Unchecked only in that this example gave the check nothing to do.
    idle: bool = False
    # For a call that was watched: the `file:line` that made it, and its arrays in a few words.
    caller: str | None = None
    inputs: str | None = None

    @property
    def ok(self) -> bool:
        return self.status in ACCEPTABLE


@dataclass
class Run:
    """The results of a run, which is what each format of report is made from."""

    settings: Settings
    results: list[Result] = field(default_factory=list)
    interrupted: bool = False
    # What there is to say that belongs to no one result.
    remarks: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether something passed, and everything else is unsupported."""
        passed = any(result.status == "pass" for result in self.results)
        return passed and not self.problems and not self.interrupted

    @property
    def problems(self) -> list[Result]:
        return [result for result in self.results if not result.ok]

    def counts(self) -> dict[Status, int]:
        counted = Counter(result.status for result in self.results)
        return {status: counted[status] for status in STATUSES if counted[status]}

    def __bool__(self) -> bool:
        return self.ok


def without_idle(results: Iterable[Result]) -> list[Result]:
    """Drop the idle results whose check had work to do at another example of the same function."""
    results = list(results)
    busy = {(r.name, r.engine, r.check) for r in results if not r.idle}
    return [r for r in results if not (r.idle and (r.name, r.engine, r.check) in busy)]


def __getattr__(name: str) -> type:
    """Pickles in format 1 look for `Report` here."""
    if name != "Report":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("interop_conformance").Report  # type: ignore[no-any-return]
