"""`fixed_point` and `root`, against equations that can be solved by hand."""

import contextlib
import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import interop
from engines import COMPILING, NAMES, assert_close, each, each_mode, grad, to_numpy
from interop.rules.implicit import ConvergenceError, fixed_point, root

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
P = np.array([0.5, 2.0, 9.0])


def heron(x, p):
    return (x + p / x) / 2


def square(x, p):
    return x * x - p


SQUARE_ROOTS = {
    "fixed_point": lambda p, **options: fixed_point(heron, np.ones(3, np.float32), p, **options),
    "root": lambda p, **options: root(square, np.ones(3, np.float32), p, **options),
}
each_solver = pytest.mark.parametrize("sqrt", SQUARE_ROOTS.values(), ids=SQUARE_ROOTS)


@each(ENGINES)
@each_solver
@each_mode
def test_to_second_order(engine, sqrt, mode):
    def both(p):
        first, pullback = engine.vjp(mode(engine, sqrt), p)
        return first, pullback(0 * p + 1)

    found = (engine.compile(both) if engine.name == "jax" else both)(engine.array(P))
    assert_close(found, (0.5 * P**-0.5, -0.25 * P**-1.5))


@each(ENGINES)
@each_solver
def test_float32(engine, sqrt):
    found = to_numpy(grad(engine, sqrt)(engine.array(np.float32(P))))
    assert found.dtype == np.float32
    assert_close(found, 0.5 * P**-0.5, rtol=2e-6)


@each(COMPILING)
@pytest.mark.slow
@each_solver
def test_compiled_and_mapped_with_a_row_that_fails(engine, sqrt):
    def f(p):
        return sqrt(p, max_steps=40)

    assert_close(engine.compiled_grad(f)(engine.array(P)), 0.5 * P**-0.5)
    good, bad = to_numpy(engine.vmap(grad(engine, f))(engine.array(np.stack([P, -P]))))
    assert_close(good, 0.5 * P**-0.5)
    assert np.isnan(bad).all()


@pytest.mark.slow
@each([name for name in NAMES if name == "jax"])
@each_mode
def test_a_failure_is_nan_even_if_the_derivative_does_not_use_the_solution(engine, mode):
    def f(p):
        return fixed_point(lambda x, p: 2 * x + p, 1.0, p)

    assert np.isnan(engine.compile(mode(engine, f))(engine.array(1.0)))


@each(ENGINES)
def test_trees_captured_arrays_and_the_start(engine):
    def f(arguments):
        start, rate, offset = arguments

        def step(x, params):
            return {"b": rate * x["b"] + params["offset"], "a": (x["b"] ** 2, None)}

        return fixed_point(step, {"a": (0, None), "b": start}, {"offset": offset})["a"][0]

    # The result is (offset / (1 - rate))^2.
    assert_close(grad(engine, f)(engine.array((7.0, 0.5, 3.0))), (0.0, 144.0, 24.0))


@each(ENGINES)
def test_a_complex_step_that_is_not_holomorphic(engine):
    def f(p):
        return fixed_point(lambda z, p: engine.np.conj(z) / 2 + p, 0.0, p)

    z, pullback = engine.vjp(f, engine.array(1 + 3j))
    assert_close((z, pullback(engine.array(1 + 1j))), (2 + 2j, 2 + 2j / 3))


@each(ENGINES)
@each_mode
def test_a_large_contraction(engine, mode):
    rng = np.random.default_rng(0)
    w, b = 0.9 * np.linalg.qr(rng.normal(size=(100, 100))).Q, rng.normal(size=100)
    found = mode(engine, lambda b: fixed_point(lambda x, p: p[0] @ x + p[1], 0 * b, (w, b)))
    system = np.eye(100) - (w.T if mode is grad else w)
    assert_close(found(engine.array(b)), np.linalg.solve(system, np.ones(100)))


