"""The adjoint equation, integrated backward along the forward solution.

With `a` the cotangent of the state and `g` that of the parameters, `a' = -f_y^T a` and
`g' = -f_params^T a`. The state is never integrated backward, where decay turns into growth: each
forward step is replayed and interpolated. Within it the adjoint chooses steps of its own, since a
state at rest allows steps that are far too long for its derivative.
"""

from collections.abc import Callable
from typing import NamedTuple

import interop
from interop import Array

from .._solving import known, row, with_row
from .._values import truth
from ._forward import Trail, checkpoint_before, slot_of
from ._stepping import Control, Slope, Walk, attempt, begin, dense_coefficients, interpolate, step

Pull = Callable[[Array, Array, Array], Array]
"""From `y`, `t` and `a`, the vector of `f_y^T a` followed by `f_params^T a`."""


class _Retreat(NamedTuple):
    walk: Walk
    steps: Array
    output: Array
    slots: Array


def integrate_adjoint(
    f: Slope, pull: Pull, trail: Trail, dys: Array, zero: Array, control: Control, limit: int
) -> tuple[Array, Array]:
    """`a` followed by `g` at the first time, and whether it was reached. `zero` is like them."""
    xp, size = interop.namespace(dys), dys.shape[1]

    def jump(cotangent: Array) -> Array:
        return xp.concat([xp.astype(cotangent, zero.dtype), zero[size:]])

    def is_alive(walk: Walk) -> Array:
        return (walk.size > 0) & (walk.attempts < limit)

    def turn(s: _Retreat) -> _Retreat:
        start, end = row(trail.times, xp.maximum(s.steps - 1, 0)), row(trail.times, s.steps)
        y, coefficients, slots = _replay(f, trail.times, s.slots, s.steps, dys[0])

        def slope(both: Array, t: Array) -> Array:
            return -pull(interpolate(y, coefficients, end - start, t - start), t, both[:size])

        at_output = row(trail.arrivals, s.output) == s.steps
        walk = s.walk._replace(t=end)
        if truth(at_output) is not False:  # Elsewhere the last slope of the walk still holds.
            both = walk.y + jump(xp.where(at_output, row(dys, s.output), 0))
            walk = walk._replace(y=both, slope=slope(both, end))
        walk = interop.while_loop(
            lambda walk: is_alive(walk) & (walk.t != start),
            lambda walk: attempt(slope, walk, start, control)[0],
            walk,
        )
        return _Retreat(walk, s.steps - 1, xp.where(at_output, s.output - 1, s.output), slots)

    walk = begin(lambda y, t: y, zero, trail.times[0], control.span)
    # A copy, since replaying writes to it and the pullback may be called again.
    state = _Retreat(walk, trail.arrivals[-1], dys.shape[0] - 1, trail.slots + 0)
    sound = xp.all(xp.isfinite(dys))
    state = interop.while_loop(lambda s: sound & is_alive(s.walk) & (s.steps > 0), turn, state)
    return state.walk.y + jump(dys[0]), is_alive(state.walk)


def _replay(
    f: Slope, times: Array, slots: Array, steps: Array, like: Array
) -> tuple[Array, list[Array], Array]:
    """The start and the interpolant of the step that ends at `steps`, and the updated slots."""
    zeros = interop.namespace(like).zeros_like(like)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        index, slots, _, y, slopes = state
        start, is_later = row(times, index), bool(known(index - first))
        slope = slopes[-1] if is_later else f(y, start)
        following, slopes = step(f, y, slope, start, row(times, index + 1))
        slots = with_row(slots, slot_of(index, times), y, owned=is_later)
        return index + 1, slots, y, following, slopes

    first = checkpoint_before(steps, times)
    state = (first, slots, zeros, row(slots, slot_of(first, times)), [zeros] * 7)
    _, slots, y, _, slopes = interop.while_loop(lambda s: s[0] < steps, advance, state)
    return y, dense_coefficients(slopes), slots
