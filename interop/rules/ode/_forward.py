"""Integrating through a list of times, and leaving a trail from which any step can be replayed.

The trail keeps the state of step k in the slot numbered by the sum of the digits of k. So in octal,
at step 0o352 the slots hold steps 0, 0o100 to 0o300, 0o310 to 0o350, 0o351 and 0o352. Going back to
the start replays each step about once for each digit, so a small state gets a larger radix.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import eager_count, require, require_repeated, row, with_row
from ._calling import FIELD, is_same_slope
from ._clock import blurred, require_sharp
from ._stepping import Path, Walk, attempt, begin, is_alive, until_flawless
from ._tolerance import Control, Scales, Slope, is_flawed, magnitudes, require_little_drift

_RADICES = 256, 32, 8
_ROOM = 2**15
"""The numbers that slots may hold beyond those of the least radix: about as many as the times."""


class Trail(NamedTuple):
    times: Array
    """After each step. To replay from them gives the same steps, however it is compiled."""
    arrivals: Array
    """For each output, the number of steps before it."""
    slots: Array
    slopes: Array
    """At each output."""
    sizes: Array
    """Of each element, over the whole solution."""


def _digits(capacity: int, radix: int) -> int:
    return -(-capacity.bit_length() // (radix.bit_length() - 1))


def _slot_count(capacity: int, radix: int) -> int:
    return (radix - 1) * _digits(capacity, radix) + 1


def _radix(capacity: int, size: int) -> int:
    return next((r for r in _RADICES if _slot_count(capacity, r) * size <= _ROOM), _RADICES[-1])


def _powers(trail: Trail) -> tuple[Array, int]:
    xp, capacity = interop.namespace(trail.times), trail.times.shape[0]
    radix = _radix(capacity, trail.slots.shape[1])
    return radix ** xp.arange(_digits(capacity, radix), device=device(trail.times)), radix


def slot_of(steps: Array, trail: Trail) -> Array:
    powers, radix = _powers(trail)
    return interop.namespace(powers).sum(steps // powers % radix)


def checkpoint_before(steps: Array, trail: Trail) -> Array:
    """The latest step before `steps` that the slots hold, when they hold `steps`."""
    xp, (powers, _) = interop.namespace(steps), _powers(trail)
    return xp.maximum(steps - xp.max(xp.where(steps % powers == 0, powers, 0)), 0)


def span_of(ts: Array) -> Array:
    xp = interop.namespace(ts)
    return xp.max(ts) - xp.min(ts)


class Search(NamedTuple):
    """A fold over the attempts: `found = step(found, path, taken, sizes)`."""

    found: Any
    step: Callable[[Any, Path, Array, Array], Any]


class Solution(NamedTuple):
    ys: Array
    trail: Trail | None
    found: Any


class _Progress(NamedTuple):
    walk: Walk
    output: Array
    steps: Array
    solution: Solution
    blur: Array
    repeated: Array


def integrate(
    f: Slope,
    y0: Array,
    ts: Array,
    control: Control,
    limit: int,
    what: str,
    *,
    leave_trail: bool = False,
    search: Search | None = None,
) -> Solution:
    """The state at each of `ts`, within `limit` attempts. A failure's message calls it `what`."""
    xp, count = interop.namespace(y0), ts.shape[0]

    def is_repeated(walk: Walk) -> Array:
        return is_same_slope(f(walk.y, walk.t), f(walk.y, walk.t), control)

    def turn(s: _Progress, control: Control) -> _Progress:
        end, attempts = row(ts, s.output), eager_count(s.walk.attempts)
        walk, taken, path = attempt(f, s.walk, end, control)
        steps, (ys, trail, found) = xp.where(taken, s.steps + 1, s.steps), s.solution
        # Each row is written at every attempt, and so holds the right value after the last one.
        write = functools.partial(with_row, owned=bool(attempts))
        if trail is not None:
            trail = trail._replace(
                times=write(trail.times, steps, walk.t),
                arrivals=write(trail.arrivals, s.output, steps),
                slots=write(trail.slots, slot_of(steps, trail), walk.y),
                slopes=write(trail.slopes, s.output, walk.slope),
            )
        if search is not None and interop.concrete(taken) is not False:
            found = search.step(found, path, taken, magnitudes(walk.scales, control))
        blur = blurred(s.blur, lambda t: f(walk.y, t), s.walk.t, walk.t, control)
        # A random field would use up every attempt before the test at the end.
        repeated = is_repeated(walk) if attempts and attempts.bit_count() == 1 else s.repeated
        output = xp.where(taken & (walk.t == end), s.output + 1, s.output)
        solution = Solution(write(ys, s.output, walk.y), trail, found)
        return _Progress(walk, output, steps, solution, blur, repeated)

    def copies(x: Array, rows: int) -> Array:
        return x * xp.ones((rows,) + (1,) * x.ndim, dtype=x.dtype, device=device(x))

    def goes_on(s: _Progress) -> Array:
        return sound & s.repeated & (s.output < count) & is_alive(s.walk, limit)

    walk, trail = begin(f, y0, ts[0], control), None
    if leave_trail:
        slots = copies(y0, _slot_count(limit + 1, _radix(limit + 1, y0.shape[0])))
        arrivals = 0 * xp.arange(count, device=device(ts))
        trail = Trail(copies(ts[0], limit + 1), arrivals, slots, copies(walk.slope, count), y0)
    sound = xp.all(xp.isfinite(ts)) & xp.all(xp.isfinite((y0 + walk.slope)[: control.essential]))
    start = Solution(copies(y0, count), trail, None if search is None else search.found)
    state = _Progress(walk, 1, 0, start, xp.zeros_like(y0), xp.asarray(True, device=device(y0)))
    state = until_flawless(goes_on, turn, state, control)

    (ys, trail, found), scales = state.solution, state.walk.scales
    ys = require_repeated(state.repeated & is_repeated(state.walk), ys, FIELD)
    ys = require_followed(xp.asarray(state.output == count), state.blur, scales, control, ys, what)
    if trail is not None:
        trail = trail._replace(sizes=magnitudes(scales, control))
    return Solution(ys, trail, found)


def require_followed(
    finished: Array, blur: Array, scales: Scales, control: Control, x: Array, what: str
) -> Array:
    message = (
        f"odeint did not converge: {what} could not be followed to the end. Check that it stays "
        "finite. If the span is long, raise max_steps, rtol or atol. If the system is stiff, use "
        "an implicit solver such as diffrax's, through interop.foreign: see docs/examples/stiff.py."
    )
    x = require_little_drift(scales, require(finished & ~is_flawed(scales), x, message))
    return require_sharp(blur, scales, control, x)
