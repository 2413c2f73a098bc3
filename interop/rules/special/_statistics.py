"""Distributions that are the gamma or the beta distribution in other variables."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop.rules.special._define import INF, Function, define, integer, mended, second_order
from interop.rules.special._derivatives import Limit
from interop.rules.special._distributions import (
    betainc,
    betaincinv,
    gammainc,
    gammaincc,
    gammaincinv,
)
from interop.rules.special._kernels import beta, dual, gamma
from interop.rules.special._kernels.arrays import Kernel, Vector, Wrt, piecewise
from interop.rules.special._kernels.distribution import checked_quantile
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import either, identity, lift, product

# The kernels of P and I ask only whether the value is NaN, so that of a complement will do.
_p = lift(gammainc, gamma.gammainc, gamma.density)
_i = lift(betainc, beta.betainc, beta.density)
_p_inverse = lift(gammaincinv, gamma.gammaincinv, gamma.gammaincinv_slope)
_i_inverse = lift(betaincinv, beta.betaincinv, beta.betaincinv_slope)


_ORDINARY = 100.0
"""With arguments up to this, and probabilities down to its reciprocal, SciPy's values are right."""


def _by(value: Kernel, function: np.ufunc, arguments: str) -> Function:
    """`function`, with `value` where it is doubtful. SciPy's keeps the conventions at the edges."""

    def usual(*args: Vector) -> Any:
        # SciPy warns of a count that is a float.
        types = next(types for types in ufunc.types if types.endswith("d->d"))
        is_count = [code == "l" and np.isfinite(a).all() for code, a in zip(types, args)]
        return threaded(*(a.astype(int) if count else a for a, count in zip(args, is_count)))

    def is_doubtful(y: Vector, *args: Vector) -> Any:
        largest, least = reduce(np.maximum, args), reduce(np.minimum, args)
        is_far_out = np.minimum(y, args[-1]) < 1 / _ORDINARY
        return ((largest > _ORDINARY) | is_far_out) & (least >= 0) & (args[-1] > 0) & ~np.isnan(y)

    threaded = interop.primitive(function)
    ufunc: Any = threaded.fn  # With SCIPY_ARRAY_API=1, `function` only wraps it.
    return mended(function, arguments, is_doubtful, lambda y, *args: value(*args), usual)


def _same_as(
    function: np.ufunc, arguments: str, value: Kernel, formula: Callable[..., Number], *more: Limit
) -> Function:
    primitive = _by(value, function, arguments)
    return define(primitive, arguments, identity(formula), *more, second_order(arguments))


def _upper_gamma_quantile(a: Vector, q: Vector) -> Any:
    """Beside 1 it is in the lower tail, and 1 - q is exact."""
    cases = [(q > 0.5, lambda a, q: gammaincinv(a, 1 - q)), (True, sp.gammainccinv)]
    return piecewise(cases, *np.broadcast_arrays(a, q))


def _upper_beta(a: Vector, b: Vector, x: Vector) -> Any:
    return piecewise(
        [(x > 0.5, lambda a, b, x: betainc(b, a, 1 - x)), (True, sp.betaincc)], a, b, x
    )


def _upper_beta_quantile(a: Vector, b: Vector, q: Vector) -> Any:
    return checked_quantile(lambda *args: -_upper_beta(*args), sp.betainccinv(a, b, q), a, b, -q)


def _q_inverse(a: Number, q: Number) -> Number:
    return _p_inverse(a, 1 - q, value=_upper_gamma_quantile(dual.primal(a), dual.primal(q)))


gammainccinv = _same_as(
    sp.gammainccinv, "a y", _upper_gamma_quantile, lambda f, a, y: _q_inverse(a, y)
)
chdtr = _same_as(
    sp.chdtr, "v x", lambda v, x: gammainc(v / 2, x / 2), lambda f, v, x: _p(v / 2, x / 2, value=f)
)
chdtrc = _same_as(
    sp.chdtrc,
    "v x",
    lambda v, x: gammaincc(v / 2, x / 2),
    lambda f, v, x: 1 - _p(v / 2, x / 2, value=f),
)
chdtri = _same_as(
    sp.chdtri,
    "v p",
    lambda v, p: 2 * _upper_gamma_quantile(v / 2, p),
    lambda f, v, p: 2 * _q_inverse(v / 2, p),
)
gdtr = _same_as(
    sp.gdtr, "a b x", lambda a, b, x: gammainc(b, a * x), lambda f, a, b, x: _p(b, a * x, value=f)
)
gdtrc = _same_as(
    sp.gdtrc,
    "a b x",
    lambda a, b, x: gammaincc(b, a * x),
    lambda f, a, b, x: 1 - _p(b, a * x, value=f),
)
gdtria = _same_as(
    sp.gdtria,
    "p b x",
    lambda p, b, x: gammaincinv(b, p) / x,
    lambda f, p, b, x: _p_inverse(b, p) / x,
)
gdtrix = _same_as(
    sp.gdtrix,
    "a b p",
    lambda a, b, p: gammaincinv(b, p) / a,
    lambda f, a, b, p: _p_inverse(b, p) / a,
)

