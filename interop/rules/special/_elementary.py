"""Elementary functions, in the forms that keep their digits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array
from interop.rules.special._define import INF, Function, closed_form, in_double, require_real
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.formulas import NEAR, TERMS, When, product, taylor

LN_2 = np.log(2)
LN_10 = np.log(10)

exp2 = closed_form(sp.exp2, "x", dx=lambda f: LN_2 * f, dx_dx=lambda dx: LN_2 * dx)
exp10 = closed_form(sp.exp10, "x", dx=lambda f: LN_10 * f, dx_dx=lambda dx: LN_10 * dx)
log1p = closed_form(sp.log1p, "x", dx=lambda x: 1 / (1 + x), dx_dx=lambda dx: -dx * dx)
cosm1 = closed_form(sp.cosm1, "x", dx=lambda x: -np.sin(x), dx_dx=lambda x: -np.cos(x))
cbrt = closed_form(sp.cbrt, "x", dx=lambda f: 1 / 3 / f / f, dx_dx=lambda x, dx: -2 / 3 * dx / x)
wrightomega = closed_form(
    sp.wrightomega,
    "z",
    ends={INF: (1, 0)},
    dz=lambda f: f / (1 + f),
    dz_dz=lambda f, dz: dz / (1 + f) / (1 + f),
)

_EXPREL = 1 / sp.gamma(TERMS + 2)
exprel = closed_form(
    sp.exprel,
    "x",
    ends={INF: (INF, INF)},
    near=lambda x: abs(x) < NEAR,
    dx=When(lambda near: near, lambda x: taylor(_EXPREL, x, 1), lambda f, x: (np.exp(x) - f) / x),
    dx_dx=When(
        lambda near: near, lambda x: taylor(_EXPREL, x, 2), lambda x, dx: (np.exp(x) - 2 * dx) / x
    ),
)


def _logistic_density(x: Vector) -> Any:
    tail = np.exp(-abs(x))
    return tail / (1 + tail) ** 2


@interop.primitive(host=True, elementwise=True)
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), as `scipy.special.softplus`."""
    require_real("softplus", x=x)
    return in_double(sp.softplus, x)


closed_form(softplus, "x", dx=lambda x: sp.expit(x), dx_dx=_logistic_density)
expit = closed_form(sp.expit, "x", dx=_logistic_density, dx_dx=lambda x, dx: -dx * np.tanh(x / 2))
log_expit = closed_form(
    sp.log_expit, "x", dx=lambda x: 1 / (1 + np.exp(x)), dx_dx=lambda x: -_logistic_density(x)
)
logit = closed_form(
    sp.logit, "p", dp=lambda p: 1 / (p * (1 - p)), dp_dp=lambda p, dp: (2 * p - 1) * dp * dp
)

xlog1py = closed_form(
    sp.xlog1py,
    "x y",
    dx=lambda y: sp.log1p(y),
    dy=lambda x, y: product(x, 1 / (1 + y)),
    dx_dx=0,
    dx_dy=lambda y: 1 / (1 + y),
    dy_dy=lambda y, dy: product(dy, -1 / (1 + y)),
)
# SciPy's entropies are infinite at a negative argument, where these roots make the derivatives NaN.
entr = closed_form(sp.entr, "x", dx=lambda x: -1 - np.log(x), dx_dx=lambda x: -(np.sqrt(x) ** -2))
_DIVERGENCE: dict[str, Any] = {
    "inside": lambda x, y: np.where((x < 0) | (y < 0), np.nan, 1),
    "log_ratio": When(
        lambda x, y: ~(abs(x - y) < 0.999 * (x + y)),
        lambda x, y: np.log(x) - np.log(y),
        lambda x, y: np.log1p((x - y) / y),
    ),
    "dx_dx": lambda x, inside: inside / x,
    "dx_dy": lambda y, inside: -inside / y,
    "dy_dy": lambda x, y, inside: inside * product(product(x, 1 / y), 1 / y),
}
rel_entr = closed_form(
    sp.rel_entr,
    "x y",
    dx=lambda log_ratio: log_ratio + 1,
    dy=lambda x, y, inside: -inside * product(x, 1 / y),
    **_DIVERGENCE,
)
kl_div = closed_form(
    sp.kl_div,
    "x y",
    dx=lambda log_ratio: log_ratio,
    dy=lambda x, y, inside: inside * np.where(x == 0, 1, (y - x) / y),
    **_DIVERGENCE,
)

