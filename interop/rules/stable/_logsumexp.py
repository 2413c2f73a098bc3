"""Logarithms of sums of exponentials, in which a term of -inf has no weight."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent
from interop.rules._precision import computes_in_single
from interop.rules._speed import can_branch
from interop.rules.linalg._matrices import is_complex
from interop.rules.stable._arguments import (
    Axes,
    Axis,
    as_array,
    as_tangent_of,
    axes_of,
    dropped,
    inexact,
    quiet,
    restored,
)


@interop.primitive
@quiet
@computes_in_single
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))) over `axis`, as `scipy.special.logsumexp`.

    An entry of -inf has derivative 0, even where all are. Entries of +inf share the derivative.
    """
    a, b, axes = _read(a, axis, b)
    return _result(_logarithm(_shifted_sum(a, b, axes), axes), b, axes, keepdims, return_sign)


def _read(a: Array, axis: Axis, b: Array) -> tuple[Array, Array, Axes]:
    xp = interop.namespace(a, b)
    a, b = (*inexact(a), None) if b is None else xp.broadcast_arrays(*inexact(a, b))
    if a.ndim == 0:
        a, b = a[None], None if b is None else b[None]
    return a, b, axes_of("logsumexp", a, axis)


def _result(logarithm: Any, b: Array, axes: Axes, keepdims: bool, return_sign: bool) -> Any:
    """What the caller asked for, from the pair that `_logarithm` gives."""
    xp, (y, sign) = interop.namespace(logarithm), (dropped(p, axes, keepdims) for p in logarithm)
    if not return_sign:
        return y if b is None else _unless_negative(y, sign)
    return (xp.real(y), sign * xp.exp(1j * xp.imag(y))) if is_complex(y) else (y, sign)


def _unless_negative(y: Array, sign: Array) -> Array:
    if is_complex(y):  # Every sum has a complex logarithm.
        return y
    xp = interop.namespace(y, sign)
    return y * xp.where(sign < 0, xp.nan, xp.ones_like(sign))


@logsumexp.frule(lazy=True)
@computes_in_single
def _(tangents: Any, a: Array, axis: Axis, b: Array, keepdims: bool, return_sign: bool) -> Any:
    xp = interop.namespace(a, b)
    changes = _dense(tangents[0], a), _dense(tangents[2], b)
    a, b, axes = _read(a, axis, b)
    logarithm, (change, _) = _forward(changes, a, b, axes=axes)
    y, dy = _result(logarithm, b, axes, keepdims, return_sign), dropped(change, axes, keepdims)
    if not return_sign:
        return y, dy if b is None else _unless_negative(dy, dropped(logarithm[1], axes, keepdims))
    return y, (xp.real(dy), 1j * y[1] * xp.imag(dy) if is_complex(a) else ZeroTangent)


def _dense(tangent: Any, value: Any) -> Any:
    """A lazy tangent as one array or ZeroTangent. A list's may have ZeroTangents inside."""
    tangent = interop.unthunk(tangent)
    if not isinstance(tangent, list | tuple):
        return tangent
    xp, parts = interop.namespace(value), map(_dense, tangent, value)
    filled = [
        0.0 * xp.ones_like(as_array(v)) if t is ZeroTangent else t for t, v in zip(parts, value)
    ]
    return as_array(filled)


@logsumexp.rrule
@computes_in_single
def _(a: Array, axis: Axis, b: Array, keepdims: bool, return_sign: bool) -> tuple[Any, Any]:
    xp, (terms, weights, axes) = interop.namespace(a, b), _read(a, axis, b)
    logarithm, inner = _reverse(terms, weights, axes=axes)
    y = _result(logarithm, weights, axes, keepdims, return_sign)

    def pullback(dy: Any) -> tuple[Any, ...]:
        if return_sign:
            dy = dy[0] + 1j * xp.imag(xp.conj(y[1]) * dy[1]) if is_complex(terms) else dy[0]
        dy = restored(dy, terms, axes)
        if not return_sign and b is not None:
            dy = _unless_negative(dy, logarithm[1])
        da, db, _ = inner((dy, ZeroTangent))
        return (
            Thunk(lambda: as_tangent_of(a, interop.unthunk(da))),
            None,
            Thunk(lambda: as_tangent_of(b, interop.unthunk(db))),
            None,
            None,
        )

    return y, pullback


