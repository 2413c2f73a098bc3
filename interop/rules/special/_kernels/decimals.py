"""Complex numbers and elementary functions in decimal arithmetic, at the context's precision."""

import cmath
import decimal
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from interop.rules.special._kernels.dual import Number


@dataclass(slots=True)
class Complex:
    """A complex number with decimal parts. A divisor must be real."""

    real: Decimal
    imag: Decimal

    def __add__(self, other: Number) -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Number) -> "Complex":
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Number) -> "Complex":
        return Complex(self.real / other, self.imag / other)

    def __abs__(self) -> Decimal:
        """Within a factor √2 of the modulus."""
        return abs(self.real) + abs(self.imag)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    __radd__ = __add__
    __rmul__ = __mul__


def convert(number: Any) -> Number:
    if np.iscomplexobj(number):
        return Complex(convert(number.real), convert(number.imag))
    numerator, denominator = number.as_integer_ratio()
    return Decimal(numerator) / denominator


def reciprocal(z: Number) -> Number:
    return z.conjugate() / (z * z.conjugate()).real


def exp(z: Number) -> Complex:
    """The phase is that of a small fraction of the angle, by its series, squared back up."""
    halvings = int(abs(z.imag)).bit_length() + 10
    angle = Complex(Decimal(0), z.imag / 2**halvings)
    phase = Complex(Decimal(1), Decimal(0))
    for n in range(decimal.getcontext().prec // 3 + 1, 0, -1):  # Each term gains three digits.
        phase = phase * angle / n + 1
    for _ in range(halvings):
        phase = phase * phase
    size: Decimal = z.real.exp()
    return phase * size


def log(z: complex) -> Complex:
    """By Newton's method from the logarithm in double, which also settles the side of the cut."""
    logarithm: Complex = convert(cmath.log(z))
    for _ in range(decimal.getcontext().prec.bit_length() - 2):  # Each step doubles the digits.
        logarithm = logarithm + convert(z) * exp(logarithm * -1) + -1
    return logarithm
