"""What is lost by rounding times that are far from zero."""

from collections.abc import Callable

import interop
from interop import Array

from .._callbacks import is_inexact
from .._solving import require, require_whole
from ._tolerance import Control, Scales, finite, magnitudes


def blurred(
    blur: Array, f: Callable[[Array], Array], start: Array, end: Array, control: Control
) -> Array:
    """`blur`, with the error that rounding the time makes in one more step's integral of `f`.

    That is about one tick of the clock times the change of `f` in a tick, with either sign. Where a
    step has many ticks, it is too little to measure.
    """
    xp = interop.namespace(blur)
    h, tick = xp.abs(end - start), control.eps * xp.abs(end)

    def measured(t: Array) -> Array:
        reach = xp.clip(h / 2, tick, 4 * tick)  # It spans the shortest step, which has any jump.
        change = xp.abs(finite(f(t + reach) - f(t - reach)))
        return xp.hypot(blur, finite(xp.astype(tick * tick / (2 * reach), blur.dtype) * change))

    is_fine = (h == 0) | (tick <= control.eps**0.5 * h)
    return interop.with_fallback(blur, is_fine, measured, (start + end) / 2)


def require_sharp(blur: Array, scales: Scales, control: Control, x: Array) -> Array:
    xp = interop.namespace(blur)
    allowed = max(control.eps**0.5, control.rtol) * magnitudes(scales, control)
    message = (
        f"odeint: argument 'ts' is too far from zero for a state of dtype {blur.dtype}, in which "
        "'f' is given its time. Measure time from ts[0], or use a float64 state."
    )
    sharp = xp.all(blur <= allowed + (control.atol or 0))
    return require(sharp, x, message, interop.RuleError)


def require_apart(ts: Array, x: Array, *, listed: bool) -> Array:
    """Times may have been rounded on the way in, and then the intervals are not the caller's.

    Python's floats, which are `listed`, take the precision of the state. An engine's own array
    may be exact, and gets more latitude.
    """
    xp, ts = interop.namespace(ts), interop.stop_gradient(ts)
    if ts.dtype == xp.float64 or ts.shape[0] == 1:
        return x
    if not is_inexact(ts):
        later, dtype = xp.where(ts == ts[0], 0, ts), xp.asarray(0.0).dtype  # Zero is never rounded.
        first, later = xp.astype(ts[0], dtype), xp.astype(later, dtype)
        return require_whole(first, later, x, "odeint: the times in 'ts'")
    eps, elapsed = xp.finfo(ts.dtype).eps, xp.abs(ts - ts[0])
    span, soonest = xp.max(elapsed), xp.min(xp.where(elapsed > 0, elapsed, xp.inf))
    allowed = (eps**0.5 if listed else 1 / 16) * xp.where(span > 0, span, 1)
    is_blurred = eps * xp.max(xp.abs(ts)) > allowed
    if listed:  # A long record may begin with short intervals.
        is_blurred = is_blurred | (xp.abs(ts[0]) > xp.maximum(16 * span, soonest / 64 / eps))
    message = (
        f"odeint: argument 'ts' is too far from zero for its dtype, {ts.dtype}. "
        "Measure time from ts[0], or pass an array of float64."
    )
    return require(~is_blurred, x, message, interop.RuleError)
