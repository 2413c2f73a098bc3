"""A rule that is told which gradients are needed."""

import numpy as np
import pytest

import interop
from engines import FUNCTIONAL, NAMES, assert_close, derivative, each, grad

X = np.array([0.3, 0.7])


def product(host, told):
    f = interop.primitive(lambda a, p, n: a * p["b"] * n, host=host, out=lambda a, p, n: a)

    @f.rrule(needs=True)
    def _(needs, a, p, n):
        told.append(needs)
        kept = p["b"] if needs[0] else None, a if needs[1]["b"] else None

        def pullback(dy):
            da, db = (x if x is None else dy * x * n for x in kept)
            return da, {"b": db}, None

        return f(a, p, n), pullback

    return f


@each(sorted({*NAMES, *FUNCTIONAL}))
@pytest.mark.parametrize("host", [False, True])
def test_each_call_has_its_own(engine, host):
    told = []
    f, x = product(host, told), engine.array(X)
    assert_close(grad(engine, lambda a: f(a, {"b": 2 * X}, 3))(x), 6 * X)
    assert_close(grad(engine, lambda b: f(X, {"b": b}, 3))(x), 3 * X)
    assert told == [(True, {"b": False}, False), (False, {"b": True}, False)]


@each()
def test_forward_mode_and_second_order(engine):
    f, x = product(False, []), engine.array(X)

    def slope(b):
        return grad(engine, lambda a: f(a, {"b": b}, 3) ** 2)(x)

    for mode in grad, derivative:
        assert_close(mode(engine, slope)(x), 36 * X * X)
