"""LU and triangular solves, for rules that reuse a factorization.

They call LAPACK directly, so that a singular matrix gives infinities as on torch and JAX.
SciPy takes one matrix a call, which for a stack of small ones costs more than their arithmetic.
Those are eliminated all at once instead, a row at a time.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from interop._base.spec import Array


def _routine(name: str, *arrays: Array, library: str = "lapack") -> Any:
    import scipy.linalg  # Loaded on first use, as it is slow to import.

    return getattr(scipy.linalg, f"get_{library}_funcs")(name, arrays)


def _many_and_small(a: Array) -> bool:
    return bool(a.size == 0 or (a.shape[-1] <= 8 and math.prod(a.shape[:-2]) > 8 * a.shape[-1]))


def _each(solve: Callable[..., Array], *stacks: Array) -> Array:
    b = stacks[-1]
    if b.size == 0:
        return b.copy()
    if b.ndim == 2:
        return solve(*stacks)
    return np.stack([_each(solve, *items) for items in zip(*stacks)])


def _swap_rows(x: Array, k: int, others: Array) -> None:
    index = others[..., None, None]
    row = np.take_along_axis(x, index, axis=-2)
    np.put_along_axis(x, index, x[..., k : k + 1, :].copy(), axis=-2)
    x[..., k : k + 1, :] = row


@np.errstate(all="ignore")
def _eliminate(a: Array) -> tuple[Array, Array]:
    lu, pivots = a.astype(np.result_type(a, 1.0)), np.zeros(a.shape[:-1], np.int32)
    for k in range(a.shape[-1]):
        pivots[..., k] = k + np.argmax(np.abs(lu[..., k:, k]), axis=-1)
        _swap_rows(lu, k, pivots[..., k])
        pivot = lu[..., k, k, None]
        lu[..., k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
        lu[..., k + 1 :, k + 1 :] -= lu[..., k + 1 :, k, None] * lu[..., None, k, k + 1 :]
    return lu, pivots


@np.errstate(all="ignore")
def _substitute(a: Array, b: Array, *, upper: bool, unit: bool = False) -> Array:
    x, n = b.astype(np.result_type(a, b, 1.0)), a.shape[-1]
    for k in reversed(range(n)) if upper else range(n):
        if not unit:
            x[..., k, :] /= a[..., k, k, None]
        rest = slice(0, k) if upper else slice(k + 1, n)
        x[..., rest, :] -= a[..., rest, k, None] * x[..., None, k, :]
    return x


def lu_factor(a: Array, /) -> tuple[Array, Array]:
    if _many_and_small(a):
        return _eliminate(a)
    if a.ndim == 2:
        lu, pivots, _ = _routine("getrf", a)(a)
        return lu, pivots
    lu, pivots = map(np.stack, zip(*map(lu_factor, a)))
    return lu, pivots


def lu_solve(lu: Array, pivots: Array, b: Array, /, *, adjoint: bool = False) -> Array:
    if not _many_and_small(lu):
        getrs = _routine("getrs", lu, b)
        # SciPy shifts the pivots in place while it works, so threads must not share them.
        return _each(lambda *one: getrs(*one, trans=2 * adjoint)[0], lu, pivots.copy(), b)
    rows = range(lu.shape[-1])
    if adjoint:
        lu = lu.conj().mT
        x = _substitute(lu, _substitute(lu, b, upper=False), upper=True, unit=True)
        for k in reversed(rows):
            _swap_rows(x, k, pivots[..., k])
        return x
    x = b.copy()
    for k in rows:
        _swap_rows(x, k, pivots[..., k])
    return _substitute(lu, _substitute(lu, x, upper=False, unit=True), upper=True)


def solve_triangular(a: Array, b: Array, /, *, upper: bool) -> Array:
    if _many_and_small(a):
        return _substitute(a, b, upper=upper)
    trsm = _routine("trsm", a, b, library="blas")
    return _each(lambda *one: trsm(1, *one, lower=not upper), a, b)
