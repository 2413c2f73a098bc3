"""Linear interpolation. It is array code, which each engine differentiates by itself."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example

from ._callbacks import is_inexact
from ._solving import primitive_after, refuse_blurred, require, require_whole
from .linalg._arguments import floating
from .linalg._matrices import is_complex, real

__all__ = ["interp"]

_PLACES = ("x", "xp", "period")


def _unrounded(x: Any, xp: Any, *rest: Any) -> tuple[Any, ...]:
    refuse_blurred("interp", "xp", xp, (x, *rest))
    return x, xp, *rest


@primitive_after(_unrounded)
def interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """The value at `x` of the broken line through the points `(xp, fp)`, as NumPy's.

    It is differentiable in every argument. At a knot the slope is the least between those on its
    two sides, and at the first or last knot it is the one inside. Knots that are not in ascending
    order are an error, unless there is a `period`; compiled or mapped, the result is NaN.
    """
    given = {"x": x, "xp": xp, "fp": fp, "left": left, "right": right, "period": period}
    arrays = _arrays({name: value for name, value in given.items() if value is not None})
    x, knots, values, left, right, period = (given | arrays).values()
    ns = interop.namespace(x, knots, values)
    if period is not None:
        message = "interp: argument 'period' is zero. Pass another number, or None."
        period = ns.abs(require(period != 0, period, message, interop.RuleError))
        x, knots = ns.remainder(x, period), ns.remainder(knots, period)
        order = ns.argsort(interop.stop_gradient(knots))
        knots, values = ns.take(knots, order), ns.take(values, order)
        knots = ns.concat([knots[-1:] - period, knots, knots[:1] + period])
        values = ns.concat([values[-1:], values, values[:1]])
    message = "interp: argument 'xp' is not in ascending order. Sort it, and 'fp' with it."
    ascends = ns.all(knots[1:] >= knots[:-1])
    one = ns.ones_like(interop.stop_gradient(real(values[0])))
    factor = require(ascends, one, message, interop.RuleError)
    left = values[0] if left is None else left
    right = values[-1] if right is None else right
    if not is_complex(values):
        return _broken_line(x, knots, values, left, right) * factor
    re, im = (
        _broken_line(x, knots, *map(part, (values, left, right))) * factor
        for part in (ns.real, ns.imag)
    )
    return re + 1j * im


@interp.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([-1.0, 0.4, 2.0]), np.array([0.0, 1.0, 2.5]), rng.normal(size=3))


def _arrays(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments in one precision, with the values complex if any of them is.

    Integer places, such as timestamps, keep their digits even beside values in single precision.
    """
    arrays = dict(zip(given, floating(*given.values())))
    ns = interop.namespace(*arrays.values())
    places = {name: _place(ns, name, given[name]) for name in given if name in _PLACES}
    x, knots = places["x"], places["xp"]
    if x.dtype != knots.dtype and not is_inexact(given["xp"]) and 0 not in knots.shape:
        # A Python float for 'x' has been rounded to the precision of the values.
        first, last = (ns.astype(end(knots), x.dtype) for end in (ns.min, ns.max))
        places["x"] = require_whole(first, last, x, "interp: the knots, beside this 'x',")
    if isinstance(given["xp"], list | tuple) and 0 not in knots.shape:
        places["xp"] = _unless_blurred(knots, _width(knots), knots, "xp")
    if "period" in places and not is_inexact(given["x"]) and places["period"].dtype != x.dtype:
        # Its rounding adds up over all the periods that a timestamp is from zero.
        places["period"] = _unless_blurred(places["period"], places["period"], x, "period")
    arrays |= zip(places, floating(*places.values(), real(arrays["fp"])))
    shapes = [tuple(arrays[name].shape) for name in ("xp", "fp")]
    if len(shapes[0]) != 1 or shapes[0] != shapes[1] or not shapes[0][0]:
        raise interop.RuleError(
            f"interp: arguments 'xp' and 'fp' have the shapes {shapes[0]} and {shapes[1]}. Pass "
            "vectors of one length, which are not empty."
        )
    for name in {"left", "right", "period"} & set(given):
        if arrays[name].ndim:
            raise interop.RuleError(f"interp: argument '{name}' is an array. Pass one number.")
    return arrays


