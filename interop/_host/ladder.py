"""A directional derivative by central differences, with a step that suits each output.

Steps form a ladder. Two rungs give an estimate, by Richardson's extrapolation, and its error. The
first two suit a function that varies on the scale of its argument, and a very short step
confirms that. Otherwise the ladder is walked down, for a function that varies faster, and then up,
for one that varies more slowly or is noisy.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from interop._base.spec import Array

_RATIO = 17**0.5
"""Irrational, so that neither a period nor a staircase of rounded values fits two rungs."""

_RUNGS_DOWN = 24
"""At zero, which has no scale and no rounding to end the walk, this is a factor of 1e15."""


class _Rung(NamedTuple):
    step: Array
    odd: Array
    """The central difference: the slope, plus a term in step^2."""
    even: Array
    """The difference of the two one-sided slopes. It is proportional to the step, unless there is
    a feature so narrow that both sides have stepped over it."""
    size: Array
    unmoved: Array
    """On how many sides the value is exactly that at the centre."""

    @property
    def move(self) -> Array:
        """How far the value has gone, on the side where that is more."""
        return (abs(self.odd) + abs(self.even) / 2) * self.step


class _Estimate(NamedTuple):
    value: Array
    error: Array
    """Of the nearer central difference, if the function is smooth. It says when to stop."""
    bound: Array
    """The error, if all that does not fit is noise. It says which estimate is the better."""
    misfit: Array
    """By how much the two slopes disagree."""
    step: Array
    spike: Array
    """The even difference, if it grows as steps shrink: both sides have stepped off a peak."""


def slope(
    f: Callable[[Array], Array], x: Array, y: Array, direction: Array, accuracy: float, dtype: Array
) -> tuple[Array, bool]:
    """The derivative of `f` along `direction`, and whether it has settled.

    Each row of `y = f(x)` depends on that row of `x` alone, and has steps of its own. `f` rounds
    `x` to `dtype`, has the relative error `accuracy`, and gives NaN outside its domain.
    """
    ladder = _Ladder(f, x, y, direction, accuracy, dtype)
    best, first = ladder.estimate(0), ladder.rung(0)
    wanted = np.isfinite(y) & (ladder.weight != 0)

    def is_open() -> Array:
        # An output that does not move at all is taken not to depend on `x`, if others do.
        scale = np.where(best.value == 0, _largest(best.value), abs(best.value))
        return wanted & ~(best.error < accuracy**0.5 * scale)

    def is_doubtful() -> Array:
        """Long steps may agree on a trend, and miss a ripple on it. A very short one does not."""
        short = ladder.rung(round(math.log(accuracy, _RATIO) / 2))
        rounding = accuracy * (short.size + ladder.lead * abs(best.value)) / short.step
        differs = abs(short.odd - best.value) > _RATIO**2 * (best.bound + rounding)
        return is_open() | (wanted & differs)

    walking, (is_abrupt, is_torn) = is_doubtful(), np.zeros((2, *wanted.shape), bool)
    if walking.any():
        best = _choose(walking, ladder.confirmed(0), best)
    for k in range(-1, -_RUNGS_DOWN, -1):
        step = ladder.nominal(k)
        room = np.maximum(best.bound, abs(best.value) / _RATIO**4)
        walking &= (step > ladder.least) & ~(accuracy * abs(y) / step > room)
        if not walking.any():
            break
        new = ladder.confirmed(k)
        # A function that is computed in less precision is flat over small enough steps.
        is_staircase = (ladder.rung(k).unmoved > 0) & (first.unmoved == 0)
        # To long steps, a ripple on a trend is a little noise. Short ones converge elsewhere.
        finer = ladder.estimate(k - 1)
        converges = new.misfit > np.maximum(8 * finer.misfit, accuracy * abs(y) / finer.step)
        is_better = (new.bound < best.bound) | (converges & ~_allows(new, best))
        is_taken = walking & is_better & np.isfinite(new.bound) & ~is_staircase
        # A ripple fades rung by rung. What ends at once is a dead zone, or the stairs of a term
        # that has fewer digits. Short steps are right for one, and long steps for the other.
        is_abrupt |= ladder.estimate(k + 1).bound > _RATIO**6 * new.bound
        is_torn |= is_taken & is_abrupt & ~_allows(best, new)
        best = _choose(is_taken, new, best)
        walking &= is_doubtful()

    k, noise, is_endless = 1, accuracy ** (2 / 3) * _largest(first.size), np.zeros_like(wanted)
    while (walking := ladder.go_on(k, is_open())).any():
        new = ladder.confirmed(k)
        # Far enough out a function may be smooth again, with another slope.
        best = _choose(walking & _allows(best, new) & (new.bound < best.bound), new, best)
        # What is flat nearby and sloped further out is a dead zone, or one stair of the slope.
        # A stair too wide for rounding is the function's own, as in `floor`.
        is_flat = walking & (best.value == 0) & (best.step < _RATIO**2 * accuracy**0.5)
        is_flat &= _RATIO**2 * new.bound < abs(new.value)
        if (is_flat := is_flat & ~_allows(best, new)).any():
            is_torn |= is_flat & ladder.has_stairs(k, np.where(is_flat, best.step, np.inf))
        # Noise fades as steps grow, and curvature rises. A misfit that stays, as beside the edge
        # of `x log x`, goes on below the steps that rounding lets us see.
        last = ladder.estimate(k - 1)
        stays = (abs(new.misfit - last.misfit) < new.misfit / 4) & (last.misfit * last.step > noise)
        is_endless |= walking & stays & (new.misfit < 2 * best.bound)
        k += 1

    allowed = _largest(best.value) / _RATIO**4
    # With few digits the steps are long, and mere curvature parts two slopes by that much.
    misfit = np.maximum(best.misfit, best.spike)
    is_rough = (misfit > allowed) & ((best.error > allowed) | is_doubtful())
    is_rough &= (misfit * best.step > noise) | is_endless
    is_lost = wanted & (is_rough | is_torn | np.isinf(best.bound))
    result = np.where(is_lost | ~np.isfinite(y), np.nan, best.value) * ladder.weight
    return np.where(ladder.weight == 0, 0, result), not is_lost.any()


def _allows(estimate: _Estimate, other: _Estimate) -> Array:
    return abs(other.value - estimate.value) <= _RATIO**2 * estimate.bound


def _scatter(x: Array) -> Array:
    """For each row, a factor near 1 that any change of it alters. With steps that followed `x`
    smoothly, rounding errors would too, and second order would take them for curvature."""
    words = np.ascontiguousarray(x).view(np.uint64).sum(axis=1, keepdims=True)
    for _ in range(2):
        words = (words ^ words >> 31) * np.uint64(0x9E3779B97F4A7C15)
    return 1 + words / 2.0**66


def _largest(values: Array) -> Array:
    sizes = abs(values)
    return sizes.max(axis=1, keepdims=True, initial=0, where=np.isfinite(sizes))


def _choose(mask: Array, new: _Estimate, old: _Estimate) -> _Estimate:
    return _Estimate(*(np.where(mask, a, b) for a, b in zip(new, old)))


class _Ladder:
    """Steps are those of each row's lead: the coordinate that moves least for its size."""

    def __init__(
        self,
        f: Callable[[Array], Array],
        x: Array,
        y: Array,
        direction: Array,
        accuracy: float,
        dtype: Array,
    ) -> None:
        self.f, self.x, self.y, self.accuracy, self.dtype = f, x, y, accuracy, dtype
        scales = scales_of(x)
        lead = np.where(direction == 0, 0, scales / abs(direction)).argmax(axis=1, keepdims=True)
        self.weight = np.take_along_axis(abs(direction), lead, 1)
        self.direction = direction / np.where(self.weight == 0, 1, self.weight)
        self.lead = np.nan_to_num(np.take_along_axis(abs(x), lead, 1), posinf=0)
        scale = (scales / abs(self.direction)).min(axis=1, keepdims=True)
        self.first: Array = np.where(self.weight == 0, 1, scale) * accuracy ** (1 / 4) / _RATIO**0.5
        self.first *= _scatter(x)
        self.least = _RATIO**2 * np.finfo(dtype).eps * self.lead
        self.most = (np.maximum(scales, 1) / abs(self.direction)).min(axis=1, keepdims=True) / 4
        self.rung = functools.cache(self._rung)

    def nominal(self, k: int) -> Array:
        return self.first * _RATIO**k

    def go_on(self, k: int, is_open: Array) -> Array:
        """Which of the open outputs may take the step after rung `k`.

        An offset near zero has no scale of its own. So steps pass its size while the function has
        barely moved, is straight to rounding, and moves further with them, as noise does not.
        """
        is_last = (self.nominal(k) <= self.most) & (self.most < self.nominal(k + 1))
        if (is_open & is_last).any():
            top, last = self.rung(k), self.estimate(k - 1)
            rounding = self.accuracy * top.size
            is_near = (top.move > 0) & (top.move < self.accuracy**0.25 * top.size)
            is_straight = is_near & (last.bound * last.step < _RATIO**2 * rounding)
            grows = top.move > _RATIO * self.rung(k - 2).move
            # A value that lies near the edge of its rounding crosses that long before it grows.
            grows |= (top.move < _RATIO**2 * rounding) & (self.rung(k - 6).move == 0)
            goes_on = (is_open & is_last & is_straight & grows).any(axis=1, keepdims=True)
            self.most = np.where(goes_on, self.nominal(k + 1), self.most)
        return is_open & (self.nominal(k + 1) <= self.most)

    def _rung(self, k: int) -> _Rung:
        step = np.maximum(np.minimum(self.nominal(k), 4 * self.most), self.least / _RATIO)
        step = (self.lead + step).astype(self.dtype) - self.lead  # One that rounding keeps.
        x, y, move = self.x, self.y, step * self.direction
        ahead, behind = self.f(x + move), self.f(x - move)
        # At the edge of a domain, a parabola through the points on one side gives the other.
        if (edge := np.isfinite(ahead) & ~np.isfinite(behind)).any():
            behind = np.where(edge, 3 * (y - ahead) + self.f(x + 2 * move), behind)
        if (edge := np.isfinite(behind) & ~np.isfinite(ahead)).any():
            ahead = np.where(edge, 3 * (y - behind) + self.f(x - 2 * move), ahead)
        rise, fall = ahead - y, behind - y
        size = np.maximum(abs(ahead), abs(behind))
        unmoved = (rise == 0).astype(int) + (fall == 0)
        return _Rung(step, (rise - fall) / (2 * step), (rise + fall) / step, size, unmoved)

    def estimate(self, k: int) -> _Estimate:
        near, far = self.rung(k), self.rung(k + 1)
        ratio = far.step / near.step
        misfit = abs(near.odd - far.odd)
        # A value that does not move may be the small difference of terms that are near 1.
        size: Array = np.where(near.unmoved == 2, np.maximum(near.size, 1), near.size)
        correction = (near.odd - far.odd) / (ratio**2 - 1)
        rounding = self.accuracy * size / near.step
        rest = abs(near.even - far.even / ratio) + rounding
        bound = np.where(np.isfinite(misfit + rest), misfit + rest, np.inf)
        is_peak = abs(near.even) > np.maximum(2 * abs(far.even), 16 * self.accuracy / near.step)
        spike = np.where(is_peak, abs(near.even), 0)
        error = abs(correction) + rest
        return _Estimate(near.odd + correction, error, bound, misfit, near.step, spike)

    def has_stairs(self, k: int, flat_steps: Array) -> Array:
        """Whether the function is also flat out at rung `k`, over a step that was flat at `x`."""
        far = self.rung(k).step
        step = np.minimum(flat_steps.min(axis=1, keepdims=True), far) / _RATIO
        a, b, c = (self.f(self.x + (far + i * step) * self.direction) for i in range(3))
        is_resolved = step > 4 * np.finfo(self.dtype).eps * (self.lead + far)
        return is_resolved & ((a == b) | (b == c))  # One of the two may cross a riser.

    def confirmed(self, k: int) -> _Estimate:
        """Two rungs of noise may agree by luck, so the noise of the rung below counts too."""
        estimate, below = self.estimate(k), self.estimate(k - 1).bound / _RATIO
        below = np.where(np.isfinite(below), below, 0)
        return estimate._replace(
            error=np.maximum(estimate.error, below), bound=np.maximum(estimate.bound, below)
        )


def scales_of(x: Array) -> Array:
    """The size of each coordinate, or 1 where that says nothing."""
    sizes = abs(x)
    return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
