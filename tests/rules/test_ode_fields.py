"""Fields that jump, and fields that do not give the same slope twice."""

import os

import numpy as np
import pytest

import interop
from engines import COMPILING, NAMES, derivative, each, each_mode, grad, to_numpy
from interop.rules.ode import odeint

EAGER = [name for name in NAMES if name != "jax"]
TS = [0.0, 3.0]
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def on(condition, like):
    return interop.namespace(like).astype(condition, like.dtype)


def switch_off(y, t, p):
    return 2 * on(t < p, y) - y / 2


def dose(y, t, p):
    return p * on(t < 1.2, y) - y / 2


def final(engine, f, dtype=np.float64):
    return lambda p: odeint(f, engine.array(dtype(1)), TS, p)[-1]


def refused():
    return pytest.raises(interop.RuleError, match="would miss the motion of the jump")


MOVING = {
    "at a parameter": lambda xp: switch_off,
    "small": lambda xp: lambda y, t, p: 1e-4 * on(t < p, y) - y / 2,
    "delayed by zero": lambda xp: lambda y, t, p: on(t < 1 + (p - 1.25), y) - y,
    "thermostat": lambda xp: lambda y, t, p: p + on(y < 1.5, y) - y / 2,
    "sign": lambda xp: lambda y, t, p: 0.3 * xp.sign(y) - p,
    "beside a fixed jump": lambda xp: lambda y, t, p: on(t < 1.25, y) + on(t < p, y) - y,
    "on a kink": lambda xp: lambda y, t, p: xp.abs(t - p) + 1e-3 * on(t < p, y) - y,
    "too steep to follow": lambda xp: lambda y, t, p: xp.tanh((t - p) * 1e16) - y,
}


@each(["autograd"])
@each_dtype
@pytest.mark.parametrize("make", MOVING.values(), ids=MOVING)
@pytest.mark.slow
def test_a_jump_that_moves_is_refused(engine, dtype, make):
    with refused():
        derivative(engine, final(engine, make(engine.np), dtype))(engine.array(dtype(1.25)))


@each(EAGER)
@each_mode
def test_it_is_refused_in_both_modes_and_keeps_its_value(engine, mode):
    f, p = final(engine, switch_off, np.float32), engine.array(np.float32(1.2))
    assert float(f(p)) == pytest.approx(4 * np.exp(-0.9) - 3 * np.exp(-1.5), rel=1e-3)
    with refused():
        mode(engine, f)(p)


@each(EAGER)
@each_mode
@pytest.mark.parametrize("argument", ["y0", "ts"])
@pytest.mark.slow
def test_a_jump_whose_time_is_captured_from_another_argument(engine, mode, argument):
    def f(x):
        y0, ts = (x, TS) if argument == "y0" else (np.ones(2, np.float32), x)
        return odeint(lambda y, t, _: on(t < x[0] + 1, y) - y, y0, ts, None)[-1]

    with refused():
        mode(engine, f)(engine.array(np.float32([0, 2])))


@each(COMPILING)
@each_mode
@pytest.mark.slow
def test_it_is_nan_in_the_rows_that_meet_it(engine, mode):
    f = engine.vmap(mode(engine, final(engine, switch_off, np.float32)))
    run = engine.compile(f) if engine.name == "jax" else f
    np.testing.assert_array_equal(to_numpy(run(engine.array(np.float32([1.2, 4])))), [np.nan, 0])


@each([pytest.param(name, marks=[pytest.mark.slow] * (name != "autograd")) for name in NAMES])
@each_mode
def test_a_jump_at_a_time_that_a_constant_array_holds(engine, mode):
    times = engine.array(np.array([1.2]))
    f = mode(engine, final(engine, lambda y, t, p: p * on(t < times[0], y) - y / 2))
    run = engine.compile(f) if engine.name == "jax" else f
    assert float(run(engine.array(2.0))) == pytest.approx(2 * (np.exp(-0.9) - np.exp(-1.5)), 1e-5)


