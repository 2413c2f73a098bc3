"""The kinds of rule that every transform is tested on, and the test of one cell of that table."""

import functools
import itertools

import numpy as np
import pytest

import engines
from interop_conformance.suite import (
    both,
    formula,
    frule,
    host_array,
    host_both,
    host_only,
    partials,
    rrule,
)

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


def cells(transforms, complex_is_slow=False):
    """The parameters of `check_cell`. A slow transform takes every kind at once, in one program."""
    for name, (run, order, slow) in transforms.items():
        together = ["all", "host_only"] if order > 1 else ["all"]
        for kind, complex_ in itertools.product(together if slow else KINDS, (False, True)):
            label = f"{name}-{kind}-{'complex' if complex_ else 'real'}"
            marks = [pytest.mark.slow] * (slow or (complex_ and complex_is_slow))
            yield pytest.param(run, order, kind, complex_, id=label, marks=marks)


def check_cell(transform, order, kind, complex_, xp):
    """`transform` gives the same of a primitive as of the engine's own operations.

    Beyond first order, a primitive with only host rules must refuse.
    """
    able = [f for f in KINDS.values() if order < 2 or f is not host_only]
    f = KINDS.get(kind) or (lambda x, w: xp.stack([each(x, w) for each in able]).mean(0))
    ours = real_function(f, xp, complex_)
    if kind == "host_only" and order > 1:
        with pytest.raises(Exception, match="only host rules, which are first order"):
            transform(ours)
    else:
        engines.assert_close(transform(ours), _native(transform, xp, complex_))


def slope_on(name, f, x):
    """For worker processes, which cannot import a test module."""
    engine = engines.load(name)
    return engines.to_numpy(engines.grad(engine, lambda x: f(x, 1.0))(engine.array(x)))
