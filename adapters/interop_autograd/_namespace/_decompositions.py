"""Matrix decompositions, each with one pushforward per factor. Pullbacks are their transposes.

Each factor is a primitive of its own, so a factor that goes unused is never pulled back: the
eigenvalues keep a finite gradient at a tie, where the eigenvectors have none.
"""

from typing import Any

import array_api_compat.numpy.linalg as _numpy
import numpy as np

from interop.adapter import formulas

from . import _define
from ._define import Array, Function, is_complex, value_of
from ._elementwise import conj, divide, imag, real, where
from ._manipulation import _diagonal, matrix_transpose, tril, triu
from ._products import matmul, vecdot


def _adjoint(a: Array) -> Array:
    return matrix_transpose(conj(a) if is_complex(a) else a)


def _eye(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=bool)


def _from_lower(a: Array) -> Array:
    """The Hermitian matrix that LAPACK sees in the lower triangle of `a`."""
    return where(_eye(a), real(a), tril(a) + _adjoint(tril(a)))


def _over_gaps(a: Array, values: Array) -> Array:
    """`a[i, j] / (values[j] - values[i])` off the diagonal, and 0 on it."""
    gaps = values[..., None, :] - values[..., :, None]
    return where(_eye(a), 0, divide(a, where(_eye(a), 1, gaps)))


def _factorization(decompose: Function, *pushforwards: Function) -> Function:
    """`decompose`, given `(t, *factors) -> tangent` for each factor."""

    def attach(a: Array, values: Any) -> Any:
        return type(values)(*[pick(a, values) for pick in picks])

    def factor(index: int) -> Function:
        def pushforward(t: Array, y: Array, a: Array, values: Any) -> Array:
            # Forward mode reaches every factor, used or not, so a tie in one must stay quiet.
            with np.errstate(divide="ignore", invalid="ignore"):
                return pushforwards[index](t, *attach(a, values))

        return _define.differentiable(lambda a, values: values[index], (pushforward, None))

    picks = [factor(index) for index in range(len(pushforwards))]
    return lambda a, /, **options: attach(a, decompose(_define.untracked(a), **options))


def _solve_transposed(g: Array, y: Array, a: Array, b: Array) -> Array:
    return _solve(matrix_transpose(a), g)


_solve: Function = _define.differentiable(
    np.linalg.solve,
    (
        lambda t, y, a, b: -_solve(a, matmul(t, y)),
        lambda g, y, a, b: -matmul(_solve_transposed(g, y, a, b), matrix_transpose(y)),
    ),
    (lambda t, y, a, b: _solve(a, t), _solve_transposed),
)


@_define.composite(_numpy.solve)
def solve(x1: Array, x2: Array, /) -> Array:
    return _solve(x1, x2[:, None])[..., 0] if x2.ndim == 1 else _solve(x1, x2)


inv = _define.differentiable(
    np.linalg.inv,
    (
        lambda t, y, a: -matmul(y, matmul(t, y)),
        lambda g, y, a: -matmul(matrix_transpose(y), matmul(g, matrix_transpose(y))),
    ),
)


def _cholesky_tangent(t: Array, lower: Array, a: Array) -> Array:
    # dA = dL L^H + L dL^H, so L^-1 dA L^-H is the triangle L^-1 dL plus its adjoint.
    both = _solve(lower, _adjoint(_solve(lower, _from_lower(t))))
    return matmul(lower, where(_eye(a), both * 0.5, tril(both)))


_cholesky = _define.differentiable(np.linalg.cholesky, (_cholesky_tangent, None))


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return _adjoint(_cholesky(x)) if upper else _cholesky(x)


def _eigenvalue_tangent(t: Array, w: Array, v: Array) -> Array:
    return real(vecdot(v, matmul(_from_lower(t), v), axis=-2))


def _eigenvector_tangent(t: Array, w: Array, v: Array) -> Array:
    return matmul(v, _over_gaps(matmul(_adjoint(v), matmul(_from_lower(t), v)), w))


eigh = _factorization(_numpy.eigh, _eigenvalue_tangent, _eigenvector_tangent)
eigvalsh = _define.composite(np.linalg.eigvalsh)(lambda x, /: eigh(x).eigenvalues)


def _general_eigenvector_tangent(t: Array, w: Array, v: Array) -> Array:
    dv = matmul(v, _over_gaps(_solve(v, matmul(t, v)), w))
    return dv - v * vecdot(v, dv, axis=-2)[..., None, :]  # The columns keep unit length.


def _complex_eig(a: Array) -> Any:
    result = np.linalg.eig(a)
    return type(result)(*[x.astype(np.result_type(x, np.complex64)) for x in result])


eig = _factorization(
    _complex_eig, lambda t, w, v: _diagonal(_solve(v, matmul(t, v))), _general_eigenvector_tangent
)


def eigvals(x: Array, /) -> Array:
    return eig(x).eigenvalues


def _singular_vector_tangent(t: Array, u: Array, s: Array, v: Array) -> Array:
    """The tangent of `u` in `a = u s v^H`. Swapping `u` and `v`, with `t^H`, gives that of `v`."""
    moved, columns = matmul(t, v), s[..., None, :]
    p = matmul(_adjoint(u), moved)
    # Divide by s_j - s_i and s_j + s_i in turn, as their product can overflow or underflow.
    sums = where(_eye(p), 1, columns + s[..., None])
    turn = _over_gaps(divide(p * columns + _adjoint(p * columns), sums), s)
    if is_complex(p):  # u and v each take half of the change of phase between them.
        turn = turn + divide(where(_eye(p), 0.5j * imag(p), 0), columns)
    du = matmul(u, turn)
    return du if u.shape[-2] == u.shape[-1] else du + divide(moved - matmul(u, p), columns)


_svd = _factorization(
    _numpy.svd,
    lambda t, u, s, vh: _singular_vector_tangent(t, u, s, _adjoint(vh)),
    lambda t, u, s, vh: real(vecdot(u, matmul(t, _adjoint(vh)), axis=-2)),
    lambda t, u, s, vh: _adjoint(_singular_vector_tangent(_adjoint(t), _adjoint(vh), s, u)),
)


@_define.composite(_numpy.svd)
def svd(x: Array, /, *, full_matrices: bool = True) -> Any:
    if full_matrices and x.shape[-2] != x.shape[-1]:
        raise formulas.undetermined_vectors("svd", "full_matrices=False")
    return _svd(x, full_matrices=False)


svdvals = _define.composite(_numpy.svdvals)(lambda x, /: _svd(x, full_matrices=False).S)


def _q_tangent(t: Array, q: Array, r: Array) -> Array:
    # With B = dA R^-1, Q^H B is the skew Q^H dQ plus the upper triangular dR R^-1, whose diagonal
    # is real. Only the leading square of a wide matrix moves Q.
    k = q.shape[-1]
    b = matrix_transpose(_solve(matrix_transpose(r[..., :k]), matrix_transpose(t[..., :k])))
    c = matmul(_adjoint(q), b)
    return b - matmul(q, where(_eye(c), real(c), triu(c) + _adjoint(tril(c))))


_qr = _factorization(
    _numpy.qr,
    _q_tangent,
    lambda t, q, r: triu(matmul(_adjoint(q), t - matmul(_q_tangent(t, q, r), r))),
)


@_define.composite(_numpy.qr)
def qr(x: Array, /, *, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"linalg.qr needs mode='reduced' or 'complete', not {mode!r}")
    if mode == "complete" and value_of(x).shape[-2] > value_of(x).shape[-1]:
        raise formulas.undetermined_vectors("qr", "mode='reduced'")
    return _qr(x)
