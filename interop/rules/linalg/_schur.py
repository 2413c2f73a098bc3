"""Powers and logarithms of a stack of NumPy matrices, from one decomposition.

Hermitian matrices are diagonalized, all at once. Others are made triangular, one by one. The work
is in double precision, and the precision of the input decides only what counts as rounding.
"""

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.linalg

from interop import Array

from .._callbacks import nan_for
from . import _triangular_functions as triangular
from ._matrices import adjoint, hermitian_part
from ._triangular_functions import Linearized

_DOUBLE = float(np.finfo(float).eps)


class Decomposition(Protocol):
    def linearize(self, exponent: float | None) -> Linearized:
        """`A^exponent`, or for None `log A`, and the function that gives its derivative."""


def decompose(a: Array) -> Decomposition:
    double, eps = a.astype(np.result_type(a.dtype, np.float64)), float(np.finfo(a.dtype).eps)
    if np.isfinite(a).all() and _is_hermitian(double, eps):
        return _Diagonalized(hermitian_part(double), eps)
    return _Triangularized(double, eps) if a.ndim == 2 else _Stack([decompose(x) for x in a])


def _is_hermitian(a: Array, eps: float) -> bool:
    """To rounding, as `W^H C W` is. The diagonal sets the scale, so that grading hides nothing."""
    roots = np.sqrt(np.abs(np.linalg.diagonal(a)))
    return bool(
        np.all(np.abs(a - adjoint(a)) <= 4 * eps * roots[..., :, None] * roots[..., None, :])
    )


def _noise(a: Array, q: Array, eps: float, error: Array) -> Array:
    """How far rounding of the input, and the decomposition's `error`, move each eigenvalue."""
    reach = np.sum(np.abs(q) * (np.abs(a) @ np.abs(q)), axis=-2)
    return max(eps, 16 * _DOUBLE) * reach + error


def _snapped(w: Array, noise: Array) -> Array:
    """Eigenvalues that only rounding has put off the negative axis, or past zero, moved back.

    So a semidefinite matrix has a real root, and a repeated eigenvalue stays on one branch.
    """
    w = np.where((w.real < 0) & (np.abs(w.imag) <= noise), w.real, w)
    return np.where((w.real < 0) & (np.abs(w) <= noise), 0, w)


def _undefined(like: Array) -> Linearized:
    return np.full_like(like, nan_for(like)), lambda e: e * np.nan


def _eigenvalue_errors(a: Array, w: Array, v: Array) -> Array:
    return np.sum(np.abs(v) * np.abs(a @ v - v * w[..., None, :]), axis=-2)


def _graded_eigh(a: Array) -> tuple[Array, Array]:
    """With the large rows first, the QR algorithm keeps the digits of small eigenvalues."""
    order = np.argsort(-np.abs(np.diagonal(a)))
    w, v = scipy.linalg.eigh(a[np.ix_(order, order)], driver="ev")
    return w, v[np.argsort(order)]


class _Diagonalized:
    def __init__(self, a: Array, eps: float) -> None:
        w, self.v = np.linalg.eigh(a)
        errors, allowed = _eigenvalue_errors(a, w, self.v), _noise(a, self.v, _DOUBLE**0.75, 0)
        for at in map(tuple, np.argwhere(np.any(errors > allowed, axis=-1))):
            w[at], self.v[at] = _graded_eigh(a[at])
            errors[at] = _eigenvalue_errors(a[at], w[at], self.v[at])
        noise = _noise(a, self.v, eps, errors)
        w = _snapped(w, noise)
        self.singular = np.any(np.abs(w) <= noise, axis=-1)[..., None, None]
        self.w = w.astype(a.dtype) if np.any(w < 0) else w

    @np.errstate(all="ignore")
    def linearize(self, exponent: float | None) -> Linearized:
        w, v = self.w, self.v
        values = np.log(w) if exponent is None else w**exponent
        values = np.where(np.isfinite(values) | (w != 0), values, np.nan)
        table = functools.cache(lambda: self._divided_differences(exponent))

        def derivative(e: Array) -> Array:
            return v @ (table() * (adjoint(v) @ e @ v)) @ adjoint(v)

        return (v * values[..., None, :]) @ adjoint(v), derivative

    @np.errstate(all="ignore")
    def _divided_differences(self, exponent: float | None) -> Array:
        """With b the larger of two eigenvalues and `d = log(a / b)`, the quotient for a power is
        `b^(p - 1) expm1(p d) / expm1(d)`, in which nothing cancels.
        """
        row, column = self.w[..., None, :], self.w[..., :, None]
        first = np.abs(column) >= np.abs(row)
        logs = np.log(self.w)
        d = np.where(first, 1, -1) * (logs[..., None, :] - logs[..., :, None])
        larger, equal = np.where(first, column, row), (row == column) | (d == 0)
        if exponent is None:
            table = np.where(equal, 1, d / np.expm1(d)) / larger
        else:
            ratio = np.where(equal, exponent, np.expm1(exponent * d) / np.expm1(d))
            table = ratio * larger ** (exponent - 1)
        steep = exponent is None or exponent < 1
        return np.where(self.singular & steep, np.nan, table)


class _Triangularized:
    def __init__(self, a: Array, eps: float) -> None:
        self.a, self.real, self.eps = a, not np.iscomplexobj(a), eps
        self.finite = bool(np.isfinite(a).all())
        if not self.finite:
            return
        self.t: Array
        self.q: Array
        self.t, self.q = scipy.linalg.schur(a)
        if np.diagonal(self.t, -1).any():
            unit = np.ldexp(1.0, np.frexp(np.abs(self.t).max())[1])  # It squares the entries.
            self.t, self.q = scipy.linalg.rsf2csf(self.t / unit, self.q)
            self.t *= unit
        # The factor allows for eigenvalues that are more sensitive than a Hermitian matrix's.
        noise = _noise(a, self.q, eps, 256 * np.abs(a @ self.q - self.q @ self.t).max(axis=0))
        self.w = _snapped(np.diagonal(self.t), noise)
        self.singular = bool(np.any(np.abs(self.w) <= noise))
        np.fill_diagonal(self.t, self.w)

    def _from_basis(self, x: Array) -> Array:
        x = self.q @ x @ adjoint(self.q)
        return x.real if self.real else x

    @np.errstate(all="ignore")
    def linearize(self, exponent: float | None) -> Linearized:
        if not self.finite or (self.real and np.any((self.w.real < 0) & (self.w.imag == 0))):
            return _undefined(self.a)
        function: Callable[[Array], Linearized] = triangular.log
        if exponent is not None:
            function = functools.partial(triangular.power, exponent=exponent)
        nothing, no_derivative = _undefined(self.a)
        if not self.w.all():
            if exponent is None or exponent < 0:
                return nothing, no_derivative
            noise = self.eps**0.8 * np.abs(self.t).max()
            return self._from_basis(triangular.of_singular(self.t, function, noise)), no_derivative
        value, of_triangle = function(self.t)

        @np.errstate(all="ignore")
        def derivative(e: Array) -> Array:
            return self._from_basis(of_triangle(adjoint(self.q) @ e @ self.q))

        return self._from_basis(value), no_derivative if self.singular else derivative


class _Stack:
    def __init__(self, items: list[Decomposition]) -> None:
        self.items = items

    def linearize(self, exponent: float | None) -> Linearized:
        values, derivatives = zip(*(item.linearize(exponent) for item in self.items))
        return np.stack(values), lambda e: np.stack([f(x) for f, x in zip(derivatives, e)])
