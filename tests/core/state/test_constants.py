"""Values that could pass for constants, and statics that change after the call."""

import math

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import interop
import kinds
from engines import COMPILING, assert_close, each, each_mode, grad, to_numpy
from interop import RuleError

X = np.array([0.3, 0.7, 1.1])


@each()
@each_mode
def test_host_code_that_is_not_declared_and_has_no_rule(engine, mode):
    f = interop.primitive(lambda b: scipy.integrate.quad(lambda s: math.exp(-s * s), 0, b)[0])
    with pytest.raises(RuleError, match="host=True"):
        mode(engine, lambda x: f(x) + x)(engine.array(1.0))


@each()
def test_an_output_that_is_no_array(engine):
    f = interop.primitive(lambda x: mpmath.besselj(0, float(x)), host=True)
    f.partials(lambda y, x: -scipy.special.j1(x))
    with pytest.raises(RuleError, match="is a mpf, which would pass for a constant"):
        grad(engine, f)(engine.array(1.0))
    objects = interop.primitive(np.frompyfunc(math.sin, 1, 1))
    with pytest.raises(RuleError, match="array of objects"):
        engine.adapter.register(objects)(X)


@each()
@each_mode
def test_a_host_function_that_returns_the_integer_zero(engine, mode):
    f = interop.primitive(lambda x: 0 if x == 0 else np.expm1(x), host=True)
    f.partials(lambda y, x: y + 1)
    assert_close(mode(engine, f)(engine.array(0.0)), 1.0)


@each(COMPILING)
def test_text_that_differs_within_a_batch(engine):
    f = interop.primitive(lambda x: (x, "ok" if x < 1 else "failed"), host=True)
    assert engine.adapter.register(f)(2.0)[1] == "failed"
    with pytest.raises(RuleError, match="other text"):
        engine.vmap(lambda x: f(x)[0])(engine.array(X))


@each()
def test_a_scipy_result_tuple(engine):
    f = interop.primitive(lambda x, y: scipy.stats.linregress(x, y), host=True)
    assert_close(engine.adapter.register(f)(X, 2 * X).slope, 2.0)


@each()
@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize("static", ["array", "function"])
def test_a_static_argument_that_a_loop_changes(engine, host, static):
    def scale(w):
        return float(w() if callable(w) else w[0])

    f = interop.primitive(lambda x, *, w: x * scale(w), host=host, elementwise=True)
    f.partials(lambda y, x, *, w: scale(w))

    def total(x):
        buffer, result = np.zeros(1), 0
        for value in (1.0, 10.0):
            buffer[:] = value
            result = result + f(x, w=buffer if static == "array" else lambda: value)  # noqa: B023
        return result

    x = engine.array(X)
    assert_close(grad(engine, total)(x), np.full(3, 11.0))
    if engine.name == "jax":
        assert_close(engine.compile(total)(x), 11 * X)
        assert_close(grad(engine, engine.compile(total))(x), np.full(3, 11.0))


@each()
@pytest.mark.parametrize("when", [lambda x, p: p != 2, lambda x, p: p > 2])
def test_when_cannot_read_the_value_of_a_float(engine, when):
    f = interop.primitive(lambda x, p: x**p)
    f.partials(when=when)(lambda y, x, p: (p * y / x, None))
    with pytest.raises(RuleError, match=r"not its value.*static="):
        engine.adapter.register(f)(X, 2.0)


@each(COMPILING)
def test_a_static_float_of_a_compiled_ufunc(engine):
    struve = interop.primitive(scipy.special.struve, static="x1")
    result = engine.compile(lambda x: struve(1.5, x))(engine.array(X))
    assert_close(result, scipy.special.struve(1.5, X))


@each()
def test_numpys_own_complaints_in_host_code_propagate(engine):
    with pytest.raises(TypeError, match="not supported for the input types"):
        engine.adapter.register(interop.primitive(scipy.special.gammainc))(X, X + 1j)


@each()
def test_a_rule_that_cannot_be_called(engine):
    f, x = interop.primitive(lambda x, *, k=1: (x, k * x)), engine.array(X)
    f.rrule(lambda x: (f(x), lambda da, db: da + db))
    for call in (lambda x: f(x)[0], lambda x: f(x, k=2)[0]):
        with pytest.raises(RuleError, match="cannot be called"):
            grad(engine, call)(x)
    with pytest.raises(RuleError, match=r"no option engine=.*'engines'"):
        f.rrule(engine="torch")


@each([name for name in COMPILING if name == "torch"])
@pytest.mark.parametrize("kind", kinds.KINDS)
def test_an_output_edited_under_torch_func(engine, kind):
    def loss(x):
        y = kinds.KINDS[kind](x, 1.0)
        y *= 2
        return y.sum()

    gradient, expected = engine.torch.func.grad(loss), 2 * np.exp(X) * (np.sin(X) + np.cos(X))
    for way in (gradient, engine.vmap(gradient)):
        assert_close(way(engine.array(X)), expected)


@each([name for name in COMPILING if name == "torch"])
def test_a_tensor_made_from_a_list_in_a_pullback(engine):
    f = interop.primitive(lambda x: x * x / 2)
    f.rrule(lambda x: (f(x), lambda dy: dy * engine.torch.as_tensor(list(x))))
    assert to_numpy(grad(engine, f)(engine.array(X))).tolist() == X.tolist()
    with pytest.raises(RuleError, match="host=True"):
        grad(engine, grad(engine, f))(engine.array(X))
