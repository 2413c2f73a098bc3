"""sinc, whose derivatives by the quotient rule cancel near 0."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, ZeroTangent
from interop.rules._precision import computes_in_single, is_half, widened
from interop.rules._speed import is_known_finite
from interop.rules.linalg._matrices import is_complex
from interop.rules.stable._arguments import inexact, quiet


@interop.primitive(elementwise=True)
@quiet
@computes_in_single
def sinc(x: Array) -> Array:
    """sin(πx) / (πx), as `numpy.sinc`. It is 1 at 0, and 0 at other integers and at infinity."""
    xp, (x,) = interop.namespace(x), inexact(x)
    quotient = _sin_pi(x) / (math.pi * x)
    if not is_complex(x) and is_known_finite(quotient):
        return quotient
    # Below this, sinc is 1 to rounding, and a complex quotient could underflow.
    return _fading(x, xp.where(xp.abs(x) < 1e-10, 1, quotient))


@sinc.partials
def _(y: Array, x: Array) -> Array:
    if is_half(x):  # The formula cancels more digits than y has.
        x = widened(x)
        y = sinc(x)
    return _sinc_derivative(x, y, order=1)


@sinc.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([0.0, 0.01, rng.uniform(0.2, 0.9), -3.0, 40.3]))
    yield Example(np.array([0.05j, 1.2 - 0.4j])).named("complex")
    yield Example(np.array(2e-9)).exact("x", -(np.pi**2) / 3 * 2e-9).named("beside zero")


@interop.primitive(elementwise=True)
@quiet
def _sinc_derivative(x: Array, previous: Array, *, order: int) -> Array:
    """Differentiating x f = sin(πx) / π gives x f[n] + n f[n - 1] = π^(n - 1) sin(πx + nπ/2)."""
    xp, wave = interop.namespace(x), _cos_pi(x) if order % 2 else _sin_pi(x)
    if order > 1:
        wave, previous = (-1) ** (order // 2) * math.pi ** (order - 1) * wave, order * previous
    near = xp.abs(x) < order / (2 * math.pi)
    result = xp.where(near, _by_series(x, order), (wave - previous) / x)
    return result if is_known_finite(result) else _fading(x, result)


@_sinc_derivative.partials
def _(y: Array, x: Array, previous: Array, *, order: int) -> tuple[Array, Any]:
    return _sinc_derivative(x, y, order=order + 1), ZeroTangent


def _by_series(x: Array, order: int) -> Array:
    """sinc x = ∫ cos(πxt) dt over [0, 1], differentiated under the integral and expanded."""
    square, total = x * x, 0.0
    for k in reversed(range(order % 2, order % 2 + 12 + 4 * order, 2)):
        sign = (-1) ** ((k + order) // 2)
        total *= square
        total += sign * math.pi ** (k + order) / math.factorial(k) / (k + order + 1)
    return total * x if order % 2 else total


def _sin_pi(x: Array) -> Array:
    """Taking out the nearest integer is exact, whereas πx is rounded."""
    xp = interop.namespace(x)
    whole = xp.round(xp.real(x))
    half = whole * 0.5
    signed_pi = (xp.floor(half) - half) * (4 * math.pi) + math.pi  # Negative if `whole` is odd.
    return xp.sin((x - whole) * signed_pi)


def _cos_pi(x: Array) -> Array:
    xp = interop.namespace(x)
    half = x * 0.5
    return xp.cos((half - xp.round(xp.real(half))) * (2 * math.pi))


def _fading(x: Array, result: Array) -> Array:
    xp = interop.namespace(x)
    return xp.where(xp.isinf(xp.real(x)), 0, result)
