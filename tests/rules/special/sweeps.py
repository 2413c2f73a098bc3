"""Random points across each function's domain, and the error of its derivatives there.

The tests take a few points from each sweep, and benchmarks/special_accuracy.py takes many.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

from interop.rules import special
from rules.special import reference
from rules.special.derivatives import elementwise


def spread(rng, low, high, size):
    """Log-uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def signs(rng, size):
    return rng.choice([-1.0, 1.0], size)


def mixture(rng, *columns):
    return np.choose(rng.integers(len(columns), size=len(columns[0])), columns)


def parameter(rng, largest, size):
    """Of either sign: generic, tiny, or at or beside an integer or a half-integer."""
    generic = spread(rng, 0.1, largest, size)
    whole = np.round(generic)
    beside = whole + signs(rng, size) * spread(rng, 1e-10, 1e-2, size)
    return signs(rng, size) * mixture(rng, generic, generic, generic, whole, whole + 0.5, beside)


def turned(rng, radius):
    """At any angle, and often close to an axis."""
    size = len(radius)
    axis = np.pi / 2 * rng.integers(4, size=size) + signs(rng, size) * spread(rng, 1e-9, 0.1, size)
    return radius * np.exp(1j * mixture(rng, rng.uniform(-np.pi, np.pi, size), axis))


def bessel(rng, size):
    v = parameter(rng, 500, size)
    turning = (abs(v) + 1) * spread(rng, 0.6, 1.6, size)
    return v, mixture(rng, spread(rng, 1e-8, 1e6, size), spread(rng, 0.1, 100, size), turning)


def complex_bessel(rng, size):
    v, x = bessel(rng, size)
    return v, turned(rng, x)


def probability(rng, size):
    lower, upper = spread(rng, 1e-100, 0.1, size), 1 - spread(rng, 1e-15, 0.1, size)
    return mixture(rng, rng.random(size), rng.random(size), lower, upper)


def shape(rng, size):
    moderate = spread(rng, 0.1, 300, size)
    return mixture(rng, spread(rng, 1e-8, 1e8, size), moderate, np.ceil(moderate))


def gamma_quantile(rng, size):
    return shape(rng, size), probability(rng, size)


def gamma(rng, size):
    a, p = gamma_quantile(rng, size)
    x = scipy.special.gammaincinv(a, p)
    anywhere = mixture(rng, spread(rng, 1e-30, 700, size), spread(rng, 0.1, 50, size))
    return a, np.where((a < 100) & ((x < 1e-100) | (rng.random(size) < 0.5)), anywhere, x)


def beta_quantile(rng, size):
    return shape(rng, size), shape(rng, size), probability(rng, size)


def beta(rng, size):
    a, b, p = beta_quantile(rng, size)
    x = scipy.special.betaincinv(a, b, p)
    return a, b, np.where((x < 1e-100) | (x > 1 - 1e-14), probability(rng, size), x)


def degrees(rng, size):
    return mixture(rng, spread(rng, 1e-3, 1e12, size), spread(rng, 0.5, 100, size))


def student(rng, size):
    t = mixture(rng, spread(rng, 1e-8, 1e12, size), spread(rng, 0.1, 35, size))
    return degrees(rng, size), signs(rng, size) * t


def student_quantile(rng, size):
    return degrees(rng, size), probability(rng, size)


def lower_parameter(rng, largest, size):
    c = parameter(rng, largest, size)
    return np.where((c % 1 == 0) | (rng.random(size) < 0.5), abs(c) + (c == 0), c)


def confluent(rng, size):
    x = signs(rng, size) * mixture(rng, spread(rng, 1e-6, 1e6, size), spread(rng, 0.5, 700, size))
    return parameter(rng, 200, size), lower_parameter(rng, 200, size), x


def complex_confluent(rng, size):
    a, c, x = confluent(rng, size)
    return a, c, turned(rng, x)


def gauss(rng, size):
    x = mixture(
        rng,
        rng.uniform(-2, 1, size),
        1 - spread(rng, 1e-12, 1, size),
        -spread(rng, 1e-6, 1e8, size),
    )
    return parameter(rng, 50, size), parameter(rng, 50, size), lower_parameter(rng, 50, size), x


