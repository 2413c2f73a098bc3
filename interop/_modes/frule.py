"""Running an frule."""

from __future__ import annotations

import operator
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import output_arrays
from interop._format.precedence import Rule
from interop._modes.entries import as_tangent, filled, no_derivative, per_output
from interop._modes.indices import with_indices, without_floats
from interop._values.masks import present
from interop._values.tangents import describe, is_missing


def push(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    def run(trees: tuple[Any, ...]) -> tuple[list[Array], list[Array]]:
        return run_users_code(call, backend, _run_frule, call, rule, backend, xs, trees, tangents)

    trees, has_indices = _tangent_trees(call, rule, backend, xs, tangents)
    ys, dys = run(trees)
    if not has_indices:
        return ys, dys
    # A rule may take the integers for numbers, and so for a tangent that should have been zero.
    # It is linear, so what they add is what it gives when the floats do not move.
    _, offsets = run(_tangent_trees(call, rule, backend, xs, [None] * len(tangents))[0])
    for index, offset in enumerate(offsets):
        if dys[index] is not None and offset is not None:
            dys[index] = dys[index] - backend.xp.where(backend.xp.isfinite(offset), offset, 0)
    return ys, dys


def _tangent_trees(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], tangents: list[Array]
) -> tuple[tuple[Any, ...], bool]:
    """An frule's first argument, and whether it holds integers of the primals."""
    layout, likes = call.plan.layout, list(map(backend.like, xs))
    dense = filled(backend, tangents[: call.plan.positional], likes, rule.lazy)
    if layout is None:
        return tuple(dense), False
    trees = layout.build_tangent(dense, rule.lazy)
    if rule.lazy or all(map(backend.is_inexact, xs)):
        return trees, False
    usable = tuple(map(with_indices, trees, without_floats(backend, layout, xs)))
    return usable, any(map(operator.is_not, usable, trees))


def _run_frule(
    call: Call, rule: Rule, backend: Backend, xs: list[Array], trees: Any, tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    result = call.run(rule.run, xs, trees)
    if type(result) is not tuple or len(result) != 2:
        raise RuleError(f"the {rule!r} of {call.name} returned {describe(result)}: return (y, dy)")
    ys = output_arrays(call, backend, result[0], xs)
    inexact = [backend.is_inexact(y) for y in ys]
    dys: list[Array] = [None] * len(ys)
    for index, entry in enumerate(per_output(call, rule, result[1], inexact)):
        if inexact[index]:
            if is_missing(entry):
                raise no_derivative(call, rule, present(tangents).index(True), entry)
            dys[index] = as_tangent(call, rule, backend, index, entry, backend.like(ys[index]))
    return ys, dys
