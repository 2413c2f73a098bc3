"""`odeint` holds each element to its own scale, and the time to the precision of the state."""

import numpy as np
import pytest
import scipy.special

import interop
from engines import COMPILING, NAMES, each, each_mode, to_numpy
from interop.rules.ode import odeint

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name != "autograd")) for name in NAMES]
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
RTOL = {np.float32: 1e-3, np.float64: 2e-6}
"""Of a whole solution: about a hundred times that of a step."""
EPOCH = 1.7e9


def spirals(rng, dtype):
    """Uncoupled `z' = rate z`, of any size. The fastest is the smallest."""
    decades = 0.4 * np.log10(np.finfo(dtype).max) * np.sort(rng.uniform(-1, 1, size=4))
    rates = rng.uniform(-2, 1, size=4) + 1j * np.array([6, 2, 1, 0]) * rng.uniform(1, 2)
    kind = np.result_type(dtype, np.complex64)
    return (10**decades * np.exp(1j * rng.normal(size=4))).astype(kind), rates.astype(kind)


def spiral_ends(z0, rates):
    return odeint(lambda z, t, rates: rates * z, z0, [0.0, 1.0], rates)[-1]


@each_dtype
@pytest.mark.parametrize("seed", range(12))
def test_values_of_mixed_scales(dtype, seed):
    z0, rates = spirals(np.random.default_rng(seed), dtype)
    np.testing.assert_allclose(spiral_ends(z0, rates), z0 * np.exp(rates), rtol=RTOL[dtype])


@pytest.mark.slow
@each(ENGINES)
@each_dtype
@pytest.mark.parametrize("at_rest", [False, True], ids=["moving", "at rest"])
def test_derivatives_of_mixed_scales(engine, dtype, at_rest):
    """At rest, only the error control of the derivative itself chooses its steps."""

    def both_modes(point, seeds):
        pulled = engine.vjp(lambda v: spiral_ends(*v), point)[1](seeds)
        return pulled, engine.jvp(lambda z0: spiral_ends(z0, point[1]), point[0], seeds)[1]

    run = engine.compile(both_modes) if engine.name == "jax" else both_modes
    for seed in range(4 if engine.name == "jax" else 1):
        rng = np.random.default_rng(seed)
        (z0, rates), (seeds, _) = spirals(rng, dtype), spirals(rng, dtype)
        z0, flow = z0 * (not at_rest), np.exp(rates)
        (dz0, drates), pushed = to_numpy(run(*engine.array(((z0, rates), seeds))))
        np.testing.assert_allclose(pushed, seeds * flow, rtol=RTOL[dtype])
        np.testing.assert_allclose(dz0, seeds * flow.conj(), rtol=RTOL[dtype])
        np.testing.assert_allclose(drates, seeds * (z0 * flow).conj(), rtol=RTOL[dtype])


def test_idle_elements_do_not_dilute_the_error():
    def oscillator(y, t, _):
        return np.concatenate([y[1:2], -y[:1], 0 * y[2:]])

    alone, among = (odeint(oscillator, np.ones(n), [0, 30], None, rtol=1e-5) for n in (2, 10_000))
    np.testing.assert_array_equal(among[:, :2], alone)


@pytest.mark.parametrize(
    ("f", "y0", "expected"),
    [
        (lambda y, t: np.sin(200 * t), 0, (1 - np.cos(200)) / 200),
        (lambda y, t: 1 + np.cos(300 * t), 0, 1 + np.sin(300) / 300),
        (lambda y, t: 1.0 * (t > 0.3), 0, 0.7),
        (lambda y, t: -1000 * (y - 1), 0, 1),
        (lambda y, t: 100 * y, np.exp(-100), 1),
    ],
    ids=["driven", "monotone", "a jump", "stiff", "exponential"],
)
def test_an_element_below_rounding_on_the_scale_of_another(f, y0, expected):
    def field(y, t, _):
        return np.array([0, 1e-20 * f(1e20 * y[1], t)])

    found = odeint(field, np.array([1, 1e-20 * y0]), [0, 1], None)[-1, 1]
    assert 1e20 * found == pytest.approx(expected, rel=2e-6)


