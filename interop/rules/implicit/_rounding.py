"""How small rounding lets each element of a function's result be.

An element has no scale but its own: that of the terms that were added to make it. Where the terms
are constants inside the function, as in `exp(x) - 1`, only the noise that they leave shows them.
Each measure here errs low, so an unlucky probe asks for more work and never for less.
"""

from collections.abc import Callable

from array_api_compat import device

import interop
from interop import Array

from .._solving import repeat_while

Function = Callable[[Array], Array]
_Search = tuple[Array, Array, Array, Array]
"""A seed, a spacing, the highest stairs so far, and the noise that they prove."""

_PROBES = 3
_SPAN = 4096
"""The length of the line along which noise is sought, in units of the spacing."""
_SITES = (613, 1410, 2111, 2730, 3569)
"""Where neighbours are compared. The gaps are primes, so no ripple fits them all."""
_PLACES = (0, *_SITES, *(site + 1 for site in _SITES), _SPAN)


def irregular(x: Array, seed: Array) -> Array:
    """`x` times numbers between -1 and 1, which follow no pattern that a function could share."""
    xp = interop.namespace(x)
    places = xp.arange(1, x.shape[0] + 1, dtype=xp.float32, device=device(x))
    return x * xp.astype(xp.cos(1000 * xp.sin(places) * (seed + 1)), x.dtype)


def term_sizes(apply: Function, x: Array, needed: Array) -> Array:
    """A lower bound on `|A| |x|` for the linear map `apply`. It is zero unless it is `needed`."""
    xp = interop.namespace(x)

    def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        seed, sizes = state
        found = xp.abs(apply(irregular(x, seed)))
        return seed + 1, xp.where(xp.isfinite(found) & (found > sizes), found, sizes)

    return repeat_while(lambda s: needed & (s[0] < _PROBES), probe, (0, xp.zeros_like(x)))[1]


def noise_near(
    fn: Function,
    x: Array,
    spacings: tuple[Array, Array],
    wanted: Array,
    slight: Array,
    seed: Array,
) -> Array:
    """The rounding noise in `fn` near `x`. It is sought at spacings that double from the first of
    `spacings` to the second, until each element has shown as much as is `wanted`.

    Rounding makes a staircase of a line: neighbouring points do not have the slope that distant
    ones have. Ripples do that too. So, unless the noise is `slight`, the treads must be parallel.
    """
    xp, (narrowest, widest) = interop.namespace(x), spacings

    def going(state: _Search) -> Array:
        _, spacing, _, noise = state
        return xp.any(noise < wanted) & xp.any((spacing > 0) & (spacing <= widest))

    def probe(state: _Search) -> _Search:
        seed, spacing, highest, noise = state
        unit = irregular(xp.minimum(spacing, widest), seed)
        values = xp.stack(sampled(fn, x, unit, _PLACES))
        places = xp.asarray(_PLACES, dtype=x.dtype, device=device(x))[:, None]
        # `x - f(x)` may have no slope, where `f` has one.
        lines = values, values - places * unit
        height = xp.maximum(*(_stair_height(line, places, slight) for line in lines))
        # A spacing may happen to fit a ripple, so more than slight noise must show twice.
        confirmed = xp.where(height <= slight, height, xp.minimum(height, highest))
        return seed + 1, 2 * spacing, xp.maximum(highest, height), xp.maximum(noise, confirmed)

    return repeat_while(going, probe, (seed, narrowest, xp.zeros_like(x), xp.zeros_like(x)))[3]


def widest_spacing(peak: Array, eps: float) -> Array:
    """Stairs that are coarse beside both an element and 1 are the function's own, as `floor`'s."""
    return eps**0.5 * interop.namespace(peak).clip(peak, 1)


def _stair_height(values: Array, places: Array, slight: Array) -> Array:
    xp, count = interop.namespace(values), len(_SITES)
    slope = (values[-1] - values[0]) / _SPAN
    errors = values - values[0] - places * slope
    height = xp.max(xp.abs(errors), axis=0)
    treads = xp.sort(errors[count + 1 : -1] - errors[1 : count + 1], axis=0)
    tilt = xp.abs(treads[count // 2])
    # One pair of neighbours may lie across a riser.
    spread = xp.minimum(treads[-1] - treads[1], treads[-2] - treads[0])
    is_line = (height <= 64 * xp.abs(slope)) & (tilt > xp.abs(slope) / 32)
    is_rough = (height <= slight) & (height <= 8 * (treads[-1] - treads[0]))
    return xp.where(is_line & (is_rough | (spread <= tilt / 32)), height, 0)


def sampled(fn: Function, x: Array, direction: Array, places: tuple[int, ...]) -> list[Array]:
    """`fn(x + t * direction)` for each `t` in `places`, from one copy of `fn` if it is compiled."""
    xp = interop.namespace(x)

    def sample(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        index, results = state
        t = sum((index == i) * place for i, place in enumerate(places))
        return index + 1, [*results[1:], fn(x + xp.astype(t, x.dtype) * direction)]

    start = xp.asarray(0, device=device(x)), [xp.zeros_like(x) for _ in places]
    return repeat_while(lambda s: s[0] < len(places), sample, start)[1]
