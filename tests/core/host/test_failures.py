"""`nan_on=`: an exception makes NaN of one row's outputs and derivatives, and of no other's."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import interop
from engines import COMPILING, derivative, each, grad, to_numpy

X = np.array([[1.0, 2], [-1, 3], [2, 2], [4, 1], [1, -5]])
FAILS = (X < 0).any(axis=1, keepdims=True)
VALUE, SLOPE = np.where(FAILS, np.nan, X**2), np.where(FAILS, np.nan, 2 * X)

DECLARATIONS = {
    "signature": {"signature": "(n)->(n)"},
    "batched signature": {"signature": "(n)->(n)", "batched": True},
    "out": {"out": lambda x: x},
    "batched out": {"out": lambda x: x, "batched": True},
}


def require_positive(x):
    if (x < 0).any():
        raise LinAlgError("not positive definite")
    return x


def square(rule="host", nan_on=LinAlgError, **options):
    """No rule's derivative depends on the value, so none is NaN by luck."""
    f = interop.primitive(lambda x: require_positive(x) ** 2, host=True, nan_on=nan_on, **options)
    if rule == "differences":
        return f.finite_differences()
    f.rrule(lambda x: (f(x), lambda dy: 2 * x * dy), host=rule == "host")
    f.frule(lambda tangents, x: (f(x), 2 * x * tangents[0]), host=rule == "host")
    return f


def assert_same(actual, expected):
    np.testing.assert_allclose(to_numpy(actual), expected, 1e-9, strict=True)


RULES = pytest.mark.parametrize("rule", ["host", "array", "differences"])


@pytest.mark.parametrize("name", DECLARATIONS)
def test_on_numpy(name):
    f = square(**DECLARATIONS[name])
    assert_same(np.array([f(row) for row in X]), VALUE)
    assert_same(f(X), VALUE if "signature" in name else np.full_like(X, np.nan))


@each()
@RULES
@pytest.mark.parametrize("batched", [False, True])
def test_a_row_of_a_signature(engine, rule, batched):
    f, x = square(rule, signature="(n)->(n)", batched=batched), engine.array(X)
    assert_same(engine.vjp(f, x)[0], VALUE)
    assert_same(grad(engine, f)(x), SLOPE)
    assert_same(derivative(engine, f)(x), SLOPE)


@each()
@RULES
def test_a_whole_call(engine, rule):
    f = square(rule, out=lambda x: x)
    for mode in grad, derivative:
        assert_same(mode(engine, f)(engine.array(X)), np.full_like(X, np.nan))
        assert_same(mode(engine, f)(engine.array(abs(X))), 2 * abs(X))


@each()
@RULES
def test_an_element(engine, rule):
    f = square(rule, elementwise=True)
    assert_same(f(X), np.where(X < 0, np.nan, X**2))
    for mode in grad, derivative:
        assert_same(mode(engine, f)(engine.array(X)), np.where(X < 0, np.nan, 2 * X))


@each(COMPILING)
@RULES
@pytest.mark.parametrize("name", DECLARATIONS)
def test_a_mapped_row(engine, rule, name):
    f, x = square(rule, **DECLARATIONS[name]), engine.array(X)
    assert_same(engine.vmap(f)(x), VALUE)
    assert_same(engine.vmap(grad(engine, f))(x), SLOPE)
    assert_same(grad(engine, engine.vmap(f))(x), SLOPE)
    assert_same(engine.vmap(derivative(engine, f))(x), SLOPE)


@each(COMPILING)
@RULES
@pytest.mark.slow
def test_compiled(engine, rule):
    f = square(rule, signature="(n)->(n)", batched=True, dtype=float)
    assert_same(engine.compiled_grad(f)(engine.array(np.float32(X))), np.float32(SLOPE))


@each()
@pytest.mark.parametrize("batched", [False, True])
def test_a_pullback_that_fails(engine, batched):
    f = interop.primitive(lambda x: x**2, signature="(n)->(n)", batched=batched, nan_on=LinAlgError)
    f.rrule(lambda x: (x**2, lambda dy: 2 * require_positive(x) * dy))
    assert_same(grad(engine, f)(engine.array(X)), SLOPE)


@each()
def test_an_argument_that_the_rows_share(engine):
    f = interop.primitive(
        lambda x, w: require_positive(x) @ w, signature="(n),(n)->()", nan_on=LinAlgError
    )
    f.rrule(lambda x, w: (f(x, w), lambda dy: (dy * w, dy * x)))
    dx, dw = grad(engine, lambda v: f(*v))(engine.array((X, np.ones(2))))
    assert_same(dx, 0 * SLOPE + 1)
    assert_same(dw, np.full(2, np.nan))


def test_a_bad_row_of_a_large_batch_is_found_by_halves():
    calls, x = [], np.ones(1024)
    x[700] = -1

    @interop.primitive(signature="()->()", batched=True, nan_on=LinAlgError)
    def f(x):
        calls.append(len(x))
        return require_positive(x)

    assert np.flatnonzero(np.isnan(f(x))).tolist() == [700]
    assert len(calls) == 21


@each()
def test_other_exceptions_and_misused_rules_are_not_caught(engine):
    with pytest.raises(LinAlgError):
        square(nan_on=(KeyError, OverflowError), signature="(n)->(n)")(engine.array(X))
    f = square(nan_on=Exception, signature="(n)->(n)")
    f.rrule(lambda x: (f(x), lambda dy: None))
    with pytest.raises(interop.NoDerivativeError):
        grad(engine, f)(engine.array(abs(X)))


def test_a_failure_needs_an_output_that_can_be_nan():
    @interop.primitive(host=True, out=lambda x: interop.Spec((), int), nan_on=LinAlgError)
    def rank(x):
        return require_positive(x).argmax()

    with pytest.raises(interop.RuleError, match="no float among its outputs"):
        rank(X)


@each(COMPILING)
def test_arguments_that_do_not_line_up_are_no_failure_to_search_for(engine):
    scale = interop.primitive(
        lambda x, w: x * w, host=True, batched=True, nan_on=ValueError, out=lambda x, w: x
    )
    x, w = np.ones((6, 3)), np.arange(6.0)
    found = engine.vmap(scale)(engine.array(x), engine.array(w))
    np.testing.assert_array_equal(to_numpy(found), x * w[:, None])


@each()
def test_both_parts_of_a_complex_failure_are_nan(engine):
    def out(x):
        return interop.Spec(x.shape, complex)

    f = interop.primitive(
        lambda x: 1j * require_positive(x), signature="(n)->(n)", nan_on=LinAlgError, out=out
    )
    f.frule(lambda t, x: (f(x), 1j * t[0]))
    y, dy = to_numpy(engine.jvp(f, *engine.array((X, X))))
    for imaginary in y.imag, dy.imag:
        np.testing.assert_array_equal(imaginary, np.where(FAILS, np.nan, X))
