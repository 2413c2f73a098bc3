"""`quad` against closed forms."""

import math

import numpy as np
import pytest
import scipy.special

import engines
import interop
from engines import assert_close, each_mode, to_numpy
from interop.rules.integrate import ConvergenceError, quad

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_engine = engines.each(
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "autograd")) for name in engines.NAMES]
)
INF, PI, exp = np.inf, np.pi, np.exp

VALUES = {
    "reversed": (lambda t: exp(-t * t), INF, 0, -(PI**0.5) / 2),
    "both ends singular": (lambda t: (1 - t * t) ** -0.5, -1, 1, PI),
    "barely integrable": (lambda t: (1 - t) ** -0.9, 0, 1, 10),
    "with logarithms": (lambda t: np.log(1 - t) ** 2 * (1 - t) ** -0.5, 0, 1, 16),
    "a rounded limit": (lambda t: np.tan(t) ** 0.5, 0, PI / 2, PI / 2**0.5),
    "nearly singular": (lambda t: (t + 1e-10) ** -0.5, 0, 1, 2 * ((1 + 1e-10) ** 0.5 - 1e-5)),
    "a slow tail": (lambda t: t**-1.1, 1, INF, 10),
    "overflow far out": (lambda t: exp(t) / (1 + exp(t)) ** 2, -INF, INF, 1),
    "0 / 0 at a limit": (lambda t: t / (exp(t) - 1), 0, INF, PI**2 / 6),
    "a far peak": (lambda t: exp(-((t - 1000) ** 2)), -INF, INF, PI**0.5),
    "a narrow peak": (lambda t: exp(-t * t), -1e3, 1e4, PI**0.5),
    "a fast decay": (lambda t: exp(-1e12 * t), 0, INF, 1e-12),
    "two peaks": (lambda t: exp(-t * t) + exp(-((t - 55) ** 2)), -INF, INF, 2 * PI**0.5),
    "singular far from zero": (lambda t: (t - 40) ** -0.5 * exp(40 - t), 40, INF, PI**0.5),
    "a kink": (lambda t: abs(t - 0.3), 0, 1, 0.29),
    "empty": (lambda t: 1 / t, 0, 0, 0),
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-4)])
def test_values(name, dtype, rtol):
    f, a, b, expected = VALUES[name]
    y = quad(lambda t, _: f(t), dtype(a), dtype(b))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, rtol=rtol)


def test_a_jump_outside_the_nodes_of_the_first_panel():
    assert_close(quad(lambda t, _: np.where(t > 0.9995, 2.0, 1.0), 0, 1), 1.0005)


@pytest.mark.parametrize(
    ("f", "a", "b"),
    [
        (lambda t: 1 / t, 0, 1),
        (lambda t: 1 / t, 1, INF),
        (lambda t: (1 - t) ** -1.5, 0, 1),
        (lambda t: 1 / (t - 0.5), 0, 1),
        (lambda t: np.sin(np.log(1 - t)) / (1 - t), 0, 1),
        (lambda t: t, -INF, INF),
        (np.sqrt, -1, 1),
        (np.sin, 0, INF),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_divergent_integral(f, a, b, dtype):
    with pytest.raises(ConvergenceError, match="the integral did not converge"):
        quad(lambda t, _: f(t), dtype(a), dtype(b), max_steps=250)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 1e-13), (np.float32, 2e-6)])
def test_a_singularity_just_beyond_a_limit_is_not_taken_for_one_on_it(dtype, gap):
    with pytest.raises(ConvergenceError):
        quad(lambda t, _: (1 - t + gap) ** -0.9, dtype(0), dtype(1))


def beta(q):
    return quad(lambda t, q: t**-0.5 * (1 - t) ** (q - 1), 0, 1, q)


@engines.each([pytest.param(name, marks=pytest.mark.slow) for name in engines.NAMES])
@each_mode
def test_the_derivative_in_the_strength_of_a_singularity(engine, mode):
    expected = PI * (scipy.special.digamma(0.5) - scipy.special.digamma(1))
    assert_close(engine.staged(mode(engine, beta))(engine.array(0.5)), expected)


@pytest.mark.slow
@engines.each(["autograd"])
@each_mode
def test_second_order_to_infinity(engine, mode):
    def gaussian(p):
        return quad(lambda t, _: engine.np.exp(-p * t * t), 0, INF)

    assert_close(mode(engine, engines.grad(engine, gaussian))(1.0), 3 * PI**0.5 / 8)


