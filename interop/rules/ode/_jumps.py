"""Finding the jumps of a field along a solution, and what moves them.

A jump that comes earlier or later adds a term to the derivative, which neither the tangent's
equation nor the adjoint's has. Error control need not notice a small one, so each step is searched.

The field is evaluated on a grid along the step. Its fourth differences are alike where it is smooth
or noisy, and four in a row stand out at a jump or a kink. The search closes in on those until they
no longer do. Then it widens again, and looks for a rise that is not continued on either side.
"""

from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._callbacks import inexact_places
from .._solving import Field, largest
from ._calling import at_time, nudged, with_leaves
from ._stepping import Path, dense_coefficients, interpolate
from ._tolerance import FINEST, Control, finite, tie_breaker

_INTERVALS = 16
_ORDER = 4
_ZOOM = _INTERVALS // _ORDER
_FLANK = (_INTERVALS - 2 * _ORDER + 2) // 2
"""The most differences at each end of the grid such that one jump cannot reach both ends."""
_CONTRAST = 8
_NARROW = 1 / 16
"""The part of a step within which a rise, even a smooth one, can fall between the stages."""
_UNRESOLVED = 64 * FINEST
"""The roundings within which a rise is a jump, however short the step."""
_TICKS = 32
"""A change of time that is many roundings."""

Point = tuple[Array, Array]
"""A state and its time."""


class Jumps(NamedTuple):
    heights: Array
    """The largest jump of each element that the state moves; then a row for each inexact leaf."""
    roughness: Array
    """Of each element. A difference of nearly equal terms is a staircase with stairs this high."""


class _Bracket(NamedTuple):
    """Part of a step, in fractions of it."""

    start: Array
    width: Array
    searching: Array
    roughness: Array


def no_jumps(field: Field, y: Array) -> Jumps:
    xp, shape = interop.namespace(y), (1 + len(inexact_places(field)), y.shape[0])
    return Jumps(xp.zeros(shape, dtype=y.dtype, device=device(y)), xp.zeros_like(y))


def movers(jumps: Jumps) -> Array:
    """Whether the state, and then each inexact leaf of the field, moves a jump."""
    return interop.namespace(jumps.heights).any(jumps.heights > 4 * jumps.roughness, axis=1)


def searched(
    field: Field, control: Control, jumps: Jumps, path: Path, taken: Array, sizes: Array
) -> Jumps:
    """`jumps`, and those on `path` if it was `taken`. `sizes` are those of the state's elements."""
    if not sizes.shape[0]:
        return jumps
    xp, point = interop.namespace(sizes), _points(path)
    # The `resolution` of these slopes would move the state by a few roundings over the whole span.
    rates = 4 * control.eps / control.resolution * sizes / xp.astype(control.span, sizes.dtype)
    taken = taken & (path.h != 0)
    # One rounding, as a part of the step: of time, or of the element that moves the most.
    travel = largest(finite(path.slopes[0] / path.y)) * xp.abs(xp.astype(path.h, sizes.dtype))
    tick = control.eps * xp.maximum(xp.abs(path.t / path.h), finite(1 / travel))

    bracket = interop.while_loop(
        lambda bracket: bracket.searching & (bracket.width > control.eps),
        lambda bracket: _narrowed(field, point, bracket, rates, control),
        _Bracket(xp.zeros_like(path.h), xp.ones_like(path.h), taken, jumps.roughness),
    )
    middle, widest = bracket.start + bracket.width / 2, xp.clip(_UNRESOLVED * tick, min=_NARROW)

    def ends(width: Array) -> tuple[Point, Point]:
        return point(middle - width / 2), point(middle + width / 2)

    def widen(state: tuple[Array, Array]) -> tuple[Array, Array]:
        width = state[0] * _ZOOM
        return width, _height(field, *ends(width), sizes, rates, control)

    width, height = interop.while_loop(
        lambda state: taken & (state[0] * _ZOOM <= widest) & ~xp.any(state[1] > 0),
        widen,
        (bracket.width / _ZOOM, xp.zeros_like(sizes)),
    )
    heights = _attributed(field, lambda: ends(width), height, jumps.heights, sizes, control)
    return Jumps(heights, bracket.roughness)


def _points(path: Path) -> Callable[[Array], Point]:
    """The point at a fraction of a step, or at a column of them. Past its ends it goes straight."""
    xp, coefficients = interop.namespace(path.y), dense_coefficients(path.slopes)

    def point(fraction: Array) -> Point:
        inside = xp.clip(fraction, 0, 1)
        y = interpolate(path.y, coefficients, path.h, inside * path.h)
        beyond = xp.astype((fraction - inside) * path.h, y.dtype)
        slope = xp.where(fraction < 0, path.slopes[0], path.slopes[-1])
        return y + beyond * slope, path.t + fraction * path.h

    return point