STILL = {
    "fixed time": lambda xp: dose,
    "small, at a fixed time": lambda xp: lambda y, t, p: 1e-3 * p * y * on(t < 1.2, y) - y / 2,
    "abs": lambda xp: lambda y, t, p: -xp.abs(y) - p,
    "where": lambda xp: lambda y, t, p: (y - p) * on(y > p, y) + 0.5,
    "ramp": lambda xp: lambda y, t, p: xp.maximum(t - p, 0 * t) - y,
    "two near kinks": lambda xp: lambda y, t, p: p * (xp.abs(t - 1) - xp.abs(t - 1.002)) + p - y,
    "steep": lambda xp: lambda y, t, p: xp.tanh((t - p) * 20) - y,
    "cusp": lambda xp: lambda y, t, p: p * xp.sqrt(xp.abs(t - 1)) - y,
}


@pytest.mark.slow
@each(["autograd"])
@pytest.mark.parametrize("make", STILL.values(), ids=STILL)
def test_fixed_jumps_and_kinks_have_their_derivatives(engine, make):
    def value(p):
        return odeint(make(np), 1.0, TS, p, rtol=1e-12)[-1]

    found = derivative(engine, final(engine, make(engine.np), np.float32))(np.float32(1.2))
    assert found == pytest.approx((value(1.2001) - value(1.1999)) / 2e-4, rel=3e-3)


@each(["jax"])
@pytest.mark.slow
def test_the_many_kinks_of_a_network_are_not_jumps(engine):
    def loss(weights, y0):
        def network(y, t, w):
            return engine.np.clip(y @ w[0] + w[1], -1, 1) @ w[2] / 6

        return odeint(network, y0, [0.0, 1.0], weights)[-1]

    gradient = engine.compile(lambda w, y0: grad(engine, lambda w: loss(w, y0))(w))
    rng = np.random.default_rng(0)
    for _ in range(8):
        shapes = [(4, 32), (32,), (32, 4), (16, 4)]
        *weights, y0 = (2 * rng.standard_normal(shape, np.float32) for shape in shapes)
        assert all(np.isfinite(part).all() for part in gradient(weights, y0))


@pytest.mark.slow
@each(["autograd"])
def test_the_stairs_that_rounding_makes_are_not_jumps(engine):
    def f(rate):
        return odeint(lambda y, t, p: 1 - engine.np.exp(p * y), np.float32(1e-3), [0, 9], rate)[-1]

    # Each stair is 1e-7 high, and the solution is no more accurate than that.
    assert derivative(engine, f)(np.float32(1)) == pytest.approx(-9e-3 * np.exp(-9), abs=1e-6)


def impure():
    return pytest.raises(
        interop.RuleError, match="'f' gave another result when it was called again"
    )


def setting():
    """From a place that no snapshot of the field reaches."""
    return float(os.getenv("INTEROP_TEST_SETTING"))


@each(EAGER)
@pytest.mark.parametrize(
    ("f", "y0"),
    [
        (lambda y, t, _: -setting() * y, 1.0),
        (lambda y, t, _: -setting() * y, 0.0),
        (lambda y, t, _: setting() * t * (1 - t) * y, 1.0),
    ],
    ids=["moving", "at rest", "only on the way"],
)
def test_a_setting_that_changes_before_the_pullback(engine, f, y0, monkeypatch):
    monkeypatch.setenv("INTEROP_TEST_SETTING", "1")
    _, pullback = engine.vjp(lambda y0: odeint(f, y0, [0.0, 1.0], None)[-1], engine.array(y0))
    monkeypatch.setenv("INTEROP_TEST_SETTING", "1.01")
    with impure():
        pullback(engine.array(1.0))


@each(COMPILING)
@pytest.mark.slow
def test_a_changed_setting_is_nan_where_mapped(engine, monkeypatch):
    def f(y):
        for rate in ("1", "2"):
            monkeypatch.setenv("INTEROP_TEST_SETTING", rate)
            y = odeint(lambda y, t, _: -setting() * y, y, [0.0, 0.1], None)[-1]
        return y

    run = engine.vmap(grad(engine, f))
    run = engine.compile(run) if engine.name == "jax" else run
    assert np.isnan(to_numpy(run(engine.array(np.ones(2))))).all()


