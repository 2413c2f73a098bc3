"""Holding code that runs again to what it gave the first time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call


def if_repeated(
    call: Call,
    backend: Backend,
    first: Sequence[Array],
    again: Sequence[Array],
    results: Sequence[Array] = (),
    as_at_first: Callable[[], Sequence[Array]] | None = None,
) -> list[Array]:
    """`results`, if code that has run `again` gave what it did at `first`.

    That run may have taken other formulas. `as_at_first` makes one that does not, if it is needed.
    """
    accuracy = call.primitive.accuracy or 0.0
    flag = agree(backend, first, again, accuracy)
    if as_at_first is not None and not _holds(backend, flag):
        flag = agree(backend, first, as_at_first(), accuracy)
    return only_if(backend, flag, results, lambda: _not_repeated(call))


def if_same_value(
    call: Call,
    xs: list[Array],
    first: list[Array],
    again: list[Array],
    results: list[Array],
    by_function: bool = False,
) -> list[Array]:
    """`results`, if the rule that gave them has `again` the outputs that other code gave first.

    If that was the function itself, it can settle whether a difference is only one of rounding.
    """
    engine, accuracy = call.engine, call.primitive.accuracy or 0.0
    first, again, xs = (list(map(engine.stop_gradient, arrays)) for arrays in (first, again, xs))
    flag = agree(engine, first, again, accuracy)
    holds = _holds(engine, flag)
    if holds:
        return results
    if holds is False and by_function:
        return if_repeated(call, engine, first, call.value(xs), results)
    # Code that is a function of what a snapshot holds can differ by nothing but its rounding.
    state = call.state()
    may_vary = state is not None and (state.is_random or state.may_hide_state)
    flag = _agree_roughly(engine, first, again, accuracy, xs, 3 / 4 if may_vary else 1 / 4)
    return only_if(engine, flag, results, lambda: _not_repeated(call))


def _not_repeated(call: Call) -> RuleError:
    return RuleError(
        f"{call.name} had to run again for a derivative, and gave another result: it is random, or "
        "reads state that changed. Draw random numbers outside it and pass them as an argument, "
        "and do not edit what it reads before the backward pass. If it is only inexact, as an "
        "iteration is, give interop.primitive accuracy=. If its pullback uses compiled code that "
        "keeps no state, declare that with interop.constant, and the rule will run once."
    )


def agree(
    backend: Backend,
    first: Sequence[Array],
    again: Sequence[Array],
    rtol: float,
    floor: Array = 0.0,
) -> Any:
    """A flag: whether the arrays are equal but for rounding, or for `rtol` of their scale.

    An element is held to half of its own digits. Where terms cancel it has none, and then to three
    quarters of those of the largest.
    """
    xp, flag = backend.xp, True
    for a, b in zip(first, again):
        if a is None or b is None:
            continue
        if a.shape != b.shape:
            return False
        b = backend.cast(b, a.dtype)
        same = a == b
        if backend.is_inexact(a) and backend.concrete_bool(xp.all(same)) is not True:
            eps, sizes = float(xp.finfo(a.dtype).eps), _magnitudes(backend, a)
            noise = eps**0.5 * sizes + max(eps**0.75, rtol) * _largest(backend, sizes) + floor
            same = same | (xp.abs(a - b) <= noise) | (xp.isnan(a) & xp.isnan(b))
        flag = xp.all(same) & flag
    return flag


def _magnitudes(backend: Backend, x: Array) -> Array:
    return backend.xp.where(backend.xp.isfinite(x), backend.xp.abs(x), 0)


def _largest(backend: Backend, sizes: Array) -> Array:
    return 0.0 if 0 in sizes.shape else backend.xp.max(sizes)


def size_of(backend: Backend, xs: Sequence[Array]) -> Array:
    """The sum of the largest finite magnitudes of the inexact arrays."""
    return sum(_largest(backend, _magnitudes(backend, x)) for x in xs if backend.is_inexact(x))


def _agree_roughly(
    backend: Backend,
    first: Sequence[Array],
    again: Sequence[Array],
    rtol: float,
    xs: Sequence[Array],
    digits: float,
) -> Any:
    """`agree`, for two formulas of one value. They round otherwise, also on the scale of `xs`, and
    are held to this part of the `digits` of the largest element."""
    inexact = [x for x in (*first, *xs) if backend.is_inexact(x)]
    eps = max((float(backend.xp.finfo(x.dtype).eps) for x in inexact), default=0.0)
    floor = 64 * eps * size_of(backend, xs)
    return agree(backend, first, again, max(rtol, eps**digits), floor)


def _holds(backend: Backend, flag: Any) -> bool | None:
    return flag if type(flag) is bool else backend.concrete_bool(flag)


def only_if(
    backend: Backend, flag: Any, arrays: Sequence[Array], error: Callable[[], RuleError]
) -> list[Array]:
    """`arrays` if `flag` holds. Otherwise an error, or NaN where the flag has no value yet."""
    holds = _holds(backend, flag)
    if holds is False:
        raise error()
    if holds:
        return list(arrays)
    # As a factor, so that a tangent stays linear and its own derivatives are NaN too.
    factor = backend.xp.where(flag, 1.0, backend.xp.nan)
    return [
        x if x is None or not backend.is_inexact(x) else x * backend.cast(factor, x.dtype)
        for x in arrays
    ]
