"""The costly ufuncs that kernels call. As primitives, they are split over the engine's threads."""

from collections.abc import Callable
from typing import Any

from scipy import special

import interop

_threaded: Callable[[Any], Callable[..., Any]] = interop.primitive

jv, yv, iv, kv = map(_threaded, (special.jv, special.yv, special.iv, special.kv))
ive, kve, j1, k1 = map(_threaded, (special.ive, special.kve, special.j1, special.k1))
ellipk, ellipe = map(_threaded, (special.ellipk, special.ellipe))
gammaln, betaln = map(_threaded, (special.gammaln, special.betaln))
betainccinv = _threaded(special.betainccinv)
gammainc, gammaincc = map(_threaded, (special.gammainc, special.gammaincc))
betainc, betaincinv = map(_threaded, (special.betainc, special.betaincinv))
stdtr, stdtrit, gammaincinv = map(_threaded, (special.stdtr, special.stdtrit, special.gammaincinv))