@each_dtype
def test_elements_that_are_only_rounding_noise_take_few_steps(dtype):
    def field(y, t, _):
        noise = (y[0] + y[1]) ** 2 - y[0] ** 2 - y[1] ** 2 - 2 * y[0] * y[1]
        return np.stack([y[1], -y[0], noise, np.sin(t) ** 2 + np.cos(t) ** 2 - 1])

    found = odeint(field, np.array([1, 0, 0, 0], dtype), [0, 10], None, max_steps=1000)[-1]
    np.testing.assert_allclose(found, [np.cos(10), -np.sin(10), 0, 0], atol=RTOL[dtype])


@each_dtype
def test_diffusion_from_a_point_takes_few_steps(dtype):
    def field(y, t, _):
        return np.roll(y, 1) + np.roll(y, -1) - 2 * y

    sites = np.arange(-100, 100)
    found = odeint(field, (sites == 0).astype(dtype), [0, 10], None, max_steps=2000)[-1]
    near = abs(sites) < 25
    np.testing.assert_allclose(found[near], scipy.special.ive(sites[near], 20), rtol=RTOL[dtype])


@pytest.mark.slow
@each_dtype
@pytest.mark.parametrize("beside", [1, 1e25])
@pytest.mark.parametrize(
    ("f", "y0", "ts", "expected"),
    [
        (lambda y, t: 8 * y / t, 1e-32, [1e-4, 1], 1),
        (lambda y, t: 20 * np.exp(-t) * y, 1e-20, [0, 1000], 1e-20 * np.exp(20)),
        (lambda y, t: t**5 + 12 * y / (t + 1e-3), 0, [0, 1], 1.001**12 * 1e18 / 2772),
    ],
    ids=["a power", "Gompertz", "fed at first"],
)
def test_a_small_element_that_multiplies_itself(dtype, beside, f, y0, ts, expected):
    y = odeint(lambda y, t, _: np.stack([0 * y[0], f(y[1], t)]), dtype([beside, y0]), ts, None)
    np.testing.assert_allclose(y[-1, 1], expected, rtol=RTOL[dtype])


@pytest.mark.slow
@each()
@each_mode
def test_partial_waves(engine, mode):
    """The radial Schrodinger equation, whose solutions are `r j(k r) / k^l`."""
    orders, rs, j = np.array([0, 10]), np.array([0.1, 20]), scipy.special.spherical_jn
    u, du = (np.float32(x) for x in ([j(orders, r) * r for r in rs], j(orders, rs[0], True)))
    y0, barrier = engine.array(((u[0], u[0] / 0.1 + 0.1 * du), np.float32(orders * (orders + 1))))

    def density(k):
        def f(y, r, k):
            return y[1], (barrier / r**2 - k * k) * y[0]

        return odeint(f, y0, rs.tolist(), k)[0][-1, 1] ** 2 / 2

    k, slope = engine.array(np.float32(1)), 400 * j(10, 20, True) - 10 * u[1, 1]
    np.testing.assert_allclose(engine.staged(mode(engine, density))(k), u[1, 1] * slope, rtol=1e-3)


@pytest.mark.slow
@each()
def test_an_adjoint_that_multiplies_itself(engine):
    def end(y0):
        rates = engine.array(np.float32([0, 20]))
        return odeint(lambda y, t, k: k * engine.np.exp(t) * y, y0, [-1000.0, 0.0], rates)[-1]

    def pulled(seeds):
        return engine.vjp(end, 0 * seeds)[1](seeds)

    found = engine.staged(pulled)(engine.array(np.float32([1e20, 1])))
    np.testing.assert_allclose(found, [1e20, np.exp(20)], rtol=1e-3)


