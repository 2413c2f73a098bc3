"""One step of Dormand and Prince's method of order 5, and the choice of its size."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from scipy.integrate import RK45

import interop
from interop import Array
from interop.tree import flatten, unflatten

from .._solving import largest
from ._tolerance import (
    Control,
    Scales,
    Slope,
    Trial,
    after_step,
    error_ratios,
    finite,
    first_scales,
    is_flawed,
    is_gentle,
    with_drift,
    with_flaws,
)

# As Python's floats, which leave the precision of an array as it is.
_A, _B, _C, _ERROR = (getattr(RK45, name).tolist() for name in "ABCE")
_DENSE = RK45.P.T.tolist()
_THIRD_DIFFERENCE = [-25 / 6, 0, 200 / 21, -25 / 2, 0, 0, 50 / 7]
"""Divided, over the stages at 0, 3/10, 4/5 and 1."""
_TELLING = 1 / 64
"""An error below this part of the tolerance says little about a longer step."""
_CAUTIOUS = 1.5
"""With this growth a step is half of the time before it, and its stages a quarter of that apart."""


class Walk(NamedTuple):
    t: Array
    y: Array
    slope: Array
    size: Array
    """Of the next step to try; zero when no step is small enough."""
    scales: Scales
    attempts: Array
    tested: Array
    """The longest step whose error showed the scale on which the field varies."""


def begin(f: Slope, y: Array, t: Array, control: Control) -> Walk:
    size = interop.namespace(y).where(control.span > 0, control.fine_step, 1)
    return Walk(t, y, f(y, t), size, first_scales(y), 0, 0 * size)


def restarted(walk: Walk, y: Array, slope: Array) -> Walk:
    """`walk`, after a jump of its state to `y`."""
    xp, scales = interop.namespace(y), walk.scales
    kept = xp.clip(finite(xp.abs(walk.y / y)), max=1)
    drift, flaw = (xp.where(xp.isinf(x), x, kept * x) for x in (scales.drift, scales.flaw))
    peak = xp.maximum(scales.peak, first_scales(y).peak)
    scales = scales._replace(peak=peak, drift=drift, flaw=flaw)
    return walk._replace(y=y, slope=slope, scales=scales)


def is_alive(walk: Walk, limit: int) -> Array:
    return (walk.size > 0) & (walk.attempts < limit) & ~is_flawed(walk.scales)


class _Walking(Protocol):
    @property
    def walk(self) -> Walk: ...


_State = TypeVar("_State", bound=_Walking)


def until_flawless(
    goes_on: Callable[[_State], Array],
    turn: Callable[[_State, Control], _State],
    start: _State,
    control: Control,
) -> _State:
    """A loop from `start`, begun again with no allowance for rising if its walk ends in a flaw."""

    def run(state: tuple[Array, _State]) -> tuple[Array, _State]:
        current = control._replace(follows_rise=state[0] > 0)
        return state[0] + 1, interop.while_loop(goes_on, lambda s: turn(s, current), start)

    def is_due(state: tuple[Array, _State]) -> Array:
        return (state[0] == 0) | ((state[0] == 1) & is_flawed(state[1].walk.scales))

    return interop.while_loop(is_due, run, (0, start))[1]


def _combination(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, [w * k for w, k in zip(weights, slopes) if w])


def _error_rate(slopes: Sequence[Array], third: Array, control: Control) -> Array:
    """The method's own estimate can cancel to nothing at a jump early in the step.

    So a third difference stands behind it, where that exceeds the first as it does at a jump. It is
    an order lower, and is scaled to allow about the error that the estimate allows at other jumps.
    """
    xp = interop.namespace(slopes[0])
    third = xp.where(third > xp.abs(slopes[-1] - slopes[0]), third * (control.rtol**0.2 / 640), 0)
    return xp.maximum(xp.abs(_combination(_ERROR, slopes)), third)


def step(f: Slope, y: Array, slope: Array, start: Array, end: Array) -> tuple[Array, list[Array]]:
    """The state at `end`, and the slopes of the stages, of which the last is the one there."""
    h, slopes = end - start, [slope]
    scale = interop.namespace(y).astype(h, y.dtype)
    for weights, fraction in zip(_A[1:], _C[1:]):
        slopes.append(f(y + scale * _combination(weights, slopes), start + fraction * h))
    y = y + scale * _combination(_B, slopes)
    return y, [*slopes, f(y, end)]


def dense_coefficients(slopes: Sequence[Array]) -> list[Array]:
    return [_combination(weights, slopes) for weights in _DENSE]


def interpolate(y: Array, coefficients: Sequence[Array], h: Array, elapsed: Array) -> Array:
    """The state at a time `elapsed` into a step of size `h` from `y`, to order 4."""
    xp = interop.namespace(y)
    fraction = xp.astype(elapsed / xp.where(h == 0, 1, h), y.dtype)
    rate = functools.reduce(lambda total, c: total * fraction + c, reversed(coefficients))
    return y + xp.astype(elapsed, y.dtype) * rate


class Path(NamedTuple):
    """A step by `h` from `y` at `t`, with the slopes of its stages."""

    t: Array
    h: Array
    y: Array
    slopes: list[Array]


def attempt(f: Slope, walk: Walk, end: Array, control: Control) -> tuple[Walk, Array, Path]:
    """Try one step towards `end`, not past it. Also gives whether it was taken, and its path."""
    xp = interop.namespace(walk.y)
    # Near t = 0 time has no coarsest grain, but a state that is still zero has no scale either.
    reach = xp.abs(walk.t) + xp.where(xp.any(walk.y != 0), 0, control.span)
    grain = 4 * xp.finfo(walk.t.dtype).eps * reach
    size, remaining = xp.maximum(walk.size, grain), end - walk.t
    is_last = xp.abs(remaining) <= size
    length = xp.minimum(size, xp.abs(remaining) / 2)  # That leaves no sliver for the last step.
    t = xp.where(is_last, end, walk.t + xp.sign(remaining) * length)
    y, slopes = step(f, walk.y, walk.slope, walk.t, t)

    path = Path(walk.t, t - walk.t, walk.y, slopes)
    h = xp.abs(path.h)
    bend = xp.abs(_combination(_THIRD_DIFFERENCE, slopes))
    error = xp.astype(h, y.dtype) * _error_rate(slopes, bend, control)
    pace = xp.maximum(xp.abs(slopes[0]), xp.abs(slopes[-1]))
    is_finite = xp.all(xp.isfinite((y + error)[: control.essential]))
    trial = Trial(walk.t, path.h, walk.y, y, walk.slope, error, bend, pace, walk.attempts)
    ratios, scales = error_ratios(f, trial, walk.scales, control)
    ratio = xp.where(is_finite, largest(ratios), xp.inf)
    # At a jump in the slope no step may be accurate, so the smallest one has to do.
    smallest = h <= 2 * grain
    taken = ratio <= 1
    if interop.concrete(smallest) is not False:
        taken = taken | (
            smallest & is_finite & xp.all((ratios <= 1) | is_gentle(trial, scales, control))
        )

    following = h * xp.astype(xp.clip(0.9 * ratio**-0.2, 0.2, 10), h.dtype)
    # Where the field rests, long steps would pass over whatever ends the rest.
    is_test = ratio > _TELLING
    following = xp.where(
        is_test, following, xp.minimum(following, xp.maximum(_CAUTIOUS * h, walk.tested))
    )
    tested = xp.where(taken & is_test, xp.maximum(walk.tested, h), walk.tested)
    following = xp.where(taken & is_last, xp.maximum(following, size), following)
    following = xp.where(smallest & ~taken, 0, following)
    stayed = Walk(walk.t, walk.y, walk.slope, following, scales, walk.attempts + 1, tested)
    if (is_taken := interop.concrete(taken)) is False:
        return stayed, taken, path
    if control.atol is None and not control.follows_decay:
        scales = with_drift(f, trial, slopes[-1], scales, control)
    if control.atol is None:
        scales = with_flaws(f, trial, slopes[-1], scales, control)
    scales = after_step(scales, y, slopes[-1], h, control)
    moved = Walk(t, y, slopes[-1], following, scales, stayed.attempts, tested)
    return moved if is_taken else _chosen(taken, moved, stayed), taken, path


def _chosen(taken: Array, moved: Walk, stayed: Walk) -> Walk:
    xp, (leaves, structure) = interop.namespace(taken), flatten(moved)
    pairs = zip(leaves, flatten(stayed)[0])
    chosen: Walk = unflatten(structure, [xp.where(taken, new, old) for new, old in pairs])
    return chosen
