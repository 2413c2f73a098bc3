"""The classical orthogonal polynomials. A derivative in x is a polynomial of the same family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop.rules.special._define import Function, define, mended
from interop.rules.special._derivatives import Limit
from interop.rules.special._hypergeometric import hyp1f1, hyp2f1
from interop.rules.special._kernels import dual
from interop.rules.special._kernels.arrays import Kernel, Sloped, Vector, Wrt, piecewise, zero
from interop.rules.special._kernels.dual import Number

_DEGREE = Limit("n", 0, "there is no closed form in the degree")
_SECOND = Limit("alpha beta", 2, "a polynomial has derivatives up to second order in parameters")


@dataclass(frozen=True)
class _Family:
    """The kernel of P(n, *parameters, x), whose slope is `rate` P(n - 1, *(parameters + 1), x).

    `step(k, *parameters, x, P[k], P[k - 1])` is P[k + 1]. `series` is P at a fractional degree.
    """

    function: Kernel
    rate: Callable[..., Number]
    step: Callable[..., Number]
    series: Kernel

    def __call__(self, y: Vector, *args: Vector, wrt: Wrt) -> Any:
        moving = tuple(i for i in wrt if i < len(args) - 1)

        def by(method: Callable[..., Number]) -> Kernel:
            def derivative(*args: Vector) -> Any:
                (n, *parameters, x), factor = dual.variables(args, moving), 1.0
                for _ in wrt[len(moving) :]:
                    factor = factor * self.rate(n, *parameters)
                    n, parameters = n - 1, [p + 1 for p in parameters]
                return dual.derivative(factor * method(n, *parameters, x), moving)

            return derivative

        n, usual = args[0], by(lambda n, *rest: self.function(n.astype(int), *rest))
        whole, ended = n == np.rint(n), n < len(wrt) - len(moving)
        # SciPy has no derivative in a parameter, and at complex x it sums a series that cancels.
        by_steps = bool(moving) or np.iscomplexobj(y)
        if not by_steps and (whole & ~ended).all():
            return usual(*args)
        shape = np.broadcast(*args).shape
        whole, ended, *columns = (np.broadcast_to(a, shape).ravel() for a in (whole, ended, *args))
        cases = [
            (whole & ended, zero),
            (whole, by(self._recur) if by_steps else usual),
            (not moving, by(self.series)),
        ]
        return piecewise(cases, *columns).reshape(shape)

    def _recur(self, n: Vector, *rest: Number) -> Number:
        older, newer, result = 0.0, 1.0, 1.0
        for k in range(int(n.max())):
            older, newer = newer, self.step(k, *rest, newer, older)
            result = newer if k < n.min() else dual.where(k < n, newer, result)
        return result


def _jacobi_step(k: int, a: Number, b: Number, x: Vector, p: Number, q: Number) -> Number:
    if k == 0:  # The later steps divide by what vanishes at a + b = -2 and beyond.
        return ((a + b + 2) * x + a - b) * np.where(dual.primal(a + b) > -1.9, 0.5, np.nan)
    s = 2 * k + a + b
    sum_ = (s + 1) * ((s + 2) * s * x + (a - b) * (a + b)) * p - 2 * (k + a) * (k + b) * (s + 2) * q
    return sum_ / (2 * (k + 1) * (s - k + 1) * s)


def _is_pole(a: Vector, b: Vector) -> Any:
    return (a + b < -1.9) & (abs(a + b - np.rint(a + b)) < 1e-4)


def _whole_jacobi(n: Vector, a: Vector, b: Vector, x: Vector) -> Vector:
    """SciPy's recurrence has the same poles, and there the series serves."""
    is_pole = _is_pole(a, b)
    y: Vector = sp.eval_jacobi(n, a, b, x)
    return np.where(is_pole, _jacobi_series(n, a, b, x), y) if is_pole.any() else y


def _jacobi_series(n: Vector, a: Vector, b: Vector, x: Vector) -> Any:
    return sp.binom(n + a, n) * hyp2f1(-n, n + a + b + 1, a + 1, (1 - x) / 2)


_jacobi = _Family(
    _whole_jacobi,
    lambda n, a, b: (n + a + b + 1) / 2,
    _jacobi_step,
    _jacobi_series,
)
_gegenbauer = _Family(
    sp.eval_gegenbauer,
    lambda n, a: 2 * a,
    lambda k, a, x, p, q: (2 * (k + a) * x * p - (2 * a + (k - 1)) * q) / (k + 1),
    lambda n, a, x: sp.binom(n + 2 * a - 1, n) * hyp2f1(-n, n + 2 * a, a + 0.5, (1 - x) / 2),
)
_laguerre = _Family(
    sp.eval_genlaguerre,
    lambda n, a: -1.0,
    lambda k, a, x, p, q: ((2 * k + 1 + a - x) * p - (k + a) * q) / (k + 1),
    lambda n, a, x: sp.binom(n + a, n) * hyp1f1(-n, a + 1, x),
)


