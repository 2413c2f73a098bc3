"""Sparse linear systems.

One formula, `A dx = db - dA x`, is registered twice. As a host rule it keeps the factorization, so
a value and its gradient cost one. As an array rule it calls `spsolve`, and so gives higher orders.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse.linalg

import interop
from interop import Array, Example, Spec, Thunk

from .._callbacks import nan_for
from ..linalg import _samples
from ..linalg._arguments import LinAlgError
from ..linalg._matrices import dense, present
from . import _csr
from ._csr import CSR
from ._matmul import data_tangent, matmul, sampled

_SINGULAR = (
    "spsolve: argument 'A' is singular. "
    "Remove its null space, by fixing an unknown or adding a multiple of the identity."
)


def _solution_spec(A: CSR, b: Any, **options: Any) -> Spec:
    _csr.require_layout("spsolve", A, square=True)
    return _csr.result_spec("spsolve", A, "b", b, A.shape)


@interop.primitive(host=True, out=_solution_spec)
def spsolve(A: CSR, b: Array, *, adjoint: bool = False, permc_spec: str | None = None) -> Array:
    """Solve `A @ x = b`, or `A^H @ x = b`, for a dense vector `(n,)` or matrices `(..., n, k)`.

    `permc_spec` is SuperLU's ordering, as in SciPy. A singular matrix is an error.
    """
    b = np.asarray(b)
    return _Factorization(A, b, permc_spec)(b, adjoint=adjoint)


@spsolve.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_csr.tridiagonal(rng, 3), _samples.normal(rng, 3))
    yield Example(_csr.tridiagonal(rng, 3, complex), _samples.normal(rng, 3, 2))


def factorize(a: Any, singular: str, permc_spec: Any = None) -> Any:
    try:
        return scipy.sparse.linalg.splu(a.tocsc(), permc_spec=permc_spec)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        raise LinAlgError(singular) from None


class _Factorization:
    """In double precision, in which SuperLU is hardly slower, as sparse systems need the digits."""

    def __init__(self, a: CSR, b: Array, permc_spec: str | None) -> None:
        self.spec = _solution_spec(a, b)
        self.matrix = _csr.to_scipy("spsolve", a, np.result_type(self.spec.dtype, np.float64))
        self.trivial = b.size == 0 or not np.isfinite(self.matrix.data).all()
        self.lu = None if self.trivial else factorize(self.matrix, _SINGULAR, permc_spec)

    def __call__(self, b: Array, *, adjoint: bool) -> Array:
        if self.lu is None:
            return np.full(self.spec.shape, nan_for(self.spec), self.spec.dtype)
        columns = _csr.as_columns(b)
        solve = functools.partial(self.lu.solve, trans="H" if adjoint else "N")
        x = solve(columns)
        # Pivoting bounds the error only beside the largest row. Solving for the residual as well
        # bounds it in each row.
        a = self.matrix.T.conj(copy=False) if adjoint else self.matrix
        with np.errstate(all="ignore"):
            correction = solve(columns - a @ x)
        x += np.where(np.isfinite(correction), correction, 0)
        if self._is_noise(x, columns, adjoint):
            raise LinAlgError(_SINGULAR)
        return _csr.from_columns(x, self.spec)

    @np.errstate(all="ignore")
    def _is_noise(self, x: Array, b: Array, adjoint: bool) -> bool:
        """Rounding seldom leaves a pivot exactly zero. A singular matrix shows instead in an `x`
        so large that `b` is lost in the rounding of `A x`, whatever the scale of each equation.
        """
        a = self.matrix
        sizes: Any = scipy.sparse.csr_array((np.abs(a.data), a.indices, a.indptr), a.shape)
        sizes = sizes.T if adjoint else sizes
        rows = (sizes @ np.ones(len(x)))[:, None]
        rounding = np.finfo(float).eps * np.max(sizes @ np.abs(x) / rows, axis=0)
        return bool(
            np.any(np.isfinite(rounding) & (rounding > np.max(np.abs(b) / rows, axis=0) / 50))
        )


def _by_spsolve(a: CSR, b: Array, permc_spec: str | None) -> Callable[..., Array]:
    return functools.partial(spsolve, a, permc_spec=permc_spec)


def _define_rules(solver: Callable[..., Callable[..., Array]], *, host: bool) -> None:
    @spsolve.frule(host=host, lazy=True)
    def _forward(tangents: Any, A: CSR, b: Array, *, adjoint: bool, permc_spec: Any) -> Any:
        solve = solver(A, b, permc_spec)
        x, source = solve(b, adjoint=adjoint), dense(tangents[1], b)
        if present(ddata := data_tangent(tangents[0])):
            source = source - matmul(A.with_data(ddata), x, adjoint=adjoint)
        return x, solve(source, adjoint=adjoint)

    @spsolve.rrule(host=host)
    def _reverse(A: CSR, b: Array, *, adjoint: bool, permc_spec: Any) -> Any:
        solve = solver(A, b, permc_spec)
        x = solve(b, adjoint=adjoint)

        def pullback(dx: Array) -> Any:
            db = solve(dx, adjoint=not adjoint)
            left, right = (x, db) if adjoint else (db, x)
            return {"data": Thunk(lambda: -sampled(A.indices, A.indptr, left, right))}, db

        return x, pullback


_define_rules(_Factorization, host=True)
_define_rules(_by_spsolve, host=False)
