"""Running an rrule, and its pullback on the state that the rule left."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import output_arrays
from interop._format.precedence import Rule
from interop._modes.entries import as_cotangent, filled, per_operand
from interop._modes.indices import with_indices, without_floats
from interop._modes.pullback import Pullback
from interop._state.residuals import Lifted, lift
from interop._state.sharing import shared_within
from interop._state.snapshot import snapshot_of
from interop._values.layout import Layout
from interop._values.tangents import describe


def run(call: Call, rule: Rule, backend: Backend, xs: list[Array]) -> tuple[Any, Any]:
    """The rule's value and its closure."""
    leading = [_needs(call, rule, backend, xs)] if rule.needs else ()
    result = run_users_code(call, backend, call.run, rule.run, xs, *leading)
    if not (type(result) is tuple and len(result) == 2 and callable(result[1])):
        raise RuleError(
            f"the {rule!r} of {call.name} returned {_describe_pair(result)}: "
            "return (y, pullback), where pullback is a function of dy"
        )
    return result


def linearized(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], result: tuple[Any, Any]
) -> tuple[list[Array], Any, Pullback]:
    """The outputs, residual and pullback for the `result` of a run. The residual is its closure."""
    shared = snapshot_of(shared_within(result, xs), rule.module)
    y, closure = result
    ys = output_arrays(call, backend, y, xs)
    if len(ys) > 1 and not rule.lazy and not all(map(backend.is_inexact, ys)):
        assert call.output is not None
        outputs = without_floats(backend, call.output, ys)
        closure = functools.partial(_given_indices, closure, outputs)
    return ys, closure, _ClosurePullback(call, rule, backend, xs, ys, shared)


def _needs(call: Call, rule: Rule, backend: Backend, xs: list[Array]) -> tuple[Any, ...]:
    needs = rule.needs if isinstance(rule.needs, tuple) else tuple(map(backend.is_inexact, xs))
    layout = call.plan.layout
    if layout is None:
        return needs[: call.plan.positional]
    unneeded = Layout(layout.structure, [False] * len(layout.leaves), layout.places)
    return unneeded.build(needs)  # type: ignore[no-any-return]


def _describe_pair(result: Any) -> str:
    if type(result) is tuple and len(result) == 2:
        return f"({', '.join(map(describe, result))})"
    return describe(result)


def _given_indices(closure: Callable[[Any], Any], outputs: Any, dy: Any) -> Any:
    if type(outputs) in (tuple, list):  # Several outputs, and not one sparse matrix.
        return closure(type(outputs)(map(with_indices, dy, outputs)))
    return closure(with_indices(dy, outputs))


class _ClosurePullback(Pullback):
    rule: Rule

    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        if self.shared is None or not (edits := self.shared.edits()):
            return run_users_code(self.call, self.backend, self._run, residual, cotangents, needs)

        def run(closure: Any) -> list[Array]:
            return run_users_code(self.call, self.backend, self._run, closure, cotangents, needs)

        results, has_lost_writes = self.shared.run_restored(run, residual, edits)
        if has_lost_writes and (own := self.lift(residual, lambda value: False)):
            # Its second call may write to the arrays that the first returned.
            results = [x if x is None else self.backend.copy(x) for x in results]
            # The caller's objects get what plain code would write to them. They may not fit.
            with contextlib.suppress(Exception):
                run(own.restore([]))
        return results

    def _run(self, closure: Any, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        call, rule, backend = self.call, self.rule, self.backend
        assert call.output is not None
        dy = call.output.build_tangent(
            filled(backend, cotangents, self.outputs, rule.lazy), rule.lazy
        )
        entries = per_operand(call, rule, closure(dy), needs)
        for index, like in enumerate(self.inputs):
            if needs[index]:
                entries[index] = as_cotangent(call, rule, backend, index, entries[index], like)
        return entries

    def lift(self, residual: Any, takes: Callable[[Any], bool]) -> Lifted | None:
        return lift(residual, self.shared, takes)
