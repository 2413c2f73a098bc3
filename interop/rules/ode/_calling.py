"""Calling a field, on the solution and a little way off it."""

from collections.abc import Callable
from typing import Any

import interop
from interop import Array
from interop.tree import flatten, unflatten

from .._callbacks import inexact_places
from .._solving import Field, largest, repeats
from ._tolerance import Control, finite, tie_breaker

FIELD = "odeint: argument 'f'"


def at_time(field: Field, y: Array, t: Array) -> Array:
    """The field is given its time in the precision of the state, which it may join to it."""
    if t.dtype != y.dtype:
        t = interop.namespace(y).astype(t, y.dtype)
    return field(y, t)


def nudged(x: Array, size: Array, amount: Array | int, control: Control) -> Array:
    """`x`, moved by `amount` times a small part of `size`, or of 1 where that is zero."""
    xp = interop.namespace(x, size)
    size = xp.where(size > 0, finite(size), 1)
    pattern = xp.reshape(tie_breaker(xp.reshape(size, (-1,)), 1), size.shape)
    return xp.astype(x + amount * (control.resolution**0.5 * size * pattern), x.dtype)


def with_leaves(field: Field, change: Callable[[int, Array], Array]) -> Any:
    """`field`, with `change(index, leaf)` for each of its inexact leaves."""
    leaves, structure = flatten(field)
    for index, place in enumerate(inexact_places(field)):
        leaves[place] = change(index, leaves[place])
    return unflatten(structure, leaves)


def fingerprint(field: Field, y: Array, t: Array, control: Control) -> Array:
    """The slope near a point of the solution, by which to tell later that `field` is the same.

    At the point itself, a state at rest or a parameter of zero would hide a changed coefficient.
    """
    xp = interop.namespace(y)
    other = with_leaves(field, lambda _, leaf: nudged(leaf, xp.abs(leaf), 1, control))
    return at_time(other, nudged(y, xp.abs(y), 1, control), t)


def is_same_slope(first: Array, again: Array, control: Control) -> Array:
    """To within the rounding of a sum that is taken in another order, or compiled another way."""
    size = interop.namespace(first).abs(finite(first))
    return repeats(first, again, control.eps**0.5 * size + control.resolution * largest(size))
