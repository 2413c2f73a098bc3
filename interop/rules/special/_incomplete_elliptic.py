"""The elliptic integrals of Legendre and Carlson, and Jacobi's elliptic functions."""

import math
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array, Example, Thunk, unthunk
from interop.rules.special._define import (
    INF,
    closed_form,
    define,
    in_double,
    integer,
    second_order,
    spec_like,
    standing_for,
)
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import carlson, elliptic
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.formulas import Formulas, When

_SECOND = second_order("x y z p")
elliprc = define(sp.elliprc, "x y", carlson.rc, _SECOND, needs_value=True)
elliprd = define(sp.elliprd, "x y z", carlson.third_kind, _SECOND, needs_value=True)
elliprj = define(sp.elliprj, "x y z p", carlson.third_kind, _SECOND, needs_value=True)
elliprf = define(sp.elliprf, "x y z", carlson.rf, _SECOND)
elliprg = define(sp.elliprg, "x y z", carlson.rg, _SECOND)

ellipkm1 = closed_form(
    sp.ellipkm1,
    "p",
    ends={0: (-INF, INF), INF: (0, 0)},
    dp=When(
        lambda p: abs(1 - p) < 0.01,
        lambda f, p: -elliptic.ellipk(f, 1 - p, wrt=(0,)),
        lambda f, p: (f - sp.ellipe(1 - p) / p) / (2 * (1 - p)),
    ),
    dp_dp=When(
        lambda p: abs(1 - p) < 0.5,
        lambda f, p: elliptic.ellipk(f, 1 - p, wrt=(0, 0)),
        lambda f, p, dp: (f / 4 + (2 * p - 1) * dp) / p / (1 - p),
    ),
)


_COMPLETE: dict[str, Any] = {"F": (sp.ellipk, elliptic.ellipk), "E": (sp.ellipe, elliptic.ellipe)}


def _in_m(kind: str, order: int, phi: Vector, s: Vector, c: Vector, d: Vector, m: Vector) -> Any:
    """A derivative of F or E in m, given sin φ, cos φ and √(1 - m sin² φ).

    Up to π/2, F = s R_F(c², d², 1) and ∂E/∂m = s³ ∂R_F/∂z. Each half turn adds twice K or E.
    """
    turns = np.rint(phi / np.pi)
    wrt, sign = ((1,) * order, 1) if kind == "F" else ((1,) * (order - 1) + (2,), -1)
    result = sign * s * (-s * s) ** order * carlson.rf(s, c * c, d * d, np.ones_like(s), wrt=wrt)
    if (beyond := turns != 0).any():
        turns, m = turns[beyond], m[beyond]
        function, kernel = _COMPLETE[kind]
        complete = kernel(function(m), m, wrt=(0,) * order)
        result[beyond] = result[beyond] * (1 - 2 * (turns % 2)) + 2 * turns * complete
    return result


_LEGENDRE: dict[str, Any] = {
    "s": lambda phi: np.sin(phi),
    "c": lambda phi: np.cos(phi),
    "d": lambda m, s, c: np.sqrt(c * c + (1 - m) * s * s),
}
ellipkinc = closed_form(
    sp.ellipkinc,
    "phi m",
    dphi=lambda d: 1 / d,
    dm=lambda phi, s, c, d, m: _in_m("F", 1, phi, s, c, d, m),
    dphi_dphi=lambda m, s, c, d: m * s * c / d**3,
    dphi_dm=lambda s, d: s * s / (2 * d**3),
    dm_dm=lambda phi, s, c, d, m: _in_m("F", 2, phi, s, c, d, m),
    **_LEGENDRE,
)
ellipeinc = closed_form(
    sp.ellipeinc,
    "phi m",
    dphi=lambda d: d,
    dm=lambda phi, s, c, d, m: _in_m("E", 1, phi, s, c, d, m),
    dphi_dphi=lambda m, s, c, d: -m * s * c / d,
    dphi_dm=lambda s, d: -s * s / (2 * d),
    dm_dm=lambda phi, s, c, d, m: _in_m("E", 2, phi, s, c, d, m),
    **_LEGENDRE,
)


def _at_amplitude(order: int, u: Vector, m: Vector) -> Any:
    sn, cn, dn, amplitude = sp.ellipj(u, m)
    return _in_m("F", order, amplitude, sn, cn, dn, np.broadcast_to(m, sn.shape))


@interop.primitive(host=True, elementwise=True)
def ellipj_lag(u: Array, m: Array, bits: int) -> Array:
    """∂F/∂m at the amplitude of u: how much further u must go, for a larger m to get as far.

    `bits` is the precision of the formulas that it goes into.
    """
    lag = in_double(lambda u, m: _at_amplitude(1, u, m), u, m)
    return np.where(np.isinf(lag), np.nan, lag)  # It overflows before its products do.


def _lag_slope(u: Vector, m: Vector) -> Any:
    sn, _, dn, _ = sp.ellipj(u, m)
    return (sn / dn) ** 2 / 2


def _lag_in_m(f: Vector, u: Vector, m: Vector, bits: Vector, du: Vector) -> Any:
    """The second derivatives that are made of this cancel by 1 / dn², which is about 2 `du`."""
    return np.where(du < 2 ** (bits / 2), _at_amplitude(2, u, m) - f * du, np.nan)


differentiate(
    ellipj_lag,
    "u m bits",
    Formulas("u m bits", du=_lag_slope, dm=_lag_in_m),
    integer("bits"),
    Limit("u m", 1, "ellipj has derivatives up to second order, if one of them is in m"),
    redo=ellipj_lag,
)


def _ellipj(u: Array, m: Array) -> tuple[Array, ...]:
    """Beside m = 0 and m = 1 SciPy's values are expansions, which fail as u grows."""
    near, far = np.asarray(m, float), np.abs(u)
    failed = ((near < 1e-9) & (near * far > 1e-5)) | ((near >= 1 - 1e-10) & (near < 1) & (far > 6))
    dtype = spec_like(u, m, 1.0).dtype
    return tuple(np.where(failed, np.nan, y).astype(dtype)[()] for y in sp.ellipj(u, m))


def _four_outputs(u: Any, m: Any) -> tuple[interop.Spec, ...]:
    return (spec_like(u, m, 1.0),) * 4


ellipj = standing_for(sp.ellipj, _ellipj, out=_four_outputs)
ellipj.examples(lambda rng: [Example(rng.uniform(0.5, 3.0, 2), rng.uniform(0.3, 0.7, 2))])


@ellipj.partials(host=False)
def _(value: tuple[Array, ...], u: Array, m: Array) -> tuple[Any, ...]:
    xp = interop.namespace(*value)
    sn, cn, dn, _ = value
    lag = Thunk(lambda: ellipj_lag(u, m, round(-math.log2(xp.finfo(sn.dtype).eps))))
    return (
        (Thunk(lambda: cn * dn), Thunk(lambda: -cn * dn * unthunk(lag))),
        (Thunk(lambda: -sn * dn), Thunk(lambda: sn * dn * unthunk(lag))),
        (Thunk(lambda: m * -sn * cn), Thunk(lambda: sn * (m * cn * unthunk(lag) - sn / (2 * dn)))),
        (dn, Thunk(lambda: -dn * unthunk(lag))),
    )
