"""The logarithm of a sum of two exponentials, in which a term of -inf has no weight."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk
from interop.rules._speed import is_known_finite
from interop.rules.stable._arguments import inexact, quiet


@interop.primitive(elementwise=True)
def logaddexp(x1: Array, x2: Array) -> Array:
    """log(exp(x1) + exp(x2)), as `numpy.logaddexp`. An argument of -inf has derivative 0."""
    return interop.namespace(x1, x2).logaddexp(*inexact(x1, x2))


@logaddexp.partials
def _(y: Array, x1: Array, x2: Array) -> tuple[Any, Any]:
    return Thunk(lambda: _share(*inexact(x1, x2))), Thunk(lambda: _share(*inexact(x2, x1)))


@logaddexp.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([rng.normal(), 0.5, -np.inf, 900.0]), np.array([0.2, 0.5, 1.0, 903.0]))


@interop.primitive(elementwise=True)
@quiet
def _share(own: Array, other: Array) -> Array:
    """exp(own) / (exp(own) + exp(other))."""
    xp = interop.namespace(own, other)
    share = xp.reciprocal(xp.exp(other - own) + 1)
    if is_known_finite(share):
        return share
    return xp.where(own == -xp.inf, 0, xp.where(own == other, 0.5, share))


@_share.partials
def _(y: Array, own: Array, other: Array) -> tuple[Any, Any]:
    slope = y * _share(other, own)  # not y (1 - y), which rounds to 0
    return slope, Thunk(lambda: -slope)
