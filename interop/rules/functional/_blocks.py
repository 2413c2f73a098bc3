"""Cutting an array into blocks, so that the temporaries of a function of it stay in the cache."""

import itertools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from array_api_compat import device

import interop
from interop import Array

from .._callbacks import is_inexact
from .._solving import row, with_row
from .._values import compiles_loops_for_a_cpu, truth

T = TypeVar("T")
Elementwise = Callable[[Array], Array]

_CPU_BLOCK = 2**15
_ACCELERATOR_BLOCK = 2**20
_SAMPLE = 64
_LOOP_BLOCKS = 32
"""With fewer blocks than this, a loop is not worth compiling."""


def by_halves(
    block: Callable[..., T], join: Callable[[T, T, int], T], limit: float, *arrays: Array
) -> T:
    """`block` of each piece of the arrays. Halving makes the sum pairwise, and so accurate."""
    shape = arrays[0].shape
    if math.prod(shape) <= limit:
        return block(*arrays)
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    middle = shape[axis] // 2
    first, second = (
        by_halves(block, join, limit, *[x[(slice(None),) * axis + (half,)] for x in arrays])
        for half in (slice(None, middle), slice(middle, None))
    )
    return join(first, second, axis)


def block_size(f: Elementwise, x: Array) -> float:
    """The most elements in a piece for `by_halves`: infinite where that is useless or wrong."""
    if interop.engine_of(x).fuses:
        return math.inf
    limit = _CPU_BLOCK if "cpu" in str(device(x)) else _ACCELERATOR_BLOCK
    if math.prod(x.shape) <= limit:
        return limit
    flag = _is_elementwise(f, x)
    return limit if flag is not None and truth(flag) else math.inf


def by_rows(
    block: Callable[[Array], tuple[list[Array], list[Array]]], f: Elementwise, x: Array
) -> tuple[list[Array], list[Array]] | None:
    """A compiled loop over blocks of `x`, or None if that would not serve.

    `block` gives arrays to be put together in the shape of `x`, and arrays to be added up. On a
    CPU, a compiler alone would store each costly intermediate that is used twice.
    """
    xp, size = interop.namespace(x), math.prod(x.shape)
    if not compiles_loops_for_a_cpu(x) or size < _LOOP_BLOCKS * _CPU_BLOCK:
        return None
    width = next((n for n in range(_CPU_BLOCK, _CPU_BLOCK // 128, -1) if size % n == 0), None)
    flag = _is_elementwise(f, x) if width else None
    if flag is None or truth(flag) is False:
        return None
    rows = xp.reshape(x, (-1, width))
    count, samples = rows.shape[0], block(rows[0])

    def turn(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        index, tables = state
        # Compiled code cannot take another path if `f` turns out not to be elementwise.
        parts = [xp.where(flag, p, xp.nan) for p in itertools.chain(*block(row(rows, index)))]
        return index + 1, [with_row(table, index, part) for table, part in zip(tables, parts)]

    # The terms of a sum are kept too, since adding them one by one would lose accuracy.
    empty = [
        xp.zeros_like(xp.broadcast_to(p, (count, *p.shape))) for p in itertools.chain(*samples)
    ]
    _, tables = interop.while_loop(lambda state: state[0] < count, turn, (0, empty))
    pieces, terms = tables[: len(samples[0])], tables[len(samples[0]) :]
    return [xp.reshape(p, x.shape) for p in pieces], [xp.sum(term, axis=0) for term in terms]


def _is_elementwise(f: Elementwise, x: Array) -> Array | None:
    """Whether `f` gives the same on a sample of `x` as on its parts. None if shapes rule that out,
    as when `f` broadcasts against another array: `lambda x: (x - target) ** 2`.
    """
    xp, (f, x) = interop.namespace(x), interop.stop_gradient((f, x))
    per_axis = max(2, round(_SAMPLE ** (1 / sum(size > 1 for size in x.shape))))
    try:
        sample = xp.reshape(x[tuple(slice(None, None, -(-n // per_axis)) for n in x.shape)], (-1,))
        whole, parts = f(sample), xp.concat([f(sample[:1]), f(sample[1:])])
    except Exception:  # If f fails on all of x too, the caller sees that error.
        return None
    if not (is_inexact(whole) and whole.shape == parts.shape == sample.shape):
        return None
    # A vectorized kernel may round otherwise than its scalar tail.
    eps, sizes = xp.finfo(whole.dtype).eps, xp.where(xp.isfinite(whole), xp.abs(whole), 0)
    with np.errstate(invalid="ignore"):
        return ~xp.any(xp.abs(whole - parts) > eps**0.5 * xp.max(sizes) + 4 * eps)
