"""The error function, the normal distribution and their relatives."""

from math import factorial
from typing import Any

import numpy as np
from scipy import special as sp

from interop.rules.special._define import FLAT, INF, closed_form, define, second_order, several
from interop.rules.special._kernels import faddeeva
from interop.rules.special._kernels.arrays import Vector, Wrt
from interop.rules.special._kernels.formulas import Formulas, When, product

ROOT_2 = np.sqrt(2)
ROOT_PI = np.sqrt(np.pi)

erf = closed_form(
    sp.erf,
    "z",
    dz=lambda z: 2 / ROOT_PI * np.exp(-z * z),
    dz_dz=lambda z, dz: product(dz, -2 * z),
)
erfc = closed_form(
    sp.erfc,
    "x",
    dx=lambda x: -2 / ROOT_PI * np.exp(-x * x),
    dx_dx=lambda x, dx: product(dx, -2 * x),
)
erfi = closed_form(
    sp.erfi, "z", dz=lambda z: 2 / ROOT_PI * np.exp(z * z), dz_dz=lambda z, dz: 2 * z * dz
)
erfinv = closed_form(
    sp.erfinv, "y", dy=lambda f: ROOT_PI / 2 * np.exp(f * f), dy_dy=lambda f, dy: 2 * f * dy * dy
)
erfcinv = closed_form(
    sp.erfcinv, "y", dy=lambda f: -ROOT_PI / 2 * np.exp(f * f), dy_dy=lambda f, dy: 2 * f * dy * dy
)
ndtr = closed_form(
    sp.ndtr,
    "x",
    dx=lambda x: np.exp(-0.5 * x * x) / (ROOT_2 * ROOT_PI),
    dx_dx=lambda x, dx: product(dx, -x),
)
ndtri = closed_form(
    sp.ndtri,
    "p",
    dp=lambda f: ROOT_2 * ROOT_PI * np.exp(0.5 * f * f),
    dp_dp=lambda f, dp: f * dp * dp,
)


def _log_ndtr_curvature(x: Vector, slope: Vector) -> Vector:
    """-slope (x + slope), or its asymptotic series in the lower tail, where that sum cancels."""
    far, w = (abs(x) > 100) & ((x.real < 0) | ((x * x).real < -100)), 1 / x / x
    return np.where(far, -1 + w * (1 - w * (6 - 50 * w)), product(slope, -x - slope))


log_ndtr = closed_form(
    sp.log_ndtr,
    "x",
    dx=lambda x: ROOT_2 / ROOT_PI / sp.erfcx(x / -ROOT_2),
    dx_dx=lambda x, dx: _log_ndtr_curvature(x, dx),
)
ndtri_exp = closed_form(
    sp.ndtri_exp,
    "y",
    at=[-1.2],
    ends={0: (INF, INF)},
    dy=lambda f: ROOT_PI / ROOT_2 * sp.erfcx(f / -ROOT_2),
    dy_dy=lambda f, dy: -_log_ndtr_curvature(f, 1 / dy) * dy * dy * dy,
)
owens_t = closed_form(
    sp.owens_t,
    "h a",
    bell=lambda h, a: np.exp(-0.5 * (h * h + product(h, a) ** 2)) / (2 * np.pi),
    dh=lambda h, a: np.exp(-0.5 * h * h) * sp.erf(a * h / ROOT_2) / (-2 * ROOT_2 * ROOT_PI),
    da=lambda a, bell: bell / (1 + a * a),
    dh_dh=lambda h, a, dh, bell: -product(dh, h) - product(bell, a),
    dh_da=lambda h, bell: product(bell, -h),
    da_da=lambda h, a, da: product(da, -a * (h * h + 2 / (1 + a * a))),
)


def _wofz(z: Vector, order: int) -> Vector:
    return faddeeva.wofz(sp.wofz(z), z, wrt=(0,) * order)


def _far_dawsn(x: Vector, order: int) -> Any:
    """dawsn(x) = √π (w(x) - w(-x)) / 4i, where its differential equation cancels."""
    if np.iscomplexobj(x):
        return ROOT_PI / 4j * (_wofz(x, order) - (-1) ** order * _wofz(-x, order))
    return ROOT_PI / 2 * _wofz(x + 0j, order).imag


dawsn = closed_form(
    sp.dawsn,
    "x",
    ends=FLAT,
    dx=When(lambda x: abs(x) > 30, lambda x: _far_dawsn(x, 1), lambda f, x: 1 - 2 * x * f),
    dx_dx=When(
        lambda x: abs(x) > 6, lambda x: _far_dawsn(x, 2), lambda f, x, dx: -2 * (f + x * dx)
    ),
)


def _voigt(y: Vector, x: Vector, sigma: Vector, gamma: Vector, *, wrt: Wrt) -> Any:
    """It is the real part of a function of x + i gamma, and solves the heat equation in sigma²."""

    def in_x(order: int) -> Any:
        z, width = x + 1j * gamma, ROOT_2 * sigma
        lorentzian = 1j / np.pi * (-1) ** order * factorial(order) * (1 / z) ** (order + 1)
        blurred = _wofz(z / width, order) * (1 / width) ** (order + 1) / ROOT_PI
        narrow = (abs(z) > 1e9 * width) & (sigma >= 0)
        return (1j ** wrt.count(2) * np.where(narrow, lorentzian, blurred)).real

    result = in_x(len(wrt) + wrt.count(1)) * sigma ** wrt.count(1)
    return np.where((sigma < 0) | (gamma < 0), np.nan, result + (in_x(2) if wrt == (1, 1) else 0))


voigt_profile = define(sp.voigt_profile, "x sigma gamma", _voigt, second_order("x sigma gamma"))


def _fresnel_phase(z: Vector) -> Any:
    """πz² / 2 but for whole turns, which would take the digits of a large z with them."""

    def square(x: Vector) -> Any:
        high = (spread := x * (2**27 + 1)) - (spread - x)  # Half the bits, so products are exact.
        terms = high * high, 2 * high * (x - high), (x - high) ** 2
        return sum(term - 4 * np.rint(term / 4) for term in terms)

    if np.iscomplexobj(z):
        return np.pi / 2 * (square(z.real) - square(z.imag) + 2j * z.real * z.imag)
    return np.pi / 2 * square(z)


_phase = When(lambda z: abs(z) > 30, _fresnel_phase, lambda z: np.pi / 2 * z * z)
_sine = Formulas("z", t=_phase, dz=lambda t: np.sin(t), dz_dz=lambda z, t: np.pi * z * np.cos(t))
_cosine = Formulas("z", t=_phase, dz=lambda t: np.cos(t), dz_dz=lambda z, t: -np.pi * z * np.sin(t))
fresnel = several(sp.fresnel, "z", (_sine, {}), (_cosine, {}))
