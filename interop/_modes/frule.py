"""Running an frule."""

from __future__ import annotations

import functools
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
    if not has_indices:
        return run(trees)
    # A rule may take the integers for numbers, and so for a tangent that should have been zero.
    # It is linear, so what they add is what it gives when the floats do not move.
    xp = backend.xp
    _, offsets = run(_tangent_trees(call, rule, backend, xs, [None] * len(tangents))[0])
    offsets = [None if x is None else xp.where(xp.isfinite(x), x, 0) for x in offsets]
    scale = _far_above(backend, offsets)

    def times(x: Array, factor: Array) -> Array:
        return x if x is None or factor is None else x * backend.cast(factor, x.dtype)

    scaled = [times(tangent, scale) for tangent in tangents]
    ys, dys = run(_tangent_trees(call, rule, backend, xs, scaled)[0])
    dys = [dy if dy is None or offset is None else dy - offset for dy, offset in zip(dys, offsets)]
    return ys, [times(dy, None if scale is None else 1 / scale) for dy in dys]


def _far_above(backend: Backend, offsets: list[Array]) -> Array:
    """A power of two, at least 1, by which tangents stand clear of the rounding of `offsets`."""
    xp = backend.xp
    sizes = [xp.max(xp.abs(x)) for x in offsets if x is not None and 0 not in x.shape]
    if not sizes:
        return None
    size = functools.reduce(xp.maximum, sizes)
    return 2.0 ** xp.ceil(xp.log2(xp.maximum(size / float(xp.finfo(size.dtype).eps) ** 0.5, 1.0)))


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
