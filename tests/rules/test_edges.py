"""Edges of the library's functions at which a plausible method gives a wrong number."""

import mpmath
import numpy as np
import pytest
import scipy.linalg

import interop
from engines import assert_close, each, grad, to_numpy
from interop.rules import basic, functional, linalg, sparse, special
from interop.rules.implicit import ConvergenceError, bracketed_root
from interop.rules.integrate import quad
from interop.rules.interpolate import interp


@pytest.mark.parametrize(("dtype", "end"), [(np.float32, 20), (np.float64, 1e3)])
def test_a_wide_bracket_does_not_excuse_a_jump(dtype, end):
    with pytest.raises(ConvergenceError, match="jump"):
        bracketed_root(lambda x, p: x**3 + np.floor(x) - p, dtype(-end), dtype(end), dtype(1.5))


def test_underflow_is_no_root():
    with pytest.raises(ConvergenceError, match="underflow"):
        bracketed_root(lambda x, p: np.exp(-x) * (x - p), 0.0, 1000.0, 2.0)
    assert bracketed_root(lambda x, p: x**9 * p, np.float32(0), np.float32(1), np.float32(1)) == 0


@each(["autograd"])
def test_a_jump_just_inside_a_limit_may_move(engine):
    def step(t, p):
        return interop.namespace(t).where(t < p, 2.0, 1.0) + 0 * p

    with pytest.raises(interop.RuleError, match="jumps"):
        grad(engine, lambda p: quad(step, 0.0, 1.0, p))(engine.array(np.array(1e-5)))


@each(["autograd"])
def test_a_limit_at_which_the_integrand_is_zero_over_zero(engine):
    def slope(f):
        integral = lambda a: quad(lambda t, _: f(interop.namespace(t), t), a, 1.0)  # noqa: E731
        return grad(engine, integral)(engine.array(np.array(0.0)))

    assert_close(slope(lambda xp, t: xp.expm1(t) / t), np.array(-1.0))
    assert abs(slope(lambda xp, t: t * xp.log(t))) < 1e-20
    with pytest.raises(ConvergenceError, match="loses its digits"):
        slope(lambda xp, t: (xp.exp(t) - 1) / t)


@each(["autograd"])
def test_and_the_second_derivative_in_it(engine):
    def integral(a):
        return quad(lambda t, _: interop.namespace(t).expm1(t) / t, a, 2.0)

    curvature = grad(engine, grad(engine, integral))
    assert_close(curvature(np.array(1.0)), np.array(-1.0))
    with pytest.raises(ConvergenceError, match="second derivative"):
        curvature(np.array(0.0))


@each()
@pytest.mark.slow
def test_the_slope_at_knots_that_coincide(engine):
    grid, twice = np.linspace(0, 1, 101), np.array([0.0, 1, 1, 2])
    periodic = grad(engine, lambda x: interp(x, grid, np.sin(2 * np.pi * grid), period=1.0))
    assert_close(periodic(engine.array(np.zeros(1))), 100 * np.sin([2 * np.pi / 100]), rtol=1e-9)
    assert_close(grad(engine, lambda x: interp(x, twice, twice))(engine.array(twice)), np.ones(4))


@each(["jax"])
def test_descending_knots_have_no_compiled_derivative(engine):
    gradient = engine.jax.jit(engine.jax.grad(interp))
    assert np.isnan(gradient(0.5, np.array([2.0, 1, 0]), np.array([4.0, 1, 0])))


@each()
@pytest.mark.parametrize(("start", "stop"), [(20.0, 0.0), (-5.0, 15.0), (0.0, -1j)])
def test_times_that_descend_or_are_complex(engine, start, stop):
    a, b = np.array([[-2.0, 1], [1, -2]]), np.array([1.0, 0])
    matrix = sparse.CSR(engine.array(a.ravel()), [0, 1, 0, 1], [0, 2, 4], (2, 2))
    expected = np.array([scipy.linalg.expm(t * a) @ b for t in np.linspace(start, stop, 5)])
    found = to_numpy(sparse.expm_multiply(matrix, b, start, stop, 5))
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-25)


@each(["autograd"])
@pytest.mark.parametrize(("v", "z"), [(87.0, 100 - 50j), (-85.5, -100 - 50j)])
def test_a_scaled_hankel_function_of_large_order(engine, v, z):
    with mpmath.workdps(60):
        exact = lambda z: mpmath.hankel1(v, z) * mpmath.exp(-1j * z)  # noqa: E731
        value, slope = complex(exact(mpmath.mpc(z))), complex(mpmath.diff(exact, z))
    np.testing.assert_allclose(special.hankel1e(v, z), value, rtol=1e-9)
    along = grad(engine, lambda s: interop.namespace(s).real(special.hankel1e(v, z + s)))
    np.testing.assert_allclose(along(engine.array(np.array(0.0))), slope.real, rtol=1e-8)


@each(["autograd"])
def test_parameters_at_poles_of_scipys_methods(engine):
    def slope(f, *parameters):
        return grad(engine, lambda x: f(*parameters, x))(engine.array(np.array(0.5)))

    assert np.isnan(slope(special.hyp2f1, -2.0, 1.0, -2.0))
    jacobi = slope(special.eval_jacobi, 5.0, -3.3, -0.7)
    exact = mpmath.diff(lambda x: mpmath.jacobi(5, -3.3, -0.7, x), 0.5)
    assert_close(jacobi, np.array(float(exact)), rtol=1e-9)


@pytest.mark.slow
@each(["torch"])
def test_a_slice_of_forward_modes_zeros_reaches_host_code(engine):
    torch, matrix = engine.torch, engine.array(np.array([[2.0, 1], [0, 3]]))
    total = lambda s: (torch.stack([matrix, linalg.sqrtm(matrix * s)]) * matrix).sum()  # noqa: E731
    found = torch.func.jacrev(torch.func.jacfwd(total))(engine.array(np.array(0.5)))
    weight = (scipy.linalg.sqrtm(matrix.numpy()) * matrix.numpy()).sum()
    assert_close(found, np.array(-weight / 4 / 0.5**1.5))


MASKED = np.ma.masked_equal([1.0, 2, -999], -999)


@pytest.mark.parametrize(
    "call",
    [
        lambda: functional.sum_map(np.square, MASKED),
        lambda: functional.sum_map(lambda v: v * MASKED, np.ones(3)),
        lambda: basic.concat([MASKED, MASKED]),
        lambda: special.gammainc(2.0, MASKED),
    ],
)
def test_a_mask_is_not_dropped_on_plain_numpy(call):
    with pytest.raises(interop.RuleError, match="asked"):
        call()
