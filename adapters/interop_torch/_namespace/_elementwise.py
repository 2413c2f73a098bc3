"""Elementwise functions that take scalars, promote by the standard and never write in place."""

from typing import Any

import torch
from torch import Tensor

from interop.adapter import formulas as _formulas
from interop_torch import _namespace as _xp

from . import _promotion, _transforms
from ._promotion import binary as _binary
from ._promotion import floating as _floating
from ._promotion import unary as _unary

acos = _unary(torch.acos, _floating)
acosh = _unary(torch.acosh, _floating)
asin = _unary(torch.asin, _floating)
asinh = _unary(torch.asinh, _floating)
atan = _unary(torch.atan, _floating)
atanh = _unary(torch.atanh, _floating)
cos = _unary(torch.cos, _floating)
cosh = _unary(torch.cosh, _floating)
exp = _unary(torch.exp, _floating)
expm1 = _unary(torch.expm1, _floating)
log = _unary(torch.log, _floating)
log1p = _unary(torch.log1p, _floating)
log2 = _unary(torch.log2, _floating)
log10 = _unary(torch.log10, _floating)
reciprocal = _unary(torch.reciprocal, _floating)
sin = _unary(torch.sin, _floating)
sinh = _unary(torch.sinh, _floating)
sqrt = _unary(torch.sqrt, _floating)
tan = _unary(torch.tan, _floating)
tanh = _unary(torch.tanh, _floating)

abs = _unary(torch.abs)
bitwise_invert = _unary(torch.bitwise_not)
ceil = _unary(torch.ceil)
floor = _unary(torch.floor)
isfinite = _unary(torch.isfinite)
isinf = _unary(torch.isinf)
isnan = _unary(torch.isnan)
logical_not = _unary(torch.logical_not)
negative = _unary(torch.negative)
positive = _unary(torch.positive)
signbit = _unary(torch.signbit)
square = _unary(torch.square)
trunc = _unary(torch.trunc)

add = _binary(torch.add)
bitwise_and = _binary(torch.bitwise_and)
bitwise_left_shift = _binary(torch.bitwise_left_shift)
bitwise_or = _binary(torch.bitwise_or)
bitwise_right_shift = _binary(torch.bitwise_right_shift)
bitwise_xor = _binary(torch.bitwise_xor)
equal = _binary(torch.eq)
greater = _binary(torch.greater)
greater_equal = _binary(torch.greater_equal)
less = _binary(torch.less)
less_equal = _binary(torch.less_equal)
logical_and = _binary(torch.logical_and)
logical_or = _binary(torch.logical_or)
logical_xor = _binary(torch.logical_xor)
maximum = _binary(torch.maximum)
minimum = _binary(torch.minimum)
multiply = _binary(torch.multiply)
not_equal = _binary(torch.not_equal)
remainder = _binary(torch.remainder)
subtract = _binary(torch.subtract)

atan2 = _binary(torch.atan2, inexact=True)
divide = _binary(torch.divide, inexact=True)
nextafter = _binary(torch.nextafter, inexact=True)


@_unary
def conj(x: Tensor, /) -> Tensor:
    return x.conj().resolve_conj() if x.is_complex() else x


def _viewable(x: Tensor) -> Tensor:
    # Nested forward mode trips an internal assertion on a real view of one complex number.
    return x.clone() if x.numel() == 1 else x


@_unary
def real(x: Tensor, /) -> Tensor:
    return _viewable(x).real if x.is_complex() else x


@_unary
def imag(x: Tensor, /) -> Tensor:
    return _viewable(x).imag if x.is_complex() else torch.zeros_like(x)


@_unary
def round(x: Tensor, /) -> Tensor:
    return torch.complex(x.real.round(), x.imag.round()) if x.is_complex() else x.round()


@_unary
def sign(x: Tensor, /) -> Tensor:
    if x.is_floating_point():
        return torch.where(x.isnan(), torch.nan, x.sign())
    if not x.is_complex():
        return x.sign()
    nonzero = torch.where(x == 0, 1, x)
    return torch.where(x == 0, 0, nonzero / nonzero.abs())


def copysign(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _promotion.promote(x1, x2, inexact=True)
    return torch.where(x2.signbit(), -x1.abs(), x1.abs())


@_binary
def floor_divide(x1: Tensor, x2: Tensor, /) -> Tensor:
    return torch.div(x1, x2, rounding_mode="floor")


def pow(x1: Any, x2: Any, /) -> Tensor:
    if type(x2) in (int, float) and isinstance(x1, Tensor) and _promotion.is_inexact(x1.dtype):
        return torch.pow(x1, x2)  # A constant exponent has its own fast kernels.
    x1, x2 = _promotion.promote(x1, x2)
    if not (_promotion.is_inexact(x2.dtype) and _transforms.may_differentiate(x2)):
        return torch.pow(x1, x2)
    # torch holds the derivative in x1 at zero where x2 is 0, which loses the mixed second one.
    flat = (x2 == 0) & x1.isfinite() & (x1 != 0 if x1.is_complex() else x1 > 0)
    smooth = torch.exp(torch.where(flat, x2, 0) * torch.where(flat, x1, 1).log())
    return torch.where(flat, smooth, torch.pow(x1, x2))


def hypot(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _promotion.promote(x1, x2, inexact=True)
    if not _transforms.may_differentiate(x1, x2):
        return torch.hypot(x1, x2)
    origin = (x1 == 0) & (x2 == 0)  # The derivative there is 0, not 0 / 0.
    return torch.where(origin, 0, torch.hypot(torch.where(origin, 1, x1), x2))


def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _promotion.promote(x1, x2, inexact=True)
    if not _transforms.may_differentiate(x1, x2):
        return torch.logaddexp(x1, x2)
    # torch's second derivative overflows to NaN when the two are far apart.
    high, low = torch.where(x1 > x2, x1, x2), torch.where(x1 > x2, x2, x1)
    gap = torch.where((low == high) & high.isinf(), 0, low - high)
    return high + gap.exp().log1p()


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _promotion.promote(x1, x2)
    condition = _promotion.tensor(condition, torch.bool, None if x1.is_cpu else x1.device)
    if x1.is_cpu and not condition.is_cpu:
        x1, x2 = x1.to(condition.device), x2.to(condition.device)
    return torch.where(condition, x1, x2)


@_unary
def clip(x: Tensor, /, min: Any = None, max: Any = None) -> Tensor:
    y: Tensor = _formulas.clip(_xp, x, min, max)
    return y.to(x.dtype) if x.is_floating_point() else y
