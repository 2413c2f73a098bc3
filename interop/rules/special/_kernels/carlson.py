"""Carlson's symmetric elliptic integrals (DLMF 19.18), to second order.

The derivatives of R_F and R_G are made of R_D's. Those of R_D and R_J are divided differences, and
where two arguments are too close for that they come from the duplication theorem.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Vector, Wrt, piecewise
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import (
    NEAR,
    TERMS,
    Formulas,
    either,
    identity,
    lift,
    product,
)

# Once the arguments are of one size, each duplication divides the error by 16.
_DUPLICATIONS = 14
_CLOSE = 1e-3

rc = either(
    lambda x, y: abs(np.sqrt(y) / np.sqrt(x) - 1) < NEAR / 2,
    identity(lambda f, x, y: dual.polynomial(list(1 / (2 * TERMS + 1)), 1 - y / x) / dual.sqrt(x)),
    Formulas(
        "x y",
        gap=lambda x, y: 2 * (y - x),
        dx=lambda f, x, gap: (f - 1 / np.sqrt(x)) / gap,
        dy=lambda f, x, y, gap: (np.sqrt(x) / y - f) / gap,
        dx_dx=lambda f, x, gap: (3 * f + (gap / (2 * x) - 3) / np.sqrt(x)) / gap / gap,
        dx_dy=lambda dx, dy, gap: (dy - 2 * dx) / gap,
        dy_dy=lambda x, y, dy, gap: -(np.sqrt(x) / y / y + 3 * dy) / gap,
    ),
)
_lifted_rc = lift(special.elliprc, rc)


def _by_duplication(f: Vector, *args: Number) -> Number:
    """R_J(x, y, z, p), or with three arguments R_D, which is R_J(x, y, z, z)."""
    total, weight, remaining = 0.0, 1.0, _DUPLICATIONS
    while remaining:
        plain = np.array([dual.primal(arg) for arg in args])
        remaining -= not (abs((plain - plain[-1]) / plain[-1]) > 0.5).any()  # NaN if p is infinite.
        roots = list(map(dual.sqrt, args))
        (x, y, z), p = roots[:3], roots[-1]
        shift = x * y + y * z + z * x
        if len(args) == 3:
            total = total + 3 * weight / (z * (args[-1] + shift))
        else:
            d = (p + x) * (p + y) * (p + z)
            total = total + 6 * weight * _lifted_rc(1.0, 2 * p * (args[-1] + shift) / d) / d
        args, weight = tuple((arg + shift) / 4 for arg in args), weight / 4
    mean = (args[0] + args[1] + args[2] + 2 * args[-1]) / 5
    return total + weight / (mean * dual.sqrt(mean))


def _last(args: tuple[Vector, ...], i: int) -> list[Vector]:
    """x, y and z, rotated so that argument i comes last."""
    return [args[(i + k) % 3] for k in (1, 2, 3)]


def third_kind(y: Vector, *args: Vector, wrt: Wrt) -> Vector:
    """The kernel of R_D and of R_J."""
    last = len(args) - 1
    others = range(last) if wrt == (last,) else wrt

    def by_differences(y: Vector, *args: Vector) -> Any:
        slopes = [
            (special.elliprd(*_last(args, i)) - y) / (2 * (args[i] - args[-1])) for i in others
        ]
        if wrt != (last,):
            return slopes[0]
        return -(1.5 * y + sum(map(product, args, slopes))) / args[-1]  # By homogeneity.

    apart = len(wrt) == 1 and np.all([abs(args[i] / args[-1] - 1) > _CLOSE for i in others], axis=0)
    cases = [(apart, by_differences), (True, partial(identity(_by_duplication), wrt=wrt))]
    return piecewise(cases, y, *args)


def rf(y: Vector, *args: Vector, wrt: Wrt) -> Any:
    """∂R_F/∂z = -R_D / 6."""
    rotated = _last(args, wrt[0])
    rd = special.elliprd(*rotated)
    if len(wrt) == 1:
        return rd / -6
    return third_kind(rd, *rotated, wrt=((wrt[1] - wrt[0] - 1) % 3,)) / -6


def rg(y: Vector, *args: Vector, wrt: Wrt) -> Any:
    """∂R_G/∂z = R_F / 4 + (z / 2) ∂R_F/∂z."""
    i, j = wrt[0], wrt[-1]
    if len(wrt) == 1:
        return special.elliprf(*args) / 4 + product(args[i], rf(y, *args, wrt=wrt)) / 2
    # That formula in the smaller argument, since in the larger its derivative cancels.
    in_order = abs(args[i]) <= abs(args[j])
    smaller = np.where(in_order, args[i], args[j])
    in_larger = np.where(in_order, rf(y, *args, wrt=(j,)), rf(y, *args, wrt=(i,)))
    return (3 if i == j else 1) * in_larger / 4 + product(smaller, rf(y, *args, wrt=wrt)) / 2
