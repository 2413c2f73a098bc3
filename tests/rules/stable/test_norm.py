"""norm against NumPy's values, and its derivatives against closed forms."""

import numpy as np
import pytest

import interop_conformance
from engines import derivative, to_numpy
from interop.rules.stable import norm
from rules.special.derivatives import jacobian

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
INF = np.inf
VECTOR_ORDERS = [None, 0, 1, 2, 3, 1.5, 0.5, -1, INF, -INF]
MATRIX_ORDERS = ["fro", "nuc", 1, -1, 2, -2.0, INF, -INF]
X = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    ("ord", "axis"),
    [(None, None), *((p, 1) for p in VECTOR_ORDERS), *((p, (2, 0)) for p in MATRIX_ORDERS)],
)
def test_values_follow_numpy(engine, ord, axis):
    for x, keepdims in (X, False), ((X + 1j * X[::-1]).astype(np.complex64), True):
        computed = to_numpy(norm(engine.array(x), ord, axis, keepdims))
        expected = np.linalg.norm(x, ord, axis, keepdims)
        np.testing.assert_allclose(computed, expected, rtol=50 * np.finfo(x.dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("ord", "shape"), [*((p, (3,)) for p in VECTOR_ORDERS), *((p, (2, 2)) for p in MATRIX_ORDERS)]
)
def test_gradient_at_zero_is_zero(engine, mode, ord, shape):
    assert norm(np.zeros(shape), ord) == 0
    computed = jacobian(lambda x: norm(x, ord), np.zeros(shape), engine, mode)
    np.testing.assert_array_equal(computed, 0)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e170, 4e307])
@pytest.mark.parametrize("p", [2, 3, -1.5])
def test_any_scale(engine, mode, p, scale):
    x = np.array([3.0, -4.0, 1.0])
    size = np.linalg.norm(x, p)
    np.testing.assert_allclose(norm(x * (scale / 2), p), size * (scale / 2), rtol=1e-15)
    computed = jacobian(lambda x: norm(x, p), x * scale, engine, mode)
    np.testing.assert_allclose(computed, np.sign(x) * (abs(x) / size) ** (p - 1), rtol=1e-14)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_hessian(engine, mode, scale):
    unit = np.array([0.6, 0.0, -0.8])
    computed = jacobian(norm, unit * scale, engine, mode, order=2)
    np.testing.assert_allclose(computed * scale, np.eye(3) - np.outer(unit, unit), atol=1e-15)


@pytest.mark.parametrize(
    ("x", "ord", "expected"),
    [
        ([INF, 1, 0], None, [1, 0, 0]),
        ([INF, 1, -INF], None, [0.5**0.5, 0, -(0.5**0.5)]),
        ([2, 1, -2], INF, [0.5, 0, -0.5]),
        ([2, 0, -2], 1, [1, 0, -1]),
        ([4, 0, 0], 0.5, [1, 0, 0]),
        ([4, 0, 0], 1.5, [1, 0, 0]),
        ([4, 0, 1], -1, [0, 0, 0]),
        ([4, INF, INF], -1, [1, 0, 0]),
    ],
)
def test_kinks_and_infinities(engine, mode, x, ord, expected):
    computed = jacobian(lambda x: norm(x, ord), np.array(x, float), engine, mode)
    np.testing.assert_allclose(computed, expected, rtol=1e-15)


def test_pairwise_distances_have_a_hessian(engine, mode):
    def total(points):
        return norm(points[:, None] - points[None], axis=-1).sum()

    computed = jacobian(total, [[0.0, 0.0], [3.0, 4.0]], engine, mode, order=2)
    block = 2 * (np.eye(2) - np.outer([0.6, 0.8], [0.6, 0.8])) / 5
    np.testing.assert_allclose(computed.reshape(4, 4), np.kron([[1, -1], [-1, 1]], block))


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("ord", [None, 1])
def test_no_number_stands_for_the_curvature_at_zero(engine, mode, outer, ord):
    def slope(x):
        def loss(x):
            return norm(x, ord) ** 2

        return engine.grad(loss)(x).sum() if mode == "reverse" else derivative(engine, loss)(x)

    assert np.isnan(jacobian(slope, np.zeros(2), engine, outer)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("ord", "axis"), [(0.5, 0), (-2, 1), (INF, 0), ("nuc", None), (2, None)])
def test_other_orders_match_differences(ord, axis):
    x = X[0, :2, :3] + 1j * X[1, :2, :3]
    interop_conformance.assert_conforms(
        norm, x, ord, axis, engines=["torch", "autograd"], checks=["vjp", "jvp", "second"]
    )


def test_a_float_order_compiles():
    import jax

    gradient = jax.jit(jax.grad(lambda x: norm(x, INF) + norm(x, ord=2.0)))(np.array([3.0, -4.0]))
    np.testing.assert_allclose(gradient, [0.6, -1.8])


def test_plain_input():
    assert norm([3, 4]) == 5
    assert norm(-2.0) == 2
    assert norm(np.empty(0)) == 0


@pytest.mark.parametrize(
    ("x", "ord", "message"),
    [(X, 2, "1 or 2 axes"), (X[0], 3, "for a matrix"), ([1], "fro", "vector")],
)
def test_a_wrong_order_is_explained(x, ord, message):
    with pytest.raises(ValueError, match=message):
        norm(x, ord)


def test_an_order_below_one_sees_its_smallest_entries(engine):
    computed = jacobian(lambda x: norm(x, 0.5), np.array([1e-200, 0, -1e200]), engine)
    np.testing.assert_allclose(computed, [1e200, 0, -1], rtol=1e-13)