@each_engine
def test_a_tree_of_results_with_elements_of_any_size(engine):
    rates, sizes = np.array([1.0, 2.0]), np.array([1, 1e-30])

    def f(t, p):
        return {
            "wave": engine.xp.exp(1j * p * t),
            "decay": engine.xp.exp(-p * t) * engine.array(sizes),
        }

    y = to_numpy(quad(f, 0, 1, engine.array(rates)))
    assert_close(y["wave"], np.expm1(1j * rates) / (1j * rates))
    assert_close(y["decay"] / sizes, -np.expm1(-rates) / rates)


@engines.each(["autograd"])
@each_mode
def test_a_limit_takes_the_value_inside(engine, mode):
    def step(p):
        return quad(lambda t, _: engine.np.where(t < 0.5, 3.0, 1.0), 0, p)

    assert_close(mode(engine, step)(0.5), 3.0)
    assert_close(mode(engine, lambda a: quad(lambda t, _: engine.np.sin(t) / t, a, 1))(0.0), -1.0)
    with pytest.raises(ConvergenceError, match="derivative in 'a' does not exist"):
        mode(engine, lambda a: quad(lambda t, _: t**-0.5, a, 1))(0.0)


@pytest.mark.slow
@engines.each(["autograd"])
@each_mode
def test_derivatives_that_are_not_integrals(engine, mode):
    for at in 0.3, 0.5:
        with pytest.raises(interop.RuleError, match="jumps between the limits"):
            mode(engine, lambda p: quad(lambda t, p: engine.np.where(t < p, p, 0.0), 0, 1, p))(at)
    with pytest.raises(ConvergenceError, match="integral of a derivative"):
        mode(engine, lambda p: quad(lambda t, p: (t + p) ** -0.5, 0, 1, p))(0.0)


@engines.each(["autograd"])
def test_a_constant_whose_derivative_diverges(engine):
    gradient = engines.grad(
        engine, lambda c: quad(lambda t, p: p[0] / (t + p[1]) ** 0.5, 0, 1, (c, 0.0))
    )
    assert_close(gradient(3.0), 2.0)


@pytest.mark.slow
@engines.each(engines.COMPILING)
def test_a_failure_is_nan_in_its_own_row(engine):
    def both(p):
        y, pullback = engine.vjp(lambda p: quad(lambda t, p: t**p, 1, INF, p), p)
        return y, pullback(engines.ones_like(engine, y))

    found = to_numpy(engine.staged(engine.vmap(both))(engine.array(np.array([-3.0, -1.0]))))
    np.testing.assert_allclose(found, [[0.5, np.nan], [0.25, np.nan]], rtol=1e-12)


@pytest.mark.slow
@engines.each(["torch"])
def test_compiled_to_infinity(engine):
    gradient = engine.compiled_grad(lambda p: quad(lambda t, p: (-p * t).exp(), 0.0, INF, p))
    assert_close(gradient(engine.array(2.0)), -0.25)


def test_bad_arguments():
    rng = np.random.default_rng(0)
    with pytest.raises(interop.RuleError, match="is random"):
        quad(lambda t, _: rng.normal() * t, 0, 1)
    with pytest.raises(interop.RuleError, match="one number for each"):
        quad(lambda t, _: t, 0, np.ones(2))
    with pytest.raises(interop.RuleError, match="'b' is 1j"):
        quad(lambda t, _: t, 0, 1j)


@pytest.mark.parametrize(
    ("f", "dtype"),
    [
        (lambda t: t**19 / (1 + t) ** 21, np.float32),
        (lambda t: t**99 / (1 + t) ** 100.5, np.float64),
        (lambda t: t**2 / (1 + t**3), np.float32),
    ],
)
def test_a_tail_that_is_lost_to_an_overflowing_denominator(f, dtype):
    with pytest.raises(ConvergenceError, match="denominator overflows"):
        quad(lambda t, _: f(t), dtype(0), dtype(INF))


@engines.each(["autograd"])
@pytest.mark.parametrize(
    ("dtype", "place"), [(np.float32, 1e-3), (np.float32, 0.999), (np.float32, 1e-7), (float, 5e-6)]
)
def test_a_jump_that_is_close_to_a_limit(engine, dtype, place):
    def area(p):
        return quad(lambda t, p: engine.xp.where(t > p, engine.xp.exp(-t), 0), 0, 1, p)

    p = np.asarray(place, dtype)
    np.testing.assert_allclose(area(p), exp(-place) - exp(-1), atol=np.finfo(dtype).eps ** 0.7)
    with pytest.raises(interop.RuleError, match="jumps between the limits"):
        engine.grad(area)(p)


