"""Roots, logarithms and powers of an upper triangular NumPy matrix, with their Frechet derivatives.

Each function returns its value and a closure for the derivative, which holds the intermediates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from interop import Array

from . import _expm
from ._frechet import Linear
from ._matrices import unit_of

Linearized = tuple[Array, Linear]

_BLOCK = 48
# Eight nodes give log(I + X) and its derivative to rounding, for a norm of X up to this.
_NEAR_IDENTITY = 0.25
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


def _routine(name: str, *arrays: Array) -> Any:
    return scipy.linalg.get_lapack_funcs(name, arrays)


def sylvester(a: Array, b: Array, c: Array) -> Array:
    """Solve `A X + X B = C` for upper triangular A and B, or real Schur forms.

    Halving turns most of the work into matrix products, which LAPACK's own routine has none of.
    It also gets round that routine's habit of perturbing sums that are small beside the norm.
    """
    m, n = c.shape
    if m == n == 1:
        return c / (a + b)
    row, column = _middle(a), _middle(b)
    if max(m, n) <= _BLOCK:
        x, scale, perturbed = _routine("trsyl", a, b, c)(a, b, c)
        if not perturbed or row == column == 0:
            return x / scale
    if row >= column:
        k = row
        lower = sylvester(a[k:, k:], b, c[k:])
        return np.vstack([sylvester(a[:k, :k], b, c[:k] - a[:k, k:] @ lower), lower])
    k = column
    left = sylvester(a, b[:k, :k], c[:, :k])
    return np.hstack([left, sylvester(a, b[k:, k:], c[:, k:] - left @ b[:k, k:])])


def _middle(t: Array) -> int:
    """Where to halve `t` without cutting a 2 by 2 block. It is 0 for a single block."""
    k = len(t) // 2
    return (k + 1) % len(t) if k and t[k, k - 1] else k


def _root(t: Array) -> Array:
    """`R R = T`, of which the corner reads `R11 R12 + R12 R22 = T12`."""
    if len(t) == 1:
        return np.sqrt(t)
    k, root = len(t) // 2, np.zeros_like(t)
    root[:k, :k], root[k:, k:] = _root(t[:k, :k]), _root(t[k:, k:])
    root[:k, k:] = sylvester(root[:k, :k], root[k:, k:], t[:k, k:])
    return root


def sqrt(t: Array) -> Linearized:
    """`R dR + dR R = E`."""
    root = _root(t)
    return root, lambda e: sylvester(root, root, e)


def log(t: Array) -> Linearized:
    """`log T = 2^s log(I + X)` after s roots, and `log(I + X) = X times the integral of
    (I + u X)^-1` over [0, 1], whose derivative is the integral of `(I + u X)^-1 E (I + u X)^-1`.
    """
    eye, eigenvalues = np.eye(len(t)), np.diagonal(t)
    unit = 2.0 ** np.round(np.mean(np.log2(np.abs(eigenvalues))))
    root, steps = t / unit, []
    while _NEAR_IDENTITY < np.linalg.norm(root - eye, 1) < np.inf:
        root, step = sqrt(root)
        steps.append(step)
    x, doubling = root - eye, 2.0 ** len(steps)
    np.fill_diagonal(x, np.expm1(np.log(eigenvalues / unit) / doubling))  # The difference cancels.
    invert = _routine("trtri", x)
    inverses = [invert(eye + (node + 1) / 2 * x)[0] for node in _NODES]
    terms = list(zip(_WEIGHTS / 2, inverses))
    value = doubling * x @ sum(weight * inverse for weight, inverse in terms)
    np.fill_diagonal(value, np.log(eigenvalues))

    def derivative(e: Array) -> Array:
        for step in steps:
            e = step(2 * e)
        return sum(weight * inverse @ e @ inverse for weight, inverse in terms) / unit

    return value, derivative


def power(t: Array, exponent: float) -> Linearized:
    """`T^p = exp(p log T)`, with the scale taken out, where it would only add squarings."""
    if exponent == 0.5:
        return sqrt(t)
    unit = unit_of(np.diagonal(t)[None]).item()
    logarithm, of_logarithm = log(t / unit)
    scaled = exponent * logarithm
    known = _expm.expand(scaled)

    def derivative(e: Array) -> Array:
        direction = exponent * of_logarithm(e)
        return _expm.exponential_derivative(scaled, direction, known) * np.power(unit, exponent - 1)

    return _expm.exponential(scaled, known) * np.power(unit, exponent), derivative


def of_singular(t: Array, function: Callable[[Array], Linearized], noise: float) -> Array:
    """f(T) for an f with f(0) = 0. With the zero eigenvalues last, `f(T) T = T f(T)` gives the
    corner. A zero eigenvalue that is defective has no root, and the result is then NaN.
    """
    select = (np.diagonal(t) != 0).astype(np.int32)
    t, q, *_ = _routine("trsen", t)(select, t, np.eye(len(t), dtype=t.dtype), job="N")
    k = np.count_nonzero(select)
    value = np.zeros_like(t)
    if np.abs(t[k:, k:]).max() > noise:
        return value + np.nan
    if k:
        value[:k, :k] = function(t[:k, :k])[0]
        value[:k, k:] = scipy.linalg.solve_triangular(t[:k, :k], value[:k, :k] @ t[:k, k:])
    return q @ value @ q.conj().T
