"""Both modes of a call, from whichever rule was chosen, on flat lists of arrays.

A zero tangent is None here. `linearize` and `push` are what adapters call; the functions of the
same names with `_on` run one rule on one array library.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from interop import _partials, _written
from interop._arrays import PROBE, Arrays, Like
from interop._errors import NoDerivativeError, RuleError, UnsupportedError
from interop._host import jobs
from interop._layout import SINGLE
from interop._record import RuleRun, records
from interop._rules import exclusion
from interop._spec import Array

if TYPE_CHECKING:
    from interop._call import Call
    from interop._engine import Engine, Flat
    from interop._rules import Mode, Rule

_transposing: ContextVar[tuple[Any, ...]] = ContextVar("interop.transposing", default=())


def pick(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    return [value for value, keep in zip(values, mask) if keep]


def place(values: Sequence[Any], mask: Sequence[bool], rest: Sequence[Any] = ()) -> list[Any]:
    """The inverse of `pick`: `values` where `mask` holds, and `rest` (or None) elsewhere."""
    source = iter(values)
    return [next(source) if keep else rest[i] if rest else None for i, keep in enumerate(mask)]


def present(values: Sequence[Any]) -> list[bool]:
    return [value is not None for value in values]


class Pullback:
    """The backward half of a rule. The arrays that it needs are apart from it, in a residual,
    so that an engine can store them its own way."""

    __slots__ = ("call", "inputs", "on", "outputs", "rule")

    def __init__(
        self, call: Call, rule: Rule | None, on: Arrays, xs: list[Array], ys: list[Array]
    ) -> None:
        self.call, self.rule, self.on = call, rule, on
        self.inputs, self.outputs = list(map(on.like, xs)), list(map(on.like, ys))

    def __call__(self, residual: Any, cts: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        """The cotangents of the operands in `needs`, from the cotangents `cts` of the outputs."""
        call, rule, on = self.call, self.rule, self.on
        if call.keywords is not None:
            _refuse_keywords(call, needs)
        if rule is None:
            _require_array_code(call, "reverse")
            return pull_back(call.engine, call.value, residual, cts, needs)
        if rule.host and on is call.engine:
            token, *xs = residual
            job = jobs.PullJob(call, rule, tuple(needs), tuple(present(cts)))
            return place(call.engine.run_host(job, [*xs, token, *pick(cts, job.given)]), needs)
        if rule.kind == "rrule":
            dy = cts[0]
            if dy is None or call.output is not SINGLE:
                dy = _written.output_cotangent(self, cts)
            return _written.pull(call, rule, on, residual, dy, self.inputs, needs)
        if rule.kind == "partials":
            return call.within(on, _partials.pull, self, residual, cts, needs)
        with transposing(call):
            return _transpose(
                call.engine,
                lambda ts: push_on(call, rule, on, residual, ts)[1],
                self.inputs,
                needs,
                cts,
            )


def linearize(call: Call, xs: list[Array]) -> tuple[list[Array], Any, Pullback]:
    """The forward half of reverse mode: the outputs, a residual, and the pullback that takes it."""
    rule, engine = call.choice.reverse, call.engine
    if records.get():
        note(call, rule, "reverse")
    if rule is None or not rule.host:
        return linearize_on(call, rule, engine, xs)
    *ys, token = engine.run_host(jobs.LinearizeJob(call, rule), xs)
    return ys, [token, *xs], Pullback(call, rule, engine, xs, ys)


def linearize_on(
    call: Call, rule: Rule | None, on: Arrays, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    residual: Any
    if rule is None or rule.kind == "frule":
        ys, residual = call.engine.apply(call, xs), xs
    elif rule.kind == "rrule":
        y, residual = _written.run_rrule(call, rule, on, xs)
        ys = call.outputs(on, y, xs)
    else:
        ys = _value_on(call, on, xs)
        residual = xs, list(ys)  # The caller may replace the items of its own list.
    return ys, residual, Pullback(call, rule, on, xs, ys)


def push(
    call: Call, xs: list[Array], ts: list[Array], serves: Mode = "forward"
) -> tuple[list[Array], list[Array]]:
    """Forward mode: the outputs and their tangents, which an engine may go on to transpose."""
    rule, engine = call.choice.forward, call.engine
    given = present(ts)
    if call.keywords is not None:
        _refuse_keywords(call, given)
    note(call, rule, serves)
    if rule is None:
        _require_array_code(call, "forward")
        return push_forward(engine, call.value, xs, ts)
    if not rule.host:
        return push_on(call, rule, engine, xs, ts)
    results = engine.run_host(jobs.PushJob(call, rule, tuple(given)), [*xs, *pick(ts, given)])
    assert call.output is not None
    ys = results[: len(call.output.places)]
    return ys, place(results[len(ys) :], [engine.is_inexact(y) for y in ys])


def push_on(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ts: list[Array]
) -> tuple[list[Array], list[Array]]:
    if rule.kind == "frule":
        return call.within(on, _written.run_frule, call, rule, on, xs, ts)
    if rule.kind == "partials":
        ys = _value_on(call, on, xs)
        return ys, call.within(on, _partials.push, call, rule, on, xs, ys, ts)
    ys, residual, pullback = linearize_on(call, rule, on, xs)
    inexact = [on.is_inexact(y) for y in ys]
    return ys, _transpose(
        call.engine, lambda cts: pullback(residual, cts, present(ts)), pullback.outputs, inexact, ts
    )


def _value_on(call: Call, on: Arrays, xs: list[Array]) -> list[Array]:
    return call.engine.apply(call, xs) if on is call.engine else jobs.host_value(call, xs)


def push_forward(
    engine: Engine, fn: Flat, xs: Sequence[Array], ts: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The engine's own forward mode through `fn`, whose results may be None, along `ts`."""
    given = present(ts)
    live: list[bool] = []

    def restricted(values: list[Array]) -> list[Array]:
        results = fn(place(values, given, xs))
        live[:] = present(results)
        return pick(results, live)

    ys, dys = engine.jvp(restricted, pick(xs, given), pick(ts, given))
    return place(ys, live), place(dys, live)


