"""Running a kernel on any arrays, and choosing a method for each element."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
Wrt = tuple[int, ...]
Kernel = Callable[..., Vector]
Sloped = tuple[Vector, Any]  # a first derivative, and where it is accurate
Slope = Callable[..., Sloped]

# A kernel passes over its arrays hundreds of times, so they should stay in the cache.
BLOCK = 8192


# Kernels compute both sides of a `where`, and report failure as NaN.
@np.errstate(all="ignore")
def evaluate(
    kernel: Kernel, y: Any, *args: Any, wrt: Wrt, slope: Slope | None, redo: Kernel | None
) -> Vector:
    """A derivative with y's shape and dtype: by `slope` where that holds, and else by `kernel`.

    `redo` computes y again, for formulas that need more of its digits than it may have.
    """
    y = np.asarray(y)
    value, *arguments = map(as_double, (y, *args))
    shape = value.shape
    if redo is not None and value.dtype != y.dtype:
        value = redo(*arguments)
    elif y.dtype == np.float16:
        # Kernels do not build on a value that has underflowed, and a subnormal one partly has.
        value = np.where(abs(value) < np.finfo(y.dtype).smallest_normal, 0.0, value)
    arrays, method = (value, *arguments), partial(kernel, wrt=wrt)
    if slope is None:
        result = _by_blocks(method, [_spread(a, shape).reshape(-1) for a in arrays])
    else:
        result, accurate = slope(*arrays)
        result = _spread(result, shape)
        rest = ~(np.isfinite(result) & accurate)
        if rest.any():
            result[rest] = _by_blocks(method, [_spread(a, shape)[rest] for a in arrays])
    return result.astype(y.dtype, copy=False).reshape(y.shape)


@np.errstate(all="ignore")
def corrected(function: Kernel, is_doubtful: Kernel, method: Kernel, *args: Any) -> Any:
    """SciPy's `function(*args)`, with the result of `method` where that `is_doubtful`.

    Both of those take SciPy's value and the arguments, in double precision.
    """
    arguments = list(map(as_double, args))
    value = function(*arguments)
    doubtful = np.broadcast_to(is_doubtful(value, *arguments), value.shape)
    if doubtful.any():
        columns = [_spread(a, value.shape)[doubtful] for a in (value, *arguments)]
        value[doubtful] = _by_blocks(method, columns)
    # A Python number takes the precision of the arrays beside it.
    given = [a if type(a) in (int, float, complex) else np.asarray(a) for a in args]
    dtype = np.promote_types(np.result_type(*given, 1.0), np.float32)
    return value.astype(dtype, copy=False).reshape(np.broadcast(*given).shape)[()]


def _spread(array: Vector, shape: tuple[int, ...]) -> Vector:
    return array if array.shape == shape else np.broadcast_to(array, shape).copy()


def _by_blocks(kernel: Kernel, columns: list[Vector]) -> Vector:
    result = np.empty_like(columns[0])
    for start in range(0, result.size, BLOCK):
        block = slice(start, start + BLOCK)
        result[block] = kernel(*(column[block] for column in columns))
    return result


def as_double(array: Vector) -> Vector:
    return np.ascontiguousarray(array, complex if np.iscomplexobj(array) else float)


def piecewise(cases: Iterable[tuple[Any, Any]], *arrays: Vector) -> Vector:
    """Give each element to the first method whose condition it meets; NaN if there is none.

    A method sees only its own elements of `arrays`, and is not called if it has none.
    """
    result = np.full(arrays[0].shape, np.nan, np.result_type(*arrays))
    pending = np.ones(result.shape, bool)
    for condition, method in cases:
        if condition is False:
            continue
        (chosen,) = (pending & condition).nonzero()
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
