"""The functions that have closed forms: against mpmath, at their edges, and as users call them."""

import pickle

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import interop
from engines import COMPILING, FUNCTIONAL, assert_close, each, each_mode, load, to_numpy
from interop.rules import special, stable
from rules.special import closed_forms, sweeps
from rules.special.closed_forms import FUNCTIONS
from rules.special.derivatives import elementwise, jacobian

INF, NAN, PI = np.inf, np.nan, np.pi
each_function = pytest.mark.parametrize("name", FUNCTIONS)


def example(name):
    """Arguments that single precision holds exactly, and the positions of the floats."""
    args = getattr(special, name).make_examples(np.random.default_rng(0))[0].args
    floats = [i for i, a in enumerate(args) if type(a) is not int]
    return [a if type(a) is int else np.float32(a).astype(float) for a in args], floats


def output(name, index=0):
    function = getattr(special, name)
    if callable(FUNCTIONS[name][0]):
        return function
    return lambda *args: function(*args)[index]


def test_every_function_is_compared_with_mpmath():
    elsewhere = {sweep.function for sweep in sweeps.SWEEPS} | {"softmax", "log_softmax"}
    assert set(special.__all__) - elsewhere - set(stable.__all__) == set(FUNCTIONS)


@pytest.mark.slow
@each_function
def test_sweep(name):
    results = list(closed_forms.sweep(name, 2 if name.startswith("ellipr") else 6))
    assert results
    assert [result for result in results if not result.error < 1e-9] == []


@each_function
def test_values_are_scipys(name):
    args, _ = example(name)
    if name in ("log_iv", "log_kv"):
        expected = np.log(getattr(scipy.special, name[4:])(*args))
    else:
        expected = getattr(scipy.special, name)(*args)
    np.testing.assert_allclose(getattr(special, name)(*args), expected, rtol=1e-13)


@each_function
def test_single_precision_keeps_its_digits(name):
    args, floats = example(name)
    singles = [np.float32(a) if i in floats else a for i, a in enumerate(args)]
    for i in floats:
        computed = elementwise(output(name), singles, (i,))
        assert computed.real.dtype == np.float32
        np.testing.assert_allclose(computed, elementwise(output(name), args, (i,)), 3e-7)


@each_function
def test_nan_and_empty_arguments(name):
    args, floats = example(name)
    for i in floats:
        given = [*args[:i], np.full(2, NAN), *args[i + 1 :]]
        for j in floats:
            assert np.isnan(elementwise(output(name), given, (j,))).all()
    args[floats[0]] = np.empty((0, 2))
    assert elementwise(output(name), args, floats[-1:]).shape == (0, 2)


def test_each_is_pickled_by_its_name():
    for name in special.__all__:
        function = getattr(special, name)
        assert function.__name__ == name
        assert pickle.loads(pickle.dumps(function)) is function


