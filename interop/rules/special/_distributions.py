"""Distribution functions and their quantiles, to second order in every argument."""

from collections.abc import Iterator

import numpy as np
import scipy.special

import interop
from interop import Example
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import beta, gamma, student

gammainc = interop.primitive(scipy.special.gammainc)
gammaincc = interop.primitive(scipy.special.gammaincc)
betainc = interop.primitive(scipy.special.betainc)
stdtr = interop.primitive(scipy.special.stdtr)
gammaincinv = interop.primitive(scipy.special.gammaincinv)
betaincinv = interop.primitive(scipy.special.betaincinv)
stdtrit = interop.primitive(scipy.special.stdtrit)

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