_K = integer("k")
pdtr = _same_as(
    sp.pdtr,
    "k m",
    lambda k, m: gammaincc(k // 1 + 1, m),
    lambda f, k, m: 1 - _p(k // 1 + 1, m, value=f),
    _K,
)
pdtrc = _same_as(
    sp.pdtrc,
    "k m",
    lambda k, m: gammainc(k // 1 + 1, m),
    lambda f, k, m: _p(k // 1 + 1, m, value=f),
    _K,
)
pdtri = _same_as(
    sp.pdtri,
    "k y",
    lambda k, y: _upper_gamma_quantile(k // 1 + 1, y),
    lambda f, k, y: _q_inverse(k // 1 + 1, y),
    _K,
)

betaincc = _same_as(sp.betaincc, "a b x", _upper_beta, lambda f, a, b, x: 1 - _i(a, b, x, value=f))
betainccinv = _same_as(
    sp.betainccinv, "a b y", _upper_beta_quantile, lambda f, a, b, y: 1 - _i_inverse(b, a, y)
)


def _more_than(f: Vector, k: Vector, n: Vector, p: Number) -> Number:
    return product((k >= 0) & (k < n // 1), _i(k // 1 + 1, n // 1 - k // 1, p, value=f))


def _at_most(f: Vector, k: Vector, n: Vector, p: Number) -> Number:
    return _i(n // 1, np.trunc(k) + 1, p, value=f)


def _binomial(function: Kernel) -> Kernel:
    """At most n successes are certain, also at p = 1, where the beta function has no limit."""
    return lambda k, n, p: function(k // 1 + 1, n // 1 - k // 1, np.where(k < n // 1, p, 0.5))


def _negative_binomial(function: Kernel) -> Kernel:
    return lambda k, n, p: function(n // 1, k // 1 + 1, p)


_KN = integer("k n")
bdtr = _same_as(sp.bdtr, "k n p", _binomial(_upper_beta), lambda *args: 1 - _more_than(*args), _KN)
bdtrc = _same_as(sp.bdtrc, "k n p", _binomial(betainc), _more_than, _KN)
bdtri = _same_as(
    sp.bdtri,
    "k n y",
    _binomial(_upper_beta_quantile),
    lambda f, k, n, y: 1 - _i_inverse(n // 1 - k // 1, k // 1 + 1, y),
    _KN,
)
nbdtr = _same_as(sp.nbdtr, "k n p", _negative_binomial(betainc), _at_most, _KN)
nbdtrc = _same_as(
    sp.nbdtrc, "k n p", _negative_binomial(_upper_beta), lambda *args: 1 - _at_most(*args), _KN
)
nbdtri = _same_as(
    sp.nbdtri,
    "k n y",
    _negative_binomial(betaincinv),
    lambda f, k, n, y: _i_inverse(n // 1, np.trunc(k) + 1, y),
    _KN,
)

# Beyond this the F distribution hardly moves with a parameter, and the chain rule cancels.
_MOST_FREEDOM = 1e5


def _fisher(
    function: np.ufunc, arguments: str, value: Kernel, kernel: Kernel, **options: Any
) -> Function:
    def guarded(y: Vector, dfn: Vector, dfd: Vector, x: Vector, *, wrt: Wrt) -> Vector:
        lost = sum((dfn, dfd)[i] > _MOST_FREEDOM for i in wrt if i < 2)
        return np.where(lost, np.nan, kernel(y, dfn, dfd, x, wrt=wrt))

    return define(
        _by(value, function, arguments), arguments, guarded, second_order(arguments), **options
    )


def _quantile(f: Vector, dfn: Number, dfd: Number, p: Number) -> Number:
    """In terms of w = I⁻¹(p) or of 1 - w, whichever is the smaller and so has its digits."""
    a, b, probability = dual.primal(dfn) / 2, dual.primal(dfd) / 2, dual.primal(p)
    w = _i_inverse(dfn / 2, dfd / 2, p)
    rest = 1 - dual.primal(w)
    close = rest < 0.01
    rest[close] = _upper_beta_quantile(b[close], a[close], probability[close])
    # The denominator has the value `rest`, and the derivatives of -w.
    return dfd / dfn * (w / (dual.primal(w) - w + rest))


def _fisher_tail(n: Vector, d: Vector, x: Vector, *, upper: bool) -> Any:
    """From whichever of w and 1 - w is the smaller."""
    is_low, total = n * x < d, n * x + d
    a, b, w = np.where(is_low, (n / 2, d / 2, n * x / total), (d / 2, n / 2, d / total))
    return piecewise([(is_low == upper, _upper_beta), (True, betainc)], a, b, w)


def _fisher_quantile(n: Vector, d: Vector, p: Vector) -> Any:
    return d / n * betaincinv(n / 2, d / 2, p) / _upper_beta_quantile(d / 2, n / 2, p)


_fdtr = either(
    lambda dfn, dfd, x: dfn * x < dfd,
    identity(lambda f, n, d, x: _i(n / 2, d / 2, n * x / (n * x + d), value=f)),
    identity(lambda f, n, d, x: 1 - _i(d / 2, n / 2, d / (n * x + d), value=f)),
)
fdtr = _fisher(sp.fdtr, "dfn dfd x", partial(_fisher_tail, upper=False), _fdtr, ends={INF: (0, 0)})
fdtrc = _fisher(
    sp.fdtrc,
    "dfn dfd x",
    partial(_fisher_tail, upper=True),
    lambda *args, wrt: -_fdtr(*args, wrt=wrt),
    ends={INF: (0, 0)},
)
fdtri = _fisher(sp.fdtri, "dfn dfd p", _fisher_quantile, identity(_quantile), at=[4.0, 7.0, 0.6])
