"""The exponential, trigonometric and hyperbolic integrals."""

from typing import Any

import numpy as np
from scipy import special as sp

from interop.rules.special._define import FLAT, INF, closed_form, integer, several
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.formulas import NEAR, TERMS, Formulas, When, taylor

exp1 = closed_form(
    sp.exp1, "z", dz=lambda z: -np.exp(-z) / z, dz_dz=lambda z, dz: -dz * (1 + 1 / z)
)
expi = closed_form(
    sp.expi,
    "x",
    ends={0: (INF, -INF), INF: (INF, INF)},
    dx=lambda x: np.exp(x) / x,
    dx_dx=lambda x, dx: dx * (1 - 1 / x),
)


def _expn(n: Vector, x: Vector) -> Any:
    """With the orders -1 and -2, which SciPy lacks."""
    result = sp.expn(np.maximum(n, 0).astype(int), x)
    if (n < 0).any():
        result *= np.select([n == -1, n == -2], [1 + 1 / x, 1 + 2 / x * (1 + 1 / x)], 1)
    return result


expn = closed_form(
    sp.expn,
    "n x",
    integer("n"),
    dx=lambda n, x: -_expn(np.trunc(n) - 1, x),
    dx_dx=lambda n, x: _expn(np.trunc(n) - 2, x),
)

_SINHC = (1 - TERMS % 2) / sp.gamma(TERMS + 2)
_SINC = _SINHC * (-1) ** (TERMS // 2)


def _over_x(numerator: np.ufunc, slope: Any, series: Vector | None = None) -> Formulas:
    """The integral of numerator(x) / x. With a `series`, that has no pole at 0."""
    first, second = lambda x: numerator(x) / x, lambda x, dx: (slope(x) - dx) / x
    if series is None:
        return Formulas("x", dx=first, dx_dx=second)
    near_zero = When(lambda x: abs(x) < NEAR, lambda x: taylor(series, x, 1), second)
    return Formulas("x", dx=When(lambda x: x == 0, 1, first), dx_dx=near_zero)


sici = several(
    sp.sici,
    "x",
    (_over_x(np.sin, np.cos, _SINC), FLAT),
    (_over_x(np.cos, lambda x: -np.sin(x)), {**FLAT, 0: (INF, -INF)}),
)
shichi = several(
    sp.shichi,
    "x",
    (_over_x(np.sinh, np.cosh, _SINHC), {-INF: (INF, -INF), INF: (INF, INF)}),
    (_over_x(np.cosh, np.sinh), {-INF: (-INF, INF), 0: (INF, -INF), INF: (INF, INF)}),
)
