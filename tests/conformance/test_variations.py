"""What the checker derives from each example, and what it says of rules that none reaches."""

import itertools
import random

import numpy as np
import pytest

import engines
import interop
from conformance import families
from conformance.subjects import X, host, one, sine, statuses
from engines import COMPILING, NAMES
from interop import Example
from interop_conformance import check

FOUND_BY = {
    families.batching: ("vmap", "fail", "the jvp under vmap"),
    families.unused_output: ("vjp", "fail", "when only y[1] is used"),
    families.unreached_rule: ("vjp", "unchecked", "no example reaches the host partials at"),
    families.other_precision: ("dtype", "fail", "the gradient in single precision"),
    families.strided_input: ("dtype", "fail", "on strided"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "engine"),
    [
        pytest.param(setting, name, id=f"{setting.__name__}-{name}")
        for setting in families.SETTINGS
        for name in (COMPILING if setting is families.batching else NAMES)
    ],
)
def test_a_fault_that_only_a_variation_shows(setting, engine):
    name, status, words = FOUND_BY[setting]
    right, wrong = (families.in_setting(setting, np.random.default_rng(0), w) for w in (0, 1))
    assert check(right, engines=engine, checks=name).ok
    (problem,) = check(wrong, engines=engine, checks=name).problems
    assert problem.status == status
    assert words in problem.message


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES, ids=lambda family: family.__name__)
def test_rounding_and_range_raise_no_alarm_in_the_other_precision(family):
    rng = np.random.default_rng(7)
    for seed in range(8):
        case = family(rng)
        assert one(case.primitive(), case.x, only="dtype", seed=seed).status == "pass", case.name


@pytest.mark.slow
@engines.each()
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_kernel_that_reads_float32_as_float64(engine, dtype):
    square = host(lambda x: (families._as_doubles(x) ** 2).astype(x.dtype), lambda x: 2 * x)
    result = one(square, X.astype(dtype), only="dtype", engine=engine.name)
    assert (result.status, "single precision" in result.message) == ("fail", True)


def test_a_kernel_that_refuses_the_other_precision_passes_with_a_note():
    def double_only(x):
        if x.dtype != np.float64:
            raise TypeError("float64 only")
        return np.sin(x)

    result = one(host(double_only, np.cos), X, only="dtype")
    assert result.status == "pass"
    assert result.notes == ("the other precision raises TypeError: float64 only",)


@pytest.mark.slow
@engines.each(["torch"])
@pytest.mark.parametrize("layout", ["strided", "transposed"])
def test_glue_that_takes_its_cotangent_to_be_contiguous(engine, layout):
    torch = engine.torch

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, dy):
            if layout == "transposed" and dy.stride(0) != 1:
                dy = dy.contiguous()
            return 2 * dy.as_strided(dy.shape, (3, 1))

    result = one(Double, np.outer(X, X - 1), only="dtype", engine="torch")
    assert f"the gradient on {layout} arrays differs" in result.message


@pytest.mark.slow
@engines.each(["jax"])
def test_glue_that_keeps_one_compiled_calls_state_for_the_next(engine):
    jax, kept = engine.jax, {}

    def remember(x):
        kept["slope"] = np.cos(x)
        return np.sin(x)

    def on_host(fn, x, *others):
        return jax.pure_callback(fn, jax.ShapeDtypeStruct(x.shape, x.dtype), x, *others)

    f = jax.custom_vjp(lambda x: on_host(remember, x))
    pull = lambda y, dy: (on_host(lambda dy, y: dy * kept["slope"], dy, y),)  # noqa: E731
    f.defvjp(lambda x: (f(x),) * 2, pull)
    assert "before either pullback" in one(f, X, only="compile", engine="jax").message


def test_a_fault_that_needs_an_untracked_argument_says_so():
    import autograd.extend

    def vjps(tracked, y, args, kwargs):
        return lambda dy: [dy * args[1 - i] * (0 in tracked) for i in tracked]

    product = autograd.extend.primitive(lambda a, b: a * b)
    autograd.extend.defvjp_argnums(product, vjps)
    assert one(product, X, 2 * X).message.endswith("when only b is tracked")


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
@pytest.mark.parametrize("tracked", [(0, 2), (0, 1, 3)], ids=str)
def test_a_fault_that_needs_some_arguments_tracked(mode, tracked):
    total = interop.primitive(lambda a, b, c, d: a + b + c + d)

    def slope(moving):
        return 2.0 if tuple(np.flatnonzero(moving)) == tracked else 1.0

    @total.rrule(needs=True)
    def _(needs, a, b, c, d):
        return total(a, b, c, d), lambda dy: (slope(needs) * dy,) * 4

    @total.frule(lazy=True)
    def _(t, a, b, c, d):
        moving = [dx is not interop.ZeroTangent for dx in t]
        return total(a, b, c, d), slope(moving) * sum(itertools.compress(t, moving))

    names = ", ".join("abcd"[at] for at in tracked)
    assert f"when only {names} are tracked" in one(total, X, X, X, X, only=mode).message


