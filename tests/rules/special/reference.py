"""The special functions and their derivatives in mpmath, at 40 digits or more."""

import mpmath as mp
import scipy.special

DIGITS = 40


def _gamma_tail(a, x, upper):
    if a < 1e3:
        return mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True)
    with mp.extradps(int((x - a) ** 2 / (4 * a)) if upper else 0):
        series = mp.hyp1f1(1, a + 1, x, maxterms=10**8, force_series=True)
        lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * series
        return 1 - lower if upper else lower


def _beta_tail(a, b, x, y):
    """I_x(a, b) by the continued fraction DLMF 8.17.22, which is quick left of the mean."""
    numerator, denominator, fraction = mp.mpf(1), mp.mpf(0), mp.mpf(1)
    for n in range(1, 10**6):
        m = n // 2
        d = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        d *= x / ((a + n - 1) * (a + n))
        numerator, denominator = 1 + d / numerator, 1 / (1 + d * denominator)
        fraction *= numerator * denominator
        if n % 2 and abs(numerator * denominator - 1) < 1000 * mp.eps:
            break
    gammas = mp.loggamma(a + b) - mp.loggamma(a + 1) - mp.loggamma(b)
    return mp.exp(a * mp.log(x) + b * mp.log(y) + gammas) / fraction


def _cdf(name, point):
    """The distribution function less a constant, chosen to keep its digits near `point`."""
    *parameters, x = point
    if name == "gamma":
        upper = x > parameters[0]
        return (lambda a, x: (-1) ** upper * _gamma_tail(a, x, upper)), int(upper)
    if name == "beta":
        a, b = parameters
        if x < (a + 1) / (a + b + 2):
            return (lambda a, b, x: _beta_tail(a, b, x, 1 - x)), 0
        return (lambda a, b, x: -_beta_tail(b, a, 1 - x, x)), 1

    def student(df, t):
        inner, outer = t * t / (df + t * t), df / (df + t * t)
        if abs(x) < 1.5:
            return mp.sign(t) * _beta_tail(mp.mpf(0.5), df / 2, inner, outer) / 2
        return -mp.sign(t) * _beta_tail(df / 2, mp.mpf(0.5), outer, inner) / 2

    return student, (0.5 if abs(x) < 1.5 else int(x > 0))


