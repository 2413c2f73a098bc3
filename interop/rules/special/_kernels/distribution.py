"""Derivatives, to second order, of any distribution function and of its quantile function.

Write F for the distribution function, f for the density and x for the point. Each distribution
has a natural coordinate u (ln x for the gamma), in which its density is g = f dx/du. Derivatives
of F in the parameters are computed divided by g. That ratio neither overflows nor underflows in
the tails, and it is what the quantile needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from interop.rules.special._kernels.arrays import Vector, Wrt, piecewise, zero

# A log-density below this makes every derivative underflow.
_NEGLIGIBLE = -1500.0
# A quantile is nearly linear in a large shape: its second derivative cancels by about that factor.
SHARP_SHAPE = 1e5
# Newton's method squares this error with the step that shows it.
_LAST_STEP = 1e-13
_MOST_STEPS = 50


class Distribution(ABC):
    """A distribution and a point inside its support. Subclasses are dataclasses of arrays."""

    parameters: int  # how many there are, and so the position of x among the arguments

    @abstractmethod
    def log_density(self) -> Vector:
        """ln g."""

    @abstractmethod
    def log_stretch(self) -> Vector:
        """ln dx/du."""

    @abstractmethod
    def bend(self) -> Vector:
        """d ln f / du."""

    @abstractmethod
    def score(self, parameter: int) -> Vector:
        """The derivative of ln f in a parameter, at fixed x."""

    @abstractmethod
    def ratio(self, wrt: Wrt) -> Vector:
        """A derivative of F in the parameters alone, divided by g.

        With no `wrt` it is F / g in the lower tail, and (F - 1) / g in the upper.
        """

    def is_sharp(self) -> Vector | bool:
        """Where a quantile's second derivative in a parameter cancels too far to be given."""
        return False

    def where(self, *cases: tuple[Any, Callable[[Self], Any]]) -> Vector:
        """`piecewise`, for methods that take a distribution."""

        def on_fields(method: Callable[[Self], Any]) -> Callable[..., Any]:
            return lambda *fields: method(type(self)(*fields))

        fields = vars(self).values()
        return piecewise([(condition, on_fields(method)) for condition, method in cases], *fields)


def cdf_derivative(at: Distribution, wrt: Wrt) -> Vector:
    """A derivative of F."""
    log_density = at.log_density()
    match wrt.count(at.parameters), len(wrt):
        case 0, _:
            ratio = at.where((log_density < _NEGLIGIBLE, zero), (True, lambda at: at.ratio(wrt)))
            return _scale(ratio, log_density)
        case 1, 1:
            return _scale(1.0, log_density - at.log_stretch())
        case 1, 2:
            return _scale(at.score(wrt[0]), log_density - at.log_stretch())
        case _:
            return _scale(at.bend(), log_density - 2 * at.log_stretch())


def quantile_derivative(at: Distribution, wrt: Wrt) -> Vector:
    """A derivative of the x that solves F(x) = p, by differentiating that equation."""
    p = at.parameters
    # The rate at which u changes with each argument. That of p is 1/g: its factor is kept apart.
    rates = {i: 1.0 if i == p else -at.ratio((i,)) for i in set(wrt)}
    exponent = at.log_stretch()
    if p in wrt:
        exponent = exponent - wrt.count(p) * at.log_density()
    if len(wrt) == 1:
        return _scale(rates[wrt[0]], exponent)
    i, j = wrt
    total = at.bend() * rates[i] * rates[j]
    if i != p:
        total += at.score(i) * rates[j]
    if j != p:
        total += at.score(j) * rates[i] + at.ratio(wrt)
    return _scale(np.where(i != p and at.is_sharp(), np.nan, -total), exponent)


