"""Half precision holds numbers, but has too little range and too few digits to compute in."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import interop
from interop import Array
from interop.tree import flatten, unflatten

from ._callbacks import is_inexact

F = TypeVar("F", bound=Callable[..., Any])


def is_half(x: Any) -> bool:
    """Whether `x` is an array of float16 or bfloat16."""
    return hasattr(x, "dtype") and getattr(x.dtype, "itemsize", 0) == 2 and is_inexact(x)


def widened(x: Array) -> Array:
    """`x`, in single precision if it is in half."""
    if not is_half(x):
        return x
    xp = interop.namespace(x)
    return xp.astype(x, xp.float32)


def computes_in_single(function: F) -> F:
    """Give a function or a rule its half-precision arrays in single, and round only its results.

    A float16 sum overflows at 65504, and stops growing at 2048 times its terms.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves, _ = flatten(args + tuple(kwargs.values()))
        if not any(map(is_half, leaves)):
            return function(*args, **kwargs)
        arrays = list(filter(is_inexact, leaves))
        dtype = interop.namespace(*arrays).result_type(*arrays)

        def rounded(result: Any) -> Any:
            if callable(result):  # A pullback, whose results interop casts.
                return lambda dy: result(_map(widened, dy))
            if dtype.itemsize == 2 and is_inexact(result):
                return interop.namespace(result).astype(result, dtype)
            return result

        args, kwargs = _map(widened, (args, kwargs))
        return _map(rounded, function(*args, **kwargs))

    return cast(F, wrapper)


def _map(fn: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, list(map(fn, leaves)))
