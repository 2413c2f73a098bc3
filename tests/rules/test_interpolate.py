import numpy as np
import pytest

import engines
import interop
from engines import assert_close, each_mode, to_numpy
from interop.rules.interpolate import interp

each_engine = engines.each(
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in engines.NAMES]
)
KNOTS, VALUES = np.array([0.0, 1, 2, 4, 5]), np.array([0.0, 1, 4, 2, 1.5])
POINTS = np.array([[-np.inf, -1, 0, 0.3, 1], [3, 5, 7, np.inf, np.nan]])


@pytest.mark.parametrize(
    "arguments",
    [
        (POINTS, KNOTS, VALUES),
        (POINTS, KNOTS, VALUES, -7, np.nan),
        (POINTS, KNOTS, VALUES * (1 + 2j), 3j),
        (POINTS[:, 1:3], KNOTS[::-1], VALUES, None, None, -3.5),
        (POINTS, [0, 1, 1, 4, 5], VALUES),
        (POINTS, KNOTS, [-np.inf, 1, np.inf, np.inf, 2]),
        (POINTS[0], [0.3], [2.0], 1, 3),
        (np.zeros((0, 2)), KNOTS, VALUES),
        (2.5, [1, 2, 3], [3, 2, 0]),
    ],
)
@np.errstate(invalid="ignore")
def test_values_are_those_of_numpy(arguments):
    np.testing.assert_allclose(interp(*arguments), np.interp(*arguments), rtol=1e-15, strict=True)


@each_engine
def test_derivatives_in_every_argument(engine):
    def total(p):
        return interp(*p)

    arguments = np.array([-np.inf, 3.5, 9]), KNOTS, VALUES, 0.5, 0.5
    gradient = engine.staged(engines.grad(engine, total))(engine.array(arguments))
    weights = np.array([0, 0, 0.25, 0.75, 0])
    assert_close(gradient, (np.array([0.0, -1, 0]), weights, weights, 1.0, 1.0))


@each_engine
@each_mode
def test_the_least_slope_at_a_knot(engine, mode):
    slopes = engine.staged(mode(engine, lambda x: interp(x, KNOTS, VALUES)))
    assert_close(slopes(engine.array(KNOTS)), np.array([1, 1, 0, -0.5, -0.5]))


@each_engine
def test_single_precision_and_a_period(engine):
    def wrapped(period):
        return interp(np.float32([6.5]), [0, 1], [0, 2], period=period)

    y, dy = to_numpy(engine.jvp(wrapped, *engine.array((np.float32(3), np.float32(1)))))
    assert y.dtype == dy.dtype == np.float32
    assert_close((y, dy), (np.ones(1), np.full(1, -4.0)), rtol=1e-6)