@logsumexp.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[-np.inf, 0.3, rng.normal()], [800.0, 801.0, 799.5]]), 1)
    yield Example(rng.normal(size=(2, 3)), 0, np.array([[0.0], [-2.0]]), return_sign=True)
    yield Example(rng.normal(size=3) + np.array([0.5j, 0, -1j])).named("complex")


class _Sum(NamedTuple):
    """Σ b exp(a) = exp(peak) * total, with the reduced axes kept."""

    peak: Array
    shifted: Array  # a - peak
    terms: Array  # b exp(a - peak)
    total: Array


def _shifted_sum(a: Array, b: Array, axes: Axes) -> _Sum:
    xp = interop.namespace(a, b)
    height = interop.stop_gradient(xp.real(a))
    counted = height if b is None else _weighted(height, interop.stop_gradient(b))
    if math.prod(a.shape):
        peak = xp.max(counted, axis=axes, keepdims=True)
    else:
        peak = xp.sum(counted, axis=axes, keepdims=True)
    peak = xp.where(peak == -xp.inf, 0, peak)
    shifted = xp.where(counted == xp.inf, 0, a - peak)
    if b is None:
        terms = xp.exp(shifted)
    else:
        overflows = ~(xp.real(shifted) < math.log(xp.finfo(height.dtype).max) - 1)
        terms = b * xp.exp(xp.where((b == 0) & overflows, -xp.inf, shifted))
    return _Sum(peak, shifted, terms, xp.sum(terms, axis=axes, keepdims=True))


def _weighted(height: Array, b: Array) -> Array:
    """Heights by which to choose the peak. An extreme weight counts, or its term could be lost.

    An ordinary one does not, so that the peak is one of the entries, and subtracts exactly.
    """
    xp = interop.namespace(height, b)
    reach = math.log(xp.finfo(height.dtype).max) / 4
    logarithm = xp.log(xp.abs(b))
    excess = logarithm - xp.clip(logarithm, -reach, reach)
    return xp.where(b == 0, -xp.inf, height + excess)


def _logarithm(parts: _Sum, axes: Axes) -> tuple[Array, Array]:
    """The logarithm of the sum's size, and its sign. For complex input, the complex logarithm."""
    peak, shifted, terms, total = parts
    xp = interop.namespace(terms)
    if is_complex(terms):
        # In parts, since torch's sum has a NaN part if its second term is complex and infinite.
        logarithm = xp.log(total)
        return peak + xp.real(logarithm) + 1j * xp.imag(logarithm), xp.sign(xp.abs(total))
    # Beside a single large term, the others would be lost in rounding the total.
    top = shifted == 0
    largest = xp.sum(xp.where(top, terms, 0), axis=axes, keepdims=True)
    excess = (largest - 1) + xp.sum(xp.where(top, 0, terms), axis=axes, keepdims=True)
    logarithm = xp.where(xp.abs(excess) < 0.5, xp.log1p(excess), xp.log(xp.abs(total)))
    return peak + logarithm, xp.sign(total)


@interop.primitive
def _known_logarithm(a: Array, b: Array, known: Any, *, axes: Axes) -> Any:
    """`_logarithm`, for a rule that has computed it and needs it to be differentiable in turn."""
    return known


