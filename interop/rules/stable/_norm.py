"""Vector and matrix norms, at zero and at scales whose squares overflow or underflow."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, ZeroTangent
from interop.rules.linalg import svd
from interop.rules.stable._arguments import (
    Axes,
    Axis,
    as_array,
    as_tangent_of,
    axes_of,
    dropped,
    inexact,
    is_complex,
    quiet,
    restored,
)
from interop.rules.stable._powers import power

Order = float | str | None


@interop.primitive(static="ord")
def norm(x: Array, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """A vector or matrix norm, as `numpy.linalg.norm`.

    At a kink the gradient is the subgradient of least norm: 0 at 0, and shared between ties.
    """
    x, axes, p = _read(x, ord, axis)
    return dropped(_other_norm(x, ord, axes) if p is None else _p_norm(x, p, axes), axes, keepdims)


def _read(x: Array, ord: Any, axis: Axis) -> tuple[Array, Axes, float | None]:
    """The array, the axes, and p if the norm is (Σ |x|^p)^(1/p) and so needs a rule of its own."""
    (x,) = inexact(x)
    axes = axes_of("norm", x, axis)
    if len(axes) not in (1, 2) and (axis is not None or ord is not None):
        raise ValueError(f"norm with ord= or axis= reduces 1 or 2 axes, not {len(axes)}: set axis=")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return x, axes, 2.0
    if len(axes) == 2 or isinstance(ord, str) or ord in (0, 1) or math.isinf(ord):
        return x, axes, None
    return x, axes, float(ord)


@norm.frule
def _(tangents: Any, x: Array, ord: Order, axis: Axis, keepdims: bool) -> tuple[Array, Array]:
    (x, axes, p), dx = _read(x, ord, axis), as_array(tangents[0])
    if p is None:
        y, dy = interop.frule_via_ad((dx,), lambda x: _other_norm(x, ord, axes), x)
    else:
        y, dy = _forward((dx,), x, p=p, axes=axes)
    return dropped(y, axes, keepdims), dropped(dy, axes, keepdims)


@norm.rrule
def _(given: Array, ord: Order, axis: Axis, keepdims: bool) -> tuple[Array, Any]:
    x, axes, p = _read(given, ord, axis)
    if p is None:
        y, inner = interop.rrule_via_ad(lambda x: _other_norm(x, ord, axes), x)
    else:
        y, inner = _reverse(x, p=p, axes=axes)

    def pullback(dy: Array) -> tuple[Any, ...]:
        return as_tangent_of(given, inner(restored(dy, x, axes))[0]), None, None, None

    return dropped(y, axes, keepdims), pullback


@norm.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.normal(size=(2, 3)) * np.array([[1e-25], [1e25]]), axis=1)
    yield Example(rng.normal(size=3) + 1j, 3).named("complex")
    yield Example(np.array([[1.0, -3.0], [rng.uniform(1, 2), 0.5]]), np.inf).named("matrix")
    yield Example(np.zeros(3)).exact("x", np.zeros(3)).named("at 0")


def _other_norm(x: Array, ord: Order, axes: Axes) -> Array:
    """A sum or an extreme of `abs` or of singular values. Those are right at their kinks."""
    return (_vector_norm if len(axes) == 1 else _matrix_norm)(x, ord, axes)


def _vector_norm(x: Array, ord: Any, axes: Axes) -> Array:
    xp = interop.namespace(x)
    if isinstance(ord, str):
        raise ValueError(f"norm: ord={ord!r} is for matrices; for a vector, give a number")
    if ord == 0:
        sizes = xp.abs(x)
        return xp.sum(xp.where(sizes == 0, 0 * xp.sign(sizes), 1), axis=axes, keepdims=True)
    if ord == 1:
        return xp.sum(xp.abs(x), axis=axes, keepdims=True)
    return _extreme(xp.abs(x), ord, axes)


def _matrix_norm(x: Array, ord: Any, axes: Axes) -> Array:
    xp = interop.namespace(x)
    if ord in ("nuc", 2, -2):
        values = svd(xp.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        y = xp.sum(values, axis=-1) if ord == "nuc" else _extreme(values, ord, (-1,))
        return restored(y, x, axes)
    if ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        return _extreme(xp.sum(xp.abs(x), axis=summed, keepdims=True), ord, (compared,))
    raise ValueError(f"norm: for a matrix, ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")


def _extreme(sizes: Array, side: float, axes: Axes) -> Array:
    """The largest of `sizes`, or if `side` is negative the smallest. The largest of none is 0."""
    xp = interop.namespace(sizes)
    if side > 0 and not math.prod(sizes.shape):
        return xp.sum(sizes, axis=axes, keepdims=True)
    return (xp.max if side > 0 else xp.min)(sizes, axis=axes, keepdims=True)


def _normalized(x: Array, p: float, axes: Axes) -> tuple[Array, Array]:
    """A constant scale, and x in units of it. An infinite scale leaves the infinite entries."""
    xp = interop.namespace(x)
    sizes = xp.abs(interop.stop_gradient(x))
    scale = _extreme(sizes, p, axes)
    # Some engines divide by way of the reciprocal, so that must be a normal number too.
    tiny = float(xp.finfo(sizes.dtype).smallest_normal)
    scale = xp.where(xp.isinf(scale), scale, xp.clip(scale, tiny, 1 / tiny))
    infinite = xp.isinf(sizes if p > 0 else scale)
    return scale, xp.where(infinite, _direction(interop.stop_gradient(x)), x / scale)


def _direction(x: Array) -> Array:
    """The sign of an infinite number."""
    xp = interop.namespace(x)
    if not is_complex(x):
        return xp.sign(x)
    real, imag = (xp.where(xp.isinf(part), xp.sign(part), 0) for part in (xp.real(x), xp.imag(x)))
    return xp.sign(real + 1j * imag)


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
def _p_norm(x: Array, p: float, axes: Axes) -> Array:
    """(Σ |x|^p)^(1/p), with the reduced axes kept."""
    scale, x = _normalized(x, p, axes)
    return scale * _unscaled_norm(x, p, axes)


@quiet
def _value_and_gradient(x: Array, p: float, axes: Axes) -> tuple[Array, Array]:
    """The gradient is sign(x) (|x| / norm)^(p - 1), which does not depend on the scale."""
    xp, (scale, scaled) = interop.namespace(x), _normalized(x, p, axes)
    size = _unscaled_norm(scaled, p, axes)
    y = _known_norm(x, scale * interop.stop_gradient(size), p=p, axes=axes)
    unit = (scaled if p > 0 else xp.where(size == 0, 0, scaled)) * _reciprocal(size)
    if p == 2:
        return y, unit
    if p > 1:
        return y, xp.sign(unit) * power(xp.abs(unit), p - 1)
    cusp = unit == 0
    return y, xp.where(cusp, 0, xp.sign(unit) * power(xp.abs(xp.where(cusp, 1, unit)), p - 1))


@interop.primitive
def _known_norm(x: Array, known: Array, *, p: float, axes: Axes) -> Array:
    """`_p_norm`, for a rule that has computed it and needs it to be differentiable in turn."""
    return known


@_known_norm.frule
def _forward(
    tangents: Any, x: Array, known: Array = None, *, p: float, axes: Axes
) -> tuple[Array, Array]:
    xp, (y, gradient) = interop.namespace(x), _value_and_gradient(x, p, axes)
    return y, xp.sum(xp.real(xp.conj(gradient) * tangents[0]), axis=axes, keepdims=True)


@_known_norm.rrule
def _reverse(x: Array, known: Array = None, *, p: float, axes: Axes) -> tuple[Array, Any]:
    y, gradient = _value_and_gradient(x, p, axes)
    return y, lambda dy: (dy * gradient, ZeroTangent)
