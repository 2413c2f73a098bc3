"""`finite_differences()`, against closed forms and the engines' own derivatives."""

import numpy as np
import pytest
import scipy.special

import interop
from engines import (
    COMPILING,
    FUNCTIONAL,
    MODES,
    assert_close,
    derivative,
    each,
    each_mode,
    grad,
    to_numpy,
)

RNG = np.random.default_rng(0)


def black_box(fn, **options):
    return interop.primitive(fn, host=True, **options).finite_differences()


def pulse(t):
    return 1 - 1e-3 * np.exp(-(((t - 2459000.5) / 0.1) ** 2))


def checked_sqrt(x):
    if np.any(x < 0):
        raise ValueError("negative")
    return np.sqrt(x)


T = 2459000.55
# A function, a point, and the slope there.
POINTS = {
    "ordinary": (np.sin, 0.3, np.cos(0.3)),
    "tiny scale": (np.log, 3e-12, 1 / 3e-12),
    "huge scale": (np.sqrt, 4e20, 0.25e-10),
    "tiny argument": (np.exp, 1e-20, 1.0),
    "tiny argument, cancelling": (lambda x: np.exp(x) - 1, 1e-20, 1.0),
    "zero, fast": (lambda x: np.tanh(1e9 * x), 0.0, 1e9),
    "zero, slow": (lambda x: np.exp(x / 1e7), 0.0, 1e-7),
    "large offset": (lambda x: 1e8 + x**2, 1.5, 3.0),
    "narrow pulse": (pulse, T, (1 - pulse(T)) * 2 * (T - 2459000.5) / 0.01),
    "pulse on a trend": (
        lambda t: (t - T) + pulse(t),
        T,
        1 + (1 - pulse(T)) * 200 * (T - 2459000.5),
    ),
    "orbit": (lambda t: 600 * (t - 2450000) + 0.3 * np.sin(600 * (t - T)), T, 780.0),
    "whole period": (lambda t: np.sin(2 * np.pi * (t % 1)), 2.0**20, 2 * np.pi),
    "near a pole": (lambda x: 1 / (1 - x), 1 - 2.0**-27, 2.0**54),
    "near an exception": (lambda x: checked_sqrt(1 - x), 1 - 2.0**-26, -(2.0**12)),
    "edge of the domain": (lambda x: np.exp(checked_sqrt(x) ** 2), 0.0, 1.0),
    "beside a kink": (lambda x: np.maximum(x - 1, 0), 1 + 1e-7, 1.0),
    "flat, beside a kink": (lambda x: np.maximum(x - 1, 0), 1 - 1e-7, 0.0),
    "dead zone": (lambda x: x - np.clip(x, -1e-4, 1e-4), 0.0, 0.0),
    "at a kink": (np.abs, 0.0, 0.0),
    "stationary": (lambda x: x**3, 0.0, 0.0),
    "constant": (lambda x: 0 * x + 2, 1.0, 0.0),
}


@each(["autograd"])
@each_mode
@pytest.mark.parametrize("name", POINTS)
def test_the_step_suits_the_function(engine, mode, name):
    fn, x, slope = POINTS[name]
    found = mode(engine, black_box(lambda x: fn(x)))(np.array(x))
    np.testing.assert_allclose(found, slope, rtol=1e-6, atol=0 if slope else 1e-30)


@each(["autograd"])
@pytest.mark.parametrize(
    ("fn", "curvature"), [(np.cos, lambda x: -np.cos(x)), (lambda x: 1e4 + np.exp(x), np.exp)]
)
@pytest.mark.slow
def test_second_order_at_tiny_arguments_is_not_that_of_rounding(engine, fn, curvature):
    x = np.geomspace(1e-12, 0.1, 12)
    found = grad(engine, grad(engine, black_box(lambda x: fn(x), elementwise=True)))(x)
    np.testing.assert_allclose(found, curvature(x), rtol=1e-4)


@each(["autograd"])
def test_a_ripple_that_is_a_billionth_of_its_trend(engine):
    """The values hold only seven digits of it, and a difference has two thirds of those."""
    found = grad(engine, black_box(lambda x: x + 1e-3 * np.sin(1e3 * x)))(np.array(1e6))
    np.testing.assert_allclose(found, 1 + np.cos(1e9), rtol=1e-7 ** (2 / 3))


SCALES = np.array([1e-9, 1.0, 1e7])


def model(p, w, xp=np):
    q = p / xp.asarray(SCALES)
    return xp.exp(q[0] * w) * xp.sin(q[1] * q[2]) + q[2] ** 2 * w[0]