def with_default(slope):
    scaled = interop.primitive(lambda x, scale=1.0: scale * scale * x)
    scaled.partials(lambda y, x, scale: (scale * scale, slope(x, scale)))
    return scaled


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_a_float_that_is_left_at_its_default(mode):
    wrong = with_default(lambda x, scale: scale * x)
    assert one(wrong, X, only=mode).discrepancy.argument == "scale"
    assert one(wrong, X, only=mode, wrt="x").status == "pass"
    assert one(wrong, Example(X).fixed("scale"), only=mode).status == "pass"
    for slope in (lambda x, scale: 2 * scale * x), (lambda x, scale: None):
        assert one(with_default(slope), X, only=mode).status == "pass"


def test_a_default_tolerance_stays_positive():
    tolerances = []
    double = interop.primitive(lambda x, tol=1e-12, /: tolerances.append(tol) or 2 * x, host=True)
    double.partials(lambda y, x, tol: (2.0, interop.ZeroTangent))
    assert one(double, X).status == "pass"
    assert 0 < min(tolerances) < 1e-12


def test_a_default_at_a_kink_is_only_a_note():
    shifted = interop.primitive(lambda x, shift=0.0: x + abs(shift))
    shifted.partials(lambda y, x, shift: (1.0, interop.namespace(shift).sign(shift)))
    result = one(shifted, X)
    assert (result.status, result.notes[0][:12]) == ("pass", "at a default")


def conditional(*examples):
    function = sine()
    function.frule(lambda t, x: (function(x), t[0]), when=lambda x: x.ndim == 2, tags="matrices")
    function.examples(lambda rng: map(Example, examples))
    return function


def unreached(function, **options):
    problems = check(function, engines="autograd", **options).problems
    return [(r.check, r.location) for r in problems if r.status == "unchecked"]


def test_a_rule_is_missed_only_where_it_could_win():
    function = conditional(X)
    assert unreached(function) == [("jvp", function.rules[1].location)]
    assert unreached(function, checks="vjp") == []
    with interop.opt_out("matrices"):
        assert unreached(function) == []
    assert check(function, X, engines="autograd").ok


def test_the_general_rule_can_be_the_one_that_is_missed():
    function = conditional(np.zeros((2, 2)))
    assert unreached(function, checks="vjp") == [("vjp", function.rules[0].location)]


@pytest.mark.parametrize("kind", ["values", "gradients"])
@pytest.mark.parametrize("source", ["random", "state"])
def test_a_failure_caused_by_randomness_or_state_says_so(kind, source):
    count = itertools.count()
    draw = random.random if source == "random" else lambda: next(count) % 5
    noisy = {
        "values": host(lambda x: np.sin(x) * (1 + draw()), np.cos),
        "gradients": host(np.sin, lambda x: np.cos(x) * (2 + draw())),
    }[kind]
    report = check(noisy, X, engines="autograd", checks="vjp")
    assert not report.ok
    assert f"randomness or state: equal calls give different {kind}" in str(report)


def test_a_wrong_formula_is_not_blamed_on_state():
    report = check(host(np.sin, np.sin), X, engines="autograd")
    assert statuses(report)["vjp"] == "fail"
    assert "randomness" not in str(report)


@pytest.mark.parametrize("engine", COMPILING)
@pytest.mark.parametrize("leading", [(), (2,)])
@pytest.mark.parametrize(("axis", "status"), [(-1, "pass"), (None, "fail")])
def test_an_array_rule_gets_a_leading_axis(engine, leading, axis, status):
    centred = interop.primitive(lambda x, w: w * (x - x.mean()), signature="(n),()->(n)")

    @centred.rrule(host=False)
    def _(x, w):
        xp = interop.namespace(x)

        def pullback(dy):
            dx = w[..., None] * (dy - xp.mean(dy, axis=axis, keepdims=True))
            return dx, xp.sum(dy * centred(x, xp.ones_like(w)), axis=-1)

        return centred(x, w), pullback

    report = check(centred, X, np.full(leading, 2.0), engines=[engine], checks=["vmap"])
    # An example that has leading axes of its own shows the fault in `vjp`.
    assert [result.status for result in report.results] == ["pass" if leading else status]
