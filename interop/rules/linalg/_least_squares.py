"""The pseudoinverse and least squares."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent

from . import _delegate, _samples, _singular
from ._arguments import (
    LinAlgError,
    floating,
    matrix,
    require_dense,
    require_matrix,
    require_operand,
)
from ._low_rank import truncate
from ._matrices import (
    adjoint,
    column_dots,
    dense,
    epsilon,
    from_lower,
    identity,
    largest,
    present,
    real,
    unit_of,
)
from ._singular import Factors
from ._svd import singular_values

# The pseudoinverse as the constant matrices whose product it is.
Product = tuple[Array, ...]


@interop.primitive(static="rcond")
def pinv(
    a: Array, rcond: float | None = None, hermitian: bool = False, *, rtol: float | None = None
) -> Array:
    """The pseudoinverse, with singular values up to `rcond` times the largest taken as zero.

    `rtol` is another name for `rcond`, whose default drops what is only rounding.
    With `hermitian`, only the lower triangle is read. Derivatives hold the rank constant.
    """
    a, rcond = _read(a, rcond, hermitian, rtol)
    unit, (left, right), _ = _inverted(a, _singular.decompose(a), rcond)
    return left @ right / unit


def _read(a: Array, rcond: Any, hermitian: bool, rtol: Any) -> tuple[Array, float | None]:
    a = matrix("pinv", "a", a, square=hermitian)
    if rcond is not None and rtol is not None:
        raise LinAlgError("pinv: arguments 'rcond' and 'rtol' mean the same. Pass only one.")
    return from_lower(a) if hermitian else a, rtol if rcond is None else rcond


def _composed(a: Array, rcond: Any, hermitian: bool, *, rtol: Any) -> Array:
    a, rcond = _read(a, rcond, hermitian, rtol)
    tall = a.shape[-2] > a.shape[-1]
    a = adjoint(a) if tall else a  # So that the identity below is the smaller one.
    factors = _singular.decompose(interop.stop_gradient(a))
    unit, (left, right), kept = _inverted(a, factors, rcond)
    scaled = _kept_part(a, factors, kept, rcond) / unit
    inverse = _apply_pinv(scaled, identity(a.shape[-2], a), (left @ right,), _rank(kept)) / unit
    return adjoint(inverse) if tall else inverse


_delegate.by_chain_rule(pinv, _composed)


@pinv.examples
def _pinv_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [2, 2], (3, 2), complex)).named("tied")
    yield Example(_samples.with_singular_values(rng, [3, 2, 0.3]), rtol=0.4).named("truncated")


@interop.primitive(static="rcond")
def lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The `x` of least norm that minimizes `|a @ x - b|`; the residuals, rank and singular values.

    `b` is a vector of shape `(m,)` or matrices `(..., m, k)`. The sums of squared residuals are
    empty if `m <= n`, and otherwise there is one for each column, whatever the rank. `rcond` is as
    in `pinv`.
    """
    factors = _decomposed(a, b)
    return *_fit(a, b, factors, rcond, with_rules=False), factors.s


def _decomposed(a: Array, b: Array) -> Factors:
    require_dense("lstsq", a=a, b=b)
    a, b = floating(a, b)
    require_matrix("lstsq", "a", a.shape, square=False)
    require_operand("lstsq", "b", b.shape, a.shape[-2], a.shape[:-2])
    return _singular.decompose(a)


def _values(a: Array, factors: Factors) -> Array:
    """Kept apart from the fit: if unused, they must bring no NaN from a tie to second order."""
    return singular_values(floating(a, factors.u)[0], factors)


def _fit(
    a: Array, b: Array, factors: Factors, rcond: float | None, *, with_rules: bool = True
) -> tuple[Array, Array, Array]:
    a, b = floating(a, b)
    columns = b[:, None] if b.ndim == 1 else b
    unit, product, kept = _inverted(a, factors, rcond)
    if with_rules:
        scaled = _kept_part(a, factors, kept, rcond) / unit
        x = _apply_pinv(scaled, columns, product, _rank(kept)) / unit
    else:
        x = _apply_pinv.fn(a, columns, product) / unit
    residual = columns - a @ x
    sums = real(column_dots(residual, residual))[..., 0, :]
    return (
        x[..., 0] if b.ndim == 1 else x,
        sums if a.shape[-2] > a.shape[-1] else sums[..., :0],
        _rank(kept),
    )


@lstsq.frule(lazy=True)
def _lstsq_forward(tangents: Any, a: Array, b: Array, rcond: float | None) -> Any:
    factors = _decomposed(interop.stop_gradient(a), b)
    fit, dfit = interop.frule_via_ad(tangents[:2], lambda a, b: _fit(a, b, factors, rcond), a, b)
    s, ds = interop.frule_via_ad(tangents[:1], lambda a: _values(a, factors), a)
    return (*fit, s), (*dfit, ds)