def _width(knots: Array) -> Array:
    """What their rounding is held to: their span, or far from zero their shorter gaps, enlarged."""
    ns, knots = interop.namespace(knots), interop.stop_gradient(knots)
    span, gaps = ns.max(knots) - ns.min(knots), ns.abs(knots - ns.roll(knots, 1))
    shorter = ns.sort(ns.where(gaps > 0, gaps, span))[(knots.shape[0] - 1) // 4]
    is_far = ns.max(ns.abs(knots)) > 16 * span
    return ns.where(
        is_far, ns.minimum(span, shorter * float(ns.finfo(knots.dtype).eps) ** -0.5 / 32), span
    )


def _unless_blurred(place: Array, width: Array, reach: Array, name: str) -> Array:
    """`place`, which may be of Python floats that have taken the precision of the values, unless
    that moves what is as far as `reach` from zero by much of `width`."""
    ns, constant = interop.namespace(place), interop.stop_gradient
    eps = float(ns.finfo(place.dtype).eps)
    if eps <= np.finfo(float).eps or 0 in reach.shape:
        return place
    # A number with bits to spare, as 2020.25 has, was not rounded.
    units = constant(place) * ns.where(eps * ns.abs(constant(place)) < 1 / 256, 16.0, 1.0)
    is_whole = (units == ns.round(units)) & (eps * ns.abs(units) < 1)
    is_sharp = eps**0.5 * ns.max(ns.abs(constant(reach))) / 4 <= ns.abs(constant(width))
    message = (
        f"interp: argument '{name}' is rounded to {place.dtype}, which is too coarse so far from "
        "zero. Measure 'x' and 'xp' from a nearer origin, or compute in float64."
    )
    return require(ns.all(is_whole) | is_sharp | (width == 0), place, message, interop.RuleError)


def _place(ns: Any, name: str, given: Any) -> Array:
    if isinstance(given, np.integer):
        given = int(given)  # JAX refuses Python's if it is too large, but wraps NumPy's around.
    given = given if hasattr(given, "shape") else ns.asarray(given)
    (place,) = floating(given)
    if is_complex(place):
        raise interop.RuleError(f"interp: argument '{name}' is complex. Pass real numbers.")
    if is_inexact(given):
        return place
    message = (
        f"interp: argument '{name}' has integers that {place.dtype} would round. Measure 'x' and "
        "'xp' from a nearer origin."
    )
    return require(
        ns.all(ns.astype(place, given.dtype) == given), place, message, interop.RuleError
    )


def _broken_line(x: Array, knots: Array, values: Array, left: Array, right: Array) -> Array:
    """Each `x` is on one of these pieces: the left, a knot, the gap after it, ..., the right."""
    xp, constant = interop.namespace(x, knots, values), interop.stop_gradient
    # A gap has no slope if it is empty or if a number at its ends is not finite.
    finite = xp.isfinite(values[1:]) & xp.isfinite(values[:-1])
    widths = knots[1:] - knots[:-1]
    sloped = finite & (widths > 0) & xp.isfinite(widths)
    rises = xp.where(sloped, values[1:], 0) - xp.where(sloped, values[:-1], 0)
    widths, zero = xp.where(sloped, widths, 1), xp.zeros_like(constant(values[:1]))
    slopes = rises / widths
    starts = values[:-1] + xp.where(finite, 0, values[1:])

    # Equal knots, as a periodic table has, share the gaps on their two sides.
    first, last = (
        xp.searchsorted(constant(knots), constant(knots), side=s) for s in ("left", "right")
    )
    before, after = (xp.take(xp.concat([zero, slopes, zero]), gaps) for gaps in (first, last))
    before, after = (
        xp.where(first == 0, after, before),
        xp.where(last == knots.shape[0], before, after),
    )
    least = xp.where(xp.abs(before) < xp.abs(after), before, after)
    at_knots = xp.where((before < 0) == (after < 0), least, 0)

    def pieces(first: Array, at_knots: Array, in_gaps: Array, last: Array) -> Array:
        pairs = xp.stack([at_knots, xp.concat([in_gaps, last])], axis=1)
        return xp.concat([first, xp.reshape(pairs, (-1,))])

    points = xp.reshape(x, (-1,))
    passed = xp.searchsorted(constant(knots), constant(points), side="right")
    origin = xp.take(xp.concat([knots[:1], knots]), passed)
    piece = 2 * passed - xp.astype(points == origin, passed.dtype)
    offset = points - origin
    offset = xp.where(xp.isinf(offset), 0, offset)
    start = xp.take(pieces(left[None], values, starts, right[None]), piece)
    # As a part of the gap, since a slope may overflow where no value does.
    one, ones = zero + 1, xp.ones_like(constant(knots))
    part = offset / xp.take(pieces(one, ones, widths, one), piece)
    y = start + xp.take(pieces(zero, at_knots, rises, zero), piece) * part
    return xp.reshape(xp.astype(y, values.dtype, copy=False), x.shape)
