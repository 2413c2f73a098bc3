"""Each function that has closed forms, as mpmath gives it, and where to try it.

A domain is a list of draws, one for each argument. Some of every draw are its special points.
"""

import functools
import itertools
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special

from interop.rules import special
from rules.special.derivatives import elementwise


def size(low, high, *points):
    """From 10^low to 10^high, with half of the draws as near to 1 as two decades."""

    def draw(rng):
        if points and rng.random() < 0.2:
            return float(rng.choice(points))
        bounds = (low, high) if rng.random() < 0.5 else np.clip([-2, 2], low, high)
        return 10 ** rng.uniform(*bounds)

    return draw


def signed(low, high, *points):
    return any_of(*[lambda rng: size(low, high)(rng) * rng.choice([-1.0, 1.0])] * 4, *points)


def near(centre, draw):
    return lambda rng: centre + draw(rng)


def minus(draw):
    return lambda rng: -draw(rng)


def any_of(*draws):
    def draw(rng):
        chosen = draws[rng.integers(len(draws))]
        return chosen(rng) if callable(chosen) else float(chosen)

    return draw


def whole(low, high):
    return lambda rng: int(rng.integers(low, high + 1))


def plane(low, high, turn=1.0):
    """Complex numbers of such a size, within this many half turns of the positive axis."""
    return lambda rng: size(low, high)(rng) * np.exp(1j * np.pi * rng.uniform(-turn, turn))


def probability(low):
    return any_of(size(low, -0.01), near(1, minus(size(-12, -0.1))), 0.5)


def inverse(function, name, position=-1):
    """The argument at `position` for which `function` is what stands there in the call."""

    def solve(*args):
        given = list(args)

        def excess(x):
            given[position] = x
            return function(*given) / args[position] - 1

        start = mp.mpf(getattr(scipy.special, name)(*map(float, args)))
        return mp.findroot(excess, (start, start * (1 - mp.mpf(1e-20)) or 1e-20), verify=False)

    return solve


def owens_t(h, a):
    """A series of positive terms for |a| ≤ 1, and beyond that by T(h, a) + T(ah, 1/a)."""
    if abs(a) > 1:
        p, q = mp.ncdf(h), mp.ncdf(abs(a) * h)
        return mp.sign(a) * ((p + q) / 2 - p * q - owens_t(a * h, 1 / abs(a)))
    total, term, partial, power = 0, a / (1 + a * a), 0, mp.exp(-h * h * (1 + a * a) / 2)
    for k in itertools.count(1):
        partial += power
        total += term * partial
        term *= 2 * k * a * a / ((2 * k + 1) * (1 + a * a))
        power *= h * h * (1 + a * a) / (2 * k)
        if k > h * h and abs(term) <= mp.eps * abs(total):
            return total / (2 * mp.pi)


def voigt(x, sigma, gamma):
    if sigma == 0:
        return gamma / (x * x + gamma * gamma) / mp.pi
    with mp.extradps(80):
        z = (x + 1j * gamma) / (abs(sigma) * mp.sqrt(2))
        return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (abs(sigma) * mp.sqrt(2 * mp.pi))


def log_ndtr(x):
    return mp.log1p(-mp.erfc(x / mp.sqrt(2)) / 2) if x.real > 0 else mp.log(ndtr(x))


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def regular(sign):
    return lambda n, z: z**n / mp.fac2(2 * n + 1) * mp.hyp0f1(n + 1.5, sign * z * z / 4)


def spherical_yn(n, z):
    return -mp.fac2(2 * n - 1) / z ** (n + 1) * mp.hyp0f1(0.5 - n, -z * z / 4)


def spherical_kn(n, z):
    terms = (mp.rf(n - k + 1, 2 * k) / mp.factorial(k) / (2 * z) ** k for k in range(n + 1))
    return mp.pi / 2 * mp.exp(-z) / z * mp.fsum(terms)


# mpmath's Bessel functions are slow at an integer order, and this moves no digit that counts.
OFFSET = mp.mpf(10) ** -25


