"""logsumexp against SciPy's values and the closed forms of its derivatives."""

import numpy as np
import pytest
import scipy.special

import interop_conformance
from engines import to_numpy
from interop.rules.stable import logsumexp
from rules.special.derivatives import jacobian

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF = np.inf
A = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    ("a", "options"),
    [
        (A, {}),
        (A, {"axis": (0, -1), "keepdims": True}),
        (A, {"axis": 1, "b": A[0] ** 2}),
        (A, {"axis": 1, "b": A[0]}),
        (A, {"axis": 1, "b": A[0], "return_sign": True}),
        (A + 1j * A[0], {"axis": 2}),
        (A + 1j * A[0], {"axis": 2, "b": A[1], "return_sign": True}),
        (np.array([0.0, -40.0]), {}),
        (np.array([[-INF, -INF], [INF, 1], [INF, INF], [np.nan, 1], [1e308, 1e308]]), {"axis": 1}),
        (np.array([INF, 1.0, 2000.0]), {"b": np.array([0.0, 2.0, 0.0])}),
        (np.array([1.0, 1.0]), {"b": np.array([1.0, -1.0]), "return_sign": True}),
        (np.array([-INF, complex(-INF, 1)]), {}),
        (np.array([-INF, complex(-INF, 1)]), {"b": np.array([1.0, 2.0])}),
        (np.array([1j, 1j]), {"b": np.array([1.0, -1.0])}),
        (np.empty((2, 0)), {"axis": 1}),
        (np.array(3.0), {}),
        (A.astype(np.float32), {"axis": 0}),
    ],
)
def test_values_follow_scipy(engine, a, options):
    with np.errstate(all="ignore"):
        expected = scipy.special.logsumexp(a, **options)
    computed = logsumexp(engine.array(a), **options)
    pairs = zip(computed, expected) if options.get("return_sign") else [(computed, expected)]
    for ours, theirs in pairs:
        tolerance = 100 * np.finfo(a.dtype).eps
        np.testing.assert_allclose(to_numpy(ours), theirs, rtol=tolerance, strict=True)
        assert np.array_equal(np.isnan(to_numpy(ours).imag), np.isnan(theirs.imag))


@pytest.mark.parametrize(
    ("a", "expected"),
    [
        ([-INF, -INF, -INF], [0, 0, 0]),
        ([-INF, 1e300, 1e300], [0, 0.5, 0.5]),
        ([INF, 3, -INF], [1, 0, 0]),
        ([INF, 3, INF], [0.5, 0, 0.5]),
        ([0, -600, -INF], [1, np.exp(-600), 0]),
    ],
)
def test_gradient_at_extremes(engine, mode, a, expected):
    computed = jacobian(logsumexp, np.array(a, float), engine, mode)
    np.testing.assert_allclose(computed, expected, rtol=1e-15)


def test_hessian_keeps_its_digits_beside_a_dominant_term(engine, mode):
    computed = jacobian(logsumexp, [0, -50, -INF], engine, mode, order=2)
    expected = np.exp(-50) * np.array([[1, -1, 0], [-1, 1, 0], [0, 0, 0]])
    np.testing.assert_allclose(computed, expected, rtol=1e-14)


def test_an_impossible_row_leaves_the_hessian_finite(engine, mode):
    a = np.array([[-INF, -INF], [0.5, 1.5]])
    computed = jacobian(lambda a: logsumexp(logsumexp(a, 1), 0), a, engine, mode, order=2)
    expected = np.zeros((2, 2, 2, 2))
    expected[1, :, 1] = 0.25 / np.cosh(0.5) ** 2 * np.array([[1, -1], [-1, 1]])
    np.testing.assert_allclose(computed, expected, rtol=1e-14)


def test_a_zero_weight_has_a_derivative(engine, mode):
    a = np.array([3.0, 1.0, -INF])
    computed = jacobian(lambda b: logsumexp(a, b=b), [0.0, 2.0, 1.0], engine, mode)
    np.testing.assert_allclose(computed, [np.exp(2) / 2, 0.5, 0], rtol=1e-15)


def test_a_zero_weight_masks_any_entry(engine, mode):
    b = np.array([0.0, 0.0, 2.0])
    computed = jacobian(lambda a: logsumexp(a, b=b), [INF, 2000.0, 1.0], engine, mode)
    np.testing.assert_array_equal(computed, [0, 0, 1])


def test_a_negative_sum_has_no_logarithm_and_no_gradient(engine):
    assert np.isnan(jacobian(lambda a: logsumexp(a, b=-1.0), [0.0, 1.0], engine)).all()


def test_an_impossible_row_gives_the_weights_no_derivative(engine, mode):
    a = np.array([[-INF, -INF], [0.0, 1.0]])
    computed = jacobian(lambda b: logsumexp(logsumexp(a, 1, b)), [1.0, 1.0], engine, mode)
    np.testing.assert_allclose(computed, scipy.special.softmax(a[1]), rtol=1e-15)


@pytest.mark.slow
def test_complex_sign_matches_differences():
    interop_conformance.assert_conforms(
        logsumexp, A[0] + 1j * A[1], 1, A[0, 0], True, True, checks=["vjp", "jvp", "second"]
    )


def test_an_extreme_weight_decides_which_term_is_largest(engine):
    a, b = np.array([0.0, -800.0]), np.array([1e-300, 1e300])
    np.testing.assert_allclose(logsumexp(a, b=b), np.log(1e300) - 800, rtol=1e-14)
    np.testing.assert_allclose(logsumexp([0, 0], b=[1e308, 1e308]), np.log(2) + np.log(1e308))
    np.testing.assert_allclose(jacobian(lambda a: logsumexp(a, b=b), a, engine), [0, 1], atol=1e-15)