def lower_quantile(at: Callable[[Vector], Distribution], x: Vector, p: Vector) -> Vector:
    """The solution of F(x) = p in the lower tail, from a rough `x`. It is NaN if none is found.

    This is Newton's method on ln F, which is concave in ln x and nearly straight.
    """
    for _ in range(_MOST_STEPS):
        point = at(x)
        ratio = point.ratio(())
        excess = np.log(ratio) + point.log_density() - np.log(p)
        step = excess * ratio * np.exp(point.log_stretch() - np.log(x))
        x = x * np.exp(-step)
        # Rounding ln p moves a step by eps ln p / a, which for a small shape is the larger.
        unsettled = (abs(step) > _LAST_STEP) & (abs(excess) > _LAST_STEP * -np.log(p))
        if not unsettled.any():
            break
    return np.where(unsettled, np.nan, x)


def checked_quantile(
    cdf: Callable[..., Vector], x: Vector, a: Vector, b: Vector, p: Vector
) -> Vector:
    """`x` in (0, 1), or what bisection finds where the rising `cdf(a, b, x)` does not give `p`.

    SciPy's inverses can stop far from the root, and do not say so.
    """
    a, b, p = np.broadcast_arrays(a, b, p)
    allowed = 1e-10 * np.minimum(abs(p), 1 - abs(p)) + 2 * np.spacing(abs(p))
    # Beside 1, the rounding of x explains any difference.
    wrong = (x > 1e-300) & (x < 1 - 1e-6) & (abs(cdf(a, b, x) - p) > allowed)
    if not wrong.any():
        return x
    a, b, p = a[wrong], b[wrong], p[wrong]
    # The bits of positive floats are in their order.
    low, high = np.zeros(p.shape, np.int64), np.ones(p.shape).view(np.int64)
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_short = cdf(a, b, middle.view(float)) < p
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    x[wrong] = high.view(float)
    return x


def off_zero(shape: Vector, position: int, wrt: Wrt) -> tuple[Vector, Vector]:
    """A shape parameter with 0 moved just inside the domain, and a factor for the derivative.

    At 0 the distribution function is constant, so only derivatives in this shape are left.
    """
    return np.where(shape == 0, 1e-100, shape), (shape != 0) | (position in wrt)


def _scale(factor: Any, exponent: Vector) -> Vector:
    """factor * exp(exponent), where the second might overflow or underflow alone."""
    half = np.exp(exponent / 2)
    return np.where(factor == 0, 0.0, factor * half * half)


@dataclass
class Edge:
    """The limits at an end of the support, near which f = scale x^(power - 1) (1 + tilt x + ...).

    `power` is argument 0, and x is argument 2. Argument 1 is any other parameter, and `score` is
    the derivative of ln(scale) in it.
    """

    power: Vector
    scale: Any
    tilt: Any
    score: Any = 0.0

    def cdf_derivative(self, wrt: Wrt) -> Any:
        power = self.power
        density = _limit(self.scale, power - 1)
        match wrt:
            case (2,):
                return density
            case (0, 2):
                return np.where(power > 1, 0.0, -np.inf)
            case (1, 2):
                return density * self.score
            case (2, 2):
                leading = _limit(self.scale * (power - 1), power - 2)
                return np.where(power == 1, self.scale * self.tilt, leading)
        return 0.0

    def quantile_derivative(self, wrt: Wrt) -> Any:
        # To leading order, x = (power p / scale)^(1 / power).
        power = self.power
        slope = _limit(1 / self.scale, 1 - power)
        match wrt:
            case (2,):
                return slope
            case (0, 2):
                return np.where(power < 1, 0.0, np.inf)
            case (1, 2):
                return -slope * self.score
            case (2, 2):
                leading = _limit((1 - power) / self.scale**2, 1 - 2 * power)
                return np.where(power == 1, -self.tilt / self.scale**2, leading)
        return 0.0


def _limit(coefficient: Any, power: Vector) -> Vector:
    """The limit of coefficient * x^power as x falls to 0."""
    return np.select([power > 0, power == 0], [0.0, coefficient], np.copysign(np.inf, coefficient))