def model_rule(p, w):
    a, b, c = p / SCALES
    growth = np.exp(a * w)

    def pullback(dy):
        wave = dy @ growth * np.cos(b * c)
        dq = [dy @ (w * growth) * np.sin(b * c), wave * c, wave * b + 2 * c * w[0] * dy.sum()]
        return np.array(dq) / SCALES, dy * a * growth * np.sin(b * c) + [c**2 * dy.sum(), 0]

    return model(p, w), pullback


ARGS = SCALES * [0.7, 1.3, 0.4], np.array([0.5, -1.1])
SIGNATURE = {"signature": "(3),(n)->(n)"}


def reverse_only(**options):
    f = interop.primitive(lambda p, w: model(p, w), host=True, **options)
    f.rrule(model_rule)
    return f.finite_differences()


def assert_each_close(actual, expected, rtol=1e-6):
    for a, e in zip(
        *(interop.tree.flatten(to_numpy(tree))[0] for tree in (actual, expected)), strict=True
    ):
        np.testing.assert_allclose(a, e, rtol, strict=True)


@each()
@each_mode
@pytest.mark.parametrize("kind", ["black box", "reverse only"])
def test_first_order_with_mixed_scales(engine, mode, kind):
    f = reverse_only() if kind == "reverse only" else black_box(lambda p, w: model(p, w))
    args = engine.array(ARGS)
    expected = mode(engine, lambda v: model(*v, engine.xp))(args)
    assert_each_close(mode(engine, lambda v: f(*v))(args), expected, 1e-8)


@each(FUNCTIONAL)
@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
@pytest.mark.parametrize("kind", ["black box", "reverse only"])
def test_second_order(engine, outer, inner, kind):
    f = reverse_only() if kind == "reverse only" else black_box(lambda p, w: model(p, w))

    def second(g):
        def first(v):
            slopes = interop.tree.flatten(MODES[inner](engine, lambda v: g(*v) ** 2)(v))[0]
            return sum(slope.sum() for slope in slopes)

        return MODES[outer](engine, first)(engine.array(ARGS))

    assert_each_close(second(f), second(lambda p, w: model(p, w, engine.xp)))


@each(COMPILING)
@pytest.mark.slow
def test_a_mapped_and_compiled_hessian(engine):
    hessian = (engine.torch.func if engine.name == "torch" else engine.jax).hessian
    compiled = engine.compile if engine.name == "jax" else lambda f: f
    p, w = engine.array((ARGS[0] * [[1], [1.5]], ARGS[1]))
    f = reverse_only(**SIGNATURE, dtype=float)
    ours = compiled(engine.vmap(hessian(lambda p: (f(p, w) ** 2).sum())))(p)
    assert_each_close(ours, engine.vmap(hessian(lambda p: (model(p, w, engine.xp) ** 2).sum()))(p))


@each(COMPILING)
@pytest.mark.slow
def test_a_compiled_gradient_in_single_precision(engine):
    f = black_box(lambda p, w: model(p, w), **SIGNATURE, dtype=float)
    singles = engine.array(tuple(map(np.float32, ARGS)))
    expected = map(np.float32, model_rule(*ARGS)[1](np.ones(2)))
    assert_each_close(engine.compiled_grad(lambda v: f(*v))(singles), list(expected), 1e-5)


@each()
@each_mode
@pytest.mark.parametrize(
    "options", [{"elementwise": True}, {"signature": "(),()->()", "batched": True}]
)
def test_every_row_moves_at_once(engine, mode, options):
    calls, x = [], 10 ** RNG.uniform(-8, 8, 200)
    f = black_box(lambda x, w: calls.append(1) or w * np.sqrt(x), **options)
    assert_each_close(mode(engine, lambda x: f(x, 2.0))(engine.array(x)), x**-0.5, 1e-8)
    assert len(calls) <= 2 + 6


@each()
@each_mode
def test_complex_arguments_need_not_be_holomorphic(engine, mode):
    z = engine.array(np.array([0.3 + 1j, -2 + 0.1j]))

    def fn(z):
        return z * z * interop.namespace(z).conj(z)

    assert_close(mode(engine, black_box(fn))(z), mode(engine, fn)(z), 1e-8)


@each()
def test_accuracy_sets_the_step(engine):
    x = np.array([0.3, 1.1, 2.0])
    rounded = black_box(lambda x: np.float32(np.sin(x)) + 0 * x, elementwise=True, accuracy=1e-7)
    assert_close(grad(engine, rounded)(engine.array(x)), np.cos(x), 1e-4)
    single = grad(engine, black_box(lambda x: np.sin(x)))(engine.array(np.float32(x)))
    assert_close(single, np.cos(x), 1e-4)


