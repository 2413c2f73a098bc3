"""The confluent and Gauss hypergeometric functions, in every parameter and in the argument."""

from collections.abc import Iterator

import numpy as np
import scipy.special

import interop
from interop import Array, Example
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import hypergeometric
from interop.rules.special._kernels.arrays import corrected


@interop.primitive(host=True, elementwise=True)
def hyp1f1(a: Array, b: Array, x: Array) -> Array:
    """The confluent hypergeometric function, as `scipy.special.hyp1f1`."""
    return _value(scipy.special.hyp1f1, a, b, x)


@interop.primitive(host=True, elementwise=True)
def hyp2f1(a: Array, b: Array, c: Array, x: Array) -> Array:
    """The Gauss hypergeometric function, as `scipy.special.hyp2f1`."""
    return _value(scipy.special.hyp2f1, a, b, c, x)


def _value(function: np.ufunc, *args: Array) -> Array:
    """SciPy's can be far off anywhere, and does not say where. It serves only for conventions."""
    return corrected(function, hypergeometric.is_regular, hypergeometric.value, *args)


_ONCE = Limit("a b c", 1, "a hypergeometric function can be differentiated only once in parameters")

differentiate(hyp1f1, "a b x", hypergeometric.derivative, _ONCE)
differentiate(hyp2f1, "a b c x", hypergeometric.derivative, _ONCE)


@hyp1f1.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    b = rng.uniform(2.1, 2.4)
    yield Example(np.array([0.7, 0.7, -2.0]), b, np.array([1.5, -45.0, 0.8]))
    yield Example(0.7, b, np.array([1 + 2j, -3 - 1j])).named("complex")


@hyp2f1.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    c = rng.uniform(2.35, 2.45)
    yield Example(np.array([0.6, 0.6, 0.6, -2.0]), 1.3, c, np.array([0.4, 0.97, -3.0, 0.4]))
    yield Example(0.6, 1.3, c, np.array([0.3 + 0.4j, 3 - 1j])).named("complex")
