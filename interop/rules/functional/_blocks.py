"""Computing on arrays a block at a time, so that the temporaries stay in the cache.

The arrays have as many axes as the first, and broadcast to its shape. A block function takes a
piece of each and gives a list of results. For each result the caller gives the shape of the whole:
along an axis of size 1 its pieces are added up, and along any other they are laid side by side. A
shape of None means that all of its pieces are added up.
"""

import math
from collections.abc import Callable, Sequence

import array_api_extra as xpx

import interop
from interop import Array

from .._solving import row, with_row
from .._speed import compiles_loops_for_a_cpu

Block = Callable[..., list[Array]]
Shape = tuple[int, ...]
Shapes = Sequence[Shape | None]

_CPU_TEMPORARIES = 960_000
"""Elements in all the temporaries of one block: just under a quarter of 4 million."""
_ACCELERATOR_TEMPORARIES = 2**25
_PULLBACK_ARRAYS = 7
"""The temporaries of a reverse pass, beside one for each operation of the forward one."""
_SMALL = 2**15
"""So many elements are not worth tracing a function for."""
_TURN = 2**14
"""Elements in each turn of a compiled loop."""
_FEWEST_TURNS = 64
"""A shorter loop is not worth compiling."""


def may_be_cut(x: Array) -> bool:
    size = math.prod(x.shape)
    if interop.engine_of(x).fuses:
        return size >= _FEWEST_TURNS * _TURN and compiles_loops_for_a_cpu(x)
    return size > _SMALL


