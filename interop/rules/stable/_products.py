"""Products, whose derivatives divide by the entries only where that is shown to be safe.

The careful formulas never divide, so zeros need no special case.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules._callbacks import is_inexact
from interop.rules._precision import computes_in_single
from interop.rules.stable._arguments import Axes, Axis, as_array, as_tangent_of, axes_of, restored
from interop.rules.stable._shortcut import keeps_digits, with_shortcut


@interop.primitive
@computes_in_single
def prod(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The product over `axis`, as `numpy.prod`."""
    xp, a = interop.namespace(a), as_array(a)
    axes = axes_of("prod", a, axis)
    if not is_inexact(a) or 0 in a.shape:
        return xp.prod(a, axis=axes, keepdims=keepdims)
    y = _product(a, axes=axes)
    return y if keepdims else xp.squeeze(y, axis=axes)


@prod.frule
@computes_in_single
def _(tangents: Any, a: Array, axis: Axis, *, keepdims: bool) -> tuple[Array, Array]:
    xp, a = interop.namespace(a), as_array(a)
    axes, y = axes_of("prod", a, axis), prod(a, axis, keepdims=keepdims)
    terms = _times_others(a, restored(y, a, axes), as_array(tangents[0]), axes=axes)
    return y, xp.sum(terms, axis=axes, keepdims=keepdims)


@prod.rrule
@computes_in_single
def _(given: Array, axis: Axis, *, keepdims: bool) -> tuple[Array, Any]:
    xp, a = interop.namespace(given), as_array(given)
    axes, y = axes_of("prod", a, axis), prod(a, axis, keepdims=keepdims)

    def pullback(dy: Array) -> tuple[Array, None]:
        kept = restored(xp.conj(y), a, axes), restored(dy, a, axes)
        return as_tangent_of(given, _times_others(xp.conj(a), *kept, axes=axes)), None

    return y, pullback


@prod.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[1.5, 0.0, -2.0], [0.0, rng.normal(), 0.0]]), 1).named("zeros")
    yield Example(rng.normal(size=(2, 2)) + 1j, keepdims=True).named("complex")


def _cancels(y: Array, reciprocals: Array, axes: Axes) -> Array:
    """Where a partial product is 0 or loses digits to underflow, that of the reciprocals overflows,
    and stays so. The two products then fail to cancel."""
    xp = interop.namespace(y)
    return xp.abs(y * xp.prod(reciprocals, axis=axes, keepdims=True) - 1) < 0.5


def _plain_product(a: Array, *, axes: Axes) -> tuple[Array, Array]:
    xp = interop.namespace(a)
    y = xp.prod(a, axis=axes, keepdims=True)
    return y, _cancels(y, xp.reciprocal(a), axes)


@with_shortcut(_plain_product)
def _product(a: Array, *, axes: Axes) -> Array:
    rows, _ = _as_rows(a, axes)
    y = _times_power(*(part[..., -1] for part in _split_products(rows)))
    return interop.namespace(a).reshape(y, [1 if i in axes else n for i, n in enumerate(a.shape)])


def _split_products(rows: Array) -> tuple[Array, Array]:
    """The running products, as numbers near 1 and powers of two, which leave no range."""
    xp, sizes = interop.namespace(rows), abs(interop.stop_gradient(rows))
    logs = xp.log2(xp.where((sizes > 0) & xp.isfinite(sizes), sizes, 1))
    powers = xp.round(xp.cumulative_sum(logs, axis=-1, include_initial=True))
    factors = _times_power(rows, powers[..., :-1] - powers[..., 1:])
    return _running_product(factors), powers[..., 1:]


def _times_power(x: Array, power: Array) -> Array:
    """`x * 2**power`, in two steps that are each in the range."""
    xp = interop.namespace(x, power)
    most = -math.log2(xp.finfo(power.dtype).smallest_normal)
    power = xp.clip(power, -2 * most, 2 * most)
    half = xp.round(power / 2)
    return x * 2.0**half * 2.0 ** (power - half)


