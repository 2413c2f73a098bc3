"""Holding code that runs again to what it gave the first time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from interop._arrays import Arrays
from interop._errors import RuleError
from interop._spec import Array


def agree(
    on: Arrays, first: Sequence[Array], again: Sequence[Array], rtol: float, floor: Array = 0.0
) -> Any:
    """A flag: whether the arrays are equal but for rounding, or for `rtol` of their scale.

    An element is held to half of its own digits. Where terms cancel it has none, and then to three
    quarters of those of the largest.
    """
    xp, flag = on.xp, True
    for a, b in zip(first, again):
        if a is None or b is None:
            continue
        if a.shape != b.shape:
            return False
        b = on.cast(b, a.dtype)
        same = a == b
        if on.is_inexact(a) and on.concrete_bool(xp.all(same)) is not True:
            eps, sizes = float(xp.finfo(a.dtype).eps), magnitudes(on, a)
            noise = eps**0.5 * sizes + max(eps**0.75, rtol) * largest(on, sizes) + floor
            same = same | (xp.abs(a - b) <= noise) | (xp.isnan(a) & xp.isnan(b))
        flag = xp.all(same) & flag
    return flag


def magnitudes(on: Arrays, x: Array) -> Array:
    return on.xp.where(on.xp.isfinite(x), on.xp.abs(x), 0)


def largest(on: Arrays, sizes: Array) -> Array:
    return 0.0 if 0 in sizes.shape else on.xp.max(sizes)


def agree_roughly(
    on: Arrays, first: Sequence[Array], again: Sequence[Array], rtol: float, xs: Sequence[Array]
) -> Any:
    """`agree`, for two formulas of one value. They round otherwise, also on the scale of `xs`."""
    exactly = [
        a.shape == b.shape and on.concrete_bool(on.xp.all(a == b)) for a, b in zip(first, again)
    ]
    if all(exactly):
        return True
    inexact = [x for x in (*first, *xs) if on.is_inexact(x)]
    eps = max((float(on.xp.finfo(x.dtype).eps) for x in inexact), default=0.0)
    floor = 64 * eps * sum(largest(on, magnitudes(on, x)) for x in xs if on.is_inexact(x))
    return agree(on, first, again, max(rtol, eps**0.25), floor)


def only_if(
    on: Arrays, flag: Any, arrays: Sequence[Array], error: Callable[[], RuleError]
) -> list[Array]:
    """`arrays` if `flag` holds. Otherwise an error, or NaN where the flag has no value yet."""
    holds = flag if type(flag) is bool else on.concrete_bool(flag)
    if holds is False:
        raise error()
    if holds:
        return list(arrays)
    # As a factor, so that a tangent stays linear and its own derivatives are NaN too.
    factor = on.xp.where(flag, 1.0, on.xp.nan)
    return [
        x if x is None or not on.is_inexact(x) else x * on.cast(factor, x.dtype) for x in arrays
    ]
