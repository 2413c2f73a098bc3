"""1F1 and 2F1, with any number of derivatives in the argument and one in a parameter.

No one method holds everywhere, but each bounds its own error. So each element goes through the
methods, cheapest first, until one is accurate for it. If none is, its result is NaN.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from interop.rules.special._kernels import hypergeometric_formulas as formulas
from interop.rules.special._kernels import many_digits
from interop.rules.special._kernels.arrays import Vector, Wrt, as_double, piecewise
from interop.rules.special._kernels.continuation import State, continued, lowered
from interop.rules.special._kernels.dual import Dual
from interop.rules.special._kernels.series import Estimate, Moves

Method = Callable[[list[Vector], Vector, Moves], Estimate]

_TOLERANCE = 5e-11
# Near a zero no method has relative accuracy. There, accept what this relative change in z does.
_BACKWARD_TOLERANCE = 1e-13


def is_regular(y: Vector, *args: Vector) -> Vector:
    """Where the arguments are finite, and a real 2F1 is not on its branch cut."""
    *upper, lower, z = args
    finite = np.isfinite(sum(upper) + lower + z)
    if len(upper) == 1 or np.iscomplexobj(z):
        return np.asarray(finite)
    return np.asarray(finite & ((z < 1) | _at_pole(upper[0]) | _at_pole(upper[1])))


def value(y: Vector, *args: Vector) -> Vector:
    return derivative(y, *args, wrt=())


def derivative(y: Vector, *args: Vector, wrt: Wrt) -> Vector:
    """The kernel of 1F1(a; c; z) and of 2F1(a, b; c; z).

    dF/dz is Π(upper) / c times F with every parameter raised by 1.
    """
    *parameters, z = args
    count = wrt.count(len(parameters))
    moves = tuple(int(i in wrt) for i in range(len(parameters)))
    z = z.astype(y.dtype, copy=False)
    if not count:
        return _evaluate(parameters, z, moves)
    *upper, lower = (Dual(p, move) for p, move in zip(parameters, moves))
    factor = Dual(np.ones(z.shape), 0.0)
    for n in range(count):
        # A polynomial's derivatives end, even where the lower parameter has reached a pole.
        ended = (factor.value == 0) & (factor.slope == 0)
        for p in upper:
            factor = factor * (p + n)
        factor = factor / (lower + np.where(ended, 0.5, n))
    raised = _evaluate_raised(parameters, count, z, (0,) * len(moves))
    if len(upper) == 2:  # Where a pole of c meets a or b, SciPy's value is no one function of z.
        *given, c = parameters
        raised = np.where(_at_pole(c) & ((given[0] == c) | (given[1] == c)), np.nan, raised)
    if not any(moves):
        return _product(factor.value, raised)
    slope = _evaluate_raised(parameters, count, z, moves)
    return _product(factor.slope, raised) + _product(factor.value, slope)


def _product(factor: Vector, value: Vector) -> Vector:
    return np.where(factor == 0, 0, factor * value)


def _evaluate_raised(parameters: list[Vector], count: int, z: Vector, moves: Moves) -> Vector:
    """`_evaluate` with `count` added to each parameter."""

    def plain(z: Vector, *parameters: Vector) -> Vector:
        return _evaluate([p + count for p in parameters], z, moves)

    def careful(z: Vector, *parameters: Vector) -> Vector:
        wide, point = _extended(parameters, z)
        result = plain(point, *wide)
        # Where the sums round even so, move c by more than they do, and see whether F changes.
        doubtful = np.flatnonzero(_is_delicate(wide, count, z))
        *upper, c = raised = [p[doubtful] + count for p in wide]
        step = 2 * np.spacing(np.abs(raised).max(axis=0))
        moved = _evaluate([*upper, c + step], point[doubtful], moves)
        chosen = doubtful[~np.isclose(moved, result[doubtful], rtol=_TOLERANCE, atol=0)]
        exact = many_digits.estimate([p[chosen] for p in parameters], z[chosen], moves, count)
        result[chosen] = exact.number.value
        return result

    cases = [(_is_delicate(parameters, count, z), careful), (True, plain)]
    return piecewise(cases, z, *parameters)


def _is_delicate(parameters: list[Vector], count: int, z: Vector) -> Vector:
    """Where adding `count` rounds a parameter, and c - a is nearly a pole.

    F can then be in proportion to the distance from that pole, which the rounding changes.
    """
    *upper, c = parameters
    gaps = [c - p for p in upper]
    close = np.any([(gap < 0.5) & (abs(gap - np.round(gap)) < 1e-3) for gap in gaps], axis=0)
    rounds = np.any([p + count - count != p for p in parameters], axis=0)
    singular = _at_pole(c + count) | (len(upper) == 2 and z == 1)
    return np.asarray(close & rounds & ~singular & np.isfinite(z + sum(parameters)))


def _evaluate(parameters: list[Vector], z: Vector, moves: Moves) -> Vector:
    """The slope of F if a parameter moves, and otherwise F."""
    part = "slope" if any(moves) else "value"
    result = np.full_like(z, np.nan)
    pending = np.isfinite(z + sum(parameters))
    methods = _confluent_methods if len(parameters) == 2 else _gauss_methods
    for applies, method in methods(parameters, z, moves):
        chosen = np.flatnonzero(pending & applies)
        if chosen.size:
            estimate = method([p[chosen] for p in parameters], z[chosen], moves)
            good = getattr(estimate.error, part) <= _TOLERANCE * abs(getattr(estimate.number, part))
            half = np.exp(estimate.exponent / 2)
            result[chosen[good]] = (getattr(estimate.number, part) * half * half)[good]
            pending[chosen[good]] = False
        if not pending.any():
            break
    if not any(moves):
        # At these singular points SciPy's conventions say what the value is.
        gauss = len(parameters) == 3
        singular = _at_pole(parameters[-1]) | (gauss and z == 1)
        function = special.hyp2f1 if gauss else special.hyp1f1
        result[singular] = function(*(as_double(array[singular]) for array in (*parameters, z)))
        result[(np.prod(parameters[:-1], axis=0) == 0) & singular] = 1
    return result


def _confluent_methods(
    parameters: list[Vector], z: Vector, moves: Moves
) -> Iterator[tuple[Any, Method]]:
    a, c = parameters
    size, ends = abs(z), _terminates(a, moves[0])
    yield size > 50 + abs(a) + abs(c), formulas.asymptotic
    # The terms cancel by a factor of about exp(|z| - |Re z|).
    summable = (size < 3e4) & (size - abs(z.real) < 20)
    left = z.real < -1
    for precision in _in_double, _in_extended:
        yield ends | (summable & ~left), precision(formulas.direct)
        yield (left & summable) | _terminates(c - a, any(moves)), precision(formulas.kummer)
    yield (left | ~summable) & (size < 20 + c), _in_extended(formulas.direct)
    yield size > 30, _in_extended(formulas.asymptotic)
    for precision in _in_double, _in_extended:
        yield ~_at_pole(c), precision(_continued)
    yield from _recurrences(parameters, ~_at_pole(c))
    yield ~_at_pole(c), many_digits.estimate


def _gauss_methods(
    parameters: list[Vector], z: Vector, moves: Moves
) -> Iterator[tuple[Any, Method]]:
    a, b, c = parameters
    size, mapped = abs(z), abs(z / (z - 1))
    ends = _terminates(a, moves[0]) | _terminates(b, moves[1])
    reachable = (z != 1) & ~_at_pole(c) & (np.iscomplexobj(z) or z < 1)
    yield ends | ((size < 0.9) & (size <= mapped)), formulas.direct
    yield z == 1, formulas.gauss_sum
    for precision, limit in (_in_double, 0.9), (_in_extended, 0.995):
        for kept in 0, 1:
            other = 1 - kept
            pfaff_ends = _terminates(c - parameters[other], moves[other] or moves[2]) & reachable
            yield (mapped < limit) | pfaff_ends, precision(partial(formulas.pfaff, kept))
        yield ends | (size < limit), precision(formulas.direct)
        yield reachable & (abs(1 - z) < limit), precision(formulas.about_one)
        yield reachable & (abs(1 - z) > 1 / limit), precision(formulas.about_infinity)
        yield reachable, precision(_continued)
    yield from _recurrences(parameters, reachable)
    yield reachable, many_digits.estimate


def _terminates(parameter: Vector, moves: int) -> Any:
    """Where this upper parameter makes the series a polynomial, and its slope one too."""
    return not moves and _at_pole(parameter)


def _at_pole(parameter: Vector) -> Vector:
    return np.asarray((parameter <= 0) & (parameter == np.round(parameter)))


def _in_double(method: Method) -> Method:
    return method


def _in_extended(method: Method) -> Method:
    return lambda parameters, z, moves: method(*_extended(parameters, z), moves)


def _extended(parameters: Sequence[Vector], z: Vector) -> tuple[list[Vector], Vector]:
    """In long double, which on Windows and Apple silicon is only double.

    It is a shortcut and no more: error bounds follow the dtype, and `many_digits` takes the rest.
    """
    return [p.astype(np.longdouble) for p in parameters], z.astype(np.result_type(z, np.longdouble))


def _by_steps(
    stepper: Callable[..., State], parameters: list[Vector], z: Vector, moves: Moves
) -> Estimate:
    numbers, errors, exponent = stepper(parameters, z, moves)
    closeness = np.minimum(abs(1 - z) / abs(z), 1) if len(parameters) == 3 else 1.0
    allowance = abs(numbers.T[1::2]) * (_BACKWARD_TOLERANCE * closeness)
    return Estimate(Dual(*numbers.T[::2]), Dual(*(errors.T[::2] - allowance)), exponent)


_continued = partial(_by_steps, continued)


def _recurrences(parameters: list[Vector], reachable: Any) -> Iterator[tuple[Any, Method]]:
    for which, parameter in enumerate(parameters):
        method = partial(_by_steps, partial(lowered, which))
        yield reachable & (parameter < 0), _in_extended(method)
