"""Divided differences of a function that is known only by its code.

Each is both a difference quotient and a mean of a derivative over the points. The quotient loses
digits as the points close in, and a quadrature of the mean as they part. How close is close depends
on the function, so both are computed, and the quadrature is used where the quotient cannot tell
it from the truth.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import interop
from interop import Array

from ._matrices import epsilon, largest

Elementwise = Callable[[Array], Array]


class Table(NamedTuple):
    values: Array
    errors: Array


def with_slope(f: Elementwise, x: Array, step: Array = 1.0) -> tuple[Array, Array]:
    return interop.frule_via_ad((interop.namespace(x).ones_like(x) * step,), f, x)


def slope(f: Elementwise, step: Array = 1.0) -> Elementwise:
    return lambda x: with_slope(f, x, step)[1]


def midpoints(w: Array) -> Array:
    return w[..., :, None] / 2 + w[..., None, :] / 2


def _pairs(x: Array) -> tuple[Array, Array]:
    return x[..., :, None], x[..., None, :]


def _choose(
    mean: Array, node: Array, difference: Array, gap: Array, noise: Array, size: Array
) -> tuple[Array, Array]:
    """The better of `mean` and `difference / gap`, and whether that is `mean`.

    `noise` is the rounding error of `difference`, unless the function cancels inside, as
    `exp(x) - 1` does. So a derivative that is flat, with `mean` equal to one `node` of its
    quadrature, is believed too, if the rounding of terms of the function's `size`, or of 1,
    explains the mismatch. More than that is a step or a dead zone between the points.
    """
    xp, eps = interop.namespace(mean, difference), epsilon(gap)
    mismatch = xp.abs(mean * gap - difference)
    flat = xp.abs(mean - node) <= eps**0.5 * xp.abs(mean)
    hidden = xp.minimum(eps**0.75 * size + 4 * eps, eps**0.5 * size)
    agrees = (mismatch <= noise) | (flat & (mismatch <= hidden))
    by_mean = (gap == 0) | (agrees & xp.isfinite(mean))
    return xp.where(by_mean, mean, difference / xp.where(by_mean, 1.0, gap)), by_mean


@np.errstate(all="ignore")  # A midpoint may lie outside the domain; the quotient then serves.
def first(f: Elementwise, w: Array) -> Table:
    """`f[w_i, w_j]`, by Simpson's rule or the quotient."""
    xp, eps = interop.namespace(w), epsilon(w)
    y, slopes = with_slope(f, w)
    middle, (left, right) = slope(f)(midpoints(w)), _pairs(slopes)
    mean = (left + right + 4 * middle) / 6
    shifts = xp.where(w == 0, 0.0, xp.abs(w * slopes))
    # A function that adds 1 to its argument and takes it off again moves in whole roundings of 1.
    roundings = xp.abs(y / slopes) * (2 / eps)
    adds_one = (w != 0) & (xp.abs(roundings - xp.round(roundings)) <= eps**0.5 * roundings)
    noise = 4 * eps * xp.add(*_pairs(xp.abs(y) + shifts + xp.where(adds_one, xp.abs(slopes), 0.0)))
    gap, difference = xp.subtract(*_pairs(w)), xp.subtract(*_pairs(y))
    values, by_mean = _choose(mean, middle, difference, gap, noise, largest(y)[..., None])
    return Table(values, xp.where(by_mean, 64 * eps * xp.abs(mean), noise / xp.abs(gap)))


def second(f: Elementwise, w: Array, unit: Array) -> Callable[[slice], Array]:
    """A function that gives `unit * f[w_i, w_k, w_j]`, on axes `(i, k, j)`, for a slice of `k`.

    The quadrature is on the midpoints of the triangle's sides. The quotient is summed over all
    three sides, which weights the longest most and needs no sorting.
    """
    xp, table = interop.namespace(w), first(f, w)
    with np.errstate(all="ignore"):
        curvatures = slope(slope(f), unit)(midpoints(w)) / 2
    gaps = xp.subtract(*_pairs(w)) / unit
    size = largest(table.values, axis=(-2, -1))[..., None]

    @np.errstate(all="ignore")
    def slab(k: slice) -> Array:
        def sides(x: Array) -> tuple[Array, Array, Array]:
            return x[..., :, k, None], x[..., None, k, :], x[..., :, None, :]

        (ik, kj, ij), spans, nodes = sides(table.values), sides(gaps), sides(curvatures)
        steps = ij - kj, ik - ij, ik - kj
        difference = sum(xp.sign(span) * step for span, step in zip(spans, steps))
        gap, noise = sum(map(xp.abs, spans)), 2 * sum(sides(table.errors))
        farthest = xp.where(xp.abs(spans[0]) > xp.abs(spans[1]), nodes[1], nodes[0])
        return _choose(sum(nodes) / 3, farthest, difference, gap, noise, size)[0]

    return slab
