"""Host code in a jitted scan, on 8 elements: the time of a step, for value and gradient.

jaxbind is optional, and is in requirements/bridges.txt.
"""

import importlib.util
from pathlib import Path

import jax
import jax.numpy as jnp
import numba
import numpy as np
import scipy.special
from steps import Jax
from timing import duration, print_table, side_by_side

import interop

JAX, STEPS = Jax(), 1000
X = np.linspace(0.1, 1, 8)


def dawsn_slope(y, x):
    return 1 - 2 * x * y


def with_partials(fn, slope, **options):
    f = interop.primitive(fn, **options)
    f.partials(slope, host=False)
    return f


def with_array_rule(value, slope):
    f = jax.custom_jvp(value)
    f.defjvp(lambda xs, ts: (y := f(*xs), slope(y, *xs) * ts[0]))
    return f


def by_callback(fn):
    return lambda x: jax.pure_callback(
        lambda x: fn(np.asarray(x)), jax.ShapeDtypeStruct(x.shape, x.dtype), x
    )


def by_jaxbind(fn, slope):
    """Its own derivative is the host's."""
    from jaxbind import get_nonlinear_call

    def value(out, args, options):
        out[0][()] = fn(args[0])

    def linear(out, args, options):
        out[0][()] = args[1] * slope(fn(args[0]), args[0])

    def shapes(*args, **options):
        return ((args[0].shape, args[0].dtype),)

    f = get_nonlinear_call(value, (linear, linear), shapes, shapes)
    return lambda x: f(x)[0]


@numba.njit
def gaussian(x):
    return np.exp(-x * x)


def gaussian_slope(y, x):
    return -2 * x * y


in_python = interop.primitive(lambda x: scipy.special.dawsn(x), host=True, elementwise=True)
in_python.rrule(lambda x: (y := scipy.special.dawsn(x), lambda dy: dy * dawsn_slope(y, x)))


@interop.primitive
@numba.guvectorize(["(f8, f8, f8[:], f8[:])"], "(),()->(),()")
def kepler(mean, e, sin_f, cos_f):
    anomaly, step = mean + e * np.sin(mean), 1.0
    while abs(step) > 1e-6:  # Halley's method triples the digits.
        sin, cos = np.sin(anomaly), np.cos(anomaly)
        error = anomaly - e * sin - mean
        step = error / (1 - e * cos - error * e * sin / (2 - 2 * e * cos))
        anomaly -= step
    sin, cos = sin - step * (cos + step * sin / 2), cos + step * (sin - step * cos / 2)
    sin_f[0], cos_f[0] = np.sqrt(1 - e * e) * sin / (1 - e * cos), (cos - e) / (1 - e * cos)


@kepler.partials(host=False)
def kepler_partials(y, mean, e):
    sin, cos = y
    by_mean, by_e = (1 + e * cos) ** 2 / (1 - e**2) ** 1.5, (2 + e * cos) * sin / (1 - e**2)
    return (cos * by_mean, cos * by_e), (-sin * by_mean, -sin * by_e)


def exoplanet_core():
    """Its handler for XLA, with the same rule. Its own Python for that needs an older JAX."""
    package = Path(importlib.util.find_spec("exoplanet_core").origin).parent
    (library,) = package.glob("jax/cpu_driver.*.so")
    driver = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("cpu_driver", library)
    )
    jax.ffi.register_ffi_target("kepler", driver.registrations()["solve_kepler"], api_version=0)

    @jax.custom_jvp
    def solve(mean, e):
        call = jax.ffi.ffi_call("kepler", (mean, mean), custom_call_api_version=1)
        return call(np.int32(mean.size), mean, e)

    @solve.defjvp
    def _(xs, tangents):
        y = solve(*xs)
        return y, tuple(a * tangents[0] + b * tangents[1] for a, b in kepler_partials(y, *xs))

    return solve


def orbit(solve):
    return lambda x: 1 + 0.1 * sum(solve(x, jnp.full_like(x, 0.3)))


def scanned(f):
    def loss(x):
        return jax.lax.scan(lambda c, _: (x + 0.5 * f(c), None), x, length=STEPS)[0].sum()

    return JAX.reverse(loss, JAX.array(X))


def pairs():
    dawsn = scipy.special.dawsn
    kernels = [
        ("A ufunc", dawsn, dawsn_slope),
        ("A Numba function", gaussian, gaussian_slope),
    ]
    has_jaxbind = importlib.util.find_spec("jaxbind")
    for name, fn, slope in kernels:
        ours = with_partials(fn, slope, host=True, elementwise=True)
        yield name, "`pure_callback`", ours, with_array_rule(by_callback(fn), slope)
        if has_jaxbind:
            yield name, "jaxbind", ours, with_array_rule(by_jaxbind(fn, slope), slope)
    yield (
        "Kepler's equation in Numba",
        "exoplanet-core's C++",
        orbit(kepler),
        orbit(exoplanet_core()),
    )
    if has_jaxbind:
        plain = with_partials(in_python.fn, dawsn_slope, host=True, elementwise=True)
        theirs = by_jaxbind(dawsn, dawsn_slope)
        yield "Python, with an array rule", "jaxbind", plain, with_array_rule(theirs, dawsn_slope)
        yield "Python, with a host rrule", "jaxbind", in_python, theirs


def rows():
    for name, against, *functions in pairs():
        a, b = (seconds / STEPS for seconds in side_by_side(*map(scanned, functions)))
        yield name, against, duration(a), duration(b), f"{b / a:.2f}x"


if __name__ == "__main__":
    print_table(("Case", "Against", "Ours", "Theirs", "Speed"), rows())