def besselk(v, x):
    with mp.extradps(30):
        return mp.besselk(v + OFFSET, x)


def bessely(v, x):
    with mp.extradps(30):
        return mp.bessely(v + OFFSET, x)


def hankel(side, scaled):
    def function(v, z):
        with mp.extradps(30 + int(abs(z.imag))):
            return (mp.hankel1, mp.hankel2)[side < 0](v + OFFSET, z) * mp.exp(
                -1j * side * scaled * z
            )

    return function


def airye(k):
    def function(x):
        growth = 2 * max(x, 0) ** 1.5 / 3
        if k < 2:
            return mp.airyai(x, k) * mp.exp(growth)
        return mp.airybi(x, k - 2) * mp.exp(-growth)

    return function


def amplitude(u, m):
    angle = mp.atan2(mp.ellipfun("sn", u, m).real, mp.ellipfun("cn", u, m).real)
    return angle + 2 * mp.pi * mp.nint((u * mp.pi / 2 / mp.ellipk(m).real - angle) / (2 * mp.pi))


def lower(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper(a, x):
    return 1 - lower(a, x) if x < a else mp.gammainc(a, x, regularized=True)


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def fdtr(dfn, dfd, x):
    return betainc(dfn / 2, dfd / 2, dfn * x / (dfn * x + dfd))


def bdtr(k, n, p):
    return mp.fsum(mp.binomial(n, j) * p**j * (1 - p) ** (n - j) for j in range(k + 1))


def nbdtr(k, n, p):
    return mp.fsum(mp.binomial(n + j - 1, j) * p**n * (1 - p) ** j for j in range(k + 1))


def boxcox(x, lmbda):
    return mp.expm1(lmbda * mp.log(x)) / lmbda if lmbda else mp.log(x)


def inv_boxcox1p(y, lmbda):
    return mp.expm1(mp.log1p(lmbda * y) / lmbda if lmbda else y)


def exact_zeros(function):
    return functools.partial(function, zeroprec=4000)


legendre, chebyt = map(exact_zeros, (mp.legendre, mp.chebyt))
laguerre, hermite = map(exact_zeros, (mp.laguerre, mp.hermite))


def gegenbauer(n, a, x):
    if type(n) is not int:
        return mp.gegenbauer(n, a, x)
    weights = (
        (-1) ** k * mp.rf(a, n - k) / mp.fac(k) / mp.fac(n - 2 * k) for k in range(n // 2 + 1)
    )
    return mp.fsum(w * (2 * x) ** (n - 2 * k) for k, w in enumerate(weights))


def chebyu(n, x):
    return gegenbauer(n, 1, x) if n >= 0 else mp.chebyu(n, x + OFFSET)


LINE, TAILS, POSITIVE = signed(-20, 1.4, 0), signed(-20, 8, 0), size(-20, 8)
WIDE, SHAPE, MODERATE = signed(-20, 2.8, 0), size(-2, 2.5, 1, 2), size(0, 1.7, 1, 2)
PLANE, P = plane(-8, 1.3), probability(-12)
POLES = any_of(signed(-8, 2.1), near(-3, signed(-12, -1)))
ZEROS = any_of(POLES, 0, -1, -4)
ORDER, RADIUS = any_of(signed(-3, 1.5), 0, 1, -2), size(-4, 4)
DEGREE, FRACTION = whole(0, 40), size(-1, 1.2)
COSINE = any_of(signed(-8, 0), signed(-1, 1), 0, 1, -1)
INTERVAL, UNIT = signed(-3, -0.01), any_of(probability(-8), 0, 1)
INDEX = near(-1, size(-1, 1.5, 1, 1.5))
PARAMETER = any_of(P, minus(size(-8, 4)), 0)
AXIS, CLOSE = size(-12, 12), near(1, signed(-12, -1, 0))
RIGHT = plane(-3, 3, 0.5)

# For each function, mpmath's and its domains. A tuple of functions has one for each output.
FUNCTIONS = {
    "erf": (mp.erf, [LINE], [PLANE]),
    "erfc": (mp.erfc, [LINE], [PLANE]),
    "erfi": (mp.erfi, [LINE], [PLANE]),
    "erfinv": (mp.erfinv, [any_of(P, minus(P), 0)]),
    "erfcinv": (inverse(mp.erfc, "erfcinv"), [any_of(probability(-140), near(1, P))]),
    "dawsn": (lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x), [TAILS], [plane(-8, 3)]),
    "ndtr": (ndtr, [signed(-20, 1.55, 0)], [PLANE]),
    "log_ndtr": (log_ndtr, [any_of(LINE, minus(size(0, 12)))], [plane(-8, 3)]),
    "ndtri": (inverse(ndtr, "ndtri"), [probability(-140)]),
    "ndtri_exp": (inverse(log_ndtr, "ndtri_exp"), [minus(size(-40, 12))]),
    "owens_t": (owens_t, [signed(-8, 1, 0), signed(-8, 0.5, 0)], [signed(-8, -2), signed(0, 3)]),
    "voigt_profile": (voigt, [signed(-8, 6, 0), size(-4, 3, 0), size(-6, 3)]),
    "fresnel": ((mp.fresnels, mp.fresnelc), [TAILS], [plane(-8, 1)]),
    "gamma": (mp.gamma, [POLES], [plane(-8, 2)]),
    "rgamma": (mp.rgamma, [ZEROS], [plane(-8, 2)]),
    "gammaln": (lambda x: mp.loggamma(x).real, [any_of(POLES, signed(-20, 12))]),
    "loggamma": (mp.loggamma, [POSITIVE], [plane(-8, 4)]),
    "digamma": (mp.digamma, [any_of(POLES, POSITIVE)], [plane(-8, 3)]),
    "psi": (mp.digamma, [POLES]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [POLES]),
    "polygamma": (mp.psi, [whole(0, 6), any_of(POLES, POSITIVE)]),
    "multigammaln": (
        lambda a, d: sum(mp.loggamma(a - j / 2) for j in range(d)),
        [near(1, size(-8, 8)), whole(3, 3)],
    ),
    "beta": (mp.beta, [size(-8, 4), size(-8, 2)], [POLES, any_of(signed(-3, 1), 1, 2)]),
    "betaln": (
        lambda a, b: mp.log(abs(mp.beta(a, b))),
        [size(-8, 12), size(-8, 12)],
        [POLES, any_of(signed(-3, 1), 1, 2)],
    ),
    "poch": (mp.rf, [POSITIVE, size(-12, 1.3, 0, 1)], [ZEROS, any_of(signed(-3, 1.3), 6)]),
    "binom": (
        mp.binomial,
        [size(-3, 3, 0, 5), any_of(signed(-8, 2), 0, 2, 7)],
        [POLES, any_of(FRACTION, 2, 5)],
    ),
    "zeta": (mp.zeta, [near(1, size(-8, 1.5)), size(-3, 6)], [any_of(signed(-8, 2), 0, -2)]),
    "zetac": (lambda x: mp.zeta(x) - 1, [any_of(signed(-8, 2), 0, -2)]),
    "spence": (
        lambda z: mp.polylog(2, 1 - z).real if z.imag == 0 else mp.polylog(2, 1 - z),
        [any_of(size(-20, -1), near(1, signed(-12, -0.5, 0)), size(0.5, 8))],
        [any_of(near(1, plane(-8, -0.3)), plane(0.6, 4))],
    ),
    "exp1": (mp.e1, [size(-20, 2.8)], [PLANE]),
    "expi": (mp.ei, [signed(-20, 2.8)], [PLANE]),
    "expn": (
        mp.extradps(150)(mp.expint),
        [whole(0, 4), size(-20, 2.5)],
        [whole(45, 60), size(-4, 2.5)],
    ),
    "sici": ((mp.si, lambda x: mp.ci(x if x.imag else abs(x))), [signed(-20, 8)], [PLANE]),
    "shichi": ((mp.shi, lambda x: mp.chi(x if x.imag else abs(x))), [signed(-20, 2.8)], [PLANE]),
    "exprel": (lambda x: mp.expm1(x) / x if x else 1, [any_of(WIDE, minus(POSITIVE))]),
    "exp2": (lambda x: 2**x, [WIDE]),
    "exp10": (lambda x: 10**x, [signed(-20, 2.4, 0)]),
    "log1p": (mp.log1p, [near(-1, size(-15, 8, 1))], [PLANE]),
    "cosm1": (lambda x: -2 * mp.sin(x / 2) ** 2, [TAILS]),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), [signed(-20, 20)]),
    "wrightomega": (
        lambda z: mp.lambertw(mp.exp(z), int(mp.ceil((z.imag - mp.pi) / (2 * mp.pi)))),
        [any_of(WIDE, POSITIVE)],
        [PLANE],
    ),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [WIDE]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), [WIDE]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [WIDE]),
    "logit": (lambda p: mp.log(p / (1 - p)), [probability(-100)]),
    "xlog1py": (lambda x, y: x * mp.log1p(y), [TAILS, near(-1, size(-15, 8, 1))], [PLANE, PLANE]),
    "entr": (lambda x: -x * mp.log(x), [POSITIVE]),
    "rel_entr": (lambda x, y: x * mp.log(x / y), [POSITIVE, POSITIVE]),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, [POSITIVE, POSITIVE], [CLOSE, CLOSE]),
    "huber": (lambda d, r: r * r / 2 if abs(r) < d else d * (abs(r) - d / 2), [POSITIVE, TAILS]),
    "pseudo_huber": (lambda d, r: d * r * r / (mp.hypot(d, r) + d), [POSITIVE, TAILS]),
    "boxcox": (boxcox, [size(-20, 8, 1), signed(-20, 1, 0, 1, 2)]),
    "boxcox1p": (lambda x, p: boxcox(1 + x, p), [size(-20, 8, 0), signed(-20, 1, 0, 1, 2)]),
    "inv_boxcox": (
        lambda y, p: 1 + inv_boxcox1p(y, p),
        [size(-20, 2, 0), size(-20, 1, 0, 1)],
        [INTERVAL, INTERVAL],
    ),
    "inv_boxcox1p": (inv_boxcox1p, [size(-20, 2, 0), size(-20, 1, 0, 1)]),
    "gammainccinv": (inverse(upper, "gammainccinv"), [MODERATE, probability(-100)]),
    "chdtr": (lambda v, x: lower(v / 2, x / 2), [SHAPE, size(-8, 2.8)]),
    "chdtrc": (lambda v, x: upper(v / 2, x / 2), [SHAPE, size(-8, 2.8)]),
    "chdtri": (inverse(lambda v, x: upper(v / 2, x / 2), "chdtri"), [MODERATE, P]),
    "gdtr": (lambda a, b, x: lower(b, a * x), [MODERATE, SHAPE, size(-8, 1)]),
    "gdtrc": (lambda a, b, x: upper(b, a * x), [MODERATE, SHAPE, size(-8, 1)]),
    "gdtria": (inverse(lambda a, b, x: lower(b, a * x), "gdtria", 0), [P, MODERATE, SHAPE]),
    "gdtrix": (inverse(lambda a, b, x: lower(b, a * x), "gdtrix"), [SHAPE, MODERATE, P]),
    "pdtr": (lambda k, m: upper(k + 1, m), [DEGREE, size(-8, 2.8)]),
    "pdtrc": (lambda k, m: lower(k + 1, m), [DEGREE, size(-8, 2.8)]),
    "pdtri": (inverse(lambda k, m: upper(k + 1, m), "pdtri"), [DEGREE, P]),
    "betaincc": (lambda a, b, x: betainc(b, a, 1 - x), [SHAPE, SHAPE, P]),
    "betainccinv": (
        inverse(lambda a, b, x: betainc(b, a, 1 - x), "betainccinv"),
        [MODERATE, MODERATE, P],
    ),
    "bdtr": (bdtr, [whole(0, 9), whole(9, 40), UNIT]),
    "bdtrc": (lambda *args: 1 - bdtr(*args), [whole(0, 9), whole(9, 40), UNIT]),
    "bdtri": (inverse(bdtr, "bdtri"), [whole(0, 9), whole(10, 40), P]),
    "nbdtr": (nbdtr, [DEGREE, whole(1, 9), UNIT]),
    "nbdtrc": (lambda k, n, p: bdtr(n - 1, n + k, p), [DEGREE, whole(1, 9), UNIT]),
    "nbdtri": (inverse(nbdtr, "nbdtri"), [DEGREE, whole(1, 9), P]),
    "fdtr": (fdtr, [SHAPE, SHAPE, size(-8, 8)]),
    "fdtrc": (lambda n, d, x: fdtr(d, n, 1 / x), [SHAPE, SHAPE, size(-8, 8)]),
    "fdtri": (inverse(fdtr, "fdtri"), [MODERATE, MODERATE, probability(-8)]),
    "eval_legendre": (legendre, [whole(-5, 40), COSINE], [DEGREE, PLANE], [FRACTION, INTERVAL]),
    "eval_chebyt": (chebyt, [whole(-5, 40), COSINE], [DEGREE, PLANE], [FRACTION, INTERVAL]),
    "eval_chebyu": (chebyu, [whole(-5, 40), COSINE], [DEGREE, PLANE], [FRACTION, INTERVAL]),
    "eval_chebyc": (lambda n, x: 2 * chebyt(n, x / 2), [DEGREE, COSINE]),
    "eval_chebys": (lambda n, x: chebyu(n, x / 2), [DEGREE, COSINE]),
    "eval_sh_legendre": (lambda n, x: legendre(n, 2 * x - 1), [DEGREE, COSINE]),
    "eval_sh_chebyt": (lambda n, x: chebyt(n, 2 * x - 1), [DEGREE, COSINE]),
    "eval_sh_chebyu": (lambda n, x: chebyu(n, 2 * x - 1), [DEGREE, COSINE]),
    "eval_gegenbauer": (
        gegenbauer,
        [DEGREE, near(-0.5, size(-1, 1.5)), COSINE],
        [DEGREE, MODERATE, PLANE],
    ),
    "eval_jacobi": (
        exact_zeros(mp.jacobi),
        [DEGREE, INDEX, INDEX, COSINE],
        [DEGREE, INDEX, INDEX, PLANE],
    ),
    "eval_laguerre": (lambda n, x: laguerre(n, 0, x), [DEGREE, WIDE], [FRACTION, LINE]),
    "eval_genlaguerre": (laguerre, [DEGREE, INDEX, WIDE], [DEGREE, INDEX, PLANE]),
    "eval_hermite": (hermite, [DEGREE, LINE]),
    "eval_hermitenorm": (lambda n, x: hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n, [DEGREE, LINE]),
    "ellipkm1": (lambda p: mp.pi / 2 / mp.agm(1, mp.sqrt(p)), [any_of(POSITIVE, CLOSE)]),
    "ellipkinc": (mp.ellipf, [signed(-8, 2, 0, np.pi / 2), PARAMETER]),
    "ellipeinc": (mp.ellipe, [signed(-8, 2, 0, np.pi / 2), PARAMETER]),
    "ellipj": (
        (*(functools.partial(mp.ellipfun, kind) for kind in ("sn", "cn", "dn")), amplitude),
        [signed(-8, 1.5, 0), any_of(size(-12, -0.01), near(1, minus(size(-9, -0.1))))],
    ),
    "elliprc": (mp.elliprc, [AXIS, signed(-12, 12)], [CLOSE, CLOSE], [PLANE, PLANE]),
    "elliprd": (mp.elliprd, [AXIS] * 3, [CLOSE, AXIS, CLOSE], [PLANE] * 3),
    "elliprf": (mp.elliprf, [AXIS] * 3, [CLOSE] * 3, [PLANE] * 3),
    "elliprg": (mp.elliprg, [AXIS] * 3, [CLOSE] * 3, [RIGHT] * 3),
    "elliprj": (mp.elliprj, [AXIS] * 4, [CLOSE, AXIS, CLOSE, CLOSE], [RIGHT] * 4),
    "jn": (mp.besselj, [DEGREE, TAILS]),
    "j1": (lambda x: mp.besselj(1, x), [TAILS]),
    "y0": (lambda x: bessely(0, x), [POSITIVE]),
    "y1": (lambda x: bessely(1, x), [POSITIVE]),
    "yn": (bessely, [whole(-3, 12), RADIUS]),
    "i0": (lambda x: mp.besseli(0, x), [WIDE]),
    "i1": (lambda x: mp.besseli(1, x), [WIDE]),
    "k1": (lambda x: besselk(1, x), [size(-20, 2.8)]),
    "kn": (besselk, [whole(-3, 12), size(-4, 2.7)]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [signed(-20, 12)]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [signed(-20, 12)]),
    "k0e": (lambda x: besselk(0, x) * mp.exp(x), [size(-20, 12)]),
    "k1e": (lambda x: besselk(1, x) * mp.exp(x), [size(-20, 12)]),
    "jvp": (lambda v, z: mp.besselj(v, z, 1), [ORDER, RADIUS], [ORDER, PLANE]),
    "yvp": (lambda v, z: (bessely(v - 1, z) - bessely(v + 1, z)) / 2, [ORDER, RADIUS]),
    "ivp": (lambda v, z: mp.besseli(v, z, 1), [FRACTION, size(-4, 2.7)]),
    "kvp": (lambda v, z: -(besselk(v - 1, z) + besselk(v + 1, z)) / 2, [ORDER, size(-4, 1)]),
    "spherical_jn": (regular(-1), [whole(0, 3), TAILS], [DEGREE, WIDE], [DEGREE, PLANE]),
    "spherical_in": (regular(1), [whole(0, 3), WIDE], [DEGREE, PLANE]),
    "spherical_yn": (spherical_yn, [whole(0, 9), signed(-8, 8)], [whole(0, 9), PLANE]),
    "spherical_kn": (spherical_kn, [whole(0, 9), signed(-8, 2.7)], [whole(0, 9), PLANE]),
    "hankel1": (hankel(1, False), [ORDER, signed(-4, 4)], [ORDER, plane(-4, 1.5)]),
    "hankel2": (hankel(-1, False), [ORDER, signed(-4, 4)], [ORDER, plane(-4, 1.5)]),
    "hankel1e": (hankel(1, True), [ORDER, size(-4, 7)], [ORDER, plane(-4, 2)]),
    "hankel2e": (hankel(-1, True), [ORDER, size(-4, 7)], [ORDER, plane(-4, 2)]),
    "log_iv": (
        lambda v, x: mp.log(mp.besseli(v, x, maxterms=10**5)),
        [any_of(size(-3, 3, 0, 1, 255), -0.5), size(-20, 3.5)],
        [MODERATE, size(1, 12)],
    ),
    "log_kv": (
        lambda v, x: mp.log(besselk(v, x)),
        [signed(-3, 3, 0, 1, 255), size(-20, 2)],
        [MODERATE, size(1, 12)],
    ),
    "airy": (
        [functools.partial(f, derivative=k) for f in (mp.airyai, mp.airybi) for k in (0, 1)],
        [signed(-20, 2, 0)],
        [PLANE],
    ),
    "airye": ([airye(k) for k in range(4)], [size(-20, 5)]),
    "struve": (mp.struveh, [any_of(ORDER, -0.5), size(-8, 3)], [whole(-1, 3), LINE]),
    "modstruve": (mp.struvel, [any_of(ORDER, -0.5), size(-8, 2.7)], [whole(-1, 3), LINE]),
}

