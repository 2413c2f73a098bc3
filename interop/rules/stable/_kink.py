"""Second derivatives where a norm is 0, which are NaN so that no wrong number comes of them.

The subgradient there is 0, and so is every factor that the chain rule puts before the curvature:
any finite curvature would make the Hessian of `norm(x) ** 2` zero. The NaN is confined to the
directions that leave the kink, so the diagonal of a matrix of distances, which cannot, has none.

Each marker returns a first derivative as it is, and so costs nothing at first order.
"""

from typing import Any

import interop
from interop import Array, Thunk, ZeroTangent
from interop.rules.stable._arguments import Axes


@interop.primitive
def _curvature(direction: Array, kink: Array) -> Array:
    """An undefined diagonal matrix times `direction`. It is its own adjoint."""
    xp = interop.namespace(direction)
    return xp.where(kink & (direction != 0), xp.nan, xp.zeros_like(direction))


@_curvature.frule
def _(tangents: Any, direction: Array, kink: Array) -> tuple[Array, Array]:
    return _curvature(direction, kink), _curvature(tangents[0], kink)


@_curvature.rrule
def _(direction: Array, kink: Array) -> tuple[Array, Any]:
    return _curvature(direction, kink), lambda dy: (_curvature(dy, kink), None)


def _along(direction: Array, x: Array, y: Array) -> Array:
    return _curvature(direction, (y == 0) & (x == 0))


@interop.primitive
def marked_cotangent(dx: Array, x: Array, y: Array) -> Array:
    """The cotangent `dx` of `x`, whose norm is `y`."""
    return dx


@marked_cotangent.frule
def _(tangents: Any, dx: Array, x: Array, y: Array) -> tuple[Array, Array]:
    return marked_cotangent(dx, x, y), tangents[0] + _along(tangents[1], x, y)


@marked_cotangent.rrule
def _(dx: Array, x: Array, y: Array) -> tuple[Array, Any]:
    return marked_cotangent(dx, x, y), lambda d: (d, Thunk(lambda: _along(d, x, y)), ZeroTangent)


@interop.primitive
def marked_tangent(dy: Array, x: Array, y: Array, dx: Array, *, axes: Axes) -> Array:
    """The tangent `dy` of the norm `y` of `x`, along `dx`."""
    return dy


@marked_tangent.frule
def _(tangents: Any, dy: Array, x: Array, y: Array, dx: Array, *, axes: Axes) -> Any:
    xp = interop.namespace(x)
    undefined = xp.sum(xp.real(_along(dx * tangents[1], x, y)), axis=axes, keepdims=True)
    return marked_tangent(dy, x, y, dx, axes=axes), tangents[0] + undefined


@marked_tangent.rrule
def _(dy: Array, x: Array, y: Array, dx: Array, *, axes: Axes) -> tuple[Array, Any]:
    def pullback(d: Array) -> tuple[Any, ...]:
        return d, Thunk(lambda: d * _along(dx, x, y)), ZeroTangent, ZeroTangent

    return marked_tangent(dy, x, y, dx, axes=axes), pullback
