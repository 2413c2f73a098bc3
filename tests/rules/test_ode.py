"""`odeint`, against equations that can be solved by hand."""

import numpy as np
import pytest
import scipy.linalg

import interop
from engines import COMPILING, MODES, NAMES, assert_close, each, each_mode, grad, to_numpy, tree_map
from interop.rules.functional import sum_map
from interop.rules.ode import ConvergenceError, odeint

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name != "autograd")) for name in NAMES]
TS = np.array([0.0, 0.3, 1.0])


def decay(y, t, rate):
    return -rate * y


def compiled(engine, fn):
    """Eager JAX would compile each loop apart."""
    return engine.compile(fn) if engine.name == "jax" else fn


@pytest.mark.parametrize(
    "ts", [TS, TS[::-1], [0, 1, 2], [0.5], [1.0, 1.0], [0, 1, 1, 0.2, 2], np.linspace(0, 1, 40)]
)
def test_times_in_any_order(ts):
    elapsed = np.asarray(ts) - ts[0]
    assert_close(odeint(decay, 2, ts, 0.7), 2 * np.exp(-0.7 * elapsed), rtol=1e-8)


@pytest.mark.parametrize(
    ("f", "y0", "end", "expected"),
    [
        (lambda y, t, _: 1.0 * (t > 0.5), 0.0, 1.0, 0.5),
        (lambda y, t, _: np.stack([0 * t, 1e3 * (t > 0.5)]), np.array([1, 0]), 1.0, [1, 500]),
        (lambda y, t, _: 7 * t**6, 0.0, 1.0, 1.0),
        (lambda y, t, _: 1 - np.exp(y), 1.0, 100.0, 0.0),
        (lambda y, t, _: 1j * y, 1.0, 20.0, np.exp(20j)),
        (lambda y, t, _: -1e30 * y * y, 1e-30, 1.0, 0.5e-30),
    ],
    ids=["a jump from rest", "a jump in one element", "flat start", "noise", "complex", "tiny"],
)
def test_awkward_equations(f, y0, end, expected):
    found = odeint(f, y0, [0.0, end], None)[-1]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=0 if np.any(expected) else 1e-14)


def test_float32_with_times_that_need_float64():
    found = odeint(decay, np.float32(1), 1e9 + TS, np.float32(1))
    assert found.dtype == np.float32
    assert_close(found, np.exp(-TS), rtol=1e-5)


@each(ENGINES)
def test_derivatives_in_every_argument(engine):
    """With `y' = -rate t y`, the solution is `y0 exp(-rate (t^2 - t0^2) / 2)`."""

    def f(arguments):
        y0, ts, rate = arguments
        return odeint(lambda y, t, rate: -rate * t * y, y0, ts, rate)

    ts, weights = np.array([0.2, 0.9, 0.9, 0.5]), np.array([1.0, -2.0, 0.5, 3.0])
    ys = 2 * np.exp(-1.5 * (ts**2 - 0.04) / 2)
    by_time = np.diag(-1.5 * ts * ys) + np.outer(0.3 * ys, [1, 0, 0, 0])
    by_rate, point = -ys * (ts**2 - 0.04) / 2, engine.array((2.0, ts, 1.5))

    def twice(point):
        _, pullback = engine.vjp(f, point)
        return [pullback(engine.array(weights)) for _ in range(1 + (engine.name != "jax"))]

    for found in compiled(engine, twice)(point):
        assert_close(found, (weights @ ys / 2, weights @ by_time, weights @ by_rate), rtol=1e-7)
    found = compiled(engine, lambda p: engine.jvp(f, p, engine.array((1.0, weights, 2.0))))(point)
    assert_close(found, (ys, ys / 2 + by_time @ weights + 2 * by_rate), rtol=1e-7)


@each(ENGINES)
@each_mode
@pytest.mark.slow
def test_strong_decay_keeps_its_relative_accuracy(engine, mode):
    def f(rate):
        return odeint(decay, 1.0, TS, rate)[-1]

    assert_close(compiled(engine, mode(engine, f))(engine.array(50.0)), -np.exp(-50), rtol=1e-5)


@each(ENGINES)
@pytest.mark.slow
def test_a_stiff_system_through_many_checkpoints(engine):
    """Backward in time the fast mode would grow by e^400."""
    a, y0 = np.array([[-400.0, 1.0], [300.0, -2.0]]), np.array([1.0, 0.5])

    def f(arguments):
        return odeint(lambda y, t, a: a @ y, arguments[0], TS, arguments[1])[-1]

    flow, by_matrix = scipy.linalg.expm_frechet(a.T, np.outer(np.ones(2), y0))
    found = compiled(engine, grad(engine, f))(engine.array((y0, a)))
    assert_close(found, (flow @ np.ones(2), by_matrix), rtol=1e-6)


