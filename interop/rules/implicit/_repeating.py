"""A solver's function must give the same results whenever it is called.

The solver calls it many times, and each derivative calls it again, perhaps much later. So a few of
its values near the solution are kept, and each later use is checked against them.
"""

from typing import Any

import numpy as np

import interop
from interop import Array, ZeroTangent
from interop.tree import flatten, unflatten

from .._callbacks import is_inexact
from .._solving import Field, largest, repeats, require, require_repeated
from ._rounding import Function, sampled
from ._settings import Settings

_NUDGE = 2.0**-10
_TRIES = 2
"""Dropout on a few elements often repeats itself by chance."""


def require_solution(
    converged: Array, x: Array, fn: Function, start: Array, settings: Settings, advice: str
) -> Array:
    """As `require`, but no advice on solving helps if `fn` does not repeat itself."""
    if interop.concrete(converged) is False:
        xp = interop.namespace(x)
        point = xp.where(xp.isfinite(x), x, start)
        for _ in range(_TRIES):
            refuse_if_random(fn, point, settings)
    return require(converged, x, advice)


def refuse_if_random(fn: Function, x: Array, settings: Settings) -> None:
    """An early error, where values are known."""
    if interop.concrete(largest(x) >= 0):
        _compared(_values_near(fn, x), _values_near(fn, x), x, settings)


def witnessed(field: Field, x: Array, settings: Settings) -> Array:
    """The solution `x`, with derivatives that fail unless `field` still does what it does now."""
    field, point = interop.stop_gradient((field, x))
    return _witnessed(x, field, _testimony(field, point), settings=settings)


def _values_near(fn: Function, x: Array) -> list[Array]:
    """At a solution, and more so at zero, many functions agree. So most of these are beside it,
    at points that keep its structure: they are as positive or as definite as it is."""
    xp, size = interop.namespace(x), largest(x)
    with np.errstate(all="ignore"):
        lift = xp.where(size > 0, xp.finfo(x.dtype).eps * size, _NUDGE)
        return sampled(fn, x, xp.where(x == 0, lift, -_NUDGE * x), (0, 1, 2))


@interop.primitive
def _testimony(field: Field, x: Array) -> list[Array]:
    """A parameter that is zero hides whatever multiplies it, though not from the derivative."""
    xp, (leaves, structure) = interop.namespace(x), flatten(field)
    for place, leaf in enumerate(leaves):
        if is_inexact(leaf) and interop.concrete(is_zero := ~xp.any(leaf != 0)) is not False:
            leaves[place] = xp.where(is_zero, leaf + _NUDGE, leaf)
    return _values_near(unflatten(structure, leaves), x)


def _compared(first: list[Array], again: list[Array], x: Array, settings: Settings) -> Array:
    xp = interop.namespace(x)
    with np.errstate(all="ignore"):
        terms = xp.abs(first[0]) + xp.abs(first[1] - first[2]) / _NUDGE
        # A device that adds in no fixed order does not repeat the last digits.
        noise = settings.eps**0.75 * xp.where(xp.isfinite(terms), terms, 0)
        repeated = repeats(xp.stack(first), xp.stack(again), noise)
    return require_repeated(repeated, x, settings.packing.source)


def _checked(value: Array, x: Array, field: Field, seen: list[Array], settings: Settings) -> Array:
    again = _testimony(*interop.stop_gradient((field, x)))
    return value * _compared(seen, again, interop.namespace(x).ones_like(x), settings)


@interop.primitive
def _witnessed(x: Array, field: Field, seen: list[Array], *, settings: Settings) -> Array:
    return _checked(x, x, field, seen, settings)


@_witnessed.frule(lazy=True)
def _witnessed_forward(
    tangents: Any, x: Array, field: Field, seen: list[Array], *, settings: Settings
) -> Any:
    return _witnessed(x, field, seen, settings=settings), _checked(
        tangents[0], x, field, seen, settings
    )


@_witnessed.rrule
def _witnessed_reverse(x: Array, field: Field, seen: list[Array], *, settings: Settings) -> Any:
    def pullback(dx: Array) -> Any:
        return _checked(dx, x, field, seen, settings), ZeroTangent, ZeroTangent

    return _witnessed(x, field, seen, settings=settings), pullback
