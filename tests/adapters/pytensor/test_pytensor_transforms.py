"""Every kind of rule under every transform, against PyTensor's own derivative of the formula."""

import functools
import inspect

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import hessian, hessian_vector_product, jacobian
from pytensor.graph import vectorize_graph

from graphs import PYTHON, assert_close, each_backend, known, pushforward, run, value_and_grad
from interop import UnsupportedError
from interop.rules import special
from interop_conformance import suite

NAMES = "rrule", "frule", "both", "partials", "host_array", "host_both", "host_only"
KINDS = {name: getattr(suite, name) for name in NAMES}
X, W = np.array([0.3, -0.7, 1.1]), np.array([[0.8], [-0.4]])


def gradient(f, x, w):
    return value_and_grad(f)(x, w)


def jvp(f, x, w):
    return pushforward(f(x, w), [x, w], [pt.cos(x), w**2])


def jvp_by_the_op(f, x, w):
    option = list(inspect.signature(pushforward).parameters)[-1]
    return pushforward(f(x, w), [x, w], [pt.cos(x), w**2], **{option: True})


def jacobian_by_scan(f, x, w):
    return jacobian(f(x, w).sum(0), x)


def jacobian_by_vectorize(f, x, w):
    return jacobian(f(x, w).sum(0), [x, w], vectorize=True)


def rows(x):
    return pt.stack([x, 2 * x, x - 1, -x])


def vectorized(f, x, w):
    return vectorize_graph(f(x, w), {x: rows(rows(x))})


def gradient_of_vectorized(f, x, w):
    return value_and_grad(lambda x, w: vectorize_graph(f(x, w), {x: rows(x)}) ** 2)(x, w)


def vectorized_gradient(f, x, w):
    return vectorize_graph(gradient(f, x, w), {x: rows(x)[:, None], w: pt.stack([w, -2 * w])})


def vectorized_jvp(f, x, w):
    return vectorize_graph(jvp(f, x, w), {w: rows(w)})


def scanned(f, x, w):
    def last(x, w):
        def step(x, w):
            return pt.sin(f(x, w).sum(0))

        return pytensor.scan(step, [], [x], [w], n_steps=3, return_updates=False)[-1]

    return value_and_grad(last)(x, w)


def second(f, x, w):
    return hessian(f(x, w).sum(), x)


def reverse_over_reverse(f, x, w):
    return hessian_vector_product(f(x, w).sum(), [x, w], [pt.cos(x), w**2])


def forward_over_reverse(f, x, w):
    return pushforward(gradient(f, x, w)[1], [x, w], [pt.cos(x), w**2])


def reverse_over_forward(f, x, w):
    return value_and_grad(lambda x, w: jvp(f, x, w) ** 2)(x, w)


def gradient_of_vectorized_gradient(f, x, w):
    return value_and_grad(lambda x, w: vectorized_gradient(f, x, w)[2] ** 2)(x, w)


def vectorized_second(f, x, w):
    return vectorize_graph(reverse_over_reverse(f, x, w), {x: rows(x)})


def third(f, x, w):
    return value_and_grad(lambda x, w: reverse_over_reverse(f, x, w)[0] ** 2)(x, w)


FIRST_ORDER = [gradient, jvp, jvp_by_the_op, jacobian_by_scan, jacobian_by_vectorize, scanned]
FIRST_ORDER += [vectorized, gradient_of_vectorized, vectorized_gradient, vectorized_jvp]
HIGHER_ORDER = [second, reverse_over_reverse, forward_over_reverse, reverse_over_forward, third]
HIGHER_ORDER += [gradient_of_vectorized_gradient, vectorized_second]


def transformed(transform, f, **options):
    """The other term keeps a dropped derivative from being an error by luck."""
    return run(lambda x, w: transform(lambda x, w: f(x, w) + x**3 * w, x, w), X, W, **options)


@functools.cache
def native(transform):
    return transformed(transform, functools.partial(suite.formula, pt), mode="FAST_COMPILE")


def mean_of(names):
    return lambda x, w: sum(KINDS[name](x, w) for name in names) / len(names)


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("transform", [gradient, jvp])
def test_each_kind_at_first_order(transform, kind):
    assert_close(transformed(transform, KINDS[kind]), native(transform))


@pytest.mark.parametrize("transform", FIRST_ORDER)
def test_first_order(transform):
    assert_close(transformed(transform, mean_of(NAMES)), native(transform))


@pytest.mark.parametrize("transform", HIGHER_ORDER)
def test_higher_order(transform):
    assert_close(transformed(transform, mean_of(NAMES[:-1])), native(transform))


@pytest.mark.parametrize("transform", HIGHER_ORDER)
def test_host_rules_are_first_order(transform):
    with pytest.raises(UnsupportedError, match=r"host_only has only host rules.*pytensor is diff"):
        transformed(transform, suite.host_only)


@each_backend
def test_a_backend(mode):
    """The graph is little but our nodes, since each of PyTensor's own is compiled."""

    def derivatives(f, x, xs, dy):
        def pull(y):
            return pt.grad(None, x, known_grads={y: dy})

        y = f(x, 0.8)
        return [y, pull(y), pushforward(y, x, dy), pull(pull(y)), vectorize_graph(pull(y), {x: xs})]

    values = X, np.stack([X, -X]), X[::-1]
    expected = run(functools.partial(derivatives, functools.partial(suite.formula, pt)), *values)
    assert_close(run(functools.partial(derivatives, suite.host_both), *values, mode=mode), expected)


@each_backend
def test_a_loop_on_a_backend(mode):
    def slopes(xs):
        def step(x):
            return pt.grad(suite.host_only(x, 0.8), x)

        return pytensor.scan(step, [xs], return_updates=False)

    expected = np.exp(X) * (np.sin(0.8 * X) + 0.8 * np.cos(0.8 * X))
    assert_close(run(slopes, X, mode=mode, inputs=known), expected)


def test_a_vectorized_jacobian_of_a_gradient():
    x = pt.vector()
    found, expected = (
        jacobian(pt.grad(f(x).sum(), x), x, vectorize=True) for f in (special.erf, pt.erf)
    )
    assert_close(found.eval({x: X}, mode=PYTHON), expected.eval({x: X}, mode=PYTHON))
