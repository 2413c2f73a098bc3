"""The Faddeeva function and the scaled complementary error function."""

from collections.abc import Iterator

import numpy as np
import scipy.special

import interop
from interop import Example
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import faddeeva

erfcx = interop.primitive(scipy.special.erfcx)
wofz = interop.primitive(scipy.special.wofz)

# Each order can cancel a further digit or two.
_FOURTH = Limit("x z", 4, "erfcx and wofz have derivatives up to fourth order")

differentiate(erfcx, "x", faddeeva.erfcx, _FOURTH, slope=faddeeva.erfcx_slope, redo=erfcx)
differentiate(wofz, "z", faddeeva.wofz, _FOURTH, slope=faddeeva.wofz_slope, redo=wofz)


@erfcx.examples
@wofz.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([-2.0, rng.uniform(0.1, 1.0), 26.57, 1e3]))
    yield Example(np.array([0.8 + 0.4j, 1 - 0.5j, 200 + 1j])).named("complex")
