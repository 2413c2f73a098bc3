"""`sum_map` and its rules.

One sweep over the blocks gives both the sum and the cotangents for `dy = 1`, so reverse mode does
that in its forward pass. The first call of the pullback scales those in place and gives them away,
which is why the peak is one array and not two. Any other call sweeps again.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import interop
from interop import Array, Example, ZeroTangent

from .._callbacks import Places, inexact_places, lazy_cotangent, linearized, with_captured
from .._values import truth
from ._blocks import Elementwise, block_size, by_halves, by_rows

Axes = tuple[int, ...]


@interop.primitive
def sum_map(f: Elementwise, x: Array, *, axis: int | Sequence[int] | None = None) -> Array:
    """`sum(f(x), axis=axis)` for an elementwise `f`, whose derivative keeps no intermediates.

    Arrays that `f` has captured get their derivatives too.
    """
    f, x = with_captured("sum_map", "f", f, x)
    xp = interop.namespace(f, x)
    x = x if hasattr(x, "shape") else xp.asarray(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, "sum_map: axis")
    kept = tuple(size for index, size in enumerate(x.shape) if index not in axes)
    return xp.reshape(_sum(f, x, axes=axes), kept)


def _softplus_wave(x: Array) -> Array:
    xp = interop.namespace(x)
    return xp.log1p(xp.exp(x)) * xp.sin(x)


def _squared_modulus(x: Array) -> Array:
    return interop.namespace(x).abs(x) ** 2 * x


@sum_map.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_softplus_wave, rng.normal(size=(2, 3)))
    z = rng.normal(size=(2, 3)) + 1j * rng.normal(size=(2, 3))
    yield Example(_squared_modulus, z, axis=0).named("complex, not holomorphic")


class _Ticket:
    """One forward pass's claim on `_prepared`."""


# Not in the pullback's closure, since an engine guards the arrays there against being written to.
_prepared: weakref.WeakKeyDictionary[_Ticket, list[Array]] = weakref.WeakKeyDictionary()


@interop.primitive
def _sum(f: Elementwise, x: Array, *, axes: Axes, ticket: _Ticket | None = None) -> Array:
    """The sum, with the summed axes kept. With a ticket, it may prepare the cotangents too."""
    xp, limit = interop.namespace(x), block_size(f, x)
    if len(axes) == x.ndim and (looped := by_rows(lambda x: ([], [xp.sum(f(x))]), f, x)):
        return xp.reshape(looped[1][0], (1,) * x.ndim)
    if ticket is not None and math.prod(x.shape) > limit and _can_prepare(f, x, axes):
        one = xp.ones_like(f(_corner(x)))
        total, _prepared[ticket] = _sweep(x, f, one, inexact_places((x, f)), limit, axes)
        return total
    return by_halves(lambda x: _sum_at_once(f, x, axes), _joiner(axes), limit, x)


def _can_prepare(f: Elementwise, x: Array, axes: Axes) -> bool:
    """Whether all the cotangents exist, and are `dy` times those for `dy = 1`."""
    xp, places, y = interop.namespace(x), inexact_places((x, f)), f(_corner(x))
    if not xp.isdtype(y.dtype, "real floating") or (places != (0,) and len(axes) < x.ndim):
        return False
    try:
        _pull_at_once(_corner(x), f, xp.ones_like(y), places=places)
    except interop.NoDerivativeError:
        return False
    return True


def _corner(x: Array) -> Array:
    return x[(slice(0, 1),) * x.ndim]


@_sum.frule(lazy=True)
def _sum_forward(tangents: Any, f: Elementwise, x: Array, *, axes: Axes, ticket: Any = None) -> Any:
    df, dx = tangents
    join = _joiner(axes)

    def block(x: Array, dx: Array = ZeroTangent) -> Any:
        return interop.frule_via_ad((df, dx), lambda f, x: _sum_at_once(f, x, axes), f, x)

    def join_pairs(a: Any, b: Any, axis: int) -> Any:
        return join(a[0], b[0], axis), a[1] if a[1] is ZeroTangent else join(a[1], b[1], axis)

    arrays = (x,) if dx is ZeroTangent else (x, dx)
    return by_halves(block, join_pairs, block_size(f, x), *arrays)


@_sum.rrule
def _sum_reverse(f: Elementwise, x: Array, *, axes: Axes, ticket: Any = None) -> Any:
    own = _Ticket()

    def pullback(dy: Array) -> Any:
        return lazy_cotangent((x, f), lambda at: _pull(x, f, dy, places=at, ticket=own))[::-1]

    return _sum(f, x, axes=axes, ticket=own), pullback


