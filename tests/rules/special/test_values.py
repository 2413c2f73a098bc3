"""Values against mpmath: at random points, and where SciPy's are far off."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from engines import COMPILING, each, to_numpy
from interop.rules import special
from rules.special import reference, sweeps

FAR_OFF_IN_SCIPY = [
    ("gammainc", (1e7, 1e7 - 2e4)),
    ("gammainc", (3e8, 3e8 - 6e5)),
    ("gammaincc", (1e7, 1e7 - 1.5e4)),
    ("gammaincinv", (2e6, 1e-10)),
    ("betainc", (2255755.0, 33.5, 0.99966928)),
    ("betaincinv", (5.628203929586654, 6.425073040316605, 2.0552740461125354e-91)),
    ("betaincinv", (2.0, 17.0, 3.6e-239)),
    ("stdtr", (0.01, -1e160)),
    ("stdtr", (0.01, 1e160)),
    ("stdtrit", (3.0, 1e-200)),
    ("stdtrit", (5.0, 1e-300)),
    ("stdtrit", (0.005, 0.05)),
    ("yv", (-121.5, 0.15)),
    ("iv", (-33.00000000066804, 0.09j)),
    ("ive", (-33.00000000066804, 0.09)),
    ("kve", (-89.9, -27.6 + 88j)),
    ("hyp1f1", (0.004836154100924829, -18.000000000245198, -66.84127597977574)),
    ("hyp1f1", (9.0, -13.9, -784j)),
    ("hyp2f1", (-44.0000044069553, 29.0, -15.5, -2.0852046888116105e-06)),
    ("hyp2f1", (-0.234, -2.713, -42.156, -1.22 + 1e-9j)),
    ("lambertw", (-1 / np.e + 1e-10, -1)),
]


@pytest.mark.parametrize(("name", "args"), FAR_OFF_IN_SCIPY, ids=str)
def test_where_scipy_is_far_off(name, args):
    computed = getattr(special, name)(*args)
    np.testing.assert_allclose(computed, reference.value(name, args), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweep",
    [s for s in sweeps.SWEEPS if s.wrt == (0,) and s.function not in reference.QUANTILES],
    ids=str,
)
def test_sweep(sweep):
    args = sweeps.points(sweep, 20, seed=2)
    expected = [reference.value(sweep.function, row) for row in zip(*(a.tolist() for a in args))]
    np.testing.assert_allclose(getattr(special, sweep.function)(*args), expected, rtol=1e-10)


@each()
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-7), (np.float64, 1e-11)])
def test_only_the_doubtful_elements_of_an_array_change(engine, dtype, rtol):
    a, x = dtype([[1e7], [3.0]]), dtype([1e7 - 2e4, 2.0, 1e7 + 3e3])
    expected = [[reference.value("gammainc", (s.item(), t.item())).real for t in x] for s in a]
    functions = [special.gammainc]
    if engine.name in COMPILING:
        functions.append(engine.compile(special.gammainc))
    for function in functions:
        computed = to_numpy(function(*engine.array((a, x))))
        assert computed.dtype == dtype
        np.testing.assert_allclose(computed, expected, rtol=rtol)


def test_a_quantile_at_the_ends_of_its_range():
    np.testing.assert_array_equal(special.stdtrit(3.0, [0, 1, 2]), [-np.inf, np.inf, np.nan])
    assert special.stdtrit(1e-3, 0.01) == -np.inf  # It is about -1e1697.


def _binomial_quantile(k, n, y):
    def excess(p):
        return mp.fsum(mp.binomial(n, i) * p**i * (1 - p) ** (n - i) for i in range(k + 1)) - y

    return mp.findroot(excess, (k / n, 10 * k / n), "bisect", maxsteps=200, verify=False)


def _gamma_tail(a, x):
    return reference.value("gammainc", (a, x)).real


Z = -0.5 + 0.01j
BY_ANOTHER_WAY = [
    ("eval_chebyt", (30, Z), lambda: mp.chebyt(30, Z)),
    ("eval_chebyu", (30, Z), lambda: mp.chebyu(30, Z)),
    ("eval_chebyc", (40.5, -1.5), lambda: 2 * mp.chebyt(40.5, -0.75)),
    ("eval_sh_chebyu", (40.5, 0.2), lambda: mp.chebyu(40.5, -0.6)),
    ("eval_legendre", (40, Z), lambda: mp.legendre(40, Z)),
    ("eval_legendre", (-41, Z), lambda: mp.legendre(40, Z)),
    ("eval_legendre", (30.5, Z), lambda: mp.legendre(30.5, Z)),
    ("eval_legendre", (76.6656, 0.00507), lambda: mp.legendre(76.6656, 0.00507)),
    ("eval_gegenbauer", (30, 1.5, Z), lambda: mp.gegenbauer(30, 1.5, Z)),
    ("eval_jacobi", (30, 0.5, 2.0, Z), lambda: mp.jacobi(30, 0.5, 2, Z)),
    ("eval_jacobi", (4, 1.5, -5.5, 0.3), lambda: mp.jacobi(4, 1.5, -5.5, 0.3)),
    ("eval_laguerre", (40.0, 24.5), lambda: mp.laguerre(40, 0, 24.5)),
    ("eval_genlaguerre", (40.5, 2.0, 24.5), lambda: mp.laguerre(40.5, 2, 24.5)),
    ("bdtr", (5 * 10**7, 10**8, 0.5), lambda: (1 + mp.binomial(1e8, 5e7) / mp.mpf(2) ** 10**8) / 2),
    (
        "bdtri",
        (5, 20000, 1e-6),
        lambda: _binomial_quantile(5, 20000, 1e-6),
    ),
    ("pdtrc", (1e7 - 1, 1e7 - 2e4), lambda: _gamma_tail(1e7, 1e7 - 2e4)),
    ("chdtr", (2e7, 2e7 - 4e4), lambda: _gamma_tail(1e7, 1e7 - 2e4)),
    ("gdtr", (2.0, 1e7, 5e6 - 1e4), lambda: _gamma_tail(1e7, 1e7 - 2e4)),
    ("spherical_jn", (2.5, -2.5), lambda: mp.sqrt(mp.pi / 5) * mp.besselj(2.5, 2.5)),
]


@pytest.mark.parametrize(("name", "args", "expected"), BY_ANOTHER_WAY, ids=lambda v: str(v)[:24])
def test_closed_forms_where_scipy_is_far_off(name, args, expected):
    with mp.workdps(40):
        np.testing.assert_allclose(getattr(special, name)(*args), complex(expected()), rtol=1e-10)


QUANTILES = {
    "betaincinv": "betainc",
    "betainccinv": "betaincc",
    "fdtri": "fdtr",
    "bdtri": "bdtr",
    "nbdtri": "nbdtr",
}


@pytest.mark.parametrize(("quantile", "function"), QUANTILES.items())
def test_a_quantile_gives_its_probability_back(quantile, function):
    sizes = [1, 2, 5, 17, 60, 99, 1000, 20_000, 10**6, 10**9]
    a, b, p = np.meshgrid(sizes[:-2], sizes, [1e-9, 1e-6, 1e-3, 0.011, 0.3, 0.5, 0.95])
    x = getattr(special, quantile)(a, b, p)
    is_telling = ((x < 0.999) | (quantile == "fdtri")) & ((a < b) | (quantile != "bdtri"))
    found = getattr(special, function)(a, b, x)
    np.testing.assert_allclose(found[is_telling], p[is_telling], rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "args"),
    [("betainccinv", (1000, 1e4, 0.5)), ("fdtr", (1000, 1000, 0.85)), ("fdtrc", (60, 200, 5))],
)
def test_single_precision_is_computed_in_double(name, args):
    function, singles = getattr(special, name), np.float32(args)
    expected = np.float32(getattr(scipy.special, name)(*singles.astype(float)))
    np.testing.assert_allclose(function(*singles), expected, rtol=2e-7, strict=True)


@each(["autograd"])
def test_jacobis_functions_where_they_cannot_be_vouched_for(engine):
    assert np.isnan(special.ellipj(47.19, 1 - 1e-11)).all()
    assert np.isnan(engine.grad(engine.grad(lambda m: special.ellipj(20.0, m)[1]))(1.0))


def test_conventions_at_the_edges():
    assert (special.bdtr(200, 200, 1.0), special.bdtrc(5, 5, 1.0)) == (1, 0)
    assert special.eval_jacobi(0, -1.0, -1.0, 0.3) == 1
    assert special.hankel1e(0, [1.0]) == scipy.special.hankel1e(0, [1.0])


@each()
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float16, 4e-3)])
def test_cross_entropy_over_many_classes(engine, dtype, rtol):
    x = dtype(0.02 * np.random.default_rng(0).normal(size=8000))
    slopes = engine.grad(lambda x: -special.log_softmax(x)[0])(engine.array(x))
    np.testing.assert_allclose(
        to_numpy(slopes)[1:], scipy.special.softmax(x * np.float64(1))[1:], rtol
    )


@each(["autograd"])
@np.errstate(over="ignore")
def test_a_factor_that_leaves_the_range_gives_nan(engine):
    assert np.isnan(engine.grad(lambda a: special.beta(a, 150.0))(-400.5))
    assert np.isnan(engine.grad(lambda m: special.ellipj(np.float32(46), m)[0])(np.float32(1)))
