"""The error that a step may make in each element.

It is `rtol` of that element, whatever the size of the others. Three kinds of element cannot be held
to that at any reasonable cost:

- one that has decayed to rounding on the scale of its own peak;
- one whose slope is rounding noise, which no step resolves;
- one that rises from zero as a high power of time, as the far end of a chain does.

While their errors are also below rounding on the scale of the whole state, these may ask for fine
steps, and no more. A decayed element must then not grow again from the little that is left of it.
A rising one must outgrow its early errors. It does if others feed it, but not if it multiplies
itself, and then the integration is repeated with every rise held to `rtol`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import largest, require, scattered

Slope = Callable[[Array, Array], Array]
"""`dy/dt` from `y` and `t`."""

_FINE_STEPS = 256
_SHORTEST = 1e-8
"""A part of the span in which no solution that can be followed has time to oscillate."""
_MOST_DRIFT = 256
"""In units of `rtol`: what the errors of a whole solution may well add up to."""
FINEST = 64
"""The roundings, of time or of the state, down to which steps follow the shape of a switch."""
_FADING = 32
"""How many times in the span an element's earlier pace falls by e."""
_EXACT_POWER = 4
"""The highest power of time in which a step finds no error."""


class Control(NamedTuple):
    """What decides whether a step is accurate enough."""

    rtol: float
    atol: float | None
    eps: float
    span: Array
    essential: int
    """How many leading elements must stay finite. The rest do not feed back into the equation."""
    follows_decay: bool = False
    """Whether an element is held to `rtol` however far it has decayed."""
    states: int = 0
    """How many leading elements are the solution's, along which derivatives are integrated."""
    follows_rise: Array | bool = False
    """Whether an element is held to `rtol` however steeply it rises."""

    @property
    def fine_step(self) -> Array:
        return self.span / _FINE_STEPS

    @property
    def resolution(self) -> float:
        """A relative change that is hundreds of roundings, and still has no visible square."""
        return float(self.eps ** (2 / 3))


class Scales(NamedTuple):
    """What the steps so far have shown of each element."""

    peak: Array
    growth: Array
    """For how long every step has set a new peak."""
    rate: Array
    """Its slope over its value."""
    is_rising: Array
    flaw: Array
    """Its relative error from steps that were excused as it rose. Infinite once that matters."""
    noise: Array
    """The rounding error of its slope, where that had to be measured."""
    drift: Array
    """Its relative error from steps that were excused as it decayed. Infinite once that matters."""
    pace: Array
    """The largest size of its slope, of late."""
    regrowth: Array
    """The logarithm of the factor by which it would have risen since it underflowed."""


class Trial(NamedTuple):
    """A step by `h` from `t`, where the state is `before` and has `slope`."""

    t: Array
    h: Array
    before: Array
    after: Array
    slope: Array
    error: Array
    bend: Array
    """The third difference of the slope."""
    pace: Array
    """The larger size of the slope at the two ends."""
    attempts: Array


def finite(x: Array) -> Array:
    xp = interop.namespace(x)
    return xp.where(xp.isfinite(x), x, 0)


def tie_breaker(like: Array, seed: Array | int) -> Array:
    """Numbers between 1/2 and 1, a change by which breaks every tie."""
    return (3 + scattered(like, seed)) / 4


def first_scales(y: Array) -> Scales:
    xp = interop.namespace(y)
    zeros = xp.zeros_like(y)
    return Scales(xp.abs(finite(y)), zeros, zeros, xp.astype(zeros, xp.bool), *[zeros] * 5)


def after_step(scales: Scales, y: Array, slope: Array, h: Array, control: Control) -> Scales:
    """`scales` after a step of length `h` to `y`."""
    xp = interop.namespace(y)
    size, h, span = xp.abs(finite(y)), xp.astype(h, y.dtype), xp.astype(control.span, y.dtype)
    growth, rate = xp.where(size > scales.peak, scales.growth + h, 0), xp.abs(slope) / size
    # The rate of a power of time falls. That of an exponential, or of a blow-up, does not.
    is_rising = (rate * growth > _EXACT_POWER) & ~(rate >= scales.rate * (1 - h / (4 * span)))
    peak = xp.maximum(scales.peak, size)
    pace = xp.maximum(xp.abs(finite(slope)), scales.pace / (1 + _FADING * finite(h / span)))
    return scales._replace(peak=peak, growth=growth, rate=rate, is_rising=is_rising, pace=pace)


