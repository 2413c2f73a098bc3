"""The diffcp example, on a program whose solution has a closed form."""

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, derivative, each, grad

diffcp = pytest.importorskip("diffcp")
scs = pytest.importorskip("scs")
from cone_program import portfolio, solve  # noqa: E402

A, B, CONES = portfolio(4, risk=0.65)
COSTS = np.array([-1, -0.8, -0.55, 1])
INFEASIBLE = portfolio(4, risk=0.1)[1]


def ours(args):
    return solve(A, *args, cones=CONES)[0][:3] ** 3


def closed_form(args):
    """The last asset is at its bound, and the others go from equal shares against their costs."""
    b, c = args
    xp = interop.namespace(b, c)
    last, centre, risk = -b[4], -b[6:], b[5]
    shares = centre[:3] + (b[0] - last - xp.sum(centre[:3])) / 3
    room = risk**2 - (last - centre[3]) ** 2 - xp.sum((shares - centre[:3]) ** 2)
    direction = c[:3] - xp.mean(c[:3])
    return (shares - direction * (room / xp.sum(direction**2)) ** 0.5) ** 3


@pytest.fixture
def solves(spy):
    return spy(scs, "solve")


@each()
@pytest.mark.parametrize("mode", [grad, derivative])
def test_either_mode_solves_once(engine, mode, solves):
    args = engine.array((B, COSTS))
    assert_close(mode(engine, ours)(args), mode(engine, closed_form)(args), rtol=1e-7)
    assert len(solves) == 1


def assert_one_solve_per_step(engine, gradient, solves):
    for step in range(3):
        args = engine.array((B, COSTS + 0.02 * step * np.arange(4)))
        assert_close(gradient(args), grad(engine, closed_form)(args), rtol=1e-7)
        assert len(solves) == step + 1


@each(COMPILING)
def test_a_compiled_step_solves_once(engine, solves):
    assert_one_solve_per_step(engine, engine.compiled_grad(ours), solves)


@pytest.mark.slow
@each(set(COMPILING) & {"torch"})
def test_a_step_under_inductor_solves_once(engine, solves):
    # With no arithmetic in the graph, inductor needs no C++ compiler.
    compiled = engine.torch.compile(lambda b, c: solve(A, b, c, cones=CONES), fullgraph=True)
    gradient = grad(engine, lambda args: compiled(*args)[0][:3] ** 3)
    assert_one_solve_per_step(engine, gradient, solves)


@each(COMPILING)
def test_a_jacobian_reuses_the_one_solve(engine, solves):
    jacobian = (engine.torch.func if engine.name == "torch" else engine.jax).jacrev
    args = engine.array((B, COSTS))
    assert_close(jacobian(ours)(args), jacobian(closed_form)(args), rtol=1e-7)
    assert len(solves) == 1


@each()
def test_an_infeasible_program_raises_the_solvers_error(engine):
    with pytest.raises(diffcp.SolverError, match="Solver scs returned status infeasible"):
        grad(engine, ours)(engine.array((INFEASIBLE, COSTS)))


@each(COMPILING)
def test_compiled_code_gives_the_solvers_message_and_goes_on(engine):
    gradient = engine.compiled_grad(ours)
    with pytest.raises(Exception, match="Solver scs returned status infeasible"):
        np.asarray(gradient(engine.array((INFEASIBLE, COSTS)))[0])
    args = engine.array((B, COSTS))
    assert_close(gradient(args), grad(engine, closed_form)(args), rtol=1e-7)


@each()
def test_a_program_too_large_for_a_dense_derivative(engine):
    (matrix, b, cones), rng = portfolio(300, risk=0.075), np.random.default_rng(0)
    costs, weights = engine.array((rng.normal(size=300), rng.normal(size=300)))
    held = np.flatnonzero(np.asarray(solve(matrix, b, costs, cones=cones)[0]) > 1e-8)

    def on_the_held_assets(costs):
        direction = costs[held] - costs[held].sum() / len(held)
        room = 0.075**2 - 1 / len(held)
        return -weights[held] * direction * (room / (direction**2).sum()) ** 0.5

    gradient = grad(engine, lambda c: weights * solve(matrix, b, c, cones=cones)[0])(costs)
    # diffcp fixes where LSMR stops, at the five or six digits that the docs state.
    assert_close(gradient, grad(engine, on_the_held_assets)(costs), rtol=1e-5)


@each()
@pytest.mark.parametrize("mode", [grad, derivative])
def test_a_repeated_constraint_changes_nothing(engine, mode):
    rows, costs = [0, *range(len(B))], engine.array(COSTS)
    twice = mode(engine, lambda c: solve(A[rows], B[rows], c, cones=CONES | {"z": 2})[0] * c)
    once = mode(engine, lambda c: solve(A, B, c, cones=CONES)[0] * c)
    assert_close(twice(costs), once(costs), rtol=1e-7)


@each()
def test_a_tiny_loss_keeps_its_gradient(engine):
    args = engine.array((B, COSTS))
    tiny = [grad(engine, lambda args, f=f: 1e-12 * f(args))(args) for f in (ours, closed_form)]
    assert_close(*tiny, rtol=1e-7)


@each()
@pytest.mark.parametrize("layout", ["csc", "csr", "coo"])
def test_the_matrix_may_have_any_layout_and_is_left_alone(engine, layout):
    matrix = A.tolil()
    matrix[5, 0] = 7
    matrix = matrix.asformat(layout)
    matrix.data[matrix.data == 7] = 0  # A stored zero, which diffcp would remove.
    args = engine.array((B, COSTS))
    gradient = grad(engine, lambda args: solve(matrix, *args, cones=CONES)[0][:3] ** 3)(args)
    assert_close(gradient, grad(engine, closed_form)(args), rtol=1e-7)
    assert matrix.nnz == A.nnz + 1


@each()
@pytest.mark.parametrize("mode", [grad, derivative])
def test_differentiating_the_matrix_is_refused(engine, mode):
    with pytest.raises(interop.RuleError, match="'A' of solve is static"):
        mode(engine, lambda dense: solve(dense, B, COSTS, cones=CONES)[0])(
            engine.array(A.toarray())
        )


@each()
def test_second_order_is_refused(engine):
    first = grad(engine, lambda c: ours((B, c)))
    with pytest.raises(interop.UnsupportedError, match="only host rules"):
        grad(engine, first)(engine.array(COSTS))
