"""Derivatives of the solve that every eigenvector's derivative is made of.

For a Hermitian H with `H v = v w`, the reduced resolvent S gives the x orthogonal to v with
`x w - H x = r - v (v^H r)`, and `dv = S(dH v)`. Differentiating those conditions gives

    dx = S(dr + dH x - x dw - dv (v^H r)) - v (dv^H x),

in which no other eigenvector appears. So ties among the other eigenvalues spoil no order of
derivative, and the other eigenvectors need not be known.

An SVD is the eigenproblem of `H = [[0, A], [A^H, 0]]`, with vectors in two blocks. So each of `w`,
`v`, `r` and `x` is a tuple with an entry for each block. Either the columns of v are separate
eigenvectors, and w is a row, or together they span one subspace, and w is a square matrix.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from interop import Array, Primitive, Thunk, ZeroTangent

from ._matrices import adjoint, column_dots, conj

Blocks = tuple[Array, ...]


class Columns(NamedTuple):
    """The products `x^H y` and `x c`, and `c^H`, for one way of grouping columns."""

    inner: Callable[[Array, Array], Array]
    times: Callable[[Array, Array], Array]
    star: Callable[[Array], Array]


SEPARATE = Columns(column_dots, operator.mul, conj)
SUBSPACE = Columns(lambda x, y: adjoint(x) @ y, operator.matmul, adjoint)


def define_rules(
    resolvent: Primitive[..., Any],
    apply: Callable[[Array, Blocks, Any], Blocks],
    outer: Callable[[Blocks, Blocks, Any], Array],
    columns: Columns,
) -> None:
    """Give array rules to the primitive `resolvent(a, w, v, r, constants)`.

    `apply(a, x, constants)` is `H x`, and `outer(y, x, constants)` is its adjoint in `a`.
    """
    inner, times, star = columns

    @resolvent.frule(host=False)
    def _forward(tangents: Any, a: Array, w: Blocks, v: Blocks, r: Blocks, constants: Any) -> Any:
        da, dw, dv, dr, _ = tangents
        x = resolvent(a, w, v, r, constants)
        moved, blocks = apply(da, x, constants), range(len(x))
        source = tuple(
            dr[i] + moved[i] - times(x[i], dw[i]) - times(dv[i], inner(v[i], r[i])) for i in blocks
        )
        solved = resolvent(a, w, v, source, constants)
        return x, tuple(solved[i] - times(v[i], inner(dv[i], x[i])) for i in blocks)

    @resolvent.rrule(host=False)
    def _reverse(a: Array, w: Blocks, v: Blocks, r: Blocks, constants: Any) -> Any:
        x = resolvent(a, w, v, r, constants)
        blocks = range(len(x))

        def pullback(dx: Blocks) -> Any:
            y = resolvent(a, tuple(map(star, w)), v, dx, constants)

            def dv(i: int) -> Array:
                return -times(y[i], inner(r[i], v[i])) - times(x[i], inner(dx[i], v[i]))

            return (
                Thunk(lambda: outer(y, x, constants)),
                Thunk(lambda: tuple(-inner(x[i], y[i]) for i in blocks)),
                Thunk(lambda: tuple(map(dv, blocks))),
                y,
                ZeroTangent,
            )

        return x, pullback
