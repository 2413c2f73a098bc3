"""Running PyTensor graphs in tests. Its Python linker serves, since C and Numba compile slowly."""

from importlib.util import find_spec

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile import Mode

PYTHON = Mode("py", "fast_run")
HAS_JAX = bool(find_spec("jax"))

# None is PyTensor's default: C for PyTensor 2, and Numba for 3.
each_backend = pytest.mark.parametrize(
    "mode",
    [
        pytest.param(PYTHON, id="python"),
        pytest.param(None, id="default", marks=pytest.mark.slow),
        pytest.param("JAX", id="jax", marks=pytest.mark.skipif(not HAS_JAX, reason="needs JAX")),
    ],
)

# PyTensor adds its graph to an error's message, and warns if the error takes more than a message.
raises_no_derivative = pytest.mark.filterwarnings("ignore:.*does not allow us to add")

pushforward = getattr(pytensor.gradient, "pushforward", pytensor.gradient.Rop)


def unknown(value):
    """An input like `value`, of whose sizes only those that broadcast are known."""
    value = np.asarray(value)
    return pt.tensor(dtype=value.dtype.name, shape=[1 if n == 1 else None for n in value.shape])


def known(value):
    value = np.asarray(value)
    return pt.tensor(dtype=value.dtype.name, shape=value.shape)


def compiled(fn, *values, mode=PYTHON, inputs=unknown):
    xs = list(map(inputs, values))
    # Loops and constants are compiled by the default linker, whatever the function's is.
    flags = {} if mode in (None, "JAX") else {"mode": PYTHON, "cxx": ""}
    with pytensor.config.change_flags(**flags):
        return pytensor.function(xs, fn(*xs), mode=mode, on_unused_input="ignore")


def run(fn, *values, **options):
    return compiled(fn, *values, **options)(*values)


def value_and_grad(fn, wrt=None):
    def both(*xs):
        total = fn(*xs).sum()
        return [total, *pt.grad(total, [xs[i] for i in wrt or range(len(xs))])]

    return both


def assert_close(actual, expected, rtol=1e-10):
    if not isinstance(actual, list | tuple):
        actual, expected = [actual], [expected]
    for a, e in zip(actual, expected, strict=True):
        assert np.shape(a) == np.shape(e)
        np.testing.assert_allclose(a, e, rtol=rtol, atol=rtol * np.abs(e).max(initial=0))
        assert not np.isnan(a).any()