def block_size(x: Array, operations: int) -> float:
    """The most elements in a piece for `by_halves`: infinite where the engine fuses operations."""
    if interop.engine_of(x).fuses:
        return math.inf
    room = _CPU_TEMPORARIES if interop.engine_of(x).on_cpu else _ACCELERATOR_TEMPORARIES
    return max(1, room // (operations + _PULLBACK_ARRAYS))


def in_blocks(
    block: Block, shapes: Shapes, operations: int, arrays: Sequence[Array]
) -> list[Array]:
    """`block` of the arrays, in the way that suits the engine."""
    if interop.engine_of(arrays).fuses and may_be_cut(arrays[0]):
        return _by_loop(block, shapes, arrays)
    return by_halves(block, shapes, block_size(arrays[0], operations), arrays)


def by_halves(
    block: Block, shapes: Shapes, limit: float, arrays: Sequence[Array], *, in_place: bool = True
) -> list[Array]:
    """Halving makes a sum pairwise, and so accurate. Writing in place has no derivative."""
    xp, whole = interop.namespace(arrays), tuple(arrays[0].shape)
    if math.prod(whole) <= limit:
        return block(*arrays)
    written = [index for index, shape in enumerate(shapes) if in_place and shape == whole]
    buffers: dict[int, Array] = {}

    def compute(key: tuple[slice, ...]) -> list[Array]:
        parts = block(*[_piece(x, key) for x in arrays])
        for index in written:
            if index not in buffers:  # Made from a piece, to have its batch axes under vmap.
                buffers[index] = xp.empty_like(xp.broadcast_to(corner(parts[index]), whole))
            buffers[index][key], parts[index] = parts[index], None
        return parts

    def join(a: Array, b: Array, shape: Shape | None, axis: int) -> Array:
        if a is None:
            return None
        return a + b if shape is None or shape[axis] == 1 else xp.concat([a, b], axis=axis)

    def visit(key: tuple[slice, ...]) -> list[Array]:
        sizes = [cut.stop - cut.start for cut in key]
        count = math.ceil(math.prod(sizes) / limit)
        if count == 1:
            return compute(key)
        axis = _axis_to_cut(sizes, count)
        start, stop = key[axis].start, key[axis].stop
        middle = start + max(1, sizes[axis] * (count // 2) // count)
        halves = [
            visit((*key[:axis], half, *key[axis + 1 :]))
            for half in (slice(start, middle), slice(middle, stop))
        ]
        return [join(a, b, shape, axis) for a, b, shape in zip(*halves, shapes)]

    results = visit(tuple(slice(0, size) for size in whole))
    return [buffers.pop(index, result) for index, result in enumerate(results)]


def corner(x: Array) -> Array:
    return x[(slice(0, 1),) * x.ndim]


def _piece(x: Array, key: tuple[slice, ...]) -> Array:
    return x[tuple([cut if size > 1 else slice(None) for cut, size in zip(key, x.shape)])]


def _axis_to_cut(sizes: Sequence[int], count: int) -> int:
    """The first that gives `count` pieces, since those are contiguous; or else the longest."""
    enough = min(count, max(sizes))
    return next(axis for axis, size in enumerate(sizes) if size >= enough)


def _by_loop(block: Block, shapes: Shapes, arrays: Sequence[Array]) -> list[Array]:
    """On a CPU, a compiler alone would store each costly intermediate that is used twice."""
    xp, whole = interop.namespace(arrays), tuple(arrays[0].shape)
    size = math.prod(whole)
    if any(
        math.prod(s) not in (1, size) for s in [*filter(None, shapes), *(x.shape for x in arrays)]
    ):
        return _along(_axis_to_cut(whole, size // _TURN), block, shapes, arrays)
    # Nothing tells the axes apart, and as one they can be cut more finely.
    flat = [shape and (math.prod(shape),) for shape in shapes]

    def flat_block(*pieces: Array) -> list[Array]:
        parts = block(*[xp.reshape(x, (1,) * (len(whole) - 1) + (-1,)) for x in pieces])
        return [xp.reshape(y, (-1,)) if shape else y for y, shape in zip(parts, shapes)]

    results = _along(0, flat_block, flat, [xp.reshape(x, (-1,)) for x in arrays])
    return [xp.reshape(y, shape) if shape else y for y, shape in zip(results, shapes)]


def _along(axis: int, block: Block, shapes: Shapes, arrays: Sequence[Array]) -> list[Array]:
    xp, length = interop.namespace(arrays), arrays[0].shape[axis]
    most = max(1, _TURN * length // math.prod(arrays[0].shape))
    width = next((n for n in range(most, most // 128, -1) if length % n == 0), most)
    count, rest = divmod(length, width)
    before = (slice(None),) * axis

    def resized(shape: Shape, *sizes: int) -> Shape:
        return (*shape[:axis], *sizes, *shape[axis + 1 :])

    # Where the blocks fill the axis, one index picks a block. Otherwise it takes one for each row,
    # which is slower; but to set the rest apart first would copy the array.
    folded, picked = ((length,), (width,)) if rest else ((count, width), (1, width))

    def indices(turn: Array) -> Array:
        return turn * picked[0] + xp.arange(picked[0])

    def pieces(turn: Array) -> list[Array]:
        def piece(x: Array) -> Array:
            taken = xp.reshape(x, resized(x.shape, *folded))[(*before, indices(turn))]
            return xp.reshape(taken, resized(x.shape, width))

        return [piece(x) if x.shape[axis] > 1 else x for x in arrays]

    laid = [shape if shape and shape[axis] > 1 else None for shape in shapes]

    def empty(part: Array, shape: Shape | None) -> Array:
        if shape:
            return xp.zeros_like(xp.broadcast_to(xp.sum(part), resized(shape, *folded)))
        # Terms are kept apart as far as there is room, since a running sum loses accuracy.
        rows = max(1, min(count, _TURN // max(1, math.prod(part.shape))))
        return xp.zeros_like(xp.broadcast_to(part, (rows, *part.shape)))

    def store(table: Array, part: Array, shape: Shape | None, turn: Array) -> Array:
        if not shape:
            return with_row(table, turn, row(table, turn) + part)
        part = xp.reshape(part, resized(shape, *picked))
        return xpx.at(table, (*before, indices(turn))).set(part, xp=xp)

    def advance(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        turn, tables = state
        return turn + 1, [store(*each, turn) for each in zip(tables, block(*pieces(turn)), laid)]

    tables = [empty(part, shape) for part, shape in zip(block(*pieces(0)), laid)]
    _, tables = interop.while_loop(lambda state: state[0] < count, advance, (0, tables))
    results = [
        xp.reshape(t, shape) if shape else xp.sum(t, axis=0) for t, shape in zip(tables, laid)
    ]
    if not rest:
        return results
    tail = (*before, slice(length - rest, None))
    last = zip(results, block(*[_piece(x, tail) for x in arrays]), laid)
    return [xpx.at(y, tail).set(part, xp=xp) if shape else y + part for y, part, shape in last]
