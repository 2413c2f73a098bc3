"""Pullbacks that are not the derivative, by intent."""

import numpy as np
import pytest

import interop
from engines import COMPILING, FUNCTIONAL, assert_close, derivative, each, grad

X = np.array([0.3, -1.2, 2.6])
WEIGHTS = np.array([5.0, -0.25, -3.0])
either_kind = pytest.mark.parametrize("host", [False, True], ids=["array", "host"])


def clipping(host=False, host_rule=None):
    """Rounds on the way forward, and clips the cotangent on the way back."""
    f = interop.primitive(lambda x: interop.namespace(x).round(x), host=host, elementwise=True)

    @f.rrule(surrogate=True, host=host_rule)
    def _(x):
        return f(x), lambda dy: interop.namespace(dy).clip(dy, -1.0, 1.0)

    return f


@each()
@either_kind
def test_the_pullback_need_not_be_linear(engine, host):
    y, pullback = engine.vjp(clipping(host), engine.array(X))
    assert_close((y, pullback(engine.array(WEIGHTS))), (X.round(), WEIGHTS.clip(-1, 1)))


@pytest.mark.slow
@each(COMPILING)
@either_kind
def test_mapped_and_compiled(engine, host):
    f, (x, weights) = clipping(host), engine.array((X, WEIGHTS))
    per_row = engine.vmap(lambda x, w: grad(engine, lambda x: w * f(x))(x))
    assert_close(per_row(x, weights), WEIGHTS.clip(-1, 1))
    assert_close(grad(engine, lambda x: weights * engine.vmap(f)(x))(x), WEIGHTS.clip(-1, 1))
    assert_close(engine.compiled_grad(lambda x: weights * f(x))(x), WEIGHTS.clip(-1, 1))


@each(sorted({*FUNCTIONAL, "torch"}))
@pytest.mark.parametrize(("host", "host_rule"), [(False, False), (False, True), (True, True)])
def test_forward_mode_is_not_derived(engine, host, host_rule):
    with pytest.raises(interop.UnsupportedError, match=r"surrogate rrule .* not its derivative"):
        derivative(engine, clipping(host, host_rule))(engine.array(X))


@each()
def test_a_written_frule_serves_even_if_it_is_less_specific(engine):
    f = interop.primitive(lambda x: x * 1)
    f.frule(lambda tangents, x: (f(x), 3 * tangents[0]))
    f.rrule(surrogate=True, when=lambda x: x.ndim == 1)(lambda x: (f(x), lambda dy: -dy))
    assert_close(derivative(engine, f)(engine.array(X)), np.full(3, 3.0))
    assert_close(grad(engine, f)(engine.array(X)), np.full(3, -1.0))


@each()
def test_reverse_mode_differentiates_a_surrogate_gradient(engine):
    reverse = interop.primitive(lambda x: x * 1)
    reverse.rrule(surrogate=True)(lambda x: (reverse(x), lambda dy: -dy))
    slope = grad(engine, lambda x: reverse(x) ** 3)  # -3 reverse(x)^2
    assert_close(grad(engine, slope)(engine.array(X)), 6 * X)


@each()
@pytest.mark.parametrize(("value", "sign"), [("positive", -1), ("round", 1)])
def test_the_code_for_its_value_is_not_differentiated(engine, value, sign):
    f = interop.primitive(lambda x: getattr(interop.namespace(x), value)(x))
    f.rrule(surrogate=True)(lambda x: (f.fn(x), lambda dy: sign * dy))
    curvature = grad(engine, grad(engine, lambda x: f(x) ** 3))
    for each_way in curvature, engine.staged(curvature):
        assert_close(each_way(engine.array(X)), 6 * getattr(np, value)(X))


@each()
@either_kind
def test_a_step_that_returns_booleans(engine, host):
    spike = interop.primitive(lambda x: x > 0, host=host)
    spike.rrule(surrogate=True)(lambda x: (spike(x), lambda dy: dy))
    with pytest.raises(interop.RuleError, match="only integers or booleans"):
        grad(engine, lambda x: spike(x) * x)(engine.array(X))


def test_explain_shows_it():
    reverse, forward = interop.explain(clipping(), engine="jax").verdicts
    assert reverse.outcome.startswith("written in the surrogate rrule")
    assert forward.outcome.startswith("an error, since nothing is derived from the surrogate")
    assert reverse.rule.surrogate is True
    assert not forward.derived


def test_only_an_rrule_can_be_one():
    with pytest.raises(interop.RuleError, match="has no option surrogate="):
        clipping().frule(surrogate=True)
