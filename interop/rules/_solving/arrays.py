"""Sizes of real vectors, and rows chosen by a loop's counter."""

import array_api_extra as xpx

import interop
from interop import Array


def largest(x: Array) -> Array:
    """The largest magnitude in a vector, which may be empty."""
    xp = interop.namespace(x)
    return xp.max(xp.abs(x)) if x.shape[0] else xp.sum(x)


def norm(x: Array) -> Array:
    """The Euclidean norm, scaled so that no square overflows or underflows."""
    xp = interop.namespace(x)
    scale = largest(x) + xp.finfo(x.dtype).smallest_normal
    scaled = x / scale
    return scale * xp.sqrt(xp.sum(scaled * scaled))


def row(table: Array, index: Array) -> Array:
    xp = interop.namespace(table)
    return xp.take(table, _as_indices(table, index), axis=0)[0]


def with_row(table: Array, index: Array, value: Array) -> Array:
    """`table` with one row replaced, in place where the engine allows it."""
    xp = interop.namespace(table)
    return xpx.at(table, _as_indices(table, index)).set(xp.asarray(value)[None], xp=xp)


def _as_indices(table: Array, index: Array) -> Array:
    """Under `vmap` a loop that has ended takes more turns, whose results are discarded. Its
    counter must then wrap around."""
    xp = interop.namespace(table)
    return xp.reshape(xp.asarray(index % table.shape[0]), (1,))
