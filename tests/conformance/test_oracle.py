"""The verdicts that finite differences give on hard functions."""

import numpy as np
import pytest
from scipy import linalg, special

from conformance import families
from conformance.checker_cases import CASES
from conformance.subjects import host, one, sine, statuses, with_pullback
from engines import NAMES
from interop_conformance import check

RNG = np.random.default_rng(1)
V, N = RNG.uniform(0.5, 1.5, 8), RNG.normal(size=8)


def seeded(case):
    _, _, f, vjp, x = case
    return with_pullback(f, lambda xp, dy, x: vjp(xp, x, dy)), x


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 9), marks=pytest.mark.slow)])
def test_judges_the_hard_cases_at_every_seed(case, seeds):
    verdicts = {one(*seeded(case), seed=seed).status for seed in seeds}
    assert verdicts == {"pass" if case[1] else "fail"}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_judges_the_hard_cases_with_every_check_on_every_engine(case):
    report = check(*seeded(case))
    assert report.ok == case[1], report
    vjps = [result.status for result in report.results if result.check == "vjp"]
    assert vjps == ["pass" if case[1] else "fail"] * len(NAMES), report


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES, ids=lambda family: family.__name__)
def test_passes_right_rules_and_no_mutant(family):
    rng = np.random.default_rng(2024)
    for seed in range(3):
        right = family(rng)
        assert one(right.primitive(), right.x, seed=seed).status == "pass", right.name
        for wrong in families.mutants(right, rng):
            status = one(wrong.primitive(), wrong.x, seed=seed).status
            assert status in ("fail", "inconclusive"), (right.name, wrong.mutation)


def cube_root(x, tolerance):
    low, high = 0 * x, 0 * x + 3
    while np.max(high - low) > tolerance:
        middle = (low + high) / 2
        below = middle**3 < x
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def only_positive(x):
    if np.any(x < 0):
        raise ValueError("outside the domain")
    return x**2.5 + x


DECIDABLE = {
    "zeros": (np.sin, np.cos, np.zeros(3)),
    "1e-20 to 1e20": (np.log1p, lambda x: 1 / (1 + x), [1e-20, 0, 1e-10, 1, 1e20]),
    "1e-300 and 1e300": (np.sqrt, lambda x: 0.5 / np.sqrt(x), [1e300, 1e-300]),
    "zero on a tiny scale": (lambda x: np.sin(1e20 * x), lambda x: 1e20 * np.cos(1e20 * x), [0.0]),
    "zero on a huge scale": (lambda x: np.exp(x / 1e20), lambda x: np.exp(x / 1e20) / 1e20, [0.0]),
    "underflow": (np.exp, np.exp, [-700.0, -745, -800, 700]),
    "partly saturated": (special.expit, lambda x: 0.25 / np.cosh(x / 2) ** 2, np.r_[-50:50:21j]),
    "1e-12 from an edge": (lambda x: np.sqrt(1 - x), lambda x: -0.5 / np.sqrt(1 - x), 1 - V / 1e12),
    "on an edge": (only_positive, lambda x: 2.5 * x**1.5 + 1, [0.0, 0, 0, 0, 1]),
    "no second derivative": (lambda x: x * abs(x), lambda x: 2 * abs(x), [0.0, 1, -2]),
    "flat beside a kink": (lambda x: np.clip(x, -0.5, 0.5), lambda x: 1.0 * (abs(x) < 0.5), N),
    "beside a branch cut": (np.sqrt, lambda x: 0.5 / np.sqrt(x), [-1 + 1e-9j]),
    "cancellation": (lambda x: np.exp(x) - 1, np.exp, V * 1e-20),
    "float32 inside": (lambda x: np.sin(x.astype("f4")).astype(x.dtype), np.cos, V),
    "float32 and steep": (lambda x: np.exp(50 * x), lambda x: 50 * np.exp(50 * x), V.astype("f4")),
    "bisection": (lambda x: cube_root(x, 1e-8), lambda x: x ** (-2 / 3) / 3, V),
    "random noise": (lambda x: np.sin(x) + 1e-9 * RNG.normal(size=x.shape), np.cos, V),
    "a ripple that is noise": (lambda x: np.sin(x) + 1e-9 * np.sin(1e9 * x), np.cos, V),
    "a ripple that is meant": (
        lambda x: np.sin(x) + 1e-9 * np.sin(1e9 * x),
        lambda x: np.cos(x) + np.cos(1e9 * x),
        V,
    ),
}


