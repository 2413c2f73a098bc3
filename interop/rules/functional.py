"""Reductions over a function, whose rules ask the running engine for that function's derivative."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from array_api_compat import device
from numpy.lib.array_utils import normalize_axis_tuple

import interop
from interop import Array, Example, ZeroTangent

from ._callbacks import Places, is_inexact, lazy_cotangent, varying, with_captured
from ._values import truth

__all__ = ["sum_map"]

T = TypeVar("T")
Elementwise = Callable[[Array], Array]
Axes = tuple[int, ...]

# Elements in a block, so that the temporaries of `f` stay in the last level of the cache.
_CPU_BLOCK = 2**15
_ACCELERATOR_BLOCK = 2**20
_SAMPLE = 64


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


@interop.primitive
def _sum(f: Elementwise, x: Array, *, axes: Axes) -> Array:
    """The sum, with the summed axes kept."""
    return _by_halves(lambda x: _sum_at_once(f, x, axes), _joiner(axes), _block_size(f, x), x)


@_sum.frule(lazy=True)
def _sum_forward(tangents: Any, f: Elementwise, x: Array, *, axes: Axes) -> Any:
    df, dx = tangents
    join = _joiner(axes)

    def block(x: Array, dx: Array = ZeroTangent) -> Any:
        return interop.frule_via_ad((df, dx), lambda f, x: _sum_at_once(f, x, axes), f, x)

    def join_pairs(a: Any, b: Any, axis: int) -> Any:
        return join(a[0], b[0], axis), a[1] if a[1] is ZeroTangent else join(a[1], b[1], axis)

    arrays = (x,) if dx is ZeroTangent else (x, dx)
    return _by_halves(block, join_pairs, _block_size(f, x), *arrays)


@_sum.rrule
def _sum_reverse(f: Elementwise, x: Array, *, axes: Axes) -> Any:
    # To evaluate f again, a block at a time, is cheaper than to keep anything the size of x.
    def pullback(dy: Array) -> Any:
        return lazy_cotangent((x, f), lambda places: _pull(x, f, dy, places=places))[::-1]

    return _sum(f, x, axes=axes), pullback


@interop.primitive
def _pull(x: Array, f: Elementwise, dy: Array, *, places: Places) -> list[Array]:
    """The cotangents of some leaves of `(x, f)`. It writes in place, so it has rules of its own."""
    xp, limit = interop.namespace(x), _block_size(f, x)
    if math.prod(x.shape) <= limit:
        return _pull_at_once(x, f, dy, places=places)
    arrays = [x, xp.broadcast_to(dy, x.shape)]
    if places[0] == 0:
        # Made from a cotangent, so that under vmap it has every batch axis that the blocks have.
        corner = (slice(0, 1),) * x.ndim
        sample = _pull_at_once(x[corner], f, dy[corner], places=(0,))[0]
        arrays.append(xp.empty_like(xp.broadcast_to(sample, x.shape)))

    def block(x: Array, dy: Array, *dx: Array) -> list[Array]:
        cotangents = _pull_at_once(x, f, dy, places=places)
        if dx:
            dx[0][...] = cotangents.pop(0)
        return cotangents

    captured = _by_halves(block, lambda a, b, _: interop.accumulate(a, b), limit, *arrays)
    return [*arrays[2:], *captured]


@_pull.rrule
def _pull_reverse(x: Array, f: Elementwise, dy: Array, *, places: Places) -> Any:
    def pullback(seeds: list[Array]) -> Any:
        def pull(leaves: Places) -> Any:
            arrays, rebuild = varying((x, f, dy), leaves)
            _, back = interop.rrule_via_ad(
                lambda *arrays: _pull_at_once(*rebuild(arrays), places=places), *arrays
            )
            return back(seeds)

        return lazy_cotangent((x, f, dy), pull)

    return _pull(x, f, dy, places=places), pullback


@_pull.frule(lazy=True)
def _pull_forward(tangents: Any, x: Array, f: Elementwise, dy: Array, *, places: Places) -> Any:
    return interop.frule_via_ad(tangents, lambda *all: _pull_at_once(*all, places=places), x, f, dy)


def _pull_at_once(x: Array, f: Elementwise, dy: Array, *, places: Places) -> list[Array]:
    """One reverse pass serves `x` and all that `f` has captured, holomorphic or not."""
    arrays, rebuild = varying((x, f), places)

    def mapped(*arrays: Array) -> Array:
        x, f = rebuild(arrays)
        return f(x)

    return list(interop.rrule_via_ad(mapped, *arrays)[1](dy))


def _sum_at_once(f: Elementwise, x: Array, axes: Axes) -> Array:
    y = f(x)
    shape = getattr(y, "shape", () if isinstance(y, int | float | complex) else None)
    if shape != x.shape:
        found = f"a {type(y).__name__}" if shape is None else f"the shape {tuple(shape)}"
        raise interop.RuleError(
            f"sum_map: argument 'f' returned {found} for an array of shape {tuple(x.shape)}. "
            "Pass an elementwise function."
        )
    return interop.namespace(x, y).sum(y, axis=axes, keepdims=True)


def _joiner(axes: Axes) -> Callable[[Array, Array, int], Array]:
    def join(a: Array, b: Array, axis: int) -> Array:
        return a + b if axis in axes else interop.namespace(a).concat([a, b], axis=axis)

    return join


def _by_halves(
    block: Callable[..., T], join: Callable[[T, T, int], T], limit: float, *arrays: Array
) -> T:
    """`block` of each piece of the arrays. Halving makes the sum pairwise, and so accurate."""
    shape = arrays[0].shape
    if math.prod(shape) <= limit:
        return block(*arrays)
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    middle = shape[axis] // 2
    first, second = (
        _by_halves(block, join, limit, *[x[(slice(None),) * axis + (half,)] for x in arrays])
        for half in (slice(None, middle), slice(middle, None))
    )
    return join(first, second, axis)


def _block_size(f: Elementwise, x: Array) -> float:
    if interop.engine_of(x).fuses:
        return math.inf
    limit = _CPU_BLOCK if "cpu" in str(device(x)) else _ACCELERATOR_BLOCK
    return limit if math.prod(x.shape) <= limit or _can_split(f, x) else math.inf


def _can_split(f: Elementwise, x: Array) -> bool:
    """Whether `f` gives the same on a sample of `x` as on its parts.

    It does not if it broadcasts `x` against another array, as `lambda x: (x - target) ** 2` does.
    """
    xp, (f, x) = interop.namespace(x), interop.stop_gradient((f, x))
    per_axis = max(2, round(_SAMPLE ** (1 / sum(size > 1 for size in x.shape))))
    sample = xp.reshape(x[tuple(slice(None, None, -(-n // per_axis)) for n in x.shape)], (-1,))
    try:
        whole, parts = f(sample), xp.concat([f(sample[:1]), f(sample[1:])])
    except Exception:  # If f fails on all of x too, the caller sees that error.
        return False
    if not whole.shape == parts.shape == sample.shape:
        return False
    differ = whole != parts
    if is_inexact(whole):  # A vectorized kernel may round otherwise than its scalar tail.
        with np.errstate(invalid="ignore"):
            differ = xp.abs(whole - parts) > xp.finfo(whole.dtype).eps ** 0.5 * xp.abs(whole)
    return truth(xp.any(differ)) is False