def with_drift(f: Slope, trial: Trial, slope: Array, scales: Scales, control: Control) -> Scales:
    """`scales` after a step that ends with `slope`.

    An element that multiplies keeps its relative error. One that others raise dilutes it.
    """
    xp = interop.namespace(slope)
    before, after = xp.abs(trial.before), xp.abs(trial.after)
    size, level = xp.maximum(before, after), control.eps / control.rtol * scales.peak
    is_excused = (size < level) & (
        trial.error > control.rtol * size + xp.finfo(size.dtype).smallest_normal
    )
    drift = scales.drift + xp.where(is_excused, finite(trial.error / size), 0)
    is_doubtful = (drift > _MOST_DRIFT * control.rtol) & xp.isfinite(drift)
    rises = is_doubtful & (after > before)
    # One that has underflowed cannot show that it multiplies, so a little is put in its place.
    little = float(xp.finfo(size.dtype).smallest_normal) / control.eps
    is_lost = (size < little) & (control.eps * level > little)

    def judged(y: Array) -> tuple[Array, Array]:
        others = xp.where(is_doubtful, 0, y)
        from_others = f(xp.where(is_lost, little, others), trial.t + trial.h)
        is_raised = rises & (2 * xp.abs(from_others) >= xp.abs(slope))
        diluted = xp.where(is_raised, drift * finite(before / after), drift)
        # Its own rate is the same for any amounts. What other such elements feed it is not.
        amounts = little * 2 ** (16 * tie_breaker(y, 0) - 8)
        rate = finite((from_others - slope) / little)
        again = (f(xp.where(is_lost, amounts, others), trial.t + trial.h) - slope) / amounts
        is_own = xp.abs(rate - again) <= control.resolution * xp.abs(rate)
        rise = xp.astype(trial.h, size.dtype) * xp.where(is_own, rate, 0)
        regrowth = xp.where(is_lost, xp.clip(scales.regrowth + rise, min=0.0), 0)
        is_back = is_lost & (regrowth > xp.log(level) - math.log(little))
        matters = (rises & ~is_raised & (after > 2 * level)) | is_back
        return xp.where(matters, xp.inf, diluted), regrowth

    as_they_are = drift, scales.regrowth
    drift, regrowth = interop.with_fallback(as_they_are, ~(rises | is_lost), judged, trial.after)
    return scales._replace(drift=drift, regrowth=regrowth)


def with_flaws(f: Slope, trial: Trial, slope: Array, scales: Scales, control: Control) -> Scales:
    """`scales` after a step that ends with `slope`.

    What an element gains in a step has the relative error of its slope, which shows when `f` is
    given a state that is off by its flaws. One that only multiplies inherits all of its own.
    """
    xp, dtype = interop.namespace(slope), slope.dtype
    before, after = xp.abs(trial.before), xp.abs(trial.after)
    made, gain = finite(trial.error / after), xp.clip(finite(1 - before / after), min=0.0)
    is_excused = (after > scales.peak) & (made > control.rtol)
    flaw = xp.clip(scales.flaw + xp.where(is_excused, made, 0), max=1.0)

    def judged(y: Array) -> Array:
        shed = flaw - (f(y + flaw * y, trial.t + trial.h) / slope - 1)
        left = xp.clip(flaw - gain * xp.clip(finite(shed), min=0.0), min=0.0)
        fine_step, span = xp.astype(control.fine_step, dtype), xp.astype(control.span, dtype)
        rounding = span * scales.noise + xp.finfo(dtype).smallest_normal / control.eps
        lasts = left > _MOST_DRIFT * (control.rtol + made) + rounding / after
        shows = left * after > _MOST_DRIFT * control.eps * largest(scales.peak)
        # The far end of a chain may keep a flaw that does not show. One that multiplies may keep
        # only what fine steps leave in so steep a rise.
        is_coarse = left > (fine_step * xp.abs(slope) / after) ** 5
        multiplies = (gain > 0) & (xp.abs(shed) < control.eps**0.5 * flaw)
        return xp.where(lasts & (shows | (is_coarse & multiplies)), xp.inf, left)

    is_settled = (gain == 0) | (flaw <= control.rtol)
    return scales._replace(flaw=interop.with_fallback(flaw, is_settled, judged, trial.after))


def is_flawed(scales: Scales) -> Array:
    xp = interop.namespace(scales.flaw)
    return xp.any(xp.isinf(scales.flaw))


def require_little_drift(scales: Scales, x: Array) -> Array:
    message = (
        "odeint: an element of the state, or of its derivative, decays below the rounding of its "
        "peak and then grows again from what is left. Pass atol=0, or integrate its logarithm."
    )
    xp = interop.namespace(scales.drift)
    return require(~xp.any(xp.isinf(scales.drift)), x, message, interop.RuleError)


