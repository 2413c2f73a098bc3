"""sinc, expm1, power, xlogy and logaddexp at their edges, against mpmath and closed forms."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from engines import to_numpy
from interop.rules import stable
from rules.special.derivatives import elementwise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("order", [1, 2, 3])
def test_sinc_across_the_line(engine, mode, order):
    x = np.array([1e-200, 2e-9, 1e-3, 0.159, 0.16, 0.318, 0.319, 0.47, 0.48, -1, 7.3, 1e9 + 0.25])
    with mp.workdps(700):
        expected = [float(mp.diff(mp.sincpi, mp.mpf(point), order)) for point in x]
    computed = elementwise(stable.sinc, [x], (0,) * order, engine, mode)
    np.testing.assert_allclose(computed, expected, rtol=1e-13)


def test_sinc_at_zero_and_infinity(engine):
    x = np.array([0, INF, -INF, NAN])
    for order, at_zero in enumerate([1, 0, -(np.pi**2) / 3, 0, np.pi**4 / 5]):
        computed = elementwise(stable.sinc, [x], (0,) * order, engine)
        np.testing.assert_allclose(computed, [at_zero, 0, 0, NAN], rtol=1e-15)


def test_complex_sinc(engine):
    z = np.array([1e-9 + 2e-9j, 0.1j, 3.2 - 1.5j])
    with mp.workdps(60):
        expected = [complex(mp.diff(mp.sincpi, mp.mpc(point), 2)) for point in z]
    np.testing.assert_allclose(elementwise(stable.sinc, [z], (0, 0), engine), expected, rtol=1e-13)


@pytest.mark.parametrize("order", [1, 2])
def test_expm1_tail(engine, mode, order):
    x = np.array([-INF, -700, -45, 0, 1e-20, 300])
    computed = elementwise(stable.expm1, [x], (0,) * order, engine, mode)
    np.testing.assert_allclose(computed, np.exp(x), rtol=1e-15)


@pytest.mark.parametrize(
    ("wrt", "expected"),
    [
        # p is 0, 0.5, 1, 1.5, 2, 3
        ((0,), [0, INF, 1, 0, 0, 0]),
        ((1,), [0, 0, 0, 0, 0, 0]),
        ((0, 0), [0, -INF, 0, INF, 2, 0]),
        ((0, 1), [INF, -INF, -INF, 0, 0, 0]),
        ((1, 0), [INF, -INF, -INF, 0, 0, 0]),
        ((1, 1), [0, 0, 0, 0, 0, 0]),
    ],
)
def test_power_at_zero(engine, wrt, expected):
    p = np.array([0, 0.5, 1, 1.5, 2, 3])
    computed = elementwise(stable.power, [0.0, p], wrt, engine, "reverse")
    np.testing.assert_array_equal(computed, expected)


@pytest.mark.parametrize("wrt", [(0,), (1,), (0, 0), (0, 1), (1, 1), (0, 0, 1), (0, 1, 1)])
def test_power_inside(engine, mode, wrt):
    x, p = np.array([0.3, 2.0, 1e-30, 1.5, 7.0]), np.array([0.0, 1.0, 2.5, -3.0, 1 + 1e-12])
    with mp.workdps(120):
        expected = [
            float(mp.diff(mp.power, point, (wrt.count(0), wrt.count(1)))) for point in zip(x, p)
        ]
    computed = elementwise(stable.power, [x, p], wrt, engine, mode)
    np.testing.assert_allclose(computed, expected, rtol=1e-13, atol=1e-100)


def test_power_with_python_integers(engine):
    x = np.array([0.0, -2.0])
    for p, expected in (0, [0, 0]), (1, [1, 1]), (3, [0, 12]):
        np.testing.assert_array_equal(elementwise(stable.power, [x, p], (0,), engine), expected)
    computed = elementwise(stable.power, [2, x], (1,), engine)
    np.testing.assert_allclose(computed, np.log(2) * 2**x, rtol=1e-15)


def test_power_with_integer_arrays_and_complex_zero(engine):
    p = np.arange(3)
    for zero in 0.0, 0j:
        np.testing.assert_array_equal(elementwise(stable.power, [zero, p], (0,), engine), [0, 1, 0])


def test_a_negative_base_has_no_derivative_in_the_exponent(engine):
    assert np.isnan(elementwise(stable.power, [-2.0, 3.0], (1,), engine))


@pytest.mark.parametrize(
    ("wrt", "expected"),
    [
        ((), [0, 0, 0, NAN]),
        ((0,), [np.log(4), -INF, INF, NAN]),
        ((1,), [0, 0, 0, NAN]),
        ((0, 1), [0.25, INF, 0, NAN]),
        ((1, 0), [0.25, INF, 0, NAN]),
        ((1, 1), [0, 0, 0, NAN]),
    ],
)
@np.errstate(invalid="ignore", divide="ignore")  # some of the limits are infinite
def test_xlogy_where_x_is_zero(engine, wrt, expected):
    computed = elementwise(stable.xlogy, [0.0, np.array([4, 0, INF, NAN])], wrt, engine, "reverse")
    np.testing.assert_allclose(computed, expected, rtol=1e-15)


@np.errstate(invalid="ignore")  # NumPy warns of a NaN argument
def test_logaddexp_at_infinities(engine, mode):
    x, y = np.array([[-INF, -INF, 1, INF, INF, 1e300, NAN], [-INF, 1, -INF, 1, INF, 1e300, 1]])
    computed = elementwise(stable.logaddexp, [x, y], (0,), engine, mode)
    np.testing.assert_array_equal(computed, [0, 0, 1, 1, 0.5, 0.5, NAN])
    computed = elementwise(stable.logaddexp, [x[:4], y[:4]], (0, 1), engine, mode)
    np.testing.assert_array_equal(computed, 0)


def test_softplus_keeps_its_curvature_in_both_tails(engine, mode):
    x = np.array([-600.0, -50, 0, 50, 600])
    computed = elementwise(stable.logaddexp, [x, 0], (0, 0), engine, mode)
    np.testing.assert_allclose(computed, 0.25 / np.cosh(x / 2) ** 2, rtol=1e-14)


REFERENCES = {
    "sinc": np.sinc,
    "expm1": np.expm1,
    "power": np.power,
    "xlogy": scipy.special.xlogy,
    "logaddexp": np.logaddexp,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_values_follow_numpy(name):
    count = 1 if name in ("sinc", "expm1") else 2
    for args in (
        (0.3, 2),
        (2, 3),
        ([0, 1], [2, 3]),
        (np.float32([0.5]), np.float32(2)),
        (np.empty(0), 1.0),
    ):
        computed, expected = getattr(stable, name)(*args[:count]), REFERENCES[name](*args[:count])
        assert (computed.shape, computed.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(computed, expected, rtol=1e-6, atol=1e-16)


@pytest.mark.parametrize("name", REFERENCES)
def test_single_precision_stays_single(engine, name):
    x = np.float32([0.01, 0.7])
    function, rest = getattr(stable, name), () if name in ("sinc", "expm1") else (2,)
    assert to_numpy(function(engine.array(x), *rest)).dtype == np.float32
    computed = to_numpy(engine.grad(lambda x: function(x, *rest).sum())(engine.array(x)))
    assert computed.dtype == np.float32
    expected = elementwise(function, [x.astype(float), *rest], (0,), engine)
    np.testing.assert_allclose(computed, expected, rtol=2e-6)


def test_integers_have_no_negative_integer_powers(engine):
    with pytest.raises(ValueError, match="negative integer powers"):
        stable.power(*engine.array((np.array([2, 3]), np.array([1, -2]))))
