"""Each check passes right rules of every kind, and catches the fault that it is there for."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import interop
from conformance.subjects import X, host, one, sine, statuses, with_pullback
from engines import COMPILING, NAMES
from interop_conformance import UsageError, assert_conforms, check

ENGINES = [pytest.param(n, marks=[] if n == "autograd" else pytest.mark.slow) for n in NAMES]
every_engine = pytest.mark.parametrize("engine", ENGINES)
every_compiler = pytest.mark.parametrize("engine", [e for e in ENGINES if e.values[0] in COMPILING])


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    rows: np.ndarray
    name: str = "first"


@interop.primitive
def mixed(layer, inputs, scale, unused, *, power=2):
    xp = interop.namespace(layer.w)
    y = scale * xp.take(layer.w, layer.rows, axis=0) @ inputs["x"][0]
    return {"y": y**power, "count": layer.rows + 1, "total": xp.sum(layer.w)}


jv = interop.primitive(scipy.special.jv)


@jv.partials(host=False)
def _(y, v, x):
    return interop.not_implemented("order"), interop.Thunk(
        lambda: (jv(v - 1, x) - jv(v + 1, x)) / 2
    )


ORDINARY = {
    "zeros": (sine(), np.zeros(3)),
    "0-d": (sine(), np.array(0.3)),
    "python scalar": (sine(), 0.3),
    "complex": (sine(), X + 0.5j),
    "float32": (sine(), X.astype(np.float32)),
    "strided and big-endian": (sine(), np.arange(6.0).astype(">f8")[::2]),
    "linear": (with_pullback(lambda xp, x: 3 * x, lambda xp, dy, x: 3 * dy), X),
    "host": (host(np.sin, np.cos), X),
    "one argument without a derivative": (jv, 1.5, X),
    "trees": (mixed, Layer(np.outer(X, X - 1), np.array([2, 0])), {"x": [X]}, 0.5, X),
}


@every_engine
@pytest.mark.parametrize("name", ORDINARY)
def test_right_rules_conform(name, engine):
    report = check(*ORDINARY[name], engines=[engine])
    lacking = {"vmap", "compile"} if engine == "autograd" else set()
    lacking |= {"second"} if name == "host" else set()
    assert {r.check: r.status for r in report.results if r.status != "pass"} == dict.fromkeys(
        lacking, "unsupported"
    ), report
    assert len(report.results) == 8


@every_engine
def test_a_composite_conforms(engine):
    def composite(x, order, *, shift):
        return interop.namespace(x).sum(jv(order, x + shift) ** 2)

    assert_conforms(composite, X, 2, kwargs={"shift": 1.0}, engines=[engine])


def test_assert_conforms_raises_the_report():
    with pytest.raises(AssertionError, match=r"(?s)FAIL.*vjp on autograd.*wrong sign"):
        assert_conforms(sine(lambda xp, dy, x: -dy * xp.cos(x)), X, engines=["autograd"])


@every_engine
def test_value_catches_a_rule_that_computes_another_value(engine):
    function = interop.primitive(lambda x: interop.namespace(x).sin(x))
    function.rrule(lambda x: (function(x) + 1e-7, lambda dy: dy * interop.namespace(x).cos(x)))
    found = statuses(check(function, X, engines=[engine], checks=["value", "vjp"]))
    assert found == {"value": "fail", "vjp": "pass"}


@every_engine
def test_jvp_catches_a_wrong_frule_beside_a_right_rrule(engine):
    function = sine()
    function.frule(lambda tangents, x: (function(x), tangents[0] * function(x)))
    report = check(function, X, engines=[engine], checks=["vjp", "jvp"])
    assert statuses(report) == {"vjp": "pass", "jvp": "fail"}
    assert report.problems[0].location == function.rules[1].location


@every_engine
@pytest.mark.parametrize("frozen", ["input", "cotangent"])
def test_second_catches_a_rule_that_hides_a_value(frozen, engine):
    def pull(xp, dy, x):
        if frozen == "input":
            return dy * xp.cos(interop.stop_gradient(x))
        return interop.stop_gradient(dy) * xp.cos(x)

    assert one(sine(pull), X, engine=engine).status == "pass"
    result = one(sine(pull), X, only="second", engine=engine)
    assert result.status == "fail"
    assert ("d^2(y" if frozen == "input" else "through the cotangent") in result.message


def test_second_catches_a_wrong_mixed_derivative_alone():
    def pull(xp, dy, a, b):
        return dy * interop.stop_gradient(b), dy * a

    product = with_pullback(lambda xp, a, b: a * b, pull)
    assert one(product, X, 1e-9 * X).status == "pass"
    assert one(product, X, 1e-9 * X, only="second").status == "fail"


@every_engine
def test_second_catches_a_fault_in_the_frule_alone(engine):
    function = sine()

    @function.frule
    def _(tangents, x):
        return function(x), tangents[0] * interop.namespace(x).cos(interop.stop_gradient(x))

    assert "over forward" in one(function, X, only="second", engine=engine).message


@every_engine
def test_second_skips_an_argument_that_has_only_a_first_derivative(engine):
    slope = interop.primitive(lambda a, b: np.cos(a) * b, host=True, elementwise=True)
    slope.partials(lambda y, a, b: (interop.not_implemented("too hard"), y / b), host=False)
    function = with_pullback(
        lambda xp, a, b: xp.sin(a) * b, lambda xp, dy, a, b: (dy * slope(a, b), dy * xp.sin(a))
    )
    result = one(function, X, 2 * X, only="second", engine=engine)
    assert result.status == "pass"
    assert any("skipped a" in note and "too hard" in note for note in result.notes)


@every_compiler
def test_vmap_catches_host_code_that_mixes_the_batch(engine):
    def out(x):
        return interop.Spec(x.shape, x.dtype)

    for axis, status in [(-1, "pass"), (0, "fail")]:
        total = interop.primitive(
            lambda x, *, a=axis: np.cumsum(x, a), host=True, out=out, batched=True
        )
        assert one(total, X, only="vmap", engine=engine).status == status


@every_compiler
def test_compile_catches_a_value_kept_from_the_first_call(engine):
    count = itertools.count(1)
    function = interop.primitive(lambda x: x * x)

    @function.rrule
    def _(x):
        calls = next(count)
        return x * x, lambda dy: calls * dy * x

    assert one(function, X, only="compile", engine=engine).status == "fail"


@every_compiler
def test_host_code_without_out_cannot_be_compiled(engine):
    function = interop.primitive(lambda x: np.sin(x), host=True)
    function.rrule(lambda x: (np.sin(x), lambda dy: dy * np.cos(x)))
    found = statuses(check(function, X, engines=[engine], checks=["vjp", "jvp", "compile"]))
    assert found == {"vjp": "pass", "jvp": "unsupported", "compile": "unsupported"}


@every_engine
def test_dtype_catches_a_rule_that_widens_its_value(engine):
    function = interop.primitive(lambda x: 2 * x)

    @function.rrule
    def _(x):
        xp = interop.namespace(x)
        return 2 * xp.astype(x, xp.float64), lambda dy: 2 * dy

    result = one(function, X.astype(np.float32), only="dtype", engine=engine)
    assert result.status == "fail"
    assert "float64" in result.message


def impure(kind):
    function, calls, buffer = interop.primitive(lambda x: np.sin(x), host=True), [], np.zeros(3)

    @function.rrule
    def _(x):
        slope = np.cos(x)
        if kind == "later call":
            slope = np.cos(x, out=buffer)

        def pullback(dy):
            if kind == "not repeatable":
                return np.multiply(slope, dy, out=slope).copy()
            return np.clip(dy * slope, -0.3, 0.3) if kind == "not linear" else dy * slope

        calls.append(None)
        if kind == "another gradient":
            slope = slope * len(calls)
        return np.sin(x), pullback

    return function


@every_engine
@pytest.mark.parametrize("kind", ["not repeatable", "not linear", "another gradient"])
def test_purity_catches_state(kind, engine):
    result = one(impure(kind), X, only="purity", engine=engine)
    assert result.status == "fail"
    assert kind in result.message


@every_engine
def test_purity_accepts_a_buffer_that_interop_restores_for_the_pullback(engine):
    assert one(impure("later call"), X, only="purity", engine=engine).status == "pass"


def test_purity_catches_a_function_that_is_random():
    noisy = host(lambda x: np.sin(x) + 1e-7 * random.random(), np.cos)
    assert "another value" in one(noisy, X, only="purity").message


def test_purity_catches_scipy_overwriting_an_argument():
    """Not host code, which gets a copy."""
    factor = interop.primitive(lambda a: scipy.linalg.lu_factor(a, overwrite_a=True)[0])
    a = np.outer(X, X) + np.eye(3)
    before = a.copy()
    assert "writes to a" in one(factor, a, only="purity").message
    np.testing.assert_array_equal(a, before)


@pytest.mark.parametrize("engine", [e for e in ENGINES if e.values[0] != "jax"])
def test_purity_catches_a_pullback_that_writes_to_its_cotangent(engine):
    def pull(xp, dy, x):
        dy *= xp.cos(x)
        return dy

    assert one(sine(pull), X, only="purity", engine=engine).status == "fail"


@pytest.mark.slow
def test_engines_are_compared_where_differences_cannot_decide():
    function = host(abs, np.sign)
    function.partials(lambda y, x: np.where(x < 0, -1.0, 1.0), engines="autograd")
    first, second = check(function, X - 0.6, engines=["torch", "autograd"], checks=["vjp"]).results
    assert (first.status, second.status) == ("inconclusive", "fail")
    assert "differs from torch's" in second.message
    assert "['torch', 'autograd']" in second.reproduce


def test_a_rule_that_did_not_run_does_not_pass():
    function = interop.primitive(lambda x: x * x)
    function.partials(lambda y, x: -x, when=lambda x: x.ndim == 2)
    result = one(function, X)
    assert result.status == "unchecked"
    assert "no rule" in result.message


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((jv, 1.5, X), {"wrt": "v"}),
        ((jv, 1.5, X), {"wrt": ()}),
        ((sine(), np.zeros(0)), {}),
        ((interop.primitive(lambda n: n + 1), np.arange(3)), {}),
        ((interop.primitive(np.sin), X), {}),
    ],
)
def test_a_check_that_differentiated_nothing_does_not_pass(args, options):
    report = check(*args, engines=["autograd"], **options)
    assert not report.ok
    assert statuses(report)["vjp"] == "unchecked"


def test_a_constant_primitive_conforms_by_its_value():
    rank = interop.primitive(lambda x: np.argsort(x), host=True, differentiable=False)
    report = check(rank, X, engines=["autograd"])
    assert report.ok
    assert statuses(report)["vjp"] == "unsupported"


def test_an_argument_without_a_derivative_is_named():
    assert "skipped v" in str(check(jv, 1.5, X, engines=["autograd"], checks=["vjp"]))


def test_wrt_and_arguments_passed_by_name():
    half = with_pullback(lambda xp, a, b: a * b, lambda xp, dy, a, b: (dy * b, -dy * a))
    assert one(half, X, X, wrt="a").status == one(half, X, X, wrt=[0]).status == "pass"
    assert one(half, X, kwargs={"b": X}).discrepancy.argument == "b"


@pytest.mark.parametrize("error", [ZeroDivisionError("no luck"), SystemExit("no luck")])
def test_a_rule_that_raises_fails_its_own_checks(error):
    def pull(xp, dy, x):
        raise error

    report = check(sine(pull), X, engines=["autograd"], checks=["vjp"])
    assert statuses(report) == {"vjp": "fail"}
    assert f"no luck\n  at {__file__}" in report.results[0].message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"engines": ["tensorflow"]}, "no engine 'tensorflow'"),
        ({"checks": ["gradient"]}, "no check 'gradient'"),
        ({"wrt": "z"}, "no argument 'z'"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_wrong_call_is_refused(options, words):
    with pytest.raises(UsageError, match=words):
        check(sine(), X, **options)


@pytest.mark.slow
def test_global_state_is_left_as_it_was():
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")

    def restless(x):
        random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
        return np.sin(x)

    def state():
        seeds = random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002
        flags = jax.config.jax_enable_x64, torch.get_default_dtype(), torch.is_grad_enabled()
        return seeds, flags, np.geterr()

    with jax.enable_x64(False), torch.no_grad(), np.errstate(all="raise"):
        before = state()
        assert_conforms(host(restless, np.cos), X)
        assert state() == before


@every_engine
@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.001, "fail")])
def test_second_still_checks_that_argument_against_the_others(factor, status, engine):
    slope = interop.primitive(lambda a, b: np.cos(a) * b, host=True, elementwise=True)
    slope.partials(lambda y, a, b: (None, factor * y / b), host=False)
    function = with_pullback(
        lambda xp, a, b: xp.sin(a) * b, lambda xp, dy, a, b: (dy * slope(a, b), dy * xp.sin(a))
    )
    assert one(function, X, 2 * X, only="second", engine=engine).status == status


@pytest.mark.parametrize("only", ["vjp", "second"])
def test_an_output_that_is_only_the_solvers_error_needs_no_resolving(only):
    def solved(xp, x):
        return xp.concat([xp.sin(x), 1 + 1e-9 * xp.sin(1e3 * x), 1e-12 * xp.sin(1e15 * x)])

    for factor, status in [(1, "pass"), (1.02, "fail")]:
        pull = lambda xp, dy, x, *, factor=factor: factor * dy[:3] * xp.cos(x)  # noqa: E731
        assert one(with_pullback(solved, pull, accuracy=1e-9), X, only=only).status == status


def test_host_code_that_cannot_be_compiled_is_told_why():
    f = interop.primitive(lambda x: np.cumsum(x), host=True)
    f.rrule(lambda x: (np.cumsum(x), lambda dy: np.cumsum(dy[::-1])[::-1]))
    on_jax, on_autograd = check(
        f, np.ones(3), engines=["jax", "autograd"], checks="compile"
    ).results
    assert on_jax.status == on_autograd.status == "unsupported"
    assert "out=" in on_jax.notes[0]
    assert not on_autograd.notes