@each(EAGER)
def test_a_class_attribute_is_replayed_as_it_was(engine):
    class Setting:
        rate = 1.0

    def f(y):
        for Setting.rate in (1.0, 2.0):
            y = odeint(lambda y, t, _: -Setting.rate * y, y, [0.0, 0.1], None)[-1]
        return y

    assert float(grad(engine, f)(engine.array(1.0))) == pytest.approx(np.exp(-0.3))


@each(EAGER)
def test_a_setting_that_changes_before_the_second_integration(engine):
    calls = iter(range(10**6))

    def f(y0):
        return odeint(lambda y, t, _: -y * (1 + (next(calls) > 20)), y0, [0.0, 1.0], None)[-1]

    with impure():
        derivative(engine, f)(engine.array(0.0))


@pytest.mark.parametrize("y0", [0.0, 1.0])
def test_a_random_field_is_refused_at_once(y0):
    rng, calls = np.random.default_rng(0), []

    def dropout(y, t, _):
        calls.append(t)
        return 1 - y * (rng.random(8) < 0.5)

    with impure():
        odeint(dropout, np.full(8, y0), TS, None)
    assert len(calls) < 200


@each(["torch"])
def test_dropout_in_a_module(engine):
    torch = engine.torch
    net = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Dropout())
    with impure():
        odeint(lambda y, t, net: net(y), torch.ones(32), TS, net)


@each(["jax"])
@pytest.mark.slow
def test_a_field_that_draws_numbers_as_it_is_traced(engine):
    rng = np.random.default_rng(0)
    f = final(engine, lambda y, t, p: 1e-6 * rng.normal() - p * y)
    assert np.isnan(engine.compile(f)(engine.array(1.0)))


@each(EAGER)
@each_dtype
@pytest.mark.slow
def test_a_jump_that_a_tiny_delay_moves_is_refused(engine, dtype):
    delay = engine.array(dtype(10 * np.finfo(dtype).eps))
    with refused():
        grad(engine, final(engine, lambda y, t, p: on(t < 1 + p, y) - y, dtype))(delay)


@pytest.mark.slow
@each(EAGER)
@each_dtype
def test_a_fixed_jump_at_the_last_time(engine, dtype):
    def f(y, t, u):
        return u[0] * on(t < TS[-1], y) + u[1] * on(t >= TS[-1], y) - y

    found = grad(engine, final(engine, f, dtype))(engine.array(np.array([1, 2], dtype)))
    assert to_numpy(found) == pytest.approx([1 - np.exp(-3), 0], abs=1e-4)


@pytest.mark.slow
@each(["autograd"])
@each_mode
def test_a_switch_that_only_double_precision_can_follow(engine, mode):
    def slope_in(dtype):
        f = final(engine, lambda y, t, p: engine.np.tanh((t - p) * 1e9) - y, dtype)
        return mode(engine, f)(engine.array(dtype(1.25)))

    assert slope_in(np.float64) == pytest.approx(-2 * np.exp(1.25 - TS[-1]), rel=1e-5)
    with refused():
        slope_in(np.float32)


def test_a_field_that_edits_its_arguments_and_reuses_its_result():
    slope, y0 = np.zeros(2), np.array([1.0, 0.0])

    def rotate(y, t, p):
        y[0] *= -1
        t += 1
        slope[:] = y[::-1]
        return slope

    assert odeint(rotate, y0, [0.0, 1.0], None)[-1] == pytest.approx([np.cos(1), -np.sin(1)], 1e-5)


@pytest.mark.parametrize(("periods", "level"), [(5, 0.0), (30, 0.0), (10, 0.5)])
def test_a_forcing_that_rests_for_part_of_each_period(periods, level):
    def f(y, t, _):
        return np.maximum(np.sin(t) - level, 0)

    each_period = 2 * (1 - level**2) ** 0.5 - 2 * level * np.arccos(level)
    y = odeint(f, 1.0, [0, 2 * np.pi * periods], None)[-1]
    np.testing.assert_allclose(y, 1 + periods * each_period, rtol=2e-5)


@each(["autograd"])
@pytest.mark.parametrize("start", [np.float32(1e5), 1e11])
def test_a_jump_that_hardly_moves_a_large_state(engine, start):
    def end(p):
        return odeint(lambda y, t, p: on(t > p, y), start, TS, p)[-1]

    with refused():
        grad(engine, end)(np.asarray(1.25, np.result_type(start)))
