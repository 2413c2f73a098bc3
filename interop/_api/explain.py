"""Saying which rule a call would use, and why not the others."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import MethodType
from typing import Any, NamedTuple

from interop._api.delegation import DelegatingEngine
from interop._api.engine import load_engine
from interop._base.discovery import engine_names, installed_engines
from interop._base.errors import RuleError
from interop._format.precedence import Choice, Mode, Rule, exclusion
from interop._format.primitive import Primitive
from interop._format.record import record
from interop._values.dispatch import find_engine
from interop._values.masks import pick, place

MODES: tuple[Mode, ...] = ("reverse", "forward")


class Verdict(NamedTuple):
    """What one engine does in one mode."""

    engine: str
    mode: Mode
    rule: Rule | None
    outcome: str
    others: tuple[tuple[Rule, str], ...]
    """Each other rule, with the reason that it does not serve first order."""

    @property
    def derived(self) -> bool:
        return self.rule is not None and not (self.mode in self.rule.modes or self.rule.surrogate)


class Explanation(NamedTuple):
    """A `Verdict` for each engine and mode. It prints as text."""

    primitive: Primitive[..., Any]
    verdicts: tuple[Verdict, ...]
    inner: tuple[str, ...]
    """For a primitive with no rule, the rules that ran inside its code."""
    routes: tuple[tuple[str, str], ...] = ()
    """For each engine that has several ways to compile host code, the one that it takes."""

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        primitive = self.primitive
        kind = "host" if primitive.host else "array"
        yield f"{primitive.__name__}: {kind} code at {primitive.location}"
        if primitive.contract is not None:
            yield f"  it {primitive.contract!r}"
        for verdict in self.verdicts:
            yield f"  {verdict.engine}, {verdict.mode} mode: {verdict.outcome}"
            for rule, reason in verdict.others:
                yield f"    {rule!r}: {reason}"
        for engine, route in self.routes:
            yield f"  {engine}, compiled: its value runs {route}"
        for old, new in primitive.replaced:
            yield f"  {old} was replaced by the {new}"
        for line in self.inner:
            yield f"  inside it, {line}"


def explain(
    f: Callable[..., Any],
    *args: Any,
    kwargs: dict[str, Any] | None = None,
    engine: str | None = None,
) -> Explanation:
    """Which rule each mode would use for `f(*args, **kwargs)`, and why each other rule lost.

    The engine is `engine`, or that of the arguments, or else each that is installed. With no
    arguments, a rule that has `when=` is reported as undecided.
    """
    given = bool(args or kwargs)
    if isinstance(f, MethodType):
        args = (f.__self__, *args)
    f = getattr(f, "primitive", f)
    if not isinstance(f, Primitive):
        raise RuleError(f"explain takes a primitive, and {f!r} is not one, so it has no rules")
    if engine is not None and engine not in engine_names():
        raise RuleError(f"explain has no engine {engine!r}: choose from {engine_names()}")
    kwargs = kwargs or {}
    owner = find_engine(args, kwargs)
    names = [engine] if engine else [owner.name] if owner else installed_engines() or engine_names()
    decides = given and any(rule.when for rule in f.rules)
    delegates = given and f.differentiable and not (f.rules or f.host)
    if decides or delegates:  # Only these need an adapter.
        names = _usable(names) or names
    verdicts: list[Verdict] = []
    for name in names:
        if decides:
            choice = load_engine(name).bind(f, args, kwargs)[0].choice
        else:
            choice = Choice([r for r in f.rules if not r.when and not exclusion(f, r, name)])
        verdicts += [_verdict(f, choice, name, mode, given) for mode in MODES]
    inner = _inner_rules(f, args, kwargs, names) if delegates else ()
    return Explanation(f, tuple(verdicts), inner, tuple(_routes(f, args, kwargs, names)))


def _routes(
    f: Primitive[..., Any], args: Any, kwargs: Any, names: list[str]
) -> Iterator[tuple[str, str]]:
    """An engine is not imported just for this, unless it is the only one that is asked about."""
    wanted = [name for name in names if f.host and (name in sys.modules or len(names) == 1)]
    for engine in map(load_engine, _usable(wanted)):
        bound = None
        with suppress(RuleError):  # The arguments may be another engine's.
            bound = engine.bind(f, args, kwargs) if args or kwargs else None
        if route := engine.route(f, bound):
            yield engine.name, route


def _usable(names: list[str]) -> list[str]:
    usable = []
    for name in names:
        with suppress(RuleError):
            usable.append(load_engine(name).name)
    return usable


def _verdict(
    f: Primitive[..., Any], choice: Choice, engine: str, mode: Mode, given: bool
) -> Verdict:
    winner, higher = getattr(choice, mode), getattr(choice, f"array_{mode}")
    others = []
    for rule in f.rules:
        if rule is winner:
            continue
        if reason := exclusion(f, rule, engine):
            pass
        elif not any(rule is eligible for eligible in choice.eligible):
            reason = "its when= is false here" if given else "its when= needs arguments to decide"
        elif rule is choice.differences:
            reason = "they serve whatever the rules lack" + ", and second order" * (higher is None)
        elif rule is higher:
            reason = "serves the higher orders, since the host rule serves the first"
        else:
            reason = _defeat(rule, winner, mode)
        others.append((rule, reason))
    return Verdict(engine, mode, winner, _outcome(f, winner, mode), tuple(others))


def _outcome(f: Primitive[..., Any], winner: Rule | None, mode: Mode) -> str:
    if winner is not None and winner.refuses(mode):
        return f"an error, since nothing is derived from the {winner!r}"
    if winner is not None and winner.kind == "differences":
        return f"by {winner!r}"
    if winner is not None:
        return f"{'written in' if mode in winner.modes else 'derived from'} the {winner!r}"
    if not f.differentiable:
        return "no rule; its outputs are constants (differentiable=False)"
    if f.host:
        return "no rule; an error, since no engine can differentiate host code"
    return "no rule; the engine differentiates its array code"


def _defeat(rule: Rule, winner: Rule | None, mode: Mode) -> str:
    if winner is None or (rule.host and mode not in rule.modes):
        return "a host rule gives only the mode that it is written in"
    reasons = (
        "differences come last",
        "nothing is derived from a surrogate",
        "less specific: the winner names this engine",
        "less specific: the winner has a when=",
        "this mode would be derived from it, and is written in the winner",
        "the host rule serves first order",
    )
    contests = zip(reasons, rule.rank(mode), winner.rank(mode))
    return next((why for why, ours, its in contests if ours != its), "the winner was defined later")


def _inner_rules(
    f: Primitive[..., Any], args: Any, kwargs: Any, names: list[str]
) -> tuple[str, ...]:
    engines = (each for each in map(load_engine, names) if not isinstance(each, DelegatingEngine))
    if (engine := next(engines, None)) is None:  # Its arrays have no values to run on.
        return ()
    call, xs = engine.bind(f, args, kwargs)
    varied = [engine.is_inexact(x) and index < call.plan.positional for index, x in enumerate(xs)]
    if not any(varied):
        return ()
    with record() as ran:
        engine.vjp(lambda values: call.value(place(values, varied, xs)), pick(xs, varied))
    return tuple(dict.fromkeys(map(repr, ran)))