@each(ENGINES)
@each_mode
def test_a_state_at_rest_whose_derivative_is_not(engine, mode):
    def f(force):
        return odeint(lambda y, t, _: force * engine.np.cos(5 * t) - 3 * y, 0, TS, None)[-1]

    expected = (3 * np.cos(5) + 5 * np.sin(5) - 3 * np.exp(-3)) / 34
    assert_close(compiled(engine, mode(engine, f))(engine.array(0.0)), expected, rtol=1e-7)


@each(ENGINES)
def test_trees_complex_values_and_a_constant_whose_derivative_is_nan(engine):
    def f(y, t, params):
        return {"z": 1j * params["speed"] * y["z"], "x": y["x"] ** params["power"]}

    def loss(speed):
        ys = odeint(f, {"x": -1.0, "z": 1.0}, TS, {"speed": speed, "power": 2.0})
        return engine.np.real(ys["z"][-1]) + ys["x"][-1]

    assert_close(compiled(engine, grad(engine, loss))(engine.array(1.2)), -np.sin(1.2), rtol=1e-7)


@each(COMPILING)
@pytest.mark.slow
def test_mapped_with_a_row_that_blows_up(engine):
    def f(y0):
        return odeint(lambda y, t, _: y * y, y0, TS, None, max_steps=100)[-1]

    found = to_numpy(engine.vmap(grad(engine, f))(engine.array(np.array([-1.0, 0.5, 2.0]))))
    assert_close(found[:2], np.array([0.25, 4.0]), rtol=1e-6)
    assert np.isnan(found[2])


@pytest.mark.parametrize(
    ("f", "options"),
    [
        (lambda y, t, _: 2 * y * y, {}),
        (lambda y, t, _: 1 / (t - 0.55), {}),
        (lambda y, t, _: y * np.nan, {}),
        (lambda y, t, _: -1e6 * y, {"max_steps": 100}),
    ],
    ids=["blow-up", "pole", "nan", "stiff"],
)
def test_failing_is_an_error(f, options):
    with pytest.raises(ConvergenceError, match="odeint did not converge"):
        odeint(f, 1.0, TS, None, **options)


@pytest.mark.parametrize("ts", [1.0, [], np.eye(2), [0, 1j]])
def test_times_must_be_a_real_vector(ts):
    with pytest.raises(interop.RuleError, match="'ts'"):
        odeint(decay, 1.0, ts, 1.0)


@each(ENGINES)
@each_mode
def test_second_order_is_refused(engine, mode):
    first = mode(engine, lambda rate: odeint(decay, 1.0, TS / 100, rate)[-1])
    for outer in MODES.values():
        with pytest.raises(interop.RuleError, match="first derivatives only"):
            compiled(engine, outer(engine, first))(engine.array(1.0))


@each(ENGINES)
@pytest.mark.slow
def test_fitting_a_neural_ode(engine):
    rng = np.random.default_rng(0)
    y0 = rng.normal(size=(6, 2))
    target = engine.array(y0 @ scipy.linalg.expm(np.array([[-0.2, 0.6], [-0.6, -0.2]])))

    def network(y, t, params):
        return engine.np.tanh(y @ params["inner"]) @ params["outer"]

    def loss(params):
        y = odeint(network, y0, [0.0, 1.0], params, rtol=1e-5)
        return sum_map(abs, y[-1] - target)

    params = {"inner": 0.3 * rng.normal(size=(2, 6)), "outer": 0.1 * rng.normal(size=(6, 2))}
    start, gradient = float(loss(engine.array(params))), compiled(engine, grad(engine, loss))
    for turn in range(25):
        found = tree_map(to_numpy, gradient(engine.array(params)))
        params = {name: params[name] - 0.04 * 0.93**turn * found[name] for name in params}
    assert float(loss(engine.array(params))) < 0.2 * start


@each([name for name in COMPILING if name == "torch"])
@pytest.mark.parametrize("passed", [True, False], ids=["as params", "captured"])
def test_a_torch_module(engine, passed):
    torch = engine.torch
    net = torch.nn.Linear(2, 2, bias=False).double()
    f, params = (lambda y, t, net: net(y), net) if passed else (lambda y, t, _: net(y), None)
    found = torch.autograd.grad(odeint(f, np.ones(2), TS, params)[-1].sum(), net.weight)
    expected = scipy.linalg.expm_frechet(to_numpy(net.weight).T, np.ones((2, 2)))[1]
    assert_close(found, expected, rtol=1e-7)


@each(ENGINES)
@each_mode
def test_a_derivative_can_fail_where_the_solution_does_not(engine, mode):
    def f(force):
        return odeint(lambda y, t, p: p * engine.np.sin(1e4 * t), 0, TS, force, max_steps=20)

    assert_close(f(engine.array(0.0)), np.zeros(3))
    with pytest.raises(ConvergenceError, match=r"the (adjoint|tangent) could not be followed"):
        mode(engine, f)(engine.array(0.0))