@pytest.mark.slow
def test_the_far_end_of_a_chain_need_not_outgrow_its_errors():
    def field(y, t, _):
        return np.exp(-t) * (np.roll(y, 1) + np.roll(y, -1) - 2 * y)

    found = odeint(field, np.eye(200)[0], [0, 30], None, max_steps=1000)[-1]
    np.testing.assert_allclose(found[:9], scipy.special.ive(range(9), 2), rtol=RTOL[np.float64])


def test_a_flat_start_at_a_later_time():
    found = odeint(lambda y, t, _: 7 * (t - 1) ** 6, 0.0, [1, 2], None, rtol=1e-5)[-1]
    assert found == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("f", "ts"),
    [
        (lambda t: np.cos(t / 10), EPOCH + np.array([0, 60])),
        (lambda t: np.cos(t / 100), np.float32([EPOCH, EPOCH + 256])),
        (lambda t: np.float32(t > EPOCH + 30), EPOCH + np.array([0, 60])),
        (np.cos, [1e5, 1e5 + 20]),
    ],
    ids=["one tick", "float32 times", "a jump", "many ticks"],
)
def test_times_that_a_float32_state_cannot_tell_apart(f, ts):
    with pytest.raises(interop.RuleError, match=r"Measure time from ts\[0\]"):
        odeint(lambda y, t, _: f(t), np.float32(1), ts, None)


@each(COMPILING)
@pytest.mark.slow
def test_such_times_give_nan_where_compiled(engine):
    def f(y0, ts):
        return odeint(lambda y, t, _: interop.namespace(t).cos(t / 10), y0, ts, None)[-1]

    arguments = engine.array((np.float32(0), EPOCH + np.array([0, 60])))
    assert np.isnan(to_numpy(engine.compile(f)(*arguments)))


@each(["torch"])
def test_a_list_of_times_that_takes_the_precision_of_the_state(engine):
    with pytest.raises(interop.RuleError, match="pass an array of float64"):
        odeint(lambda y, t, _: -y, engine.array(np.float32(1)), [EPOCH, EPOCH + 2], None)


@each(["torch", "autograd"])
@each_mode
@pytest.mark.slow
def test_only_the_derivative_may_depend_on_such_times(engine, mode):
    def at(f):
        return mode(engine, lambda p: odeint(f, np.float32(1), EPOCH + np.array([0, 2]), p)[-1])

    zero = engine.array(np.float32(0))
    assert float(at(lambda y, t, p: p * y)(zero)) == pytest.approx(2, rel=1e-5)
    with pytest.raises(interop.RuleError, match="too far from zero"):
        at(lambda y, t, p: p * engine.np.cos(t))(zero)


@each(["jax"])
def test_timestamps_that_jax_would_round(engine):
    with engine.jax.enable_x64(False), pytest.raises(interop.RuleError, match="would round"):
        odeint(lambda y, t, _: y * 0 + 1, engine.np.zeros(()), [1_700_000_100, 1_700_000_160], None)


def _seasonal(y, t, k):
    return -k * interop.namespace(y).sin(t) * y


@pytest.mark.parametrize(("dtype", "k", "periods"), [(np.float64, 25, 10), (np.float32, 12, 20)])
@pytest.mark.slow
def test_an_element_that_grows_again_from_rounding(dtype, k, periods):
    ts = [0, 2 * np.pi * periods]
    with pytest.raises(interop.RuleError, match="atol=0"):
        odeint(_seasonal, dtype(1), ts, dtype(k))
    y = odeint(_seasonal, dtype(1), ts, dtype(k), atol=0)[-1]
    np.testing.assert_allclose(y, 1, rtol=10 * RTOL[dtype])


