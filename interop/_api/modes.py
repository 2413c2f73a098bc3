"""Both modes of a call, as adapters ask for them: by a host job, or by array code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from interop._api.engine import Engine
from interop._base.errors import UnsupportedError
from interop._base.spec import Array
from interop._call.call import Call
from interop._format.precedence import Mode, exclusion
from interop._format.record import note
from interop._host.jobs import LinearizeJob, PullJob, PushJob
from interop._modes.forward import push_on
from interop._modes.pullback import Pullback, refuse_keywords
from interop._modes.reverse import linearize_on
from interop._modes.transposing import push_forward
from interop._values.masks import pick, place, present


def linearize(
    call: Call, xs: list[Array], needs: Sequence[bool] | None = None
) -> tuple[list[Array], Any, Pullback]:
    """The forward half of reverse mode: the outputs, a residual, and the pullback that takes it.

    `needs` has the operands whose cotangents may be asked for, which by default are all.
    """
    rule, engine = call.choice.reverse, call.engine
    note(call.primitive, rule, engine.name, "reverse")
    if rule is not None and rule.needs:
        rule = rule.needing(needs)
    if rule is None and call.primitive.host:
        ys = engine.apply(call, xs)
        return ys, [], _NoPullback(call, rule, engine, xs, ys)
    if rule is None or not rule.host:
        return linearize_on(call, rule, engine, xs)
    *ys, token = cast(Engine, engine).run_host(LinearizeJob(call, rule), xs)
    return ys, [*xs, token, *map(engine.copy, ys)], _HostPullback(call, rule, engine, xs, ys)


class _HostPullback(Pullback):
    """The residual is the operands, a token and the outputs."""

    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        assert self.rule is not None
        job = PullJob(self.call, self.rule, tuple(needs), tuple(present(cotangents)))
        arrays = [*residual, *pick(cotangents, job.given)]
        return place(cast(Engine, self.backend).run_host(job, arrays), needs)


class _NoPullback(Pullback):
    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        raise _no_rule(self.call, "reverse")


def push(
    call: Call, xs: list[Array], tangents: list[Array], serves: Mode = "forward"
) -> tuple[list[Array], list[Array]]:
    """Forward mode: the outputs and their tangents, which an engine may go on to transpose."""
    rule, engine = call.choice.forward, cast(Engine, call.engine)
    given = present(tangents)
    refuse_keywords(call, given)
    note(call.primitive, rule, engine.name, serves)
    if rule is None and call.primitive.host:
        raise _no_rule(call, "forward")
    if rule is None:
        return push_forward(engine, call.value, xs, tangents)
    if not rule.host or rule.surrogate:
        return push_on(call, rule, engine, xs, tangents)
    results = engine.run_host(PushJob(call, rule, tuple(given)), [*xs, *pick(tangents, given)])
    assert call.output is not None
    ys = results[: len(call.output.places)]
    return ys, place(results[len(ys) :], [engine.is_inexact(y) for y in ys])


def _no_rule(call: Call, mode: Mode) -> UnsupportedError:
    kind = "rrule" if mode == "reverse" else "frule"
    rules, engine = call.primitive.rules, call.engine.name
    excluded = {why for rule in rules if (why := exclusion(call.primitive, rule, engine))}
    excluded |= {"its when= is false" for r in rules if r.when and r not in call.choice.eligible}
    others = "it has no rule" + "".join(f" (one is out: {why})" for why in sorted(excluded))
    return UnsupportedError(
        f"{call.name} is host code, which {engine} cannot differentiate, and {others} for {mode} "
        f"mode. Write @{call.name}.{kind}, or an array rule (host=False), which gives both modes. "
        f"Or call {call.name}.finite_differences(). Until then, another function's rule that calls "
        "it has no second order."
    )
