"""Plain formulas give way to the careful ones: eager, mapped, and compiled on large input."""

import numpy as np
import pytest
import scipy.special

from engines import COMPILING, load, to_numpy
from interop.rules import stable
from rules.special.derivatives import elementwise, jacobian

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SIZE = 5000  # Enough for compiled code to branch.
WEIGHTS = np.cos(np.arange(SIZE))


def starting_with(*entries, rest=1.0):
    x = rest * np.random.default_rng(0).uniform(0.99, 1.01, SIZE)
    x[: len(entries)] = entries
    return x


def unit(x):
    scaled = x / abs(x).max() if x.any() else x
    return scaled / (np.linalg.norm(scaled) or 1)


def others(x):
    before, after = (np.cumprod(np.r_[1, v[:-1]]) for v in (x, x[::-1]))
    return before * after[::-1]


def of_running_products(x):
    totals = np.ones(SIZE)
    for i in reversed(range(SIZE - 1)):
        totals[i] += x[i + 1] * totals[i + 1]
    return totals * np.cumprod(np.r_[1, x[:-1]])


# The first input of each takes the shortcut, and the others must not.
CASES = {
    "norm": (stable.norm, unit, [starting_with(rest=r) for r in (1, 0, 1e-160, 1e200)]),
    "prod": (
        stable.prod,
        others,
        [starting_with(*start) for start in [(-2,), (0,), (0, 0), (1e-200, 1e-200)]],
    ),
    "cumprod": (
        lambda x: stable.cumprod(x).sum(),
        of_running_products,
        [starting_with(*start) for start in [(-2,), (2, 0), (1e-200, 1e-200)]],
    ),
    "logsumexp": (
        stable.logsumexp,
        scipy.special.softmax,
        [starting_with(), starting_with(0, rest=-50)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_large_input(engine, mode, name):
    function, gradient, inputs = CASES[name]

    def derivative(x):
        if mode == "reverse":
            return engine.grad(function)(x)
        return engine.jvp(function, x, engine.array(WEIGHTS))[1]

    expected = [gradient(x) if mode == "reverse" else gradient(x) @ WEIGHTS for x in inputs]
    computed = [to_numpy(y) for y in map(engine.staged(derivative), map(engine.array, inputs))]
    np.testing.assert_allclose(computed, expected, rtol=1e-9, atol=1e-300)
    if engine.name in COMPILING:
        computed = engine.staged(engine.vmap(derivative))(engine.array(np.stack(inputs)))
        np.testing.assert_allclose(to_numpy(computed), expected, rtol=1e-9, atol=1e-300)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 3])
def test_compiled_branches_have_second_derivatives_and_exact_values(start):
    import jax

    x, direction = starting_with(start, rest=-50), starting_with(1, 1, rest=0)

    def loss(x):
        return stable.logsumexp(x), stable.norm(x) ** 2 + stable.prod(x / -50)

    @jax.jit
    def derivatives(x):
        value = jax.value_and_grad(lambda x: loss(x)[0])(x)[0]
        return value, jax.jvp(jax.grad(lambda x: loss(x)[1]), (x,), (direction,))[1]

    value, curvature = derivatives(x)
    np.testing.assert_allclose(value, scipy.special.logsumexp(x), rtol=1e-14)
    np.testing.assert_allclose(curvature[:2], 2 + np.prod(x[2:] / -50) / 2500, rtol=1e-12)


def test_a_product_that_passes_through_subnormal_numbers_is_not_divided(mode):
    for engine in load("torch.func"), load("autograd"):
        computed = jacobian(stable.prod, [1e-160, 1e-160, 1e160], engine, mode)
        np.testing.assert_allclose(computed[:2], 1, rtol=1e-15)


def test_the_hessian_of_a_product_does_not_cancel(engine, mode):
    computed = jacobian(stable.prod, [3e-13, 0.7, 1.1], engine, mode, order=2)
    np.testing.assert_array_equal(np.diag(computed), 0)


@pytest.mark.parametrize("low", [-2.0, -40.0])
def test_expm1_on_large_input(engine, low):
    x = np.r_[np.linspace(low, 2, SIZE), 1e-300, 0, 700]
    np.testing.assert_allclose(elementwise(stable.expm1, [x], (), engine), np.expm1(x), rtol=1e-15)
    np.testing.assert_allclose(elementwise(stable.expm1, [x], (0,), engine), np.exp(x), rtol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize("function", [stable.norm, stable.logsumexp])
def test_the_compiler_leaves_the_careful_formula_in_its_branch(function):
    import jax

    compiled = jax.jit(jax.vmap(jax.value_and_grad(function))).lower(np.ones((2, SIZE))).compile()
    branches, entry = compiled.as_text().split("ENTRY")
    assert "while/body" in branches
    assert "while/body" not in entry


@pytest.mark.parametrize("name", ["norm", "cumprod"])
@pytest.mark.parametrize(("size", "scale"), [(1e-15, 1e-303), (1e12, 1e-303), (1e-15, 1e297)])
def test_tangents_at_the_ends_of_the_range(engine, name, size, scale):
    """A plain formula would pass through a number out of range, though its result is not."""
    x, function = np.array([size, 2.0 * size if name == "norm" else 2.0]), getattr(stable, name)
    slopes = np.array([1, 2]) / 5**0.5 if name == "norm" else np.array([3.0, size])
    reverse = engine.grad(lambda x: function(x).sum() * scale)(engine.array(x))
    _, forward = engine.jvp(
        lambda x: function(x).sum(), engine.array(x), engine.array(np.array([scale, 0.0]))
    )
    np.testing.assert_allclose(to_numpy(reverse)[0], scale * slopes[0], rtol=1e-14)
    np.testing.assert_allclose(to_numpy(forward), scale * slopes[0], rtol=1e-14)
