"""The three kinds of rule that the manual starts with, on every engine."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import interop
from engines import COMPILING, assert_close, derivative, each, grad
from interop import Thunk


@interop.primitive
def dense(x, w):
    return interop.namespace(x, w).tanh(x @ w)


@dense.rrule
def _(x, w):
    xp = interop.namespace(x, w)
    y = dense(x, w)

    def pullback(dy):
        g = dy * xp.conj(1 - y * y)
        return Thunk(lambda: g @ xp.conj(w).mT), Thunk(lambda: xp.conj(x).mT @ g)

    return y, pullback


jv = interop.primitive(scipy.special.jv)


@jv.partials(host=False)
def _(y, v, x):
    return interop.not_implemented("order"), Thunk(lambda: (jv(v - 1, x) - jv(v + 1, x)) / 2)


@interop.primitive(
    host=True, out=lambda a, b: interop.Spec(b.shape, np.result_type(a.dtype, b.dtype))
)
def solve(a, b):
    return scipy.linalg.solve(a, b)


@solve.rrule
def _(a, b):
    lu = scipy.linalg.lu_factor(a)
    x = scipy.linalg.lu_solve(lu, b)

    def pullback(dx):
        db = scipy.linalg.lu_solve(lu, dx, trans=2)
        return Thunk(lambda: -np.outer(db, x.conj())), db

    return x, pullback


def draw(shape, complex_, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if complex_ else 0)


@pytest.mark.slow
@each()
@pytest.mark.parametrize("complex_", [(False, False), (True, True), (False, True)])
def test_dense_is_the_adjoint_of_the_derivative(engine, complex_):
    x, w = draw((2, 3), complex_[0]), draw((3, 4), complex_[1])
    dx, dw, dy = (
        draw((2, 3), complex_[0], 1),
        draw((3, 4), complex_[1], 1),
        draw((2, 4), w.imag.any()),
    )
    slope = 1 / np.cosh(x @ w) ** 2
    f = engine.adapter.register(dense)
    if complex_ == (False, True):  # torch multiplies no real matrix by a complex one.
        f = lambda x, w: dense(x + 0j, w)  # noqa: E731
    args = engine.array((x, w))

    y, tangent = engine.jvp(lambda a: f(*a), args, engine.array((dx, dw)))
    assert_close((y, tangent), (np.tanh(x @ w), slope * (dx @ w + x @ dw)))
    g = dy * slope.conj()
    gx = g @ w.conj().T
    assert_close(
        engine.vjp(lambda a: f(*a), args)[1](engine.array(dy)),
        (gx if complex_[0] else gx.real, x.conj().T @ g),
    )


@each()
def test_wrt_refuses_the_other_arguments(engine):
    x, w = engine.array((draw((2, 3), False), draw((3, 4), False)))
    f = engine.adapter.register(dense, wrt=("w",))
    assert_close(grad(engine, lambda w: f(x, w))(w), grad(engine, lambda w: dense(x, w))(w))
    for mode in (grad, derivative):
        with pytest.raises(interop.RuleError, match=r"dense.*'x'.*wrt=.*stop_gradient"):
            mode(engine, lambda x: f(x, w))(x)
    stopped = grad(engine, lambda x: f(interop.stop_gradient(x), w).sum() + x.sum())(x)
    assert_close(stopped, np.ones((2, 3)))


@each()
def test_bessel_to_third_order(engine):
    x = np.array([0.5, 2.1, 9.0])
    for modes in ([grad], [derivative], [grad, grad], [grad, derivative, grad]):
        f = lambda x: jv(1.5, x)  # noqa: E731
        for mode in modes:
            f = mode(engine, f)
        assert_close(f(engine.array(x)), scipy.special.jvp(1.5, x, len(modes)))


@each()
def test_bessel_has_no_derivative_in_its_order(engine):
    for mode in (grad, derivative):
        with pytest.raises(interop.NoDerivativeError, match=r"jv .* 'v': order"):
            mode(engine, lambda v: jv(v, 2.0))(engine.array(1.5))


@each()
@pytest.mark.parametrize("complex_", [False, True])
def test_host_solve(engine, complex_):
    a, b, dx = draw((3, 3), complex_), draw((3,), complex_), draw((3,), complex_, 1)
    x, db = np.linalg.solve(a, b), np.linalg.solve(a.conj().T, dx)
    y, pullback = engine.vjp(lambda args: solve(*args), engine.array((a, b)))
    assert_close((y, pullback(engine.array(dx))), (x, (-np.outer(db, x.conj()), db)))
    with pytest.raises(interop.UnsupportedError, match=r"solve\.frule"):
        derivative(engine, lambda b: solve(a, b))(engine.array(b))


@each(COMPILING)
def test_all_three_compile(engine):
    a, w = draw((3, 3), False), draw((3, 2), False)

    def f(x):
        return dense(jv(1.5, solve(a, x) ** 2)[None], w)

    x = engine.array(draw((3,), False))
    assert_close(engine.compiled_grad(f)(x), grad(engine, f)(x))


def test_on_numpy_a_primitive_is_its_function():
    a, b = draw((3, 3), False), draw((3,), False)
    assert np.array_equal(solve(a, b=b), scipy.linalg.solve(a, b))
    assert jv(1.5, 2.0) == jv(v=1.5, x=2.0) == scipy.special.jv(1.5, 2.0)
    assert np.array_equal(dense(a, a), np.tanh(a @ a))
