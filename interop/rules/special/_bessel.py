"""Bessel functions, in the order and in the argument."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special

import interop
from interop import Array, Example, Thunk, unthunk
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import bessel

jv = interop.primitive(scipy.special.jv)
kv = interop.primitive(scipy.special.kv)
j0 = interop.primitive(scipy.special.j0)
k0 = interop.primitive(scipy.special.k0)


@interop.primitive(host=True, elementwise=True)
def yv(v: Array, x: Array) -> Array:
    """The Bessel function of the second kind, as `scipy.special.yv`."""
    return bessel.value_of_yv(v, x)


@interop.primitive(host=True, elementwise=True)
def iv(v: Array, x: Array) -> Array:
    """The modified Bessel function of the first kind, as `scipy.special.iv`."""
    return bessel.value_of_iv(v, x)


@interop.primitive(host=True, elementwise=True)
def ive(v: Array, x: Array) -> Array:
    """iv(v, x) exp(-|Re x|), as `scipy.special.ive`."""
    return bessel.value_of_ive(v, x)


@interop.primitive(host=True, elementwise=True)
def kve(v: Array, x: Array) -> Array:
    """kv(v, x) exp(x), as `scipy.special.kve`."""
    return bessel.value_of_kve(v, x)


ORDER = Limit("v", 1, "a Bessel function can be differentiated only once in its order")
# Each derivative of a scaled function cancels a further two digits.
SCALED = Limit("v x z", 3, "a scaled Bessel function has derivatives up to third order")

differentiate(jv, "v x", bessel.jv, ORDER, slope=bessel.jv.slope)
differentiate(yv, "v x", bessel.yv, ORDER, slope=bessel.yv.slope)
differentiate(iv, "v x", bessel.iv, ORDER, slope=bessel.iv.slope)
differentiate(kv, "v x", bessel.kv, ORDER, slope=bessel.kv.slope)
differentiate(kve, "v x", bessel.kve, ORDER, SCALED, slope=bessel.kve.slope, redo=kve)
_ive_partials = differentiate(
    ive, "v x", bessel.ive, ORDER, SCALED, slope=bessel.ive.slope, redo=bessel.holomorphic_ive
)
differentiate(j0, "x", bessel.j0, slope=bessel.j0_slope)
differentiate(k0, "x", bessel.k0, slope=bessel.k0_slope)


@ive.rrule(host=False, when=lambda v, x: np.dtype(getattr(x, "dtype", int)).kind == "c")
def _(v: Array, x: Array) -> tuple[Array, Any]:
    # SciPy scales by exp(-|Re x|), which is not holomorphic. With s the sign of Re x, it is
    # exp(-sx), which is, times the phase exp(is Im x).
    xp = interop.namespace(x)
    y, side = ive(v, x), xp.sign(xp.real(x))
    phase = xp.exp(1j * side * xp.imag(x))
    in_v, in_x = _ive_partials(y / phase, v, x)

    def pullback(dy: Array) -> tuple[Any, ...]:
        def through(partial: Any) -> Array:
            return dy * xp.conj(phase * unthunk(partial))

        return (
            Thunk(lambda: through(in_v)),
            Thunk(lambda: through(in_x) + 1j * side * xp.imag(dy * xp.conj(y))),
        )

    return y, pullback


def _examples(rng: np.random.Generator) -> Iterator[Example]:
    x = np.array([0.3, 4.0, 45.0]) * rng.uniform(0.9, 1.1, 3)
    yield Example(np.array([[1.3], [-2.0]]), x)
    yield Example(0.6, x[:2] * np.exp([2.5j, -0.7j])).named("complex")


for _function in jv, yv, iv, kv, ive, kve:
    _function.examples(_examples)


@j0.examples
@k0.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([0.01, 1.7, 30.0]) * rng.uniform(0.9, 1.1, 3))
