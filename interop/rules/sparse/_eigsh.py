"""A few eigenvalues and eigenvectors of a sparse Hermitian matrix."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Spec, ZeroTangent

from ..linalg import _resolvent, _ties
from ..linalg._arguments import LinAlgError, integer, require_choice
from ..linalg._matrices import column_dots, dense, present
from ..linalg._resolvent import Blocks
from . import _csr
from ._csr import CSR
from ._deflated import Resolvent
from ._lanczos import WHICH, Operator, Options
from ._matmul import data_tangent, matmul, sampled

Solved = tuple[Array, Array, Callable[[Array], Array]]


def _pairs_spec(
    A: CSR, k: int, *, which: str, ncv: Any, return_eigenvectors: bool, **_: Any
) -> Any:
    _csr.require_layout("eigsh", A, square=True)
    require_choice("eigsh", "which", which, WHICH)
    if not 0 < integer("eigsh", "k", k) <= A.shape[0]:
        raise LinAlgError(f"eigsh: argument 'k' is {k}. Pass a number from 1 to {A.shape[0]}.")
    if ncv is not None and not k + 1 < integer("eigsh", "ncv", ncv):
        raise LinAlgError(f"eigsh: argument 'ncv' is {ncv}. Pass more than k + 1, or None.")
    dtype = _csr.result_dtype(A.data)
    pairs = Spec((k,), np.finfo(dtype).dtype), Spec((A.shape[0], k), dtype)
    return pairs if return_eigenvectors else pairs[0]


@interop.primitive(host=True, out=_pairs_spec, static="k")
def eigsh(
    A: CSR,
    k: int = 6,
    *,
    sigma: float | None = None,
    which: str = "LM",
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
) -> Any:
    """`k` eigenvalues of `(A + A^H) / 2`, ascending, and their eigenvectors. Options are SciPy's.

    The largest entry of each vector is real and positive. If a returned eigenvalue is tied, even
    with one that is not returned, a derivative through the vectors is NaN.
    """
    w, v, _ = _on_host(A, k, Options(sigma, which, ncv, maxiter, tol))
    return (w, v) if return_eigenvectors else w


@eigsh.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_csr.tridiagonal(rng, 5), 2, which="LA")
    yield Example(_csr.tridiagonal(rng, 5, complex), 2, sigma=1.0).named("shifted")


def _on_host(a: CSR, k: int, options: Options) -> Solved:
    values, vectors = _pairs_spec(a, k, return_eigenvectors=True, **options._asdict())
    operator = Operator(a, options)
    w, v = operator.eigenpairs(k)
    v = v * _ties.phase_correction(v)
    return np.asarray(w, values.dtype), np.asarray(v, vectors.dtype), Resolvent(operator, w, v)


def _by_primitives(a: CSR, k: int, options: Options) -> Solved:
    w, v = eigsh(a, k, **options._asdict())
    constants = a.indices, a.indptr, a.shape, options.sigma
    return w, v, lambda r: _solve(a.data, (w[None, :],), (v,), (r,), constants)[0]


def _times(a: CSR, x: Array) -> Array:
    return (matmul(a, x) + matmul(a, x, adjoint=True)) / 2


def _outer(a: CSR, y: Array, x: Array) -> Array:
    return (sampled(a.indices, a.indptr, y, x) + sampled(a.indices, a.indptr, x, y)) / 2


def _averaging(a: CSR, w: Array, v: Array) -> Callable[[Array], Array]:
    data, w, v = interop.stop_gradient((a.data, w, v))
    reach = column_dots(abs(v), matmul(a.with_data(abs(data)), abs(v)))[0]
    return _ties.averaging(w, 16 * math.ulp(1.0) * reach)  # They are found in double precision.


def _define_rules(solved: Callable[[CSR, int, Options], Solved], *, host: bool) -> None:
    """`dw = v^H dA v` and `dv = (w - A)^+ dA v`, plus the turn that holds the phase of v."""

    @eigsh.frule(host=host, lazy=True)
    def _forward(tangents: Any, A: CSR, k: int, *, return_eigenvectors: bool, **rest: Any) -> Any:
        w, v, resolvent = solved(A, k, Options(**rest))
        moved = _times(A.with_data(dense(data_tangent(tangents[0]), A.data)), v)
        dw = _averaging(A, w, v)(_ties.value_tangent(v, moved))
        if not return_eigenvectors:
            return w, dw
        return (w, v), (dw, *_ties.hold_phase((v,), (resolvent(moved),)))

    @eigsh.rrule(host=host, lazy=True)
    def _reverse(A: CSR, k: int, *, return_eigenvectors: bool, **rest: Any) -> Any:
        w, v, resolvent = solved(A, k, Options(**rest))

        def pullback(cotangents: Any) -> Any:
            dw, dv = cotangents if return_eigenvectors else (cotangents, ZeroTangent)
            left = v * _averaging(A, w, v)(dense(dw, w))
            if present(dv):  # Unused vectors must cost no solve, and bring in no NaN from a tie.
                left = left + resolvent(*_ties.hold_phase_adjoint((v,), (dense(dv, v),)))
            return {"data": _outer(A, left, v)}, None

        return (w, v) if return_eigenvectors else w, pullback


_define_rules(_on_host, host=True)
_define_rules(_by_primitives, host=False)


def _solve_spec(data: Spec, w: Any, v: Any, r: Any, constants: Any) -> tuple[Spec]:
    return (Spec(r[0].shape, _csr.result_dtype(v[0], r[0])),)


def _matrix(data: Array, constants: Any) -> CSR:
    return CSR(data, *constants[:3])


@interop.primitive(host=True, out=_solve_spec)
def _solve(data: Array, w: Blocks, v: Blocks, r: Blocks, constants: Any) -> Blocks:
    resolvent = Resolvent(Operator(_matrix(data, constants), Options(constants[3])), w[0], v[0])
    return (np.asarray(resolvent(r[0]), _csr.result_dtype(v[0], r[0])),)


_resolvent.define_rules(
    _solve,
    apply=lambda data, x, constants: (_times(_matrix(data, constants), x[0]),),
    outer=lambda y, x, constants: _outer(_matrix(None, constants), y[0], x[0]),
    columns=_resolvent.SEPARATE,
)