@each()
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 100), (np.float32, 120)])
def test_an_element_that_grows_again_from_underflow(engine, dtype, k):
    with pytest.raises(interop.RuleError, match="grows again"):
        odeint(lambda y, t, k: k * (2 * t - 2) * y, engine.array(dtype(1)), [0.0, 2.0], dtype(k))


@pytest.mark.slow
@pytest.mark.parametrize("rates", [[[-1, 0], [1, -0.5]], [[-1, 10], [0, -2]], [[3, -2], [10, -5]]])
def test_elements_that_feed_each_other_as_they_underflow(rates):
    y = odeint(lambda y, t, a: a @ y, np.float32([1, 1]), [0, 400], np.float32(rates))[-1]
    np.testing.assert_allclose(y, 0, atol=1e-6)


@each_dtype
def test_a_second_dose_after_the_first_has_washed_out(dtype):
    def f(y, t, _):
        return np.array([(t > 190) - y[0], y[0] - 2 * y[1]], y.dtype)

    y = odeint(f, dtype([1, 0]), [0, 190, 240], None)[-1]
    np.testing.assert_allclose(y, [1, 0.5], rtol=RTOL[dtype])


@pytest.mark.slow
@each(["jax"])
@pytest.mark.parametrize(
    ("by", "dtype", "width", "rtol"),
    [
        ("state", np.float32, 1e-2, 5e-3),
        ("state", np.float64, 1e-4, 1e-5),
        ("time", np.float64, 1e-6, 1e-5),
    ],
)
def test_the_adjoint_of_a_steep_switch(engine, by, dtype, width, rtol):
    """The slope doubles at `place`, so a later switch costs just the distance that it moves."""

    def f(y, t, place):
        rise = engine.np.tanh((y - place) / width) / 2
        return 1.5 + (rise if by == "state" else engine.np.clip((t - place) / width, -0.5, 0.5))

    gradient = engine.compiled_grad(lambda p: odeint(f, dtype(0), dtype([0, 10]), p)[-1])
    found = [gradient(place) for place in np.linspace(2.01, 8.01, 41, dtype=dtype)]
    np.testing.assert_allclose(found, -1, rtol=rtol)


@pytest.mark.slow
@each(["jax"])
def test_a_switch_within_a_thousand_roundings_is_a_jump(engine):
    def f(y, t, place):
        return 1.5 + engine.np.tanh((y - place) / 1.5e-4) / 2

    y0, ts = np.float32(0), np.float32([0, 10])
    gradient = engine.compiled_grad(lambda p: odeint(f, y0, ts, p)[-1])
    assert np.isnan([gradient(p) for p in np.linspace(4.01, 6.01, 41, dtype=np.float32)]).all()


@each(["jax"])
@pytest.mark.parametrize("kind", [np.int64, np.float64, list])
def test_a_long_record_of_dates_that_begins_with_short_intervals(engine, kind):
    def elapsed(ts):
        ts = ts.astype(float).tolist() if kind is list else ts.astype(kind)
        return odeint(lambda y, t, rate: rate + 0 * y, engine.np.zeros(()), ts, 1.0)

    seconds = np.array([0, 0, 60, 120, 600, 30 * 86400])
    with engine.jax.enable_x64(False):
        np.testing.assert_allclose(elapsed(seconds), seconds, rtol=1e-5)
        with pytest.raises(interop.RuleError, match=r"too far from zero|would round"):
            elapsed(1_700_000_000 + seconds)


@each(["jax"])
def test_dates_beside_a_field_that_has_captured_the_only_array(engine):
    def decayed(days):
        return engine.jax.jit(lambda k: odeint(lambda y, t, _: -k * y, 1.0, days, None))(5.0)

    days = np.array([0, 0.01, 0.02, 0.05, 20])
    with engine.jax.enable_x64(False):
        np.testing.assert_allclose(decayed(days)[:4], np.exp(-5 * days[:4]), rtol=1e-5)
        with pytest.raises(interop.RuleError, match="would blur"):
            decayed(60_000 + days)
