"""The special functions as users call them, on each engine."""

import dataclasses

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

import interop
from engines import COMPILING, FUNCTIONAL, assert_close, derivative, each, load, to_numpy
from interop.rules import special
from interop.rules.special._kernels import bessel
from rules.special import reference
from rules.special.derivatives import elementwise

POINTS = {
    **dict.fromkeys(["jv", "yv", "iv", "kv", "ive", "kve"], (1.25, 30.5)),
    **dict.fromkeys(["j0", "k0", "ellipk", "ellipe", "lambertw", "wofz", "erfcx"], (0.625,)),
    **dict.fromkeys(["gammainc", "gammaincc", "stdtr", "stdtrit"], (4.5, 0.875)),
    **dict.fromkeys(["betainc", "hyp1f1"], (2.5, 1.5, 0.375)),
    "gammaincinv": (1e6, 0.875),
    "betaincinv": (2.0, 0.03125, 0.5),
    "hyp2f1": (0.5, 1.25, 2.5, -3.0),
}


@pytest.mark.parametrize("name", POINTS)
def test_values_are_scipys(name):
    expected = getattr(scipy.special, name)(*POINTS[name])
    if name.startswith("hyp"):  # These are computed without SciPy.
        expected = pytest.approx(reference.value(name, POINTS[name]), rel=1e-14)
    assert getattr(special, name)(*POINTS[name]) == expected


@each(["torch.func", pytest.param("jax", marks=pytest.mark.slow), "autograd"])
@pytest.mark.parametrize("name", POINTS)
def test_single_precision_keeps_its_digits(engine, name):
    args = [np.float32([value]) for value in POINTS[name]]
    for i in range(len(args)):
        computed = elementwise(getattr(special, name), args, (i,), engine)
        assert computed.dtype == (np.complex64 if name in ("lambertw", "wofz") else np.float32)
        np.testing.assert_allclose(computed, reference.derivative(name, POINTS[name], (i,)), 5e-7)


@pytest.mark.parametrize("name", POINTS)
def test_empty_arrays(name):
    args = [np.empty((0, 2)), *POINTS[name][1:]]
    assert elementwise(getattr(special, name), args, (0,)).shape == (0, 2)


def test_elements_do_not_affect_each_other():
    """Across blocks and methods, each element gets what it would get alone."""
    rng = np.random.default_rng(0)
    a, x = 10 ** rng.uniform(-2, 2.5, (2, 10_000))
    for function, args in (special.gammainc, [a, x]), (special.hyp1f1, [a, a + 1, -x]):
        together = elementwise(function, args, (0,))
        alone = [
            elementwise(function, [arg[i] for arg in args], (0,)) for i in range(0, a.size, 499)
        ]
        np.testing.assert_allclose(together[::499], alone, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gammainc", ([[0.5], [3.0], [500.0]], [0.0, 2.0, 480.0, np.inf])),
        ("betainc", ([[1.0], [300.0]], 2.5, [0.0, 0.3, 0.99, 1.0])),
        ("stdtrit", ([[3.0], [1e6]], [0.0, 0.2, 0.9])),
        ("ive", ([[-1.5], [2.0]], [0.5, 30.0, 1e4])),
    ],
)
def test_short_formulas_and_kernels_share_a_broadcast_array(name, args):
    function, (*parameters, x) = getattr(special, name), map(np.array, args)
    together = derivative(load("autograd"), lambda x: function(*parameters, x))(x)
    alone = [elementwise(function, row, (len(parameters),)) for row in np.broadcast(*args)]
    np.testing.assert_allclose(together.ravel(), alone, rtol=1e-14)


@each(FUNCTIONAL)
def test_integer_orders_and_negative_arguments(engine):
    x = np.array([-60.0, -1.5, 0.0, 2.0])
    for v in 2, np.array([[-3], [0]]):
        computed = elementwise(special.jv, [v, x], (1,), engine, "reverse")
        np.testing.assert_allclose(computed, scipy.special.jvp(v, x), rtol=1e-13)
    expected = (scipy.special.ivp(3, x) - np.sign(x) * scipy.special.iv(3, x)) * np.exp(-abs(x))
    np.testing.assert_allclose(elementwise(special.ive, [3, x], (1,), engine), expected, 1e-11)