def _narrowed(
    field: Field, point: Callable[[Array], Point], bracket: _Bracket, rates: Array, control: Control
) -> _Bracket:
    xp, spacing = interop.namespace(rates), bracket.width / _INTERVALS
    counts = xp.arange(_INTERVALS + 1, dtype=spacing.dtype, device=device(spacing))
    ys, ts = point(bracket.start + counts[:, None] * spacing)
    values = xp.stack([at_time(field, y, t) for y, t in zip(xp.unstack(ys), xp.unstack(ts[:, 0]))])
    differences, level = xp.diff(values, axis=0, n=_ORDER), xp.max(xp.abs(finite(values)), axis=0)
    bends = xp.abs(finite(differences))
    background = xp.minimum(xp.max(bends[:_FLANK], axis=0), xp.max(bends[-_FLANK:], axis=0))
    excess = xp.max(finite((bends - _CONTRAST * background) / (rates + level)), axis=1)
    found = xp.max(excess) > control.resolution
    start = bracket.start + xp.astype(xp.argmax(excess), spacing.dtype) * spacing

    # Differences of twice the order leave nothing of a smooth field, and magnify each stair.
    stairs = xp.abs(finite(xp.diff(differences, axis=0, n=_ORDER))) / 2**_ORDER
    stair = xp.minimum(stairs[0], stairs[-1])
    is_rough = (stair > control.resolution * level) & (bracket.width == 1)
    return _Bracket(
        xp.where(found, start, bracket.start),
        xp.where(found, bracket.width / _ZOOM, bracket.width),
        found,
        xp.maximum(bracket.roughness, xp.where(is_rough, stair, 0)),
    )


def _height(
    field: Field, before: Point, after: Point, sizes: Array, rates: Array, control: Control
) -> Array:
    """The rise of each element between two nearby points, where that is a jump, and otherwise 0.

    It is a jump if it is far steeper than the field is on either side, and over the span: a kink is
    not, nor the ramp between two. Beside a cusp the field bends. A stair that rounding made is no
    higher than the change when the arguments move by many roundings, even away from it.
    """
    xp = interop.namespace(sizes)

    def side(near: Point, far: Point, seed: int) -> tuple[Array, Array, Array]:
        y, t = near
        values = [at_time(field, y + i * (y - far[0]), t + i * (t - far[1])) for i in range(3)]
        outward, bend = (values[2] - values[0]) / 2, values[2] - 2 * values[1] + values[0]
        dy, dt = control.resolution * sizes * tie_breaker(y, seed), _TICKS * control.eps * t
        up, down = (xp.abs(at_time(field, y + s * dy, t + s * dt) - values[0]) for s in (1, -1))
        doubt = _CONTRAST * xp.abs(finite(bend)) + 2 * finite(xp.minimum(up, down))
        return values[0], finite(outward), doubt + control.resolution * xp.abs(values[0])

    (low, back, below), (high, ahead, above) = side(before, after, 1), side(after, before, 2)
    part = xp.astype(xp.abs(after[1] - before[1]) / control.span, sizes.dtype)
    usual = xp.abs(ahead) + xp.abs(back) + part * (rates + xp.abs(low))
    doubt = _CONTRAST * usual + below + above + control.resolution * rates
    height = xp.abs(high - low)
    return xp.where(height > doubt, height, 0)


def _attributed(
    field: Field,
    ends: Callable[[], tuple[Point, Point]],
    height: Array,
    heights: Array,
    sizes: Array,
    control: Control,
) -> Array:
    """`heights`, with a jump of `height` between the two `ends` put down to whatever moves it.

    The rise between them changes in proportion to a small change of anything else. But a
    jump that moves is lost from it at once, and a greater change loses no more.
    """
    xp = interop.namespace(sizes)
    indices = xp.arange(heights.shape[0], device=device(sizes))

    def try_one(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (turn, heights), (before, after) = state, ends()
        chosen, sign = indices == turn // 2, 1 - 2 * (turn % 2)
        low, high = at_time(field, *before), at_time(field, *after)
        least = control.resolution**0.25 * height + control.resolution * xp.abs(high)

        def values(amount: Array, floor: Array | int) -> Array:
            def changed(index: int, x: Array, scale: Array) -> Array:
                return xp.where(chosen[index], nudged(x, scale, amount, control), x)

            def changed_leaf(index: int, leaf: Array) -> Array:
                return changed(1 + index, leaf, xp.where(xp.abs(leaf) < floor, 1, xp.abs(leaf)))

            other = with_leaves(field, changed_leaf)
            return xp.stack([at_time(other, changed(0, y, sizes), t) for y, t in (before, after)])

        # Rounding swallows a change in proportion to a tiny leaf that is added to something.
        floor = xp.astype(xp.all(values(sign, 0) == xp.stack([low, high])), height.dtype)

        def loss(amount: Array) -> Array:
            first, last = xp.unstack(values(amount, floor))
            return xp.abs((last - first) - (high - low))

        lost = loss(sign)
        is_moved = (lost > least) & (lost > loss(4 * sign) / 2)
        return turn + 1, xp.maximum(heights, xp.where(chosen[:, None] & is_moved, height, 0))

    jumps, turns = xp.any(height > 0), 2 * heights.shape[0]
    return interop.while_loop(lambda s: jumps & (s[0] < turns), try_one, (0, heights))[1]
