"""The complete elliptic integrals, in the parameter m."""

from collections.abc import Iterator

import numpy as np
import scipy.special

import interop
from interop import Example
from interop.rules.special._derivatives import differentiate
from interop.rules.special._kernels import elliptic

ellipk = interop.primitive(scipy.special.ellipk)
ellipe = interop.primitive(scipy.special.ellipe)

differentiate(ellipk, "m", elliptic.ellipk, slope=elliptic.ellipk_slope, redo=ellipk)
differentiate(ellipe, "m", elliptic.ellipe, slope=elliptic.ellipe_slope, redo=ellipe)


@ellipk.examples
@ellipe.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([-20.0, 0.0, rng.uniform(0.3, 0.7), 0.99]))
