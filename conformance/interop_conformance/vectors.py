"""Several arrays as one flat vector, which is how the oracle sees inputs and outputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from interop import Array

EPS = float(np.finfo(np.float64).eps)


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def inner(a: Array, b: Array) -> float:
    """Re<a, b>, over the entries where `a` is not zero."""
    used = a != 0
    return float(np.sum(np.conj(a[used]) * b[used]).real)


class Space:
    """Named float or complex arrays, laid end to end in double precision."""

    def __init__(self, names: Sequence[str], arrays: Sequence[Array]) -> None:
        self.names = list(names)
        self.shapes = [array.shape for array in arrays]
        self.dtypes = [array.dtype for array in arrays]
        self.sizes = [math.prod(shape) for shape in self.shapes]
        ends = [0, *itertools.accumulate(self.sizes)]
        self.slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.size = ends[-1]
        self.leaves = tuple(range(len(arrays)))
        self.dtype = np.result_type(np.float64, *{widened(dtype) for dtype in self.dtypes})
        self.is_complex = np.repeat([dtype.kind == "c" for dtype in self.dtypes], self.sizes)
        self.eps = np.repeat([float(np.finfo(dtype).eps) for dtype in self.dtypes], self.sizes)
        self.tiny = np.repeat([float(np.finfo(dtype).tiny) for dtype in self.dtypes], self.sizes)

    def pack(self, arrays: Sequence[Array], leaves: Iterable[int] | None = None) -> Array:
        """The vector that holds `arrays` at `leaves`, and zero elsewhere."""
        vector = np.zeros(self.size, self.dtype)
        for leaf, array in zip(self.leaves if leaves is None else leaves, arrays, strict=True):
            vector[self.slices[leaf]] = np.ravel(array)
        return vector

    def part(self, vector: Array, leaf: int, wide: bool = True) -> Array:
        """A fresh copy of one array, in double precision or else in its own."""
        part, dtype = vector[self.slices[leaf]].reshape(self.shapes[leaf]), self.dtypes[leaf]
        return (part if dtype.kind == "c" else part.real).astype(widened(dtype) if wide else dtype)

    def mask(self, leaves: Iterable[int]) -> Array:
        return np.repeat(np.isin(self.leaves, list(leaves)), self.sizes)

    def largest(self, vector: Array) -> Array:
        """For each entry, the largest finite size within its array."""
        sizes = np.nan_to_num(abs(vector), posinf=0)
        return np.repeat([sizes[part].max(initial=0) for part in self.slices], self.sizes)

    def random(self, rng: np.random.Generator) -> Array:
        """Entries of either sign and of about unit size, so that none of them goes untested."""
        draws = rng.uniform(-1, 1, (2, self.size))
        real, imaginary = draws + np.copysign(0.5, draws)
        return real + 1j * imaginary * self.is_complex if self.dtype.kind == "c" else real

    def leaf_of(self, index: int) -> int:
        return int(np.searchsorted([part.stop for part in self.slices], index, side="right"))

    def entry(self, index: int) -> str:
        leaf = self.leaf_of(index)
        where = np.unravel_index(index - self.slices[leaf].start, self.shapes[leaf])
        return self.names[leaf] + (f"[{', '.join(map(str, where))}]" if where else "")

    def entries(self, selected: Array) -> str:
        """The entries where `selected` is not zero, in a few words."""
        first, *others = np.flatnonzero(selected).tolist()
        more = f" and {len(others)} more" if len(others) > 1 else ""
        return " and ".join(map(self.entry, [first] if more else [first, *others])) + more
