import numpy as np
import pytest

import engines
import interop
from engines import assert_close, each_mode, to_numpy
from interop.rules.implicit import ConvergenceError, bracketed_root

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])
each_engine = engines.each(
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "autograd")) for name in engines.NAMES]
)

ROOTS = {
    "reversed bounds": (np.cos, 3, 0, np.pi / 2),
    "at a bound": (lambda x: x - 1, 1, 2, 1),
    "triple, at zero": (lambda x: x**3, -1, 2, 0),
    "infinite slope": (lambda x: np.cbrt(x * x - 2), 0, 2, 2**0.5),
    "infinite at a bound": (lambda x: np.log(x) + 1, 0, 1, np.exp(-1)),
    "tiny": (lambda x: x**3 - 1e-30, 0, 1e10, 1e-10),
    "a huge bracket": (lambda x: x**3 - 2, -1e30, 1e30, 2 ** (1 / 3)),
}


@each_dtype
@pytest.mark.parametrize("name", ROOTS)
def test_roots(name, dtype):
    f, lower, upper, expected = ROOTS[name]
    x = bracketed_root(lambda x, _: f(x), dtype(lower), dtype(upper))
    assert x.dtype == dtype
    np.testing.assert_allclose(x, expected, rtol=4 * np.finfo(dtype).eps)


@each_dtype
@pytest.mark.parametrize(
    ("f", "lower", "upper", "message"),
    [
        (np.exp, 0, 1, "does not change sign"),
        (np.tanh, -np.inf, 1, "finite bounds"),
        (np.tan, 1, 2, "pole"),
        (lambda x: x + np.sign(x * x - 2) - 1.5, 0, 2, "jump"),
        (lambda x: x + np.sign(x) - 0.5, -3, 4, "jump"),
        (lambda x: x + np.sign(x), -3, 4, "jump"),
        (lambda x: x + np.sign(x - 1000) / 8 - 1000.1, 0, 5000, "jump"),
        (lambda x: x * np.sqrt(x * x - 1), -2, 3, "NaN"),
    ],
)
def test_no_root(f, lower, upper, message, dtype):
    with pytest.raises(ConvergenceError, match=message):
        bracketed_root(lambda x, _: f(x), dtype(lower), dtype(upper))


@each_engine
@each_mode
def test_second_order_in_a_captured_array(engine, mode):
    def roots(p):
        return bracketed_root(lambda x, _: x * x - p, 0, 10)

    p = np.array([1e-20, 2, 50])
    second = engine.staged(mode(engine, engines.grad(engine, roots)))(engine.array(p))
    np.testing.assert_allclose(to_numpy(second), -(p**-1.5) / 4, rtol=1e-13)


@pytest.mark.slow
@engines.each(engines.COMPILING)
def test_a_failure_is_nan_in_its_own_element(engine):
    def roots(p):
        return bracketed_root(lambda x, p: x * x - p, 0.0, 3.0, p)

    gradient = engine.compiled_grad(roots)(engine.array(np.array([4.0, -1.0])))
    np.testing.assert_allclose(to_numpy(gradient), [0.25, np.nan])


@engines.each(["autograd"])
@each_mode
def test_roots_that_have_no_derivative_by_division(engine, mode):
    with pytest.raises(ConvergenceError, match="slope of 'f'"):
        mode(engine, lambda p: bracketed_root(lambda x, p: x**3 - p, -1, 1, p))(0.0)

    def coupled(p):
        return bracketed_root(lambda x, p: x + x[::-1] / 2 - p, np.zeros(2), 1, p)

    assert_close(coupled(np.ones(2)), np.full(2, 2 / 3))
    with pytest.raises(interop.RuleError, match="more than that element"):
        mode(engine, coupled)(np.ones(2))


def test_a_random_function():
    rng = np.random.default_rng(0)
    with pytest.raises(interop.RuleError, match="random"):
        bracketed_root(lambda x, _: x - rng.uniform(0.4, 0.6), 0, 1)