@lstsq.rrule(lazy=True)
def _lstsq_reverse(a: Array, b: Array, rcond: float | None) -> Any:
    factors = _decomposed(interop.stop_gradient(a), b)
    fit, of_fit = interop.rrule_via_ad(lambda a, b: _fit(a, b, factors, rcond), a, b)

    def pullback(cotangents: Any) -> Any:
        da, db = of_fit(tuple(cotangents[:3]))
        if present(cotangents[3]):
            _, of_values = interop.rrule_via_ad(lambda a: _values(a, factors), a)
            da = interop.accumulate(da, of_values(cotangents[3])[0])
        return da, db, None

    return (*fit, _values(a, factors)), pullback


@lstsq.examples
def _lstsq_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [2, 1], (3, 2)), _samples.normal(rng, 3))


def _inverted(a: Array, factors: Factors, rcond: float | None) -> tuple[Array, Product, Array]:
    """The unit of `a`, the pseudoinverse of `a` over it, and which singular values are kept.

    The rules square the pseudoinverse, which must not overflow; hence the unit.
    """
    (u, s, v), xp, unit = factors, interop.namespace(factors.s), unit_of(a)
    if rcond is not None and np.ndim(rcond):
        raise LinAlgError("pinv and lstsq take one 'rcond' for all the matrices. Pass a number.")
    if rcond is None:
        kept = _above_rounding(interop.stop_gradient(a), factors)
    else:
        kept = s > (epsilon(s) if rcond < 0 else float(rcond)) * largest(s)
    return unit, (v * (unit / xp.where(kept, s, xp.inf)[..., None, :]), adjoint(u)), kept


def _above_rounding(a: Array, factors: Factors) -> Array:
    """Which singular values are more than the rounding of `a` and of its decomposition.

    The second grows with the longer side, and in single precision can hide a well-conditioned fit.
    But a value that is only that rounding is not confirmed by `u^H A v`. The first is on the scale
    of the entries in that product, which is small for a column in small units.
    """
    (u, s, v), (short, long), eps = factors, sorted(a.shape[-2:]), epsilon(factors.s)
    kept = s > long * eps * largest(s)
    if eps <= math.ulp(1.0):
        return kept

    def products(u: Array, a: Array, v: Array) -> Array:
        """Along the shorter side first, where terms cancel."""
        dots = column_dots(u, a @ v) if a.shape[-1] == short else column_dots(v, adjoint(a) @ u)
        return dots[..., 0, :]

    scale = interop.namespace(s).minimum(products(abs(u), abs(a), abs(v)), largest(s))
    is_clear = (s > max(short, 64) * eps * scale) & (s > 2 * eps * largest(s))
    return kept | (is_clear & (abs(products(u, a, v) - s) < s / 2))


def _kept_part(a: Array, factors: Factors, kept: Array, rcond: float | None) -> Array:
    """The rules take the dropped part to be zero, which beyond rounding has to be made true."""
    return a if rcond is None else truncate(a, factors, kept, kept.shape[-1])


def _rank(kept: Array) -> Array:
    return interop.namespace(kept).count_nonzero(kept, axis=-1)


@interop.primitive
def _apply_pinv(a: Array, b: Array, product: Product, rank: Array = None) -> Array:
    """`x = P b` for `P = A^+`. At constant rank, with the residual `r = b - A x`,

        dx = P (db - dA x + P^H dA^H r) + (I - P A) dA^H P^H x.

    No singular vector is differentiated, so ties do no harm.
    """
    for factor in reversed(product):
        b = factor @ b
    return b


def _apply_adjoint(a: Array, b: Array, product: Product, rank: Array) -> Array:
    factors = tuple(map(adjoint, reversed(product)))
    return _apply_pinv(adjoint(a), b, factors, rank)


def _outside_the_range(x: Array, rank: Array) -> Array:
    """`x`, which lies in a complement of A's rows or columns. At full rank there is none, and what
    rounding leaves of it would be magnified by the square of the condition number."""
    if rank is None:
        return x
    return interop.namespace(x).where(rank[..., None, None] == x.shape[-2], 0, x)


@_apply_pinv.frule(lazy=True)
def _forward(tangents: Any, a: Array, b: Array, product: Product, rank: Array) -> Any:
    x, db = _apply_pinv(a, b, product, rank), dense(tangents[1], b)
    if not present(tangents[0]):
        return x, _apply_pinv(a, db, product, rank)
    da = dense(tangents[0], a)
    free = _outside_the_range(adjoint(da) @ _apply_adjoint(a, x, product, rank), rank)
    residual = _outside_the_range(b - a @ x, rank)
    source = db - da @ x + _apply_adjoint(a, adjoint(da) @ residual, product, rank) - a @ free
    return x, _apply_pinv(a, source, product, rank) + free


@_apply_pinv.rrule
def _reverse(a: Array, b: Array, product: Product, rank: Array) -> Any:
    x = _apply_pinv(a, b, product, rank)

    def pullback(dx: Array) -> Any:
        db = _apply_adjoint(a, dx, product, rank)

        def da() -> Array:
            residual = _outside_the_range(b - a @ x, rank)
            free = _outside_the_range(dx - adjoint(a) @ db, rank)
            of_residual = residual @ adjoint(_apply_pinv(a, db, product, rank))
            of_null_space = _apply_adjoint(a, x, product, rank) @ adjoint(free)
            return of_residual + of_null_space - db @ adjoint(x)

        return Thunk(da), db, ZeroTangent, ZeroTangent

    return x, pullback