@engines.each([pytest.param(name, marks=pytest.mark.slow) for name in engines.COMPILING])
def test_unsorted_knots_are_nan_in_their_own_row(engine):
    mapped = engine.staged(engine.vmap(lambda knots: interp(0.5, knots, VALUES)))
    np.testing.assert_allclose(
        to_numpy(mapped(engine.array(np.stack([KNOTS, -KNOTS])))), [0.5, np.nan]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1.0, -KNOTS, VALUES), "ascending"),
        ((1.0, KNOTS, VALUES[1:]), "one length"),
        ((2**60 + 1, [2**60, 2**60 + 2], [0.0, 1.0]), "nearer origin"),
        ((1j, KNOTS, VALUES), "'x' is complex"),
        ((1.0, KNOTS, VALUES, None, None, 0), "'period' is zero"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(interop.RuleError, match=message):
        interp(*arguments)


@each_engine
def test_timestamps_beside_single_precision(engine):
    times, values = 1_700_000_000 + np.arange(0, 240, 60), np.float32([0, 1, 4, 9])
    y, pullback = engine.vjp(lambda v: interp(times[:2] + 15, times, v), engine.array(values))
    np.testing.assert_array_equal(to_numpy(y), np.float32([0.25, 1.75]), strict=True)
    assert_close(pullback(engine.array(np.float32([1, 0]))), np.array([0.75, 0.25, 0, 0]))


@np.errstate(over="ignore")
def test_a_slope_that_overflows():
    y = interp(*map(np.float32, (1.5e-20, [1e-20, 2e-20], [1e20, 3e20])))
    np.testing.assert_allclose(y, 2e20, rtol=1e-6)


@each_engine
def test_a_float_that_is_too_coarse_for_the_timestamps(engine):
    with pytest.raises(interop.RuleError, match="would round"):
        interp(
            *engine.array((np.float32(1.7e9), 1_700_000_000 + np.arange(3), np.float32([0, 1, 2])))
        )


@each_engine
def test_python_floats_that_single_precision_would_blur(engine):
    values, now = engine.array(np.float32([0, 1])), np.array([1_700_000_030])
    for knots, period in ([1.7e9, 1.7e9 + 100], None), (np.array([0, 30]), 60.1):
        if engine.name == "torch":  # The others take floats in the precision of the integers.
            with pytest.raises(interop.RuleError, match="is rounded to"):
                interp(now, knots, values, period=period)
        else:
            expected = np.interp(now, knots, [0, 1], period=period)
            np.testing.assert_allclose(interp(now, knots, values, period=period), expected, 1e-6)
    found = interp(now, np.array([0, 30]), values, period=60.0)
    np.testing.assert_allclose(to_numpy(found), np.interp(now, [0, 30], [0, 1], period=60), 1e-6)
    np.testing.assert_allclose(to_numpy(interp(10_000.25, [10_000.0, 10_001.0], values)), 0.25)


@engines.each(["jax"])
@pytest.mark.parametrize(("gap", "count"), [(1.0, 100), (60.0, 5000)])
def test_float64_knots_that_jax_would_blur(engine, gap, count):
    steps = np.arange(float(count))
    with engine.jax.enable_x64(False):
        values = engine.np.asarray(steps)
        assert to_numpy(interp(59_005.25, 59_000 + steps / 2, values)) == 10.5
        with pytest.raises(interop.RuleError, match="would blur"):
            interp(1.7e9, 1.7e9 + gap * steps, values)


@engines.each(engines.COMPILING)
def test_numpy_knots_in_compiled_code(engine):
    knots, values = np.array([0.0, 1.0, 3.0]), engine.array(np.array([0.0, 2.0, 3.0]))
    f = engine.compile(lambda x: interp(x, knots, values))
    assert_close(f(engine.array(np.array([0.5, 2.0]))), np.array([1.0, 2.5]))


@engines.each(["torch"])
def test_a_long_list_of_dates_with_short_gaps(engine):
    days, values = np.array([0, 0.004, 0.008, 1, 200]), engine.array(np.arange(5, dtype=np.float32))
    assert_close(interp(0.006, days.tolist(), values), np.float32(1.5))
    with pytest.raises(interop.RuleError, match="too coarse"):
        interp(60_000.006, (60_000 + days).tolist(), values)


@engines.each(["jax"])
def test_an_integer_of_numpy_does_not_wrap_around(engine):
    with engine.jax.enable_x64(False), pytest.raises(OverflowError):
        interp(np.int64(5e9), np.array([0, 1e10]), engine.np.arange(2.0))


@engines.each(["jax"])
@pytest.mark.parametrize("given", [np.asarray, np.ndarray.tolist])
def test_ordinary_tables_far_from_zero(engine, given):
    years = np.sort(np.random.default_rng(0).uniform(2000, 2020, 500))
    for knots in years, np.linspace(1549, 1551, 1001), 2000 + np.arange(3650) / 365.25:
        x, values = knots.mean(), np.sin(knots)
        with engine.jax.enable_x64(False):
            found = interp(x, given(knots), engine.np.asarray(values))
        np.testing.assert_allclose(found, np.interp(x, knots, values), atol=2e-4)


@each_engine
@each_mode
def test_the_derivative_in_a_period_that_all_but_divides_the_points(engine, mode):
    x, knots, values = np.array([1.0, 2, 3, 4]), np.array([0.02, 0.1, 0.17]), np.array([0.0, 3, 1])
    ends = [np.interp(x, knots, values, period=0.2 + step).sum() for step in (1e-7, -1e-7)]
    slope = mode(engine, lambda period: engine.xp.sum(interp(x, knots, values, period=period)))
    assert_close(slope(engine.array(0.2)), (ends[0] - ends[1]) / 2e-7, rtol=1e-7)