def complex_gauss(rng, size):
    radius = mixture(rng, spread(rng, 1e-3, 1e6, size), spread(rng, 0.7, 1.5, size))
    z = mixture(rng, turned(rng, radius), 1 + turned(rng, spread(rng, 1e-6, 1, size)))
    return *gauss(rng, size)[:3], z


def positive(rng, size):
    return (mixture(rng, spread(rng, 1e-12, 1e4, size), spread(rng, 0.5, 30, size)),)


def line(rng, size):
    return (signs(rng, size) * positive(rng, size)[0],)


def plane(rng, size):
    return (turned(rng, positive(rng, size)[0]),)


def below_one(rng, size):
    small = signs(rng, size) * spread(rng, 1e-15, 1, size)
    return (mixture(rng, 1 - spread(rng, 1e-15, 1e15, size), small),)


def branches(rng, size):
    near = -1 / np.e + turned(rng, spread(rng, 1e-14, 0.3, size))
    z = mixture(rng, turned(rng, spread(rng, 1e-30, 1e30, size)), near)
    return z, rng.integers(-2, 3, size)


class Sweep(NamedTuple):
    function: str
    wrt: tuple[int, ...]  # an argument's position for each differentiation
    sample: Callable

    def __str__(self):
        return f"{self.function}-{''.join(map(str, self.wrt))}-{self.sample.__name__}"


def _sweeps(functions, orders, *samplers):
    return [
        Sweep(function, tuple(map(int, wrt)), sample)
        for function in functions.split()
        for sample in samplers
        for wrt in orders.split()
    ]


SWEEPS = [
    *_sweeps("jv yv iv kv ive kve", "0 1 01 11", bessel, complex_bessel),
    *_sweeps("j0", "0 00", line),
    *_sweeps("k0", "0 00", positive),
    *_sweeps("gammainc gammaincc", "0 1 00 01 11", gamma),
    *_sweeps("betainc", "0 1 2 00 01 11 02 12 22", beta),
    *_sweeps("stdtr", "0 1 00 01 11", student),
    *_sweeps("gammaincinv", "0 1 00 01 11", gamma_quantile),
    *_sweeps("betaincinv", "0 1 2 00 01 11 02 12 22", beta_quantile),
    *_sweeps("stdtrit", "0 1 00 01 11", student_quantile),
    *_sweeps("hyp1f1", "0 1 2 02 22", confluent, complex_confluent),
    *_sweeps("hyp2f1", "0 1 2 3 03 33", gauss, complex_gauss),
    *_sweeps("ellipk ellipe", "0 00", below_one),
    *_sweeps("lambertw", "0 00", branches),
    *_sweeps("wofz erfcx", "0 00", line, plane),
]


def _ordinary(values):
    return (abs(values) > 1e-280) & (abs(values) < 1e280)


def points(sweep, count, seed=0):
    """`count` points at which the function neither overflows nor underflows, as columns."""
    rng = np.random.default_rng([seed, zlib.crc32(str(sweep).encode())])
    args = sweep.sample(rng, 20 * count)
    with np.errstate(all="ignore"):
        value = getattr(scipy.special, sweep.function)(*args)
    keep = _ordinary(value)
    if sweep.function == "betaincinv":
        keep &= _ordinary(scipy.special.betainccinv(args[1], args[0], args[2]))
    if sweep.function.endswith("incinv") and len(sweep.wrt) == 2:
        keep &= np.min(args[:-1], axis=0) < 1e5
    if sweep.function == "stdtrit":
        keep &= abs(value) < 1e100  # SciPy's search for t stops near 1e153
    return [column[keep][:count] for column in args]


def errors(sweep, args):
    """The relative error at each point. It is NaN where the library declined to answer."""
    with np.errstate(all="ignore"):
        computed = elementwise(getattr(special, sweep.function), args, sweep.wrt)
        rows = zip(*(column.tolist() for column in args))
        expected = np.array([reference.derivative(sweep.function, row, sweep.wrt) for row in rows])
        error = abs(computed - expected) / np.maximum(abs(expected), 1e-280)
    return np.where(abs(expected) < 1e280, error, 0.0)
