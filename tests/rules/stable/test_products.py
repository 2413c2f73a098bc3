"""prod and cumprod against the products that leave entries out."""

import itertools

import numpy as np
import pytest

from engines import to_numpy
from interop.rules.stable import cumprod, prod
from rules.special.derivatives import jacobian


def leaving_out(x, order):
    """The derivative of the product of x."""
    result = np.zeros((len(x),) * order)
    for chosen in itertools.permutations(range(len(x)), order):
        result[chosen] = np.prod(np.delete(x, chosen))
    return result


ROWS = [
    [2.0],
    [0.0, 0.0],
    [1.5, 0.0, -2.0],
    [0.0, 3.0, 0.0, -1.0, 2.0],
    [1.1, -0.7, 2.0, 0.0, 1.3, 0.0, 0.4],
    [1e-200, 1e-200, 3.0],
]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("x", ROWS, ids=str)
def test_prod(engine, mode, x, order):
    computed = jacobian(prod, x, engine, mode, order)
    np.testing.assert_allclose(computed, leaving_out(x, order), rtol=1e-14)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("x", ROWS, ids=str)
def test_cumprod(engine, mode, x, order):
    weights = np.cos(np.arange(len(x)))
    expected = sum(
        weight * np.pad(leaving_out(x[: i + 1], order), (0, len(x) - i - 1))
        for i, weight in enumerate(weights)
    )
    weights = engine.array(weights)
    computed = jacobian(lambda x: (weights * cumprod(x)).sum(), x, engine, mode, order)
    np.testing.assert_allclose(computed, expected, rtol=1e-13)


def test_long_cumprod(engine):
    x = np.random.default_rng(0).uniform(0.9, 1.1, 1003)
    expected = np.cumsum(np.cumprod(x)[::-1])[::-1] / x
    np.testing.assert_allclose(
        jacobian(lambda x: cumprod(x).sum(), x, engine), expected, rtol=1e-12
    )


@pytest.mark.parametrize("axis", [None, 0, -2, (2, 0), ()])
def test_prod_over_axes(engine, axis):
    x = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 2))
    expected = np.prod(x, axis, keepdims=True) / x
    computed = jacobian(lambda x: prod(x, axis).sum(), x, engine)
    np.testing.assert_allclose(computed, expected, rtol=1e-14)


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3, 2)])
@pytest.mark.parametrize(("ours", "theirs"), [(prod, np.prod), (cumprod, np.cumprod)])
def test_shapes_follow_numpy(engine, ours, theirs, shape, axis):
    x = np.full(shape, 2.0)
    computed = to_numpy(ours(engine.array(x), axis))
    np.testing.assert_array_equal(computed, theirs(x, axis), strict=True)
    assert jacobian(lambda x: ours(x, axis).sum(), x, engine).shape == shape


def test_a_wrong_axis_is_named():
    with pytest.raises(np.exceptions.AxisError, match="prod: axis"):
        prod(np.ones(3), 1)


@pytest.mark.parametrize("scale", [1e-200, 1e200, 1e-160])
def test_a_partial_product_that_leaves_the_range(engine, mode, scale):
    x = np.array([scale, scale, 3.0, 1 / scale, 1 / scale])
    np.testing.assert_allclose(to_numpy(prod(engine.array(x))), 3, rtol=1e-15)
    np.testing.assert_allclose(to_numpy(cumprod(engine.array(x)))[3:], [3 * scale, 3], rtol=1e-15)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jacobian(prod, x, engine, "reverse"), 3 / x, rtol=1e-15)
        assert not np.isfinite(jacobian(lambda x: cumprod(x)[-1], x, engine, mode)[2])
