"""Distributions that are the gamma or the beta distribution in other variables."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special as sp

from interop.rules.special import _distributions
from interop.rules.special._define import INF, Function, define, integer, second_order
from interop.rules.special._derivatives import Limit
from interop.rules.special._kernels import beta, dual, gamma
from interop.rules.special._kernels.arrays import Kernel, Vector, Wrt
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import either, identity, lift, product

# The kernels of P and I ask only whether the value is NaN, so that of a complement will do.
_p = lift(_distributions.gammainc, gamma.gammainc, gamma.density)
_i = lift(_distributions.betainc, beta.betainc, beta.density)
_p_inverse = lift(_distributions.gammaincinv, gamma.gammaincinv, gamma.gammaincinv_slope)
_i_inverse = lift(_distributions.betaincinv, beta.betaincinv, beta.betaincinv_slope)


def _same_as(
    function: np.ufunc, arguments: str, formula: Callable[..., Number], *limits: Limit, **more: Any
) -> Function:
    return define(function, arguments, identity(formula), *limits, second_order(arguments), **more)


def _q_inverse(a: Number, q: Number) -> Number:
    return _p_inverse(a, 1 - q, value=sp.gammainccinv(dual.primal(a), dual.primal(q)))


gammainccinv = _same_as(sp.gammainccinv, "a y", lambda f, a, y: _q_inverse(a, y))
chdtr = _same_as(sp.chdtr, "v x", lambda f, v, x: _p(v / 2, x / 2, value=f))
chdtrc = _same_as(sp.chdtrc, "v x", lambda f, v, x: 1 - _p(v / 2, x / 2, value=f))
chdtri = _same_as(sp.chdtri, "v p", lambda f, v, p: 2 * _q_inverse(v / 2, p))
gdtr = _same_as(sp.gdtr, "a b x", lambda f, a, b, x: _p(b, a * x, value=f))
gdtrc = _same_as(sp.gdtrc, "a b x", lambda f, a, b, x: 1 - _p(b, a * x, value=f))
gdtria = _same_as(sp.gdtria, "p b x", lambda f, p, b, x: _p_inverse(b, p) / x)
gdtrix = _same_as(sp.gdtrix, "a b p", lambda f, a, b, p: _p_inverse(b, p) / a)

_K = integer("k")
pdtr = _same_as(sp.pdtr, "k m", lambda f, k, m: 1 - _p(k // 1 + 1, m, value=f), _K)
pdtrc = _same_as(sp.pdtrc, "k m", lambda f, k, m: _p(k // 1 + 1, m, value=f), _K)
pdtri = _same_as(sp.pdtri, "k y", lambda f, k, y: _q_inverse(k // 1 + 1, y), _K)

betaincc = _same_as(sp.betaincc, "a b x", lambda f, a, b, x: 1 - _i(a, b, x, value=f))
betainccinv = _same_as(sp.betainccinv, "a b y", lambda f, a, b, y: 1 - _i_inverse(b, a, y))


def _more_than(f: Vector, k: Vector, n: Vector, p: Number) -> Number:
    return product((k >= 0) & (k < n // 1), _i(k // 1 + 1, n // 1 - k // 1, p, value=f))


def _at_most(f: Vector, k: Vector, n: Vector, p: Number) -> Number:
    return _i(n // 1, np.trunc(k) + 1, p, value=f)


_KN = integer("k n")
bdtr = _same_as(sp.bdtr, "k n p", lambda *args: 1 - _more_than(*args), _KN)
bdtrc = _same_as(sp.bdtrc, "k n p", _more_than, _KN)
bdtri = _same_as(
    sp.bdtri, "k n y", lambda f, k, n, y: 1 - _i_inverse(n // 1 - k // 1, k // 1 + 1, y), _KN
)
nbdtr = _same_as(sp.nbdtr, "k n p", _at_most, _KN)
nbdtrc = _same_as(sp.nbdtrc, "k n p", lambda *args: 1 - _at_most(*args), _KN)
nbdtri = _same_as(
    sp.nbdtri, "k n y", lambda f, k, n, y: _i_inverse(n // 1, np.trunc(k) + 1, y), _KN
)

# Beyond this the F distribution hardly moves with a parameter, and the chain rule cancels.
_MOST_FREEDOM = 1e5


def _fisher(function: np.ufunc, arguments: str, kernel: Kernel, **options: Any) -> Function:
    def guarded(y: Vector, dfn: Vector, dfd: Vector, x: Vector, *, wrt: Wrt) -> Vector:
        lost = sum((dfn, dfd)[i] > _MOST_FREEDOM for i in wrt if i < 2)
        return np.where(lost, np.nan, kernel(y, dfn, dfd, x, wrt=wrt))

    return define(function, arguments, guarded, second_order(arguments), **options)


def _quantile(f: Vector, dfn: Number, dfd: Number, p: Number) -> Number:
    """In terms of w = I⁻¹(p) or of 1 - w, whichever is the smaller and so has its digits."""
    a, b, probability = dual.primal(dfn) / 2, dual.primal(dfd) / 2, dual.primal(p)
    w = _i_inverse(dfn / 2, dfd / 2, p)
    rest = 1 - dual.primal(w)
    close = rest < 0.01
    rest[close] = sp.betainccinv(b[close], a[close], probability[close])
    # The denominator has the value `rest`, and the derivatives of -w.
    return dfd / dfn * (w / (dual.primal(w) - w + rest))


_fdtr = either(
    lambda dfn, dfd, x: dfn * x < dfd,
    identity(lambda f, n, d, x: _i(n / 2, d / 2, n * x / (n * x + d), value=f)),
    identity(lambda f, n, d, x: 1 - _i(d / 2, n / 2, d / (n * x + d), value=f)),
)
fdtr = _fisher(sp.fdtr, "dfn dfd x", _fdtr, ends={INF: (0, 0)})
fdtrc = _fisher(
    sp.fdtrc, "dfn dfd x", lambda *args, wrt: -_fdtr(*args, wrt=wrt), ends={INF: (0, 0)}
)
fdtri = _fisher(sp.fdtri, "dfn dfd p", identity(_quantile), at=[4.0, 7.0, 0.6])
