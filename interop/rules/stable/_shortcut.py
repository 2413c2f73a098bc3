"""Plain formulas, taken where a cheap test shows that they agree with the careful ones."""

import functools
from collections.abc import Callable
from typing import Any

import interop
from interop import Array
from interop.rules._speed import can_branch
from interop.rules.stable._arguments import quiet

Formula = Callable[..., Array]


def with_shortcut(plain: Callable[..., tuple[Array, Array]]) -> Callable[[Formula], Formula]:
    """Compute the decorated function by `plain`, which returns its result and whether it is safe.

    Derivatives are always those of the decorated function, so the test need hold only for values.
    """

    def decorate(careful: Formula) -> Formula:
        @interop.primitive
        @quiet
        @functools.wraps(careful)
        def shortened(*arrays: Array, **options: Any) -> Array:
            y, safe = plain(*arrays, **options)
            return interop.with_fallback(y, safe, functools.partial(careful, **options), *arrays)

        @shortened.frule(lazy=True)
        def _(tangents: Any, *arrays: Array, **options: Any) -> Any:
            return interop.frule_via_ad(tangents, functools.partial(careful, **options), *arrays)

        @shortened.rrule
        def _(*arrays: Array, **options: Any) -> Any:
            return interop.rrule_via_ad(functools.partial(careful, **options), *arrays)

        def faster(x: Array, *rest: Array, **options: Any) -> Array:
            formula = shortened if can_branch(x) else careful
            return formula(x, *rest, **options)

        return faster

    return decorate


def within(sizes: Array, least: float) -> Array:
    """Whether all of `sizes` lie between `least` and its reciprocal."""
    xp = interop.namespace(sizes)
    if 0 in sizes.shape:
        return xp.all(sizes > least)
    return (xp.min(sizes) > least) & (xp.max(sizes) < 1 / least)


def keeps_digits(x: Array) -> Array:
    """Whether every entry is so far above underflow that terms lost to it would not show."""
    xp = interop.namespace(x)
    limits = xp.finfo(x.dtype)
    least = float(limits.smallest_normal) / float(limits.eps)
    return xp.all(x == 0) if 0 in x.shape else xp.min(xp.abs(x)) > least