@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 1e-6), (np.float64, 1e-13)])
@pytest.mark.parametrize("upper", [1, INF])
def test_a_narrow_peak_on_a_limit(dtype, width, upper):
    y = quad(lambda t, _: exp(-t) + exp(-t / width) / width, dtype(0), dtype(upper))
    np.testing.assert_allclose(y, 2 - exp(-upper), rtol=np.finfo(dtype).eps ** 0.6)


@pytest.mark.parametrize(
    ("dtype", "a", "b"), [(np.float32, 1, 1e20), (np.float32, 1e-20, 1), (np.float64, 1e-50, 1)]
)
def test_a_power_is_not_followed_past_a_limit(dtype, a, b):
    y = quad(lambda t, _: t**-0.9, dtype(a), dtype(b))
    np.testing.assert_allclose(y, 10 * (b**0.1 - a**0.1), rtol=np.finfo(dtype).eps ** 0.6)


def test_nor_past_a_distant_cut_off():
    with pytest.raises(ConvergenceError):
        quad(lambda t, _: t**-1.1 * exp(-t / 1e20), np.float32(1), np.float32(INF))


def maxwellian(t, scale):
    """Its integral over each half of the line is 1/2."""
    x = t / scale
    return x * x * interop.namespace(x).exp(-x * x / 2) / scale / (2 * PI) ** 0.5


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float32, 1e-6), (np.float32, 1e6), (np.float32, 1e15), (np.float64, 1e30)],
)
@pytest.mark.parametrize(
    "other",
    [lambda t: maxwellian(t, 1), lambda t: (1 + t) ** -3, lambda t: exp(-t) / (4 * PI * t) ** 0.5],
    ids=["another", "a power", "singular"],
)
def test_a_part_on_a_distant_scale(dtype, scale, other):
    y = quad(lambda t, _: other(t) + maxwellian(t, scale), dtype(0), dtype(INF))
    np.testing.assert_allclose(y, 1, rtol=np.finfo(dtype).eps ** 0.7)


@each_engine
def test_both_halves_of_a_broad_integrand(engine):
    def area(scale):
        return quad(lambda t, s: s * maxwellian(t, s), np.float32(-INF), np.float32(INF), scale)

    def value_and_slope(scale):
        y, pull = engine.vjp(area, scale)
        return y, pull(engines.ones_like(engine, y))

    assert_close(engine.staged(value_and_slope)(engine.array(np.float32(1e6))), (1e6, 1.0), 1e-5)


def test_a_part_that_still_rises_at_the_last_panel():
    with pytest.raises(ConvergenceError):
        quad(lambda t, _: exp(-t) + maxwellian(t, 1e20), np.float32(0), np.float32(INF))


@each_engine
@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 2), (np.float32, 2.5), (np.float64, 4)])
def test_a_logarithmic_tail_cannot_be_extrapolated(engine, dtype, power):
    with pytest.raises(ConvergenceError):
        quad(lambda t, p: p / (t * engine.xp.log(t) ** power), math.e, INF, engine.array(dtype(1)))


def test_a_function_that_overflows_where_it_has_faded():
    assert_close(quad(lambda t, _: float(t) ** 12 * math.exp(-t), 0, INF), math.gamma(13))


@each_engine
@pytest.mark.parametrize(("a", "b"), [(0, 8), (0, INF), (1e6 + 0.01, 1e6 + 0.05)])
def test_a_gradient_in_single_precision_between_limits_in_double(engine, a, b):
    def area(s):
        limits = engine.array(np.array([a, b], np.float64))
        return quad(lambda t, s: engine.xp.exp((a - t) / s), limits[0], limits[1], s)

    expected = 1 if b == INF else 1 - math.exp(a - b) * (1 + b - a)
    slope = engine.staged(engines.grad(engine, area))
    assert_close(slope(engine.array(np.float32(1))), expected, 1e-5)


def test_a_function_that_raises_on_a_limit():
    assert_close(quad(lambda t, _: math.log(t), 0, 1), -1.0)


