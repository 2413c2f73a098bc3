"""Products, whose derivatives divide by the entries only where that is shown to be safe.

The careful formulas never divide, so zeros need no special case.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules._precision import computes_in_single
from interop.rules.stable._arguments import Axes, Axis, as_array, as_tangent_of, axes_of, restored
from interop.rules.stable._shortcut import keeps_digits, with_shortcut


@interop.primitive
@computes_in_single
def prod(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The product over `axis`, as `numpy.prod`."""
    xp, a = interop.namespace(a), as_array(a)
    return xp.prod(a, axis=axes_of("prod", a, axis), keepdims=keepdims)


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


def _times_quotients(a: Array, y: Array, weights: Array, *, axes: Axes) -> tuple[Array, Array]:
    """Where a partial product is 0 or loses digits to underflow, that of the reciprocals overflows,
    and stays so. The two products then fail to cancel."""
    xp = interop.namespace(a)
    reciprocals = xp.reciprocal(a)
    safe = xp.abs(y * xp.prod(reciprocals, axis=axes, keepdims=True) - 1) < 0.5
    return reciprocals * y * weights, safe


@with_shortcut(_times_quotients)
def _times_others(a: Array, y: Array, weights: Array, *, axes: Axes) -> Array:
    """Each weight, times the product of the entries before it and that of those after it."""
    xp = interop.namespace(a)
    last = tuple(range(a.ndim - len(axes), a.ndim))
    moved = xp.moveaxis(a, axes, last)
    rows = xp.reshape(
        moved, (*moved.shape[: a.ndim - len(axes)], math.prod(a.shape[i] for i in axes))
    )
    before = _shifted(cumprod(rows, -1))
    after = _reversed(_shifted(cumprod(_reversed(rows), -1)))
    return weights * xp.moveaxis(xp.reshape(before * after, moved.shape), last, axes)


@interop.primitive
@computes_in_single
def cumprod(a: Array, axis: int | None = None) -> Array:
    """The running product along `axis`, or of the flattened array, as `numpy.cumprod`."""
    return _from_rows(interop.namespace(a).cumulative_prod(_rows(a, axis), axis=-1), axis)


@cumprod.frule
@computes_in_single
def _(tangents: Any, a: Array, axis: int | None) -> tuple[Array, Array]:
    y = cumprod(a, axis)
    return y, _from_rows(_tangent(*(_rows(x, axis) for x in (a, y, tangents[0]))), axis)


@cumprod.rrule
@computes_in_single
def _(a: Array, axis: int | None) -> tuple[Array, Any]:
    xp, y = interop.namespace(a), cumprod(a, axis)

    def pullback(dy: Array) -> tuple[Array, None]:
        da = _cotangent(xp.conj(_rows(a, axis)), xp.conj(_rows(y, axis)), _rows(dy, axis))
        return as_tangent_of(a, xp.reshape(_from_rows(da, axis), as_array(a).shape)), None

    return y, pullback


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
    return _linear_recurrence(a, _shifted(y) * da)


@with_shortcut(_plain_cotangent)
def _cotangent(a: Array, y: Array, dy: Array) -> Array:
    """The transpose of `_tangent`."""
    return _reversed(_linear_recurrence(_shifted(_reversed(a)), _reversed(dy))) * _shifted(y)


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