# A function, or that and an output; the point; the argument; the first and second derivatives.
EDGES = [
    ("spherical_jn", (0, 0.0), 1, 0, -1 / 3),
    ("spherical_jn", (1, 0.0), 1, 1 / 3, 0),
    ("spherical_jn", (2, 0.0), 1, 0, 2 / 15),
    ("spherical_jn", (1, 0.0, True), 1, 0, -1 / 5),
    ("spherical_jn", (3, INF), 1, 0, 0),
    ("spherical_in", (0, 0.0), 1, 0, 1 / 3),
    ("spherical_yn", (1, 0.0), 1, INF, -INF),
    ("spherical_kn", (0, 0.0), 1, -INF, INF),
    ("j1", (0.0,), 0, 0.5, 0),
    ("i1", (0.0,), 0, 0.5, 0),
    ("y0", (0.0,), 0, INF, -INF),
    ("k1e", (0.0,), 0, -INF, INF),
    ("i0e", (INF,), 0, 0, 0),
    ("log_iv", (0.0, 0.0), 1, 0, 0.5),
    ("log_iv", (2.0, 0.0), 1, INF, -INF),
    ("log_iv", (2.0, INF), 1, 1, 0),
    ("log_iv", (2.0, -1.0), 1, NAN, NAN),
    ("log_kv", (2.0, 0.0), 1, -INF, INF),
    ("log_kv", (0.5, 1e-150), 1, -0.5e150, 0.5e300),
    ("struve", (0, 0.0), 1, 2 / PI, 0),
    ("struve", (1, 0.0), 1, 0, 4 / (3 * PI)),
    ("modstruve", (-1, 0.0), 1, 0, 4 / (3 * PI)),
    ("erf", (-INF,), 0, 0, 0),
    ("erfinv", (1.0,), 0, INF, INF),
    ("erfinv", (1.5,), 0, NAN, NAN),
    ("dawsn", (INF,), 0, 0, 0),
    ("ndtri", (0.0,), 0, INF, -INF),
    ("log_ndtr", (-1e200,), 0, 1e200, -1),
    ("log_ndtr", (INF,), 0, 0, 0),
    ("owens_t", (0.0, 1.0), 0, 0, -1 / (2 * PI)),
    ("owens_t", (INF, 1.0), 1, 0, 0),
    ("voigt_profile", (0.0, 0.0, 1.0), 1, 0, -2 / PI),
    ("voigt_profile", (0.0, 1.0, 0.0), 0, 0, -((2 * PI) ** -0.5)),
    (("fresnel", 1), (2.0**40,), 0, 1, 0),
    ("rgamma", (0.0,), 0, 1, 2 * np.euler_gamma),
    ("rgamma", (-1.0,), 0, -1, 2 * (1 - np.euler_gamma)),
    ("gammaln", (0.0,), 0, -INF, INF),
    ("gammaln", (-2.0,), 0, NAN, NAN),
    ("poch", (0.0, 3.0), 0, 2, 6),
    ("poch", (-2.0, 2.0), 0, -3, 2),
    ("binom", (1.0, 3.0), 0, -1 / 6, 0),
    ("beta", (-2.0, 1.0), 0, -1 / 4, -1 / 4),
    ("zeta", (0.0,), 0, -np.log(2 * PI) / 2, -2.0063564559085849),
    ("zeta", (-200.5,), 0, NAN, NAN),  # Γ(1 - x) overflows, though the derivative does not.
    ("spence", (1.0,), 0, -1, 0.5),
    ("spence", (0.0,), 0, -INF, INF),
    (("sici", 0), (0.0,), 0, 1, 0),
    (("sici", 1), (0.0,), 0, INF, -INF),
    (("shichi", 0), (0.0,), 0, 1, 0),
    ("expn", (3, 0.0), 1, -1, INF),
    ("exprel", (0.0,), 0, 1 / 2, 1 / 3),
    ("entr", (0.0,), 0, INF, -INF),
    ("entr", (-1.0,), 0, NAN, NAN),
    ("rel_entr", (0.0, 0.0), 1, 0, 0),
    ("xlog1py", (0.0, -1.0), 1, 0, 0),
    ("boxcox", (np.e, 0.0), 1, 1 / 2, 1 / 3),
    ("boxcox", (0.0, 2.0), 1, 1 / 4, -1 / 4),
    ("boxcox", (0.0, 2.0), 0, 0, 1),
    ("inv_boxcox", (1.0, 0.0), 1, -np.e / 2, np.e * 11 / 12),
    ("ellipkm1", (1.0,), 0, -PI / 8, 9 * PI / 64),
    ("ellipkinc", (PI / 2, 0.0), 1, PI / 8, 9 * PI / 64),
    ("ellipeinc", (PI, 0.0), 1, -PI / 4, -3 * PI / 32),
    (("ellipj", 3), (PI, 0.0), 1, -PI / 4, -9 * PI / 32),
    (("ellipj", 0), (1.0, 1.0), 0, np.cosh(1) ** -2, -2 * np.tanh(1) / np.cosh(1) ** 2),
    (("ellipj", 0), (20.0, 1 - 1e-11), 0, NAN, NAN),  # SciPy's value is far off.
    ("elliprc", (1.0, 1.0), 1, -1 / 3, 2 / 5),
    ("elliprf", (1.0, 1.0, 1.0), 0, -1 / 6, 3 / 20),
    ("elliprf", (0.0, 1.0, 1.0), 2, -PI / 8, 9 * PI / 64),
    ("elliprd", (1.0, 1.0, 1.0), 0, -3 / 10, 9 / 28),
    ("elliprg", (1.0, 1.0, 1.0), 0, 1 / 6, -1 / 20),
    ("elliprj", (1.0, 1.0, 1.0, 1.0), 3, -3 / 5, 6 / 7),
    ("eval_legendre", (5, 1.0), 1, 15, 105),
    ("eval_chebyt", (4, -1.0), 1, -16, 80),
    ("eval_gegenbauer", (2, 0.0, 1.0), 1, 1, 4),
    ("eval_hermite", (0, 3.0), 1, 0, 0),
    ("chdtr", (2.0, 0.0), 1, 1 / 2, -1 / 4),
    ("pdtr", (0, 0.0), 1, -1, 1),
    ("bdtr", (0, 3, 0.0), 2, -3, 6),
    ("bdtr", (3, 3, 1.0), 2, 0, 0),
    ("fdtr", (2.0, 2.0, 0.0), 2, 1, -2),
    ("chdtr", (2.0, INF), 1, 0, 0),
    ("fdtr", (2.0, 1e9, 1.0), 1, NAN, NAN),
]


