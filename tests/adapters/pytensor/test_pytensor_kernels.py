"""The options for compiled kernels, the other kinds of rule, and other engines' functions."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import hessian
from pytensor.graph import vectorize_graph

import interop
from graphs import (
    HAS_JAX,
    assert_close,
    compiled,
    each_backend,
    pushforward,
    run,
    value_and_grad,
)
from interop import UnsupportedError

X, W = np.array([0.3, 0.7, 1.1]), np.array([2.0, -1.0, 0.5])
XS = np.stack([X, 2 * X])


@interop.primitive(host=True, signature="(n),(n)->(),(n)", dtype=np.float64)
def dot(x, w):
    assert (x.ndim, x.dtype) == (1, np.float64)
    return x @ w, x * w


@dot.rrule
def _(x, w):
    return dot(x, w), lambda dy: ((dy[0] + dy[1]) * w, (dy[0] + dy[1]) * x)


def test_a_signature_gives_the_types():
    total, terms = dot(pt.tensor(shape=(1, None, None)), pt.tensor(shape=(4, 3)))
    assert (total.type.shape, terms.type.shape) == ((1, 4), (1, 4, 3))


def test_a_gufunc():
    matmul = interop.primitive(np.matmul)
    assert matmul(pt.tensor(shape=(2, None)), pt.vector()).type.shape == (2,)
    assert_close(run(matmul, XS, W), XS @ W)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_signature_with_leading_axes_and_under_vectorize(dtype):
    def vectorized(xs, w):
        x = xs[0].type()
        return vectorize_graph(dot(x, w)[0], {x: xs})

    for f in lambda xs, w: dot(xs, w)[0], vectorized:
        values = XS.astype(dtype), W.astype(dtype)
        assert_close(run(f, *values), XS @ W, rtol=1e-6)
        results = run(value_and_grad(f), *values)
        assert_close(results, [np.sum(XS @ W), np.stack([W, W]), 3 * X], rtol=1e-6)
        assert {result.dtype for result in results} == {np.dtype(dtype)}


@pytest.mark.parametrize("host", [False, True])
def test_a_failed_step_has_a_nan_value_and_gradient(host):
    @interop.primitive(host=True, elementwise=True, nan_on=ArithmeticError)
    def double(x):
        if (x < 0).any():
            raise ArithmeticError
        return 2 * x

    double.partials(lambda y, x: 2.0, host=host)
    f = compiled(value_and_grad(double), X)
    for _ in range(3):
        assert_close(f(X), [2 * X.sum(), np.full(3, 2.0)])
    total, slope = f(W)
    assert np.isnan(total)
    np.testing.assert_array_equal(slope, [2, np.nan, 2])


def test_finite_differences():
    cbrt = interop.primitive(np.cbrt)
    cbrt.finite_differences()
    assert_close(run(value_and_grad(cbrt), X)[1], np.cbrt(X) / (3 * X), rtol=1e-7)


def test_a_surrogate_has_only_its_pullback():
    rounded = interop.primitive(np.rint)
    rounded.rrule(lambda x: (rounded(x), lambda dy: dy), host=False, surrogate=True)
    assert_close(run(value_and_grad(lambda x: rounded(x) * x), X)[1], X + np.rint(X))
    with pytest.raises(UnsupportedError, match="is not its derivative"):
        run(lambda x: pushforward(rounded(x), x, x), X)


def test_host_code_gets_one_copy_of_a_constant():
    table, addresses = interop.constant(np.ones(20_000)), []

    @interop.primitive(host=True, out=lambda x, table: x)
    def scaled(x, table):
        addresses.append(table)
        return x * table.sum()

    f = compiled(lambda x: scaled(x, table), X)
    assert_close([f(X), f(W)], [20_000 * X, 20_000 * W])
    assert np.shares_memory(*addresses)


def test_a_numpy_argument_is_copied_at_the_call():
    w = W.copy()
    f = compiled(lambda x: dot(x, w)[0], X)
    w[:] = 0
    assert_close(f(X), X @ W)


def in_source(source):
    xp = pytest.importorskip(f"{source}.numpy")
    return interop.foreign(lambda x, w: {"y": xp.sin(x * w), "total": xp.sum(x)}, source)


@pytest.mark.parametrize("source", ["autograd", "jax"])
def test_a_foreign_function(source):
    f = in_source(source)

    def derivatives(f, x, w, xs):
        y = f(x, w)
        first = value_and_grad(lambda x, w: y)(x, w)
        return [*first, pushforward(y, x, w), hessian(y.sum(), x), *vectorize_graph(first, {x: xs})]

    expected = run(lambda *xs: derivatives(lambda x, w: pt.sin(x * w), *xs), X, W, XS)
    assert_close(run(lambda *xs: derivatives(lambda x, w: f(x, w)["y"], *xs), X, W, XS), expected)


@each_backend
def test_a_foreign_function_on_resized_data(mode):
    f, data = in_source("jax" if HAS_JAX else "autograd"), pytensor.shared(X)
    gradient = compiled(value_and_grad(lambda w: f(data, w)["y"]), 0.5, mode=mode)
    for x in X, np.arange(5.0):
        data.set_value(x)
        assert_close(gradient(0.5), [np.sin(x / 2).sum(), x @ np.cos(x / 2)])
