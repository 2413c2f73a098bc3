"""The zeta functions of Riemann and Hurwitz, and the dilogarithm."""

from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array
from interop.rules.special._define import (
    INF,
    closed_form,
    define,
    in_double,
    require_real,
    second_order,
)
from interop.rules.special._gamma import lifted_gamma
from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Vector, Wrt
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import NEAR, TERMS, When, either, identity, taylor
from interop.rules.special._kernels.log_gamma import LARGE, POWERS, STIRLING


def _euler_maclaurin(f: Vector, x: Number, q: Number) -> Number:
    """Σ (q + k)^-x, for x above -1 and positive q."""
    *terms, last = (dual.exp(-x * dual.log(q + k)) for k in range(LARGE + 1))
    end = q + LARGE
    total, term = sum(terms) + last * (end / (x - 1) + 0.5), last * x / end
    for power, coefficient in zip(POWERS.tolist(), STIRLING / sp.gamma(POWERS)):
        total, term = (
            total + term * coefficient,
            term * ((x + power) / end) * ((x + power + 1) / end),
        )
    return total


def _reflected(f: Vector, x: Number, q: Vector) -> Number:
    factor = dual.exp(x * np.log(2 * np.pi)) * dual.sin_cos_pi(x / 2)[0] / np.pi
    return factor * lifted_gamma(1 - x) * _euler_maclaurin(f, 1 - x, q)


_by_sum = either(lambda x, q: x < -1, identity(_reflected), identity(_euler_maclaurin))


def _zeta(y: Vector, x: Vector, q: Vector, *, wrt: Wrt) -> Any:
    # No q arrives as NaN. A q that was NaN has made the value so, and with it the derivative.
    q = np.where(np.isnan(q), 1, q)
    if 0 in wrt:
        return _by_sum(y, x, q, wrt=wrt)
    return (-1) ** len(wrt) * sp.poch(x, len(wrt)) * sp.zeta(x + len(wrt), q)


@interop.primitive(host=True, elementwise=True)
def zeta(x: Array, q: Array | None = None) -> Array:
    """The zeta function of Hurwitz, or with no `q` of Riemann, as `scipy.special.zeta`."""
    require_real("zeta", x=x, q=q)
    return in_double(sp.zeta, x) if q is None else in_double(sp.zeta, x, q)


define(zeta, "x q", _zeta, second_order("x q"), at=[2.5, 1.3])
zetac = define(
    sp.zetac,
    "x",
    lambda f, x, wrt: _zeta(f, x, np.ones_like(x), wrt=wrt),
    second_order("x"),
    ends={INF: (0, 0)},
    at=[2.5],
)

_DILOGARITHM = np.append(0, 1 / TERMS[1:] ** 2)
spence = closed_form(
    sp.spence,
    "z",
    ends={0: (-INF, INF), INF: (0, 0)},
    dz=When(lambda z: z == 1, -1, lambda z: np.log(z) / (1 - z)),
    dz_dz=When(
        lambda z: abs(1 - z) < NEAR,
        lambda z: taylor(_DILOGARITHM, 1 - z, 2),
        lambda z, dz: (1 / z + dz) / (1 - z),
    ),
)
