"""A solution from LU factors, checked against each equation on that equation's own scale.

Pivoting bounds the error only beside the largest row, and only if the factors have not grown. So
`[[1, 1e20], [1, 1]] x = [1e20, 2]` gets `x = [0, 1]`, until its residual is solved for as well.
"""

import functools

import numpy as np

import interop
from interop import Array

from .._speed import can_branch
from ._arguments import unless_failed
from ._kernels import LU, lu_solve
from ._matrices import adjoint, epsilon, largest

_STEPS = 2
_UNSTABLE = (
    "elimination is unstable for this matrix, and its solution does not satisfy the equations. "
    "Divide each row by its largest entry, or use lstsq."
)


@np.errstate(all="ignore")
def refined_solve(a: Array, b: Array, lu: LU, *, transposed: bool = False) -> Array:
    """`A^-1 b`, or `A^-H b`. Failure is an error; compiled or mapped, it is NaN."""
    x = lu_solve(lu, b, adjoint=transposed)
    a, b, rough, (packed, pivots) = interop.stop_gradient((a, b, x, lu))
    a = adjoint(a) if transposed else a
    xp = interop.namespace(x)
    wrong = _is_off(a, b, rough, xp.abs(rough), 0.75)
    if interop.concrete(xp.any(wrong)) is False:
        return x
    refine = functools.partial(_refined, pivots=pivots, transposed=transposed)
    if can_branch(a):
        better = interop.with_fallback(rough, ~wrong, refine, a, b, rough, packed)
    else:
        better = refine(a, b, rough, packed)
    # After `opt_out`, the engine differentiates x.
    return xp.where(wrong[..., None, None], better + (x - rough), x)


def _refined(
    a: Array, b: Array, x: Array, packed: Array, *, pivots: Array, transposed: bool
) -> Array:
    xp = interop.namespace(x)
    for _ in range(_STEPS):
        x = x + lu_solve(LU(packed, pivots), b - a @ x, adjoint=transposed)
    # Noise in an unknown that should be 0 is no failure, so each counts as the largest.
    sizes = xp.broadcast_to(largest(x, axis=-2), x.shape)
    return unless_failed(x, _is_off(a, b, x, sizes, 0.5), _UNSTABLE)


def _is_off(a: Array, b: Array, x: Array, sizes: Array, share: float) -> Array:
    """For each matrix, whether an equation holds to less than this `share` of its terms' digits."""
    xp = interop.namespace(a, b, x)
    # A solution that underflows is as good as one can be.
    errors = epsilon(x) ** share * sizes + float(xp.finfo(x.dtype).smallest_normal)
    return xp.any(xp.abs(b - a @ x) > xp.abs(a) @ errors, axis=(-2, -1))
