"""Distribution functions and their quantiles, to second order in every argument."""

from collections.abc import Iterator

import numpy as np

import interop
from interop import Array, Example
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import beta, gamma, student, threaded
from interop.rules.special._kernels.arrays import corrected
from interop.rules.special._kernels.distribution import checked_quantile


@interop.primitive(host=True, elementwise=True)
def gammainc(a: Array, x: Array) -> Array:
    """The regularized lower incomplete gamma function, as `scipy.special.gammainc`."""
    return corrected(threaded.gammainc, gamma.is_cut_short, gamma.lower_tail, a, x)


@interop.primitive(host=True, elementwise=True)
def gammaincc(a: Array, x: Array) -> Array:
    """1 - gammainc(a, x), as `scipy.special.gammaincc`."""

    def complement(y: Array, a: Array, x: Array) -> Array:
        return 1 - gamma.lower_tail(y, a, x)

    return corrected(threaded.gammaincc, gamma.is_cut_short, complement, a, x)


@interop.primitive(host=True, elementwise=True)
def gammaincinv(a: Array, p: Array) -> Array:
    """The x at which gammainc(a, x) is p, as `scipy.special.gammaincinv`."""

    def is_doubtful(x: Array, a: Array, p: Array) -> Array:
        return gamma.is_cut_short(p, a, x)

    return corrected(threaded.gammaincinv, is_doubtful, gamma.quantile, a, p)


@interop.primitive(host=True, elementwise=True)
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The regularized incomplete beta function, as `scipy.special.betainc`."""
    return corrected(threaded.betainc, beta.is_far_out, beta.lower_tail, a, b, x)


@interop.primitive(host=True, elementwise=True)
def betaincinv(a: Array, b: Array, p: Array) -> Array:
    """The x at which betainc(a, b, x) is p, as `scipy.special.betaincinv`."""

    def is_doubtful(x: Array, a: Array, b: Array, p: Array) -> Array:
        return beta.is_far_out(p, a, b, x)

    def usual(a: Array, b: Array, p: Array) -> Array:
        return checked_quantile(betainc, threaded.betaincinv(a, b, p), a, b, p)

    return corrected(usual, is_doubtful, beta.quantile, a, b, p)


@interop.primitive(host=True, elementwise=True)
def stdtr(df: Array, t: Array) -> Array:
    """Student's t distribution function, as `scipy.special.stdtr`."""
    return corrected(threaded.stdtr, student.is_far_out, student.far_probability, df, t)


@interop.primitive(host=True, elementwise=True)
def stdtrit(df: Array, p: Array) -> Array:
    """The t at which stdtr(df, t) is p, as `scipy.special.stdtrit`."""
    return corrected(threaded.stdtrit, student.has_far_quantile, student.far_quantile, df, p)


_SECOND = Limit("a b df x t p", 2, "distribution functions have derivatives up to second order")

differentiate(gammainc, "a x", gamma.gammainc, _SECOND, slope=gamma.density)
differentiate(gammaincc, "a x", gamma.gammaincc, _SECOND, slope=gamma.gammaincc_slope)
differentiate(betainc, "a b x", beta.betainc, _SECOND, slope=beta.density)
differentiate(stdtr, "df t", student.stdtr, _SECOND, slope=student.density)
for _quantile, _names, _kernel, _slope in (
    (gammaincinv, "a p", gamma.gammaincinv, gamma.gammaincinv_slope),
    (betaincinv, "a b p", beta.betaincinv, beta.betaincinv_slope),
    (stdtrit, "df p", student.stdtrit, student.stdtrit_slope),
):
    differentiate(_quantile, _names, _kernel, _SECOND, slope=_slope, redo=_quantile)


def _near(rng: np.random.Generator, *values: float) -> interop.Array:
    return np.array(values) * rng.uniform(0.97, 1.03, len(values))


@gammainc.examples
@gammaincc.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_near(rng, 0.2, 2.3, 4.0, 300.0), _near(rng, 0.05, 1.1, 11.0, 310.0))


@betainc.examples
@betaincinv.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    a, b = _near(rng, 0.4, 2.5, 30.0, 12.0), _near(rng, 3.0, 0.6, 40.0, 9.0)
    yield Example(a, b, _near(rng, 0.1, 0.8, 0.4, 0.65))


@stdtr.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_near(rng, 0.7, 4.5, 60.0)[:, None], _near(rng, -3.0, 0.4))


@gammaincinv.examples
@stdtrit.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_near(rng, 0.7, 5.0, 40.0)[:, None], _near(rng, 0.01, 0.8))