def _differentiate(function, point, wrt):
    """Central differences, at a precision that leaves DIGITS after the cancellation."""
    if not wrt:
        return function(*point)
    i = wrt[0]
    scale = abs(point[i]) if point[i] != 1 and abs(point[i]) else 1
    step = min(scale, abs(1 - point[i]) or 1) * mp.mpf(10) ** (-DIGITS // 2)
    above, below = ([*point[:i], point[i] + s, *point[i + 1 :]] for s in (step, -step))
    change = _differentiate(function, above, wrt[1:]) - _differentiate(function, below, wrt[1:])
    return change / (2 * step)


def _quantile_derivative(name, family, point, wrt):
    """Solve F(x) = p by Newton's method, then differentiate that equation."""
    *parameters, p = point
    last = len(parameters)
    floats = [float(value) for value in point]
    x = mp.mpf(getattr(scipy.special, name)(*floats))
    if family == "beta" and x > 0.5:
        rest = scipy.special.betainccinv(floats[1], floats[0], floats[2])
        mp.mp.dps -= int(mp.log10(rest))
        x = 1 - mp.mpf(rest)
    cdf, constant = _cdf(family, [*parameters, x])

    def partial(*wrt):
        return _differentiate(cdf, [*parameters, x], wrt)

    for _ in range(3):
        x -= (partial() - (p - constant)) / partial(last)
    density = partial(last)
    rates = {i: (1 if i == last else -partial(i)) / density for i in set(wrt)}
    if len(wrt) == 1:
        return rates[wrt[0]]
    i, j = wrt
    total = partial(last, last) * rates[i] * rates[j]
    total += sum(partial(k, last) * rates[other] for k, other in [(i, j), (j, i)] if k != last)
    return -(total + (partial(i, j) if last not in wrt else 0)) / density


_LONG = {"maxterms": 10**6, "maxprec": 10**5}


def _bessel_i(v, z):
    return mp.besseli(abs(v) if mp.isint(v) else v, z, **_LONG)


def _bessel_k(v, z):
    """mpmath's own besselk loses every digit where z is near a large order."""
    if abs(z) > 200 + 4 * abs(v):
        return mp.besselk(v, z)
    offset = +mp.eps if mp.isint(v) else 0
    with mp.workdps(2 * mp.mp.dps + int(abs(z))):
        v += offset
        return mp.pi / 2 * (_bessel_i(-v, z) - _bessel_i(v, z)) / mp.sinpi(v)


FUNCTIONS = {
    "jv": lambda v, z: mp.besselj(v, z, **_LONG),
    "yv": lambda v, z: mp.bessely(v, z, **_LONG),
    "iv": _bessel_i,
    "kv": _bessel_k,
    "ive": lambda v, z: _bessel_i(v, z) * mp.exp(-mp.sign(mp.re(z)) * z),
    "kve": lambda v, z: _bessel_k(v, z) * mp.exp(z),
    "j0": lambda x: mp.besselj(0, x),
    "k0": lambda x: _bessel_k(0, x),
    "hyp1f1": lambda *args: mp.hyp1f1(*args, **_LONG),
    "hyp2f1": lambda *args: mp.hyp2f1(*args, **_LONG),
    "ellipk": mp.ellipk,
    "ellipe": mp.ellipe,
    "lambertw": lambda z, k=0: mp.lambertw(z, int(k)),
    "wofz": lambda z: mp.exp(-z * z) * mp.erfc(-1j * z),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
}
CDFS = {"gammainc": "gamma", "gammaincc": "gamma", "betainc": "beta", "stdtr": "student"}
QUANTILES = {"gammaincinv": "gamma", "betaincinv": "beta", "stdtrit": "student"}


def derivative(name, args, wrt):
    """A derivative of a function of `interop.rules.special`, with one position for each order.

    For complex z, ive is not holomorphic. This gives its derivative along the real axis.
    """
    if name in ("kv", "kve") and args[0] == 0 and 0 in wrt:
        return 0j  # K is even in its order
    if name.startswith("hyp"):
        degrees = [-a for i, a in enumerate(args[:-2]) if a <= 0 and a % 1 == 0 and i not in wrt]
        if degrees and wrt.count(len(args) - 1) > min(degrees):
            return 0j  # a polynomial of lower degree; differences would give their own noise
    # A small argument, or a large one, can leave the function nearly flat on its scale.
    spread = max(abs(int(mp.log10(abs(value)))) for value in args if value)
    if name in ("iv", "ive") and args[0] == 0 and 0 in wrt:
        spread += min(int(abs(args[1])), 400)  # the derivative is -K, beside a value of I
    with mp.workdps(DIGITS + len(wrt) * (DIGITS // 2 + 2 * spread)):
        point = [mp.mpmathify(value) for value in args]
        if name in QUANTILES:
            return complex(_quantile_derivative(name, QUANTILES[name], point, wrt))
        function = _cdf(CDFS[name], point)[0] if name in CDFS else FUNCTIONS[name]
        result = _differentiate(function, point, wrt)
        if name == "ive":
            result *= mp.expj(mp.sign(mp.re(point[1])) * mp.im(point[1]))
        return complex(-result if name == "gammaincc" else result)


def value(name, args):
    """A function of `interop.rules.special`."""
    with mp.workdps(DIGITS):
        point = [mp.mpmathify(value) for value in args]
        if name in QUANTILES:
            return complex(_quantile(name, point))
        if name == "ive":
            return complex(_bessel_i(*point) * mp.exp(-abs(mp.re(point[1]))))
        if name not in CDFS:
            return complex(FUNCTIONS[name](*point))
        function, constant = _cdf(CDFS[name], point)
        if name == "gammaincc":
            return complex(1 - constant - function(*point))
        return complex(constant + function(*point))


def _quantile(name, point):
    """In the lower tail, by bisection in ln |x|."""
    *parameters, p = point
    sign, ends = 1, [-700, 0]
    if name == "gammaincinv":
        ends = [mp.log(point[0] - 40 * mp.sqrt(point[0])), mp.log(point[0])]
    if name == "stdtrit":
        sign, ends = -1, [700, 1]
    for _ in range(64):
        middle = mp.mpf(sum(ends)) / 2
        at = [*parameters, sign * mp.exp(middle)]
        function, constant = _cdf(QUANTILES[name], at)
        ends[int(constant + function(*at) > p)] = middle
    return at[-1]