@interop.primitive
def _pull(x: Array, f: Elementwise, dy: Array, *, places: Places, ticket: _Ticket) -> list[Array]:
    """The cotangents of some leaves of `(x, f)`. It writes in place, so it has rules of its own."""
    xp, prepared = interop.namespace(x), _prepared.pop(ticket, None)
    # A batch of cotangents has no truth, and does not fit in one array.
    if prepared is not None and truth(xp.all(_corner(dy) == 0)) is not None:
        if places[0] == 0:
            prepared[0] *= dy
        return [c if at == 0 else c * xp.sum(dy) for at, c in zip(places, prepared, strict=True)]

    def block(x: Array) -> tuple[list[Array], list[Array]]:
        cotangents = _pull_at_once(x, f, xp.reshape(dy, (1,)), places=places)
        return (cotangents[:1], cotangents[1:]) if places[0] == 0 else ([], cotangents)

    if math.prod(dy.shape) == 1 and (looped := by_rows(block, f, x)):
        return [*looped[0], *looped[1]]
    limit = block_size(f, x)
    if math.prod(x.shape) <= limit:
        return _pull_at_once(x, f, dy, places=places)
    return _sweep(x, f, dy, places, limit, tuple(range(x.ndim)))[1]


def _sweep(
    x: Array, f: Elementwise, dy: Array, places: Places, limit: float, axes: Axes
) -> tuple[Array, list[Array]]:
    """The sum, and the cotangents at `places`, a block at a time."""
    xp, join = interop.namespace(x), _joiner(axes)
    arrays = [x, xp.broadcast_to(dy, x.shape)]
    if places[0] == 0:
        # Made from a cotangent, so that under vmap it has every batch axis that the blocks have.
        (sample,) = _pull_at_once(_corner(x), f, _corner(dy), places=(0,))
        arrays.append(xp.empty_like(xp.broadcast_to(sample, x.shape)))

    def block(x: Array, dy: Array, *dx: Array) -> tuple[Array, list[Array]]:
        y, pullback = linearized(_mapped, (x, f), places)
        cotangents = list(pullback(dy))
        if dx:
            dx[0][...] = cotangents.pop(0)
        return xp.sum(y, axis=axes, keepdims=True), cotangents

    def join_pairs(a: Any, b: Any, axis: int) -> tuple[Array, list[Array]]:
        return join(a[0], b[0], axis), interop.accumulate(a[1], b[1])

    total, captured = by_halves(block, join_pairs, limit, *arrays)
    return total, [*arrays[2:], *captured]


@_pull.rrule
def _pull_reverse(x: Array, f: Elementwise, dy: Array, *, places: Places, ticket: _Ticket) -> Any:
    def pullback(seeds: list[Array]) -> Any:
        at_once = functools.partial(_pull_at_once, places=places)
        return lazy_cotangent((x, f, dy), lambda at: linearized(at_once, (x, f, dy), at)[1](seeds))

    return _pull(x, f, dy, places=places, ticket=ticket), pullback


@_pull.frule(lazy=True)
def _pull_forward(
    tangents: Any, x: Array, f: Elementwise, dy: Array, *, places: Places, ticket: _Ticket
) -> Any:
    return interop.frule_via_ad(tangents, lambda *all: _pull_at_once(*all, places=places), x, f, dy)


def _pull_at_once(x: Array, f: Elementwise, dy: Array, *, places: Places) -> list[Array]:
    """One reverse pass serves `x` and all that `f` has captured, holomorphic or not."""
    axes = tuple(axis for axis, size in enumerate(dy.shape) if size == 1)
    _, pullback = linearized(lambda x, f: _sum_at_once(f, x, axes), (x, f), places)
    return list(pullback(dy))


def _sum_at_once(f: Elementwise, x: Array, axes: Axes) -> Array:
    y = _mapped(x, f)
    return interop.namespace(x, y).sum(y, axis=axes, keepdims=True)


def _mapped(x: Array, f: Elementwise) -> Array:
    y = f(x)
    shape = getattr(y, "shape", () if isinstance(y, int | float | complex) else None)
    if shape != x.shape:
        found = f"a {type(y).__name__}" if shape is None else f"the shape {tuple(shape)}"
        raise interop.RuleError(
            f"sum_map: argument 'f' returned {found} for an array of shape {tuple(x.shape)}. "
            "Pass an elementwise function."
        )
    return y


def _joiner(axes: Axes) -> Callable[[Array, Array, int], Array]:
    def join(a: Array, b: Array, axis: int) -> Array:
        return a + b if axis in axes else interop.namespace(a).concat([a, b], axis=axis)

    return join
