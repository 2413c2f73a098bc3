"""The QR factorization: tall, wide and complete."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from .._precision import widened
from . import _samples, _ties
from ._arguments import matrix, require_choice
from ._kernels import lu_factor
from ._matrices import (
    adjoint,
    dense,
    diagonal,
    epsilon,
    identity,
    imaginary,
    indices,
    is_complex,
    largest,
    on_diagonal,
    present,
    real,
)
from ._solve import solve_factored
from ._triangular import solve_triangular

_MODES = "reduced", "complete", "r"


class QRResult(NamedTuple):
    Q: Array
    R: Array


@interop.primitive
def qr(a: Array, mode: str = "reduced") -> Any:
    """`a = Q @ R`, for `mode` "reduced" or "complete"; with "r", `R` alone.

    Derivatives are NaN where the leading `min(m, n)` columns are dependent, to rounding.
    """
    a = matrix("qr", "a", a)
    require_choice("qr", "mode", mode, _MODES)
    q, r = interop.namespace(a).linalg.qr(a, mode="complete" if mode == "complete" else "reduced")
    return r if mode == "r" else QRResult(q, r)


def _in_mode(mode: str, q: Array, r: Array) -> Any:
    """From the reduced factors to those that `mode` asks for."""
    xp, (m, k) = interop.namespace(q, r), q.shape[-2:]
    if mode == "complete" and m > k:
        zeros = xp.zeros_like(q[..., k:, :])
        return QRResult(xp.concat([q, complement(q)], axis=-1), xp.concat([r, zeros], axis=-2))
    return r if mode == "r" else QRResult(q, r)


@qr.frule
def _qr_forward(tangents: Any, a: Array, mode: str) -> Any:
    factors, moves = _forward(widened(tangents[0]), a, mode)
    if mode == "complete":
        return interop.frule_via_ad(moves, functools.partial(_in_mode, mode), *factors)
    return _in_mode(mode, *factors), _in_mode(mode, *moves)


@qr.rrule(lazy=True)
def _qr_reverse(a: Array, mode: str) -> Any:
    factors, pullback = _reverse(a, mode)
    if mode == "complete":
        y, of_completion = interop.rrule_via_ad(functools.partial(_in_mode, mode), *factors)
        return y, lambda dy: (pullback(*of_completion(dy)), None)
    if mode == "r":
        return factors[1], lambda dr: (pullback(ZeroTangent, dr), None)
    return factors, lambda dy: (pullback(*dy), None)


@qr.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [2, 1], (3, 2), complex), "complete")


def _leading_square(q: Array, r: Array) -> Array:
    """`R1`, with NaN for a diagonal entry that is only rounding error."""
    xp, k = interop.namespace(r), r.shape[-2]
    square = r[..., :k]
    constant = interop.stop_gradient(square)
    rounding = _ties.tolerance(r) * largest(constant, axis=-2)
    lost = xp.abs(diagonal(constant))[..., None, :] <= rounding
    if interop.concrete(xp.any(lost)) is False:
        return square
    square = xp.where(lost & on_diagonal(k, r), xp.nan, square)
    if q.shape[-2] > k or is_complex(r):
        return square
    # The last column of a real square Q is fixed by the others, so that of R1 is not needed.
    return xp.where(indices(k, r) == k - 1, identity(k, r), square)


def _below_diagonal(c: Array) -> Array:
    """The part of `c` that decides W: the strict lower triangle and half the imaginary diagonal."""
    xp = interop.namespace(c)
    if not is_complex(c):
        return xp.tril(c, k=-1)
    return xp.where(on_diagonal(c.shape[-1], c), imaginary(c) / 2, xp.tril(c))


def _reduced(a: Array, mode: str) -> Any:
    require_choice("qr", "mode", mode, _MODES)
    return qr(a)


def _forward(da: Array, a: Array, mode: str) -> Any:
    """With `R1` and `A1` the leading square and columns, let `C = Q^H dA1 R1^-1`.

    C is the skew-Hermitian `W = Q^H dQ` plus the upper triangular `dR1 R1^-1`, whose diagonal is
    real. That splits C, and then `dQ = Q W + (I - Q Q^H) dA1 R1^-1` and `dR = Q^H dA - W R`.
    """
    q, r = _reduced(a, mode)
    k, square = r.shape[-2], _leading_square(q, r)
    x = solve_triangular(square.mT, da[..., :k].mT, upper=False).mT
    c = adjoint(q) @ x
    half = _below_diagonal(c)
    turn = half - adjoint(half)
    dq = q @ (turn - c) + x if a.shape[-2] > k else q @ turn
    return (q, r), (dq, interop.namespace(a).triu(adjoint(q) @ da - turn @ r))


def _reverse(a: Array, mode: str) -> Any:
    xp, (q, r) = interop.namespace(a), _reduced(a, mode)
    k = r.shape[-2]

    def pullback(*cotangents: Any) -> Array:
        dq, dr = dense(cotangents[0], q), xp.triu(dense(cotangents[1], r))
        along = adjoint(q) @ dq if present(cotangents[0]) else xp.zeros_like(r[..., :k])
        dturn = along - dr @ adjoint(r)
        dc = _below_diagonal(dturn - adjoint(dturn))
        tall = a.shape[-2] > k
        dx = q @ (dc - along) + dq if tall else dc  # Otherwise Q is a factor of every term.
        leading = adjoint(solve_triangular(_leading_square(q, r), adjoint(dx), upper=True))
        if a.shape[-1] > k:
            leading = xp.concat([leading, xp.zeros_like(a[..., k:])], axis=-1)
        return q @ dr + leading if tall else q @ (dr + leading)

    return QRResult(q, r), pullback


def complement(q: Array) -> Array:
    """The columns that Householder's reflections add to the reduced `q` that they produced.

    The product of n reflections differs from the identity by a matrix of rank n, which its first
    n columns determine. With `q = [Q1; Q2]` and `E = [I; 0]`, the other columns are
    `[0; I] + (q - E) (Q1 - I)^-H Q2^H`. As a formula in `q` they differentiate exactly, so a loss
    need not be indifferent to the choice of basis.
    """
    xp, (m, n) = interop.namespace(q), q.shape[-2:]
    q = q * _skipped_reflections(interop.stop_gradient(q[..., :n, :]))
    eye = identity(m, q)
    moved = q - eye[:, :n]
    top, bottom = moved[..., :n, :], moved[..., n:, :]
    lu = lu_factor(interop.stop_gradient(top))
    return xp.add(eye[:, n:], moved @ solve_factored(top, adjoint(bottom), lu, transposed=True))


def _skipped_reflections(top: Array) -> Array:
    """-1 for each column that LAPACK left alone as already reduced, and 1 for the others.

    Such a column makes `Q1 - I` singular. Every matrix nearby has it reflected, which negates that
    column of Q and changes no other. Elimination finds them, and runs only if there are any.
    """
    xp, n = interop.namespace(top), top.shape[-1]
    pivots = xp.abs(diagonal(lu_factor(top - identity(n, top)).packed))
    start = xp.where(xp.any(pivots < epsilon(top) ** 0.25), 0, n)
    signs = xp.ones_like(diagonal(top))[..., None, :]
    return interop.while_loop(_columns_remain, _eliminate, (start, top, signs))[2]


def _columns_remain(state: tuple[Array, ...]) -> Array:
    return state[0] < state[1].shape[-1]


def _eliminate(state: tuple[Array, ...]) -> tuple[Array, ...]:
    """A pivot of Q1 is 1 for a skipped column, and has no positive real part for any other."""
    k, top, signs = state
    xp = interop.namespace(top)
    here = indices(top.shape[-1], top) == k
    column = xp.sum(xp.where(here, top, 0.0), axis=-1, keepdims=True)
    row = xp.sum(xp.where(here[:, None], top, 0.0), axis=-2, keepdims=True)
    pivot = xp.sum(xp.where(here, row, 0.0), axis=-1, keepdims=True)
    sign = xp.where(real(pivot) > 0.5, -1.0, xp.ones_like(pivot))
    return k + 1, top - column * (row / (pivot - sign)), xp.where(here, sign, signs)
