"""The determinant, which is a polynomial and so smooth at singular matrices, and its logarithm."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _delegate, _frechet, _samples
from ._arguments import matrix
from ._kernels import LU, lu_factor, lu_solve
from ._matrices import (
    adjoint,
    conj,
    dense,
    diagonal,
    epsilon,
    identity,
    imaginary,
    indices,
    is_complex,
    largest,
    on_diagonal,
    real,
    unit_of,
)
from ._solve import inverse_or_nan


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


@interop.primitive
def det(a: Array) -> Array:
    """The determinant. Its first and second derivatives are right at singular matrices too."""
    a = matrix("det", "a", a, square=True)
    return interop.namespace(a).linalg.det(a)


@det.examples
def _det_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.normal(rng, 3, 3, dtype=complex))
    yield Example(np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 2]])).named("singular")


@interop.primitive
def slogdet(a: Array) -> SlogdetResult:
    """The sign, or phase, of the determinant and the logarithm of its magnitude.

    At a singular matrix they are 0 and -inf, and their derivatives are NaN.
    """
    a = matrix("slogdet", "a", a, square=True)
    return SlogdetResult(*interop.namespace(a).linalg.slogdet(a))


@slogdet.examples
def _slogdet_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [3, 2, 1], dtype=complex))


def _sign_and_log(lu: LU) -> tuple[Array, Array]:
    xp, pivots = interop.namespace(lu.packed), diagonal(lu.packed)
    sizes = xp.abs(pivots)
    swapped = xp.where(lu.pivots == indices(pivots.shape[-1], pivots), pivots, -pivots)
    with np.errstate(divide="ignore"):
        log = xp.sum(xp.log(sizes), axis=-1)
    return xp.prod(swapped / xp.where(sizes == 0, 1.0, sizes), axis=-1), log


def _trace_of_product(x: Array, y: Array) -> Array:
    return interop.namespace(x, y).sum(x.mT * y, axis=(-2, -1))


@interop.primitive
def _slogdet(a: Array, lu: LU) -> SlogdetResult:
    """`d log det A = tr(A^-1 dA)`. The real part moves the magnitude, the rest turns the phase."""
    return SlogdetResult(*_sign_and_log(lu))


@_slogdet.frule(lazy=True)
def _slogdet_forward(tangents: Any, a: Array, lu: LU) -> Any:
    sign, log = _slogdet(a, lu)
    change = _trace_of_product(inverse_or_nan(a, lu), dense(tangents[0], a))
    return SlogdetResult(sign, log), SlogdetResult(sign * imaginary(change), real(change))


@_slogdet.rrule
def _slogdet_reverse(a: Array, lu: LU) -> Any:
    sign, log = _slogdet(a, lu)

    def pullback(cotangents: tuple[Array, Array]) -> Any:
        dsign, weight = cotangents
        if is_complex(a):
            weight = weight + imaginary(conj(sign) * dsign)
        return weight[..., None, None] * adjoint(inverse_or_nan(a, lu)), ZeroTangent

    return SlogdetResult(sign, log), pullback


@interop.primitive
def _det(a: Array, lu: LU) -> Array:
    """`d det A = tr(adj(A) dA)`."""
    sign, log = _sign_and_log(lu)
    return sign * interop.namespace(a).exp(log)


@_det.frule(lazy=True)
def _det_forward(tangents: Any, a: Array, lu: LU) -> Any:
    return _det(a, lu), _trace_of_product(_adjugate(a, lu), dense(tangents[0], a))


@_det.rrule
def _det_reverse(a: Array, lu: LU) -> Any:
    return _det(a, lu), lambda dy: (dy[..., None, None] * adjoint(_adjugate(a, lu)), ZeroTangent)


def _factored(function: str, a: Array) -> tuple[Array, LU]:
    a = matrix(function, "a", a, square=True)
    return a, lu_factor(interop.stop_gradient(a))


_delegate.to_factored(det, lambda a: _factored("det", a), _det_forward, _det_reverse)
_delegate.to_factored(
    slogdet, lambda a: _factored("slogdet", a), _slogdet_forward, _slogdet_reverse
)


@interop.primitive
def _adjugate(a: Array, lu: LU) -> Array:
    """`det(A) A^-1`, where both come from one LU.

    Their errors then cancel however small the pivots are. Only a pivot of exactly zero, an
    overflow, or factors that have grown far beyond the matrix, need the SVD.
    """
    xp = interop.namespace(a)
    sign, log = (x[..., None, None] for x in _sign_and_log(lu))
    with np.errstate(all="ignore"):
        root = xp.exp(log / 2)  # The determinant itself may be out of range.
        adjugate = lu_solve(lu, identity(a.shape[-1], a) * (sign * root)) * root
        finite = xp.isfinite(xp.sum(adjugate, axis=(-2, -1), keepdims=True))
    growth = largest(xp.triu(lu.packed), axis=(-2, -1)) * epsilon(a) ** (1 / 3)
    good = finite & (growth <= largest(a, axis=(-2, -1)))
    return interop.with_fallback(adjugate, good, _redone_by_svd, a, adjugate, ~good)


def _redone_by_svd(a: Array, adjugate: Array, failed: Array) -> Array:
    """`adj(U S V^H) = det(U V^H) V adj(S) U^H`."""
    xp = interop.namespace(a)
    usable = failed & xp.isfinite(largest(a, axis=(-2, -1)))
    a = xp.where(usable, a, 0.0)
    units, log = _units(a)
    phase, u, s, v = _svd_with_phase(a / units)
    zeros, logs = (xp.sum(x, axis=-1, keepdims=True) - x for x in _zeros_and_logs(s[..., None, :]))
    redone = phase * (v * _product(zeros, logs + log)) @ adjoint(u)
    return xp.where(usable, redone / units.mT, adjugate)


def _units(a: Array) -> tuple[Array, Array]:
    """A power of two for each row times one for each column, and the logarithm of their product.

    The SVD loses the small rows and columns of a matrix that is not divided by them.
    """
    xp = interop.namespace(a)

    def exponents(sizes: Array) -> Array:
        powers = xp.floor(xp.log2(xp.where((sizes > 0) & xp.isfinite(sizes), sizes / unit, 1.0)))
        mean = xp.sum(powers, axis=(-2, -1), keepdims=True) / max(a.shape[-1], 1)
        return powers - xp.round(mean)

    unit = unit_of(a)
    rows = exponents(largest(a, axis=-1))
    columns = exponents(largest(a / 2.0**rows, axis=-2))
    total = xp.sum(rows + columns.mT, axis=(-2, -1), keepdims=True)
    return 2.0 ** (rows + columns), total * math.log(2)


def _svd_with_phase(a: Array) -> tuple[Array, Array, Array, Array]:
    u, s, vh = interop.namespace(a).linalg.svd(a)
    return _sign_and_log(lu_factor(u @ vh))[0][..., None, None], u, s, adjoint(vh)


def _zeros_and_logs(s: Array) -> tuple[Array, Array]:
    """Factors in a form that adds, so that one can be taken out of a product even if it is 0."""
    xp = interop.namespace(s)
    return xp.where(s == 0, xp.ones_like(s), 0.0), xp.log(xp.where(s == 0, 1.0, s))


def _product(zeros: Array, logs: Array) -> Array:
    xp = interop.namespace(logs)
    return xp.exp(xp.where(zeros == 0, logs, -xp.inf))


@np.errstate(all="ignore")
def _adjugate_derivative(a: Array, e: Array) -> Array:
    """`e` may or may not be in the units of `a`. Each entry takes the way that rounds less."""
    xp, (units, log) = interop.namespace(a, e), _units(interop.stop_gradient(a))
    plain, error = _by_singular_values(a, e, 0.0)
    scaled, scaled_error = _by_singular_values(a / units, e / units, log)
    return xp.where(scaled_error / units.mT < error, scaled / units.mT, plain)


def _by_singular_values(a: Array, e: Array, log: Array) -> tuple[Array, Array]:
    """`exp(log)` times the adjugate's derivative, and the size of the terms that make it.

    At a diagonal S it is `diag(P diag(E)) - P * E`, with P[i, j] the product of the other s.

    The formula in `A^-1` would subtract terms that grow as A nears a singular matrix.
    """
    xp = interop.namespace(a, e)
    phase, u, s, v = _svd_with_phase(interop.stop_gradient(a))
    zeros, logs = (
        xp.sum(x, axis=-1)[..., None, None] - x[..., :, None] - x[..., None, :]
        for x in _zeros_and_logs(s)
    )
    same = on_diagonal(s.shape[-1], s)
    others = _frechet.higher_derivative(
        _product(xp.where(same, 1.0, zeros), logs + log),
        a,
        why="det has derivatives up to second order",
    )
    rotated = adjoint(u) @ e @ v
    sums = xp.sum(others * diagonal(rotated)[..., None, :], axis=-1, keepdims=True)
    size = math.prod(largest(x, axis=(-2, -1)) for x in interop.stop_gradient((others, e)))
    return phase * v @ xp.where(same, sums, -others * rotated) @ adjoint(u), size


@_adjugate.frule(lazy=True)
def _adjugate_forward(tangents: Any, a: Array, lu: LU) -> Any:
    return _adjugate(a, lu), _adjugate_derivative(a, dense(tangents[0], a))


@_adjugate.rrule
def _adjugate_reverse(a: Array, lu: LU) -> Any:
    def pullback(dy: Array) -> Any:
        return _frechet.pull_back(lambda e: _adjugate_derivative(a, e), dy), ZeroTangent

    return _adjugate(a, lu), pullback
