"""SciPy's special functions, differentiable on every engine.

docs/functions.md lists the arguments in which each has derivatives, and docs/special-functions.md
gives domains and accuracy. Outside its domain a derivative is NaN.
"""

# ruff: noqa: I001
# fmt: off
from interop.rules.special._airy_struve import airy, airye, modstruve, struve
from interop.rules.special._bessel import iv, ive, j0, jv, k0, kv, kve, yv
from interop.rules.special._bessel_relatives import (
    hankel1, hankel1e, hankel2, hankel2e, i0, i0e, i1, i1e, ivp, j1, jn, jvp, k0e, k1, k1e, kn, kvp,
    log_iv, log_kv, spherical_in, spherical_jn, spherical_kn, spherical_yn, y0, y1, yn, yvp,
)
from interop.rules.special._distributions import (
    betainc, betaincinv, gammainc, gammaincc, gammaincinv, stdtr, stdtrit,
)
from interop.rules.special._elementary import (
    boxcox, boxcox1p, cbrt, cosm1, entr, exp10, exp2, expit, exprel, huber, inv_boxcox,
    inv_boxcox1p, kl_div, log1p, log_expit, logit, pseudo_huber, rel_entr, softplus, wrightomega,
    xlog1py,
)
from interop.rules.special._elliptic import ellipe, ellipk
from interop.rules.special._error import (
    dawsn, erf, erfc, erfcinv, erfi, erfinv, fresnel, log_ndtr, ndtr, ndtri, ndtri_exp, owens_t,
    voigt_profile,
)
from interop.rules.special._faddeeva import erfcx, wofz
from interop.rules.special._gamma import (
    beta, betaln, binom, digamma, gamma, gammaln, gammasgn, loggamma, multigammaln, poch, polygamma,
    psi, rgamma,
)
from interop.rules.special._hypergeometric import hyp1f1, hyp2f1
from interop.rules.special._incomplete_elliptic import (
    ellipeinc, ellipj, ellipkinc, ellipkm1, elliprc, elliprd, elliprf, elliprg, elliprj,
)
from interop.rules.special._integrals import exp1, expi, expn, shichi, sici
from interop.rules.special._lambert import lambertw
from interop.rules.special._polynomials import (
    eval_chebyc, eval_chebys, eval_chebyt, eval_chebyu, eval_gegenbauer, eval_genlaguerre,
    eval_hermite, eval_hermitenorm, eval_jacobi, eval_laguerre, eval_legendre, eval_sh_chebyt,
    eval_sh_chebyu, eval_sh_legendre,
)
from interop.rules.special._softmax import log_softmax, softmax
from interop.rules.special._statistics import (
    bdtr, bdtrc, bdtri, betaincc, betainccinv, chdtr, chdtrc, chdtri, fdtr, fdtrc, fdtri,
    gammainccinv, gdtr, gdtrc, gdtria, gdtrix, nbdtr, nbdtrc, nbdtri, pdtr, pdtrc, pdtri,
)
from interop.rules.special._zeta import spence, zeta, zetac
from interop.rules.stable import expm1, logsumexp, sinc, xlogy

__all__ = [
    "airy", "airye", "bdtr", "bdtrc", "bdtri", "beta", "betainc", "betaincc", "betainccinv",
    "betaincinv", "betaln", "binom", "boxcox", "boxcox1p", "cbrt", "chdtr", "chdtrc", "chdtri",
    "cosm1", "dawsn", "digamma", "ellipe", "ellipeinc", "ellipj", "ellipk", "ellipkinc", "ellipkm1",
    "elliprc", "elliprd", "elliprf", "elliprg", "elliprj", "entr", "erf", "erfc", "erfcinv",
    "erfcx", "erfi", "erfinv", "eval_chebyc", "eval_chebys", "eval_chebyt", "eval_chebyu",
    "eval_gegenbauer", "eval_genlaguerre", "eval_hermite", "eval_hermitenorm", "eval_jacobi",
    "eval_laguerre", "eval_legendre", "eval_sh_chebyt", "eval_sh_chebyu", "eval_sh_legendre",
    "exp1", "exp2", "exp10", "expi", "expit", "expm1", "expn", "exprel", "fdtr", "fdtrc", "fdtri",
    "fresnel", "gamma", "gammainc", "gammaincc", "gammainccinv", "gammaincinv", "gammaln",
    "gammasgn", "gdtr", "gdtrc", "gdtria", "gdtrix", "hankel1", "hankel1e", "hankel2", "hankel2e",
    "huber", "hyp1f1", "hyp2f1", "i0", "i0e", "i1", "i1e", "inv_boxcox", "inv_boxcox1p", "iv",
    "ive", "ivp", "j0", "j1", "jn", "jv", "jvp", "k0", "k0e", "k1", "k1e", "kl_div", "kn", "kv",
    "kve", "kvp", "lambertw", "log1p", "log_expit", "log_iv", "log_kv", "log_ndtr", "log_softmax",
    "loggamma", "logit", "logsumexp", "modstruve", "multigammaln", "nbdtr", "nbdtrc", "nbdtri",
    "ndtr", "ndtri", "ndtri_exp", "owens_t", "pdtr", "pdtrc", "pdtri", "poch", "polygamma",
    "pseudo_huber", "psi", "rel_entr", "rgamma", "shichi", "sici", "sinc", "softmax", "softplus",
    "spence", "spherical_in", "spherical_jn", "spherical_kn", "spherical_yn", "stdtr", "stdtrit",
    "struve", "voigt_profile", "wofz", "wrightomega", "xlog1py", "xlogy", "y0", "y1", "yn", "yv",
    "yvp", "zeta", "zetac",
]