@each()
@pytest.mark.parametrize("x", [[0.3, -0.7, 1.1], [2.04, -2.56, 0.42], [1.05, 1.78, -2.55]], ids=str)
def test_curvature_over_the_long_steps_of_few_digits_is_no_jump(engine, x):
    def formula(xp, x):
        return xp.sin(x) * xp.sum(x * x)

    f, x = black_box(lambda x: formula(np, x)), np.float32(x)
    exact, double = grad(engine, lambda x: formula(engine.np, x)), engine.array(np.float64(x))
    assert_close(grad(engine, grad(engine, f))(engine.array(x)), grad(engine, exact)(double), 3e-3)
    inexact = black_box(lambda x: formula(np, x), accuracy=1e-5)
    assert_close(grad(engine, inexact)(double), exact(double), 1e-4)


@each()
@each_mode
def test_they_fill_in_an_argument_that_a_host_rule_lacks(engine, mode):
    power = interop.primitive(lambda x, k: x**k, host=True, elementwise=True).finite_differences()
    power.partials(lambda y, x, k: (k * y / x, interop.not_implemented("exponent")))
    args = engine.array((np.array([0.5, 2.0]), np.array(1.5)))
    expected = mode(engine, lambda v: v[0] ** v[1])(args)
    assert_close(mode(engine, lambda v: power(*v))(args), expected, 1e-8)


@each()
def test_any_rule_comes_first(engine):
    f, x = black_box(lambda x: x * x), engine.array(np.ones(2))
    f.rrule(lambda x: (f(x), lambda dy: 7 * dy))
    assert_close(
        (grad(engine, f)(x), derivative(engine, f)(x)), ([np.full(2, 7.0), np.full(2, 2.0)]), 1e-9
    )
    reverse, forward = interop.explain(f, engine=engine.name).verdicts
    assert reverse.others[0][1] == "they serve whatever the rules lack, and second order"
    assert forward.outcome.startswith(f"by finite differences, asked for at {__file__}")
    f.rrule(lambda x: (f(x), lambda dy: 5 * dy), host=False)
    assert_close(derivative(engine, f)(x), np.full(2, 5.0))


@each()
def test_the_pullback_sees_the_state_of_the_call(engine):
    scale = np.array(2.0)
    pullback = engine.vjp(black_box(lambda x: scale * x), engine.array(np.ones(2)))[1]
    scale[...] = 5
    assert_close(pullback(engine.array(np.ones(2))), np.full(2, 2.0), 1e-9)


@each()
def test_what_is_refused(engine):
    x = engine.array(np.array(1.0))
    with pytest.raises(interop.UnsupportedError, match=r"Or call erf\.finite_differences\(\)"):
        grad(engine, interop.primitive(scipy.special.erf))(x)
    with pytest.raises(interop.RuleError, match="is for a primitive with host=True"):
        interop.primitive(lambda x: x).finite_differences()
    with pytest.raises(interop.RuleError, match="do not settle: it jumps here"):
        grad(engine, black_box(lambda x: np.floor(x)))(x)
    with pytest.raises(interop.RuleError, match="it is random"):
        grad(engine, black_box(lambda x: x + RNG.normal()))(x)
    with pytest.raises(interop.UnsupportedError, match="stop at second order"):
        grad(engine, grad(engine, grad(engine, black_box(lambda x: np.exp(x)))))(x)


@each(["autograd"])
@pytest.mark.parametrize(
    ("fn", "slope", "decades"),
    [
        (np.sin, np.cos, (-12, 7)),
        (scipy.special.gammaln, scipy.special.psi, (-8, 8)),
        (lambda x: 1 - np.cos(x), np.sin, (-5, 0)),
        (lambda x: np.exp(x) - 1, np.exp, (-25, 2)),
    ],
    ids=["sin", "gammaln", "1 - cos", "exp - 1"],
)
def test_many_points_of_every_size(engine, fn, slope, decades):
    """In the last two, cancellation makes far more noise than the values' size suggests."""
    x = 10 ** np.random.default_rng(1).uniform(*decades, 2000)
    assert_each_close(grad(engine, black_box(lambda x: fn(x), elementwise=True))(x), slope(x))


