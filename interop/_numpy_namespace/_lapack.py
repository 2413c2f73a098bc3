"""LU and triangular solves, for rules that reuse a factorization.

They call LAPACK directly, so that a singular matrix gives infinities as on torch and JAX.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def _routine(library: str, name: str, *arrays: Array) -> Any:
    import scipy.linalg  # Loaded on first use, as it is slow to import.

    return getattr(scipy.linalg, f"get_{library}_funcs")(name, arrays)


def _solve_each(solve: Callable[[Any], Array], a: Array, b: Array) -> Array:
    """Gather `solve(index)` over the batch."""
    x = np.empty(b.shape, np.result_type(a, b, 1.0))
    for index in np.ndindex(b.shape[:-2]) if b.size else ():
        x[index] = solve(index)
    return x


def lu_factor(a: Array, /) -> tuple[Array, Array]:
    getrf = _routine("lapack", "getrf", a)
    lu, pivots = np.empty(a.shape, getrf.dtype), np.empty(a.shape[:-1], np.int32)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        lu[index], pivots[index], _ = getrf(a[index])
    return lu, pivots


def lu_solve(lu: Array, pivots: Array, b: Array, /, *, adjoint: bool = False) -> Array:
    getrs = _routine("lapack", "getrs", lu, b)
    # SciPy shifts the pivots in place while it works, so threads must not share them.
    return _solve_each(lambda i: getrs(lu[i], pivots[i].copy(), b[i], trans=2 * adjoint)[0], lu, b)


def solve_triangular(a: Array, b: Array, /, *, upper: bool) -> Array:
    trsm = _routine("blas", "trsm", a, b)
    return _solve_each(lambda i: trsm(1, a[i], b[i], lower=not upper), a, b)