# The arguments that have no derivative although they are floats, and those that have only one.
NO_DERIVATIVE = {name: 0 for name in FUNCTIONS if name.startswith("eval_")}
NO_DERIVATIVE |= dict.fromkeys(["struve", "modstruve"], 0)
ONCE_IN_ORDER = [name for name in FUNCTIONS if name.startswith("hankel") or name.endswith("vp")]
ONCE_IN_ORDER += ["log_kv"]


def derivative(function, args, wrt):
    """By central differences, in as many digits as their cancellation takes."""
    for digits in 40 + 30 * len(wrt), 220, 500:
        with mp.workdps(digits):
            point = [a if type(a) is int else mp.mpmathify(a) for a in args]
            steps = [(min(abs(point[i]), 1) or 1) * mp.mpf(10) ** -26 for i in wrt]
            terms = []
            for signs in itertools.product((1, -1), repeat=len(wrt)):
                moved = list(point)
                for i, sign, step in zip(wrt, signs, steps):
                    moved[i] += sign * step
                terms.append(mp.fprod(signs) * _cached(function, digits, *moved))
            total, scale = mp.fsum(terms), mp.fprod(2 * step for step in steps)
            noise = max(map(abs, terms)) * mp.mpf(10) ** (20 - digits)
            if abs(total) > noise or noise < 1e-300 * scale:
                break
    return complex(total / scale)


