"""What an author says: required modes, skipped checks, surrogates; and primitives in classes."""

import dataclasses

import numpy as np
import pytest

import engines
import interop
from conformance.handwritten import glue as handwritten
from conformance.subjects import X, sine, statuses
from engines import NAMES
from interop import Example
from interop_conformance import UsageError, assert_conforms, check, glue


def reverse_only():
    function = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)
    function.rrule(lambda x: (np.sin(x), lambda dy: dy * np.cos(x)))
    return function


def test_a_required_check_fails_if_it_is_unsupported():
    assert check(reverse_only(), X, engines="autograd", require=["vjp", "jax:jvp"]).ok
    for require in ("jvp", ["autograd:jvp"]):
        report = check(reverse_only(), X, engines="autograd", checks="vjp", require=require)
        assert statuses(report) == {"vjp": "pass", "jvp": "fail"}
        assert "require=['jvp']" in report.problems[0].reproduce
    with pytest.raises(AssertionError, match="second is required"):
        assert_conforms(reverse_only(), X, engines="autograd", require="second")


@pytest.mark.parametrize(("require", "words"), [("grad", "no check"), ("keras:jvp", "no engine")])
def test_a_requirement_must_exist(require, words):
    with pytest.raises(UsageError, match=words):
        check(sine(), X, require=require)


def test_an_example_skips_a_check_with_its_reason():
    frozen = sine(lambda xp, dy, x: dy * xp.cos(interop.stop_gradient(x)))
    example = Example(X).skip("second", "the slope is frozen")
    report = check(frozen, example, engines="autograd", require="second")
    assert report.ok
    assert statuses(report)["second"] == "unsupported"
    assert "an example skips second: the slope is frozen" in str(report)
    assert "skips 'secnod'" in str(check(sine(), example.skip("secnod", ""), engines="autograd"))


def clipping(value=lambda x: 1 * x):
    function = interop.primitive(lambda x: 1 * x)

    @function.rrule(surrogate=True)
    def _(x):
        return value(x), lambda dy: interop.namespace(dy).clip(dy, -0.1, 0.1)

    return function


@pytest.mark.slow
def test_a_surrogate_is_checked_for_all_but_its_derivative():
    report = check(clipping(), X)
    assert report.ok, report
    assert {r.status for r in report.results if r.check in ("jvp", "second")} == {"unsupported"}
    assert {r.status for r in report.results if r.check in ("vjp", "purity")} == {"pass"}
    assert "surrogate" in str(report)


def test_a_surrogate_inside_a_composite_is_seen():
    clip = clipping()
    assert check(lambda x: clip(x) ** 2, X, engines="autograd", checks="vjp").ok


def test_a_surrogate_with_a_wrong_value_or_state_fails():
    assert not check(clipping(lambda x: 2 * x), X, engines="autograd", checks="value").ok
    function, scales = interop.primitive(lambda x: 1 * x, host=True), iter(range(1, 1000))
    function.rrule(lambda x: (1 * x, lambda dy, k=next(scales): k * dy), surrogate=True)  # noqa: B008
    assert not check(function, X, engines="autograd", checks="purity").ok


@pytest.mark.slow
@pytest.mark.skipif(len(NAMES) < 2, reason="it takes two engines to disagree")
def test_engines_must_agree_on_a_surrogate():
    function = clipping()
    function.rrule(lambda x: (1 * x, lambda dy: -dy), surrogate=True, engines=NAMES[-1])
    (problem,) = check(function, X, checks="vjp").problems
    assert f"differs from {NAMES[0]}'s" in problem.message


@pytest.mark.slow
@engines.each()
def test_glue_can_be_a_surrogate(engine):
    through = handwritten(engine, lambda np, x: np.floor(x), lambda np, x: np.ones_like(x))
    assert not check(through, X, checks="vjp").ok
    assert check(glue(through, surrogate=True), X).ok


def test_finite_differences_are_held_to_their_own_accuracy_and_a_written_rule_to_more():
    def softmax(x):
        return np.exp(x) / np.exp(x).sum()

    black_box = interop.primitive(softmax, host=True).finite_differences()
    assert check(black_box, np.random.default_rng(1).normal(size=9), engines="autograd").ok
    function = interop.primitive(np.sin).finite_differences()
    function.rrule(lambda x: (np.sin(x), lambda dy: (1 + 5e-7) * dy * np.cos(x)))
    assert statuses(check(function, X, engines="autograd", checks="vjp")) == {"vjp": "fail"}


def scaling(base, factor):
    class Scale(base):
        @interop.primitive
        def forward(self, x):
            return self.k * x**2

        @forward.rrule
        def _(self, x):
            return self.forward(x), lambda dy: (None, factor * dy * self.k * x)

    return Scale


@pytest.mark.parametrize("engine", [pytest.param(n, marks=pytest.mark.slow) for n in NAMES])
@pytest.mark.parametrize("factor", [2, 3])
def test_a_method(engine, factor):
    layer = scaling(object, factor)()
    layer.k = 1.5
    type(layer).forward.examples(lambda rng: [Example(layer, X)])
    for call in [(layer.forward, X), (layer.forward, Example(X).named("one")), (layer.forward,)]:
        assert check(*call, engines=engine, checks=["vjp", "dtype"]).ok == (factor == 2)


@pytest.mark.slow
@engines.each(["torch"])
@pytest.mark.parametrize("factor", [2, 3])
def test_a_modules_forward_is_checked_on_torch(engine, factor):
    layer = scaling(engine.torch.nn.Module, factor)()
    layer.register_buffer("k", engine.array(X))
    assert check(layer, X, checks="vjp").ok == (factor == 2)
    report = check(layer.forward, X)
    assert report.ok == (factor == 2), report
    assert {r.engine for r in report.results if r.status != "unsupported"} == {"torch"}


@pytest.mark.slow
@engines.each(["jax"])
def test_a_self_that_is_a_tree_is_differentiated(engine):
    @dataclasses.dataclass
    class Scale:
        k: object

        @interop.primitive
        def apply(self, x):
            return self.k * x

        @apply.rrule
        def _(self, x):
            return self.apply(x), lambda dy: ({"k": -dy * x}, dy * self.k)

    report = check(Scale(engine.array(X)).apply, X, checks="vjp")
    assert [r.discrepancy.argument for r in report.results] == ["self.k"] * len(NAMES)
