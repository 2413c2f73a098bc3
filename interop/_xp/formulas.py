"""What the engines' namespaces share. Each formula is written in the namespace `xp` that uses it.

They select with `where` and never branch on values, so they hold under every transform.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.errors import RuleError
from interop._base.spec import Array

_NARROW = (np.float16, np.float32, np.complex64)


def in_double(reduce: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy's sum, mean or running sum `reduce`, adding in double precision and rounding once.

    Down a column NumPy adds in order, so that ones stop at 2048 in float16 and 2^24 in float32.
    """

    @functools.wraps(reduce, assigned=("__name__",), updated=())
    def add(x: Array, /, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
        result = getattr(x, "dtype", None) if dtype is None else dtype
        if result not in _NARROW:
            return reduce(x, axis, dtype, **options)
        return reduce(x, axis, np.promote_types(result, np.float64), **options).astype(result)

    return add


def norm_in_double(norm: Callable[..., Array]) -> Callable[..., Array]:
    """The same for one of NumPy's norms, which take no `dtype`."""

    @functools.wraps(norm, assigned=("__name__",), updated=())
    def wide(x: Array, /, **options: Any) -> Array:
        if getattr(x, "dtype", None) not in _NARROW:
            return norm(x, **options)
        return norm(x.astype(np.promote_types(x.dtype, float)), **options).astype(x.real.dtype)

    return wide


def clip(xp: Any, x: Array, low: Any, high: Any) -> Array:
    """At a bound, the derivative goes to the bound and not to x. The bounds may promote x."""
    if low is not None:
        x = xp.where(xp.greater(x, low) | xp.isnan(x), x, low)
    if high is not None:
        x = xp.where(xp.less(x, high) | xp.isnan(x), x, high)
    return x


def root(xp: Any, total: Array, degree: float = 2) -> Array:
    """The root of a sum of powers, with the derivative 0 at its kink."""
    zero = xp.equal(total, 0)
    nonzero = xp.where(zero, 1, total)
    return xp.where(zero, 0, xp.sqrt(nonzero) if degree == 2 else xp.pow(nonzero, 1 / degree))


def std(xp: Any, x: Array, axis: Any, correction: float, keepdims: bool) -> Array:
    """The variance of equal values is zero, though their mean may round."""
    variance = xp.var(x, axis=axis, correction=correction, keepdims=keepdims)
    if 0 not in x.shape and not xp.isdtype(x.dtype, "complex floating"):
        differs = xp.not_equal(x, xp.max(x, axis=axis, keepdims=True))
        variance = variance * xp.any(differs, axis=axis, keepdims=keepdims)
    return root(xp, variance)


def vector_norm(xp: Any, x: Array, axis: Any, keepdims: bool, ord: float) -> Array:
    """For any `ord` but 0."""
    if math.isinf(ord):
        return extreme_size(xp, xp.abs(x), axis, keepdims, ord)
    if x.dtype.itemsize == 2:  # In half precision the powers leave the range long before the norm.
        norm = vector_norm(xp, xp.astype(x, xp.float32), axis, keepdims, ord)
        return xp.astype(norm, x.dtype)
    if ord == 2:  # Not through abs, whose kink at a zero element would spoil the second order.
        powers = xp.real(x * xp.conj(x))
    elif ord >= 1:
        powers = xp.pow(xp.abs(x), ord)
    else:  # A zero element is a cusp, where the derivative is 0.
        zero = xp.equal(x, 0)
        sizes = xp.abs(xp.where(zero, 1, x))
        powers = xp.where(zero, 0 if ord > 0 else math.inf, xp.pow(sizes, ord))
    return root(xp, xp.sum(powers, axis=axis, keepdims=keepdims), ord)


def extreme_size(xp: Any, sizes: Array, axis: Any, keepdims: bool, ord: float) -> Array:
    """The least for a negative `ord`, and otherwise the greatest, which is 0 if there are none."""
    extreme = xp.min if ord < 0 else xp.sum if 0 in sizes.shape else xp.max
    return extreme(sizes, axis=axis, keepdims=keepdims)


def matrix_norm(xp: Any, x: Array, keepdims: bool, ord: float | str) -> Array:
    if ord == "fro":
        norm = xp.linalg.vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = xp.sum(xp.linalg.svdvals(x), axis=-1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        axis = -2 if abs(ord) == 1 else -1
        sizes = xp.linalg.svdvals(x) if abs(ord) == 2 else xp.sum(xp.abs(x), axis=axis)
        norm = extreme_size(xp, sizes, -1, False, ord)
    else:
        raise ValueError(
            f"linalg.matrix_norm has no ord={ord!r}: choose 'fro', 'nuc', or 1, 2 or inf of "
            "either sign"
        )
    return xp.reshape(norm, (*norm.shape, 1, 1)) if keepdims else norm


def running_product(xp: Any, x: Array, axis: int) -> Array:
    """Each step doubles the run of factors that an element covers, and none divides."""
    x, run = xp.moveaxis(x, axis, 0), 1
    while run < x.shape[0]:
        x, run = xp.concat([x[:run], x[run:] * x[:-run]]), 2 * run
    return xp.moveaxis(x, 0, axis)


def det_in_singular_basis(xp: Any, x: Array, fixed: Array) -> Array:
    """The determinant of order 4 or more, with three exact derivatives at a singular matrix too.

    `fixed` is x as a constant. In the basis of its singular vectors, x has its three smallest
    singular values in the last block. `xp.linalg.det` must expand that block's Schur complement,
    so that nothing divides by them. Where a fourth is zero, so are the first three derivatives.
    """
    linalg = xp.linalg
    fixed = xp.where(xp.isfinite(fixed), fixed, 0)  # Some engines' SVDs would raise.
    u, s, vh = linalg.svd(fixed)
    flat = s[..., -4] == 0
    rows = xp.broadcast_to(xp.where(flat[..., None], 1, s)[..., None], x.shape)
    b = xp.triu(xp.tril(rows)) + xp.conj(u).mT @ (x - fixed) @ xp.conj(vh).mT
    lead = b[..., :-3, :-3]
    complement = b[..., -3:, -3:] - b[..., -3:, :-3] @ linalg.solve(lead, b[..., :-3, -3:])
    sign, size = linalg.slogdet(lead)
    phase = linalg.slogdet(u @ vh)[0]
    return xp.where(flat, 0, phase * sign * xp.exp(size) * linalg.det(complement))


def nan_slope_if_truncated(xp: Any, y: Array, x: Array, fixed: Array, rtol: Any) -> Array:
    """`y = pinv(x)`, whose derivative is NaN where `rtol` drops a singular value that matters.

    The engines' formula errs by its ratio to the least one kept. `fixed` is x as a constant.
    """
    if rtol is None or 0 in x.shape:
        return y
    is_finite = xp.isfinite(fixed)
    s = xp.linalg.svdvals(xp.where(is_finite, fixed, 0))
    is_kept = s > (rtol * s[..., 0])[..., None]
    least = xp.min(xp.where(is_kept, s, xp.inf), axis=-1, keepdims=True)
    is_exact = xp.all(is_kept | (s <= float(xp.finfo(s.dtype).eps) ** (1 / 3) * least), axis=-1)
    flag, still = xp.astype(is_exact, s.dtype), xp.where(is_finite, x - fixed, 0)
    # The root of a flag is the flag, with an infinite slope at 0. Times 0, that is NaN.
    root = xp.sqrt(flag + 0 * xp.sum(xp.real(still), axis=(-2, -1)))
    return y + (root - flag)[..., None, None]


def undetermined_vectors(function: str, remedy: str) -> RuleError:
    return RuleError(
        f"linalg.{function} has no derivative for the extra vectors of a matrix that is not "
        f"square, as x does not determine them. Pass {remedy}."
    )
