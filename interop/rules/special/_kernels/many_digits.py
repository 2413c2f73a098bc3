"""The last resort for 1F1 and 2F1: one element at a time, with as many digits as it takes.

It sums the series, and for 2F1 goes on by Taylor steps as `continuation` does. Whatever cancels,
more digits mend it, so the precision rises until two results agree.
"""

import decimal
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import count, islice, pairwise
from typing import Any

import numpy as np

from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.continuation import next_corner
from interop.rules.special._kernels.dual import Dual, Number
from interop.rules.special._kernels.series import Estimate, Moves

# These bound the time that one element can take. 1F1 needs one sum, and 2F1 one for each step.
_CONFLUENT_DIGITS = (32, 48, 96, 192, 384, 768, 1536)
_GAUSS_DIGITS = (32, 48, 96, 144)
_MOST_STEPS = 120
_MOST_TERMS = 12_000
_AGREEMENT = Decimal("1e-13")


@dataclass(slots=True)
class _Complex:
    """A complex number with decimal parts. A divisor must be real."""

    real: Decimal
    imag: Decimal

    def __add__(self, other: Number) -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Number) -> "_Complex":
        real = self.real * other.real - self.imag * other.imag
        return _Complex(real, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Number) -> "_Complex":
        return _Complex(self.real / other, self.imag / other)

    def __abs__(self) -> Decimal:
        """Within a factor √2 of the modulus."""
        return abs(self.real) + abs(self.imag)

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, -self.imag)

    __radd__ = __add__
    __rmul__ = __mul__


def estimate(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """Only the slope if a parameter moves, and otherwise the value. It is NaN or accurate."""
    results = np.array([_settled(row, point, moves) for *row, point in zip(*parameters, z)])
    number = results if np.iscomplexobj(z) else results.real
    return Estimate(Dual(number, number), Dual(0.0, 0.0))


def _settled(parameters: list[Any], z: Any, moves: Moves) -> complex:
    gauss = len(parameters) == 3
    path = _path(parameters, z) if gauss else [z]
    # Every precision must keep a tiny parameter in p + n, or they would agree on another function.
    extra = max(-Decimal(float(p)).adjusted() for p in [1, *parameters] if p)
    if path[-1] != z or extra > 30:
        return math.nan
    previous: Number = Decimal("NaN")
    for digits in _GAUSS_DIGITS if gauss else _CONFLUENT_DIGITS:
        with decimal.localcontext(decimal.Context(digits + extra, traps=[])):
            numbers = [Dual(_decimal(p), Decimal(move)) for p, move in zip(parameters, moves)]
            total = _along([_decimal(point) for point in path], numbers)
            result = total.slope if any(moves) else total.value
            if abs(result + previous * -1) <= _AGREEMENT * abs(result):
                return complex(result.real, result.imag)
            previous = result
    return math.nan


def _decimal(number: Any) -> Number:
    if np.iscomplexobj(number):
        return _Complex(_decimal(number.real), _decimal(number.imag))
    numerator, denominator = number.as_integer_ratio()
    return Decimal(numerator) / denominator


def _path(parameters: list[Any], z: Any) -> list[Any]:
    """Points that lead to z. Each is at most half-way from the last to a singularity."""
    length: Any = 0.5
    path, here = [], 0 * z
    for _ in range(_MOST_STEPS):
        corner = next_corner(parameters, here, z)[()]
        gap = corner - here
        here = corner if abs(gap) <= length else here + gap / abs(gap) * length
        path.append(here)
        if here == z:
            break
        length = min(abs(here), abs(1 - here)) / 2
    return path


def _along(path: list[Number], parameters: list[Dual]) -> Dual:
    """F at the end of the path."""
    # Terms may fall and grow again until n has passed the parameters.
    least = 2 * int(max(abs(p.value) for p in parameters)) + 4
    value, scaled = _sums(_series_terms(parameters, path[0]), least)
    rate = scaled * _reciprocal(path[0])
    for here, there in pairwise(path):
        step = there + here * -1
        value, scaled = _sums(_taylor_terms(parameters, here, step, value, rate * step), least)
        rate = scaled * _reciprocal(step)
    return value


def _reciprocal(z: Number) -> Number:
    return z.conjugate() / (z * z.conjugate()).real


def _series_terms(parameters: list[Dual], z: Number) -> Iterator[Dual]:
    *upper, c = parameters
    term = Dual(Decimal(1), Decimal(0))
    for n in count():
        yield term
        term = term * (math.prod(p + n for p in upper) / ((c + n) * (n + 1))) * z


def _taylor_terms(
    parameters: list[Dual], here: Number, step: Number, older: Dual, newer: Dual
) -> Iterator[Dual]:
    """Those of 2F1 about `here`, from the first two, by its differential equation."""
    a, b, c = parameters
    over_p = step * _reciprocal(here * (1 + here * -1))
    of_older, of_newer = over_p * step, ((a + b + 1) * here + c * -1) * over_p
    growth = (here * 2 + -1) * over_p
    for k in count():
        yield older
        following = older * ((a + k) * (b + k) / (k + 1)) * of_older + newer * of_newer
        older, newer, of_newer = newer, following / (k + 2), of_newer + growth


def _sums(terms: Iterable[Dual], least: int) -> tuple[Dual, Dual]:
    """Σ t[n] and Σ n t[n], until two terms in a row are below the precision."""
    unit, quiet = Decimal(1).scaleb(-decimal.getcontext().prec), 0
    total = weighted = Dual(Decimal(0), Decimal(0))
    for n, term in enumerate(islice(terms, _MOST_TERMS)):
        total, weighted = total + term, weighted + term * n
        if n >= least:
            small = abs(term.value) <= unit * abs(total.value)
            quiet = quiet + 1 if small and abs(term.slope) <= unit * abs(total.slope) else 0
            if quiet == 2:
                return total, weighted
    return total * Decimal("NaN"), weighted
