"""Vector and matrix norms of every order."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules._precision import computes_in_single
from interop.rules.linalg import svd
from interop.rules.stable import _p_norm
from interop.rules.stable._arguments import (
    Axes,
    Axis,
    as_array,
    as_tangent_of,
    axes_of,
    dropped,
    inexact,
    restored,
)
from interop.rules.stable._kink import marked_cotangent, marked_tangent
from interop.rules.stable._p_norm import extreme

Order = float | str | None


@interop.primitive(static="ord")
@computes_in_single
def norm(x: Array, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """A vector or matrix norm, as `numpy.linalg.norm`.

    At a kink the gradient is the subgradient of least norm: 0 at 0, and shared between ties.
    At 0 the second derivative is NaN, in the directions that leave 0.
    """
    x, axes, p = _read(x, ord, axis)
    y, is_moderate = _p_norm.attempt(x, p, axes)
    if not is_moderate:
        y = _other_norm(x, ord, axes) if p is None else _p_norm.p_norm(x, p, axes)
    return dropped(y, axes, keepdims)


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
@computes_in_single
def _(tangents: Any, x: Array, ord: Order, axis: Axis, keepdims: bool) -> tuple[Array, Array]:
    (x, axes, p), dx = _read(x, ord, axis), as_array(tangents[0])
    y, is_moderate = _p_norm.attempt(x, p, axes)
    if is_moderate is not False:
        y = y if is_moderate else _p_norm.tested_norm(x, y, axes)
        dy = _p_norm.tested_tangent(x, y, dx, axes=axes)
    elif p is None:
        y, dy = interop.frule_via_ad((dx,), lambda x: _other_norm(x, ord, axes), x)
    else:
        y, dy = _p_norm.forward((dx,), x, p=p, axes=axes)
    dy = dy if is_moderate else marked_tangent(dy, x, y, dx, axes=axes)
    return dropped(y, axes, keepdims), dropped(dy, axes, keepdims)


@norm.rrule
@computes_in_single
def _(given: Array, ord: Order, axis: Axis, keepdims: bool) -> tuple[Array, Any]:
    x, axes, p = _read(given, ord, axis)
    (y, is_moderate), careful = _p_norm.attempt(x, p, axes), None
    if is_moderate is None:
        y = _p_norm.tested_norm(x, y, axes)
    elif p is None:
        y, careful = interop.rrule_via_ad(lambda x: _other_norm(x, ord, axes), x)
    elif not is_moderate:
        y, careful = _p_norm.reverse(x, p=p, axes=axes)

    def pullback(dy: Array) -> tuple[Any, ...]:
        dy = restored(dy, x, axes)
        dx = careful(dy)[0] if careful else _p_norm.tested_cotangent(x, y, dy, axes=axes)
        dx = dx if is_moderate else marked_cotangent(dx, x, y)
        return as_tangent_of(given, dx), None, None, None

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
    return extreme(xp.abs(x), ord, axes)


def _matrix_norm(x: Array, ord: Any, axes: Axes) -> Array:
    xp = interop.namespace(x)
    if ord in ("nuc", 2, -2):
        values = svd(xp.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        y = xp.sum(values, axis=-1) if ord == "nuc" else extreme(values, ord, (-1,))
        return restored(y, x, axes)
    if ord in (1, -1, math.inf, -math.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        return extreme(xp.sum(xp.abs(x), axis=summed, keepdims=True), ord, (compared,))
    raise ValueError(f"norm: for a matrix, ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
