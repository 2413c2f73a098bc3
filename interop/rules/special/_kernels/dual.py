"""Dual numbers, which carry a derivative exactly through a series or a recurrence.

They nest: a dual number whose parts are dual numbers carries a second derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop.rules.special._kernels.arrays import Wrt

Number = Any  # a scalar, an array or a Dual


class Dual:
    """value + slope * ε, where ε² = 0."""

    __slots__ = ("slope", "value")
    __array_ufunc__ = None  # makes `array * dual` call __rmul__

    def __init__(self, value: Number, slope: Number) -> None:
        self.value = value
        self.slope = slope

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.slope)

    def __add__(self, other: Number) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __sub__(self, other: Number) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value - other.value, self.slope - other.slope)
        return Dual(self.value - other, self.slope)

    def __rsub__(self, other: Number) -> "Dual":
        return Dual(other - self.value, -self.slope)

    def __mul__(self, other: Number) -> "Dual":
        if isinstance(other, Dual):
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    def __truediv__(self, other: Number) -> "Dual":
        if isinstance(other, Dual):
            quotient = self.value / other.value
            return Dual(quotient, (self.slope - quotient * other.slope) / other.value)
        return Dual(self.value / other, self.slope / other)

    def __rtruediv__(self, other: Number) -> "Dual":
        quotient = other / self.value
        return Dual(quotient, -quotient * self.slope / self.value)

    __radd__ = __add__
    __rmul__ = __mul__


def variables(args: Sequence[Number], wrt: Wrt) -> list[Number]:
    """The arguments, set up so that `derivative` of a result is its derivative in `wrt`."""
    numbers = list(args)
    for chosen in wrt:
        numbers = [
            Dual(number, float(position == chosen)) if position in wrt else number
            for position, number in enumerate(numbers)
        ]
    return numbers


def from_partials(partial: Callable[[Wrt], Number], wrt: Wrt, taken: Wrt = ()) -> Number:
    """The number whose derivative in each subset of `wrt` is `partial(subset)`."""
    if not wrt:
        return partial(taken)
    inner = wrt[:-1]
    return Dual(
        from_partials(partial, inner, taken), from_partials(partial, inner, (wrt[-1], *taken))
    )


def derivative(number: Number, wrt: Wrt) -> Number:
    """The derivative that `number` carries."""
    for _ in wrt:
        number = number.slope if isinstance(number, Dual) else 0.0
    return number


def primal(number: Number) -> Number:
    """The plain value of `number`."""
    return primal(number.value) if isinstance(number, Dual) else number


def parts(number: Number) -> tuple[Number, Number]:
    """The value and the slope."""
    return (number.value, number.slope) if isinstance(number, Dual) else (number, 0.0)


def where(condition: Any, first: Number, second: Number) -> Number:
    if not isinstance(first, Dual) and not isinstance(second, Dual):
        return np.where(condition, first, second)
    return Dual(*(where(condition, a, b) for a, b in zip(parts(first), parts(second))))


def exp(x: Number) -> Number:
    if not isinstance(x, Dual):
        return np.exp(x)
    value = exp(x.value)
    return Dual(value, value * x.slope)


def log(x: Number) -> Number:
    if not isinstance(x, Dual):
        return np.log(x)
    return Dual(log(x.value), x.slope / x.value)


def log1p(x: Number) -> Number:
    if not isinstance(x, Dual):
        return np.log1p(x)
    return Dual(log1p(x.value), x.slope / (1 + x.value))


def sqrt(x: Number) -> Number:
    if not isinstance(x, Dual):
        return np.sqrt(x)
    value = sqrt(x.value)
    return Dual(value, x.slope / (2 * value))


def sin_cos_pi(x: Number) -> tuple[Number, Number]:
    """sin(πx) and cos(πx) for real x, with exact zeros."""
    if isinstance(x, Dual):
        sine, cosine = sin_cos_pi(x.value)
        return Dual(sine, np.pi * cosine * x.slope), Dual(cosine, -np.pi * sine * x.slope)
    whole = np.round(x)
    sign, rest = 1 - 2 * (whole % 2), x - whole
    return sign * np.sin(np.pi * rest), sign * np.sin(np.pi * (0.5 - abs(rest)))


def polynomial(coefficients: Sequence[Number], x: Number) -> Number:
    """Σ coefficients[k] x^k."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