def error_ratios(f: Slope, trial: Trial, scales: Scales, control: Control) -> tuple[Array, Scales]:
    """Each element's error over what is allowed, and `scales` with any noise that was measured."""
    xp, dtype = interop.namespace(trial.error), trial.error.dtype
    tiny = xp.finfo(dtype).smallest_normal
    error, size = finite(trial.error), finite(xp.maximum(xp.abs(trial.before), xp.abs(trial.after)))
    part = _telling_part(size, trial, scales, control)
    relative = control.rtol * part * size + tiny
    if control.atol is not None:
        return error / (relative + control.atol), scales

    h, strict = xp.abs(xp.astype(trial.h, dtype)), error / relative
    coarseness = h / xp.where(h > 0, xp.astype(control.fine_step, dtype), 1)

    def ratios(atol: Array) -> Array:
        return xp.minimum(strict, xp.maximum(error / (relative + atol), coarseness**5))

    rounding = control.eps * largest(scales.peak)
    is_unborn = (scales.peak == 0) & (coarseness <= control.eps * _FINE_STEPS)
    decayed = (not control.follows_decay) * control.eps * part * scales.peak + tiny / control.eps
    is_followed = (size > scales.peak) & ~is_unborn & control.follows_rise
    own = xp.where(is_followed, 0, xp.where(is_unborn | scales.is_rising, rounding, decayed))

    def judged(noise: Array) -> Array:
        return ratios(xp.minimum(own + h * noise, rounding))

    def measured(y: Array) -> tuple[Array, Array]:
        noise = xp.maximum(scales.noise, _noise(f, y, trial, control))
        return judged(noise), noise

    # Noise costs calls to measure, so that waits until it might be what keeps the steps short.
    found = judged(scales.noise)
    is_settled = largest(found) <= xp.clip(largest(ratios(rounding)), min=0.5)
    found, noise = interop.with_fallback((found, scales.noise), is_settled, measured, trial.before)
    return found, scales._replace(noise=noise)


def _telling_part(size: Array, trial: Trial, scales: Scales, control: Control) -> Array:
    """The distance within which each element's slope changes, as a part of its `size`, up to 1.

    At a steep switch, an error that is small beside the state may span the whole switch. The value
    would not show it, but a derivative is integrated along the path, and depends on its shape.
    """
    if not control.states:
        return 1.0
    xp = interop.namespace(size)
    pace, h = xp.maximum(trial.pace, scales.pace), xp.abs(xp.astype(trial.h, size.dtype))
    travel = h * pace / size
    part = travel * pace / trial.bend
    # No step resolves a jump, and rounding sets a limit to trying.
    least = FINEST * control.eps
    is_less = (part < 1) & (travel > least) & (xp.abs(trial.h) > least * xp.abs(trial.t))
    if control.states < size.shape[0]:
        is_less = is_less & (xp.arange(size.shape[0], device=device(size)) < control.states)
    return xp.where(is_less, part, 1)


def _noise(f: Slope, y: Array, trial: Trial, control: Control) -> Array:
    """A second difference of `f`, over so short a distance that only rounding is left in it.

    It is the smaller of two in a row, since a jump in `f` may lie in either. Unlike a bend in `f`,
    rounding changes its sign between them.
    """
    xp = interop.namespace(y)
    reach = max(control.resolution, _SHORTEST) * control.span + 16 * control.eps * xp.abs(trial.t)
    dt = xp.sign(trial.h) * xp.minimum(reach, xp.abs(trial.h) / 4)
    pattern = tie_breaker(y, xp.astype(xp.asarray(trial.attempts), y.dtype))
    dy = control.resolution * pattern * y + xp.astype(dt, y.dtype) * trial.slope
    slopes = xp.stack([trial.slope, *(f(y + i * dy, trial.t + i * dt) for i in range(1, 5))])
    first, middle, last = xp.unstack(xp.diff(slopes, axis=0, n=2))
    is_curved = (xp.sign(first) == xp.sign(middle)) & (xp.sign(middle) == xp.sign(last))
    return xp.where(is_curved, 0, finite(xp.minimum(xp.abs(first), xp.abs(last))))


def is_gentle(trial: Trial, scales: Scales, control: Control) -> Array:
    """Whether the shortest step changes each element little, as at a jump and not at a pole.

    A jump may lift an element far above its own peak, but is not preceded by a steep slope. An
    element that has only just left zero has no scale by which to tell.
    """
    xp, little = interop.namespace(trial.after), control.eps**0.5
    peak, change = largest(scales.peak), xp.abs(finite(trial.after - trial.before))
    approach = xp.abs(xp.astype(trial.h, change.dtype) * finite(trial.slope))
    has_just_left = (scales.growth > 0) & (little * scales.growth <= xp.abs(trial.h))
    is_new = has_just_left | (scales.peak == 0)
    is_calm = (change <= little * peak) & (is_new | (approach <= little * scales.peak))
    return is_calm | xp.all(is_new)


def magnitudes(scales: Scales, control: Control) -> Array:
    """For each element, the size on whose scale it has been rounded."""
    xp = interop.namespace(scales.peak)
    noisy = xp.astype(control.span, scales.peak.dtype) * scales.noise / control.eps
    return xp.minimum(scales.peak + noisy, largest(scales.peak))
