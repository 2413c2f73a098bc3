"""Products, differentiated without dividing, so that zeros need no special case."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules.stable._arguments import Axes, Axis, as_array, as_tangent_of, axes_of, restored


@interop.primitive
def prod(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The product over `axis`, as `numpy.prod`."""
    xp, a = interop.namespace(a), as_array(a)
    return xp.prod(a, axis=axes_of("prod", a, axis), keepdims=keepdims)


@prod.frule
def _(tangents: Any, a: Array, axis: Axis, *, keepdims: bool) -> tuple[Array, Array]:
    xp, a = interop.namespace(a), as_array(a)
    axes = axes_of("prod", a, axis)
    dy = xp.sum(as_array(tangents[0]) * _product_of_others(a, axes), axis=axes, keepdims=keepdims)
    return prod(a, axis, keepdims=keepdims), dy


@prod.rrule
def _(given: Array, axis: Axis, *, keepdims: bool) -> tuple[Array, Any]:
    xp, a = interop.namespace(given), as_array(given)
    axes = axes_of("prod", a, axis)

    def pullback(dy: Array) -> tuple[Array, None]:
        da = restored(dy, a, axes) * xp.conj(_product_of_others(a, axes))
        return as_tangent_of(given, da), None

    return prod(a, axis, keepdims=keepdims), pullback


@prod.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[1.5, 0.0, -2.0], [0.0, rng.normal(), 0.0]]), 1).named("zeros")
    yield Example(rng.normal(size=(2, 2)) + 1j, keepdims=True).named("complex")


def _product_of_others(a: Array, axes: Axes) -> Array:
    """For each entry, the product of those before it times the product of those after it."""
    xp = interop.namespace(a)
    last = tuple(range(a.ndim - len(axes), a.ndim))
    moved = xp.moveaxis(a, axes, last)
    rows = xp.reshape(
        moved, (*moved.shape[: a.ndim - len(axes)], math.prod(a.shape[i] for i in axes))
    )
    before = _shifted(cumprod(rows, -1))
    after = _reversed(_shifted(cumprod(_reversed(rows), -1)))
    return xp.moveaxis(xp.reshape(before * after, moved.shape), last, axes)


@interop.primitive
def cumprod(a: Array, axis: int | None = None) -> Array:
    """The running product along `axis`, or of the flattened array, as `numpy.cumprod`."""
    return _from_rows(interop.namespace(a).cumulative_prod(_rows(a, axis), axis=-1), axis)


@cumprod.frule
def _(tangents: Any, a: Array, axis: int | None) -> tuple[Array, Array]:
    # y[i] = y[i - 1] a[i], so dy[i] = a[i] dy[i - 1] + y[i - 1] da[i].
    y = cumprod(a, axis)
    sources = _shifted(_rows(y, axis)) * _rows(tangents[0], axis)
    return y, _from_rows(_linear_recurrence(_rows(a, axis), sources), axis)


@cumprod.rrule
def _(a: Array, axis: int | None) -> tuple[Array, Any]:
    xp, y = interop.namespace(a), cumprod(a, axis)

    def pullback(dy: Array) -> tuple[Array, None]:
        factors = _shifted(_reversed(xp.conj(_rows(a, axis))))
        totals = _reversed(_linear_recurrence(factors, _reversed(_rows(dy, axis))))
        da = totals * xp.conj(_shifted(_rows(y, axis)))
        return as_tangent_of(a, xp.reshape(_from_rows(da, axis), as_array(a).shape)), None

    return y, pullback


@cumprod.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[1.5, 0.0], [0.0, rng.normal()], [-2.0, 0.0]]), 0).named("zeros")
    yield Example(rng.normal(size=(2, 2)) + 1j).named("complex")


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
