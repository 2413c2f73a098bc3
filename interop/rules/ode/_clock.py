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

    Python's floats, which are `listed`, take the precision of the state. So do NumPy's arrays on an
    engine without `float64`, but those cannot be told from exact ones and get more latitude.
    """
    xp, ts = interop.namespace(ts), interop.stop_gradient(ts)
    if ts.dtype == xp.float64 or ts.shape[0] == 1:
        return x
    if not is_inexact(ts):
        ts = xp.astype(ts, xp.asarray(0.0).dtype)
        return require_whole(xp.min(ts), xp.max(ts), x, "odeint: the times in 'ts'")
    eps, span = xp.finfo(ts.dtype).eps, xp.max(ts) - xp.min(ts)
    allowed = (eps**0.5 if listed else 1 / 16) * xp.where(span > 0, span, 1)
    message = (
        f"odeint: argument 'ts' is too far from zero for its dtype, {ts.dtype}. "
        "Measure time from ts[0], or pass an array of float64."
    )
    return require(~(eps * xp.max(xp.abs(ts)) > allowed), x, message, interop.RuleError)
