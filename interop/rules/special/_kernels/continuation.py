"""Analytic continuation of 1F1 and 2F1 along their differential equation, by Taylor steps.

Both satisfy P(z) F'' + Q(z) F' = Π(upper) F, with

    1F1(a; c; z):     P = z,          Q = c - z,
    2F1(a, b; c; z):  P = z (1 - z),  Q = c - (a + b + 1) z.

Unlike the connection formulas, this has no special case where parameters differ by integers.
The state is (F, zF') and its slope in a parameter. Each step is a linear map of the state, so the
effect of each step's rounding on the result can be found by running the maps backwards. That
gives an error bound, which is large exactly where another solution outgrows F.
"""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from interop.rules.special._kernels.arrays import BLOCK, Vector
from interop.rules.special._kernels.dual import Dual, Number
from interop.rules.special._kernels.series import Moves, Series, absolute, epsilon

_MOST_STEPS = 4000
_MOST_TERMS = 72
_STEPS_AT_ONCE = 200_000  # bounds the memory

Path = list[tuple[Vector, Vector, Vector]]  # for each step: which elements, from where, to where


class State(NamedTuple):
    """Rows of (F, zF', and their slopes) and of their errors, in units of exp(exponent)."""

    numbers: Vector
    errors: Vector
    exponent: Vector

    def advance(self, movers: list[Vector], maps: list[Vector]) -> None:
        """Apply each stack of 4 x 4 matrices in turn, each to the rows that `movers` lists."""
        numbers, roundings = self.numbers, []
        powers = np.zeros(len(numbers), int)  # Of 2. Their logarithms would round at each step.
        for moving, step in zip(movers, maps):
            terms = step * numbers[moving, None, :]
            following = terms.sum(axis=2)
            power = np.frexp(abs(following).max(axis=1))[1]
            scale = np.ldexp(1.0, -power)[:, None]
            step *= scale[:, None]
            numbers[moving] = following * scale
            powers[moving] += power
            roundings.append(4 * epsilon(numbers) * abs(terms).sum(axis=2) * scale)
        self.exponent[:] += powers * np.log(2)
        sensitivity = np.tile(np.eye(4, dtype=numbers.dtype), (len(numbers), 1, 1))
        added = np.zeros_like(self.errors)
        for moving, step, rounding in zip(movers[::-1], maps[::-1], roundings[::-1]):
            added[moving] += (abs(sensitivity[moving]) * rounding[:, None, :]).sum(axis=2)
            sensitivity[moving] = sensitivity[moving] @ step
        self.errors[:] = added + (abs(sensitivity) * self.errors[:, None, :]).sum(axis=2)


def continued(parameters: list[Vector], z: Vector, moves: Moves) -> State:
    """The state at z, by Taylor steps from where the series is accurate."""
    start, state = _start(parameters, z, moves)
    counts = _count_steps(parameters, start, z)
    for chosen in _groups(counts, state):
        path = _path([p[chosen] for p in parameters], start[chosen], z[chosen])
        path = [(chosen[moving], here, there) for moving, here, there in path]
        state.advance([step[0] for step in path], _step_maps(parameters, moves, path))
    return state


def lowered(which: int, parameters: list[Vector], z: Vector, moves: Moves) -> State:
    """The state at z, by the contiguous relations from where a negative parameter is positive.

    These are stable where Taylor steps are not: for orthogonal polynomials, for one.
    """
    counts = np.minimum(np.ceil(-parameters[which]), _MOST_STEPS + 1).astype(int)
    raised = [p + counts if i == which else p for i, p in enumerate(parameters)]
    state = continued(raised, z, moves)
    for chosen in _groups(counts, state):
        movers, maps = [], []
        for remaining in range(counts[chosen].max(), 0, -1):
            moving = chosen[counts[chosen] >= remaining]
            numbers = [Dual(p[moving], move) for p, move in zip(parameters, moves)]
            numbers[which] += remaining
            movers.append(moving)
            maps.append(_lowering_map(which, numbers, z[moving]))
        state.advance(movers, maps)
    return state


def _groups(counts: Vector, state: State) -> list[Vector]:
    """The elements that have steps to take, in groups that fit in memory."""
    state.numbers[counts > _MOST_STEPS] = np.nan
    moving = np.flatnonzero((counts > 0) & np.isfinite(state.numbers).all(axis=1))
    labels = np.cumsum(counts[moving]) // _STEPS_AT_ONCE
    return [moving[labels == label] for label in np.unique(labels)]


def _lowering_map(which: int, parameters: list[Dual], z: Vector) -> Vector:
    """The map from the state to that with one parameter less by 1 (DLMF 13.3, 15.5)."""
    *upper, c = parameters
    one, zero = np.ones_like(z), np.zeros((2, z.size), z.dtype)
    value, scaled = Dual(np.array([one, 0 * z]), zero), Dual(np.array([0 * z, one]), zero)
    gauss = len(upper) == 2
    if which < len(upper):
        a = upper[which]
        change = scaled * (1 - z) - upper[1 - which] * z * value if gauss else scaled - z * value
        return _matrix(value + change / (c - a), change * (1 - a) / (c - a))
    inner = reduce(mul, upper) * value + (scaled * (sum(upper) - c + 1) if gauss else scaled)
    return _matrix(value + scaled / (c - 1), inner * (z / (1 - z) if gauss else z) / (c - 1))


def _matrix(value: Dual, scaled: Dual) -> Vector:
    """The map whose first axis in `value` and `scaled` gives the images of (1, 0) and (0, 1)."""
    plain = np.stack([value.value.T, scaled.value.T], axis=1)
    slope = np.stack([value.slope.T, scaled.slope.T], axis=1)
    return np.block([[plain, np.zeros_like(plain)], [slope, plain]])


