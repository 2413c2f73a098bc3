"""The polynomial bases, against NumPy's differentiated series."""

import itertools

import numpy as np
import pytest
from numpy.polynomial import chebyshev, legendre

import interop
from engines import COMPILING, MODES, NAMES, assert_close, derivative, each, grad, to_numpy
from interop.rules.polynomial import chebvander, legvander

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
X = np.array([-1.0, -0.6, 0.0, 0.35, 1.0])
SERIES = {
    legvander: (legendre.legval, legendre.legder),
    chebvander: (chebyshev.chebval, chebyshev.chebder),
}
each_family = pytest.mark.parametrize("vander", SERIES, ids=lambda f: f.__name__)


def expected(vander, x, deg, order):
    value, differentiate = SERIES[vander]
    return np.moveaxis(value(x, differentiate(np.eye(deg + 1), order)), 0, -1)


@pytest.mark.parametrize(
    "x", [0.5, 2, [0.1, 1], np.arange(3), X[::-2], X * 1j, np.zeros((0, 2)), np.float32(X)[None]]
)
@pytest.mark.parametrize("deg", [0, 1, np.int64(5)])
def test_values_are_numpys(x, deg):
    for ours, theirs in ((legvander, legendre.legvander), (chebvander, chebyshev.chebvander)):
        want = theirs(x, deg)
        tolerance = 8 * np.finfo(want.dtype).eps
        np.testing.assert_allclose(ours(x, deg), want, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("deg", [-1, 2.0, None])
def test_a_degree_must_be_a_count(deg):
    with pytest.raises(interop.RuleError, match="'deg'"):
        legvander(X, deg)


@each(ENGINES)
@pytest.mark.parametrize(
    ("vander", "deg"), [(legvander, 0), (chebvander, 1), (legvander, 5), (chebvander, 5)]
)
def test_every_nesting_to_third_order(engine, vander, deg):
    weights = np.cos(np.arange(deg + 1.0))
    for order in (1, 2, 3):
        for modes in itertools.product(MODES.values(), repeat=order):
            f = lambda x: vander(x, deg) @ engine.array(weights)  # noqa: E731
            for mode in modes:
                f = mode(engine, f)
            assert_close(f(engine.array(X)), expected(vander, X, deg, order) @ weights)


@each(ENGINES)
def test_slopes_at_the_end_points(engine):
    n, ends = np.arange(65), engine.array(np.array([1.0, -1.0]))
    for vander, slopes in ((legvander, n * (n + 1) / 2), (chebvander, n * n)):
        found = derivative(engine, lambda x, vander=vander: vander(x, 64))(ends)
        assert_close(found, np.stack([slopes, slopes * (-1) ** (n + 1)]), rtol=1e-13)


@each(["torch"])
@each_family
def test_linearized(engine, vander):
    _, linear = engine.torch.func.linearize(lambda x: vander(x, 3), engine.array(X))
    for _ in range(2):
        assert_close(linear(engine.array(X)), X[:, None] * expected(vander, X, 3, 1))


@each(COMPILING)
@pytest.mark.slow
@each_family
def test_compiled_and_mapped(engine, vander):
    def f(x):
        return vander(x, 4) ** 2

    want = np.sum(2 * expected(vander, X, 4, 0) * expected(vander, X, 4, 1), axis=-1)
    assert_close(engine.compiled_grad(f)(engine.array(X)), want)
    assert_close(engine.vmap(grad(engine, f))(engine.array(X)), want)


@each(ENGINES)
@each_family
def test_a_force_field_trained_on_forces(engine, vander):
    """A pair energy on a line, with forces fitted by gradient descent: reverse over reverse.

    The forces are linear in the weights, so least squares gives the gradient on every engine.
    """
    rng, deg = np.random.default_rng(0), 4
    positions = np.array([0.0, 0.3, 0.45, 0.7, 1.0])  # The outer pair is at an end point.
    first, second = np.triu_indices(5, 1)
    pairs = np.eye(5)[second] - np.eye(5)[first]
    design = -2 * pairs.T @ expected(vander, 2 * pairs @ positions - 1, deg, 1)
    target = design @ rng.normal(size=deg + 1)

    def loss(weights):
        def energy(positions):
            return vander(2 * (engine.array(pairs) @ positions) - 1, deg) @ weights

        forces = -grad(engine, energy)(engine.array(positions))
        return (forces - engine.array(target)) ** 2

    weights, rate = np.zeros(deg + 1), 0.5 / np.linalg.norm(design, 2) ** 2
    for _ in range(4):
        gradient = to_numpy(grad(engine, loss)(engine.array(weights)))
        assert_close(gradient, 2 * design.T @ (design @ weights - target))
        weights = weights - rate * gradient
    assert np.linalg.norm(design @ weights - target) < 0.7 * np.linalg.norm(target)


@each(ENGINES)
@pytest.mark.parametrize(("shape", "deg"), [((70, 100), 20), ((3,), 130), ((0,), 2)])
def test_many_points_a_high_degree_and_no_point(engine, shape, deg):
    rng = np.random.default_rng(0)
    x, dy = rng.uniform(-1, 1, shape), rng.normal(size=(*shape, deg + 1))
    found = engine.vjp(lambda x: legvander(x, deg), engine.array(x))[1](engine.array(dy))
    assert_close(found, np.sum(dy * expected(legvander, x, deg, 1), axis=-1))


@each([name for name in NAMES if name != "jax"])
@each_family
@pytest.mark.parametrize("deg", [2, 9, 32, 128])
def test_each_slope_inside_and_outside_the_interval(engine, vander, deg):
    x = np.array([-1.0, 1e-3, 0.77, 1.0, -1.3, 5.0, 0.2j, 1 + 1j])
    points = engine.array(np.repeat(x[:, None], deg + 1, axis=1))
    dy = engine.array(np.broadcast_to(np.eye(deg + 1, dtype=complex), (len(x), deg + 1, deg + 1)))
    found = to_numpy(engine.vjp(lambda x: vander(x, deg), points)[1](dy))
    np.testing.assert_allclose(found.conj(), expected(vander, x, deg, 1), rtol=1e-10)


@each([name for name in NAMES if name == "jax"])
@pytest.mark.slow
@each_family
@pytest.mark.parametrize("sharding", ["Auto", "Explicit"])
def test_a_large_compiled_basis(engine, vander, sharding):
    jax, x = engine.jax, np.linspace(-1, 1, 2**15)
    both = jax.jit(lambda x: jax.jvp(lambda x: vander(x, 17), (x,), (0 * x + 1,)))
    with jax.set_mesh(jax.make_mesh((4,), ("i",), (getattr(jax.sharding.AxisType, sharding),))):
        found = both(jax.device_put(x, jax.P("i")))
    assert_close(found, [expected(vander, x, 17, order) for order in (0, 1)])
