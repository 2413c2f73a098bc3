"""sinc, whose derivatives by the quotient rule cancel near 0."""

import math
from collections.abc import Iterator

import numpy as np

import interop
from interop import Array, Example
from interop.rules.stable._arguments import inexact, quiet


@interop.primitive(elementwise=True)
def sinc(x: Array) -> Array:
    """sin(πx) / (πx), as `numpy.sinc`. It is 1 at 0, and 0 at other integers and at infinity."""
    return _by_recurrence(inexact(x)[0], 0)


@sinc.partials
def _(y: Array, x: Array) -> Array:
    return _sinc_derivative(x, order=1)


@sinc.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([0.0, 0.01, rng.uniform(0.2, 0.9), -3.0, 40.3]))
    yield Example(np.array([0.05j, 1.2 - 0.4j])).named("complex")
    yield Example(np.array(2e-9)).exact("x", -(np.pi**2) / 3 * 2e-9).named("beside zero")


@interop.primitive(elementwise=True)
@quiet
def _sinc_derivative(x: Array, *, order: int) -> Array:
    xp = interop.namespace(x)
    near = xp.abs(x) < order / (2 * math.pi)
    return xp.where(near, _by_series(x, order), _by_recurrence(x, order))


@_sinc_derivative.partials
def _(y: Array, x: Array, *, order: int) -> Array:
    return _sinc_derivative(x, order=order + 1)


def _by_series(x: Array, order: int) -> Array:
    """sinc x = ∫ cos(πxt) dt over [0, 1], differentiated under the integral and expanded."""
    square, total = x * x, 0.0
    for k in reversed(range(order % 2, order % 2 + 12 + 4 * order, 2)):
        sign = (-1) ** ((k + order) // 2)
        total = total * square + sign * math.pi ** (k + order) / math.factorial(k) / (k + order + 1)
    return total * x if order % 2 else total


@quiet
def _by_recurrence(x: Array, order: int) -> Array:
    """Differentiating x f = sin(πx) / π gives x f[n] + n f[n - 1] = π^(n - 1) sin(πx + nπ/2)."""
    xp = interop.namespace(x)
    # Taking out the nearest integer is exact, whereas πx is rounded.
    whole = xp.round(xp.real(x))
    angle, parity = math.pi * (x - whole), 1 - 2 * (whole - 2 * xp.floor(whole / 2))
    waves = [parity * wave(angle) for wave in (xp.sin, xp.cos)[: order + 1]]
    # Below this, sinc is 1 to rounding, and a complex quotient could underflow.
    result = xp.where(xp.abs(x) < 1e-10, 1, waves[0] / (math.pi * x))
    for n in range(1, order + 1):
        result = ((-1) ** (n // 2) * math.pi ** (n - 1) * waves[n % 2] - n * result) / x
    return xp.where(xp.isinf(whole), 0, result)
