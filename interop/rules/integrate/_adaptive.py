"""Adaptive quadrature of a vector, in array code that every engine can compile and map.

One Gauss panel serves a smooth integrand. Otherwise panels march from the middle toward each limit,
in the logarithm `v` of the distance to it, or of the distance covered if it is infinite. A power of
that distance is an exponential in `v`, so singularities and slow tails become smooth, and what lies
beyond the last panel can be extrapolated. Memory does not grow with the number of panels.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import repeat_while, row, with_row
from . import _panels

Integrand = Callable[[Array], Array]

_FIRST_WIDTH = 2.0
_WIDEST = 16.0
# How far, in `v`, to search closely for a peak, on an infinite side or while an element is zero.
_SEARCHED = 8.0
# The least jump beside a limit that is noticed, as a part of the function's size.
_FAINTEST = 1 / 1024
# How far, in `v`, an integrand is taken to go on where it cannot be followed.
_UNSEEN = 64


class Tolerance(NamedTuple):
    eps: float
    rtol: float | None
    atol: float
    max_steps: int

    @property
    def goal(self) -> float:
        """The relative size of a panel's last coefficients. Its integral is far more accurate."""
        return self.rtol / 64 if self.rtol else self.eps**0.7

    @property
    def acceptable(self) -> float:
        """The error that all may add up to, if rounding stops some panels short of the goal."""
        return self.rtol or self.eps**0.5


def middle_of(a: Array, b: Array) -> tuple[Array, Array]:
    """A point between the limits, and its distance from any finite one."""
    xp = interop.namespace(a, b)
    finite = xp.isfinite(a) & xp.isfinite(b)
    near, far = xp.where(xp.isfinite(a), a, b), xp.where(xp.isfinite(a), b, a)
    reach = xp.where(xp.isfinite(near), xp.clip(xp.abs(near), 1.0), 1)
    middle = xp.where(xp.isfinite(near), near + xp.sign(far) * reach, 0)
    return xp.where(finite, a / 2 + b / 2, middle), xp.where(finite, xp.abs(b / 2 - a / 2), reach)


def integrate(
    fn: Integrand, a: Array, b: Array, tolerance: Tolerance
) -> tuple[Array, Array, Array]:
    """The integral, whether it has converged, and whether `fn` was found continuous."""
    xp = interop.namespace(a, b)
    is_empty = ~(xp.abs(b - a) > 0)
    lower, upper = xp.minimum(a, b), xp.maximum(a, b)
    if interop.concrete(is_empty):
        return xp.zeros_like(fn(middle_of(a, b)[0])), is_empty, is_empty
    edges = _at_the_edges(fn, lower, upper, tolerance.eps)
    y, smooth, is_seen = _in_one_panel(fn, lower, upper, edges, tolerance)
    # Nothing but zeros may be a narrow peak that the nodes have missed.
    y, smooth = xp.where(is_empty, 0, y), (smooth & is_seen) | is_empty
    if interop.concrete(smooth):
        return xp.sign(b - a) * y, smooth, smooth
    zero, side = xp.zeros_like(y), 2 * xp.astype(smooth, xp.int32)
    start = _March(
        side=side,
        steps=xp.zeros_like(side),
        v=xp.zeros_like(a),
        width=xp.full_like(a, _FIRST_WIDTH),
        suspect=xp.zeros_like(a),
        total=zero,
        mass=zero,
        scale=zero,
        error=zero,
        tail=zero,
        doubt=zero,
        has_faded=xp.zeros_like(smooth),
        continuous=xp.ones_like(smooth),
    )
    end = repeat_while(
        lambda s: (s.side < 2) & (s.steps < tolerance.max_steps),
        lambda s: _step(fn, s, lower, upper, edges, tolerance),
        start,
    )
    accurate = xp.all(end.error <= tolerance.acceptable * end.mass + tolerance.atol)
    converged = (end.side == 2) & accurate & xp.all(xp.isfinite(end.mass))
    return xp.sign(b - a) * xp.where(smooth, y, end.total), converged, end.continuous


def _constant(table: Array, like: Array) -> Array:
    return interop.namespace(like).asarray(table, dtype=like.dtype, device=device(like))


