"""The polar decomposition."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent

from . import _delegate, _samples, _singular, _ties
from ._arguments import matrix, require_choice
from ._matrices import adjoint, dense, hermitian_part
from ._qr import qr
from ._singular import Factors


@interop.primitive
def polar(A: Array, side: str = "right") -> tuple[Array, Array]:
    """`(U, P)` with `A = U @ P`, or `P @ U` if `side` is "left"; P is positive semidefinite.

    U has orthonormal columns or rows. Derivatives are exact at repeated singular values. They are
    NaN if A is rank deficient, as U is then not unique.
    """
    return _polar(A, side, lambda a: _unitary.fn(a, _singular.decompose(a)))


def _polar(a: Array, side: str, of_square: Callable[[Array], Array]) -> tuple[Array, Array]:
    a = matrix("polar", "A", a)
    require_choice("polar", "side", side, ("right", "left"))
    u = _orthonormal_factor(a, of_square)
    return u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))


_delegate.by_chain_rule(polar, lambda a, side: _polar(a, side, _unitary_with_rules))


@polar.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [3, 3, 1], dtype=complex)).named("tied")


def _orthonormal_factor(a: Array, of_square: Callable[[Array], Array]) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_orthonormal_factor(adjoint(a), of_square))
    if a.shape[-2] > a.shape[-1]:
        q, r = qr(a)
        return q @ of_square(r)
    return of_square(a)


def _unitary_with_rules(a: Array) -> Array:
    xp, constant = interop.namespace(a), interop.stop_gradient(a)
    u, s, v = _singular.decompose(constant)
    # By columns, whose sizes the reduction to a triangle has kept.
    lost = s <= _ties.rounding_error(constant.mT, v)
    return _unitary(a, Factors(u, xp.where(lost, xp.nan, s), v))


@interop.primitive
def _unitary(a: Array, factors: Factors) -> Array:
    """`dU = U W` for the skew-Hermitian W with `P W + W P = U^H dA - dA^H U`."""
    return factors.u @ adjoint(factors.v)


def _derivative(a: Array, u: Array, e: Array, factors: Factors) -> Array:
    """It is its own adjoint."""
    return u @ _solve_skew(hermitian_part(adjoint(u) @ a), adjoint(u) @ e, factors)


@_unitary.frule(lazy=True)
def _forward(tangents: Any, a: Array, factors: Factors) -> Any:
    u = _unitary(a, factors)
    return u, _derivative(a, u, dense(tangents[0], a), factors)


@_unitary.rrule
def _reverse(a: Array, factors: Factors) -> Any:
    u = _unitary(a, factors)
    return u, lambda du: (_derivative(a, u, du, factors), ZeroTangent)


@interop.primitive
def _solve_skew(p: Array, c: Array, factors: Factors) -> Array:
    """The W with `P W + W P = C - C^H`. It divides by sums of singular values, never by gaps."""
    _, s, v = factors
    rotated = adjoint(v) @ c @ v
    weights = 1 / (s[..., :, None] + s[..., None, :])
    return v @ ((rotated - adjoint(rotated)) * weights) @ adjoint(v)


@_solve_skew.frule
def _solve_forward(tangents: Any, p: Array, c: Array, factors: Factors) -> Any:
    (dp, dc, _), w = tangents, _solve_skew(p, c, factors)
    return w, _solve_skew(p, dc - dp @ w, factors)


@_solve_skew.rrule
def _solve_reverse(p: Array, c: Array, factors: Factors) -> Any:
    w = _solve_skew(p, c, factors)

    def pullback(dw: Array) -> Any:
        dc = _solve_skew(p, dw, factors)
        return Thunk(lambda: dc @ w), dc, ZeroTangent

    return w, pullback
