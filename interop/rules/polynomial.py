"""Bases of orthogonal polynomials, with derivatives of every order in closed form.

The m-th derivatives `Q[n]` of either family are multiples of Gegenbauer polynomials. So they obey
a three-term recurrence of their own, `Q[n+1] = a x Q[n] - b Q[n-1]`, from a constant `Q[m]`.
Nothing is divided by `1 - x^2`, so the end points are no special case.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device
from numpy.polynomial import Chebyshev

import interop
from interop import Array, Example, Thunk, ZeroTangent

from ._callbacks import is_inexact
from ._precision import computes_in_single
from ._solving import row, with_row
from ._speed import compiles_loops_for_a_cpu

__all__ = ["chebvander", "legvander"]

_BLOCK = 2**16
_MAX_MATRIX_DEGREE = 128
_MIN_LOOP_DEGREE = 16


class _Family(NamedTuple):
    first: Callable[[int], float]
    """`Q[m]`, from m."""
    coefficients: Callable[[int, int], tuple[float, float]]
    """`(a, b)`, from n and m."""


def _legendre(n: int, m: int) -> tuple[float, float]:
    return (2 * n + 1) / (n + 1 - m), (n + m) / (n + 1 - m)


def _chebyshev(n: int, m: int) -> tuple[float, float]:
    ratio = (n + 1) / (n + 1 - m)
    return (2 * ratio if n else 1), ratio * ((n + m - 1) / (n - 1) if n > 1 else 1)


_LEGENDRE = _Family(lambda m: math.prod(range(1, 2 * m, 2)), _legendre)
_CHEBYSHEV = _Family(lambda m: 2 ** max(m - 1, 0) * math.factorial(m), _chebyshev)


@interop.primitive(static="deg")
def legvander(x: Array, deg: int) -> Array:
    """The Legendre polynomials `P[0](x)` to `P[deg](x)` along a new last axis, as in NumPy."""
    return _vander("legvander", _LEGENDRE, x, deg)


@interop.primitive(static="deg")
def chebvander(x: Array, deg: int) -> Array:
    """The Chebyshev polynomials `T[0](x)` to `T[deg](x)` along a new last axis, as in NumPy."""
    return _vander("chebvander", _CHEBYSHEV, x, deg)


@legvander.examples
@chebvander.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([-1.0, 0.0, rng.uniform(-1, 1), 1.0]), 4).named("with the end points")
    yield Example(rng.normal(size=2) + 1j * rng.normal(size=2), 3).named("complex")


@computes_in_single
def _vander(function: str, family: _Family, x: Array, deg: int) -> Array:
    if not hasattr(deg, "__index__") or deg < 0:
        raise interop.RuleError(f"{function}: argument 'deg' is {deg!r}. Pass an integer from 0.")
    xp = interop.namespace(x)
    x = xp.asarray(x)
    if not is_inexact(x):
        x = xp.astype(x, xp.asarray(0.0).dtype)
    return _basis(x if x.ndim else x[None], family=family, deg=operator.index(deg), order=0)


def _rows(x: Array, family: _Family, deg: int, order: int) -> Iterator[Array]:
    """`Q[order](x)` to `Q[deg](x)`. Those before are zero."""
    if order > deg:
        return
    previous, current = None, interop.namespace(x).full_like(x, float(family.first(order)))
    for n in range(order, deg):
        yield current
        a, b = family.coefficients(n, order)
        following = x * current
        following *= a
        if previous is not None:
            following -= previous if b == 1 else b * previous
        previous, current = current, following
    yield current


@interop.primitive
def _basis(x: Array, *, family: _Family, deg: int, order: int) -> Array:
    """The derivatives of this order, along a new last axis. Each is contiguous in memory."""
    xp, rows = interop.namespace(x), _rows(x, family, deg, order)
    if deg - order >= _MIN_LOOP_DEGREE and _is_large_and_traced(x):
        table = _table_by_loop(x, family, deg, order)
    elif interop.engine_of(x).fuses:
        table = xp.stack([*[xp.zeros_like(x)] * min(order, deg + 1), *rows])
    else:
        # Made from x, so that under vmap it has the batch axes of x.
        table = xp.empty_like(xp.broadcast_to(xp.sum(x[:0]), (deg + 1, *x.shape)))
        table[:order] = 0
        for n, values in enumerate(rows, order):
            table[n] = values
    return xp.moveaxis(table, 0, -1)


def _is_large_and_traced(x: Array) -> bool:
    if not compiles_loops_for_a_cpu(x) or math.prod(x.shape) < _BLOCK // 2:
        return False
    return interop.concrete(interop.namespace(x).all(x == 0)) is None


def _table_by_loop(x: Array, family: _Family, deg: int, order: int) -> Array:
    """Given the rows to stack, a compiler may repeat the recurrence for each of them."""
    xp = interop.namespace(x)
    pairs = [family.coefficients(n, order) for n in range(order, deg + 1)]
    coefficients, zeros = xp.asarray(pairs, dtype=x.dtype), xp.zeros_like(x)

    def turn(state: tuple[Array, ...]) -> tuple[Array, ...]:
        n, previous, current, table = state
        a, b = row(coefficients, n - order)
        return n + 1, current, a * x * current - b * previous, with_row(table, n, current)

    table = xp.broadcast_to(zeros, (deg + 1, *x.shape))
    state = (order, zeros, zeros + float(family.first(order)), table)
    return interop.while_loop(lambda state: state[0] <= deg, turn, state)[3]


@_basis.frule
def _basis_forward(tangents: Any, x: Array, *, family: _Family, deg: int, order: int) -> Any:
    y, slopes = (_basis(x, family=family, deg=deg, order=m) for m in (order, order + 1))
    return y, slopes * tangents[0][..., None]


@_basis.rrule
def _basis_reverse(x: Array, *, family: _Family, deg: int, order: int) -> Any:
    y = _basis(x, family=family, deg=deg, order=order)
    return y, lambda dy: _series(_conj(x), dy, family=family, order=order + 1)


@interop.primitive
def _series(x: Array, weights: Array, *, family: _Family, order: int) -> Array:
    """`sum(weights * _basis(x), axis=-1)`, without forming that basis."""
    deg = weights.shape[-1] - 1
    # A compiler fuses the recurrence into one pass. Otherwise a matrix product beats its many.
    if order < deg <= _MAX_MATRIX_DEGREE and math.prod(x.shape) and not interop.engine_of(x).fuses:
        return _series_by_matrix(x, weights, _product_coefficients(family, deg, order))
    total = interop.namespace(x).zeros_like(x)
    for n, values in enumerate(_rows(x, family, deg, order), order):
        total = total + weights[..., n] * values
    return total


def _series_by_matrix(x: Array, weights: Array, coefficients: Array) -> Array:
    """The products `T[k j] T[i]`, for `i < k`, span the polynomials and have few factors.

    So two short tables serve in place of the basis, which the pullback then need not keep.
    """
    xp, (groups, k, terms) = interop.namespace(x, weights), coefficients.shape
    columns = xp.reshape(weights, (-1, terms)).mT
    matrix = xp.asarray(coefficients.reshape(-1, terms), dtype=columns.dtype, device=device(x))
    fine = _basis(xp.reshape(x, (-1,)), family=_CHEBYSHEV, deg=k, order=0).mT
    coarse = _basis(fine[k], family=_CHEBYSHEV, deg=groups - 1, order=0).mT

    def series(block: slice) -> Array:
        products = xp.reshape(matrix @ columns[:, block], (groups, k, -1)) * fine[:k, block]
        return xp.sum(xp.sum(products, axis=1) * coarse[:, block], axis=0)

    count = columns.shape[1]
    width = _BLOCK // terms if interop.engine_of(x).on_cpu else count
    sums = [series(slice(start, start + width)) for start in range(0, count, width)]
    return xp.reshape(xp.concat(sums), x.shape)


@functools.cache
def _product_coefficients(family: _Family, deg: int, order: int) -> Array:
    """At `[j, i, n]`, the coefficient of `T[k j] T[i]` in `Q[n]`."""
    terms = deg + 1 - order
    k = 2 ** (terms.bit_length() // 2)
    table = np.zeros((math.ceil(terms / k) * k, deg + 1))
    previous, current = Chebyshev([0]), Chebyshev([float(family.first(order))])
    for n in range(order, deg + 1):
        table[: len(current), n] = current.coef
        a, b = family.coefficients(n, order)
        previous, current = current, Chebyshev([0, a]) * current - b * previous
    # T[k j + i] = 2 T[k j] T[i] - T[k j - i]
    for m in range(terms - 1, k, -1):
        if m % k:
            table[m - 2 * (m % k)] -= table[m]
            table[m] *= 2
    return table.reshape(-1, k, deg + 1)


@_series.frule(lazy=True)
def _series_forward(tangents: Any, x: Array, weights: Array, *, family: _Family, order: int) -> Any:
    dx, dy = tangents
    if dy is not ZeroTangent:
        dy = _series(x, dy, family=family, order=order)
    if dx is not ZeroTangent:
        dy = interop.accumulate(dy, dx * _series(x, weights, family=family, order=order + 1))
    return _series(x, weights, family=family, order=order), dy


@_series.rrule
def _series_reverse(x: Array, weights: Array, *, family: _Family, order: int) -> Any:
    deg = weights.shape[-1] - 1

    def pullback(dy: Array) -> Any:
        return (
            Thunk(lambda: dy * _conj(_series(x, weights, family=family, order=order + 1))),
            Thunk(lambda: dy[..., None] * _basis(_conj(x), family=family, deg=deg, order=order)),
        )

    return _series(x, weights, family=family, order=order), pullback


def _conj(x: Array) -> Array:
    """The coefficients are real, so `conj(Q(x))` is `Q(conj(x))`. A real `x` is not copied."""
    xp = interop.namespace(x)
    return xp.conj(x) if xp.isdtype(x.dtype, "complex floating") else x
