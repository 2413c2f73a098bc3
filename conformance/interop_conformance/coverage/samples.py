"""Points at which a NumPy or SciPy function has a derivative, found by trying likely arguments."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from interop import Array
from interop.tree import Structure, flatten, unflatten

_STEP = 1e-6


class Sample(NamedTuple):
    """A call, as the leaves of its arguments."""

    leaves: list[Any]
    structure: Structure
    value: float
    slopes: dict[int, float]
    """For each float array, that of `summary` along its `direction`, by central differences."""


def direction(array: Array) -> Array:
    # Symmetric if the array is, since some functions of a matrix read only one triangle.
    return np.cos(3 * array)


def summary(fn: Callable[..., Any], structure: Structure, leaves: Sequence[Any]) -> Any:
    """One number from any result. The squares hide the free sign of a singular vector."""
    results = flatten(fn(*unflatten(structure, leaves)))[0]
    inexact = [a for a in results if re.search("float|complex", str(getattr(a, "dtype", "")))]
    flat = [abs(a.reshape(-1)) for a in inexact]
    return sum(a.sum() + (a * a).sum() + a[0] for a in flat if a.shape[0])


def _candidates(fn: Any, module: str) -> Iterator[tuple[Any, ...]]:
    vectors = [np.array([0.31, 0.52, 0.43]) + shift for shift in (0.0, 0.17, 0.4, -0.1)]
    matrix = np.array([[2.1, 0.4, 0.2], [0.4, 1.3, 0.3], [0.2, 0.3, 3.2]])
    inner = inspect.unwrap(fn)  # SciPy wraps its ufuncs when SCIPY_ARRAY_API is set.
    if isinstance(inner, np.ufunc) and inner.signature is None:
        for scale in (1, 4):
            pairs = zip(_integral(inner), vectors)
            yield tuple(np.full(3, 2) if whole else scale * v for whole, v in pairs)
        return
    x, y, z, _ = vectors
    for first in (matrix, x) if module.endswith("linalg") else (x, matrix):
        yield (first,)
        yield from ((first, second) for second in (first / 2 + 0.3, y, 2))
        yield first, y, z
    # The engines are stricter than NumPy: they want an axis, a list, a mask or a count.
    yield from ((matrix, axes) for axes in (0, 3, (1, 0), (2, 1), np.array([2, 0])))
    yield y, x, z
    # Any other function would make the list an array of autograd's scalars, and seem to work.
    if re.search("stack|concat|^block$|multi_dot", getattr(fn, "__name__", "")):
        yield ([x, y],)
    yield "ij,j", matrix, x
    yield x > 0.4, y, z
    yield x, np.array(0.7)
    yield np.array(0.3), np.array(0.7), 3


def _integral(ufunc: np.ufunc) -> list[bool]:
    """Which arguments are integers, like the order of `yn`, which would truncate a float."""
    loops = (loop.partition("->")[0] for loop in ufunc.types if loop.endswith("d"))
    mixed = next((codes for codes in loops if {"d"} < {*codes} <= {*"dilpq"}), "d" * ufunc.nin)
    return [code != "d" for code in mixed]


def samples_for(fn: Callable[..., Any], module: str) -> Iterator[Sample]:
    """The likeliest first."""
    for args in _candidates(fn, module):
        try:
            sample = _measure(fn, *flatten(args))
        except Exception:  # Not the arguments that it takes.
            continue
        slopes = [*sample.slopes.values()]
        if np.isfinite([sample.value, *slopes]).all() and any(slopes):
            yield sample


def _measure(fn: Callable[..., Any], leaves: list[Any], structure: Structure) -> Sample:
    def at(index: int, step: float) -> float:
        moved = [np.copy(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        moved[index] += step * direction(leaves[index])
        return float(summary(fn, structure, moved))

    floats = [i for i, leaf in enumerate(leaves) if getattr(leaf, "dtype", None) == np.float64]
    slopes = {i: (at(i, _STEP) - at(i, -_STEP)) / (2 * _STEP) for i in floats}
    return Sample(leaves, structure, at(floats[0], 0), slopes)
