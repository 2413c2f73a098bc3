"""One function, exp(x) sin(x w), as a primitive with each kind of rule.

No engine can differentiate any of the bodies, so a rule that is bypassed shows as a wrong result.
"""

import functools

import numpy as np
import pytest

import engines
import interop
from interop import Thunk


def formula(xp, x, w):
    return xp.exp(x) * xp.sin(x * w)


def _array_primitive(name):
    def body(x, w):
        return interop.stop_gradient(formula(interop.namespace(x, w), x, w))

    body.__name__ = body.__qualname__ = name
    return interop.primitive(body)


def _host_primitive(name):
    def body(x, w):
        assert type(x) is np.ndarray
        return formula(np, x, w)

    body.__name__ = body.__qualname__ = name
    return interop.primitive(body, host=True, elementwise=True)


def _add_rrule(f, **options):
    @f.rrule(**options)
    def _(x, w):
        xp = interop.namespace(x, w)
        y, saved = f(x, w), xp.exp(x) * xp.cos(x * w)
        return y, lambda dy: (
            Thunk(lambda: dy * xp.conj(y + w * saved)),
            Thunk(lambda: dy * xp.conj(x * saved)),
        )


def _add_frule(f, **options):
    @f.frule(**options)
    def _(tangents, x, w):
        xp, (dx, dw) = interop.namespace(x, w), tangents
        y = f(x, w)
        return y, y * dx + xp.exp(x) * xp.cos(x * w) * (dx * w + x * dw)


def _add_partials(f, **options):
    @f.partials(**options)
    def _(y, x, w):
        xp = interop.namespace(x, w)
        saved = xp.exp(x) * xp.cos(x * w)
        return y + w * saved, x * saved


rrule = _array_primitive("rrule")
_add_rrule(rrule)

frule = _array_primitive("frule")
_add_frule(frule)

both = _array_primitive("both")
_add_rrule(both)
_add_frule(both)

partials = _array_primitive("partials")
_add_partials(partials)

host_array = _host_primitive("host_array")
_add_rrule(host_array, host=False)

host_both = _host_primitive("host_both")
_add_rrule(host_both)
_add_frule(host_both)
_add_partials(host_both, host=False)

host_only = _host_primitive("host_only")
_add_rrule(host_only)
_add_frule(host_only)

KINDS = {f.__name__: f for f in (rrule, frule, both, partials, host_array, host_both, host_only)}

X = np.array([0.3, -0.7, 1.1])
W = np.array([[0.8], [-0.4]])


def real_function(f, xp, complex_):
    """A real function of `X` and `W` that goes through `f`, on real or on complex values.

    The other term keeps a dropped derivative from being an error by luck.
    """

    def real(x, w):
        return f(x, w) ** 2 + x**3 * w

    def through_complex(x, w):
        y = f(x * (1 + 0.5j), w * (0.7 - 0.2j) + 0.1j)
        return xp.real(y * (0.3 + 1j)) * xp.imag(y) + x**3 * w

    return through_complex if complex_ else real


@functools.cache
def _native(transform, xp, complex_):
    return transform(real_function(lambda x, w: formula(xp, x, w), xp, complex_))


def check_cell(transform, order, kind, complex_, xp):
    """`transform` gives the same of a primitive as of the engine's own operations.

    Beyond first order, a primitive with only host rules must refuse.
    """
    ours = real_function(KINDS[kind], xp, complex_)
    if kind == "host_only" and order > 1:
        with pytest.raises(Exception, match="only host rules, which are first order"):
            transform(ours)
    else:
        engines.assert_close(transform(ours), _native(transform, xp, complex_))


def slope_on(name, f, x):
    """For worker processes, which cannot import a test module."""
    engine = engines.load(name)
    return engines.to_numpy(engines.grad(engine, lambda x: f(x, 1.0))(engine.array(x)))