def _as_rows(a: Array, axes: Axes) -> tuple[Array, Callable[[Array], Array]]:
    """`a` with all of `axes` as its last one, and the way back."""
    xp, kept = interop.namespace(a), a.ndim - len(axes)
    last = tuple(range(kept, a.ndim))
    moved = xp.moveaxis(a, axes, last)
    rows = xp.reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))
    return rows, lambda rows: xp.moveaxis(xp.reshape(rows, moved.shape), last, axes)


def _times_quotients(a: Array, y: Array, weights: Array, *, axes: Axes) -> tuple[Array, Array]:
    reciprocals = interop.namespace(a).reciprocal(a)
    return reciprocals * y * weights, _cancels(y, reciprocals, axes)


@with_shortcut(_times_quotients)
def _times_others(a: Array, y: Array, weights: Array, *, axes: Axes) -> Array:
    """Each weight, times the product of the entries before it and that of those after it."""
    xp, (rows, restore) = interop.namespace(a), _as_rows(a, axes)
    earlier, later = _shifted(rows), _shifted(_reversed(rows))
    before, low = _split_products(earlier)
    after, high = map(_reversed, _split_products(later))
    others = _times_power(before * after, low + high)
    # Where the plain products are as good, their derivatives are better: no power underflows them.
    plain = _running_product(earlier) * _reversed(_running_product(later))
    is_good = xp.abs(plain - others) <= float(xp.finfo(a.dtype).eps) ** 0.75 * xp.abs(others)
    return weights * restore(xp.where(is_good, plain, others))


@interop.primitive
@computes_in_single
def cumprod(a: Array, axis: int | None = None) -> Array:
    """The running product along `axis`, or of the flattened array, as `numpy.cumprod`."""
    xp, rows = interop.namespace(a), _rows(a, axis)
    if not is_inexact(rows) or 0 in rows.shape:
        return _from_rows(xp.cumulative_prod(rows, axis=-1), axis)
    return _from_rows(_running_in_range(rows), axis)


def _plain_running(rows: Array) -> tuple[Array, Array]:
    xp = interop.namespace(rows)
    y = xp.cumulative_prod(rows, axis=-1)
    return y, xp.all(xp.isfinite(y[..., -1:])) & keeps_digits(y)


@with_shortcut(_plain_running)
def _running_in_range(rows: Array) -> Array:
    return _times_power(*_split_products(rows))


@interop.primitive
def _running_product(a: Array, axis: int = -1) -> Array:
    """`cumprod` of numbers whose products stay in the range."""
    return interop.namespace(a).cumulative_prod(a, axis=axis)


def _define_rules(function: interop.Primitive[..., Array]) -> None:
    @function.frule
    @computes_in_single
    def _(tangents: Any, a: Array, axis: int | None) -> tuple[Array, Array]:
        y = function(a, axis)
        return y, _from_rows(_tangent(*(_rows(x, axis) for x in (a, y, tangents[0]))), axis)

    @function.rrule
    @computes_in_single
    def _(a: Array, axis: int | None) -> tuple[Array, Any]:
        xp, y = interop.namespace(a), function(a, axis)

        def pullback(dy: Array) -> tuple[Array, None]:
            da = _cotangent(xp.conj(_rows(a, axis)), xp.conj(_rows(y, axis)), _rows(dy, axis))
            return as_tangent_of(a, xp.reshape(_from_rows(da, axis), as_array(a).shape)), None

        return y, pullback


_define_rules(cumprod)
_define_rules(_running_product)


@cumprod.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[1.5, 0.0], [0.0, rng.normal()], [-2.0, 0.0]]), 0).named("zeros")
    yield Example(rng.normal(size=(2, 2)) + 1j).named("complex")


