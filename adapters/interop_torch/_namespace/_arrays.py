"""Indexing, joining, reductions and products, where array-api-compat's fail under a transform."""

from collections.abc import Sequence
from typing import Any

import array_api_compat.torch as _torch
import torch
from torch import Tensor

from interop.adapter import formulas as _formulas
from interop_torch import _namespace as _xp

from . import _promotion, _transforms
from ._elementwise import conj
from ._promotion import Axes
from ._promotion import binary as _binary
from ._promotion import floating as _floating
from ._promotion import unary as _unary

all = _unary(_torch.all)
any = _unary(_torch.any)
broadcast_to = _unary(_torch.broadcast_to)
expand_dims = _unary(_torch.expand_dims)
mean = _unary(_torch.mean, _floating)
prod = _unary(_torch.prod)
reshape = _unary(_torch.reshape)
sum = _unary(_torch.sum)
matmul = _binary(torch.matmul)
tensordot = _binary(_torch.tensordot)


@_unary
def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    return x.movedim(source, destination)


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    return tuple(torch.broadcast_tensors(*[_promotion.tensor(x) for x in arrays]))


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    parts = _promotion.promote(*arrays)
    return torch.cat([x.flatten() for x in parts]) if axis is None else torch.cat(parts, axis)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    return torch.stack(_promotion.promote(*arrays), axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return x.unbind(axis)


def roll(x: Tensor, /, shift: int | tuple[int, ...], axis: Axes = None) -> Any:
    if isinstance(axis, tuple) and not isinstance(shift, tuple):
        shift = (shift,) * len(axis)
    return _torch.roll(x, shift, axis=axis)


def count_nonzero(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Any:
    return sum((_promotion.tensor(x) != 0).long(), axis=axis, keepdims=keepdims)


def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return torch.argmax(x.byte() if x.dtype == torch.bool else x, axis, keepdims)


def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return torch.argmin(x.byte() if x.dtype == torch.bool else x, axis, keepdims)


@_binary
def isin(x1: Tensor, x2: Tensor, /, *, invert: bool = False) -> Tensor:
    # torch.isin has no batching rule. Sorting keeps the memory linear.
    if x2.numel() == 0:
        return torch.full_like(x1, invert, dtype=torch.bool)
    x1, members = (x.byte() if x.dtype == torch.bool else x for x in (x1, x2.flatten()))
    members = members.sort().values
    nearest = torch.searchsorted(members, x1.contiguous()).clamp(max=members.shape[0] - 1)
    return (take(members, nearest) == x1) ^ invert  # type: ignore[no-any-return]


def einsum(subscripts: str, /, *operands: Any, optimize: Any = None) -> Tensor:
    return torch.einsum(subscripts, *_promotion.promote(*operands))


@_unary
def matrix_transpose(x: Tensor, /) -> Tensor:
    return x.transpose(-2, -1)


@_unary
def take(x: Tensor, indices: Any, /, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.flatten(), 0
    if not isinstance(indices, int):
        indices = _promotion.tensor(indices, torch.int64, x.device)
        # Indexing reads a 0-d tensor as a number, which syncs.
        if indices.ndim == 0:
            return take(x, indices[None], axis).squeeze(axis)  # type: ignore[no-any-return]
    return x[(slice(None),) * range(x.ndim)[axis] + (indices,)]


@_unary
def take_along_axis(x: Tensor, indices: Any, /, axis: int = -1) -> Tensor:
    # torch.take_along_dim would fix symbolic sizes, and wrap an index that is out of range.
    indices = _promotion.tensor(indices, torch.int64, x.device).movedim(axis, -1)
    x = x.movedim(axis, -1)
    batch = torch.broadcast_shapes(x.shape[:-1], indices.shape[:-1])
    indices = torch.where(indices < 0, indices + x.shape[-1], indices)
    return x.expand(*batch, -1).gather(-1, indices.expand(*batch, -1)).movedim(-1, axis)


@_binary
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    x1, x2 = x1.movedim(axis, -1), x2.movedim(axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(
            f"vecdot needs vectors of one length, not {x1.shape[-1]} and {x2.shape[-1]}"
        )
    return torch.sum(conj(x1) * x2, -1, dtype=x1.dtype)


def _every_axis(x: Tensor, axis: Axes) -> Axes:
    """ONNX's exporter cannot translate `amax` or `amin` with no axes."""
    return tuple(range(x.ndim)) if axis is None else axis


@_unary
def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return _torch.max(x, axis=_every_axis(x, axis), keepdims=keepdims)


@_unary
def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Any:
    return _torch.min(x, axis=_every_axis(x, axis), keepdims=keepdims)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if not (_transforms.forward_mode() and _promotion.is_inexact(dtype or x.dtype)):
        return _torch.cumulative_prod(x, axis=axis, dtype=dtype, include_initial=include_initial)
    if axis is None and x.ndim > 1:
        raise ValueError("axis must be given to accumulate an array of several dimensions")
    x = torch.atleast_1d(x).to(dtype).movedim(axis or 0, 0)
    if include_initial:
        x = torch.cat([x.new_ones((1, *x.shape[1:])), x])
    # torch's forward rule divides by x.
    return _formulas.running_product(_xp, x, 0).movedim(0, axis or 0)


def unique_all(x: Tensor, /) -> Any:
    values, inverse, counts = torch.unique(x, return_inverse=True, return_counts=True)
    order = inverse.flatten().argsort(stable=True)
    return _torch.UniqueAllResult(values, order[counts.cumsum(0) - counts], inverse, counts)


def std(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Any:
    return _formulas.std(_xp, _floating(x), axis, correction, keepdims)


def var(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    x = _floating(x)
    if axis == ():
        x, axis, keepdims = x[None], 0, False
    return torch.var(x, axis, correction=correction, keepdim=keepdims)
