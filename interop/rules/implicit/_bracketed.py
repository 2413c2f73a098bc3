"""Roots of an elementwise function between bounds. `f(x, params) = 0` gives `dx = -df / f'(x)`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device

import interop
from interop import Array, Example, ZeroTangent

from .._callbacks import is_inexact, linearized
from .._solving import (
    Bound,
    ConvergenceError,
    bound_between,
    check_options,
    repeat_while,
    require,
)
from ._linear import pull_parameters

_NOT_ELEMENTWISE = (
    "bracketed_root: an element of argument 'f' depends on more than that element of x, or 'f' is "
    "random. Use root for a system of equations, and draw random numbers outside 'f'."
)


@interop.primitive
def bracketed_root(
    f: Callable[[Any, Any], Any],
    lower: Any,
    upper: Any,
    params: Any = None,
    *,
    rtol: float | None = None,
    max_steps: int = 500,
) -> Array:
    """The `x` between the bounds for which `f(x, params) = 0`, in each element.

    `f` is real and elementwise in `x`, and changes sign between the bounds. They broadcast with its
    result, and the root's derivative in them is zero.

    Args:
        rtol: The relative width of the bracket at which to stop. By default, that of rounding.
        max_steps: A limit on the iterations, each of which calls `f` once.
    """
    check_options("bracketed_root", rtol=rtol, max_steps=max_steps)
    fn, ends = bound_between("bracketed_root", f, params, lower=lower, upper=upper)
    xp = interop.namespace(*ends)
    lower, upper = xp.broadcast_arrays(*interop.stop_gradient(ends))
    with np.errstate(all="ignore"):
        image = interop.stop_gradient(fn).tree(lower)
    if not (is_inexact(image) and xp.isdtype(image.dtype, "real floating")):
        raise interop.RuleError(
            f"bracketed_root: argument 'f' returned {image!r}. Return one real array, or use root."
        )
    dtype, shape = xp.result_type(lower, upper, image), (lower + image).shape
    if shape != image.shape:
        raise interop.RuleError(_NOT_ELEMENTWISE)
    lower, upper = (xp.broadcast_to(xp.astype(end, dtype), shape) for end in (lower, upper))
    return _root(fn, lower, upper, rtol=rtol, max_steps=max_steps)


def _cubic(x: Array, p: Array) -> Array:
    return x**3 + x - p


@bracketed_root.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_cubic, 0.0, 2.0, rng.uniform(1, 5, size=2)).fixed("lower", "upper")


class _Bracket(NamedTuple):
    """The newest point `a`, the end `b` beyond the root, and the point `c` that was dropped."""

    a: Array
    fa: Array
    b: Array
    fb: Array
    c: Array
    fc: Array
    steps: Array


def _each(holds: Array, x: Array, message: str, error: type[Exception] = ConvergenceError) -> Array:
    """As `require`, but in compiled or mapped code only the elements that fail are NaN."""
    xp = interop.namespace(x)
    known = interop.concrete(xp.all(holds))
    if known is False:
        raise error(message)
    return x if known else xp.where(holds, x, xp.nan)


@interop.primitive
@np.errstate(all="ignore")
def _root(fn: Bound, lower: Array, upper: Array, *, rtol: float | None, max_steps: int) -> Array:
    xp = interop.namespace(lower)
    info = xp.finfo(lower.dtype)
    eps, tiny = float(info.eps), float(info.smallest_normal)
    at_lower, at_upper = fn(lower), fn(upper)
    changes = (xp.sign(at_lower) * xp.sign(at_upper) <= 0) & xp.isfinite(lower) & xp.isfinite(upper)
    changes = changes & ~xp.isnan(at_lower) & ~xp.isnan(at_upper)
    message = (
        "bracketed_root: argument 'f' does not change sign between 'lower' and 'upper'. Pass "
        "finite bounds, at which it has opposite signs."
    )
    at_lower = _each(changes, at_lower, message)

    def tolerance(s: _Bracket) -> Array:
        return max(rtol or 0, 2 * eps) * xp.minimum(xp.abs(s.a), xp.abs(s.b)) + 4 * tiny

    def is_open(s: _Bracket) -> Array:
        return (xp.abs(s.b - s.a) > tolerance(s)) & (xp.abs(s.fa) > 0) & (s.fb != 0)

    start = _Bracket(lower, at_lower, upper, at_upper, upper, at_upper, 0)
    end = repeat_while(
        lambda s: xp.any(is_open(s)) & (s.steps < max_steps),
        lambda s: _narrowed(fn, s, is_open(s), tolerance(s) / 2),
        start._replace(steps=xp.asarray(0, device=device(lower))),
    )
    is_nearer = xp.abs(end.fa) <= xp.abs(end.fb)
    x, residual = xp.where(is_nearer, end.a, end.b), xp.where(is_nearer, end.fa, end.fb)

    # Across a root f rises with the distance. Across a jump or a pole it does not.
    least, most = xp.minimum(lower, upper), xp.maximum(lower, upper)

    def beside(distance: Array) -> tuple[Array, Array]:
        return fn(xp.maximum(x - distance, least)), fn(xp.minimum(x + distance, most))

    def rise_within(distance: Array) -> Array:
        return xp.abs(xp.subtract(*beside(distance)))

    # Noise is judged on the scale of x, or of 1. That of a wide bracket would excuse any jump.
    reach, resolution = xp.minimum(most - least, xp.clip(xp.abs(x), 1.0)), eps ** (2 / 3)
    sizes = [xp.where(xp.isfinite(y), xp.abs(y), 0) for y in beside(reach)]
    negligible = resolution * xp.minimum(*sizes)
    # The bracket may hold only part of a jump, as when `sign` splits one at zero.
    near = 2 * tolerance(end)
    rise = rise_within(xp.maximum(resolution * xp.abs(x), 16 * near) + eps**0.75 * reach)
    is_root = rise_within(near) <= xp.maximum(rise / 2, negligible)
    is_root = is_root & (xp.abs(residual) <= xp.maximum(rise / 4, negligible))

    def has_not_underflowed(reach: Array) -> Array:
        return ~is_flat | (xp.maximum(*map(xp.abs, beside(reach / 16))) > tiny**0.5)

    is_flat = (residual == 0) & (rise == 0) & (reach > 0)
    is_root = is_root & interop.with_fallback(~is_flat, ~is_flat, has_not_underflowed, reach)
    repeated = ~(xp.abs(fn(x) - residual) > eps**0.5 * xp.maximum(*sizes))
    x = _each(repeated, x, _NOT_ELEMENTWISE, interop.RuleError)
    message = (
        "bracketed_root did not converge to a root. Check that 'f' is elementwise, and has no "
        "jump, pole, NaN or underflow between the bounds. If so, narrow them or raise max_steps; "
        "if 'f' is noisy, raise rtol."
    )
    return _each(is_root & ~is_open(end) & ~xp.isnan(end.fa), x, message)


def _narrowed(fn: Bound, s: _Bracket, is_open: Array, least: Array) -> _Bracket:
    """Chandrupatla's method: inverse quadratic interpolation if it is monotonic, or bisection."""
    xp, (a, fa, b, fb, c, fc, steps) = interop.namespace(least), s
    position, level = (a - b) / (c - b), (fa - fb) / (fc - fb)
    is_monotonic = (level * level < position) & ((1 - level) * (1 - level) < 1 - position)
    of_b, of_c = fa / (fb - fa) * (fc / (fb - fc)), fa / (fc - fa) * (fb / (fc - fb))
    x = xp.where(is_monotonic, a + of_b * (b - a) + of_c * (c - a), a / 2 + b / 2)
    # Every fourth step halves the exponents instead, if they are far apart. That bounds the count,
    # whatever the scale of the root.
    small, large = xp.minimum(xp.abs(a), xp.abs(b)) + least, xp.maximum(xp.abs(a), xp.abs(b))
    straddles = xp.sign(a) * xp.sign(b) < 0
    geometric = xp.where(straddles, 0, xp.sign(a + b) * xp.sqrt(small) * xp.sqrt(large))
    is_wide = (large > 16 * small) | straddles
    x = xp.where((steps % 4 == 3) & (steps > 8), xp.where(is_wide, geometric, a / 2 + b / 2), x)
    x = xp.maximum(xp.minimum(x, xp.maximum(a, b) - least), xp.minimum(a, b) + least)
    x = xp.where(is_open, x, a)
    fx = xp.where(is_open, fn(x), fa)
    crossed = is_open & ((fx < 0) != (fa < 0))
    kept = xp.where(crossed, a, b), xp.where(crossed, fa, fb)
    return _Bracket(x, fx, *kept, xp.where(crossed, b, a), xp.where(crossed, fb, fa), steps + 1)


