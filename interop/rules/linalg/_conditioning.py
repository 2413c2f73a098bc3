"""Whether a factorized matrix is singular to rounding, however its rows and columns are scaled."""

import numpy as np

import interop
from interop import Array

from .._speed import can_branch
from ._kernels import LU, lu_solve
from ._matrices import column_dots, diagonal, epsilon, indices, largest


@np.errstate(all="ignore")
def is_singular(a: Array, lu: LU) -> Array:
    """A flag for each matrix. Only one with a small pivot pays for the whole test."""
    xp, small = interop.namespace(a), epsilon(a) ** 0.25 * largest(a, axis=-2)[..., 0, :]
    suspect = xp.any(xp.abs(diagonal(lu.packed)) <= small, axis=-1)
    if a.shape[-1] == 0 or interop.concrete(xp.any(suspect)) is False:
        return suspect
    a, (packed, pivots) = interop.stop_gradient((a, lu))

    def confirmed(a: Array, packed: Array) -> Array:
        return suspect & _is_lost_in_rounding(a, LU(packed, pivots))

    if not can_branch(a):
        return confirmed(a, packed)
    return interop.with_fallback(suspect, ~suspect, confirmed, a, packed)


def _is_lost_in_rounding(a: Array, lu: LU) -> Array:
    """Whether rounding the entries of A could change a solution by half of its own size.

    For `z = A^-1 p` and `w = A^-H q`, a change E in A moves `q^H z` by `-w^H E z`, which for
    `|E| <= eps |A|` reaches `eps |w|^T |A| |z|`. Any p and q will do, but near a singular matrix
    only those with a part along its null vectors show it. So p is irregular and q follows z, each
    weighted so that no row or column is drowned by the scale of the others.

    Badly scaled rows mislead the pivoting, and the factors are then those of a matrix further from
    A than that. The residual shows how far this has moved `q^H z`: by `w^H (p - A z)`.
    """
    xp, sizes, rows = interop.namespace(a), abs(a), largest(a)
    columns = largest(sizes / rows, axis=-2).mT
    irregular = xp.sin(xp.astype(indices(a.shape[-1], a) + 1, sizes.dtype) ** 2)[:, None]
    # The root keeps each intermediate in range for as long as the entries are.
    root = xp.sqrt(largest(rows, axis=-2))
    p = xp.astype(rows / root * irregular, a.dtype)
    z = lu_solve(lu, p)
    size = largest(z * columns, axis=-2)
    z = z / size
    q = z * columns * columns
    w = lu_solve(lu, q * root, adjoint=True)
    reach = epsilon(a) * column_dots(xp.abs(w), sizes @ xp.abs(z) / root)
    moved = xp.abs(column_dots(w, (p / size - a @ z) / root))
    lost = reach + moved >= xp.abs(column_dots(q, z)) / 2
    return lost[..., 0, 0] | xp.any(diagonal(lu.packed) == 0, axis=-1)
