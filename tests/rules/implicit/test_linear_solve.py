"""`linear_solve`, against dense solves."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg

import interop
from engines import (
    COMPILING,
    NAMES,
    assert_close,
    derivative,
    each,
    each_mode,
    grad,
    to_numpy,
)
from interop.rules.implicit import ConvergenceError, linear_solve

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
A = np.array([[0.0, 2.0, 0.5], [-1.0, 0.3, 0.0], [0.2, 0.0, -1.5]])
B = np.array([1.0, -2.0, 0.5])


def product(x, a):
    return interop.namespace(x, a).matmul(a, x)


def shifted_laplacian(x, shift):
    padded = np.pad(x, 1)
    return (2 - shift) * x - padded[2:] - padded[:-2]


def _normal(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, n))


MATRICES = {
    "skew": _normal(6) - _normal(6).T,
    "cyclic shift": np.roll(np.eye(40), 1, axis=0),
    "random": _normal(200),
    "complex": _normal(30) + 1j * _normal(30, 1),
    "tiny": A * 1e-200,
    "huge": A * 1e200,
    "ill-conditioned": scipy.linalg.hilbert(6),
    "graded": np.diag(np.logspace(0, -12, 20)),
    "saddle": np.kron([[0, 1], [1, 0]], 20 * np.eye(40) + _normal(40) + _normal(40).T),
    "symmetric and huge": 1e200 * (_normal(70) + _normal(70).T),
    "nearly diagonal": np.diag(np.logspace(0, 3, 70)) + 1e-7 * _normal(70),
    "identity": np.eye(4),
    "empty": np.zeros((0, 0)),
}


@pytest.mark.parametrize("a", MATRICES.values(), ids=MATRICES)
def test_operators_that_defeat_simple_solvers(a):
    for b in (np.cos(np.arange(len(a))), 1.0 * (np.arange(len(a)) == 0), np.zeros(len(a))):
        assert_close(linear_solve(product, b, a), np.linalg.solve(a, b), rtol=1e-9)


@pytest.mark.parametrize("shift", [0.0, 0.7], ids=["definite", "indefinite"])
@pytest.mark.parametrize("history", [None, 3])
def test_a_short_history_serves_a_symmetric_operator(shift, history):
    b = np.random.default_rng(0).normal(size=500)
    x = linear_solve(shifted_laplacian, b, shift, history=history)
    bands = np.repeat([[-1.0], [2 - shift], [-1.0]], len(b), axis=1)
    assert_close(x, scipy.linalg.solve_banded((1, 1), bands, b), rtol=1e-9)


@each(ENGINES)
def test_gradients_of_a_complex_system_with_a_real_right_side(engine):
    a, dx = A + 1j * A.T**2, B * 1j + 1
    x, pullback = engine.vjp(lambda p: linear_solve(product, *p), engine.array((B, a)))
    solution, db = np.linalg.solve(a, B), np.linalg.solve(a.conj().T, dx)
    assert_close(x, solution)
    assert_close(pullback(engine.array(dx)), (db.real, -np.outer(db, solution.conj())))


@each(ENGINES)
@each_mode
def test_second_order_in_a_captured_parameter(engine, mode):
    def f(s):
        return engine.np.sum(linear_solve(lambda x, a: a @ x + s * x, B, engine.array(A)))

    inverse, s = np.linalg.inv(A + 0.4 * np.eye(3)), engine.array(0.4)
    first, pullback = engine.vjp(mode(engine, f), s)
    assert_close(first, -np.sum(inverse @ inverse @ B))
    assert_close(pullback(engine.array(1.0)), 2 * np.sum(inverse @ inverse @ inverse @ B))


@each(ENGINES)
def test_trees_in_float32(engine):
    def matvec(x, params):
        return {"v": params["scale"] * x["v"] + x["u"], "u": 2 * x["u"]}

    def f(scale):
        return linear_solve(matvec, {"u": 4, "v": np.float32(B)}, {"scale": scale, "name": "p"})[
            "v"
        ]

    found = to_numpy(grad(engine, f)(engine.array(np.float32([2, -1, 4]))))
    assert found.dtype == np.float32
    assert_close(found, -(B - 2) / np.array([4, 1, 16]), rtol=1e-5)


@each(COMPILING)
@pytest.mark.slow
def test_compiled_and_mapped(engine):
    def f(a):
        return linear_solve(product, B, a)

    stack = np.stack([A, np.eye(3)])
    inverses = np.linalg.inv(stack)
    want = -inverses.sum(axis=1)[:, :, None] * (inverses @ B)[:, None, :]
    assert_close(engine.compiled_grad(f)(engine.array(A)), want[0])
    assert_close(engine.vmap(grad(engine, f))(engine.array(stack)), want)


@each(ENGINES)
def test_scipy_as_the_solver(engine):
    calls = []

    def gmres(operator, b):
        calls.append(b)
        matrix = scipy.sparse.linalg.LinearOperator(
            (3, 3), lambda x: to_numpy(operator(x)).copy(), dtype=float
        )
        return scipy.sparse.linalg.gmres(matrix, np.array(to_numpy(b)), rtol=1e-13)[0]

    found = grad(engine, lambda b: linear_solve(product, b, A, solver=gmres))(engine.array(B))
    assert_close(found, np.linalg.solve(A.T, np.ones(3)))
    assert len(calls) == 2


@each(ENGINES)
def test_a_solver_that_ignores_its_operator_is_caught_in_the_adjoint(engine):
    def f(a):
        inverse = interop.namespace(a).linalg.inv(a)
        return linear_solve(product, B, a, solver=lambda _, b: inverse @ b)

    assert_close(f(engine.array(A)), np.linalg.solve(A, B))
    with pytest.raises(ConvergenceError, match="for the derivative"):
        grad(engine, f)(engine.array(A))


@pytest.mark.parametrize(
    ("matvec", "options"),
    [
        (lambda x, a: x * np.array([1, 1, 0]), {}),
        (lambda x, a: 0 * x, {}),
        (lambda x, a: x * np.nan, {}),
        (lambda x, a: a @ x + 0.01, {}),
        (product, {"max_steps": 1}),
    ],
    ids=["singular", "zero", "nan", "affine", "too few steps"],
)
def test_failing_is_an_error(matvec, options):
    with pytest.raises(ConvergenceError, match="linear_solve: the solve did not converge"):
        linear_solve(matvec, B, A, **options)


@each(COMPILING)
@pytest.mark.slow
def test_failing_without_values_is_nan_in_that_row_alone(engine):
    def f(d):
        return linear_solve(lambda x, d: d * x, B, d)

    stack = engine.array(np.array([[1.0, 2.0, 4.0], [1.0, 0.0, 4.0]]))
    for transformed, want in ((f, B / [1, 2, 4]), (grad(engine, f), -B / [1, 4, 16])):
        good, bad = to_numpy(engine.vmap(transformed)(stack))
        assert_close(good, want)
        assert np.isnan(bad).all()


@each(ENGINES)
def test_an_infinite_cotangent_passes_through(engine):
    def f(b):
        return linear_solve(product, b, A) * np.inf

    for mode in (grad, derivative):
        assert not np.isfinite(to_numpy(mode(engine, f)(engine.array(B)))).any()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((product, B, A[:2]), {}, r"'matvec' returned an array of shape \(2,\)"),
        ((lambda x, a: [x], B, A), {}, r"a tree with \[0\] of shape \(3,\)"),
        ((A, B, None), {}, "Pass a function"),
        ((product, None, A), {}, "Pass arrays or numbers"),
        ((product, B, A), {"rtol": 0}, "rtol=0"),
        ((product, B, A), {"max_steps": 2.5}, "a positive integer"),
    ],
)
def test_a_wrong_call(arguments, options, message):
    with pytest.raises(interop.RuleError, match=message):
        linear_solve(*arguments, **options)


@each(COMPILING)
@pytest.mark.slow
def test_a_batch_of_large_operators_of_every_kind(engine):
    noise, b = _normal(70) / 20, np.cos(np.arange(70))
    batch = 2 * np.eye(70) + np.stack([np.diag(b), noise + noise.T, noise])

    def f(a):
        return linear_solve(product, b, a)

    mapped = engine.vmap(f)
    for run in (engine.compile(mapped), mapped)[: 1 + (engine.name == "torch")]:
        assert_close(run(engine.array(batch)), np.linalg.solve(batch, b))


@each(["autograd"])
def test_forward_mode_of_a_singular_system_that_has_solutions(engine):
    laplacian, b = np.array([[1.0, -1, 0], [-1, 2, -1], [0, -1, 1]]), np.array([1.0, 0, -1])

    def solved(p):
        return linear_solve(lambda x, p: p * (laplacian @ x), p * b, p)

    with pytest.raises(ConvergenceError):
        engine.jvp(solved, np.array([1.0, 2, 3]), np.array([1.0, 0, 0]))
