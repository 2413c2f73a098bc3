"""Running a kernel on any arrays, and choosing a method for each element."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
Wrt = tuple[int, ...]
Kernel = Callable[..., Vector]

# A kernel passes over its arrays hundreds of times, so they should stay in the cache.
BLOCK = 8192


def evaluate(kernel: Kernel, y: Any, *args: Any, wrt: Wrt, redo: Kernel | None = None) -> Vector:
    """Run `kernel` in double precision, block by block. The result has y's shape and dtype.

    `redo` computes y again, for a kernel that needs more of its digits than it may have.
    """
    y = np.asarray(y)
    columns = [np.broadcast_to(array, y.shape).reshape(-1) for array in (y, *args)]
    result = np.empty(y.size, y.dtype)
    # Kernels compute both sides of a `where`, and report failure as NaN.
    with np.errstate(all="ignore"):
        for start in range(0, y.size, BLOCK):
            block = slice(start, start + BLOCK)
            value, *arguments = (as_double(column[block]) for column in columns)
            if redo is not None and value.dtype != y.dtype:
                value = redo(*arguments)
            result[block] = kernel(value, *arguments, wrt=wrt)
    return result.reshape(y.shape)


def as_double(array: Vector) -> Vector:
    return np.ascontiguousarray(array, complex if np.iscomplexobj(array) else float)


def piecewise(cases: Iterable[tuple[Any, Any]], *arrays: Vector) -> Vector:
    """Give each element to the first method whose condition it meets; NaN if there is none.

    A method sees only its own elements of `arrays`, and is not called if it has none.
    """
    result = np.full(arrays[0].shape, np.nan, np.result_type(*arrays))
    pending = np.ones(result.shape, bool)
    for condition, method in cases:
        chosen = np.flatnonzero(pending & condition)
        if chosen.size == result.size:
            result[:] = method(*arrays)
            break
        if chosen.size:
            result[chosen] = method(*(array[chosen] for array in arrays))
            pending[chosen] = False
    return result


def zero(*arguments: object) -> float:
    """The method for elements whose derivative vanishes."""
    return 0.0


def undefined(*arguments: object) -> float:
    """The method for elements outside the domain."""
    return np.nan
