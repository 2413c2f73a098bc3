"""The costly ufuncs that kernels call. As primitives, they are split over the engine's threads."""

from scipy import special

import interop

jv, yv, iv, kv, ive, kve = (
    interop.primitive(ufunc)
    for ufunc in (special.jv, special.yv, special.iv, special.kv, special.ive, special.kve)
)
j1, k1 = interop.primitive(special.j1), interop.primitive(special.k1)
ellipk, ellipe = interop.primitive(special.ellipk), interop.primitive(special.ellipe)
gammaln, betaln = interop.primitive(special.gammaln), interop.primitive(special.betaln)
betainccinv = interop.primitive(special.betainccinv)
