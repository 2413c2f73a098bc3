"""`A X + X B = Q` and `X - A X B = Q` for NumPy matrices, from Schur forms of A and B."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

import interop
from interop import Array

from ._host import is_finite
from ._matrices import adjoint
from ._triangular_functions import sylvester

_REFINEMENTS = 4
# Rounding may move a solution by this share of its size before the equation counts as singular.
_SINGULAR = 1 / 16


class Form(NamedTuple):
    """`A = basis @ triangle @ inverse`. A real triangle has 2 by 2 blocks on its diagonal."""

    basis: Array
    triangle: Array
    inverse: Array

    def of_adjoint(self) -> "Form":
        """Reversing the basis makes the adjoint's triangle an upper one again."""
        flip = interop.namespace(self.triangle).flip
        return Form(
            flip(adjoint(self.inverse), axis=-1),
            flip(adjoint(self.triangle), axis=(-2, -1)),
            flip(adjoint(self.basis), axis=-2),
        )


def schur_form(a: Array, discrete: bool) -> Form | None:
    """Balancing comes first, so that the units of the unknowns do not matter."""
    if not is_finite(a):
        return None
    # Without the discrete equation's identity, a nilpotent matrix is balanced on its rounding.
    sizes = abs(a) + discrete * np.eye(len(a))
    _, (scale, _) = scipy.linalg.matrix_balance(sizes, permute=False, separate=True)
    balanced = a / scale[:, None] * scale
    triangle, unitary = scipy.linalg.schur(balanced, check_finite=False)
    return Form(scale[:, None] * unitary, triangle, adjoint(unitary) / scale)


def _solver(left: Form, right: Form, discrete: bool) -> Callable[[Array], Array]:
    """With `V = (A + I)^-1` and `W = (B + I)^-1`, the discrete equation is the continuous one
    `(I - 2V) X + X (I - 2W) = -2 V Q W`.
    """
    s, t, before, after = left.triangle, right.triangle, left.inverse, right.basis
    if discrete:
        v, w = (np.linalg.inv(x + np.eye(len(x))) for x in (s, t))
        s, t = (np.eye(len(x)) - 2 * x for x in (v, w))
        before, after = -2 * v @ before, after @ w
    return lambda q: left.basis @ sylvester(s, t, before @ q @ after) @ right.inverse


def _residual(a: Array, b: Array, q: Array, x: Array, discrete: bool) -> tuple[Array, Array]:
    """What each equation lacks, and the size of its terms."""
    if discrete:
        return q - x + a @ x @ b, abs(q) + abs(x) + abs(a) @ abs(x) @ abs(b)
    return q - a @ x - x @ b, abs(q) + abs(a) @ abs(x) + abs(x) @ abs(b)


def solution(
    a: Array, b: Array, left: Form, right: Form, q: Array, *, discrete: bool, eps: float
) -> Array | None:
    """X, refined until each equation holds to `eps`. None if it is singular to that precision."""
    try:
        solve = _solver(left, right, discrete)
        solve_adjoint = _solver(left.of_adjoint(), right.of_adjoint(), discrete)
    except np.linalg.LinAlgError:
        return None
    x = solve(q)
    residual, terms = _residual(a, b, q, x, discrete)
    # A residual's own rounding is no error of A's, and to correct for it can cost many digits.
    tolerance = 16 * (8 + sum(x.shape)) * eps
    for _ in range(_REFINEMENTS):
        # An equation between zeros has only rounding for terms.
        if np.all(abs(residual) <= tolerance * (terms + eps**0.5 * terms.max())):
            break
        x = x + solve(residual)
        residual, terms = _residual(a, b, q, x, discrete)
    if not abs(residual).max() <= 2 * tolerance * terms.max() < np.inf:
        return None
    size = abs(x).max()
    if size == 0:
        return x
    # An error E in the equations moves <X, X> by <L^-H X, E>. In a singular equation rounding
    # alone makes X, and so it moves it by as much.
    direction = x / size
    doubt = np.sum(abs(solve_adjoint(direction)) * ((abs(residual) + eps * terms) / size))
    return x if doubt <= _SINGULAR * np.sum(abs(direction) ** 2) else None
