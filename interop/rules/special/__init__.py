"""SciPy's special functions, differentiable in every argument on every engine.

docs/special-functions.md gives each one's domain and accuracy. Outside its domain a derivative
is NaN.
"""

from interop.rules.special._bessel import iv, ive, j0, jv, k0, kv, kve, yv
from interop.rules.special._distributions import (
    betainc,
    betaincinv,
    gammainc,
    gammaincc,
    gammaincinv,
    stdtr,
    stdtrit,
)
from interop.rules.special._elliptic import ellipe, ellipk
from interop.rules.special._faddeeva import erfcx, wofz
from interop.rules.special._hypergeometric import hyp1f1, hyp2f1
from interop.rules.special._lambert import lambertw

__all__ = [
    "betainc",
    "betaincinv",
    "ellipe",
    "ellipk",
    "erfcx",
    "gammainc",
    "gammaincc",
    "gammaincinv",
    "hyp1f1",
    "hyp2f1",
    "iv",
    "ive",
    "j0",
    "jv",
    "k0",
    "kv",
    "kve",
    "lambertw",
    "stdtr",
    "stdtrit",
    "wofz",
    "yv",
]