@pytest.mark.parametrize("mode", ["vjp", pytest.param("jvp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", DECIDABLE)
def test_tells_right_from_slightly_wrong(name, mode):
    f, slope, x = DECIDABLE[name]
    assert one(host(f, slope), np.array(x), only=mode).status == "pass"
    assert one(host(f, lambda x: 1.001 * slope(x)), np.array(x), only=mode).status == "fail"


@pytest.mark.parametrize(
    ("f", "slope", "x"),
    [
        (np.cos, lambda x: -np.sin(x), np.zeros(3)),
        (np.square, lambda x: 2 * x, np.zeros(3)),
        (np.tanh, lambda x: 1 / np.cosh(x) ** 2, 40 * V),
        (np.floor, np.zeros_like, V + 0.6),
        (lambda x: x - np.clip(x, -1e-9, 1e-9), np.zeros_like, V * 1e-10),
        (np.ones_like, np.zeros_like, V),
    ],
)
def test_a_zero_derivative_passes_and_a_small_one_in_its_place_fails(f, slope, x):
    assert one(host(f, slope), x).status == "pass"
    assert one(host(f, lambda x: slope(x) + 1e-8), x).status == "fail"


@pytest.mark.parametrize(
    ("f", "slope", "x", "reason"),
    [
        (abs, np.sign, [0.0, 1.0], "kink"),
        (lambda x: 1 + np.maximum(x, 0), lambda x: 1.0 * (x > 0), [0.0], "kink"),
        (np.sqrt, lambda x: 0.5 / np.sqrt(x), [0.0, 1.0], "not finite"),
        (np.sin, np.cos, V * 1e20, "smooth at no step"),
        (lambda x: 1e14 + np.sin(x), np.cos, V, "rounding"),
        (lambda x: 1e20 + np.sin(x), np.cos, V, "no step"),
        (np.log, np.reciprocal, [-1.0, 1.0], "not finite at y[0]"),
        (lambda x: np.sin(x) + 1e-5 * np.sin(1e5 * x), np.cos, V, "accuracy="),
        (lambda x: x * (np.exp(x) - 1), lambda x: 2 * x, V * 1e-20, "exactly flat"),
        (lambda x: x - np.clip(x, -1e-9, 1e-9), np.ones_like, V * 1e-10, "exactly flat"),
        (lambda x: np.round(x, 8), np.zeros_like, V, "staircase"),
    ],
)
def test_says_why_it_cannot_decide(f, slope, x, reason):
    result = one(host(f, slope), np.array(x))
    assert result.status == "inconclusive"
    assert reason in result.message


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_nan_from_a_rule_fails(mode):
    result = one(host(np.sin, lambda x: np.where(x == V[5], np.nan, np.cos(x))), V, only=mode)
    assert (result.status, result.discrepancy.entry) == ("fail", "x[5]")


def test_allows_for_a_declared_accuracy_and_no_more():
    def approximate(x):
        return np.exp(x) * (1 + 1e-5 * np.sin(3 * x))

    assert one(host(approximate, np.exp), V).status == "fail"
    assert one(host(approximate, np.exp, accuracy=1e-5), V).status == "pass"
    assert one(host(approximate, lambda x: 1.02 * np.exp(x), accuracy=1e-5), V).status == "fail"


def test_an_error_common_to_all_entries_is_found_at_every_seed():
    wrong = host(np.exp, lambda x: 1.0005 * np.exp(x), accuracy=1e-6)
    assert {one(wrong, np.linspace(0.5, 1.5, 40), seed=s).status for s in range(8)} == {"fail"}


def test_measures_the_noise_of_an_ill_conditioned_solve():
    def solver(factor):
        def vjp(a, dy):
            return -factor * np.outer(np.linalg.solve(a.T, dy), np.linalg.solve(a, V[:6]))

        return families.Case("", "", lambda a: np.linalg.solve(a, V[:6]), vjp, None).primitive()

    assert one(solver(1), linalg.hilbert(6)).status == "pass"
    assert one(solver(1.001), linalg.hilbert(6)).status == "fail"


@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_finds_one_entry_among_thousands_that_is_off_by_a_millionth(mode):
    x = np.linspace(0.1, 1.2, 5000).reshape(50, 100)
    error = 1 + 1e-6 * (x == x[31, 77])
    found = one(host(np.sin, lambda x: error * np.cos(x)), x, only=mode).discrepancy
    assert (found.entry, found.output) == ("x[31, 77]", "y[31, 77]")
    assert found.expected == pytest.approx(np.cos(x[31, 77]), rel=1e-9)
    assert found.got == pytest.approx((1 + 1e-6) * np.cos(x[31, 77]), rel=1e-12)


def test_evaluations_do_not_grow_with_the_input_or_the_engines():
    def evaluations(size, engines):
        calls = []

        def f(xp, x):
            calls.append(isinstance(x, np.ndarray))
            return xp.exp(x)

        function = with_pullback(f, lambda xp, dy, x: dy * xp.exp(x))
        report = check(function, np.linspace(1, 2, size), engines=engines, checks=["vjp", "jvp"])
        assert statuses(report) == {"vjp": "pass", "jvp": "pass"}
        return sum(calls)

    few = evaluations(3, ["autograd"])
    assert evaluations(30_000, ["autograd"]) <= few < 100
    assert evaluations(3, NAMES) <= few


def test_the_same_seed_gives_the_same_numbers_whatever_else_is_checked():
    wrong = sine(lambda xp, dy, x: dy * xp.cos(1.01 * x))
    together = check(wrong, V, engines=["autograd"], seed=3).results
    alone = one(wrong, V, only="jvp", seed=3)
    assert alone.discrepancy == next(r.discrepancy for r in together if r.check == "jvp")
