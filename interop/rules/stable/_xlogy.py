"""x log y, which is 0 wherever x is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk
from interop.rules.stable._arguments import inexact, quiet


@interop.primitive(elementwise=True)
@quiet
def xlogy(x: Array, y: Array) -> Array:
    """x log(y), and 0 where x is 0, as `scipy.special.xlogy`."""
    xp, (x, y) = interop.namespace(x, y), inexact(x, y)
    return xp.where((x == 0) & ~xp.isnan(y), 0, x * xp.log(y))


@xlogy.partials
def _(value: Array, x: Array, y: Array) -> tuple[Any, Any]:
    xp, (x, y) = interop.namespace(x, y), inexact(x, y)
    return Thunk(quiet(lambda: xp.log(y))), Thunk(lambda: _quotient(x, y, order=1))


@xlogy.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[0.0], [rng.normal()]]), np.array([3.5, 0.01]))
    yield Example(np.array([0.5 - 1j, 0]), np.array([-2 + 1j, 1j])).named("complex")
    yield Example(np.array(0.0), np.array(0.0)).fixed("x").exact("y", 0.0).named("at 0")


@interop.primitive(elementwise=True)
@quiet
def _quotient(x: Array, y: Array, *, order: int) -> Array:
    """x / y^order, and 0 where x is 0."""
    xp, quotient = interop.namespace(x, y), x
    for _ in range(order):
        quotient = quotient / y
    return xp.where((x == 0) & ~xp.isnan(y), 0, quotient)


@_quotient.partials
def _(value: Array, x: Array, y: Array, *, order: int) -> tuple[Any, Any]:
    return (
        Thunk(lambda: _quotient(interop.namespace(y).ones_like(y), y, order=order)),
        Thunk(lambda: -order * _quotient(x, y, order=order + 1)),
    )