def _start(parameters: list[Vector], z: Vector, moves: Moves) -> tuple[Vector, State]:
    """The furthest point on the way at which the series hardly cancels, and the state there."""
    target = next_corner(parameters, np.zeros_like(z), z)
    furthest = 0.6 if len(parameters) == 3 else 600.0
    start = np.where(abs(target) <= furthest, target, target * (furthest / abs(target)))
    state, error = np.full((z.size, 4), np.nan, z.dtype), np.zeros((z.size, 4))
    exponent, pending = np.zeros(z.size), np.arange(z.size)
    for _ in range(30):
        subset, point = [p[pending] for p in parameters], start[pending]
        value = Series(subset[:-1], subset[-1:], point, moves).total()
        raised = Series([p + 1 for p in subset[:-1]], [subset[-1] + 1], point, moves).total()
        *upper, lower = (Dual(p, move) for p, move in zip(subset, moves))
        factor = reduce(mul, upper) / lower * (point * np.exp(raised.exponent - value.exponent))
        scaled = raised.times(factor, absolute(factor) * epsilon(z))
        state[pending] = _as_state(value.number, scaled.number)
        error[pending] = _as_state(value.error, scaled.error)
        exponent[pending] = value.exponent
        sizes, errors = (abs(a[pending]).reshape(-1, 2, 2).sum(axis=2) for a in (state, error))
        pending = pending[~(errors <= 2000 * epsilon(z) * sizes).all(axis=1)]
        if not pending.size:
            break
        start[pending] /= 2
    state[pending] = np.nan
    return start, State(state, error, exponent)


def _as_state(value: Dual, scaled: Dual) -> Vector:
    return np.stack([value.value, scaled.value, value.slope, scaled.slope], axis=-1)


def next_corner(parameters: Sequence[Vector], here: Vector, z: Vector) -> Vector:
    """Where to head for: z, unless the straight way would pass close by the singularity at 1."""
    if len(parameters) == 2 or not np.iscomplexobj(z):
        return z
    detour = (abs(z.imag) < np.minimum(z.real, 2 * (z.real - 1))) & (here.real < 1)
    return np.where(detour, 1 + 1j * np.copysign(np.minimum(abs(z - 1), 1), z.imag), z)


def _advance(parameters: Sequence[Vector], here: Vector, z: Vector) -> Vector:
    """The end of a step over which the Taylor series converges fast and does not cancel."""
    *upper, c = parameters
    if len(upper) == 1:
        room, drift, spread = abs(here), abs(c - here), abs(here)
    else:
        far = np.maximum(abs(here), abs(1 - here))
        room = np.minimum(abs(here), abs(1 - here))
        drift, spread = abs(c - (sum(upper) + 1) * here) / far, room / far
    rate = drift + np.sqrt(abs(reduce(mul, upper)) * spread)
    length = room / np.maximum(3, rate / 2.5)
    corner = next_corner(parameters, here, z)
    gap = corner - here
    return np.where(abs(gap) <= length, corner, here + gap / abs(gap) * length)


def _path(parameters: list[Vector], start: Vector, z: Vector) -> Path:
    path: Path = []
    moving, here = np.arange(z.size), start
    while len(path) <= _MOST_STEPS:
        short = (here != z[moving]) & np.isfinite(here)
        moving, here = moving[short], here[short]
        if not moving.size:
            break
        there = _advance([p[moving] for p in parameters], here, z[moving])
        path.append((moving, here, there))
        here = there
    return path


def _count_steps(parameters: list[Vector], start: Vector, z: Vector) -> Vector:
    counts = np.zeros(z.size, int)
    for first in range(0, z.size, 512):
        block = slice(first, first + 512)
        for moving, _, _ in _path([p[block] for p in parameters], start[block], z[block]):
            counts[first + moving] += 1
    return counts


def _step_maps(parameters: list[Vector], moves: Moves, path: Path) -> list[Vector]:
    """The 4 x 4 matrices of each step. They are independent, so all are made at once."""
    owners, here, there = (np.concatenate(part) for part in zip(*path))
    blocks = []
    for first in range(0, owners.size, BLOCK // 2):
        block = slice(first, first + BLOCK // 2)
        values = [p[owners[block]] for p in parameters]
        numbers = [Dual(p, 1.0) if move else p for p, move in zip(values, moves)]
        blocks.append(_taylor_step(numbers, here[block], there[block]))
    return np.split(np.concatenate(blocks), np.cumsum([step[0].size for step in path])[:-1])


def _taylor_step(parameters: list[Number], here: Vector, there: Vector) -> Vector:
    """Sum the Taylor series of the two solutions that start from the states (1, 0) and (0, 1)."""
    *upper, c = parameters
    h = there - here
    if len(upper) == 1:
        over_p, p_slope, q = h / here, 1.0, c - here
    else:
        over_p, p_slope, q = h / here / (1 - here), 1 - 2 * here, c - (sum(upper) + 1) * here
    one, zero = np.ones_like(h), np.zeros((2, h.size), h.dtype)
    older, newer = Dual(np.array([one, 0 * h]), zero), Dual(np.array([0 * h, h / here]), zero)
    total, weighted = older + newer, newer
    for k in range(_MOST_TERMS):
        of_older = reduce(mul, [p + k for p in upper]) * (over_p * h / ((k + 1) * (k + 2)))
        older, newer = newer, older * of_older - newer * ((q + k * p_slope) * (over_p / (k + 2)))
        total, weighted = total + newer, weighted + newer * (k + 2)
        if k % 8 == 7:
            size = absolute(weighted) * epsilon(h)
            last = (absolute(older) + absolute(newer)) * k
            if not ((last.value > size.value) | (last.slope > size.slope)).any():
                break
    return _matrix(total, weighted * (there / h))
