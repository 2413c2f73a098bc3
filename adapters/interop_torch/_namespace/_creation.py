"""Making tensors. Without a dtype they are float64, as in NumPy, whatever torch's default is."""

from typing import Any

import array_api_compat.torch as _torch
import torch
from torch import Tensor

from . import _promotion
from ._promotion import Function


def _double_by_default(fn: Function) -> Function:
    def create(*args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
        return fn(*args, dtype=dtype or torch.float64, **kwargs)

    return _promotion.presented_as(fn, create)


def _like(fn: Function) -> Function:
    def create(x: Any, /, *, dtype: torch.dtype | None = None, device: Any = None) -> Any:
        return fn(x if type(x) is Tensor else _promotion.tensor(x), dtype=dtype, device=device)

    create.__name__ = create.__qualname__ = fn.__name__
    return create


empty = _double_by_default(_torch.empty)
ones = _double_by_default(_torch.ones)
zeros = _double_by_default(_torch.zeros)
empty_like = _like(torch.empty_like)
ones_like = _like(torch.ones_like)
zeros_like = _like(torch.zeros_like)
astype = _promotion.unary(_torch.astype)
result_type = _promotion.common_dtype


def asarray(
    obj: Any, /, dtype: torch.dtype | None = None, *, device: Any = None, copy: bool | None = None
) -> Tensor:
    x = _promotion.tensor(obj, dtype, device)
    if copy is False and x is not obj:
        raise ValueError(
            "asarray(copy=False) needs a tensor that has this dtype and device already"
        )
    return x.clone() if copy and x is obj else x


def can_cast(from_: Any, to: torch.dtype, /) -> bool:
    return _promotion.common_dtype(from_, to) == to


def full(
    shape: Any, fill_value: Any, *, dtype: torch.dtype | None = None, device: Any = None
) -> Tensor:
    return _promotion.tensor(fill_value, dtype, device).expand(shape).clone()


@_promotion.unary
def full_like(
    x: Tensor, /, fill_value: Any, *, dtype: torch.dtype | None = None, device: Any = None
) -> Tensor:
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    exact = _promotion.common_dtype(start, stop, step)
    # torch refuses a range that runs backwards, where the standard has an empty one.
    stop = torch.sym_max(start, stop) if step > 0 else torch.sym_min(start, stop)
    return torch.arange(start, stop, step, dtype=exact, device=device).to(dtype or exact)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    rows = torch.arange(n_rows, device=device)
    columns = rows if n_cols is None else torch.arange(n_cols, device=device)
    return (rows[:, None] + k == columns).to(dtype or torch.float64)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    # torch.linspace reads tensor ends as numbers, which syncs and drops their gradients.
    start, stop = (x.to(device) for x in _promotion.promote(start, stop, inexact=True))
    steps = torch.sym_max(num - 1 if endpoint else num, 1)
    index = torch.arange(num, device=start.device).reshape(
        (num,) + (1,) * max(start.ndim, stop.ndim)
    )
    points = torch.where(index == steps, stop, start + index * ((stop - start) / steps))
    return points.to(dtype or start.dtype)


class _Info(_torch.__array_namespace_info__):  # type: ignore[misc, name-defined]
    def capabilities(self) -> dict[str, Any]:
        # Neither survives vmap or tracing, so libraries that ask must take their other path.
        return {**super().capabilities(), "boolean indexing": False, "data-dependent shapes": False}

    def default_dtypes(self, *, device: Any = None) -> dict[str, torch.dtype]:
        doubles = {"real floating": torch.float64, "complex floating": torch.complex128}
        return {**super().default_dtypes(device=device), **doubles}