@pytest.mark.parametrize(
    ("rate", "limit", "start"),
    [
        (0.99, 1.0, 0.0),
        (-0.99, 1.0, 0.0),
        (0.9, 1e-200, 0.0),
        (0.9, 1.0, 1e12),
        (np.array([0.1, 0.98]), np.array([1e8, 1e-8]), np.zeros(2)),
    ],
)
def test_each_element_converges(rate, limit, start):
    found = fixed_point(lambda x, _: limit + rate * (x - limit), start, None)
    np.testing.assert_allclose(found, limit, rtol=1e-7 if np.ndim(limit) else 1e-9)


def test_a_limit_of_zero():
    assert abs(fixed_point(lambda x, rate: rate * x, 1.0, 0.9)) < 1e-20
    assert abs(root(lambda x, _: np.exp(x) - 1, 1.0, None)) < 1e-15


@pytest.mark.parametrize(
    ("step", "start"),
    [
        (lambda x, _: x + 1, 0.0),
        (lambda x, _: 2 * x, 1.0),
        (lambda x, _: -x, 1.0),
        (lambda x, _: x * np.nan, 1.0),
        (lambda x, _: x + 1e-12 * (2 - x), 1.0),
        (lambda x, _: x + 1e-5 * (2 - x), np.float32(1)),
    ],
    ids=["drift", "growth", "cycle", "nan", "slow", "slow in float32"],
)
def test_an_iteration_that_does_not_converge(step, start):
    with pytest.raises(ConvergenceError, match="fixed_point did not converge"):
        fixed_point(step, start, None, max_steps=2000)


ROOTS = {
    "far, where Newton overshoots": (lambda x, _: interop.namespace(x).atan(x - 1), 30.0, 1.0),
    "a tiny residual": (lambda x, _: 1e-30 * (x * x - 4), 1.0, 2.0),
    "a tiny root": (lambda x, _: (1e20 * x) ** 2 - 4, 1e-20, 2e-20),
    "complex": (lambda z, _: z * z + 4, 1 + 1j, 2j),
    "at the start": (lambda x, _: x - 1, 1, 1.0),
    "another tree": (lambda x, _: (x[0] * x[1] - 6, x[0] - 2), np.ones(2), np.array([2.0, 3.0])),
    "starts of mixed scales": (lambda x, _: x**3 - 8, np.array([1e-2, 1e3]), np.full(2, 2.0)),
}


@pytest.mark.parametrize(("residual", "start", "expected"), ROOTS.values(), ids=ROOTS)
@each(NAMES[-1:])
def test_roots_with_and_without_an_engine(engine, residual, start, expected):
    assert_close(root(residual, start, None), expected)
    assert_close(engine.adapter.register(root)(residual, start, None), expected)


@pytest.mark.parametrize(
    "residual", [lambda x, _: x * x + 1, lambda x, _: np.exp(x), lambda x, _: 1e-30 + 0 * x]
)
def test_a_small_residual_is_no_root(residual):
    with pytest.raises(ConvergenceError, match="root did not converge"):
        root(residual, 0.7, None)


@each(ENGINES)
@each_mode
def test_a_singular_jacobian_has_no_derivative(engine, mode):
    with pytest.raises(ConvergenceError, match="for the derivative"):
        mode(engine, lambda p: root(square, 0.0, p))(engine.array(0.0))


@each(ENGINES)
def test_supplied_solvers(engine):
    def hybrid(fn, x0):
        return scipy.optimize.root(lambda x: to_numpy(fn(x)), to_numpy(x0), tol=1e-13).x

    def diagonal(operator, b):
        return b / operator(b * 0 + 1)

    def f(p):
        return root(square, np.ones(3), p, solver=hybrid, linear_solver=diagonal)

    assert_close(grad(engine, f)(engine.array(P)), 0.5 * P**-0.5)


@each(ENGINES)
def test_a_fixed_point_that_repels_from_a_supplied_solver(engine):
    def f(p):
        return fixed_point(lambda x, p: 3 * x + p, 0 * p, p, solver=lambda fn, x0: -p / 2)

    assert_close(grad(engine, f)(engine.array(P)), np.full(3, -0.5))