@each_engine
def test_integer_limits(engine):
    one = engine.array(np.float32(1))
    assert_close(quad(lambda t, p: p * t, np.int64(0), np.int64(2), one), 2.0, rtol=1e-6)
    with pytest.raises(interop.RuleError, match="would round"):
        quad(lambda t, p: p, 1_700_000_100, 1_700_000_160, one)


@engines.each(["autograd"])
def test_a_barely_integrable_derivative_needs_a_substitution(engine):
    def in_t(s):
        return quad(lambda t, s: t ** (s - 1) * engine.np.exp(-t), 0, INF, s)

    def in_u(s):
        return quad(lambda u, s: engine.np.exp(s * u - engine.np.exp(u)), -INF, INF, s)

    s = np.array(0.01)
    with pytest.raises(ConvergenceError, match="of a derivative"):
        engines.grad(engine, in_t)(s)
    assert_close(engines.grad(engine, in_u)(s), scipy.special.gamma(s) * scipy.special.digamma(s))


NARROW = [(1e6 + 0.01, 1e6 + 0.05), (1e6 + 0.02, 1e6 + 0.01), (10**6, 1e6 + 0.05), (1e-50, 2e-50)]


@each_engine
@pytest.mark.parametrize(("a", "b"), NARROW)
def test_limits_that_float32_would_round(engine, a, b):
    def passed(p):
        return quad(lambda t, p: p * t, a, b=b, params=p)

    def captured(p):
        return quad(lambda t, _: p * t, a, b)

    p, slope = engine.array(np.float32(3)), (b - a) * (b + a) / 2
    for integral in passed, captured:
        assert_close(integral(p), 3 * slope, rtol=1e-6)
        assert_close(engines.grad(engine, integral)(p), np.float32(slope), rtol=1e-6)


@pytest.mark.slow
@engines.each(engines.COMPILING)
def test_such_limits_when_compiled(engine):
    p = engine.array(np.float32(3))
    for a, b in NARROW[:2]:
        integral = engine.compile(lambda p: quad(lambda t, p: p, a, b, p))  # noqa: B023
        assert_close(integral(p), 3 * (b - a), rtol=1e-6)


@engines.each(["torch", "jax"])
def test_limits_that_half_precision_would_round(engine):
    p = engine.array(np.float16(1))
    assert_close(quad(lambda t, p: p, 100.1, 100.13, p), 0.03, rtol=1e-3)


@engines.each(["torch", "autograd"])
def test_limits_that_float32_holds_stay_in_it(engine):
    p = engine.array(np.float32(1))
    for a, b in (0.1, 0.3), (1e4, 1e4 + 0.5):
        assert quad(lambda t, p: p * t, a, b, p).dtype == p.dtype


@engines.each(["jax"])
@pytest.mark.parametrize(("a", "b"), [*NARROW, np.float64(NARROW[0])])
def test_limits_that_jax_has_no_room_for(engine, a, b):
    p = engine.array(np.float32(1))
    for integral in lambda p: quad(lambda t, p: p, a, b, p), lambda p: quad(lambda *_: p, a, b):
        with engine.jax.enable_x64(False), pytest.raises(interop.RuleError, match="would round"):
            engine.compile(integral)(p)


def test_a_function_that_turns_complex():
    with pytest.raises(interop.RuleError, match="adding 0j"):
        quad(lambda t, _: np.emath.sqrt(t), -1, 3)


@each_engine
@each_mode
def test_the_derivative_of_a_steep_edge(engine, mode):
    def filled(edge):
        return quad(lambda t, edge: edge / 10 + engine.np.tanh((edge - t) / 2e-3) / 2, 0, 10, edge)

    assert_close(mode(engine, filled)(engine.array(2.16)), 2.0, rtol=1e-10)


@engines.each(["jax"])
def test_limits_of_numpy_without_x64(engine):
    with engine.jax.enable_x64(False):
        flat, one = lambda t, p: p + 0 * t, engine.np.ones(())
        np.testing.assert_allclose(quad(flat, np.int64(0), np.int64(1e10), one), 1e10, rtol=1e-6)
        with pytest.raises(interop.RuleError, match="would round"):
            quad(flat, np.array(2460000.3), np.array(2460001.1), one)


@engines.each()
def test_an_array_of_numpys_beside_the_engines(engine):
    params = engine.array(2.0), np.array([1.0, 3.0])
    assert_close(quad(lambda t, p: t * p[0] * p[1], 0.0, 1.0, params), params[1])