@each(["autograd"])
def test_a_term_in_single_precision_needs_its_accuracy(engine):
    def mixed(x):
        return x * x + np.sin(np.float32(x))

    with pytest.raises(interop.RuleError, match="accuracy="):
        grad(engine, black_box(mixed))(np.array(0.7))
    found = grad(engine, black_box(mixed, accuracy=1e-7))(np.array(0.7))
    np.testing.assert_allclose(found, 1.4 + np.cos(0.7), rtol=1e-4)


@each(["autograd"])
@pytest.mark.parametrize("tiny", [np.float32(1e-8), 1e-18, 1e-30])
def test_a_slope_that_goes_on_changing_below_the_rounding_of_the_value(engine, tiny):
    entropy = black_box(lambda x: np.sum(x * np.log(x)) + 5)
    with pytest.raises(interop.RuleError, match="do not settle"):
        grad(engine, entropy)(np.array([tiny, 0.1, 1.0], type(tiny)))


@each(["autograd"])
def test_a_line_that_the_steps_of_single_precision_pass_over(engine):
    line = black_box(lambda x: np.exp(-(((x - 6563) / 0.3) ** 2)), elementwise=True)
    with pytest.raises(interop.RuleError, match="do not settle"):
        grad(engine, line)(np.float32([6563.2]))


@each()
@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda x: 1e6 * (np.exp(x) - 1), 1e-18),
        (lambda x: 1e12 * (np.exp(x) - 1), 1e-14),
        (lambda x: 1e6 * (np.sqrt(x + 1e4) - 100), 1e-11),
        (lambda x: 1e6 * ((x + 300) - 300), np.float32(-1e-6)),
    ],
)
def test_a_slope_that_rounding_hides_at_a_tiny_argument_is_not_zero(engine, fn, x):
    f = interop.primitive(lambda x: fn(x), host=True)
    f.finite_differences()
    with pytest.raises(interop.RuleError, match="do not settle"):
        grad(engine, f)(engine.array(x))


@each()
@pytest.mark.parametrize("width", [1e-19, 1e-9, 1e-3])
def test_a_narrow_dead_zone_is_flat(engine, width):
    f = interop.primitive(lambda x: (x - np.clip(x, -width, width)) / width, host=True)
    f.finite_differences()
    assert grad(engine, f)(engine.array(width / 10)) == 0


@each()
def test_a_quantizer_is_flat(engine):
    f = interop.primitive(lambda x: np.round(255 * x) / 255, host=True, elementwise=True)
    f.finite_differences()
    assert_close(grad(engine, f)(engine.array((np.arange(0, 500, 7) + 0.2) / 255)), np.zeros(72))


@each()
@each_mode
@pytest.mark.parametrize(
    ("base", "offset"),
    [(2e12, 0.0), (2e30, 1e18), (3e13, 1.0), (np.float32(101325), np.float32(0))],
)
def test_an_offset_far_below_what_it_is_added_to(engine, mode, base, offset):
    f = black_box(lambda a, b: np.log(a + b))
    found = mode(engine, lambda b: f(engine.array(base), b))(engine.array(offset))
    assert_close(found, 1 / (base + offset), rtol=1e-6 if type(base) is float else 2e-3)


@each(["autograd"])
def test_a_period_in_the_mass_of_a_planet_wherever_rounding_falls(engine):
    def period(star, planet):
        return 2 * np.pi * (1.496e11**3 / 6.674e-11 / (star + planet)) ** 0.5

    f = black_box(period)
    for star in np.linspace(1e30, 2e30, 11):
        found = grad(engine, lambda planet, star=star: f(star, planet))(np.array(2e16))
        assert_close(found, -period(star, 0) / star / 2, rtol=1e-6)


@each(["autograd"])
def test_longer_steps_do_not_take_the_trend_for_the_slope(engine):
    f, x = black_box(lambda x: 1e4 + x + np.sin(x), accuracy=1e-6), np.linspace(0.1, 2.5, 25)
    assert_close(np.array([grad(engine, f)(np.array(at)) for at in x]), 1 + np.cos(x), rtol=1e-3)


@each(["autograd"])
@pytest.mark.parametrize("modes", [0, 49])
def test_neither_noise_nor_a_constant_leads_the_steps_far_away(engine, modes):
    times = []

    def energy(t, mass):
        times.append(t)
        return mass * sum((np.sin(k * t) ** 2 + np.cos(k * t) ** 2 - 0.9 for k in range(modes)), 1)

    found = grad(engine, lambda t: black_box(energy)(t, 2e30))(np.array(3.0))
    assert abs(found) < 1e-13 * 2e30
    assert max(map(abs, times)) < 100
