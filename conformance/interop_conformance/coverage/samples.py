"""A point at which a NumPy or SciPy function has a derivative, found by trying likely arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from interop import Array
from interop.adapter import flatten

_STEP = 1e-6


class Sample(NamedTuple):
    arrays: list[Array]
    rest: tuple[Any, ...]
    """Static arguments that follow the arrays."""
    value: float
    directions: list[Array]
    slopes: list[float]
    """Of `summary` along each argument's direction, by central differences."""


def summary(result: Any) -> Any:
    """One number from any result. The squares hide the free sign of a singular vector."""
    arrays = [
        leaf for leaf in flatten(result)[0] if "int" not in str(getattr(leaf, "dtype", "int"))
    ]
    flat = [abs(a.reshape(-1)) for a in arrays if "bool" not in str(a.dtype)]
    return sum(a.sum() + (a * a).sum() + a[0] for a in flat if a.shape[0])


def _candidates(fn: Any, module: str) -> Iterator[tuple[list[Array], tuple[Any, ...]]]:
    vectors = [np.array([0.31, 0.52, 0.43]) + shift for shift in (0.0, 0.17, 0.4, -0.1)]
    matrix = np.array([[2.1, 0.4, 0.2], [0.4, 1.3, 0.3], [0.2, 0.3, 3.2]])
    if isinstance(fn, np.ufunc) and fn.signature is None:
        for scale in (1, 4):
            yield [scale * v for v in vectors[: fn.nin]], ()
        return
    firsts = (matrix, vectors[0]) if module.endswith("linalg") else (vectors[0], matrix)
    for first in firsts:
        yield [first], ()
        yield [first, first / 2 + 0.3], ()
        yield [first, vectors[1]], ()
        yield [first], (2,)
        yield [first, vectors[1], vectors[2]], ()


def sample_for(fn: Callable[..., Any], module: str) -> Sample | None:
    for arrays, rest in _candidates(fn, module):
        # Symmetric, since some functions of a matrix read only one triangle.
        directions = [np.cos(3 * array) for array in arrays]

        def at(index: int, step: float, arrays: Any = arrays, rest: Any = rest) -> float:
            moved = [a + (step if i == index else 0) * np.cos(3 * a) for i, a in enumerate(arrays)]
            return float(summary(fn(*moved, *rest)))

        try:
            value = at(0, 0)
            slopes = [(at(i, _STEP) - at(i, -_STEP)) / (2 * _STEP) for i in range(len(arrays))]
        except Exception:  # Not the arguments that it takes.
            continue
        if np.isfinite([value, *slopes]).all() and any(slopes):
            return Sample(arrays, rest, value, directions, slopes)
    return None