def _running_sum(terms: Array, y: Array) -> tuple[Array, Array]:
    """The running sum, and whether neither it nor the running product `y` has left the range."""
    xp = interop.namespace(terms)
    sums = xp.cumulative_sum(terms, axis=-1)
    # Both stay infinite or NaN once they are, so only the last need be looked at for that.
    finite = xp.all(xp.isfinite(sums[..., -1:])) & xp.all(xp.isfinite(y[..., -1:]))
    return sums, finite & keeps_digits(sums) & keeps_digits(y)


def _plain_tangent(a: Array, y: Array, da: Array) -> tuple[Array, Array]:
    sums, safe = _running_sum(da / a, y)
    return sums * y, safe


def _plain_cotangent(a: Array, y: Array, dy: Array) -> tuple[Array, Array]:
    sums, safe = _running_sum(_reversed(dy * y), y)
    return _reversed(sums) / a, safe


@with_shortcut(_plain_tangent)
def _tangent(a: Array, y: Array, da: Array) -> Array:
    """y[i] = y[i - 1] a[i], so dy[i] = a[i] dy[i - 1] + y[i - 1] da[i]."""
    return _linear_recurrence(a, _previous(y) * da)


@with_shortcut(_plain_cotangent)
def _cotangent(a: Array, y: Array, dy: Array) -> Array:
    """The transpose of `_tangent`."""
    return _reversed(_linear_recurrence(_shifted(_reversed(a)), _reversed(dy))) * _previous(y)


def _previous(y: Array) -> Array:
    """`y[i - 1]`, or NaN where that has underflowed and a later product is far from doing so."""
    xp, before = interop.namespace(y), _shifted(y)
    limits = xp.finfo(y.dtype)
    least, eps = float(limits.smallest_normal), float(limits.eps)
    is_ordinary = xp.astype(xp.abs(y) > least / eps**2, xp.int32)
    returns = _reversed(xp.cumulative_sum(_reversed(is_ordinary), axis=-1)) > 0
    return xp.where(returns & (xp.abs(before) < least), xp.nan, before)


def _rows(a: Array, axis: int | None) -> Array:
    """`a` with the axis of accumulation last."""
    xp, a = interop.namespace(a), as_array(a)
    if axis is None or a.ndim == 0:
        return xp.reshape(a, (math.prod(a.shape),))
    return xp.moveaxis(a, axes_of("cumprod", a, axis)[0], -1)


def _from_rows(rows: Array, axis: int | None) -> Array:
    return rows if axis is None else interop.namespace(rows).moveaxis(rows, -1, axis)


def _shifted(rows: Array) -> Array:
    """Each row moved one place on, with 1 in the first."""
    xp = interop.namespace(rows)
    return xp.concat([xp.ones_like(rows[..., :1]), rows[..., :-1]], axis=-1)


def _reversed(rows: Array) -> Array:
    return interop.namespace(rows).flip(rows, axis=-1)


def _linear_recurrence(factors: Array, sources: Array) -> Array:
    """s[i] = factors[i] s[i - 1] + sources[i] along the last axis, from s[0] = sources[0].

    Joining neighbours leaves a recurrence of half the length for the odd places, and the even
    places follow from those. That takes O(n) work in O(log n) array operations.
    """
    xp, length = interop.namespace(factors, sources), sources.shape[-1]
    if length < 2:
        return sources
    paired = 2 * (length // 2)
    outer = factors[..., 1::2]
    odd = _linear_recurrence(
        outer * factors[..., 0:paired:2], outer * sources[..., 0:paired:2] + sources[..., 1::2]
    )
    later = factors[..., 2::2] * odd[..., : (length - 1) // 2] + sources[..., 2::2]
    even = xp.concat([sources[..., :1], later], axis=-1)
    woven = xp.reshape(
        xp.stack([even[..., : length // 2], odd], axis=-1), (*odd.shape[:-1], paired)
    )
    return xp.concat([woven, even[..., -1:]], axis=-1) if length % 2 else woven
