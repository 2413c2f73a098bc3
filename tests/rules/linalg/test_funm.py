"""The function that `funm_hermitian` is given, which may mix eigenvalues, or not repeat itself."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import interop
from engines import COMPILING, MODES, assert_close, each, each_mode, grad
from interop.rules import implicit, linalg, special, stable

A = np.array([[1.0, 0.2, 0.1], [0.2, 2.0, -0.3], [0.1, -0.3, 4.0]])
TIED = np.eye(3)
MIXING = {
    "softmax": lambda xp, w: xp.exp(-w) / xp.sum(xp.exp(-w), axis=-1, keepdims=True),
    "over the sum": lambda xp, w: w / xp.sum(w),
    "less the largest": lambda xp, w: w - xp.max(w),
    "running sum": lambda xp, w: xp.cumulative_sum(w, axis=-1),
    "weights": lambda xp, w: xp.log(w) * xp.asarray([1.0, 2.0, 3.0], dtype=w.dtype),
    "constant sum": lambda xp, w: xp.log(w) / xp.sum(interop.stop_gradient(w)),
}


def funm_of(f):
    return lambda a: linalg.funm_hermitian(a, lambda w: f(interop.namespace(w), w))


@pytest.mark.slow
@each()
@pytest.mark.parametrize("f", MIXING.values(), ids=MIXING)
def test_a_function_that_is_not_elementwise_has_a_value_and_no_derivative(engine, f):
    w, v = np.linalg.eigh(A)
    assert_close(funm_of(f)(engine.array(A)), v * f(np, w) @ v.T)
    for mode, a in itertools.product(MODES.values(), (A, TIED)):
        with pytest.raises(interop.RuleError, match="argument 'f' is not elementwise"):
            mode(engine, funm_of(f))(engine.array(a))


@pytest.mark.slow
@each()
def test_mixing_that_only_the_second_derivative_has(engine):
    gradient = grad(engine, funm_of(lambda xp, w: w + xp.var(w)))
    assert_close(gradient(engine.array(TIED)), np.ones((3, 3)))
    with pytest.raises(interop.RuleError, match="not elementwise"):
        grad(engine, gradient)(engine.array(TIED))


@each(["torch"])
def test_a_function_that_edits_its_argument(engine):
    found = grad(engine, funm_of(lambda xp, w: w.exp_()))(engine.array(A))
    assert_close(found, _derivative_of_expm(A))


@each(["autograd"])
def test_a_function_that_solves_an_equation_for_each_eigenvalue(engine):
    f = funm_of(lambda xp, w: implicit.root(lambda y, w: xp.log(y) - w, 1 + w, w))
    assert_close(grad(engine, f)(A), _derivative_of_expm(A), rtol=1e-9)


@pytest.mark.slow
@each()
def test_mixing_across_a_stack(engine):
    with pytest.raises(interop.RuleError, match="not elementwise"):
        grad(engine, funm_of(lambda xp, w: w * xp.mean(w, axis=0)))(engine.array(np.stack([A, A])))


def _softmax(a):
    return linalg.funm_hermitian(a, _normalized)


def _normalized(w):
    return w / w.sum()


@each(COMPILING)
@pytest.mark.slow
def test_it_is_nan_where_compiled_or_mapped(engine):
    assert engine.np.isnan(engine.compiled_grad(_softmax)(engine.array(A))).all()
    assert engine.np.isnan(engine.vmap(grad(engine, _softmax))(engine.array(A[None]))).all()


@each()
def test_weights_have_a_derivative_of_their_own(engine):
    a, (w, v) = engine.array(A), np.linalg.eigh(A)
    found = grad(engine, lambda c: linalg.funm_hermitian(a, lambda w: c * w))(engine.array(w))
    assert_close(found, w * v.sum(0) ** 2)


def _exp_by_features(w):
    xp = interop.namespace(w)
    return xp.prod(xp.exp(w[..., None] * xp.asarray([0.25, 0.75], dtype=w.dtype)), axis=-1)


def _exp_by_special_functions(w):
    return (2 * np.pi * w) ** 0.5 * (special.iv(0.5, w) + special.iv(-0.5, w)) / 2


def _exp_by_primitives(w):
    return interop.namespace(w).exp(stable.logaddexp(w, w)) / 2


UNPROVED = [_exp_by_features, _exp_by_special_functions, _exp_by_primitives]


def _derivative_of_expm(a):
    return scipy.linalg.expm_frechet(a, np.ones((3, 3)))[1]


@each()
@pytest.mark.slow
@pytest.mark.parametrize("exp", UNPROVED)
def test_an_elementwise_function_that_no_trace_proves(engine, exp):
    def f(a):
        return linalg.funm_hermitian(a, exp)

    for mode in MODES.values():
        found = mode(engine, f)(engine.array(np.stack([A, TIED])))
        assert_close(found, np.stack([_derivative_of_expm(A), _derivative_of_expm(TIED)]))
    # At the identity, the sum of exp(I + t J) is 3 exp(1 + 3 t).
    assert_close(grad(engine, grad(engine, f))(engine.array(TIED)), np.full((3, 3), 3 * np.e))


@each(COMPILING)
@pytest.mark.slow
@pytest.mark.parametrize("exp", UNPROVED[:2])
def test_an_unproved_function_compiled_and_mapped(engine, exp):
    def f(a):
        return linalg.funm_hermitian(a, exp)

    assert_close(engine.compiled_grad(f)(engine.array(A)), _derivative_of_expm(A))
    assert_close(engine.vmap(grad(engine, f))(engine.array(A[None]))[0], _derivative_of_expm(A))


class Settings:
    rate = 0.0


def _with_changing_rate(log):
    def loss(a):
        Settings.rate = 2.0
        y = linalg.funm_hermitian(a, lambda w: Settings.rate * log(w))
        Settings.rate = 5.0
        return y

    return loss


def _unproved_log(w):
    return interop.namespace(w).log(w[..., None])[..., 0]


@each()
@pytest.mark.slow
def test_a_class_attribute_that_changes_before_the_backward_pass(engine):
    """At the identity it does not show in the values."""
    identity = engine.array(TIED)
    assert_close(grad(engine, _with_changing_rate(engine.np.log))(identity), np.full((3, 3), 2.0))
    for a in identity, engine.array(A):
        logs = _unproved_log, engine.np.log
        assert_close(*(grad(engine, _with_changing_rate(log))(a) for log in logs))


@each()
@each_mode
def test_a_random_function(engine, mode):
    rng = np.random.default_rng(0)
    scaled = mode(engine, funm_of(lambda xp, w: rng.normal() * w))(engine.array(A))
    assert_close(scaled, np.full((3, 3), np.random.default_rng(0).normal()))
    with pytest.raises(interop.RuleError, match="it is random"):
        mode(engine, funm_of(lambda xp, w: engine.array(rng.random(w.shape)) * w))(engine.array(A))


@each(["autograd"])
def test_a_function_that_differs_only_at_its_last_call(engine):
    calls, odd = [], []

    def f(w):
        calls.append(None)
        return (2 if len(calls) in odd else 1) * _unproved_log(w)

    gradient = grad(engine, lambda a: linalg.funm_hermitian(a, f))
    gradient(TIED * 2)
    odd.append(2 * len(calls))
    with pytest.raises(interop.RuleError, match="it is random"):
        gradient(TIED * 2)


@each()
@pytest.mark.parametrize(("dtype", "top"), [(np.float32, 100), (np.float64, 1e7)])
@pytest.mark.slow
def test_a_dead_zone_beside_a_large_eigenvalue(engine, dtype, top):
    shrunk = funm_of(lambda xp, w: w - xp.clip(w, -0.01, 0.01))
    gradient = grad(engine, lambda a: shrunk(a)[0, 1])(
        engine.array(np.diag(dtype([-0.015, 0.05, top])))
    )
    np.testing.assert_allclose(float(gradient[0, 1]), (0.04 + 0.005) / 0.065 / 2, rtol=1e-5)


@each()
@pytest.mark.parametrize("f", [lambda xp, w: xp.log(1 + w), lambda xp, w: xp.exp(w) - 1])
def test_a_function_that_cancels_at_a_matrix_of_rounding_errors(engine, f):
    assert_close(grad(engine, funm_of(f))(engine.array(A * 1e-16)), np.ones((3, 3)))


@each()
def test_a_projector_from_a_comparison(engine):
    projector, a = funm_of(lambda xp, w: w > 1.5), engine.array(np.diag([1.0, 3.0]))
    assert_close(grad(engine, lambda a: projector(a)[0, 1])(a), np.array([[0, 0.25], [0.25, 0]]))
