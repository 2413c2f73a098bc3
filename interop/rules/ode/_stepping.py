"""One step of Dormand and Prince's method of order 5, and the choice of its size."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scipy.integrate import RK45

import interop
from interop import Array

from .._solving import largest

Slope = Callable[[Array, Array], Array]
"""`dy/dt` from `y` and `t`."""

# As Python's floats, which leave the precision of an array as it is.
_A, _B, _C, _ERROR = (getattr(RK45, name).tolist() for name in "ABCE")
_DENSE = RK45.P.T.tolist()

_FINE_STEPS = 256


class Control(NamedTuple):
    """What decides whether a step is accurate enough."""

    rtol: float
    atol: float | None
    eps: float
    span: Array
    essential: int
    """How many leading elements must stay finite. The rest do not feed back into the equation."""


class Walk(NamedTuple):
    t: Array
    y: Array
    slope: Array
    size: Array
    """Of the next step to try; zero when no step is small enough."""
    peak: Array
    attempts: Array


def begin(f: Slope, y: Array, t: Array, span: Array) -> Walk:
    size = interop.namespace(y).where(span > 0, span / _FINE_STEPS, 1)
    return Walk(t, y, f(y, t), size, largest(y), 0)


def _combination(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, [w * k for w, k in zip(weights, slopes) if w])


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


def attempt(f: Slope, walk: Walk, end: Array, control: Control) -> tuple[Walk, Array]:
    """Try one step towards `end`, and not past it. Also says whether the step was taken."""
    xp = interop.namespace(walk.y)
    peak = xp.maximum(walk.peak, largest(_finite(walk.y)))
    # Near t = 0 time has no coarsest grain, but a state that is still zero has no scale either.
    reach = xp.abs(walk.t) + xp.where(peak > 0, 0, control.span)
    grain = 4 * xp.finfo(walk.t.dtype).eps * reach
    size, remaining = xp.maximum(walk.size, grain), end - walk.t
    is_last = xp.abs(remaining) <= size
    t = xp.where(is_last, end, walk.t + xp.sign(remaining) * size)
    y, slopes = step(f, walk.y, walk.slope, walk.t, t)

    h = xp.abs(t - walk.t)
    error = xp.astype(h, y.dtype) * _combination(_ERROR, slopes)
    finite = xp.all(xp.isfinite((y + error)[: control.essential]))
    ratio = xp.where(finite, _error_ratio(error, walk.y, y, peak, h, control), xp.inf)
    # At a jump in the slope no step may be accurate, but the smallest one changes little.
    # At a pole it changes much.
    smallest = h <= 2 * grain
    gentle = (peak == 0) | (largest(_finite(y - walk.y)) <= control.eps**0.5 * peak)
    taken = (ratio <= 1) | (smallest & gentle & finite)

    following = h * xp.astype(xp.clip(0.9 * ratio**-0.2, 0.2, 10), h.dtype)
    following = xp.where(taken & is_last, xp.maximum(following, size), following)
    following = xp.where(smallest & ~taken, 0, following)
    t, y, slope = (xp.where(taken, new, old) for new, old in zip((t, y, slopes[-1]), walk))
    return Walk(t, y, slope, following, peak, walk.attempts + 1), taken


def _finite(x: Array) -> Array:
    xp = interop.namespace(x)
    return xp.where(xp.isfinite(x), x, 0)


def _error_ratio(
    error: Array, before: Array, after: Array, peak: Array, h: Array, control: Control
) -> Array:
    """The error of a step over what is allowed, in the root mean square."""
    xp = interop.namespace(error)
    error, sizes = _finite(error), _finite(xp.maximum(xp.abs(before), xp.abs(after)))

    def ratio(atol: Array) -> Array:
        scaled = error / (control.rtol * sizes + (atol + xp.finfo(error.dtype).smallest_normal))
        return xp.sqrt(xp.sum(scaled * scaled) / max(error.shape[0], 1))

    if control.atol is not None:
        return ratio(control.atol)
    # An element far below the peak may have decayed there, and deserves relative accuracy. Or it
    # may be rounding noise, which no step can resolve. So it may ask for fine steps, but no more.
    coarseness = xp.astype(_FINE_STEPS * h / xp.where(h > 0, control.span, 1), error.dtype)
    return xp.minimum(ratio(0), xp.maximum(ratio(control.eps * peak), coarseness**5))
