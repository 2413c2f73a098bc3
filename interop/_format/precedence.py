"""The rules of one primitive, and which of them serves each mode."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from interop._base.errors import RuleError

Mode: TypeAlias = Literal["reverse", "forward"]
Kind: TypeAlias = Literal["rrule", "frule", "partials", "differences"]

_WRITTEN: dict[Kind, frozenset[Mode]] = {
    "rrule": frozenset({"reverse"}),
    "frule": frozenset({"forward"}),
    "partials": frozenset({"reverse", "forward"}),
    "differences": frozenset({"reverse", "forward"}),
}


def source_location(fn: Callable[..., Any]) -> str | None:
    """`file:line` of a Python function."""
    code = getattr(inspect.unwrap(getattr(fn, "func", fn)), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else None


def as_names(names: str | Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


class Rule(NamedTuple):
    """One written rule and its options."""

    kind: Kind
    fn: Callable[..., Any]
    run: Callable[..., Any]
    """`fn`, with the defaults of the primitive's keyword-only arguments."""
    host: bool
    lazy: bool
    when: Callable[..., Any] | None
    engines: frozenset[str] | None
    tags: frozenset[str]
    module: str
    location: str
    surrogate: bool = False
    needs: bool | tuple[bool, ...] = False
    """Whether it is told which gradients are needed. For one call, which operands' those are."""

    def needing(self, needs: Sequence[bool] | None) -> Rule:
        """For a call whose pullback will be asked for at most these; with None, for any."""
        return self._replace(needs=tuple(needs)) if self.needs and needs else self

    """Whether the pullback is, by intent, not the derivative."""

    @property
    def modes(self) -> frozenset[Mode]:
        """The modes that are written out; an array rule also gives the other by transposition."""
        return _WRITTEN[self.kind]

    def refuses(self, mode: Mode) -> bool:
        """A surrogate wins forward mode only so that the engine cannot take the true derivative."""
        return self.surrogate and mode == "forward"

    def collides_with(self, other: Rule) -> bool:
        return (
            self.when is None
            and other.when is None
            and (self.kind == "differences") == (other.kind == "differences")
            and (self.host, self.engines) == (other.host, other.engines)
            and bool(self.modes & other.modes)
        )

    def supersedes(self, old: Rule) -> bool:
        """Whether `old` could never win again, as after a notebook cell is run a second time."""
        if self.collides_with(old):
            return old.modes <= self.modes
        options = [(r.kind, r.host, r.engines, r.tags, r.module) for r in (self, old)]
        return options[0] == options[1] and _same_predicate(self.when, old.when)

    def rank(self, mode: Mode) -> tuple[bool, ...]:
        """Greater wins. Between equals a host rule serves first order, which it is written for."""
        specific = self.engines is not None, self.when is not None
        is_exact = self.kind != "differences"
        return is_exact, not self.refuses(mode), *specific, mode in self.modes, self.host

    def __repr__(self) -> str:
        if self.kind == "differences":
            return f"finite differences, asked for at {self.location}"
        return f"{'host ' * self.host}{'surrogate ' * self.surrogate}{self.kind} at {self.location}"


def with_rule(rules: Sequence[Rule], new: Rule, replace: bool, function: str) -> tuple[Rule, ...]:
    """`rules` with `new` added, less those that it replaces."""
    for old in rules:
        if new.collides_with(old) and old.module != new.module and not replace:
            raise RuleError(
                f"{function} already has the {old!r}, from the module {old.module}. Pass "
                "replace=True to replace it, or narrow the new rule with when= or engines=."
            )
    return (*(old for old in rules if not new.supersedes(old)), new)


def _same_predicate(one: Any, other: Any) -> bool:
    if not (isinstance(one, FunctionType) and isinstance(other, FunctionType)):
        return False
    if any(f.__closure__ or f.__defaults__ or f.__kwdefaults__ for f in (one, other)):
        return one is other
    a, b = one.__code__, other.__code__
    same_code = (a.co_code, a.co_consts, a.co_names) == (b.co_code, b.co_consts, b.co_names)
    return same_code and one.__globals__ is other.__globals__


class _OptOut(Protocol):
    def covers(self, primitive: object, rule: Rule, engine: str) -> bool: ...


opt_outs: list[_OptOut] = []


def exclusion(primitive: object, rule: Rule, engine: str) -> str | None:
    """Why `engine` cannot use a rule whatever the arguments, if it cannot."""
    if rule.engines is not None and engine not in rule.engines:
        return f"its engines= names only {', '.join(sorted(rule.engines))}"
    for choice in opt_outs:
        if choice.covers(primitive, rule, engine):
            return f"ignored by {choice!r}"
    return None


def best(rules: Sequence[Rule], mode: Mode) -> Rule | None:
    """The rule for `mode`: the most specific, then written before derived, then the latest."""
    able = [r for r in reversed(rules) if mode in r.modes or not r.host or r.surrogate]
    return max(able, key=lambda rule: rule.rank(mode), default=None)


class Choice:
    """The winners among the rules that are eligible for one call."""

    def __init__(self, eligible: Sequence[Rule]) -> None:
        arrays = [rule for rule in eligible if not rule.host]
        self.eligible = eligible
        self.reverse, self.forward = best(eligible, "reverse"), best(eligible, "forward")
        # What takes over from a host rule beyond first order.
        self.array_reverse, self.array_forward = best(arrays, "reverse"), best(arrays, "forward")
        self.differences = next((rule for rule in eligible if rule.kind == "differences"), None)
        self.any_host = len(arrays) < len(eligible)
        self.plans: dict[Any, Any] = {}
        """For each kind of call that these rules have served, what was decided for it."""
