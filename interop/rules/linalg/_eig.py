"""Eigenvalues and eigenvectors of a general square matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example

from . import _samples, _ties
from ._arguments import matrix
from ._frechet import Linear
from ._kernels import lu_factor
from ._matrices import (
    adjoint,
    column_dots,
    conj,
    dense,
    diagonal,
    epsilon,
    identity,
    largest,
    on_diagonal,
    present,
    real,
    unit_of,
)
from ._solve import inverse


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


@interop.primitive
def eig(a: Array) -> EigResult:
    """Eigenvalues and unit right eigenvectors, both always complex, in LAPACK's order.

    The largest entry of each vector is real. At a tie, derivatives through the vectors are NaN. At
    a defective eigenvalue, which moves like a root of the perturbation, all derivatives are.
    """
    a = matrix("eig", "a", a, square=True)
    xp = interop.namespace(a)
    w, v = _with_independent_vectors(a, *_complex_pairs(a))
    phase = _ties.phase_correction(v)
    # LAPACK has made that entry real already, and its choice of sign is kept.
    return EigResult(w, v * xp.where(real(phase) < -0.5, -phase, phase))


def _complex_pairs(a: Array) -> tuple[Array, Array]:
    unit = unit_of(a)  # Some builds of LAPACK scale an extreme matrix, and never scale back.
    w, v = interop.namespace(a).linalg.eig(a / unit)
    return w * unit[..., 0] + 0j, v + 0j


def _dependent(v: Array) -> Array:
    pivots = diagonal(lu_factor(interop.stop_gradient(v)).packed)
    return interop.namespace(v).any(abs(pivots) < epsilon(v) ** 0.25, axis=-1, keepdims=True)


def _with_independent_vectors(a: Array, w: Array, v: Array) -> tuple[Array, Array]:
    """LAPACK keeps tied vectors apart by a perturbation relative to their eigenvalue.

    At a repeated zero that fails, and it may return one vector twice although there are two. The
    shifted matrix has no such zero.
    """
    xp, sizes = interop.namespace(w), abs(interop.stop_gradient(w))
    zeros = xp.count_nonzero(sizes <= _ties.tolerance(w) * largest(sizes), axis=-1, keepdims=True)
    if interop.concrete(xp.any(zeros > 1)) is False:
        return w, v
    pending = (zeros > 1) & _dependent(v)
    return interop.with_fallback((w, v), ~pending, _shifted, a, w, v, pending)


def _shifted(a: Array, w: Array, v: Array, pending: Array) -> tuple[Array, Array]:
    xp, shift = interop.namespace(a), 2 * largest(w)
    new_w, new_v = _complex_pairs(a + shift[..., None] * identity(a.shape[-1], a))
    better = pending & ~_dependent(new_v)
    return xp.where(better, new_w - shift, w), xp.where(better[..., None], new_v, v)


@eig.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    def in_any_order(pairs: EigResult) -> Array:
        w, v = pairs
        return interop.namespace(w).sum(v * v * w * w, axis=-1)

    rotation = np.array([[1.0, -2, 0], [1, 1, 0], [0, 0, 3]]) + 0.1 * _samples.normal(rng, 3, 3)
    yield Example(rotation).reduced(in_any_order).named("a conjugate pair")


class _Sensitivity(NamedTuple):
    left: Array  # V^-1, whose rows are the left eigenvectors
    averaged: Linear
    tied: Array


def _sensitivity(a: Array, w: Array, v: Array) -> _Sensitivity:
    """Rounding moves an eigenvalue by `eps |y|^T |A| |x|`, for left and right eigenvectors y, x.

    Tied eigenvalues whose vectors are all but parallel are a Jordan block, perturbed or not.
    """
    xp = interop.namespace(a, w, v)
    with np.errstate(all="ignore"):
        left = inverse(v, lu_factor(interop.stop_gradient(v)))
        a, w, x, y = map(interop.stop_gradient, (a, w, v, left))
        moves = xp.sum(xp.abs(y).mT * (xp.abs(a) @ xp.abs(x)), axis=-2)
        reach = _ties.tolerance(w) * xp.maximum(moves, largest(w))
        apart = xp.abs(_gaps(w)) > xp.maximum(reach[..., :, None], reach[..., None, :])
        tied = ~(apart | on_diagonal(w.shape[-1], w))
        independent = largest(y)[..., 0] < epsilon(w) ** (-1 / 3)
        defective = xp.any(xp.any(tied, axis=-1) & ~independent, axis=-1)[..., None, None]
        averaging = _ties.averaging(w, 16 * epsilon(w) * moves)
    return _Sensitivity(xp.where(defective, xp.nan, left), averaging, tied)


def _gaps(w: Array) -> Array:
    return w[..., None, :] - w[..., :, None]


def _over_gaps(c: Array, w: Array, tied: Array) -> Array:
    xp, own = interop.namespace(c, w), on_diagonal(w.shape[-1], w)
    unit = unit_of(w[..., None])  # The derivative of a quotient squares the divisor.
    reciprocals = 1 / xp.where(own | tied, 1.0, _gaps(w) / unit)
    return c / unit * xp.where(own, 0.0, xp.where(tied, xp.nan, reciprocals))


# With C = V^-1 dA V: dw = diag(C), and dV = V (C / gaps), less what changes a length or a phase.
@eig.frule
def _forward(tangents: tuple[Array], a: Array) -> Any:
    a = matrix("eig", "a", a, square=True)
    w, v = eig(a)
    left, averaged, tied = _sensitivity(a, w, v)
    c = interop.namespace(a).matmul(left, tangents[0]) @ v
    moved = v @ _over_gaps(c, w, tied)
    (dv,) = _ties.hold_phase((v,), (moved - v * column_dots(v, moved),))
    return EigResult(w, v), EigResult(averaged(diagonal(c)), dv)


@eig.rrule(lazy=True)
def _reverse(a: Array) -> Any:
    a = matrix("eig", "a", a, square=True)
    w, v = eig(a)

    def pullback(cotangents: Any) -> Array:
        left, averaged, tied = _sensitivity(a, w, v)
        shares = averaged(dense(cotangents[0], w))
        if not present(cotangents[1]):  # Unused vectors must bring in no NaN from a tie.
            return adjoint(left) @ (shares[..., :, None] * adjoint(v))
        (dv,) = _ties.hold_phase_adjoint((v,), (dense(cotangents[1], v),))
        dc = _over_gaps(adjoint(v) @ (dv - v * column_dots(v, dv)), conj(w), tied)
        dc = dc + identity(w.shape[-1], w) * shares[..., None, :]
        return adjoint(left) @ dc @ adjoint(v)

    return EigResult(w, v), pullback