@each_solver
def test_a_supplied_solver_is_checked(sqrt):
    with pytest.raises(ConvergenceError, match="not a solution"):
        sqrt(P, solver=lambda fn, x0: np.sqrt(P) + 1e-4)


@each([name for name in NAMES if name == "autograd"])
def test_memory_is_flat_in_the_iterations(engine):
    def peak(rate):
        gradient = grad(engine, lambda p: fixed_point(lambda x, p: rate * x + p, 0 * p, p))
        tracemalloc.start()
        try:
            assert_close(gradient(np.ones(50_000))[:1], np.array([1 / (1 - rate)]))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(0.3)
    assert peak(0.9) < 1.1 * few


class Layer:
    def __init__(self, rate):
        self.rate = rate


@each(ENGINES)
@each_mode
def test_an_object_among_the_parameters(engine, mode):
    def f(rate):
        return fixed_point(lambda x, p: p[0].rate * x + p[1], 0.0, (Layer(rate), 3.0))

    assert_close(mode(engine, f)(engine.array(0.5)), 12.0)


@each(["torch", "autograd"])
@each_mode
def test_the_derivative_of_a_large_elementwise_step_takes_no_iteration(engine, mode):
    """JAX calls a loop's code once however long it runs, so there the count would show nothing."""
    rate, calls = np.linspace(-0.9, 0.9, 100), []
    scale = interop.primitive(lambda a, x: a * x, elementwise=True)

    @scale.rrule
    def _(a, x):
        return scale(a, x), lambda dy: calls.append(1) or (dy * x, dy * a)

    found = mode(engine, lambda a: fixed_point(lambda x, a: scale(a, x) + 1, 0 * a, a))
    assert_close(found(engine.array(rate)), (1 - rate) ** -2)
    assert len(calls) <= 22


@pytest.mark.parametrize("max_steps", [100, 10_000])
def test_steps_between_tests_neither_overshoot_nor_pass_the_limit(max_steps):
    calls = []
    with contextlib.suppress(ConvergenceError):
        fixed_point(lambda x, _: calls.append(1) or 0.9 * x + 1, 0.0, None, max_steps=max_steps)
    needed = np.log(np.finfo(float).eps ** 0.875) / np.log(0.9)
    assert 0 <= len(calls) - min(needed, max_steps) <= 20


@each([name for name in NAMES if name != "jax"])
@pytest.mark.parametrize("start", [0.0, 1.0, 30.0])
@pytest.mark.slow
def test_a_large_root_whose_equations_differ_in_scale(engine, start):
    coupling = np.random.default_rng(0).normal(size=(70, 70)) / 20
    matrix, scales = engine.array((2 * np.eye(70) + coupling, np.logspace(0, -5, 70)))

    def residual(x, _):
        return scales * (matrix @ (x - 1) + (x - 1) ** 3)

    assert_close(root(residual, engine.array(np.full(70, start)), None), np.ones(70))


@each(ENGINES)
def test_a_large_root_at_zero(engine):
    matrix = np.eye(100) + np.random.default_rng(0).normal(size=(100, 100)) / 20
    a, start = engine.array((matrix, np.ones(100)))
    x, pullback = engine.vjp(lambda p: root(lambda x, p: a @ x + x**3 - p, start, p), 0 * start)
    assert abs(to_numpy(x)).max() < 1e-15
    assert_close(pullback(start), np.linalg.solve(matrix.T, np.ones(100)), rtol=1e-9)


@each(["torch", "autograd"])
def test_forward_mode_at_a_solution_that_is_not_isolated(engine):
    """Any state whose two entries are equal is a fixed point, and which one depends on `k`."""

    def consensus(k):
        def step(x, k):
            return x[0] + k * (x[1] - x[0]), x[1] + 0.2 * (x[0] - x[1])

        return fixed_point(step, (1.0, 0.0), k)[0]

    k = engine.array(np.array(0.3))
    assert_close(consensus(k), 0.4)
    with pytest.raises(ConvergenceError, match="not singular"):
        engine.jvp(consensus, k, k)


def until_moves_are(tolerance):
    def solver(step, x):
        while abs(step(x) - x).max() > tolerance:
            x = step(x)
        return x

    return solver