def _sampled(fn: Integrand, ts: Array) -> Array:
    """A row for each point. `fn` takes one number, which it may combine with any array."""
    xp, count = interop.namespace(ts), ts.shape[0]
    if interop.concrete(ts[0] == 0) is not None:
        return xp.stack([fn(ts[i, ...]) for i in range(count)])

    def turn(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state[0] + 1, with_row(state[1], state[0], fn(row(ts, state[0])))

    first = fn(ts[0])
    table = xp.broadcast_to(first, (count, *first.shape))
    return interop.while_loop(lambda state: state[0] < count, turn, (1, table))[1]


def _at_the_edges(fn: Integrand, lower: Array, upper: Array, eps: float) -> Array:
    """A row for each limit: `fn` all but on it, or NaN unless `fn` is finite on the very limit.

    Beside 0 / 0 a formula is noise. Elsewhere this shows a jump or a peak that no node is near.
    """
    xp, (middle, reach) = interop.namespace(lower), middle_of(lower, upper)
    limits = xp.stack([lower, upper])
    is_finite = xp.isfinite(limits)
    limits = xp.where(is_finite, limits, middle)
    gaps = xp.minimum(16 * eps * xp.abs(limits) + eps**2.5 * reach, reach)
    try:
        samples = _sampled(fn, xp.concat([limits + xp.sign(middle - limits) * gaps, limits]))
    except (ArithmeticError, ValueError):  # As from math.log.
        samples = xp.stack([xp.nan * fn(middle)] * 4)
    is_defined = is_finite[:, None] & xp.isfinite(samples[:2]) & xp.isfinite(samples[2:])
    return xp.where(is_defined, samples[:2], xp.nan)


def _in_one_panel(
    fn: Integrand, lower: Array, upper: Array, edges: Array, tolerance: Tolerance
) -> tuple[Array, Array, Array]:
    """Gauss's nodes stay clear of the limits, where a formula such as `(1 - cos t) / t^2` is noise.
    Two more points at each limit look for what they miss.
    """
    xp, (middle, _) = interop.namespace(lower), middle_of(lower, upper)
    width = xp.where(xp.isfinite(upper - lower), upper - lower, 0)
    if interop.concrete(width == 0):
        return xp.zeros_like(edges[0]), width != 0, width != 0
    nodes, functionals, margin = _panels.gauss(tolerance.eps)
    samples = _sampled(fn, middle + width * _constant(nodes, lower))
    results = _constant(functionals, lower) @ samples
    mean, mismatch, ends, rough = results[0], results[1:3], results[3:5], results[5:]
    sizes = xp.abs(samples)
    peak, allowed = xp.max(sizes[:-4], axis=0), tolerance.atol / width / 64
    smooth = (
        xp.all(xp.abs(rough) <= tolerance.goal * peak + allowed)
        & xp.all(margin * xp.abs(mismatch) <= tolerance.acceptable * peak + allowed)
        & xp.all(sizes[-2:] <= 2 * peak)
        # A jump so near a limit that the integral hardly shows it may be all of a derivative.
        & ~xp.any(xp.abs(mismatch) > peak / 8 + allowed)
        & ~xp.any(xp.abs(edges - ends) > _FAINTEST * peak + allowed)
    )
    is_seen = xp.any(peak > 0) | (peak.shape[0] == 0)
    return width * mean, smooth & (width != 0) & xp.all(xp.isfinite(mean)), is_seen


class _March(NamedTuple):
    side: Array
    """0 toward the lower limit, 1 toward the upper, 2 when done, and 3 after a failure."""
    steps: Array
    v: Array
    width: Array
    suspect: Array
    """Where the latest rejected panel ends."""
    total: Array
    mass: Array
    """The integral of the size."""
    scale: Array
    """An estimate of the whole mass, to which rejected panels contribute too."""
    error: Array
    tail: Array
    """The integral beyond the last panel, to within the `doubt`."""
    doubt: Array
    has_faded: Array
    """Whether nothing more is expected on this side. One panel then looks over all the rest."""
    continuous: Array


class _Panel(NamedTuple):
    v: Array
    width: Array
    f: Array
    """The integrand, with a row for each node."""
    g: Array
    """The same in `v`."""
    resolution: Array
    """The rounding of a node, in `v`."""
    is_last: Array
    levels_off: Array
    """Where the integrand, beyond the last panel, stops following its power of the distance."""
    lingers: Array
    """Where it falls more slowly out there than that power does."""


def _unless_overflow(fn: Integrand, like: Array, t: Array) -> Array:
    try:
        return fn(t)
    except OverflowError:  # As from math.exp.
        return interop.namespace(like).zeros_like(like)


def _next_panel(fn: Integrand, s: _March, lower: Array, upper: Array, eps: float) -> _Panel:
    xp = interop.namespace(lower, upper)
    limit, (middle, reach) = xp.where(s.side == 0, lower, upper), middle_of(lower, upper)
    outward, finite = xp.where(s.side == 0, -reach, reach), xp.isfinite(limit)

    # Go no nearer than a third of the digits of t can tell, nor so far that its square overflows.
    has_scale = finite & (limit != 0)
    nearest = xp.where(has_scale, eps ** (2 / 3) * xp.abs(limit) / reach, eps**2.5)
    last = xp.clip(
        -xp.log(xp.clip(nearest, xp.finfo(reach.dtype).smallest_normal / eps)), _FIRST_WIDTH
    )
    is_last = last - s.v <= 1.5 * s.width
    width = xp.where(is_last, last - s.v, s.width)
    v = s.v + width * _constant(_panels.NODES, lower)
    speed = reach * xp.exp(xp.where(finite, -v, v))
    # Each point is measured from what it is nearer to. Both sides then start at the very middle,
    # and no jump can lie between them.
    is_near = finite & (v > math.log(2))
    t = middle + outward * xp.abs(xp.expm1(xp.where(finite, -v, v)))
    t = xp.where(is_near, limit - outward * xp.exp(-v), t)

    # Rounding t moves a node near the limit, so slide each sample back along the interpolant.
    actual = xp.where(is_near & (t != limit), xp.abs(limit - t), speed)
    slip = xp.clip(xp.log(actual / speed) / width, -0.01, 0.01)
    slide = _constant(_panels.IDENTITY, v) + slip[:, None] * _constant(_panels.SLOPES, v)
    gap = xp.where(has_scale, 2 * eps * xp.abs(limit), reach * eps**4.5)
    witness = xp.where(finite, limit - xp.sign(outward) * gap, outward * eps**-4.5)
    witness = xp.where(is_last, witness, t[-1])
    # Where `f` no longer matters, it may overflow, or be inf / inf or 0 * inf.
    lenient = partial(_unless_overflow, fn, s.total) if interop.concrete(s.has_faded) else fn
    samples = _sampled(lenient, xp.concat([t, witness[None]]))
    samples = xp.where(s.has_faded & xp.isnan(samples), 0, samples)
    g = (slide * actual) @ samples[:-1]

    # A singularity just beyond the limit looks like one on it, except at a point all but on it.
    # So does a power that is cut off further out. That point is far, and logarithms count there.
    gap = xp.abs(xp.where(finite, limit, 0) - witness)
    rate = xp.log(xp.abs(g[-1] / g[-8])) / (v[-1] - v[-8])
    expected = xp.abs(g[-1]) * xp.exp(rate * xp.abs(xp.log(gap / speed[-1])))
    found = gap * xp.abs(samples[-1])
    levels_off = is_last & (xp.where(has_scale, 2, 64) * found < expected)
    lingers = is_last & (found > (1 + eps**0.25) * expected)
    resolution = eps * (xp.max(xp.abs(t) / speed + v) + eps)
    return _Panel(v, width, samples[:-1], g, resolution, is_last, levels_off, lingers)


def _beside_the_edge(f: Array, edge: Array, typical: Array) -> tuple[Array, Array]:
    """Whether a panel has a jump, however little it weighs, and whether more lies beyond it."""
    xp = interop.namespace(f)
    least = _FAINTEST * xp.maximum(xp.maximum(xp.max(xp.abs(f), axis=0), xp.abs(edge)), typical)
    rough = xp.max(xp.abs(_constant(_panels.LAST_COEFFICIENTS, f) @ f), axis=0)
    is_pending = xp.abs(edge - f[-1]) > 8 * xp.abs(f[-1] - f[0]) + least
    return xp.any(rough > least / 16), xp.any(is_pending)


def _step(
    fn: Integrand, s: _March, lower: Array, upper: Array, edges: Array, tolerance: Tolerance
) -> _March:
    xp, (eps, _, atol, _) = interop.namespace(lower, upper), tolerance
    v, width, f, g, resolution, is_last, levels_off, lingers = _next_panel(fn, s, lower, upper, eps)
    sizes, weights = xp.abs(g), width * _constant(_panels.WEIGHTS, lower)
    mass, highest, lowest = weights @ sizes, xp.max(g, axis=0), xp.min(g, axis=0)
    rough = xp.max(xp.abs(_constant(_panels.LAST_COEFFICIENTS, lower) @ g), axis=0)
    is_finite = xp.all(xp.isfinite(mass))
    scale = xp.where(is_finite, xp.maximum(s.scale, s.mass + mass), s.scale)
    floor = atol / 64 + xp.finfo(g.dtype).smallest_normal
    goal = tolerance.goal * scale + floor
    allowed = goal + (tolerance.goal + 8 * resolution) * xp.maximum(highest, -lowest)
    # A steep `f` makes noise of the rounding of t. So, at about a hundred times it, does a jump.
    is_narrow = width <= 1024 * resolution
    noise = 4 * resolution / width * (highest - lowest)
    affordable = is_narrow | (width * rough <= tolerance.acceptable * scale / 16 + floor)
    accepted = is_finite & xp.all((rough <= allowed + noise) & affordable)
    edge, reach = xp.where(s.side == 0, edges[0], edges[1]), middle_of(lower, upper)[1]
    is_rough, is_pending = _beside_the_edge(f, edge, (scale + atol) / reach)
    # What is still rough in a narrow panel may be noise, which the value need not resolve.
    accepted = accepted & ~(is_rough & (width > 1 / 4))
    jumps = accepted & ((is_narrow & xp.any(rough > allowed)) | is_rough)

    # An integrand that has all but vanished needs no extrapolation, and nor does one that goes on.
    tail, doubt = xp.zeros_like(mass), _UNSEEN * xp.max(sizes[-8:], axis=0)
    is_past = v[-1] >= s.suspect - width / 2
    is_far = is_past & (v[-1] >= -math.log(eps) / 2)
    may_end = accepted & ((is_far & ~is_pending) | is_last)
    if interop.concrete(may_end) is not False:
        limit_of_sums, spread = _panels.beyond(width * _constant(_panels.SUMS, v) @ g, sizes)
        # In a tail such as 1 / (t log(t)^2), the limit creeps on for as long as it has so far.
        spread = xp.where(lingers, spread * v[-1] / (_panels.SPREAD * width), spread)
        better = may_end & (spread < doubt) & ~levels_off
        tail, doubt = xp.where(better, limit_of_sums, tail), xp.where(better, spread, doubt)
    tail, doubt = xp.where(accepted, tail, s.tail), xp.where(accepted, doubt, s.doubt)
    mass = s.mass + xp.where(accepted, mass, 0)
    last_size = xp.where(accepted, xp.max(sizes[-4:], axis=0), 0)
    is_small = xp.abs(tail) + last_size <= tolerance.acceptable * mass
    rises = last_size > xp.max(sizes[-16:-4], axis=0) + floor
    settled = xp.all(is_small & ~rises & (doubt <= tolerance.goal * mass + floor))
    # Far out, `f` may overflow before it has been followed to the end.
    is_infinite = xp.isinf(xp.where(s.side == 0, lower, upper))
    overflows = is_infinite & ~is_finite & (s.v > 0) & (width <= 1 / 16)
    # Before that, x / inf is zero. So nothing is known of a tail that ends in a fall to zero.
    lost = xp.where(jumps & is_infinite & (g[-1] == 0), _UNSEEN * xp.max(sizes, axis=0), 0)
    # Nor of one that still rises, however small it is.
    lost = xp.where(accepted & is_last & is_infinite & rises, xp.inf, lost)
    fades = settled & may_end & xp.all(mass > 0)
    # Beside 0 / 0 a formula is noise, so there is no looking further.
    is_blind = ~is_infinite & xp.any(xp.isnan(edge))
    ended = (accepted & is_last) | (fades & is_blind) | (settled & overflows)

    # Panels stay narrow while they cross one that was rejected, lest they miss what it saw.
    growth = xp.where(xp.all(rough <= goal / 64), 4 * width, 2 * width)
    widened = xp.clip(xp.where(is_past, growth, width), max=_WIDEST)
    widened = xp.where(is_infinite & (v[-1] < _SEARCHED), xp.clip(widened, max=2.0), widened)
    widened = xp.where(xp.any(scale == 0) & (v[-1] < _SEARCHED), xp.clip(widened, max=1.0), widened)
    widened = xp.where(fades, xp.inf, widened)
    return _March(
        side=xp.where(ended, s.side + 1, xp.where(is_narrow & ~is_finite, 3, s.side)),
        steps=s.steps + 1,
        v=xp.where(ended, 0, xp.where(accepted, v[-1], s.v)),
        width=xp.where(ended, _FIRST_WIDTH, xp.where(accepted, widened, width / 4)),
        suspect=xp.where(ended, 0, xp.where(accepted, s.suspect, v[-1])),
        total=s.total + xp.where(accepted, weights @ g, 0) + xp.where(ended, tail, 0),
        mass=mass,
        scale=scale,
        error=s.error + xp.where(accepted, width * rough, 0) + xp.where(ended, doubt, 0) + lost,
        tail=tail,
        doubt=doubt,
        has_faded=~ended & xp.where(accepted, fades, s.has_faded),
        continuous=s.continuous & ~jumps,
    )