def _slope(fn: Bound, x: Array) -> Array:
    """The diagonal of the Jacobian. Unequal weights show whether that is all of it."""
    xp, (_, pullback) = interop.namespace(x), linearized(fn, (x,), (0,))
    (slope,) = pullback(xp.ones_like(x))
    with np.errstate(all="ignore"):
        count = xp.cumulative_sum(xp.reshape(xp.ones_like(interop.stop_gradient(x)), (-1,)))
        weights = xp.reshape(2 + xp.sin(count), x.shape)
        fixed, (weighted,) = interop.stop_gradient((slope, pullback(weights)))
        rounding = float(xp.finfo(x.dtype).eps) ** 0.5 * xp.abs(weighted)
        is_coupled = xp.any(xp.abs(weighted - weights * fixed) > rounding)
    factor = require(~is_coupled, xp.ones_like(weights), _NOT_ELEMENTWISE, interop.RuleError)
    message = "bracketed_root: the root has no derivative, as the slope of 'f' there is 0 or NaN."
    return slope * _each((xp.abs(fixed) > 0) & ~xp.isnan(x), factor, message)


@_root.frule(lazy=True)
def _forward(tangents: Any, fn: Bound, lower: Array, upper: Array, **options: Any) -> Any:
    x = _root(fn, lower, upper, **options)
    _, moved = interop.frule_via_ad(tangents[:1], lambda fn: fn(x), fn)
    return x, -moved / _slope(fn, x)


@_root.rrule
def _reverse(fn: Bound, lower: Array, upper: Array, **options: Any) -> Any:
    x = _root(fn, lower, upper, **options)
    return x, lambda dx: (pull_parameters(fn, x, -dx / _slope(fn, x)), ZeroTangent, ZeroTangent)
