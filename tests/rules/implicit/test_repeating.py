"""A solver's function that is random, or that reads state which has changed."""

import os

import numpy as np
import pytest

import interop
from engines import COMPILING, NAMES, assert_close, each, each_mode, grad, to_numpy
from interop.rules.implicit import fixed_point, linear_solve, root

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
MESSAGE = "random, or reads state that changed"
ONES = np.ones(3)

# Each gives `gain() * p`.
SOLVERS = {
    "linear_solve": lambda gain, p: linear_solve(lambda x, _: x / gain(), p, None, max_steps=50),
    "fixed_point": lambda gain, p: fixed_point(
        lambda x, p: (x + gain() * p) / 2, ONES, p, max_steps=99
    ),
    "root": lambda gain, p: root(lambda x, p: x - gain() * p, ONES, p, max_steps=5),
}
each_solver = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


def configured():
    """State that no snapshot of the function holds."""
    return float(os.environ.get("TEST_GAIN", "2"))


def random():
    return 1 + float(np.random.default_rng().random())


@each(ENGINES)
@each_solver
@each_mode
def test_a_random_function(engine, solve, mode):
    with pytest.raises(interop.RuleError, match=MESSAGE):
        mode(engine, lambda p: solve(random, p))(engine.array(ONES))


@each(COMPILING)
@pytest.mark.slow
@each_solver
def test_a_random_function_in_a_batch(engine, solve):
    gradients = engine.vmap(grad(engine, lambda p: solve(random, p)))
    assert np.isnan(to_numpy(gradients(engine.array(np.ones((2, 3)))))).all()


@each(["torch"])
def test_dropout(engine):
    def step(x, p):
        return engine.torch.nn.functional.dropout(x / 4) + p

    with pytest.raises(interop.RuleError, match=MESSAGE):
        fixed_point(step, np.zeros(50), engine.array(np.ones(50)), max_steps=50)


@each(ENGINES)
@each_solver
@pytest.mark.parametrize("p", [ONES, 0 * ONES], ids=["ones", "zeros"])
def test_state_that_changes_before_the_backward_pass(engine, solve, p, monkeypatch):
    _, pullback = engine.vjp(lambda p: solve(configured, p), engine.array(p))
    assert_close(pullback(engine.array(ONES)), 2 * ONES)
    monkeypatch.setenv("TEST_GAIN", "3")
    with pytest.raises(interop.RuleError, match=MESSAGE):
        pullback(engine.array(ONES))


@each(["jax"])
@pytest.mark.slow
@each_solver
@each_mode
def test_state_that_changes_after_tracing(engine, solve, mode, monkeypatch):
    compiled = engine.compile(lambda p: solve(configured, p))
    assert_close(compiled(engine.array(ONES)), 2 * ONES)
    monkeypatch.setenv("TEST_GAIN", "3")
    with pytest.raises(interop.RuleError, match=MESSAGE):
        mode(engine, compiled)(engine.array(ONES))


@each(["jax"])
@pytest.mark.slow
@each_solver
@each_mode
def test_a_file_that_changes_after_tracing(engine, solve, mode, tmp_path):
    path = tmp_path / "gain"
    path.write_text("2")
    compiled = engine.compile(lambda p: solve(lambda: float(path.read_text()), p))
    assert_close(compiled(engine.array(ONES)), 2 * ONES)
    path.write_text("3")
    assert np.isnan(mode(engine, compiled)(engine.array(ONES))).all()


class Config:
    gain = 2.0


@each(["torch", "autograd"])
@each_solver
@pytest.mark.slow
def test_a_class_attribute_that_changes_before_the_backward_pass(engine, solve, monkeypatch):
    _, pullback = engine.vjp(lambda p: solve(lambda: Config.gain, p), engine.array(ONES))
    monkeypatch.setattr(Config, "gain", 3.0)
    assert_close(pullback(engine.array(ONES)), 2 * ONES)


@pytest.mark.parametrize("p", [np.eye(3) / 1000, np.eye(3) / 1000 + 1])
def test_the_check_keeps_a_matrix_definite(p):
    def step(x, p):
        factor = np.linalg.cholesky(x)
        return factor @ factor.T / 5 + p

    assert_close(fixed_point(step, np.eye(3), p), 1.25 * p)


def test_a_step_that_works_in_place():
    def gauss_seidel(u, load):
        for i in range(1, len(u) - 1):
            u[i] = (u[i - 1] + u[i + 1] + load) / 2
        return u

    start, i = np.zeros(9), np.arange(9)
    assert fixed_point(gauss_seidel, start, 1.0) == pytest.approx(i * (8 - i) / 2)
    assert not start.any()


def test_a_product_that_reuses_its_result():
    diagonal, buffer = np.array([1.0, 2.0, 4.0]), np.zeros(3)
    x = linear_solve(lambda x, _: np.multiply(diagonal, x, out=buffer), ONES, None)
    assert x == pytest.approx(1 / diagonal)


@each(["torch"])
def test_a_step_that_takes_a_gradient_of_its_own(engine):
    import torch

    def descend(x, p):
        with torch.enable_grad():
            energy = (p * x.requires_grad_() ** 2 / 2).sum()
            return 1 - torch.autograd.grad(energy, x, create_graph=True)[0] / 2

    solve = grad(engine, lambda p: fixed_point(descend, engine.array(ONES[:1]), p)[0])
    assert to_numpy(solve(engine.array(1.0))) == pytest.approx(-2 / 9)