def transitions(size=30):
    weights = np.random.default_rng(0).random((size, size)) ** 8
    return weights / weights.sum(1, keepdims=True)


@each(ENGINES)
@pytest.mark.parametrize(("dtype", "rate"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_a_supplied_solver_whose_fast_modes_hide_a_slow_one(engine, dtype, rate):
    discounted = engine.array(((1 - rate) * transitions()).astype(dtype))
    reward = engine.array((rate * np.linspace(0, 1, 30)).astype(dtype))
    start, solver = 0 * reward + 1, until_moves_are(rate)
    with pytest.raises(ConvergenceError, match="not a solution"):
        fixed_point(lambda v, r: r + discounted @ v, start, reward, solver=solver)


@each(ENGINES)
@pytest.mark.parametrize(("rate", "start", "limit"), [(1e-4, 1.01, 1), (1e-5, 300, 270)])
def test_a_supplied_solver_whose_moves_are_just_above_rounding(engine, rate, start, limit):
    start, limit = engine.array((np.float32(start), np.float32(limit)))
    with pytest.raises(ConvergenceError, match="not a solution"):
        fixed_point(lambda x, p: x - rate * (x - p), start, limit, solver=lambda step, x: x)


@pytest.mark.slow
@each(["jax"])
def test_a_supplied_linear_solver_gets_only_linear_operators(engine):
    def sweeps(step, x):
        return engine.jax.lax.fori_loop(0, 35, lambda _, x: step(x), x)

    def gmres(operator, b):  # It transposes its operator.
        return engine.jax.scipy.sparse.linalg.gmres(operator, b, tol=1e-12)[0]

    def f(p):
        return fixed_point(lambda x, p: x / 2 + p, 0 * p, p, solver=sweeps, linear_solver=gmres)

    assert_close(engine.compiled_grad(f)(engine.array(P)), np.full(3, 2.0))


def test_a_supplied_solver_whose_moves_are_small_only_beside_a_date():
    with pytest.raises(ConvergenceError, match="not a solution"):
        fixed_point(lambda t, p: t + p * (2 + np.cos(t)), 1.7e9, 0.1, solver=lambda step, t: t)


@each(ENGINES)
def test_checking_a_supplied_solver_needs_no_forward_mode_and_no_isolated_solution(engine):
    cosine = interop.primitive(lambda x: np.cos(x), host=True, elementwise=True)
    cosine.rrule(lambda x: (np.cos(x), lambda dy: -dy * np.sin(x)))
    solver, p = until_moves_are(1e-10), engine.array(np.array(1.0))
    dottie = scipy.optimize.brentq(lambda x: np.cos(x) - x, 0, 1, xtol=1e-15)
    slope = grad(engine, lambda p: fixed_point(lambda x, p: p * cosine(x), p, p, solver=solver))(p)
    np.testing.assert_allclose(to_numpy(slope), dottie / (1 + np.sin(dottie)), rtol=1e-8)

    chain, even = engine.array(transitions()), engine.array(np.full(30, 1 / 30))
    resting = fixed_point(lambda x, chain: x @ chain, even, chain, solver=solver)
    expected = np.linalg.matrix_power(transitions(), 1000)[0]
    np.testing.assert_allclose(to_numpy(resting), expected, rtol=1e-7)


def test_a_supplied_solver_that_stops_in_a_slow_drift():
    def sweeps(step, v):
        for _ in range(1500):
            v = step(v)
        return v

    with pytest.raises(ConvergenceError, match="not a solution"):
        fixed_point(lambda v, g: 1 + g * v, np.float32(0), np.float32(0.999), solver=sweeps)


@pytest.mark.slow
@each(["jax"])
def test_a_limit_that_depends_on_the_start(engine):
    def mean(p):
        return fixed_point(lambda x, _: ((x[0] + x[1]) / 2, (x[0] * x[1]) ** 0.5), (1.0, p), None)[
            0
        ]

    assert np.isnan(engine.compiled_grad(mean)(2.0))
