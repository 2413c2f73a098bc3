"""Both modes of a call, from whichever rule was chosen, on flat lists of arrays.

A zero tangent is None here. `linearize` and `push` are what adapters call; the functions of the
same names with `_on` run one rule on one array library.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from interop import _partials, _written
from interop._arrays import NUMPY, PROBE, Arrays, Like
from interop._errors import NoDerivativeError, RuleError, UnsupportedError
from interop._host import jobs
from interop._record import RuleRun, records
from interop._repeating import agree, agree_roughly, only_if
from interop._rules import exclusion
from interop._spec import Array
from interop._state import clock
from interop._state.residuals import Lifted, lift, lift_list
from interop._state.sharing import shared_within
from interop._state.snapshot import Snapshot, snapshot_of

if TYPE_CHECKING:
    from interop._call import Call
    from interop._engine import Engine, Flat
    from interop._rules import Mode, Rule

being_transposed: ContextVar[tuple[Any, ...]] = ContextVar("interop.transposing", default=())
"""The primitives whose frules are being transposed. Work that is put off takes this along."""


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

    __slots__ = ("call", "inputs", "on", "outputs", "rule", "shared")

    def __init__(
        self, call: Call, rule: Rule | None, on: Arrays, xs: list[Array], ys: list[Array]
    ) -> None:
        self.call, self.rule, self.on = call, rule, on
        self.inputs, self.outputs = list(map(on.like, xs)), list(map(on.like, ys))
        self.shared: Snapshot | None = None
        """What the backward half reads that other code can edit."""

    def __call__(self, residual: Any, cts: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        """The cotangents of the operands in `needs`, from the cotangents `cts` of the outputs."""
        call, rule, on = self.call, self.rule, self.on
        if call.keywords is not None:
            _refuse_keywords(call, needs)
        if rule is not None and rule.host and on is call.engine:
            job = jobs.PullJob(call, rule, tuple(needs), tuple(present(cts)))
            return place(call.engine.run_host(job, [*residual, *pick(cts, job.given)]), needs)
        if rule is None or rule.kind == "frule":
            return self._transposed(residual[: len(needs)], residual[len(needs) :], cts, needs)
        if rule.kind == "partials":
            return call.within(on, _partials.pull, self, residual, cts, needs)
        if self.shared is None or not (edits := self.shared.edits()):
            return call.within(on, _written.pull, self, residual, cts, needs)
        with self.shared.restored(residual, edits) as old:
            return call.within(on, _written.pull, self, old, cts, needs)

    def _transposed(
        self, xs: list[Array], first: list[Array], cts: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        """With no rule for reverse mode, the code runs again: an frule, or else the function."""
        call, rule, engine = self.call, self.rule, self.call.engine
        again: list[Array] = []

        def value(xs: list[Array]) -> list[Array]:
            ys = call.value(xs)
            again[:] = map(engine.stop_gradient, ys)
            return ys

        def tangents(ts: list[Array]) -> list[Array]:
            ys, dys = push_on(call, rule, engine, xs, ts)  # type: ignore[arg-type]
            again[:] = map(engine.stop_gradient, ys)
            return dys

        if rule is None:
            _require_array_code(call, "reverse")
            results = pull_back(engine, value, xs, cts, needs)
        else:
            with transposing(call):
                results = _transpose(engine, tangents, self.inputs, needs, cts)
        return of_the_same_value(call, xs, first, again, results)

    def lift(self, residual: Any, takes: Callable[[Any], bool]) -> Lifted | None:
        """The residual without the arrays that `takes` accepts; None if some may be hidden."""
        if type(residual) is list:
            return lift_list(residual, takes)
        return lift(residual, self.shared, takes)

    def by_running_again(self, xs: list[Array], ys: list[Array]) -> tuple[Any, Pullback]:
        """A residual of arrays alone, and a pullback for it that runs the rule again."""
        return (None, xs, list(map(self.on.copy, ys))), _Rerun(self, xs, ys)


class _Rerun(Pullback):
    """Runs the rule again just before its pullback, and requires the same outputs.

    The residual is the first run's own, or None if that can never serve; the operands; and the
    first run's outputs.
    """

    __slots__ = ("first", "runs")

    def __init__(self, first: Pullback, xs: list[Array], ys: list[Array]) -> None:
        super().__init__(first.call, first.rule, first.on, xs, ys)
        self.first, self.runs = first, clock.runs

    def lift(self, residual: Any, takes: Callable[[Any], bool]) -> Lifted | None:
        return lift((None, *residual[1:]), None, takes)

    def __call__(self, residual: Any, cts: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        own, xs, first = residual
        if own is not None and self.runs == clock.runs:
            return self.first(own, cts, needs)
        call, snapshot = self.call, self.call.snapshot

        def pull(ys: list[Array], residual: Any, pullback: Pullback) -> list[Array]:
            flag = agree(self.on, first, ys, call.primitive.accuracy or 0.0)
            only_if(self.on, flag, [], call.not_repeated)  # Before a pullback of the wrong shape.
            return only_if(self.on, flag, pullback(residual, cts, needs), call.not_repeated)

        if snapshot is None or not snapshot.edits():
            return pull(*_forward_half(call, self.rule, self.on, xs))
        # Compiled code may point into the objects that the rule writes, so those must be the
        # caller's own. Only what the rule does not write is put back.
        before = Snapshot(snapshot.values, snapshot.homes)
        ran = _forward_half(call.watching(None), self.rule, self.on, xs)
        if not (edits := snapshot.edits() - before.changes()):
            return pull(*ran)
        with call.as_it_was(edits) as old:
            return pull(*_forward_half(old, self.rule, self.on, xs))


def of_the_same_value(
    call: Call, xs: list[Array], first: list[Array], again: list[Array], results: list[Array]
) -> list[Array]:
    """`results`, if the rule that gave them has `again` the outputs that other code gave first."""
    engine, stop = call.engine, call.engine.stop_gradient
    first, again, xs = ([stop(x) for x in arrays] for arrays in (first, again, xs))
    flag = agree_roughly(engine, first, again, call.primitive.accuracy or 0.0, xs)
    return only_if(engine, flag, results, call.not_repeated)


def linearize(call: Call, xs: list[Array]) -> tuple[list[Array], Any, Pullback]:
    """The forward half of reverse mode: the outputs, a residual, and the pullback that takes it."""
    rule, engine = call.choice.reverse, call.engine
    if records.get():
        note(call, rule, "reverse")
    if rule is None or not rule.host:
        return linearize_on(call, rule, engine, xs)
    *ys, token = engine.run_host(jobs.LinearizeJob(call, rule), xs)
    return ys, [*xs, token, *map(engine.copy, ys)], Pullback(call, rule, engine, xs, ys)


def linearize_on(
    call: Call, rule: Rule | None, on: Arrays, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    ys, residual, pullback = _forward_half(call, rule, on, xs)
    shared = pullback.shared
    if shared is None or rule is None or rule.kind == "frule":
        return ys, residual, pullback
    # No snapshot shows the memory of a compiled object, which anything may change at any time. That
    # of a compiled function can only change when some host code runs.
    if not (shared.has_opaque_object or (shared.has_unread_code and on is NUMPY)):
        return ys, residual, pullback
    (_, _, first), rerun = pullback.by_running_again(xs, ys)
    rerun.call = call if call.snapshot else call.watching(call.state())
    return ys, (None if shared.has_opaque_object else residual, xs, first), rerun


def _forward_half(
    call: Call, rule: Rule | None, on: Arrays, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    residual: Any
    if rule is not None and rule.kind == "rrule":
        result = call.within(on, _written.run_rrule, call, rule, xs)
        shared = snapshot_of(shared_within(result, xs), rule.module)
        ys = call.outputs(on, result[0], xs)
        residual = result[1]
        if len(ys) > 1 and not rule.lazy and not all(map(on.is_inexact, ys)):
            outputs = _written.without_floats(on, call.output, ys)  # type: ignore[arg-type]
            residual = functools.partial(_written.given_indices, residual, outputs)
    else:
        ys = _value_on(call, on, xs)
        # Partials use the outputs. Otherwise only a check does, and the caller may edit them.
        residual = [*xs, *(ys if rule and rule.kind == "partials" else map(on.copy, ys))]
        shared = call.state(rule and rule.run)
        if call.snapshot is None and shared is not None and shared.can_change:
            call = call.watching(shared)
    pullback = Pullback(call, rule, on, xs, ys)
    pullback.shared = shared
    return ys, residual, pullback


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
    ys, residual, pullback = _forward_half(call, rule, on, xs)
    return ys, transpose_pullback(pullback, residual, ts)


def transpose_pullback(pullback: Pullback, residual: Any, ts: list[Array]) -> list[Array]:
    """Forward mode from a pullback, which is only right if that is linear."""
    call, engine, needs = pullback.call, pullback.call.engine, present(ts)
    is_linear: list[Any] = []

    def pull(cts: list[Array]) -> list[Array]:
        results = pullback(residual, cts, needs)
        # Scaling by -2 is exact, and shows clipping, a constant term and a test of the sign.
        scaled = pullback(residual, [ct if ct is None else -2 * ct for ct in cts], needs)
        expected, found = (
            [x if x is None else engine.stop_gradient(x) for x in xs] for xs in (results, scaled)
        )
        expected = [x if x is None else -2 * x for x in expected]
        is_linear[:] = [agree(engine, expected, found, call.primitive.accuracy or 0.0)]
        return results

    def refusal() -> RuleError:
        return UnsupportedError(
            f"the pullback of the {pullback.rule!r} of {call.name} is not linear in dy, so forward "
            f"mode cannot be derived from it. Write @{call.name}.frule too."
        )

    inexact = [engine.kind(like[1]) in "fc" for like in pullback.outputs]
    dys = _transpose(engine, pull, pullback.outputs, inexact, ts)
    return only_if(engine, is_linear[0], dys, refusal) if is_linear else dys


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
    if being_transposed.get().count(call.primitive) >= 8:
        raise RuleError(
            f"the frule of {call.name} applies {call.name} to a tangent, so reverse mode cannot be "
            f"derived from it: write @{call.name}.rrule too, as array code"
        )
    mark = being_transposed.set((*being_transposed.get(), call.primitive))
    try:
        yield
    finally:
        being_transposed.reset(mark)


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
