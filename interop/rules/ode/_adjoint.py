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

from .._solving import eager_count, repeats, require_repeated, row, with_row
from ._calling import FIELD
from ._clock import blurred
from ._forward import Trail, checkpoint_before, require_followed, slot_of
from ._stepping import (
    Walk,
    attempt,
    begin,
    dense_coefficients,
    interpolate,
    is_alive,
    restarted,
    step,
    until_flawless,
)
from ._tolerance import Control, Slope

Pull = Callable[[Array, Array, Array], Array]
"""From `y`, `t` and `a`, the vector of `f_y^T a` followed by `f_params^T a`."""


class _Retreat(NamedTuple):
    walk: Walk
    steps: Array
    output: Array
    slots: Array
    y: Array
    """The state after `steps`, where the replay of the next step back has to end."""
    repeated: Array
    blur: Array


def integrate_adjoint(
    f: Slope, pull: Pull, trail: Trail, dys: Array, zero: Array, control: Control, limit: int
) -> Array:
    """`a` followed by `g` at the first time. `zero` is like them."""
    xp, size = interop.namespace(dys), dys.shape[1]
    # Compiled another way a replay rounds another way, and at a jump it may then err another way.
    drift = (control.eps**0.5 + 32 * control.rtol) * trail.sizes

    def jump(cotangent: Array) -> Array:
        return xp.concat([xp.astype(cotangent, zero.dtype), zero[size:]])

    def turn(s: _Retreat, control: Control) -> _Retreat:
        start, end = row(trail.times, xp.maximum(s.steps - 1, 0)), row(trail.times, s.steps)
        y, following, coefficients, slots = _replay(f, trail, s.slots, s.steps, dys[0])
        repeated = repeats(s.y, following, drift)

        def slope(both: Array, t: Array) -> Array:
            return -pull(interpolate(y, coefficients, end - start, t - start), t, both[:size])

        at_output = row(trail.arrivals, s.output) == s.steps
        walk = s.walk._replace(t=end)
        # Elsewhere the last slope of the walk still holds.
        if interop.concrete(at_output) is not False:
            both = walk.y + jump(xp.where(at_output, row(dys, s.output), 0))
            walk = restarted(walk, both, slope(both, end))
        walk = interop.while_loop(
            lambda walk: repeated & is_alive(walk, limit) & (walk.t != start),
            lambda walk: attempt(slope, walk, start, control)[0],
            walk,
        )
        blur = blurred(s.blur, lambda t: pull(y, t, walk.y[:size]), start, end, control)
        output = xp.where(at_output, s.output - 1, s.output)
        return _Retreat(walk, s.steps - 1, output, slots, y, repeated, blur)

    def goes_on(s: _Retreat) -> Array:
        return sound & s.repeated & is_alive(s.walk, limit) & (s.steps > 0)

    sound, steps = xp.all(xp.isfinite(dys)), trail.arrivals[-1]
    walk = begin(lambda y, t: y, zero, trail.times[0], control)
    slots = trail.slots + 0  # A copy: replaying writes to it, and the pullback may be called again.
    last = row(slots, slot_of(steps, trail))
    state = _Retreat(walk, steps, dys.shape[0] - 1, slots, last, xp.ones_like(sound), zero)
    state = until_flawless(goes_on, turn, state, control)

    both = require_repeated(state.repeated, state.walk.y + jump(dys[0]), FIELD)
    finished = is_alive(state.walk, limit)
    return require_followed(finished, state.blur, state.walk.scales, control, both, "the adjoint")


def _replay(
    f: Slope, trail: Trail, slots: Array, steps: Array, like: Array
) -> tuple[Array, Array, list[Array], Array]:
    """The two ends and the interpolant of the step that ends at `steps`, and the updated slots."""
    times, zeros = trail.times, interop.namespace(like).zeros_like(like)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        index, slots, _, y, slopes = state
        start, is_later = row(times, index), bool(eager_count(index - first))
        slope = slopes[-1] if is_later else f(y, start)
        following, slopes = step(f, y, slope, start, row(times, index + 1))
        slots = with_row(slots, slot_of(index, trail), y, owned=is_later)
        return index + 1, slots, y, following, slopes

    first = checkpoint_before(steps, trail)
    state = (first, slots, zeros, row(slots, slot_of(first, trail)), [zeros] * 7)
    _, slots, y, following, slopes = interop.while_loop(lambda s: s[0] < steps, advance, state)
    return y, following, dense_coefficients(slopes), slots
