"""Reverse mode from any kind of rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.outputs import require_inexact_output
from interop._call.repeating import if_repeated, if_same_value
from interop._format.precedence import Rule
from interop._modes import own_value, partials
from interop._modes.pullback import Pullback
from interop._modes.transposing import pull_back, transpose, transposing
from interop._state.origins import is_stateless
from interop._state.snapshot import Snapshot


def linearize_on(
    call: Call, rule: Rule | None, backend: Backend, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    """The outputs, a residual, and a pullback that is right whenever it runs."""
    ys, residual, pullback = _run_once(call, rule, backend, xs)
    require_inexact_output(call, rule, backend, ys)
    shared = pullback.shared
    if shared is None or not shared.may_hide_state:
        return ys, residual, pullback
    # The library's solvers test their callers' functions, and by more than the outputs.
    if rule is not None and is_stateless(rule.module) and not shared.has_opaque_object:
        return ys, residual, pullback
    residual, rerun = by_running_again(pullback, xs, ys)
    rerun.call = call if call.snapshot else call.watching(call.state())
    return ys, residual, rerun


def _run_once(
    call: Call, rule: Rule | None, backend: Backend, xs: list[Array]
) -> tuple[list[Array], Any, Pullback]:
    if rule is not None and rule.kind == "rrule":
        return own_value.linearize(call, rule, backend, xs)
    # The other kinds give the value now, and run when the cotangents are known.
    ys = partials.value(call, backend, xs)
    state = call.state(rule.run if rule else None)
    if call.snapshot is None and state is not None and state.can_change:
        call = call.watching(state)
    if rule is not None and rule.kind == "partials":
        return ys, [*xs, *ys], partials.PartialsPullback(call, rule, backend, xs, ys, state)
    return ys, [*xs, *map(backend.copy, ys)], _Transposed(call, rule, backend, xs, ys)


class _Transposed(Pullback):
    """With no rule for reverse mode, code runs again: an frule, or else the function.

    The residual is the operands, and the outputs that it must give again.
    """

    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        call, rule, engine = self.call, self.rule, self.call.engine
        xs, first = residual[: len(needs)], residual[len(needs) :]
        again: list[Array] = []

        def value(xs: list[Array]) -> list[Array]:
            ys = call.value(xs)
            again[:] = map(engine.stop_gradient, ys)
            return ys

        def pushed(tangents: list[Array]) -> list[Array]:
            assert rule is not None
            ys, dys = own_value.push(call, rule, engine, xs, tangents)
            again[:] = map(engine.stop_gradient, ys)
            return dys

        if rule is None:
            results = pull_back(engine, value, xs, cotangents, needs)
        else:
            with transposing(call):
                results = transpose(engine, pushed, self.inputs, needs, cotangents)
        return if_same_value(call, xs, first, again, results, by_function=True)


def by_running_again(pullback: Pullback, xs: list[Array], ys: list[Array]) -> tuple[Any, Pullback]:
    """In place of a residual that cannot be kept: one of arrays alone, and a pullback for it."""
    rerun = _Rerun(pullback.call, pullback.rule, pullback.backend, xs, ys)
    return [*xs, *map(pullback.backend.copy, ys)], rerun


class _Rerun(Pullback):
    """Runs the rule again just before its pullback, and requires the same outputs.

    The residual is the operands, and the first run's outputs.
    """

    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        xs, first = residual[: len(needs)], residual[len(needs) :]
        call, rule, backend, snapshot = self.call, self.rule, self.backend, self.call.snapshot

        def checked(ys: list[Array], residual: Any, pullback: Pullback) -> list[Array]:
            given = if_repeated(call, backend, first, ys, cotangents)
            return pullback(residual, given, needs)

        if snapshot is None or not snapshot.edits():
            return checked(*_run_once(call, rule, backend, xs))
        # Compiled code may point into the objects that the rule writes, so those must be the
        # caller's own. Only what the rule does not write is put back.
        before = Snapshot(snapshot.values, snapshot.homes)
        ran = _run_once(call.watching(None), rule, backend, xs)
        if not (edits := snapshot.edits() - before.changes()):
            return checked(*ran)
        return call.as_it_was(edits, lambda old: checked(*_run_once(old, rule, backend, xs)))
