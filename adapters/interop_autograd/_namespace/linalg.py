"""The standard's linear algebra extension."""

# ruff: noqa: F401  (what is imported here is part of the extension)

from typing import Any

import array_api_compat.numpy.linalg as _numpy
import numpy as np

from interop import UnsupportedError as _UnsupportedError
from interop.adapter import formulas as _formulas
from interop.adapter import lapack as _lapack
from interop_autograd import _namespace as _xp
from interop_autograd._internals import make_vjp as _make_vjp

from . import _define, _elementwise, _reductions
from ._decompositions import (
    _adjoint,
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    solve,
    svd,
    svdvals,
)
from ._define import Array, Axes, Function, value_of
from ._elementwise import where
from ._manipulation import _diagonal, expand_dims, matrix_transpose, moveaxis, roll
from ._products import matmul, tensordot, vecdot

LinAlgError = np.linalg.LinAlgError
diagonal = _diagonal
matrix_rank = _define.constant(_numpy.matrix_rank)
lu_factor = _define.left_out(_lapack.lu_factor, "linalg.lu_factor")
lu_solve = _define.left_out(_lapack.lu_solve, "linalg.lu_solve")
solve_triangular = _define.left_out(_lapack.solve_triangular, "linalg.solve_triangular")

# Expanding in minors takes n**4 numbers for each order of derivative.
_LARGEST_EXPANSION = 12


def __getattr__(name: str) -> Any:
    return _define.outside_standard(_numpy, name)


def _by_gradient(fn: Function, gradient: Function) -> Function:
    """A holomorphic scalar function of a matrix, given `gradient(y, a)`."""
    return _define.differentiable(
        fn,
        (
            lambda t, y, a, *rest: _reductions.sum(t * gradient(y, a), axis=(-2, -1)),
            lambda g, y, a, *rest: expand_dims(g, (-2, -1)) * gradient(y, a),
        ),
    )


def _cofactors(determinant: Array, a: Array) -> Array:
    n, value = a.shape[-1], value_of(a)
    # The determinant is smooth at a singular matrix, but the inverse is not. Their errors cancel
    # in the product, though not in its derivatives.
    at_risk = n <= _LARGEST_EXPANSION or _define.any_tracked([a]) or not value_of(determinant).all()
    if not (at_risk and _is_nearly_singular(value)):
        return expand_dims(determinant, (-2, -1)) * matrix_transpose(inv(a))
    if n <= _LARGEST_EXPANSION:
        others = np.nonzero(~np.eye(n, dtype=bool))[1].reshape(n, n - 1)
        minors = det(a[..., others[:, None, :, None], others[None, :, None, :]])
        return where(np.add.outer(range(n), range(n)) % 2 == 0, minors, -minors)
    pullback, y = _make_vjp(lambda a: _formulas.det_in_singular_basis(_xp, a, value), a)
    return pullback(np.ones_like(value_of(y)))


def _is_nearly_singular(a: Array) -> bool:
    if a.size == 0 or not np.isfinite(a).all():
        return False
    spread = np.linalg.svdvals(a)
    return bool((spread[..., -1] <= spread[..., 0] * np.finfo(a.dtype).eps ** 0.25).any())


det: Function = _by_gradient(np.linalg.det, _cofactors)

# Carries the derivative of the complex log det(a), on a value that has already been computed.
_log_det = _by_gradient(lambda a, value: value, lambda y, a: matrix_transpose(inv(a)))


@_define.composite(_numpy.slogdet)
def slogdet(x: Array, /) -> Any:
    result = _numpy.slogdet(value_of(x))
    log_det = _log_det(x, result.logabsdet.astype(x.dtype))
    if not _define.is_complex(x):
        return type(result)(result.sign, log_det)
    turn = _elementwise.exp(1j * _elementwise.imag(log_det))
    return type(result)(result.sign * turn, _elementwise.real(log_det))


def _pinv_tangent(t: Array, y: Array, a: Array, *, rtol: Array) -> Array:
    # Golub and Pereyra's formula, for a change that keeps the rank.
    if rtol is not None:
        matrix = value_of(a)
        if np.any(np.linalg.matrix_rank(matrix, rtol=rtol) < np.linalg.matrix_rank(matrix)):
            raise _UnsupportedError(
                "linalg.pinv has no derivative here where rtol drops a singular value that is not "
                "zero: use interop.rules.linalg.pinv"
            )
    left = matmul(y, _adjoint(matmul(t, y)))
    right = matmul(_adjoint(matmul(y, t)), y)
    return left + right - matmul(matmul(left, a) + matmul(y, t), y) - matmul(y, matmul(a, right))


_pinv = _define.differentiable(_numpy.pinv, (_pinv_tangent, None))


def pinv(x: Array, /, *, rtol: Array = None) -> Array:
    return _pinv(x, rtol=_define.untracked(rtol))


@_define.composite(np.linalg.matrix_power)
def matrix_power(x: Array, n: int, /) -> Array:
    if n < 0:
        return matrix_power(inv(x), -n)
    if n <= 1:
        constant = np.linalg.matrix_power(value_of(x), n)  # This also checks the shape.
        return x if n else constant
    even = matrix_power(matmul(x, x), n // 2)
    return matmul(even, x) if n % 2 else even


@_define.composite(_numpy.trace)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return _reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


@_define.composite(_numpy.outer)
def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"linalg.outer needs two vectors, not shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@_define.composite(_numpy.cross)
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"linalg.cross needs 3-vectors, not {a.shape[-1]} and {b.shape[-1]}")
    return moveaxis(roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1), -1, axis)


@_define.composite(_formulas.norm_in_double(_numpy.vector_norm))
def vector_norm(x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Array:
    if ord == 0:
        return _reductions.sum(value_of(x) != 0, axis, value_of(x).real.dtype, keepdims=keepdims)
    return _formulas.vector_norm(_xp, x, axis, keepdims, ord)


@_define.composite(_formulas.norm_in_double(_numpy.matrix_norm))
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    return _formulas.matrix_norm(_xp, x, keepdims, ord)
