"""Reductions, scans and searches."""

import builtins
import math
from typing import Any

import numpy as np

from interop.adapter import formulas as _formulas
from interop_autograd import _namespace as _xp

from . import _define
from ._creation import asarray
from ._define import Array, Axes, Function, value_of
from ._define import compat as _numpy
from ._elementwise import conj, divide, real, where
from ._manipulation import (
    _along,
    _reduced_axes,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    reshape,
)

all = _define.constant(np.all)
any = _define.constant(np.any)
argmax = _define.constant(np.argmax)
argmin = _define.constant(np.argmin)
count_nonzero = _define.constant(_numpy.count_nonzero)
isin = _define.constant(np.isin)
nonzero = _define.constant(_numpy.nonzero)
searchsorted = _define.constant(np.searchsorted)
unique_all = _define.left_out(_numpy.unique_all, "unique_all")
unique_counts = _define.left_out(_numpy.unique_counts, "unique_counts")
unique_inverse = _define.left_out(_numpy.unique_inverse, "unique_inverse")
unique_values = _define.left_out(_numpy.unique_values, "unique_values")


def _with_kept_axes(y: Array, axis: Axes, keepdims: bool) -> Array:
    """A reduction's result, shaped to broadcast against its input."""
    return y if keepdims or axis is None else expand_dims(y, axis)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(value_of(x).shape[i] for i in _reduced_axes(x, axis))


def _sum_transposed(
    g: Array, x: Array, axis: Axes = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    return _with_kept_axes(g, axis, keepdims)


sum = _define.linear(_formulas.in_double(np.add.reduce), _sum_transposed)
mean = _define.linear(
    _formulas.in_double(np.mean),
    lambda g, x, axis=None, **kwargs: divide(
        _sum_transposed(g, x, axis, **kwargs), builtins.max(_count(x, axis), 1)
    ),
)


def _extreme(fn: Function) -> Function:
    """`max` or `min`, whose derivative is shared equally between tied elements."""

    def share(t: Array, y: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
        x = value_of(x)
        chosen = (x == _with_kept_axes(value_of(y), axis, keepdims)) | np.isnan(x)
        return divide(where(chosen, t, 0), sum(chosen, axis=axis, keepdims=True, dtype=x.dtype))

    def pushforward(
        t: Array, y: Array, x: Array, axis: Axes = None, keepdims: bool = False
    ) -> Array:
        return sum(share(t, y, x, axis, keepdims), axis=axis, keepdims=keepdims)

    def pullback(g: Array, y: Array, x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
        return share(_with_kept_axes(g, axis, keepdims), y, x, axis, keepdims)

    return _define.differentiable(fn, (pushforward, pullback))


max = _extreme(np.max)
min = _extreme(np.min)


@_define.composite(np.prod)
def prod(x: Array, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    # A tree of multiplications: dividing the product by each factor would fail at a zero.
    axes, count = _reduced_axes(x, axis), _count(x, axis)
    if count == 0:
        return np.prod(value_of(x), axis=axis, dtype=dtype, keepdims=keepdims)
    factors = moveaxis(asarray(x, dtype), axes, range(len(axes)))
    factors = reshape(factors, (count, *factors.shape[len(axes) :]))
    while len(factors) > 1:
        half = len(factors) // 2
        pairs = factors[:half] * factors[half : 2 * half]
        factors = concat([pairs, factors[-1:]]) if len(factors) % 2 else pairs
    return expand_dims(factors[0], axes) if keepdims else factors[0]


@_define.composite(_numpy.var)
def var(
    x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Array:
    centred = x - mean(x, axis=axis, keepdims=True)
    squares = sum(real(centred * conj(centred)), axis=axis, keepdims=keepdims)
    return divide(squares, builtins.max(_count(x, axis) - correction, 0))


@_define.composite(_numpy.std)
def std(
    x: Array, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False
) -> Array:
    return _formulas.std(_xp, _xp.asarray(x), axis, correction, keepdims)


_running_sum: Function = _define.linear(
    _formulas.in_double(np.cumsum), lambda g, x, axis: flip(_running_sum(flip(g, axis), axis), axis)
)


def _scan_input(x: Array, axis: int | None, dtype: Any, initial: int | None) -> tuple[Array, int]:
    if axis is None:
        if x.ndim > 1:
            raise ValueError("axis must be given to accumulate an array of several dimensions")
        x, axis = reshape(x, (-1,)), 0
    x = asarray(x, dtype)
    if initial is not None:
        x = concat([_edge(np.asarray(initial, x.dtype), x, axis), x], axis=axis)
    return x, axis


def _edge(value: Array, x: Array, axis: int) -> Array:
    """A scalar, as one slice of `x` along `axis`."""
    shape = list(value_of(x).shape)
    shape[axis] = 1
    return broadcast_to(value, shape)


@_define.composite(_numpy.cumulative_sum)
def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _running_sum(*_scan_input(x, axis, dtype, 0 if include_initial else None))


@_define.composite(_numpy.cumulative_prod)
def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    x, axis = _scan_input(x, axis, dtype, 1 if include_initial else None)
    return _formulas.running_product(_xp, x, axis)


@_define.composite(np.diff)
def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Array = None, append: Array = None
) -> Array:
    if n < 0:
        raise ValueError(f"diff needs n >= 0, not {n}")
    parts = [part for part in (prepend, x, append) if part is not None]
    if n and len(parts) > 1:
        x = concat([p if value_of(p).ndim else _edge(p, x, axis) for p in parts], axis=axis)
    for _ in range(n):
        x = x[_along(axis, slice(1, None))] - x[_along(axis, slice(-1))]
    return x
