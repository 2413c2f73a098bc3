"""Each derivative against mpmath: at random points, and where the kernels change method."""

import numpy as np
import pytest
import scipy.special

from interop.rules.special import ive, jv, wofz, yv
from rules.special import sweeps
from rules.special.derivatives import elementwise
from rules.special.sweeps import Sweep


def tolerance(wrt):
    return 1e-10 if len(wrt) == 1 else 1e-8


@pytest.mark.parametrize(
    "sweep",
    [pytest.param(s, marks=[pytest.mark.slow] * (s.wrt != (0,)), id=str(s)) for s in sweeps.SWEEPS],
)
def test_sweep(sweep):
    args = sweeps.points(sweep, 10 if len(sweep.wrt) == 1 else 4, seed=1)
    errors = sweeps.errors(sweep, args)
    # These kernels decline a few points, as the manual says.
    declines = str(sweep).startswith(("iv-01", "ive-01"))
    assert np.isnan(errors).sum() <= declines
    assert np.nanmax(errors) < tolerance(sweep.wrt)


def beside(*boundaries):
    return [boundary * side for boundary in boundaries for side in (1 - 1e-9, 1 + 1e-9)]


BESSEL = [
    *((v, x) for v in (0.0, 1e-9, 1.0, -3.0, 0.25, 0.2499) for x in beside(1, 40)),
    *((v, x) for v in (39.9, 100.0, -100.5) for x in (2.0, 60.0, 100.0, 140.0)),
    (2.0, 1e-100),
    (1e-10, 1e-40),
    (0.0, 100.0),
    (0.5, 1e8),
]
COMPLEX_BESSEL = [
    *(
        (v, z)
        for v in (0.0, 1e-7, -1.3, -2 + 1e-9)
        for z in (-2 + 0j, -2 - 1j, 0.1 + 45j, -50 + 3j)
    ),
    *((60.0, complex(x, y)) for x in (1e-3, 35.0) for y in beside(60)),
]
GAMMA = [
    *((a, x) for a in (1e-8, 1.0, 2.5, 30.0, 199.9) for x in beside(a + a**0.5 + 3)),
    *((a, x) for a in beside(200) for x in (20.0, 200.0, 900.0)),
    (1e6, 1.001e6),
    (3.0, 1e-80),
]
BETA = [
    *(
        (a, b, x)
        for a, b in [(1e-7, 4.0), (2.0, 3.0), (3.0, 1e-7), (40.0, 4.0)]
        for x in beside(0.5)
    ),
    *((a, 1e6, x) for a in (1e-5, 0.5, 2.0) for x in beside(2e-6)),
    (1e-7, 1e-5, 0.3),
    (2e4, 2e4, 0.501),
]
STUDENT = [(df, t) for df in (0.01, 1.0, *beside(24), 1e9) for t in (1e-9, -1.0, 1.01, 30.0)]
CONFLUENT = [
    *(
        (a, b, x)
        for a, b in [(0.7, 2.2), (-3.0, 1.0), (2.0, 2.0)]
        for x in (-1e4, -100, -1.01, 60, 500)
    ),
    (0.0, 1.5, -30.0),
    (1e-7, 0.5, -1e5),
    (2.3, 0.3, -1e5),
    (-102.0, 6.5, 480.0),  # a Laguerre polynomial beyond its last zero
    (-50.3, 1.5, 40.0),
    (103.2, -40.5, -18.6),
    (0.5, 5000.0, -4000.0),
    (1.0, 147.5, -157709.0),
    (60.7, -120.75, -388.6),  # needs decimal arithmetic
]
# Each of these needs decimal arithmetic in some parameter.
COMPLEX_CONFLUENT = [(1.9, -95.7, 0.002 - 27.3j), (119.5, -169.08, 0.086 + 27.9j)]
HARD_GAUSS = [(-0.5, 11.5, -33.09, -379674.8), (-2.0000000016345902, 9.0, 1.0, 1 - 2.7e-12)]
GAUSS = [
    *(
        (a, b, c, x)
        for a, b, c in [(1.0, 1.0, 2.0), (0.5, 0.5, 1.0), (2.0, 5.0, 3.0), (-4.0, 2.5, 1.5)]
        for x in (-1e10, -9.5, -1.0, 0.9001, 1 - 1e-12)
    ),
    (-30.0, 31.5, 1.2, 0.6),  # a Jacobi polynomial
    (2.5, -5.8, -30.5, -1465247.0),
]
COMPLEX_GAUSS = [
    (a, b, c, z)
    for a, b, c in [(1.0, 1.0, 2.0), (0.6, 1.3, 2.4)]
    for z in (np.exp(1j * np.pi / 3), 3 + 1e-12j, 3 - 1e-12j, 1 + 1e-7j, 1.001 + 1e-9j)
]


