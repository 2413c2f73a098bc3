"""(Σ |x|^p)^(1/p), at zero and at scales whose powers overflow or underflow."""

from typing import Any, cast

import interop
from interop import Array, ZeroTangent
from interop.rules._speed import can_branch
from interop.rules.linalg._matrices import is_complex
from interop.rules.stable._arguments import Axes, quiet
from interop.rules.stable._powers import power
from interop.rules.stable._shortcut import keeps_digits, with_shortcut, within


def extreme(sizes: Array, side: float, axes: Axes) -> Array:
    """The largest of `sizes`, or if `side` is negative the smallest. The largest of none is 0."""
    xp = interop.namespace(sizes)
    if side < 0:
        return xp.min(sizes, axis=axes, keepdims=True)
    if 0 in sizes.shape:
        return xp.sum(sizes, axis=axes, keepdims=True)
    return xp.max(sizes, axis=axes, keepdims=True)


def _normalized(x: Array, p: float, axes: Axes) -> tuple[Array, Array]:
    """A constant scale, and x in units of it. An infinite scale leaves the infinite entries."""
    xp = interop.namespace(x)
    sizes = xp.abs(interop.stop_gradient(x))
    scale = extreme(sizes, p, axes)
    if 0 < p < 1 and 0 not in x.shape:
        # The smallest entries have the steepest slopes, so they must not underflow either.
        least = extreme(xp.where(sizes == 0, scale, sizes), -p, axes)
        scale = xp.sqrt(scale) * xp.sqrt(least)
    # Some engines divide by way of the reciprocal, so that must be a normal number too.
    tiny = float(xp.finfo(sizes.dtype).smallest_normal)
    scale = xp.where(xp.isinf(scale), scale, xp.clip(scale, tiny, 1 / tiny))
    return scale, xp.where(xp.isinf(scale), _infinite_signs(interop.stop_gradient(x)), x / scale)


def _infinite_signs(x: Array) -> Array:
    """The sign of each infinite entry, and 0 for the others."""
    xp = interop.namespace(x)
    if is_complex(x):
        return xp.sign(_infinite_signs(xp.real(x)) + 1j * _infinite_signs(xp.imag(x)))

    def bounded(x: Array, limit: float) -> Array:  # A compiler would store a mask as large as x.
        return xp.minimum(xp.maximum(x, -limit), limit)

    return bounded(x - bounded(x, float(xp.finfo(x.dtype).max)), 1.0)


def _reciprocal(size: Array) -> Array:
    """1 / size, and 0 for 0."""
    xp = interop.namespace(size)
    return xp.where(size == 0, 0, 1 / xp.where(size == 0, 1, size))


def _unscaled_norm(x: Array, p: float, axes: Axes) -> Array:
    xp = interop.namespace(x)
    powers = xp.real(x * xp.conj(x)) if p == 2 else power(xp.abs(x), p)
    total = xp.sum(powers, axis=axes, keepdims=True)
    # The norm is 0 here, where the root has no derivative.
    kink = total == (0 if p > 0 else xp.inf)
    return xp.where(kink, 0, xp.where(kink, 1, total) ** (1 / p))


@quiet
def p_norm(x: Array, p: float, axes: Axes) -> Array:
    """(Σ |x|^p)^(1/p), with the reduced axes kept."""
    scale, x = _normalized(x, p, axes)
    return scale * _unscaled_norm(x, p, axes)


@quiet
def _value_and_gradient(x: Array, p: float, axes: Axes) -> tuple[Array, Array]:
    """The gradient is sign(x) (|x| / norm)^(p - 1), which does not depend on the scale."""
    xp, (scale, scaled) = interop.namespace(x), _normalized(x, p, axes)
    size = _unscaled_norm(scaled, p, axes)
    y = _known_norm(x, scale * interop.stop_gradient(size), p=p, axes=axes)
    if 0 < p < 1:  # The quotient could underflow where its power does not.
        return y, _below_one(scaled, p) * power(xp.where(size == 0, 1, size), 1 - p)
    unit = (scaled if p > 0 else xp.where(size == 0, 0, scaled)) * _reciprocal(size)
    if p == 2:
        return y, unit
    if p > 1:
        return y, xp.sign(unit) * power(xp.abs(unit), p - 1)
    return y, _below_one(unit, p)