huber = closed_form(
    sp.huber,
    "delta r",
    at=[0.6, 1.4],
    bound=lambda delta: np.where(delta < 0, np.nan, delta),
    outside=lambda r, bound: np.heaviside(abs(r) - bound, 0),
    ddelta=lambda r, bound: np.maximum(abs(r) - bound, 0),
    dr=lambda r, bound: np.clip(r, -bound, bound),
    ddelta_ddelta=lambda outside: -outside,
    ddelta_dr=lambda r, outside: np.sign(r) * outside,
    dr_dr=lambda outside: 1 - outside,
)
pseudo_huber = closed_form(
    sp.pseudo_huber,
    "delta r",
    h=lambda delta, r: np.where(delta < 0, np.nan, np.hypot(delta, r)),
    excess=lambda delta, r, h: r / h * (r / (h + delta)),  # 1 - delta / h
    ddelta=lambda h, excess: h * excess * excess,
    dr=lambda delta, r, h: product(delta, np.where(np.isinf(r), np.sign(r), r / h)),
    ddelta_ddelta=lambda delta, h, excess: -excess * excess * (2 + delta / h),
    ddelta_dr=lambda r, h: (r / h) ** 3,
    dr_dr=lambda delta, h: (delta / h) ** 3,
)


def _box_cox(function: np.ufunc, log: Callable[[Vector], Vector]) -> Function:
    """(exp(lmbda u) - 1) / lmbda, which is u exprel(lmbda u), for u = log(x)."""
    return closed_form(
        function,
        "x lmbda",
        u=lambda x: log(x),
        t=lambda lmbda, u: product(lmbda, u),
        dx=lambda lmbda, u: np.exp(product(lmbda - 1, u)),
        dlmbda=When(
            lambda t: abs(t) < NEAR,
            lambda u, t: u * u * taylor(_EXPREL, t, 1),
            lambda f, lmbda, u, t: (product(np.exp(t), u) - f) / lmbda,
        ),
        dx_dx=lambda lmbda, u: product(lmbda - 1, np.exp(product(lmbda - 2, u))),
        dx_dlmbda=lambda u, dx: product(dx, u),
        dlmbda_dlmbda=When(
            lambda t: abs(t) < NEAR,
            lambda u, t: u**3 * taylor(_EXPREL, t, 2),
            lambda lmbda, u, t, dlmbda: (product(np.exp(t), u * u) - 2 * dlmbda) / lmbda,
        ),
    )


_LOG1P_RATIO = (-1) ** TERMS / (TERMS + 1)


def _inverse_box_cox(function: np.ufunc) -> Function:
    """exp(u) and a constant, for u = log1p(t) / lmbda and t = lmbda y."""
    return closed_form(
        function,
        "y lmbda",
        t=lambda y, lmbda: product(lmbda, y),
        u=When(lambda t: abs(t) < 1e-20, lambda y: y, lambda lmbda, t: np.log1p(t) / lmbda),
        rate=When(
            lambda t: abs(t) < NEAR,
            lambda y, t: y * y * taylor(_LOG1P_RATIO, t, 1),
            lambda y, lmbda, t, u: (y / (1 + t) - u) / lmbda,
        ),
        bend=When(
            lambda t: abs(t) < NEAR,
            lambda y, t: y**3 * taylor(_LOG1P_RATIO, t, 2),
            lambda y, lmbda, t, rate: -((y / (1 + t)) ** 2 + 2 * rate) / lmbda,
        ),
        dy=lambda lmbda, u: np.exp(product(1 - lmbda, u)),
        dlmbda=lambda u, rate: np.exp(u) * rate,
        dy_dy=lambda lmbda, u: product(1 - lmbda, np.exp(product(1 - 2 * lmbda, u))),
        dy_dlmbda=lambda y, t, rate, dy: dy * (rate - y / (1 + t)),
        dlmbda_dlmbda=lambda u, rate, bend: np.exp(u) * (rate * rate + bend),
    )


boxcox = _box_cox(sp.boxcox, np.log)
boxcox1p = _box_cox(sp.boxcox1p, np.log1p)
inv_boxcox = _inverse_box_cox(sp.inv_boxcox)
inv_boxcox1p = _inverse_box_cox(sp.inv_boxcox1p)