def _cases(functions, orders, points):
    return [
        pytest.param(name, tuple(map(int, wrt)), points, id=f"{name}-{wrt}-{len(points)}")
        for name in functions.split()
        for wrt in orders.split()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "wrt", "points"),
    [
        *_cases("jv yv iv kv ive kve", "0 1", BESSEL),
        *_cases("jv yv iv kv ive kve", "0 1", COMPLEX_BESSEL),
        *_cases("jv kve", "01 11", [(1e-9, 0.5), (1.0, 1e-7), (-7.999999, 1.0), (3.0, 1e7)]),
        *_cases("ive kve", "1 11", [(1e3, 1e7), (0.0, 1e9), (30.0, 59.0), (30.0, 61.0)]),
        *_cases("jv yv", "0", [(3e3, 2990.0), (3e3, 3100.0)]),
        *_cases("gammainc", "0 00", GAMMA),
        *_cases("betainc", "0 1 00 01 11", BETA),
        *_cases("gammaincinv", "0 1", [(1e6, 1e-6), (5e6, 1e-12)]),
        *_cases("stdtr", "0 00", STUDENT),
        *_cases("betaincinv", "0 1 2", [(2.0, 0.01, 0.5), (0.01, 2.0, 0.5), (1e6, 1.0, 0.9)]),
        *_cases("hyp1f1", "0 1 2", CONFLUENT),
        *_cases("hyp1f1", "0 1 2", COMPLEX_CONFLUENT),
        *_cases("hyp2f1", "0 1 2 3", GAUSS),
        *_cases("hyp2f1", "0 1", HARD_GAUSS),
        *_cases("hyp2f1", "2", [(6.17388979, 47.0, 5.16955e-10, 545.9 - 1.7e-6j)]),
        *_cases("hyp2f1", "0 2 3", COMPLEX_GAUSS),
        *_cases("hyp2f1", "0 1 2", [(0.6, 1.3, 2.4, 1.0), (3.0, -2.5, 2.0, 1.0)]),
        *_cases("erfcx", "0 00", [(x,) for x in (*beside(6.4, -6.4, 30), -25.0, 1e30)]),
        *_cases("gammainc", "1", GAMMA),
        *_cases("betainc", "2", [(a, 40.0, x) for a in beside(60) for x in (1e-4, 0.6, 0.999)]),
        *_cases("stdtr", "1", [(df, t) for df in (1e-4, *beside(100)) for t in (0.0, -2.0, 300.0)]),
        *_cases("ellipk ellipe", "0 00", [(m,) for m in beside(0.02, -0.02, 0.08, -0.08)]),
        *_cases("lambertw", "0 00", [(-1 / np.e + d, k) for d in (1e-15, 1e-4) for k in (0, -1)]),
    ],
)
def test_boundaries(function, wrt, points):
    args = [np.array(column) for column in zip(*points)]
    errors = sweeps.errors(Sweep(function, wrt, None), args)
    assert [p for p, error in zip(points, errors) if not error < tolerance(wrt)] == []


@pytest.mark.parametrize("v", [2.5, 40.0, 9e4])
def test_wronskian_does_not_depend_on_the_order(v):
    """J(v + 1) Y(v) - J(v) Y(v + 1) = 2 / (πx), also at orders too large for mpmath."""
    x = v + np.cbrt(v) * np.array([-1.0, 0.0, 3.0, 50.0])
    (j, dj), (y, dy) = (
        (f(np.array([[v], [v + 1]]), x), elementwise(f, [np.array([[v], [v + 1]]), x], (0,)))
        for f in (jv, yv)
    )
    terms = np.array([dj[1] * y[0], j[1] * dy[0], -dj[0] * y[1], -j[0] * dy[1]])
    assert np.all(abs(terms.sum(axis=0)) < 1e-10 * abs(terms).sum(axis=0))
    assert np.allclose(j[1] * y[0] - j[0] * y[1], 2 / (np.pi * x), rtol=1e-8, atol=0)


def test_voigt_profile_keeps_its_gaussian_core():
    """On the real axis Re w = exp(-x²), which is far below Im w."""
    x = np.array([3.0, 6.0, 7.0, 20.0])
    np.testing.assert_allclose(elementwise(wofz, [x], (0,)).real, -2 * x * np.exp(-x * x), 1e-12)


def test_ive_has_the_phase_of_iv_at_negative_orders():
    z = np.array([-2 + 1j, -2 - 1j, -2 + 0j, 2 + 1j])
    np.testing.assert_allclose(ive(-1.3, z), scipy.special.iv(-1.3, z) * np.exp(-2), rtol=1e-13)
