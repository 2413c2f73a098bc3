"""The series, transformations and expansions of 1F1 and 2F1, each with a bound on its error."""

import numpy as np
from scipy import special

from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.dual import Dual
from interop.rules.special._kernels.log_gamma import polygamma_difference
from interop.rules.special._kernels.series import Estimate, Moves, Series, absolute, epsilon


def direct(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    return Series(parameters[:-1], parameters[-1:], z, moves).total()


def kummer(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """1F1(a; c; z) = e^z 1F1(c - a; c; -z)."""
    a, c = parameters
    series = Series([c - a], [c], -z, (moves[1] - moves[0], moves[1]), a if moves[1] else None)
    total = _allow_for_rounding(series.total(), c, a)
    return Estimate(total.number, total.error, total.exponent + z)


def pfaff(kept: int, parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """2F1(a, b; c; z) = (1 - z)^-a 2F1(c - b, a; c; z / (z - 1)), where a is the one kept."""
    a, b, c = parameters[kept], parameters[1 - kept], parameters[2]
    rates = (moves[2] - moves[1 - kept], moves[kept], moves[2])
    total = Series([c - b, a], [c], z / (z - 1), rates, b if moves[2] else None).total()
    return _times_power(_allow_for_rounding(total, c, b), z, -Dual(a, moves[kept]))


def about_one(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """2F1 as two series in 1 - z (DLMF 15.10.21). They cancel if c - a - b is near an integer."""
    a, b, c = (Dual(p, move) for p, move in zip(parameters, moves))
    excess = c - a - b
    first = _term([a, b], 1 - excess, 1 - z, [c, excess], [c - a, c - b])
    second = _term([c - a, c - b], 1 + excess, 1 - z, [c, -excess], [a, b])
    return _connect(first, _times_power(second, z, excess), excess.value, parameters)


def about_infinity(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """2F1 as two series in 1 / (1 - z) (DLMF 15.8.3). They cancel if a - b is near an integer."""
    *upper, c = (Dual(p, move) for p, move in zip(parameters, moves))
    first, second = (
        _times_power(_term([a, c - b], 1 + a - b, 1 / (1 - z), [c, b - a], [b, c - a]), z, -a)
        for a, b in (upper, upper[::-1])
    )
    return _connect(first, second, parameters[0] - parameters[1], parameters)


def _term(
    upper: list[Dual], lower: Dual, z: Vector, above: list[Dual], below: list[Dual]
) -> Estimate:
    """A series times a quotient of gamma functions."""
    moves = tuple(p.slope for p in (*upper, lower))
    # At a pole the term is lost anyway; keep the series from running to its limit first.
    z = np.where(lower.value == np.round(lower.value), np.nan, z)
    series = Series([p.value for p in upper], [lower.value], z, moves).total()
    gammas = _gamma_quotient(above, below)
    return series.times(gammas.number, gammas.error, gammas.exponent)


def _connect(first: Estimate, second: Estimate, gap: Vector, parameters: list[Vector]) -> Estimate:
    """The sum of two terms that have poles where `gap`, which has been rounded, is an integer."""
    *upper, c = parameters
    rounding = 2 * epsilon(c) * sum(abs(p) for p in parameters) / abs(gap - np.round(gap))
    terms = [term.times(Dual(1.0, 0.0), Dual(rounding, 0.0)) for term in (first, second)]
    for p in upper:
        terms = [_allow_for_rounding(term, c, p) for term in terms]
    return _add(*terms)


def _times_power(estimate: Estimate, z: Vector, power: Dual) -> Estimate:
    """The product with (1 - z)^power."""
    # -(z - 1) has the opposite sign of zero to z, which picks the side of the cut.
    logarithm = np.log(-(z - 1)) if np.iscomplexobj(z) else np.log1p(-z)
    rounding = Dual(0.0, epsilon(z) * abs(power.slope) * (abs(logarithm) + np.iscomplexobj(z)))
    return estimate.times(Dual(1.0, power.slope * logarithm), rounding, power.value * logarithm)


def _allow_for_rounding(estimate: Estimate, c: Vector, a: Vector) -> Estimate:
    """Add the error of rounding c - a, which is all of its distance from a pole that is close."""
    difference = c - a
    part = difference - c
    lost = abs((c - (difference - part)) - (a + part))  # Knuth's two-sum
    distance = abs(difference - np.minimum(np.round(difference), 0))
    relative = np.where(lost == 0, 0, lost / distance)
    # The error so far is that of rounding each term, and this acts on each term in the same way.
    error = estimate.error * (1 + relative / epsilon(c))
    return Estimate(estimate.number, error, estimate.exponent)


def _gamma_quotient(above: list[Dual], below: list[Dual]) -> Estimate:
    """Π Γ(above) / Π Γ(below). It and its slope are finite where one below is at a pole."""
    quotient, size = Estimate(Dual(1.0, 0.0), Dual(0.0, 0.0)), 0.0
    unit = np.finfo(float).eps
    for power, x in [(1, x) for x in above] + [(-1, x) for x in below]:
        # 1 / Γ(x) = Γ(1 - x) sin(πx) / π
        reflected = x.value < 0.5
        sign = np.where(reflected, -1, 1)
        positive = np.where(reflected, 1 - x.value, x.value).astype(float)
        sine = dual.sin_cos_pi(x)[0] / np.pi
        sine = Dual(np.where(reflected, sine.value, 1), np.where(reflected, sine.slope, 0))
        logarithm = special.gammaln(positive)
        factor = Dual(1.0, power * x.slope * special.digamma(positive))
        quotient = quotient.times(factor, absolute(factor) * unit, power * sign * logarithm)
        factor = sine if power < 0 else 1 / sine
        quotient = quotient.times(factor, absolute(factor) * unit)
        size += abs(logarithm)
    return quotient.times(Dual(1.0, 0.0), Dual(unit * size, 0.0))


def gauss_sum(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """2F1(a, b; c; 1) = Γ(c) Γ(c - a - b) / (Γ(c - a) Γ(c - b)), if c > a + b."""
    a, b, c = (Dual(p, move) for p, move in zip(parameters, moves))
    excess = c - a - b
    total = _gamma_quotient([c, excess], [c - a, c - b])
    return total.times(Dual(np.where(excess.value > 0, 1.0, np.nan), 0.0), Dual(0.0, 0.0))


def asymptotic(parameters: list[Vector], z: Vector, moves: Moves) -> Estimate:
    """1F1 for large z: an exponential part and an algebraic one (DLMF 13.7.2)."""
    a, c = (Dual(p, move) for p, move in zip(parameters, moves))
    parts = []
    for w, power, pole, growth in (z, a - c, a, z), (-z, -a, c - a, np.zeros_like(z)):
        upper = [-power, 1 - pole]
        series = Series([p.value for p in upper], [], 1 / w, tuple(p.slope for p in upper)).total()
        logarithm = np.log(w if np.iscomplexobj(z) else abs(w))
        # On the real axis, w^power stands for the mean of its values above and below.
        turn = Dual(1.0, 0.0)
        if not np.iscomplexobj(z):
            turn = dual.sin_cos_pi(power * (w < 0))[1]
        factor = Dual(1.0, power.slope * logarithm) * turn
        gammas = _gamma_quotient([c], [pole])
        if pole.slope == c.slope == 1:
            gammas = _with_close_digammas(gammas, c.value, a.value)
        part = series.times(gammas.number, gammas.error, gammas.exponent)
        part = part.times(factor, absolute(factor) * epsilon(z), power.value * logarithm)
        phase = Dual(np.exp(1j * np.imag(growth)) if np.iscomplexobj(z) else 1.0, 0.0)
        parts.append(part.times(phase, Dual(0.0, 0.0), np.real(growth)))
    return _add(*(_allow_for_rounding(part, c.value, a.value) for part in parts))


def _with_close_digammas(quotient: Estimate, c: Vector, a: Vector) -> Estimate:
    """Γ(c) / Γ(c - a) with a slope in c that keeps its digits when a is small."""
    smaller = np.minimum(c, c - a).astype(float)
    rate = np.sign(a) * polygamma_difference(1, smaller, abs(a).astype(float))
    number, error, close = quotient.number, quotient.error, abs(a) < smaller / 20
    slope = np.where(close, number.value * rate, number.slope)
    bound = np.where(close, error.value * abs(rate), error.slope)
    return Estimate(Dual(number.value, slope), Dual(error.value, bound), quotient.exponent)


def _add(first: Estimate, second: Estimate) -> Estimate:
    def size(part: Estimate) -> Vector:
        vanishes = (part.number.value == 0) & (part.number.slope == 0)
        return np.where(vanishes, -np.inf, part.exponent.real)

    common = np.maximum(size(first), size(second))
    scaled = []
    for part in first, second:
        exponent = np.where(size(part) == -np.inf, 0, part.exponent - common)
        scaled.append(Estimate(part.number, part.error, exponent).unscaled())
    return Estimate(scaled[0].number + scaled[1].number, scaled[0].error + scaled[1].error, common)