def _below_one(x: Array, p: float) -> Array:
    """sign(x) |x|^(p - 1), and 0 at its cusp."""
    xp, cusp = interop.namespace(x), x == 0
    return xp.where(cusp, 0, xp.sign(x) * power(xp.abs(xp.where(cusp, 1, x)), p - 1))


@interop.primitive
def _known_norm(x: Array, known: Array, *, p: float, axes: Axes) -> Array:
    """`p_norm`, for a rule that has computed it and needs it to be differentiable in turn."""
    return known


@_known_norm.frule
def forward(
    tangents: Any, x: Array, known: Array = None, *, p: float, axes: Axes
) -> tuple[Array, Array]:
    xp, (y, gradient) = interop.namespace(x), _value_and_gradient(x, p, axes)
    return y, xp.sum(xp.real(xp.conj(gradient) * tangents[0]), axis=axes, keepdims=True)


@_known_norm.rrule
def reverse(x: Array, known: Array = None, *, p: float, axes: Axes) -> tuple[Array, Any]:
    y, gradient = _value_and_gradient(x, p, axes)
    return y, lambda dy: (dy * gradient, ZeroTangent)


@quiet
def attempt(x: Array, p: float | None, axes: Axes) -> tuple[Array, bool | None]:
    """The root of the sum of squares, and whether plain formulas are right there at every order.

    That is None if it cannot be known yet. The `tested_` functions then decide as they run.
    """
    xp = interop.namespace(x)
    if p != 2 or not can_branch(x):
        return None, False
    y = xp.sqrt(_inner(x, x, axes))
    return y, cast("bool | None", interop.concrete(_is_moderate(y)))


def _is_moderate(y: Array) -> Array:
    """Whether the norms leave nearly all of the range to their powers."""
    return within(y, float(interop.namespace(y).finfo(y.dtype).eps))


def _inner(x: Array, other: Array, axes: Axes) -> Array:
    xp = interop.namespace(x, other)
    # This needs no temporary. In single precision, BLAS loses too much of a long sum.
    if len(axes) == 1 and xp.finfo(x.dtype).bits == 64 and not interop.engine_of(x).fuses:
        return xp.expand_dims(xp.real(xp.vecdot(x, other, axis=axes[0])), axis=axes[0])
    return xp.sum(xp.real(xp.conj(x) * other), axis=axes, keepdims=True)


def _plain_tangent(x: Array, y: Array, dx: Array, *, axes: Axes) -> tuple[Array, Array]:
    xp, inner = interop.namespace(x), _inner(x, dx, axes)
    return inner / y, _is_moderate(y) & keeps_digits(inner) & xp.isfinite(inner)


def _plain_cotangent(x: Array, y: Array, dy: Array, *, axes: Axes) -> tuple[Array, Array]:
    xp, ratio = interop.namespace(x), dy / y
    in_range = keeps_digits(xp.where(dy == 0, 1, ratio)) & xp.isfinite(ratio)
    return x * ratio, _is_moderate(y) & in_range


def tested_norm(x: Array, y: Array, axes: Axes) -> Array:
    constant, plain = interop.stop_gradient((x, y))
    safe = _is_moderate(plain)
    value = interop.with_fallback(plain, safe, lambda x: p_norm(x, 2.0, axes), constant)
    return _known_norm(x, value, p=2.0, axes=axes)


@with_shortcut(_plain_tangent)
def tested_tangent(x: Array, y: Array, dx: Array, *, axes: Axes) -> Array:
    return forward((dx,), x, p=2.0, axes=axes)[1]


@with_shortcut(_plain_cotangent)
def tested_cotangent(x: Array, y: Array, dy: Array, *, axes: Axes) -> Array:
    return dy * _value_and_gradient(x, 2.0, axes)[1]
