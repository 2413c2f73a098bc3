"""The ways in which users pass arguments, and the rules that they can see."""

import numpy as np
import pytest

import interop
from engines import load
from interop.rules import stable
from rules.special.derivatives import jacobian

X = np.array([0.5, 1.5])
OF_ONE_ARRAY = {
    "norm": stable.norm,
    "prod": stable.prod,
    "cumprod": lambda a: stable.cumprod(a, 0).sum(),
    "logsumexp": stable.logsumexp,
    "weighted logsumexp": lambda a: stable.logsumexp(a, b=np.arange(1.0, 10).reshape(3, 3)),
    "logsumexp's weights": lambda b: stable.logsumexp(np.arange(3.0), b=b),
}


@pytest.mark.parametrize("name", OF_ONE_ARRAY)
def test_a_list_of_tracked_values_is_an_array(engine, mode, name):
    function = OF_ONE_ARRAY[name]
    computed = jacobian(lambda x: function([x[1], 2.0, x[0]]), X, engine, mode)
    expected = jacobian(function, [X[1], 2.0, X[0]], engine)[[2, 0]]
    np.testing.assert_allclose(computed, expected, rtol=1e-14)


def test_numpy_integers_are_numbers(engine):
    two = np.int64(2)
    computed = jacobian(lambda x: (stable.power(x, two) + stable.xlogy(two, x)).sum(), X, engine)
    np.testing.assert_allclose(computed, 2 * X + 2 / X, rtol=1e-15)


@pytest.mark.parametrize("name", stable.__all__)
def test_the_public_function_carries_the_rule(name):
    function, rest = getattr(stable, name), [2.0] * (name in ("power", "xlogy", "logaddexp"))
    with interop.record() as ran:
        jacobian(lambda x: function(x, *rest).sum(), X, load("autograd"))
    assert function in [entry.primitive for entry in ran]