@functools.lru_cache(64, typed=True)
def _cached(function, digits, *args):
    return function(*args)


def error(computed, function, args, wrt):
    """Relative to the derivative, or beside a zero of it to its size a hundredth away.

    A mixed derivative may also be measured against the two on the Hessian's diagonal.
    """
    expected = derivative(function, args, wrt)
    if not 1e-280 < abs(expected) < 1e280 and not 1e-40 < abs(computed) < 1e250:
        return 0.0 if (abs(expected) < 1) == (abs(computed) < 1) else np.inf
    gap, sizes = abs(computed - expected), [abs(expected)]
    if not gap <= 1e-11 * sizes[0]:
        for i, a in enumerate(args):
            if type(a) is not int:
                moved = (*args[:i], a * 0.99 or 0.01, *args[i + 1 :])
                sizes.append(abs(derivative(function, moved, wrt)))
        if len(set(wrt)) == 2:
            sizes.append(np.prod([abs(derivative(function, args, (i, i))) ** 0.5 for i in wrt]))
    return gap / max(*sizes, 1e-300)


class Result(NamedTuple):
    error: float
    args: tuple
    wrt: tuple
    output: int
    computed: complex


def sweep(name, count, seed=0):
    """Every first and second derivative, at `count` points of each domain."""
    references, *domains = FUNCTIONS[name]
    rng, ours = np.random.default_rng([seed, *name.encode()]), getattr(special, name)
    outputs = [(ours, references)]
    if not callable(references):
        outputs = [(lambda *a, k=k: ours(*a)[k], f) for k, f in enumerate(references)]
    for domain in domains:
        points = [tuple(np.asarray(draw(rng)).item() for draw in domain) for _ in range(count)]
        columns = [np.array(column) for column in zip(*points)]
        free = [i for i, c in enumerate(columns) if c.dtype != int and i != NO_DERIVATIVE.get(name)]
        if name == "multigammaln":
            columns[1] = points[0][1]
        orders = [
            *[()] * name.endswith(("_iv", "_kv")),
            *zip(free),
            *itertools.combinations_with_replacement(free, 2),
        ]
        for wrt, (k, (function, reference)) in itertools.product(orders, enumerate(outputs)):
            if wrt == (0, 0) and name in ONCE_IN_ORDER:
                continue
            for args, computed in zip(points, elementwise(function, columns, wrt)):
                yield Result(error(computed, reference, args, wrt), args, wrt, k, computed)
