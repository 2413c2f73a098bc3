"""Hypergeometric series with their derivative in a parameter, and a bound on their error."""

from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import add, mul
from typing import Any

import numpy as np

from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.dual import Dual

Moves = tuple[int, ...]  # the rate at which each parameter changes

_MOST_TERMS = 40_000
_MOST_ASYMPTOTIC_TERMS = 400
_STRIDE = 8  # terms between tests for convergence
_RESCALE_AT = 1e100


@dataclass
class Estimate:
    """A value and its slope in a parameter, with a bound on each one's error.

    All four are in units of exp(exponent).
    """

    number: Dual
    error: Dual
    exponent: Any = 0.0

    def times(self, factor: Dual, error: Dual, exponent: Any = 0.0) -> "Estimate":
        """The product with `factor * exp(exponent)`. The exponent has no slope."""
        bound = self.error * absolute(factor) + absolute(self.number) * error
        return Estimate(self.number * factor, bound, self.exponent + exponent)

    def unscaled(self) -> "Estimate":
        """The same, with exponent 0."""
        half = np.exp(self.exponent / 2)
        error = self.error + absolute(self.number) * (np.finfo(float).eps * abs(self.exponent))
        return Estimate(self.number * half * half, error * abs(half) * abs(half))


def absolute(number: Dual) -> Dual:
    return Dual(abs(number.value), abs(number.slope))


def epsilon(array: Vector) -> float:
    return float(np.finfo(array.dtype).eps)


@dataclass
class Series:
    """Σ Π(upper)_n / Π(lower)_n z^n / n!, with one or two upper parameters and at most one lower.

    `moves` has the rate of change of each parameter, the upper ones first: -1, 0 or 1. If just the
    first and the lower one move, both at rate 1, `gap` may give their difference exactly.
    """

    upper: list[Vector]
    lower: list[Vector]
    z: Vector
    moves: Moves
    gap: Vector | None = None

    def take(self, chosen: Vector) -> "Series":
        upper, lower = ([p[chosen] for p in side] for side in (self.upper, self.lower))
        gap = None if self.gap is None else self.gap[chosen]
        return Series(upper, lower, self.z[chosen], self.moves, gap)

    def ratio(self, n: int) -> Dual:
        """Term n + 1 over term n."""
        factors = [p + n for p in self.upper]
        common = self.z * (1 / self.z.real.dtype.type(n + 1))
        if self.lower:
            denominator = self.lower[0] + n
            common /= denominator
        others = reduce(mul, factors[1:], common)
        ratio = others * factors[0]
        if self.gap is not None:
            return Dual(ratio, others * self.gap / denominator)
        rates = []
        if self.moves[0]:
            rates.append(others if self.moves[0] == 1 else -others)
        if len(factors) == 2 and self.moves[1]:
            rates.append(self.moves[1] * common * factors[0])
        if self.lower and self.moves[-1]:
            rates.append(-self.moves[-1] * ratio / denominator)
        return Dual(ratio, reduce(add, rates) if rates else 0.0)

    def ratio_bound(self, n: int) -> Vector:
        """A bound on all ratios from n on. For an asymptotic series, on the next few."""
        sizes = [abs(p + n) for p in self.upper]
        if not self.lower:
            first, second = (abs(p) + n for p in self.upper)
            return np.asarray(first * second * abs(self.z) / (n + 1))
        # Each quotient (p + n) / (q + n) stays below the larger of 1 and its present size.
        below = np.maximum(self.lower[0] + n, 0)
        bounds = []
        for first, second in permutations([below, np.asarray(n + 1)]):
            rest = np.maximum(sizes[1] / second, 1) if len(sizes) == 2 else 1 / second
            bounds.append(np.maximum(sizes[0] / first, 1) * rest)
        return np.asarray(abs(self.z) * np.minimum(*bounds))

    def total(self) -> Estimate:
        """The sum. It is NaN where the series does not converge in time."""
        size, unit = self.z.size, epsilon(self.z)
        sums = np.full((2, size), np.nan, self.z.dtype)
        errors, exponents = np.full((2, size), np.inf), np.zeros(size)
        active, series = np.arange(size), self
        # Each has a row for the value and, if a parameter moves, a row for the slope.
        rows = 1 + any(self.moves)
        sums[rows:], errors[rows:] = 0, 0
        term = np.array([np.ones_like(self.z), np.zeros_like(self.z)][:rows])
        total, magnitude, exponent = term.copy(), abs(term), np.zeros(size)
        most = _MOST_TERMS if self.lower else _MOST_ASYMPTOTIC_TERMS
        for count in range(_STRIDE, most + 1, _STRIDE):
            for n in range(count - _STRIDE, count):
                ratio = series.ratio(n)
                carried = term[:-1] * ratio.slope
                term *= ratio.value
                term[1:] += carried
                total += term
                magnitude += abs(term)
            done = (abs(term) <= unit * magnitude).all(axis=0)
            if done.any():
                tail = np.maximum(1 - series.ratio_bound(count), 0)
                done &= (abs(term) <= unit * magnitude * tail).all(axis=0)
            largest = magnitude.max(axis=0)
            if not (largest < _RESCALE_AT).all():
                done |= ~np.isfinite(largest)
                scale = np.where(largest < _RESCALE_AT, 1, largest)
                term, total, magnitude = term / scale, total / scale, magnitude / scale
                exponent += np.log(scale)
            # Dropping the finished elements costs a few terms, so wait until it pays.
            if 4 * np.count_nonzero(done) >= active.size or count == most:
                finished, rest = np.flatnonzero(done), np.flatnonzero(~done)
                places = active[finished]
                sums[:rows, places] = total.take(finished, axis=1)
                errors[:rows, places] = unit * (2 + count / 4) * magnitude.take(finished, axis=1)
                exponents[places] = exponent[finished]
                if not rest.size:
                    break
                active, series, exponent = active[rest], series.take(rest), exponent[rest]
                term, total, magnitude = (a.take(rest, axis=1) for a in (term, total, magnitude))
        return Estimate(Dual(*sums), Dual(*errors), exponents)
