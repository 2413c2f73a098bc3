"""Turning arguments into tensors of the dtype that NumPy would compute in."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

Function = Callable[..., Any]
Axes = int | tuple[int, ...] | None

_SCALARS = (bool, int, float, complex, torch.SymBool, torch.SymInt, torch.SymFloat)


def is_scalar(x: Any) -> bool:
    return isinstance(x, _SCALARS)


def default_dtype(scalar: Any) -> torch.dtype:
    """The dtype that holds a Python scalar exactly. torch's own default rounds to float32."""
    if isinstance(scalar, bool | torch.SymBool):
        return torch.bool
    if isinstance(scalar, int | torch.SymInt):
        return torch.int64
    return torch.complex128 if isinstance(scalar, complex) else torch.float64


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def common_dtype(*values: Any) -> torch.dtype:
    """The promotion of tensors and dtypes, which a scalar can raise in kind, not in precision."""
    strong = [x if isinstance(x, torch.dtype) else x.dtype for x in values if not is_scalar(x)]
    dtype = functools.reduce(torch.promote_types, strong, torch.bool)
    for weak in [default_dtype(x) for x in values if is_scalar(x)]:
        if _kind(weak) > _kind(dtype):
            dtype = torch.promote_types(dtype, torch.complex64) if is_inexact(dtype) else weak
    return dtype


def tensor(x: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    """`x` as a tensor, with the gradients of any tensors that it holds."""
    if isinstance(x, Tensor):
        return x if dtype is None and device is None else x.to(device=device, dtype=dtype)
    if is_scalar(x):  # Filling needs no copy from the host, and keeps a symbolic size symbolic.
        return torch.full((), x, dtype=dtype or default_dtype(x), device=device)
    if _needs_stacking(x):
        rows = [item if is_scalar(item) else tensor(item) for item in x]
        return tensor(torch.stack(promote(*rows)), dtype, device)
    return torch.tensor(np.array(x), dtype=dtype, device=device)


def _needs_stacking(x: Any) -> bool:
    return isinstance(x, list | tuple) and any(
        isinstance(item, Tensor | torch.SymInt | torch.SymFloat) or _needs_stacking(item)
        for item in x
    )


def _promote_alike(values: tuple[Any, ...]) -> list[Tensor] | None:
    """The usual case, quickly: floating tensors that already agree, and real Python numbers."""
    model = values[0] if isinstance(values[0], Tensor) else values[-1]
    if not (isinstance(model, Tensor) and is_inexact(model.dtype)):
        return None
    tensors = []
    for x in values:
        if type(x) is int or type(x) is float:
            x = torch.full((), x, dtype=model.dtype, device=model.device)
        elif not (isinstance(x, Tensor) and x.dtype == model.dtype and x.is_cpu == model.is_cpu):
            return None
        tensors.append(x)
    return tensors


def promote(*values: Any, inexact: bool = False) -> list[Tensor]:
    """Tensors of one dtype on one device. With `inexact`, integers become float64."""
    alike = _promote_alike(values)
    if alike is not None:
        return alike
    devices = [x.device for x in values if isinstance(x, Tensor) and not x.is_cpu]
    operands = [x if is_scalar(x) else tensor(x) for x in values]
    dtype = common_dtype(*operands)
    if inexact and not is_inexact(dtype):
        dtype = torch.float64
    return [tensor(x, dtype, devices[0] if devices else None) for x in operands]


def floating(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) and is_inexact(x.dtype) else promote(x, inexact=True)[0]


def unary(fn: Function, convert: Function = tensor) -> Function:
    """`fn`, taking a scalar or a NumPy array as its first argument too."""

    def converted(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        ready = type(x) is Tensor and x.is_floating_point()
        return fn(x if ready else convert(x), *args, **kwargs)

    return presented_as(fn, converted, "x")


def binary(fn: Function, *, inexact: bool = False) -> Function:
    """`fn`, with its two operands promoted."""

    def promoted(x1: Any, x2: Any, /, *args: Any, **kwargs: Any) -> Any:
        return fn(*promote(x1, x2, inexact=inexact), *args, **kwargs)

    return presented_as(fn, promoted, "x1", "x2")


def presented_as(fn: Function, wrapper: Any, *operands: str) -> Function:
    """`wrapper`, with the name and signature of `fn`, for `help` and for code that inspects it.

    torch's own functions have no signature. Those that are wrapped take only their `operands`.
    """
    wrapper.__name__ = wrapper.__qualname__ = fn.__name__
    if inspect.isbuiltin(fn):
        kind = inspect.Parameter.POSITIONAL_ONLY
        wrapper.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in operands])
    else:
        wrapper.__signature__, wrapper.__doc__ = inspect.signature(fn), fn.__doc__
    return cast(Function, wrapper)
