"""Sizes of real vectors, and rows chosen by a loop's counter."""

from collections.abc import Callable
from typing import TypeVar

import array_api_extra as xpx
from array_api_compat import device

import interop
from interop import Array

T = TypeVar("T")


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


def scattered(like: Array, seed: Array | int = 0) -> Array:
    """A vector of numbers between -1 and 1 in no simple ratio, and so in no special direction."""
    xp = interop.namespace(like)
    counts = xp.arange(1, like.shape[0] + 1, dtype=like.dtype, device=device(like))
    return xp.sin((1 + seed) * counts**1.5)


def eager_count(counter: Array) -> int | None:
    """A loop's counter as a number, unless it is traced or mapped, or the engine would compile."""
    if interop.engine_of(counter).fuses:
        return None
    return interop.concrete(counter)


def repeat_while(cond: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    """`interop.while_loop`, but in Python while values are known. Eager JAX then compiles nothing,
    and `body` may run host code."""
    while going := interop.concrete(cond(state)):
        state = body(state)
    return state if going is False else interop.while_loop(cond, body, state)


def repeat_if(needed: Array, turn: Callable[[T], T], state: T, count: int) -> T:
    """`count` turns, or none unless they are `needed`."""
    turns = repeat_while(
        lambda s: needed & (s[0] < count), lambda s: (s[0] + 1, turn(s[1])), (0, state)
    )
    return turns[1]


def row(table: Array, index: Array) -> Array:
    xp = interop.namespace(table)
    return xp.take(table, _as_indices(table, index), axis=0)[0]


def with_row(table: Array, index: Array, value: Array, *, owned: bool = False) -> Array:
    """`table` with one row replaced, in place where the engine allows it.

    It is `owned` if an earlier turn of the same eager loop made it from such a value. Then nothing
    else holds it and it has the value's batch axes, so no engine need copy it.
    """
    if owned and (at := eager_count(index)) is not None:
        table[at % table.shape[0]] = value
        return table
    xp = interop.namespace(table)
    return xpx.at(table, _as_indices(table, index)).set(xp.asarray(value)[None], xp=xp)


def _as_indices(table: Array, index: Array) -> Array:
    """Under `vmap` a loop that has ended takes more turns, whose results are discarded. Its
    counter must then wrap around."""
    xp = interop.namespace(table)
    return xp.reshape(xp.asarray(index % table.shape[0]), (1,))
