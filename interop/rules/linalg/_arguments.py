"""What the public functions do to their arguments first, and how they refuse them."""

import operator
from typing import Any

import numpy as np

import interop
from interop import Array

from .._callbacks import nan_for
from .._precision import widened


class LinAlgError(interop.RuleError, np.linalg.LinAlgError):
    """A matrix that the function cannot take. Code that catches NumPy's error catches this."""


def floating(*arrays: Any) -> list[Array]:
    """The arrays in their common floating dtype, which every product between them needs.

    As in SciPy, that is at least single precision.
    """
    shaped = [x for x in arrays if hasattr(x, "shape")]
    xp = interop.namespace(*shaped or [np.empty(0)])
    arrays = tuple(widened(x) if hasattr(x, "shape") else xp.asarray(x) for x in arrays)
    inexact = [x.dtype for x in arrays if not xp.isdtype(x.dtype, ("integral", "bool"))]
    dtype = xp.result_type(*inexact) if inexact else xp.asarray(0.0).dtype
    return [x if x.dtype == dtype else xp.astype(x, dtype) for x in arrays]


def require_dense(function: str, **arrays: Any) -> None:
    for name, x in arrays.items():
        if hasattr(x, "indptr") or hasattr(x, "tocsr"):
            raise LinAlgError(
                f"{function}: argument '{name}' is a sparse matrix, a {type(x).__name__}. Pass a "
                "dense array, or use interop.rules.sparse, which has matmul, spsolve, eigsh and "
                "expm_multiply."
            )


def require_matrix(function: str, name: str, shape: tuple[int, ...], *, square: bool) -> None:
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        wanted, axes = ("a square matrix", "n, n") if square else ("a matrix", "m, n")
        raise LinAlgError(
            f"{function}: argument '{name}' has shape {tuple(shape)}. "
            f"Pass {wanted} or a stack of them, of shape (..., {axes})."
        )


def matrix(function: str, name: str, a: Any, *, square: bool = False) -> Array:
    require_dense(function, **{name: a})
    (a,) = floating(a)
    require_matrix(function, name, a.shape, square=square)
    return a


def matrices(function: str, **arguments: Any) -> list[Array]:
    """Stacks of one dtype and one length, from pairs such as `a=(a, "mn")` that name their axes.

    As in SciPy's matrix equations, a number or a vector is a matrix of one row.
    """
    given = {name: x for name, (x, _) in arguments.items()}
    require_dense(function, **given)
    arrays = floating(*given.values())
    xp = interop.namespace(*arrays)
    arrays = [x if x.ndim >= 2 else xp.reshape(x, (1, -1)) for x in arrays]
    sizes: dict[str | int, int] = {}
    for x, (name, (_, axes)) in zip(arrays, arguments.items()):
        stack = [(axis, size) for axis, size in enumerate(x.shape[:-2][::-1]) if size != 1]
        for axis, size in [*zip(axes, x.shape[-2:]), *stack]:
            if sizes.setdefault(axis, size) != size:
                wanted = (f"'{k}' (..., {m}, {n})" for k, (_, (m, n)) in arguments.items())
                raise LinAlgError(
                    f"{function}: argument '{name}' has shape {tuple(x.shape)}. "
                    f"Pass the shapes {', '.join(wanted)}, whose leading axes broadcast."
                )
    batch = [sizes.get(axis, 1) for axis in range(max(x.ndim for x in arrays) - 2)][::-1]
    return [xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in arrays] if batch else arrays


def require_operand(
    function: str, name: str, shape: tuple[int, ...], rows: int, batch: tuple[int, ...] = ()
) -> None:
    """As in NumPy, only a 1-D operand is a vector; anything else is a stack of matrices."""
    sizes = zip(reversed(shape[:-2]), reversed(batch))
    broadcasts = all(ours == theirs or 1 in (ours, theirs) for ours, theirs in sizes)
    if not shape or shape[-2:][0] != rows or not broadcasts:
        leading = f", whose leading axes broadcast with {tuple(batch)}" if batch else ""
        raise LinAlgError(
            f"{function}: argument '{name}' has shape {tuple(shape)}. "
            f"Pass a vector of shape ({rows},), or matrices of shape (..., {rows}, k){leading}."
        )


def integer(function: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise LinAlgError(
            f"{function}: argument '{name}' is {value!r}. Pass a Python int, static if compiled."
        ) from None


def require_choice(function: str, name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise LinAlgError(f"{function}: argument '{name}' is {value!r}. Pass one of {choices}.")


def index_range(function: str, subset_by_index: Any, count: int) -> tuple[int, int]:
    """The start and stop of SciPy's inclusive `subset_by_index`."""
    if subset_by_index is None:
        return 0, count
    ends = [integer(function, "subset_by_index", end) for end in np.ravel(subset_by_index)]
    if len(ends) != 2 or not 0 <= ends[0] <= ends[1] < count:
        raise LinAlgError(
            f"{function}: argument 'subset_by_index' is {subset_by_index!r}. "
            f"Pass (first, last) with 0 <= first <= last <= {count - 1}."
        )
    return ends[0], ends[1] + 1


def unless_failed(matrices: Array, failed: Array, message: str) -> Array:
    """Raise if any matrix `failed`. Where values are unknown, as when compiled, make those NaN."""
    xp = interop.namespace(matrices)
    known = interop.concrete(xp.any(failed))
    if known:
        raise LinAlgError(message)
    if known is False:
        return matrices
    return xp.where(failed[..., None, None], nan_for(matrices), matrices)
