"""Both modes of an elementwise function, from its partial derivatives.

With `p[k][i]` the derivative of output k in operand i, `dy[k] = sum_i p[k][i] dx[i]`, and the
adjoint is `dx[i] = sum_k conj(p[k][i]) dy[k]`. A term with an absent tangent is left out, not
multiplied by zero, so an infinite partial there does no harm.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import as_array
from interop._format.precedence import Rule
from interop._modes.entries import as_cotangent, as_tangent, no_derivative, per_operand
from interop._modes.pullback import Pullback
from interop._values.layout import SINGLE
from interop._values.masks import present
from interop._values.tangents import ZeroTangent, absent_from, as_meant, describe, is_missing
from interop._values.trees import Structure, children_like, leaf_count


def value(call: Call, backend: Backend, xs: list[Array]) -> list[Array]:
    """The outputs, for a rule that does not compute them."""
    if backend is call.engine:
        return call.engine.apply(call, xs)
    return call.engine.value_on_host(call, xs)


class PartialsPullback(Pullback):
    """The residual is the operands and the outputs."""

    rule: Rule

    def pull(
        self, residual: Any, cotangents: Sequence[Array], needs: Sequence[bool]
    ) -> list[Array]:
        call, rule, backend = self.call, self.rule, self.backend
        xs, ys = residual[: len(needs)], residual[len(needs) :]
        sums: list[Array] = [None] * len(xs)

        def add_terms() -> None:
            for k, i, partial in _entries(call, rule, backend, xs, ys, present(cotangents), needs):
                sums[i] = _plus(sums[i], cotangents[k] * backend.conj(partial))

        run_users_code(call, backend, add_terms)
        for i, like in enumerate(self.inputs):
            if sums[i] is not None:
                sums[i] = as_cotangent(call, rule, backend, i, sums[i], like)
        return sums


def push(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    ys = value(call, backend, xs)
    inexact = list(map(backend.is_inexact, ys))
    sums: list[Array] = [None] * len(ys)

    def add_terms() -> None:
        for k, i, partial in _entries(call, rule, backend, xs, ys, inexact, present(tangents)):
            sums[k] = _plus(sums[k], partial * tangents[i])

    run_users_code(call, backend, add_terms)
    for k, y in enumerate(ys):
        if sums[k] is not None:
            sums[k] = as_tangent(call, rule, backend, k, sums[k], backend.like(y))
    return ys, sums


def _plus(total: Array, term: Array) -> Array:
    return term if total is None else total + term


def _entries(
    call: Call,
    rule: Rule,
    backend: Backend,
    xs: list[Array],
    ys: list[Array],
    outputs: Sequence[bool],
    operands: Sequence[bool],
) -> Iterator[tuple[int, int, Array]]:
    """Each nonzero partial of the given outputs in the given operands, after its two indices."""
    assert call.output is not None
    table = call.run(rule.run, xs, call.output.build(ys))
    if call.output is SINGLE:
        rows = [table]
    else:
        every = _rows(call, rule, call.output.structure, table)
        rows = [every[place] for place in call.output.places]
    for k, row in enumerate(rows):
        if not outputs[k]:
            continue
        for i, entry in enumerate(per_operand(call, rule, row, operands)):
            if operands[i] and entry is not ZeroTangent:
                yield k, i, _checked(call, rule, backend, i, entry, xs[i], ys[k])


def _rows(call: Call, rule: Rule, structure: Structure, table: Any) -> list[Any]:
    """What `table` holds for each leaf of the output."""
    if structure is None:
        return [table]
    node, children, _ = structure
    table = as_meant(table)
    if table is ZeroTangent:
        return [table] * leaf_count(structure)
    rows = children_like(node, len(children), table, absent_from(table))
    if rows is None:
        raise RuleError(
            f"the {rule!r} of {call.name} gave {describe(table)}: "
            f"give a row of partials for each of its {len(children)} outputs"
        )
    return [leaf for child, row in zip(children, rows) for leaf in _rows(call, rule, child, row)]


def _checked(
    call: Call, rule: Rule, backend: Backend, index: int, entry: Any, x: Array, y: Array
) -> Array:
    if is_missing(entry):
        raise no_derivative(call, rule, index, entry)
    if backend.kind(x.dtype) == "c" and backend.kind(y.dtype) != "c":
        raise RuleError(
            f"{call.name} has a real output for the complex argument '{call.plan.label(index)}', "
            "so it is not holomorphic and has no partials: write an rrule or an frule for that case"
        )
    partial = (
        entry
        if type(entry) in backend.array_types
        else as_array(call, backend, entry, [backend.like(y)])
    )
    if partial is None or not (_fits(partial.shape, y.shape) and _fits(x.shape, y.shape)):
        raise RuleError(
            f"for argument '{call.plan.label(index)}' of shape {tuple(x.shape)}, the {rule!r} of "
            f"{call.name} gave {describe(entry)}. Both must broadcast to the output's shape "
            f"{tuple(y.shape)}; a function that is not elementwise needs an rrule or an frule."
        )
    return partial


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    if shape == target:
        return True
    sizes = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(a == 1 or a == b for a, b in sizes)
