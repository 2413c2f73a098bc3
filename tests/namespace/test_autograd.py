"""What is particular to autograd: its boxes, and the functions that are left out."""

import numpy as np
import pytest

from interop import RuleError, primitive

autograd = pytest.importorskip("autograd")

from interop_autograd import _namespace as xp  # noqa: E402

X = np.array([[0.5, -1.5], [2.5, 3.0]])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("unique_values", xp.unique_values),
        ("unique_counts", xp.unique_counts),
        ("unique_inverse", xp.unique_inverse),
        ("unique_all", xp.unique_all),
        ("from_dlpack", xp.from_dlpack),
        ("arange", lambda x: xp.arange(x[0, 0], 3)),
        ("qr", lambda x: xp.linalg.qr(x[:, :1], mode="complete")),
        ("lu_factor", xp.linalg.lu_factor),
        ("lu_solve", lambda x: xp.linalg.lu_solve(*xp.linalg.lu_factor(X), x)),
        ("solve_triangular", lambda x: xp.linalg.solve_triangular(x, x, upper=True)),
        ("median", xp.median),
        ("hstack", lambda x: xp.hstack([x, x])),
        ("cond", xp.linalg.cond),
        ("fft2", xp.fft.fft2),
    ],
)
def test_a_function_that_is_left_out_refuses_only_tracked_arrays(name, call):
    call(X)
    with pytest.raises(RuleError, match=name):
        autograd.grad(call)(X)
    with pytest.raises(RuleError, match=name):
        autograd.make_jvp(call)(X)(X)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(xp, "erf")


def test_boxes_have_the_standards_attributes():
    def f(x):
        assert x.__array_namespace__() is xp
        assert x.to_device(x.device) is x
        assert int(x[1, 0]) == 2
        np.testing.assert_array_equal([x // 2, 2 // x], [X // 2, 2 // X])
        return xp.sum((x * (2 + 3j)).imag + (x * 1j).conj().imag)

    np.testing.assert_array_equal(autograd.grad(primitive(f))(X), np.full((2, 2), 2.0))


def test_a_list_of_booleans_is_a_mask():
    gradient = autograd.grad(primitive(lambda x: xp.sum(x[[False, True]])))(X)
    np.testing.assert_array_equal(gradient, [[0, 0], [1, 1]])


def test_a_boolean_mask_at_second_order():
    hessian = autograd.hessian(lambda x: xp.sum(x[x > 0] ** 3))(X[0])
    np.testing.assert_array_equal(hessian, [[3, 0], [0, 0]])


def test_python_floats_are_arrays():
    def f(x):
        return xp.sum(xp.stack([x, x**2, xp.asarray(x)]) * x[None]) + xp.max(x) + xp.mean(x)

    assert autograd.grad(autograd.grad(primitive(f)))(2.0) == 16
    with np.errstate(divide="ignore"):
        assert autograd.grad(xp.log)(0.0) == np.inf


def test_a_tracked_list_can_be_joined():
    def f(parts):
        return xp.sum(xp.stack(parts)) + xp.sum(xp.concat(parts)) + xp.sum(xp.asarray(parts))

    np.testing.assert_array_equal(autograd.grad(f)(list(X)), np.full((2, 2), 3.0))


def test_a_gradient_can_be_edited_in_place():
    gradient = autograd.grad(xp.sum)(X)
    gradient[0, 0] = 0
    np.testing.assert_array_equal(gradient, [[0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (xp.asinh, 1e200, 1e-200),
        (lambda x: xp.atan2(x, 1e200), 1e200, 0.5e-200),
        (primitive(lambda x: 1e200 / x), 1e200, -1e-200),
        (xp.expm1, -50.0, np.exp(-50)),
    ],
)
def test_derivatives_neither_overflow_nor_cancel(function, x, expected):
    assert autograd.grad(function)(x) == pytest.approx(expected, rel=1e-14, abs=0)


def test_autograd_numpy_keeps_its_own_primitives():
    from autograd.tracer import trace_primitives_map

    assert trace_primitives_map[np.sin] is autograd.numpy.sin


def test_a_large_einsum_broadcasts_as_a_small_one_does():
    x, y = np.random.default_rng(0).normal(size=(2, 40, 40))
    gradient = autograd.grad(lambda x: xp.einsum("ij,ij,jj->", x, y, y))(x[:, :1])
    np.testing.assert_allclose(gradient, (y @ np.diag(y))[:, None])


def test_second_derivative_of_a_large_determinant_that_is_singular_to_rounding():
    rng = np.random.default_rng(0)
    a, e = rng.normal(size=(14, 13)) @ rng.normal(size=(13, 14)), np.zeros((14, 14))
    e[:2] = rng.normal(size=(2, 14))
    # With two rows moving, the determinant is a parabola.
    expected = np.linalg.det(a + e) + np.linalg.det(a - e) - 2 * np.linalg.det(a)
    curvature = autograd.grad(autograd.grad(lambda t: xp.linalg.det(a + t * e)))(0.0)
    np.testing.assert_allclose(curvature, expected, rtol=1e-10)
