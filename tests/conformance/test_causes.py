"""What a failure says."""

import numpy as np
import pytest

from conformance.subjects import X, one, sine, with_pullback

M = np.random.default_rng(0).normal(size=(3, 3))


def product(pull):
    return with_pullback(lambda xp, a, b: xp.sin(a) * b, pull)


SLIPS = {
    "wrong sign": (sine(lambda xp, dy, x: -dy * xp.cos(x)), X),
    "constant factor 0.5": (sine(lambda xp, dy, x: dy * xp.cos(x) / 2), X),
    "zero": (sine(lambda xp, dy, x: 0 * dy), X),
    "missing conjugate": (sine(lambda xp, dy, x: dy * xp.cos(x)), X + 0.5j),
    "conjugate: the rule is right where": (
        product(lambda xp, dy, a, b: (dy * xp.cos(a) * xp.conj(b), dy * xp.conj(xp.sin(a)))),
        X + 0.5j,
        X - 2j,
    ),
    "transpose": (with_pullback(lambda xp, x: M @ x, lambda xp, dy, x: M @ dy), X),
    "or extra transpose": (with_pullback(lambda xp, x: x.T * M, lambda xp, dy, x: dy * M), M),
    "swapped arguments": (
        product(lambda xp, dy, a, b: (dy * xp.sin(a), dy * xp.cos(a) * b)),
        X,
        -X,
    ),
}


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
@pytest.mark.parametrize("cause", SLIPS)
def test_names_the_cause(cause, mode):
    assert cause in one(*SLIPS[cause], only=mode).discrepancy.cause


@pytest.mark.parametrize(
    ("pull", "cause"),
    [
        (lambda xp, dy, x: xp.cos(x), "ignored cotangent"),
        (lambda xp, dy, x: xp.abs(dy) * xp.cos(x), "not linear"),
    ],
)
@pytest.mark.parametrize("x", [X, np.float64(0.7)])
def test_names_a_pullback_that_is_not_linear(pull, cause, x):
    assert cause in one(sine(pull), x).discrepancy.cause


def test_names_no_cause_where_none_fits():
    assert one(sine(lambda xp, dy, x: dy * xp.exp(x)), X).discrepancy.cause is None
    total = with_pullback(lambda xp, x: xp.sum(xp.sin(x)), lambda xp, dy, x: dy * xp.exp(x))
    assert one(total, X).discrepancy.cause is None


def test_a_failure_says_where_and_by_how_much():
    wrong = product(lambda xp, dy, a, b: (dy * xp.cos(a) * b, dy * xp.sin(a) * np.array([1, 3, 1])))
    result = one(wrong, X, -X, seed=5)
    found = result.discrepancy
    assert (found.argument, found.entry, found.output) == ("b", "b[1]", "y[1]")
    assert (found.got, found.expected) == pytest.approx((3 * np.sin(1.3), np.sin(1.3)))
    assert 0 < found.bound < 1e-8
    assert result.location == wrong.rules[0].location
    assert "engines=['autograd'], checks=['vjp'], seed=5" in result.reproduce
    assert min(found.curve.from_rule) > 1
    assert min(found.curve.from_limit) < 1e-9


def test_a_complex_failure_is_given_in_real_and_imaginary_parts():
    found = one(sine(lambda xp, dy, x: dy * xp.cos(x)), np.complex128(1 + 1j)).discrepancy
    assert {found.entry[:2], found.output[:2]} == {"Re", "Im"}
    assert abs(found.expected) == pytest.approx(abs(np.cos(1 + 1j).imag))
    assert found.got == pytest.approx(-found.expected)
