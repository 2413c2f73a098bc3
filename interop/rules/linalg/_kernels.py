"""LU and triangular solves. A singular matrix gives infinities, never an error.

The Array API has none of these. interop's namespaces add them.
"""

from typing import Any, NamedTuple

import interop
from interop import Array


class LU(NamedTuple):
    """Both triangles in one array, and the row that each row was swapped with."""

    packed: Array
    pivots: Array


def _library(*arrays: Array) -> Any:
    return interop.namespace(*arrays).linalg


def _stacked(x: Array, batch: tuple[int, ...], axes: int = 2) -> Array:
    shape = (*batch, *x.shape[-axes:])
    return x if tuple(x.shape) == shape else interop.namespace(x).broadcast_to(x, shape)


def _common_batch(a: Array, b: Array) -> tuple[int, ...]:
    if a.shape[:-2] == b.shape[:-2]:
        return tuple(a.shape[:-2])
    return tuple((a[..., :0, :0] + b[..., :0, :0]).shape[:-2])


def stacked_like(x: Array, other: Array) -> Array:
    """`x`, with the leading axes that it and `other` broadcast to."""
    return _stacked(x, _common_batch(x, other))


def lu_factor(a: Array) -> LU:
    return LU(*_library(a).lu_factor(a))


def lu_solve(lu: LU, b: Array, *, adjoint: bool = False) -> Array:
    batch = _common_batch(lu.packed, b)
    operands = _stacked(lu.packed, batch), _stacked(lu.pivots, batch, 1), _stacked(b, batch)
    return _library(*operands).lu_solve(*operands, adjoint=adjoint)


def solve_triangular(a: Array, b: Array, *, upper: bool) -> Array:
    batch = _common_batch(a, b)
    return _library(a, b).solve_triangular(_stacked(a, batch), _stacked(b, batch), upper=upper)
