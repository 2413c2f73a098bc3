"""What an `Example` can say about its input."""

import numpy as np
import pytest

import interop
from conformance.subjects import X, host, one, sine, statuses, with_pullback
from engines import NAMES
from interop import Example
from interop_conformance import check

RNG = np.random.default_rng(3)
Z = RNG.normal(size=(3, 3)) + 1j * RNG.normal(size=(3, 3))
Q = np.linalg.qr(Z.real)[0]


def eigenvalues(factor=1):
    """It reads one triangle, and its rule answers for the whole Hermitian matrix."""
    function = interop.primitive(lambda a: np.linalg.eigvalsh(a), host=True)

    @function.rrule
    def _(a):
        w, v = np.linalg.eigh(a)
        return w, lambda dw: factor * (v * dw) @ v.conj().T

    return function


def test_every_keyword_goes_to_the_function_and_methods_leave_the_original():
    example = Example(X, fixed=1, self=2)
    assert example.fixed(0).kwargs == {"fixed": 1, "self": 2}
    assert example.held == ()


@pytest.mark.parametrize("a", [Z + Z.conj().T, (Z + Z.T).real, np.diag(X)])
def test_hermitian(a):
    assert one(eigenvalues(), Example(a).hermitian("a")).status == "pass"
    assert one(eigenvalues(1.00001), Example(a).hermitian("a")).status == "fail"


def test_without_the_constraint_that_rule_is_wrong():
    assert one(eigenvalues(), Z + Z.conj().T).status == "fail"


@pytest.mark.parametrize("smallest", [1, 1e-8])
def test_positive_definite(smallest):
    def log_determinant(factor):
        def f(xp, a):
            return 2 * xp.sum(xp.log(xp.linalg.diagonal(xp.linalg.cholesky(a))))

        return with_pullback(f, lambda xp, dy, a: factor * dy * xp.linalg.inv(a))

    example = Example(Q * [smallest, 2, 3] @ Q.T).positive_definite(0)
    report = check(log_determinant(1), example, engines=["autograd"], checks=["vjp", "jvp"])
    assert report.ok, report
    assert one(log_determinant(1.001), example).status == "fail"


def test_any_linear_constraint():
    double = with_pullback(lambda xp, a: 2 * a, lambda xp, dy, a: 2 * xp.tril(dy))
    assert one(double, Example(np.tril(Q)).constrained("x", np.tril)).status == "pass"
    assert one(double, Example(np.tril(Q))).status == "fail"


def test_fixed_takes_the_path_of_a_leaf():
    function = interop.primitive(lambda p: p["w"] * p["b"])
    function.rrule(lambda p: (function(p), lambda dy: {"w": dy * p["b"], "b": dy}))
    assert one(function, Example({"w": X, "b": X}).fixed("p['b']")).status == "pass"
    assert one(function, Example({"w": X, "b": X})).discrepancy.argument == "p['b']"


def test_reduced_removes_a_free_sign():
    def unit(x):
        return np.sin(x) * RNG.choice([-1, 1])

    function = interop.primitive(unit, host=True)
    function.rrule(lambda x: (y := unit(x), lambda dy: dy * y / np.tan(x)))
    assert one(function, Example(X)).status != "pass"
    report = check(function, Example(X).reduced(lambda y: y * y), engines=["autograd"])
    assert report.ok, report


@pytest.mark.parametrize(
    "derivative", [np.array([0.0, 1]), np.diag([0.0, 1]), lambda dx: dx * [0, 1]]
)
def test_exact_decides_at_a_kink(derivative):
    example = Example(np.array([0.0, 2.0])).exact("x", derivative)
    for mode in ("vjp", "jvp"):
        assert one(host(abs, np.sign), example, only=mode).status == "pass"
        wrong = one(host(abs, lambda x: 1.0 * (x >= 0)), example, only=mode)
        assert (wrong.status, wrong.discrepancy.entry) == ("fail", "x[0]")


@pytest.mark.slow
@pytest.mark.parametrize("engine", NAMES)
def test_exact_may_be_infinite(engine):
    root = host(np.sqrt, lambda x: 0.5 / np.sqrt(x))
    example = Example(np.array([0.0, 4.0])).exact(0, [np.inf, 0.25])
    report = check(root, example, engines=[engine])
    assert [result.check for result in report.problems] == ["second"], report
    wrong = host(np.sqrt, lambda x: 0.5 / np.sqrt(x + 1e-30))
    found = statuses(check(wrong, example, engines=[engine], checks=["vjp", "jvp"]))
    assert found == {"vjp": "fail", "jvp": "fail"}


def test_examples_with_nothing_to_differentiate_count_only_beside_others():
    function = sine()
    idle = [Example(np.zeros(0)), Example(X).fixed("x"), Example(X).first_order()]
    function.examples(lambda rng: idle)
    assert (
        statuses(check(function, engines=["autograd"], checks=["second"]))["second"] == "unchecked"
    )
    function.examples(lambda rng: [*idle, Example(rng.normal(size=2))])
    assert check(function, engines=["autograd"]).ok


def test_a_primitive_without_examples_is_unchecked():
    report = check(sine())
    assert not report.ok
    assert {result.status for result in report.results} == {"unchecked"}


@pytest.mark.parametrize(
    ("example", "words"),
    [
        (Example(X).fixed("z"), "no argument 'z'"),
        (Example(X).symmetric("x"), "needs square matrices"),
        (Example(-np.eye(2)).positive_definite("x"), "but it is not"),
        (Example(X).exact("x", np.ones(7)), "a partial or a Jacobian"),
        (Example(X, X), "cannot run at this example"),
    ],
)
def test_a_bad_example_fails_with_its_reason(example, words):
    function = sine()
    function.examples(lambda rng: [example.named("bad")])
    result = one(function)
    assert (result.status, result.example, result.label) == ("fail", 0, "bad")
    assert words in result.message