def _polynomial(function: np.ufunc, arguments: str, kernel: Kernel) -> Function:
    """These kernels broadcast, so they serve as slopes, and one degree is looked at only once.

    SciPy has a recurrence for an integer degree and real x. Elsewhere its series cancels.
    """

    def is_recurrent(n: Vector, *rest: Vector) -> bool:
        return np.isrealobj(rest[-1]) and bool((n == np.rint(n)).all() and np.isfinite(n).all())

    def usual(n: Vector, *rest: Vector) -> Any:
        return threaded(n.astype(int) if is_recurrent(n, *rest) else n, *rest)

    def is_doubtful(y: Vector, n: Vector, *rest: Vector) -> Any:
        if is_recurrent(n, *rest):
            return function is sp.eval_jacobi and (n > 0) & _is_pole(*rest[:2])
        return (n >= 0) | (len(rest) == 1 and function is not sp.eval_laguerre)

    threaded = value = interop.primitive(function)
    if "hermite" not in function.__name__:  # Those take only an integer and a real number.
        value = mended(function, arguments, is_doubtful, partial(kernel, wrt=()), usual)

    def slope(y: Vector, *args: Vector) -> Sloped:
        return kernel(y, *args, wrt=(len(args) - 1,)), ~np.isnan(y)

    return define(value, arguments, kernel, _DEGREE, _SECOND, slope=slope)


eval_jacobi = _polynomial(sp.eval_jacobi, "n alpha beta x", _jacobi)
eval_gegenbauer = _polynomial(sp.eval_gegenbauer, "n alpha x", _gegenbauer)
eval_genlaguerre = _polynomial(sp.eval_genlaguerre, "n alpha x", _laguerre)


def _member(family: _Family, n: Vector, alpha: float, x: Vector, order: int) -> Any:
    return family(x, n, np.full_like(n, alpha), x, wrt=(2,) * order)


def _legendre(n: Vector, x: Vector, order: int) -> Any:
    return _member(_gegenbauer, np.maximum(n, -n - 1), 0.5, x, order)


def _chebyu(n: Vector, x: Vector, order: int) -> Any:
    return np.sign(n + 1) * _member(_gegenbauer, abs(n + 1) - 1, 1, x, order)


def _chebyt(n: Vector, x: Vector, order: int) -> Any:
    if order == 0:
        y = np.cos(n * np.arccos(x + 0j))
        return y if np.iscomplexobj(x) else np.where((x >= -1) | (n == np.rint(n)), y.real, np.nan)
    if order == 1 and np.isrealobj(x) and (n == np.rint(n)).all():
        return n * sp.eval_chebyu(n.astype(int) - 1, x)
    return n * _chebyu(n - 1, x, order - 1)


def _hermite(function: Kernel, rate: int) -> Callable[..., Any]:
    def derivative(n: Vector, x: Vector, order: int) -> Any:
        falling = np.prod([rate * (n - k) for k in range(order)], axis=0)
        return falling * function(np.maximum(n - order, 0).astype(int), x)

    return derivative


def _of_x(function: np.ufunc, derivative: Kernel, scale: float = 1, shift: float = 0) -> Function:
    """`function`, which is the polynomial that has this `derivative`, at scale x + shift."""

    def kernel(y: Vector, n: Vector, x: Vector, *, wrt: Wrt) -> Any:
        return scale ** len(wrt) * derivative(n, scale * x + shift, len(wrt))

    return _polynomial(function, "n x", kernel)


eval_legendre = _of_x(sp.eval_legendre, _legendre)
eval_sh_legendre = _of_x(sp.eval_sh_legendre, _legendre, 2, -1)
eval_chebyt = _of_x(sp.eval_chebyt, _chebyt)
eval_sh_chebyt = _of_x(sp.eval_sh_chebyt, _chebyt, 2, -1)
eval_chebyc = _of_x(sp.eval_chebyc, lambda *args: 2 * _chebyt(*args), 0.5)
eval_chebyu = _of_x(sp.eval_chebyu, _chebyu)
eval_sh_chebyu = _of_x(sp.eval_sh_chebyu, _chebyu, 2, -1)
eval_chebys = _of_x(sp.eval_chebys, _chebyu, 0.5)
eval_laguerre = _of_x(sp.eval_laguerre, lambda n, x, order: _member(_laguerre, n, 0, x, order))
eval_hermite = _of_x(sp.eval_hermite, _hermite(sp.eval_hermite, 2))
eval_hermitenorm = _of_x(sp.eval_hermitenorm, _hermite(sp.eval_hermitenorm, 1))
