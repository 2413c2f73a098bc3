"""Triangular systems, for the rules of `cholesky` and `qr`."""

from typing import Any

import interop
from interop import Array, Thunk

from . import _kernels
from ._matrices import adjoint


@interop.primitive
def solve_triangular(a: Array, b: Array, *, upper: bool) -> Array:
    """`x = T^-1 b` for one triangle T of `a`. Then `T dx = db - dT x`."""
    return _kernels.solve_triangular(a, b, upper=upper)


def _triangle(a: Array, upper: bool) -> Array:
    xp = interop.namespace(a)
    return xp.triu(a) if upper else xp.tril(a)


@solve_triangular.frule
def _forward(tangents: tuple[Array, Array], a: Array, b: Array, *, upper: bool) -> Any:
    (da, db), x = tangents, solve_triangular(a, b, upper=upper)
    return x, solve_triangular(a, db - _triangle(da, upper) @ x, upper=upper)


@solve_triangular.rrule
def _reverse(a: Array, b: Array, *, upper: bool) -> Any:
    x = solve_triangular(a, b, upper=upper)

    def pullback(dx: Array) -> Any:
        db = solve_triangular(adjoint(a), dx, upper=not upper)
        return Thunk(lambda: -_triangle(db @ adjoint(x), upper)), db

    return x, pullback
