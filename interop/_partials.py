"""Both modes of an elementwise function, from its partial derivatives.

With `p[k][i]` the derivative of output k in operand i, `dy[k] = sum_i p[k][i] dx[i]`, and the
adjoint is `dx[i] = sum_k conj(p[k][i]) dy[k]`. A term with an absent tangent is left out, not
multiplied by zero, so an infinite partial there does no harm.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from interop._arrays import Arrays
from interop._errors import RuleError
from interop._layout import SINGLE
from interop._spec import Array
from interop._tangents import ZeroTangent, describe, is_missing, unthunk
from interop._trees import Structure, children_like, leaf_count
from interop._written import cotangent, no_derivative, per_operand, tangent

if TYPE_CHECKING:
    from interop._call import Call
    from interop._modes import Pullback
    from interop._rules import Rule


def pull(
    pullback: Pullback, residual: Any, cts: Sequence[Array], needs: Sequence[bool]
) -> list[Array]:
    call, rule, on = pullback.call, pullback.rule, pullback.on
    assert rule is not None
    xs, ys = residual[: len(needs)], residual[len(needs) :]
    terms: list[list[Array]] = [[] for _ in xs]
    for k, i, partial in _entries(call, rule, on, xs, ys, [ct is not None for ct in cts], needs):
        terms[i].append(cts[k] * on.conj(partial))
    return [
        cotangent(call, rule, on, i, reduce(operator.add, row), pullback.inputs[i]) if row else None
        for i, row in enumerate(terms)
    ]


def push(
    call: Call, rule: Rule, on: Arrays, xs: list[Array], ys: list[Array], ts: list[Array]
) -> list[Array]:
    terms: list[list[Array]] = [[] for _ in ys]
    outputs, operands = [on.is_inexact(y) for y in ys], [t is not None for t in ts]
    for k, i, partial in _entries(call, rule, on, xs, ys, outputs, operands):
        terms[k].append(partial * ts[i])
    return [
        tangent(call, rule, on, k, reduce(operator.add, row), on.like(ys[k])) if row else None
        for k, row in enumerate(terms)
    ]


def _entries(
    call: Call,
    rule: Rule,
    on: Arrays,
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
                yield k, i, _checked(call, rule, on, i, entry, xs[i], ys[k])


def _rows(call: Call, rule: Rule, structure: Structure, table: Any) -> list[Any]:
    """What `table` holds for each leaf of the output."""
    if structure is None:
        return [table]
    node, children, _ = structure
    table = unthunk(table)
    if table is ZeroTangent:
        return [table] * leaf_count(structure)
    rows = children_like(node, len(children), table, ZeroTangent)
    if rows is None:
        raise RuleError(
            f"the {rule!r} of {call.name} gave {describe(table)}: "
            f"give a row of partials for each of its {len(children)} outputs"
        )
    return [leaf for child, row in zip(children, rows) for leaf in _rows(call, rule, child, row)]


def _checked(
    call: Call, rule: Rule, on: Arrays, index: int, entry: Any, x: Array, y: Array
) -> Array:
    if is_missing(entry):
        raise no_derivative(call, rule, index, entry)
    if on.kind(x.dtype) == "c" and on.kind(y.dtype) != "c":
        raise RuleError(
            f"{call.name} has a real output for the complex argument '{call.label(index)}', so it "
            "is not holomorphic and has no partials: write an rrule or an frule for that case"
        )
    partial = entry if type(entry) in on.array_types else call.as_array(on, entry, [on.like(y)])
    if partial is None or not (_fits(partial.shape, y.shape) and _fits(x.shape, y.shape)):
        raise RuleError(
            f"for argument '{call.label(index)}' of shape {tuple(x.shape)}, the {rule!r} of "
            f"{call.name} gave {describe(entry)}. Both must broadcast to the output's shape "
            f"{tuple(y.shape)}; a function that is not elementwise needs an rrule or an frule."
        )
    return partial


def _fits(shape: Sequence[int], target: Sequence[int]) -> bool:
    if shape == target:
        return True
    sizes = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(a == 1 or a == b for a, b in sizes)