def pull_back(
    engine: Engine, fn: Flat, xs: Sequence[Array], cts: Sequence[Array], needs: Sequence[bool]
) -> list[Array]:
    """The engine's own reverse mode through `fn`, whose results may be None, for `needs`."""
    live: list[bool] = []

    def restricted(values: list[Array]) -> list[Array]:
        results = fn(place(values, needs, xs))
        live[:] = [y is not None and ct is not None for y, ct in zip(results, cts)]
        return pick(results, live)

    if not any(needs):
        return [None] * len(needs)
    _, pullback = engine.vjp(restricted, pick(xs, needs))
    return place(pullback(pick(cts, live)), needs) if any(live) else [None] * len(needs)


def _transpose(
    engine: Engine, linear: Flat, domain: list[Like], needs: Sequence[bool], cts: Sequence[Array]
) -> list[Array]:
    """The adjoint of a linear map, applied to `cts`: its pullback, which is the same anywhere."""
    probes = [engine.full(like, PROBE) if need else None for like, need in zip(domain, needs)]
    return pull_back(engine, linear, probes, cts, needs)


@contextmanager
def transposing(call: Call) -> Iterator[None]:
    """Stop the endless regress of transposing an frule that needs its own transpose."""
    # A few levels are legitimate: each order of differentiation may pass through the rule again.
    if _transposing.get().count(call.primitive) >= 8:
        raise RuleError(
            f"the frule of {call.name} applies {call.name} to a tangent, so reverse mode cannot be "
            f"derived from it: write @{call.name}.rrule too"
        )
    mark = _transposing.set((*_transposing.get(), call.primitive))
    try:
        yield
    finally:
        _transposing.reset(mark)


def note(call: Call, rule: Rule | None, mode: Mode) -> None:
    """Tell `record` that a rule runs."""
    for ran in records.get():
        if rule is not None:
            ran.append(RuleRun(call.primitive, rule, call.engine.name, mode))


def _refuse_keywords(call: Call, tracked: Sequence[bool]) -> None:
    for index in range(call.count, len(tracked)):
        if tracked[index]:
            why = "keyword-only arguments are static, so make it a positional parameter"
            raise NoDerivativeError(call.name, call.label(index), why)


def _require_array_code(call: Call, mode: Mode) -> None:
    if call.primitive.host:
        kind = "rrule" if mode == "reverse" else "frule"
        rules, engine = call.primitive.rules, call.engine.name
        excluded = {why for rule in rules if (why := exclusion(call.primitive, rule, engine))}
        excluded |= {
            "its when= is false" for r in rules if r.when and r not in call.choice.eligible
        }
        others = "it has no rule" + "".join(f" (one is out: {why})" for why in sorted(excluded))
        raise UnsupportedError(
            f"{call.name} is host code, which {call.engine.name} cannot differentiate, and "
            f"{others} for {mode} mode. Write @{call.name}.{kind}, or an array rule (host=False), "
            "which gives both modes. Until then, another function's rule that calls it has no "
            "second order."
        )
