"""The functions of Airy and Struve."""

from typing import Any

import numpy as np
from scipy import special as sp

import interop
from interop import Array, Example, Thunk
from interop.rules.special._define import Ends, Function, closed_form, several
from interop.rules.special._derivatives import Limit
from interop.rules.special._kernels import bessel, dual
from interop.rules.special._kernels.arrays import Kernel, Vector, Wrt
from interop.rules.special._kernels.dual import Number
from interop.rules.special._kernels.formulas import NEAR, When, either, identity, lift, product

airy = interop.primitive(sp.airy)
airy.examples(lambda rng: [Example(rng.uniform(-2.0, 2.0, 2))])


@airy.partials(host=False)
def _(value: tuple[Array, ...], z: Array) -> tuple[Any, ...]:
    ai, ai_slope, bi, bi_slope = value
    return ai_slope, Thunk(lambda: z * ai), bi_slope, Thunk(lambda: z * bi)


def _scaled_airy(output: int, kernel: bessel.Bessel, factor: float) -> tuple[Kernel, Ends]:
    """Far to the right, where the product rule cancels, it is a multiple of `kve` or `ive`."""
    pair, order = divmod(output, 2)
    scaled_bessel = lift(kernel.function, kernel)

    def far(f: Vector, z: Number) -> Number:
        root = dual.sqrt(z)
        bessel_part = scaled_bessel((order + 1) / 3, 2 / 3 * z * root)
        return factor / np.sqrt(3) * (root, z)[order] * bessel_part

    def near(f: Vector, z: Vector, *, wrt: Wrt) -> Any:
        a, slope = sp.airye(z)[2 * pair :][:2]
        d = [a, slope, z * a, a + z * slope][order:]  # The derivatives of Ai or Bi, scaled.
        rate = (-1) ** pair * np.sqrt(np.maximum(z, 0))  # That of the scale's logarithm.
        if len(wrt) == 1:
            return d[1] + rate * d[0]
        return d[2] + 2 * rate * d[1] + (rate * rate + product(z >= 0, 0.5 / rate)) * d[0]

    return either(lambda z: z > 8, identity(far), near), {}


airye = several(
    sp.airye,
    "z",
    _scaled_airy(0, bessel.kve, 1 / np.pi),
    _scaled_airy(1, bessel.kve, -1 / np.pi),
    _scaled_airy(2, bessel.ive, 2),
    _scaled_airy(3, bessel.ive, 2),
)


@airye.rrule(host=False, when=lambda z: np.dtype(getattr(z, "dtype", int)).kind == "c")
def _(z: Array) -> tuple[Any, Any]:
    reason = "at complex z its scale is not holomorphic, so use airy"
    return airye(z), lambda dy: interop.not_implemented(reason)


airye.examples(lambda rng: [Example(np.array([0.5 + 1j])).named("complex")])


def _struve(function: np.ufunc, sign: int) -> Function:
    """f' = f(v - 1) - (v/x) f. Near 0, where that cancels, it is the series DLMF 11.2.1."""

    def series(v: Vector, x: Vector, order: int) -> Any:
        k = np.arange(8)[:, None]
        power = v + (2 * k + 1)
        falling = np.prod([(power - j) / 2 for j in range(order)], axis=0)
        coefficients = sign**k * falling * sp.rgamma(k + 1.5) * sp.rgamma(v + k + 1.5)
        return product(coefficients, (x / 2) ** (power - order)).sum(axis=0)

    return closed_form(
        function,
        "v x",
        Limit("v", 0, "there is no closed form in the order"),
        below=lambda v, x: function(v - 1, x),
        dx=When(
            lambda x: abs(x) < NEAR,
            lambda v, x: series(v, x, 1),
            lambda f, v, x, below: below - v / x * f,
        ),
        dx_dx=When(
            lambda x: abs(x) < NEAR,
            lambda v, x: series(v, x, 2),
            lambda f, v, x, below: (
                function(v - 2, x) - ((2 * v - 1) * below - v * (v + 1) / x * f) / x
            ),
        ),
    )


struve = _struve(sp.struve, -1)
modstruve = _struve(sp.modstruve, 1)