@each(FUNCTIONAL)
def test_arguments_by_name(engine):
    computed = engine.grad(lambda df: special.stdtrit(p=0.975, df=df))(engine.array(np.array(5.0)))
    np.testing.assert_allclose(to_numpy(computed), -0.154634508802484, rtol=1e-12)


@each(FUNCTIONAL)
@pytest.mark.parametrize(
    ("name", "wrt", "message"),
    [
        ("jv", (0, 0), "jv.*'v'.*only once"),
        ("hyp2f1", (0, 2), "hyp2f1.*only once"),
        ("gammainc", (0, 0, 0), "gammainc.*'a'.*up to second order"),
    ],
)
def test_an_order_too_high_is_refused(engine, name, wrt, message):
    with pytest.raises(interop.NoDerivativeError, match=message):
        elementwise(getattr(special, name), POINTS[name], wrt, engine, "reverse")


def test_the_slope_of_jv_costs_one_bessel_call():
    sizes = []

    def counted(v, x):
        sizes.append(x.size)
        return scipy.special.jv(v, x)

    v, x = np.full(100, 1.3), np.linspace(0.1, 50, 100)
    kernel = dataclasses.replace(bessel.jv, function=counted)
    slope, accurate = kernel.slope(scipy.special.jv(v, x), v, x)
    assert accurate.all()
    np.testing.assert_allclose(slope, scipy.special.jvp(v, x), atol=1e-14)
    assert sizes == [100]


@each(FUNCTIONAL)
def test_censored_student_t_fit(engine):
    """Newton's method on a likelihood written with stdtr finds SciPy's derivative-free fit."""
    sample = 1 + 2 * np.random.default_rng(0).standard_t(4, 300)
    low, high = -1.5, 4.5
    # The values are read to the nearest unit between the limits, and only counted beyond them.
    edges = np.concatenate([[-1e9], np.arange(low, high + 1), [1e9]])
    counts = np.histogram(sample, edges)[0].astype(float)

    def loss(parameters):
        xp = interop.namespace(parameters)
        t = (engine.array(edges) - parameters[1]) / xp.exp(parameters[2])
        cdf = special.stdtr(xp.exp(parameters[0]), t)
        return -xp.sum(engine.array(counts) * xp.log(cdf[1:] - cdf[:-1]))

    def independent_loss(parameters):
        cdf = scipy.stats.t.cdf(edges, np.exp(parameters[0]), parameters[1], np.exp(parameters[2]))
        return -counts @ np.log(np.diff(cdf))

    start = estimate = np.array([1.3, 1.0, 0.7])
    for _ in range(7):
        point = engine.array(estimate)
        gradient = to_numpy(engine.grad(loss)(point))
        hessian = [engine.jvp(engine.grad(loss), point, engine.array(row))[1] for row in np.eye(3)]
        estimate = estimate - np.linalg.solve(to_numpy(hessian), gradient)
    options = {"xatol": 1e-9, "fatol": 1e-13}
    expected = scipy.optimize.minimize(
        independent_loss, start, method="Nelder-Mead", options=options
    )
    assert abs(gradient).max() < 1e-9
    np.testing.assert_allclose(estimate, expected.x, atol=1e-5)


@each(COMPILING)
def test_a_list_is_an_array_where_a_value_is_corrected(engine):
    x = np.array([0.5, 2.0])
    result = engine.vmap(lambda x: special.gammainc([1, 2], x))(engine.array(x))
    assert_close(result, scipy.special.gammainc([1, 2], x[:, None]))


@each()
def test_an_unsigned_parameter_of_ellipj(engine):
    m = engine.array(np.array(1, np.uint8))
    slope = derivative(engine, lambda u: special.ellipj(u, m)[2])(engine.array(0.7))
    assert_close(slope, -np.tanh(0.7) / np.cosh(0.7))
