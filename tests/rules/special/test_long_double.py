"""No accuracy depends on long double, which on Windows and Apple silicon is only double."""

import numpy as np
import pytest

from engines import each
from interop.rules import special
from interop.rules.special._kernels import many_digits
from rules.special import reference, sweeps, test_accuracy
from rules.special.derivatives import elementwise
from rules.special.sweeps import Sweep

# c - a is within rounding of a pole, and F in proportion to that distance.
DELICATE = [
    ("hyp1f1", (2,), (1.3, 0.3, -50.0)),
    ("hyp1f1", (2,), (1.3, 0.3, -2e4)),
    ("hyp1f1", (2, 2), (2.3, 0.3, -900 + 5j)),
    ("hyp1f1", (2,), (3.0, 1e-13, -80.0)),
    ("hyp1f1", (2,), (400.3, 0.3, 0.5)),
    ("hyp1f1", (2,), (1e-40, 2e-40, 1.0)),
    ("hyp2f1", (3,), (1.3, 0.2, 0.3, -1e12)),
    ("hyp2f1", (1, 3), (4.3, 0.2, 0.3, -1e9)),
    ("hyp2f1", (3, 3), (-29.5, 1.0, -1.25e-8, 1 - 0.0226j)),
]
# Double precision cannot vouch for these, and they are beyond the reach of the series.
FAR = [
    ("hyp1f1", (1,), (2.3519416612119977, -153.54126175027, -179337.7)),
    ("hyp1f1", (1,), (87.00000000905096, 2.98678179203552, -44554.76)),
]


@pytest.fixture
def short_long_double(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)


@pytest.mark.slow
@pytest.mark.parametrize("longdouble", [np.longdouble, np.float64], ids=["native", "short"])
@pytest.mark.parametrize(("name", "wrt", "point"), DELICATE + FAR, ids=str)
def test_where_double_precision_is_not_enough(name, wrt, point, longdouble, monkeypatch):
    monkeypatch.setattr(np, "longdouble", longdouble)
    computed = elementwise(getattr(special, name), point, wrt)
    np.testing.assert_allclose(computed, reference.derivative(name, point, wrt), rtol=1e-10)


@each()
@pytest.mark.usefixtures("short_long_double")
def test_on_each_engine(engine):
    computed = elementwise(special.hyp1f1, (1.3, 0.3, -50.0), (2,), engine, "reverse")
    np.testing.assert_allclose(
        computed, reference.derivative("hyp1f1", (1.3, 0.3, -50), (2,)), 1e-10
    )


@pytest.mark.slow
@pytest.mark.usefixtures("short_long_double")
@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("hyp1f1", test_accuracy.CONFLUENT),
        ("hyp1f1", test_accuracy.COMPLEX_CONFLUENT),
        ("hyp2f1", test_accuracy.GAUSS + test_accuracy.HARD_GAUSS),
    ],
    ids=["confluent", "complex", "gauss"],
)
def test_where_the_methods_change(name, points):
    args = [np.array(column) for column in zip(*points)]
    for position in 0, len(args) - 1:
        assert sweeps.errors(Sweep(name, (position,), None), args).max() < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("moves", [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize(
    "point",
    [(0.7, 2.2, -3000.0), (-7.0, -20.5, 4000j), (90.5, -60.25, -300 - 3100j), (-4.0, 0.5, -1e6)],
    ids=str,
)
def test_the_asymptotic_series_in_decimal(point, moves):
    *parameters, z = (np.array([value]) for value in point)
    computed = many_digits.estimate(parameters, z, moves).number.value
    expected = reference.derivative("hyp1f1", point, tuple(np.flatnonzero(moves)))
    np.testing.assert_allclose(computed, expected, rtol=1e-13)