def _constant_logarithm(a: Array, b: Array, parts: _Sum, axes: Axes) -> Any:
    xp, (peak, _, _, total) = interop.namespace(a), interop.stop_gradient(parts)
    if b is not None or is_complex(a) or not can_branch(a):
        return interop.stop_gradient(_logarithm(parts, axes))
    # The rounding of the total shows only if it is near 1, and the peak near 0.
    safe, constant = (total > 1.5) | (xp.abs(peak) > 1), interop.stop_gradient(a)
    plain = peak + xp.log(total), xp.sign(total)

    def careful(a: Array) -> Any:
        return _logarithm(_shifted_sum(a, b, axes), axes)

    return interop.with_fallback(plain, safe, careful, constant)


@quiet
def _value_and_gradients(a: Array, b: Array, axes: Axes) -> tuple[Any, Array, Any]:
    xp, parts = interop.namespace(a, b), _shifted_sum(a, b, axes)
    y = _known_logarithm(a, b, _constant_logarithm(a, b, parts, axes), axes=axes)
    if b is None:
        shares = parts.terms / xp.where(parts.total == 0, 1, parts.total)
        return y, _softmax(a, interop.stop_gradient(shares), axes=axes), None
    # With no term left the derivatives in a are 0; where terms cancel they are infinite.
    empty = xp.all(parts.terms == 0, axis=axes, keepdims=True)
    in_b = quiet(lambda: xp.exp(parts.shifted) / xp.where(parts.shifted == -xp.inf, 1, parts.total))
    return y, parts.terms / xp.where(empty, 1, parts.total), Thunk(in_b)


@_known_logarithm.frule(lazy=True)
def _forward(
    tangents: Any, a: Array, b: Array, known: Any = None, *, axes: Axes
) -> tuple[Any, Any]:
    xp, (y, *gradients) = interop.namespace(a, b), _value_and_gradients(a, b, axes)
    changes = [
        xp.sum(interop.unthunk(gradient) * interop.unthunk(tangent), axis=axes, keepdims=True)
        for gradient, tangent in zip(gradients, tangents)
        if tangent is not ZeroTangent and tangent is not None
    ]
    return y, (sum(changes[1:], changes[0]), ZeroTangent)


@_known_logarithm.rrule
def _reverse(a: Array, b: Array, known: Any = None, *, axes: Axes) -> tuple[Any, Any]:
    xp, (y, in_a, in_b) = interop.namespace(a, b), _value_and_gradients(a, b, axes)

    def pullback(cotangents: tuple[Array, Array]) -> tuple[Any, ...]:
        dy = cotangents[0]
        db = Thunk(lambda: dy * xp.conj(interop.unthunk(in_b)))
        return Thunk(lambda: dy * xp.conj(in_a)), db, ZeroTangent

    return y, pullback


@interop.primitive
def _softmax(a: Array, shares: Array, *, axes: Axes) -> Array:
    """exp(a) / Σ exp(a), which the caller has computed as `shares`."""
    return shares


def _softmax_change(shares: Array, change: Array, axes: Axes) -> Array:
    """p (d - Σ p d). The Jacobian is symmetric, so this serves both modes.

    Adding a constant to d changes nothing. Subtracting the d of a share near 1 keeps 1 - p from
    being formed, and rounded to 0.
    """
    xp = interop.namespace(shares, change)
    dominant = xp.where(xp.real(shares) > 0.75, change, 0)
    change = change - xp.sum(dominant, axis=axes, keepdims=True)
    return shares * (change - xp.sum(shares * change, axis=axes, keepdims=True))


@_softmax.frule
def _(tangents: Any, a: Array, shares: Array, *, axes: Axes) -> tuple[Array, Array]:
    p = _softmax(a, shares, axes=axes)
    return p, _softmax_change(p, tangents[0], axes)


@_softmax.rrule
def _(a: Array, shares: Array, *, axes: Axes) -> tuple[Array, Any]:
    p = _softmax(a, shares, axes=axes)
    return p, lambda dp: (_softmax_change(interop.namespace(p).conj(p), dp, axes), ZeroTangent)
