"""Functions that move elements about. All are linear, so each needs only its transpose."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from autograd.extend import primitive

from interop_autograd._internals import defjvp_argnums, defvjp_argnums

from . import _define
from ._define import Array, Axes, Function, project, value_of
from ._define import compat as _numpy


def _restore_shape(g: Array, x: Array, *args: Any, **kwargs: Any) -> Array:
    return reshape(g, x.shape)


def _scatter_add(values: Array, positions: Array, size: int) -> Array:
    total = np.zeros(size, np.result_type(values))
    np.add.at(total, np.ravel(positions), np.ravel(values))
    return total


_scatter = _define.linear(_scatter_add, lambda g, x, positions, size: take(g, positions))


def _gather(fn: Function) -> Function:
    """`fn`, which copies elements of its first argument: running it on indices shows which."""

    def transpose(g: Array, x: Array, *args: Any, **kwargs: Any) -> Array:
        positions = fn(np.arange(x.size).reshape(x.shape), *args, **kwargs)
        return reshape(_scatter(g, positions, x.size), x.shape)

    return _define.linear(fn, transpose)


reshape: Function = _define.linear(
    lambda x, /, shape, *, copy=None: np.asarray(x).reshape(shape, copy=copy), _restore_shape
)
expand_dims = _define.linear(lambda x, /, axis=0: np.expand_dims(x, axis), _restore_shape)
squeeze = _define.linear(np.squeeze, _restore_shape)
broadcast_to = _define.projection(np.broadcast_to)
broadcast_shapes = np.broadcast_shapes

matrix_transpose: Function = _define.linear(np.matrix_transpose, lambda g, x: matrix_transpose(g))
moveaxis: Function = _define.linear(
    np.moveaxis, lambda g, x, source, destination: moveaxis(g, destination, source)
)
permute_dims: Function = _define.linear(
    np.permute_dims, lambda g, x, axes: permute_dims(g, np.argsort([i % x.ndim for i in axes]))
)
flip: Function = _define.linear(np.flip, lambda g, x, axis=None: flip(g, axis))
roll: Function = _define.linear(
    np.roll, lambda g, x, shift, axis=None: roll(g, np.negative(shift), axis)
)
tril: Function = _define.linear(np.tril, lambda g, x, k=0: tril(g, k))
triu: Function = _define.linear(np.triu, lambda g, x, k=0: triu(g, k))

repeat = _gather(np.repeat)
tile = _gather(np.tile)
take: Function = _gather(np.take)
take_along_axis = _gather(lambda x, indices, /, axis=-1: np.take_along_axis(x, indices, axis))
_diagonal = _gather(np.linalg.diagonal)
_index = _gather(lambda x, key: np.asarray(x)[key])


def _along(axis: int, key: slice | int) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (slice(None),) * axis + (key,) if axis >= 0 else (..., key) + (slice(None),) * ~axis


def _join_forward(positions: Any, tangents: Any, y: Array, parts: Any, kwargs: Any) -> Array:
    given = dict(zip(positions, tangents))
    filled = [
        project(given[i], part) if i in given else np.zeros_like(value_of(part))
        for i, part in enumerate(parts)
    ]
    return _join(*filled, **kwargs)


def _join_reverse(positions: Any, y: Array, parts: Any, kwargs: Any) -> Function:
    axis = kwargs["axis"]
    edges = np.cumsum([0] + [value_of(part).shape[axis] for part in parts])
    return lambda g: [
        project(g[_along(axis, slice(edges[i], edges[i + 1]))], parts[i]) for i in positions
    ]


# Rules for all parts at once: one part at a time would take quadratic work in forward mode.
_join = primitive(lambda *parts, axis: np.concat(parts, axis=axis))
defjvp_argnums(_join, _join_forward)
defvjp_argnums(_join, _join_reverse)


@_define.composite(np.concat)
def concat(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    if axis is None:
        return _join(*[reshape(x, (-1,)) for x in arrays], axis=0)
    return _join(*arrays, axis=axis)


@_define.composite(np.stack)
def stack(arrays: Sequence[Array], /, axis: int = 0) -> Array:
    return _join(*[expand_dims(x, axis) for x in arrays], axis=axis)


@_define.composite(np.unstack)
def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(x[_along(axis, i)] for i in range(x.shape[axis]))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*[value_of(x).shape for x in arrays])
    return tuple(broadcast_to(x, shape) for x in arrays)


@_define.composite(np.meshgrid)
def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    grids = np.meshgrid(*[np.arange(value_of(x).size) for x in arrays], indexing=indexing)  # type: ignore[call-overload]
    return tuple(take(x, grid) for x, grid in zip(arrays, grids))


argsort = _define.constant(_numpy.argsort)


@_define.composite(_numpy.sort)
def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    return take_along_axis(x, argsort(x, axis=axis, descending=descending, stable=stable), axis)


def _reduced_axes(x: Array, axis: Axes) -> tuple[int, ...]:
    ndim = value_of(x).ndim
    return np.lib.array_utils.normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)
