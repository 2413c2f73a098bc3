"""Elementwise functions. A diagonal map is its own transpose, so one formula serves both modes."""

import math

import numpy as np

from interop.adapter import formulas as _formulas
from interop_autograd import _namespace as _xp

from . import _define
from ._define import Array, Function, is_complex, untracked, value_of


def _diagonal(fn: Function, *products: Function | None) -> Function:
    """`fn`, given `(t, y, *args) -> t * partial derivative` for each argument."""
    return _define.differentiable(fn, *[rule and (rule, rule) for rule in products])


bitwise_and = _define.constant(np.bitwise_and)
bitwise_invert = _define.constant(np.bitwise_invert)
bitwise_left_shift = _define.constant(np.bitwise_left_shift)
bitwise_or = _define.constant(np.bitwise_or)
bitwise_right_shift = _define.constant(np.bitwise_right_shift)
bitwise_xor = _define.constant(np.bitwise_xor)
ceil = _define.constant(np.ceil)
equal = _define.constant(np.equal)
floor = _define.constant(np.floor)
floor_divide = _define.constant(np.floor_divide)
greater = _define.constant(np.greater)
greater_equal = _define.constant(np.greater_equal)
isfinite = _define.constant(np.isfinite)
isinf = _define.constant(np.isinf)
isnan = _define.constant(np.isnan)
less = _define.constant(np.less)
less_equal = _define.constant(np.less_equal)
logical_and = _define.constant(np.logical_and)
logical_not = _define.constant(np.logical_not)
logical_or = _define.constant(np.logical_or)
logical_xor = _define.constant(np.logical_xor)
not_equal = _define.constant(np.not_equal)
round = _define.constant(np.round)
signbit = _define.constant(np.signbit)
trunc = _define.constant(np.trunc)

positive = _define.projection(np.positive)
real = _define.projection(np.real)
imag = _define.linear(np.imag, lambda g, x: -1j * g)
conj: Function = _define.linear(np.conj, lambda g, x: conj(g))
negative = _diagonal(np.negative, lambda t, y, x: -t)

add = _diagonal(np.add, lambda t, y, a, b: t, lambda t, y, a, b: t)
subtract = _diagonal(np.subtract, lambda t, y, a, b: t, lambda t, y, a, b: -t)
multiply = _diagonal(np.multiply, lambda t, y, a, b: t * b, lambda t, y, a, b: t * a)
divide: Function = _diagonal(
    np.divide, lambda t, y, a, b: divide(t, b), lambda t, y, a, b: -t * divide(y, b)
)
remainder = _diagonal(
    np.remainder, lambda t, y, a, b: t, lambda t, y, a, b: -t * floor_divide(a, b)
)
reciprocal = _diagonal(np.reciprocal, lambda t, y, x: -t * y * y)
square = _diagonal(np.square, lambda t, y, x: t * (2 * x))
sqrt = _diagonal(np.sqrt, lambda t, y, x: divide(t, 2 * y))

exp = _diagonal(np.exp, lambda t, y, x: t * y)
expm1 = _diagonal(np.expm1, lambda t, y, x: t * exp(x))
log = _diagonal(np.log, lambda t, y, x: divide(t, x))
log1p = _diagonal(np.log1p, lambda t, y, x: divide(t, 1 + x))
log2 = _diagonal(np.log2, lambda t, y, x: divide(t, x * math.log(2)))
log10 = _diagonal(np.log10, lambda t, y, x: divide(t, x * math.log(10)))
logaddexp = _diagonal(
    np.logaddexp, lambda t, y, a, b: t * _logistic(a - b), lambda t, y, a, b: t * _logistic(b - a)
)
_logistic: Function = _diagonal(
    lambda x: np.exp(-np.logaddexp(0, -x)), lambda t, y, x: t * y * _logistic(-x)
)

