"""The POT example, against the same linear program in SciPy."""

import numpy as np
import pytest
import scipy.optimize

import interop
from engines import COMPILING, assert_close, derivative, each, grad

ot = pytest.importorskip("ot")
from transport import transport_cost  # noqa: E402

RNG = np.random.default_rng(0)
ARGS = RNG.uniform(1, 2, 4), RNG.uniform(1, 2, 5), RNG.uniform(size=(4, 5))


def cost(args):
    return transport_cost(*args)


def by_linprog(a, b, costs):
    """The cost and its gradient, from HiGHS's plan and multipliers."""
    n, m = costs.shape
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    result = scipy.optimize.linprog(costs.ravel(), A_eq=sums, b_eq=np.r_[a / a.sum(), b / b.sum()])
    slopes = [
        (np.eye(len(w)) / w.sum() - w / w.sum() ** 2) @ multipliers
        for w, multipliers in zip((a, b), np.split(result.eqlin.marginals, [n]))
    ]
    return result.fun, (*slopes, result.x.reshape(n, m))


@pytest.fixture
def solves(spy):
    return spy(ot, "emd")


@each()
def test_the_value_and_gradient_are_one_solve(engine, solves):
    value, pullback = engine.vjp(cost, engine.array(ARGS))
    assert_close((value, pullback(engine.array(1.0))), by_linprog(*ARGS))
    assert len(solves) == 1


@each()
def test_forward_mode_is_one_solve(engine, solves):
    expected = sum(gradient.sum() for gradient in by_linprog(*ARGS)[1])
    assert_close(derivative(engine, cost)(engine.array(ARGS)), expected)
    assert len(solves) == 1


@each(COMPILING)
def test_a_compiled_gradient_is_one_solve(engine, solves):
    assert_close(engine.compiled_grad(cost)(engine.array(ARGS)), by_linprog(*ARGS)[1])
    assert len(solves) == 1


@each()
def test_an_empty_bin_gets_the_slope_of_filling_it(engine):
    a, b, costs = ARGS[0] * [1, 1, 0, 1], ARGS[1] * [0, 1, 1, 1, 1], ARGS[2]
    filled = [(a + 1e-4 * (a == 0), b), (a, b + 1e-4 * (b == 0))]
    slopes = [(by_linprog(*ab, costs)[0] - by_linprog(a, b, costs)[0]) / 1e-4 for ab in filled]
    da, db, _ = grad(engine, cost)(engine.array((a, b, costs)))
    assert_close([da[2], db[0]], slopes, rtol=1e-4)


@each()
def test_counts_serve_as_weights(engine):
    a, b = np.array([1, 2, 3, 5]), np.array([1, 1, 2, 2, 1])
    gradient = grad(engine, lambda costs: transport_cost(a, b, costs))(engine.array(ARGS[2]))
    assert_close(gradient, by_linprog(a, b, ARGS[2])[1][2])


@each()
def test_second_order_is_refused(engine):
    first = grad(engine, lambda costs: transport_cost(*ARGS[:2], costs))
    with pytest.raises(interop.UnsupportedError):
        grad(engine, first)(engine.array(ARGS[2]))


@each()
@pytest.mark.parametrize(
    "args",
    [
        (0 * ARGS[0], *ARGS[1:]),
        (ARGS[0] * [1, 1, -1, 1], *ARGS[1:]),
        (*ARGS[:2], ARGS[2] * [1, np.nan, 1, 1, 1]),
    ],
    ids=["no mass", "negative mass", "nan"],
)
def test_bad_input_is_refused(engine, args):
    with pytest.raises(ValueError, match="transport_cost: "):
        cost(engine.array(args))


@each()
def test_transposed_costs_are_refused(engine):
    with pytest.raises(interop.RuleError, match=r"'costs' .* has n = 5, but 'a' has n = 4"):
        cost(engine.array((*ARGS[:2], ARGS[2].T)))
