"""Integrating through a list of times, and leaving a trail from which any step can be replayed.

The trail keeps the state of step k in the slot numbered by the sum of the octal digits of k. So at
step 0o352 the slots hold steps 0, 0o100 to 0o300, 0o310 to 0o350, 0o351 and 0o352. That is 7 states
for each digit, and going back to the start replays each step once for each digit but the last.
"""

import functools
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import known, row, with_row
from ._stepping import Control, Slope, Walk, attempt, begin

_RADIX = 8


class Trail(NamedTuple):
    times: Array
    """After each step. To replay from them gives the same steps, however it is compiled."""
    arrivals: Array
    """For each output, the number of steps before it."""
    slots: Array
    slopes: Array
    """At each output."""


def _digits(capacity: int) -> int:
    return len(f"{capacity:o}")


def _powers(trail_times: Array) -> Array:
    exponents = interop.namespace(trail_times).arange(
        _digits(trail_times.shape[0]), device=device(trail_times)
    )
    return _RADIX**exponents


def slot_of(steps: Array, times: Array) -> Array:
    return interop.namespace(times).sum(steps // _powers(times) % _RADIX)


def checkpoint_before(steps: Array, times: Array) -> Array:
    """The latest step before `steps` that the slots hold, when they hold `steps`."""
    xp, powers = interop.namespace(times), _powers(times)
    return xp.maximum(steps - xp.max(xp.where(steps % powers == 0, powers, 0)), 0)


def span_of(ts: Array) -> Array:
    xp = interop.namespace(ts)
    return xp.max(ts) - xp.min(ts)


class _Progress(NamedTuple):
    walk: Walk
    output: Array
    steps: Array
    ys: Array
    trail: Trail | None


def integrate(
    f: Slope, y0: Array, ts: Array, control: Control, limit: int, *, leave_trail: bool = False
) -> tuple[Array, Trail | None, Array]:
    """The state at each of `ts`, the trail, and whether `limit` attempts reached the end."""
    xp, count = interop.namespace(y0), ts.shape[0]

    def turn(s: _Progress) -> _Progress:
        end = row(ts, s.output)
        walk, taken = attempt(f, s.walk, end, control)
        steps, trail = xp.where(taken, s.steps + 1, s.steps), s.trail
        # Each row is written at every attempt, and so holds the right value after the last one.
        write = functools.partial(with_row, owned=bool(known(s.walk.attempts)))
        if trail is not None:
            trail = Trail(
                write(trail.times, steps, walk.t),
                write(trail.arrivals, s.output, steps),
                write(trail.slots, slot_of(steps, trail.times), walk.y),
                write(trail.slopes, s.output, walk.slope),
            )
        output = xp.where(taken & (walk.t == end), s.output + 1, s.output)
        return _Progress(walk, output, steps, write(s.ys, s.output, walk.y), trail)

    def copies(x: Array, rows: int) -> Array:
        return x * xp.ones((rows,) + (1,) * x.ndim, dtype=x.dtype, device=device(x))

    walk, trail = begin(f, y0, ts[0], control.span), None
    if leave_trail:
        slots = copies(y0, (_RADIX - 1) * _digits(limit + 1) + 1)
        arrivals = 0 * xp.arange(count, device=device(ts))
        trail = Trail(copies(ts[0], limit + 1), arrivals, slots, copies(walk.slope, count))
    sound = xp.all(xp.isfinite(ts)) & xp.all(xp.isfinite((y0 + walk.slope)[: control.essential]))
    state = interop.while_loop(
        lambda s: sound & (s.output < count) & (s.walk.size > 0) & (s.walk.attempts < limit),
        turn,
        _Progress(walk, 1, 0, copies(y0, count), trail),
    )
    return state.ys, state.trail, xp.asarray(state.output == count)
