"""A sparse matrix that belongs to no engine."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

from interop import Array, Spec

from ..linalg._arguments import LinAlgError, require_operand


@dataclasses.dataclass(frozen=True, eq=False)
class CSR:
    """Row i has the entries `data[indptr[i]:indptr[i + 1]]`, in the columns given by `indices`.

    `data` may be any engine's array, and is what is differentiated. As in SciPy, the columns of a
    row may come in any order, and entries in the same place are summed.
    """

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]

    def __post_init__(self) -> None:
        # A list would be taken for a tree of separate scalars.
        for name, dtype in ("data", None), ("indices", int), ("indptr", int):
            values = getattr(self, name)
            if isinstance(values, list | tuple):
                object.__setattr__(self, name, np.array(values, dtype=None if values else dtype))
        if isinstance(self.shape, list | tuple | np.ndarray):
            sizes = (int(size) if isinstance(size, np.integer) else size for size in self.shape)
            object.__setattr__(self, "shape", tuple(sizes))

    def with_data(self, data: Array) -> "CSR":
        """The matrix with the same pattern and other entries."""
        return CSR(data, self.indices, self.indptr, self.shape)


def _malformed(function: str, problem: str) -> LinAlgError:
    return LinAlgError(
        f"{function}: argument 'A' is a malformed CSR: {problem}. "
        "For a SciPy matrix m in CSR format, pass CSR(m.data, m.indices, m.indptr, m.shape)."
    )


def require_layout(function: str, a: Any, *, square: bool = False) -> None:
    """What can be checked of arrays or of their `Spec`s, without values."""
    if not isinstance(a, CSR):
        raise _malformed(function, f"it is a {type(a).__name__}")
    sizes = a.shape if isinstance(a.shape, tuple) else ()
    if len(sizes) != 2 or not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise _malformed(function, f"its shape {a.shape!r} is not two Python ints")
    for name in "data", "indices", "indptr":
        if len(getattr(getattr(a, name), "shape", ())) != 1:
            raise _malformed(function, f"{name} is not a 1-D array")
    if a.data.shape != a.indices.shape:
        lengths = f"{a.data.shape[0]} entries and indices has {a.indices.shape[0]}"
        raise _malformed(function, f"data has {lengths}")
    if a.indptr.shape[0] != sizes[0] + 1:
        raise _malformed(function, f"indptr has {a.indptr.shape[0]} entries for {sizes[0]} rows")
    if square and sizes[0] != sizes[1]:
        raise LinAlgError(f"{function}: argument 'A' has shape {sizes}. Pass a square matrix.")


def require_pattern(function: str, a: CSR) -> None:
    """SciPy trusts the indices, and would read outside its arrays."""
    if a.indices.dtype.kind not in "iu" or a.indptr.dtype.kind not in "iu":
        raise _malformed(function, "indices and indptr must hold integers")
    if a.indptr[0] != 0 or a.indptr[-1] != len(a.data) or np.any(a.indptr[1:] < a.indptr[:-1]):
        raise _malformed(function, f"indptr must rise from 0 to {len(a.data)}, the length of data")
    if len(a.indices) and not 0 <= a.indices.min() <= a.indices.max() < a.shape[1]:
        raise _malformed(function, f"indices must lie from 0 to {a.shape[1] - 1}")


def result_dtype(*arrays: Any) -> np.dtype[Any]:
    inexact = [x.dtype for x in arrays if x.dtype.kind in "fc"]
    return np.result_type(np.float32, *inexact or [np.float64])


def to_scipy(function: str, a: CSR, dtype: Any) -> Any:
    """It may share memory with `a`, so it must not be sorted or summed in place."""
    require_pattern(function, a)
    return scipy.sparse.csr_array((np.asarray(a.data, dtype), a.indices, a.indptr), a.shape)


def result_spec(function: str, a: CSR, name: str, x: Any, sizes: tuple[int, int]) -> Spec:
    """For an operator of shape `sizes` applied to the vector or stack of matrices `x`."""
    if not hasattr(x, "shape"):
        raise LinAlgError(f"{function}: argument '{name}' is a {type(x).__name__}. Pass an array.")
    require_operand(function, name, x.shape, sizes[1])
    shape = (sizes[0],) if len(x.shape) == 1 else (*x.shape[:-2], sizes[0], x.shape[-1])
    return Spec(shape, result_dtype(a.data, x))


def as_columns(x: Array) -> Array:
    """A vector or a stack of matrices, as one matrix."""
    moved = x[:, None] if x.ndim == 1 else np.moveaxis(x, -2, 0)
    return moved.reshape(len(moved), int(np.prod(moved.shape[1:])))


def from_columns(columns: Array, spec: Spec) -> Array:
    columns = np.asarray(columns, spec.dtype)
    if spec.ndim == 1:
        return columns[:, 0]
    return np.moveaxis(columns.reshape(len(columns), *spec.shape[:-2], spec.shape[-1]), 0, -2)


def tridiagonal(rng: np.random.Generator, n: int, dtype: type = float) -> CSR:
    """For examples: a matrix with a rising diagonal, which outweighs the rest."""
    rows = [[j for j in (i + 1, i, i - 1) if 0 <= j < n] for i in range(n)]
    diagonal = np.array([2.0 * (i + 1) * (i == j) for i, row in enumerate(rows) for j in row])
    data = diagonal + rng.uniform(0.3, 0.6, len(diagonal)) * (1 + 0.5j if dtype is complex else 1)
    return CSR(data, np.concatenate(rows), np.cumsum([0, *map(len, rows)]), (n, n))