sin: Function = _diagonal(np.sin, lambda t, y, x: t * cos(x))
cos: Function = _diagonal(np.cos, lambda t, y, x: -t * sin(x))
tan = _diagonal(np.tan, lambda t, y, x: t * (1 + y * y))
sinh: Function = _diagonal(np.sinh, lambda t, y, x: t * cosh(x))
cosh: Function = _diagonal(np.cosh, lambda t, y, x: t * sinh(x))
tanh = _diagonal(np.tanh, lambda t, y, x: t * (1 - y * y))
asin = _diagonal(np.asin, lambda t, y, x: divide(t, sqrt((1 - x) * (1 + x))))
acos = _diagonal(np.acos, lambda t, y, x: divide(-t, sqrt((1 - x) * (1 + x))))
atan = _diagonal(np.atan, lambda t, y, x: divide(t, 1 + x * x))
asinh = _diagonal(
    np.asinh, lambda t, y, x: divide(t, sqrt(1 + x * x) if is_complex(x) else hypot(1, x))
)
# Two roots, as sqrt(x**2 - 1) has the wrong sign in the left half plane.
acosh = _diagonal(np.acosh, lambda t, y, x: divide(t, sqrt(x - 1) * sqrt(x + 1)))
atanh = _diagonal(np.atanh, lambda t, y, x: divide(t, (1 - x) * (1 + x)))
atan2 = _diagonal(
    np.atan2,
    lambda t, y, a, b: t * _over_square(b, hypot(a, b)),
    lambda t, y, a, b: -t * _over_square(a, hypot(a, b)),
)
hypot: Function = _diagonal(
    np.hypot, lambda t, y, a, b: t * _direction(a, y), lambda t, y, a, b: t * _direction(b, y)
)

# Forward, the projection to a real result takes the real part.
abs = _diagonal(np.abs, lambda t, y, x: t * conj(sign(x)))
copysign = _diagonal(
    np.copysign,
    lambda t, y, a, b: t * (sign(a) * sign(y)),
    lambda t, y, a, b: _where(False, t, 0),
)
nextafter = _diagonal(np.nextafter, lambda t, y, a, b: t, lambda t, y, a, b: _where(False, t, 0))

_where: Function = _diagonal(
    np.where,
    None,
    lambda t, y, condition, a, b: _where(condition, t, 0),
    lambda t, y, condition, a, b: _where(condition, 0, t),
)


def where(condition: Array, x1: Array, x2: Array, /) -> Array:
    return _where(untracked(condition), x1, x2)


def _over_square(x: Array, length: Array) -> Array:
    return divide(divide(x, length), length)


def _direction(x: Array, length: Array) -> Array:
    """`x / length`, and the constant 0 where the length is 0."""
    zero = value_of(length) == 0
    return where(zero, 0, divide(x, where(zero, 1, length))) if zero.any() else divide(x, length)


@_define.composite(np.sign)
def sign(x: Array, /) -> Array:
    return _direction(x, abs(x)) if is_complex(x) else np.sign(untracked(x))


def _share(t: Array, loses: Array, ties: Array) -> Array:
    return where(loses, 0, where(ties, t * 0.5, t) if ties.any() else t)


maximum = _diagonal(
    np.maximum,
    lambda t, y, a, b: _share(t, less(a, b), equal(a, b)),
    lambda t, y, a, b: _share(t, less(b, a), equal(a, b)),
)
minimum = _diagonal(
    np.minimum,
    lambda t, y, a, b: _share(t, less(b, a), equal(a, b)),
    lambda t, y, a, b: _share(t, less(a, b), equal(a, b)),
)


def clip(x: Array, /, min: Array = None, max: Array = None) -> Array:
    y = _formulas.clip(_xp, positive(x), min, max)
    dtype = value_of(x).dtype
    return _define.project(y, np.empty(value_of(y).shape, dtype)) if dtype.kind == "f" else y


def _pow_by_base(t: Array, y: Array, base: Array, exponent: Array) -> Array:
    if isinstance(exponent, int | float):
        if exponent == 0:
            return where(False, t, 0)
        return t * (exponent * (base if exponent == 2 else pow(base, exponent - 1)))
    exponent = _define.project(exponent, y)
    # base**0 is constant, but the formula is 0 * inf at a base of 0.
    flat = equal(exponent, 0) & equal(base, 0)
    return t * (exponent * pow(base, where(flat, 1, exponent - 1)))


def _pow_by_exponent(t: Array, y: Array, base: Array, exponent: Array) -> Array:
    base = _define.project(base, y)
    return t * (y * log(where(equal(base, 0), 1, base)))


pow: Function = _diagonal(np.pow, _pow_by_base, _pow_by_exponent)
