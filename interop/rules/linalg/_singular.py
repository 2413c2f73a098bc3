"""The thin SVD, and the reduced resolvent that it gives to `svd`, `low_rank` and `pinv`."""

from typing import Any, NamedTuple

import interop
from interop import Array

from . import _ties
from ._matrices import adjoint, largest
from ._resolvent import Blocks


class Factors(NamedTuple):
    """The thin decomposition `u @ diag(s) @ v^H`."""

    u: Array
    s: Array
    v: Array

    def of_adjoint(self) -> "Factors":
        return Factors(self.v, self.s, self.u)


def decompose(a: Array) -> Factors:
    u, s, vh = interop.namespace(a).linalg.svd(a, full_matrices=False)
    return Factors(u, s, adjoint(vh))


def apply(a: Array, x: Blocks, constants: Any = None) -> Blocks:
    """`[[0, A], [A^H, 0]] x`."""
    return a @ x[1], adjoint(a) @ x[0]


def outer(y: Blocks, x: Blocks, constants: Any = None) -> Array:
    return y[0] @ adjoint(x[1]) + x[0] @ adjoint(y[1])


def solve(
    factors: Factors,
    values: Array,
    r: Blocks,
    excluded: Array,
    vanishing: Array,
    broadening: float | None = None,
) -> Blocks:
    """Apply `(values[j] - H)^-1` to column j, leaving out the `excluded` pairs of directions.

    H has the eigenvalues `s` on `[u; v]` and `-s` on `[u; -v]`. The matrix is tall or square, and
    H is zero on `[complement of u; 0]`, which is left out for the `vanishing` values.
    """
    u, s, v = factors
    norm, row, column = largest(s)[..., None], values[..., None, :], s[..., :, None]
    along_u, along_v = adjoint(u) @ r[0], adjoint(v) @ r[1]
    # Doubling the values, which are few, halves the weights.
    scales = 2 * norm, excluded, None if broadening is None else 2 * broadening
    even = _ties.reciprocal(2 * row - 2 * column, *scales) * (along_u + along_v)
    odd = _ties.reciprocal(2 * row + 2 * column, *scales) * (along_u - along_v)
    if u.shape[-2] == u.shape[-1]:
        return u @ (even + odd), v @ (even - odd)
    beyond = _ties.reciprocal(row, 0 * norm, vanishing[..., None, :], broadening)
    return u @ (even + odd - along_u * beyond) + r[0] * beyond, v @ (even - odd)