@each(["autograd", *(pytest.param(n, marks=pytest.mark.slow) for n in FUNCTIONAL[:-1])])
@pytest.mark.parametrize(("name", "args", "i", "first", "second"), EDGES, ids=str)
def test_edges(engine, name, args, i, first, second):
    function = output(*name) if isinstance(name, tuple) else output(name)

    def of_one(x):
        return function(*args[:i], x, *args[i + 1 :])

    with np.errstate(invalid="ignore"):
        computed = [elementwise(of_one, [args[i]], wrt, engine) for wrt in [(0,), (0, 0)]]
    np.testing.assert_allclose(computed, [first, second], rtol=1e-12, atol=1e-15)


@each()
@each_mode
@pytest.mark.parametrize(
    ("name", "args", "i"),
    [
        ("ellipeinc", (1.1, 0.4), 1),
        ("ellipkinc", (1.1, 0.4), 1),
        ("ellipj", (0.8, 0.6), 1),
        ("hankel1", (1.5, 2.7), 0),
        ("owens_t", (0.7, 1.9), 0),
        ("spence", (0.35,), 0),
        ("spherical_yn", (0, 0.9), 1),
        ("log_iv", (255.0, 10.0), 1),
        ("log_kv", (255.0, 10.0), 0),
    ],
    ids=str,
)
def test_those_that_users_ask_for(engine, mode, name, args, i):
    def loss(x):
        y = output(name)(*args[:i], x, *args[i + 1 :])
        return engine.xp.imag(y) if name == "hankel1" else y

    reference = np.ravel(FUNCTIONS[name][0])[0]
    expected = closed_forms.derivative(reference, args, (i,))
    computed = mode(engine, loss)(engine.array(np.array(args[i])))
    assert_close(computed, expected.imag if name == "hankel1" else expected.real)


@each(COMPILING)
def test_degrees_broadcast_against_points(engine):
    n, x = np.arange(4)[:, None], np.float32([0.0, 0.5, 3.0])
    gradient = engine.compiled_grad(lambda x: special.spherical_jn(n, x))(engine.array(x))
    assert to_numpy(gradient).dtype == np.float32
    assert_close(gradient, scipy.special.spherical_jn(n, x.astype(float), True).sum(0), 1e-6)


@each(FUNCTIONAL)
@pytest.mark.parametrize(
    ("name", "args", "wrt", "message"),
    [
        ("struve", (1.5, 2.0), (0,), "struve.*'v'.*no closed form"),
        ("eval_legendre", (2.0, 0.5), (0,), "eval_legendre.*'n'.*degree"),
        ("pdtr", (2.0, 0.5), (0,), "pdtr.*'k'.*integer"),
        ("erf", (0.5,), (0, 0, 0), "erf.*up to second order"),
    ],
)
def test_a_missing_derivative_has_its_reason(engine, name, args, wrt, message):
    with pytest.raises(interop.NoDerivativeError, match=message):
        elementwise(getattr(special, name), args, wrt, engine, "reverse")


@each()
def test_complex_input_is_refused_where_there_is_no_formula(engine):
    z = engine.array(np.array(1 + 1j))
    with pytest.raises(TypeError, match="log_iv is for real input, but 'x' is complex"):
        special.log_iv(1.0, z)
    with pytest.raises(interop.NoDerivativeError, match=r"airye.*not holomorphic"):
        engine.grad(lambda z: special.airye(z)[0])(z)


@each(FUNCTIONAL)
@pytest.mark.parametrize("x", [[0.3, -1.2, 2.0], [1e3, 1e3, 999.0], [0.0, -70.0, -90.0]], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_at_a_tie_and_beside_a_dominant_entry(engine, name, x):
    def reference(*x):
        logarithm = -mp.log1p(mp.fsum(mp.exp(each - x[0]) for each in x[1:]))
        return mp.exp(logarithm) if name == "softmax" else logarithm

    def first(x):
        return getattr(special, name)(x)[0]

    assert_close(getattr(special, name)(engine.array(np.array(x))), getattr(scipy.special, name)(x))
    for order in 1, 2:
        entries = np.ndindex((3,) * order)
        expected = [closed_forms.derivative(reference, x, wrt).real for wrt in entries]
        computed = jacobian(first, x, engine, order=order).ravel()
        np.testing.assert_allclose(computed, expected, rtol=1e-12)


def test_the_gamma_family_and_the_polynomials_go_past_second_order():
    engine = load("autograd")
    assert_close(elementwise(special.gammaln, [-2.5], (0,) * 5, engine), float(mp.psi(4, -2.5)))
    assert_close(elementwise(special.eval_chebyt, [4, 0.3], (1,) * 4, engine), 192.0)
