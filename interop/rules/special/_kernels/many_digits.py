"""The last resort for 1F1 and 2F1: one element at a time, with as many digits as it takes.

It sums the series, and for 2F1 goes on by Taylor steps as `continuation` does. For 1F1 of a large
argument it sums the asymptotic series. Whatever cancels, more digits mend it, so the precision
rises until two results agree.
"""

import decimal
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import count, islice, pairwise
from typing import Any

import numpy as np

from interop.rules.special._kernels import decimals
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.continuation import next_corner
from interop.rules.special._kernels.decimals import convert, reciprocal
from interop.rules.special._kernels.dual import Dual, Number
from interop.rules.special._kernels.series import Estimate, Moves

# These bound the time that one element can take. 1F1 needs one sum, and 2F1 one for each step.
_CONFLUENT_DIGITS = (32, 48, 96, 192, 384, 768, 1536)
_GAUSS_DIGITS = (32, 48, 96, 144)
_LARGEST_CONFLUENT_PARAMETER = 300
_LARGEST_GAUSS_PARAMETER = 75
_MOST_STEPS = 120
_MOST_TERMS = 12_000
_AGREEMENT = Decimal("1e-13")
# From here the terms of the asymptotic series fall far enough, up to the largest parameters.
_ASYMPTOTIC_FROM = 3000


def estimate(parameters: list[Vector], z: Vector, moves: Moves, shift: int = 0) -> Estimate:
    """Only the slope if a parameter moves, and otherwise the value. It is NaN or accurate.

    `shift` is added to each parameter, with no rounding to double.
    """
    results = np.array([_settled(row, point, moves, shift) for *row, point in zip(*parameters, z)])
    number = results if np.iscomplexobj(z) else results.real
    return Estimate(Dual(number, number), Dual(0.0, 0.0))


def _settled(parameters: list[Any], z: Any, moves: Moves, shift: int) -> complex:
    gauss = len(parameters) == 3
    path = _path(parameters, z) if gauss else [z]
    # Every precision must keep a tiny parameter in p + n, or they would agree on another function.
    extra = max(-Decimal(float(p)).adjusted() for p in [1, *parameters] if p)
    largest = _LARGEST_GAUSS_PARAMETER if gauss else _LARGEST_CONFLUENT_PARAMETER
    if path[-1] != z or extra > 30 or max(map(abs, parameters)) >= largest:
        return math.nan
    previous: Number = Decimal("NaN")
    for digits in _GAUSS_DIGITS if gauss else _CONFLUENT_DIGITS:
        with decimal.localcontext(decimal.Context(digits + extra, traps=[])):
            numbers = [Dual(convert(p) + shift, Decimal(m)) for p, m in zip(parameters, moves)]
            if not gauss and abs(z) >= _ASYMPTOTIC_FROM:
                total = _asymptotic(numbers, complex(z))
            else:
                total = _along([convert(point) for point in path], numbers)
            result = total.slope if any(moves) else total.value
            if not np.iscomplexobj(z):
                result = result.real
            if abs(result + previous * -1) <= _AGREEMENT * abs(result):
                return complex(result.real, result.imag)
            previous = result
    return math.nan


def _asymptotic(parameters: list[Dual], z: complex) -> Dual:
    """1F1 as an exponential part and an algebraic one (DLMF 13.7.2)."""
    a, c = parameters
    total = Dual(Decimal(0), Decimal(0))
    for w, power, pole, growth in (z, a - c, a, z), (-z, -a, c - a, 0j):
        terms = _series_terms([-power, 1 - pole], [], reciprocal(convert(w)))
        series, _ = _sums(terms, _least_terms(parameters))
        total += series * _exp(power * decimals.log(w) + convert(growth)) * _reciprocal_gamma(pole)
    return total * (1 / _reciprocal_gamma(c))


def _exp(x: Dual) -> Dual:
    value = decimals.exp(x.value)
    return Dual(value, value * x.slope)


def _reciprocal_gamma(x: Dual) -> Dual:
    """1 / Γ(x), which keeps its digits beside a pole.

    For x from 1 to 2, Euler's integral may stop at a T for which exp(-T) is below the precision.
    It is then T^x exp(-T) 1F1(1; x + 1; T) / x (DLMF 8.5.1).
    """
    factor = one = Dual(Decimal(1), Decimal(0))
    while x.value < 1:
        factor, x = factor * x, x + 1
    while x.value > 2:
        factor, x = factor / (x - 1), x - 1
    end = Decimal(3 * decimal.getcontext().prec)
    series, _ = _sums(_series_terms([one], [x + 1], end), int(end))
    scale = (end - x.value * end.ln()).exp()
    return factor * x * Dual(scale, -scale * end.ln() * x.slope) / series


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
    least = _least_terms(parameters)
    value, scaled = _sums(_series_terms(parameters[:-1], parameters[-1:], path[0]), least)
    rate = scaled * reciprocal(path[0])
    for here, there in pairwise(path):
        step = there + here * -1
        value, scaled = _sums(_taylor_terms(parameters, here, step, value, rate * step), least)
        rate = scaled * reciprocal(step)
    return value


def _least_terms(parameters: list[Dual]) -> int:
    """Terms may fall and grow again until n has passed the parameters."""
    return 2 * int(max(abs(p.value) for p in parameters)) + 4


def _series_terms(upper: list[Dual], lower: list[Dual], z: Number) -> Iterator[Dual]:
    term = Dual(Decimal(1), Decimal(0))
    for n in count():
        yield term
        below = math.prod([p + n for p in lower], start=n + 1)
        term = term * (math.prod(p + n for p in upper) / below) * z


def _taylor_terms(
    parameters: list[Dual], here: Number, step: Number, older: Dual, newer: Dual
) -> Iterator[Dual]:
    """Those of 2F1 about `here`, from the first two, by its differential equation."""
    a, b, c = parameters
    over_p = step * reciprocal(here * (1 + here * -1))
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
