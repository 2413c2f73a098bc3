"""Each unknown and each equation is judged on its own scale, and rounding noise is no failure."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import interop
from engines import COMPILING, NAMES, each, to_numpy
from interop.rules.implicit import ConvergenceError, fixed_point, linear_solve, root

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
DECADES = {np.float32: 7, np.float64: 30}
ACCURACY = {np.float32: 1e-4, np.float64: 1e-10}
each_dtype = pytest.mark.parametrize("dtype", DECADES)


class Problem:
    """`z - W g(z) = u` for `z` near 1, with the unknowns and the equations in random units."""

    def __init__(self, solver, seed, dtype):
        rng, size = np.random.default_rng(seed), (2, 5, 12, 70)[seed % 4]
        self.solver, self.dtype = solver, dtype
        self.columns, self.rows = 10 ** rng.uniform(-DECADES[dtype], DECADES[dtype], (2, size))
        if solver is fixed_point:
            self.rows = self.columns
        self.z = z = rng.uniform(0.5, 2, size) * rng.choice([-1, 1], size)
        w = rng.normal(size=(size, size)) * (rng.random((size, size)) < (0, 0.3, 1)[seed % 3])
        self.w = w = 0.6 * w / max(np.linalg.norm(w, 2), 1)
        g, slope = (z, 1) if solver is linear_solve else (np.tanh(z), np.cosh(z) ** -2)
        self.u, self.jacobian = z - w @ g, np.eye(size) - w * slope

    def solve(self, convert, u):
        """`z`, by way of the problem in its units."""
        columns, rows, w = (convert(self.dtype(a)) for a in (self.columns, self.rows, self.w))

        def coupling(x):
            z = x / columns
            return w @ (z if self.solver is linear_solve else interop.namespace(z).tanh(z))

        def left(x):
            return rows * (x / columns - coupling(x))

        if self.solver is linear_solve:
            return linear_solve(lambda x, _: left(x), rows * u, None) / columns
        if self.solver is root:
            return root(lambda x, p: left(x) - p, columns, rows * u) / columns
        return fixed_point(lambda x, p: rows * coupling(x) + p, 0 * columns, rows * u) / columns

    def check(self, found, expected):
        np.testing.assert_allclose(to_numpy(found), expected, rtol=0, atol=ACCURACY[self.dtype])


each_solver = pytest.mark.parametrize("solver", [linear_solve, fixed_point, root])


@each_solver
@each_dtype
def test_values_in_any_units(solver, dtype):
    for seed in range(12):
        problem = Problem(solver, seed, dtype)
        problem.check(problem.solve(np.asarray, dtype(problem.u)), problem.z)


@each(ENGINES)
@each_solver
@each_dtype
@pytest.mark.slow
def test_derivatives_in_any_units(engine, solver, dtype):
    for seed in {"autograd": (12, 13, 14), "torch": (17,), "jax": (13,)}[engine.name]:
        problem = Problem(solver, seed, dtype)

        def derivatives(u, problem=problem):
            z, pullback = engine.vjp(lambda u: problem.solve(engine.array, u), u)
            return z, pullback(u), engine.jvp(lambda u: problem.solve(engine.array, u), u, u)[1]

        run = engine.compile(derivatives) if engine.name == "jax" else derivatives
        z, cotangent, tangent = run(engine.array(dtype(problem.u)))
        problem.check(z, problem.z)
        problem.check(cotangent, np.linalg.solve(problem.jacobian.T, problem.u))
        problem.check(tangent, np.linalg.solve(problem.jacobian, problem.u))


NO_SOLUTION = {
    "a parabola": (root, lambda y, xp: y * y + 1),
    "a corner": (root, lambda y, xp: abs(y) + 0.3),
    "a wave": (root, lambda y, xp: xp.cos(y) + 2),
    "a jump": (root, lambda y, xp: y + xp.sign(y) + 0.1),
    "a cycle": (fixed_point, lambda y, xp: 2 / y),
    "a linear cycle": (fixed_point, lambda y, xp: 3 - y),
    "a cycle over a jump": (fixed_point, lambda y, xp: y / 2 - xp.sign(y)),
    "chaos": (fixed_point, lambda y, xp: 4 * xp.cos(y)),
    "a cycle over ripples": (fixed_point, lambda y, xp: 4 * xp.sin(y) - y / 2 + 0.2),
    "a drift": (fixed_point, lambda y, xp: y + 1e-3),
}


def beside_a_large_element(solver, g, units):
    def fn(x, units):
        xp, y = interop.namespace(x), x / units
        return units * xp.stack([y[0] / 2 - 1, g(y[1], xp)])

    return solver(fn, 0.7 * units, units, max_steps=100 if solver is fixed_point else 20)


@pytest.mark.parametrize(("solver", "g"), NO_SOLUTION.values(), ids=NO_SOLUTION)
@each_dtype
def test_a_large_element_hides_no_failure(solver, g, dtype):
    for decades in np.random.default_rng(0).uniform(0, DECADES[dtype], (2, 2)):
        with pytest.raises(ConvergenceError, match="did not converge"):
            beside_a_large_element(solver, g, dtype(10 ** (decades * [1, -1])))


@each_dtype
def test_ripples_are_not_noise(dtype):
    def rippled(x, units):
        y = x / units
        return units * np.stack([y[0] - 2, y[1] + 2 * np.sin(y[1]) - 20])

    for units in dtype([[1e12, 1], [1, 1e-12]]):
        with pytest.raises(ConvergenceError, match="did not converge"):
            root(rippled, dtype([2, 23]) * units, units, max_steps=3)


@each(ENGINES)
@pytest.mark.parametrize("name", ["a parabola", "a cycle"])
def test_nor_on_an_engine(engine, name):
    with pytest.raises(ConvergenceError, match="did not converge"):
        beside_a_large_element(*NO_SOLUTION[name], engine.array(np.float32([2e9, 1])))


@each(COMPILING)
@pytest.mark.slow
@pytest.mark.parametrize("name", ["a parabola", "a cycle"])
def test_nor_in_a_batch(engine, name):
    mapped = engine.vmap(lambda units: beside_a_large_element(*NO_SOLUTION[name], units))
    assert np.isnan(to_numpy(mapped(engine.array(np.float32([[2e9, 1], [1, 1e-9]]))))).all()


@each_dtype
@pytest.mark.parametrize("seed", range(6))
def test_a_small_singular_block(dtype, seed):
    rng = np.random.default_rng(seed)
    block = rng.normal(size=(3, 2)) @ rng.normal(size=(2, 3))
    a = scipy.linalg.block_diag(block, np.eye(9) + rng.normal(size=(9, 9)) / 6)
    b = rng.normal(size=12) * np.repeat([10.0 ** (-3 * seed), 1], [3, 9])
    with pytest.raises(ConvergenceError, match="did not converge"):
        linear_solve(lambda x, a: a @ x, dtype(b), dtype(a))


@pytest.mark.parametrize(
    ("residual", "start"),
    [(lambda x, _: np.exp(x), 0.7), (lambda x, _: (x - 1e4) ** 2 + 1, 1.1e4)],
    ids=["underflow", "a narrow valley"],
)
def test_a_short_step_is_no_root(residual, start):
    with pytest.raises(ConvergenceError, match="did not converge"):
        root(residual, np.float32(start), None)


@pytest.mark.slow
@each(ENGINES)
def test_roots_of_many_sizes_in_float32(engine):
    p = np.float32([0, *10 ** np.random.default_rng(0).uniform(-6, 6, 50)])
    found = engine.adapter.register(root)(lambda x, p: x * x - p, np.ones_like(p), p)
    np.testing.assert_allclose(to_numpy(found), np.sqrt(p), rtol=1e-5)


@each(ENGINES)
def test_a_small_scalar_root_from_zero_in_float32(engine):
    start, k = engine.array((np.float32(0), np.float32(1e-8)))
    found = root(lambda h, k: 1.0 * h * h + k * h - k * 1e-7, start, k)
    np.testing.assert_allclose(to_numpy(found), 1e-8 * (41**0.5 - 1) / 2, rtol=1e-5)


@pytest.mark.parametrize("step", [lambda x, p: (x + p) / 2, lambda x, p: np.sqrt(x) * np.sqrt(p)])
def test_a_limit_far_below_the_start_is_not_zero(step):
    p = np.array([1.0, 1e-60, 0.0])
    np.testing.assert_allclose(fixed_point(step, np.ones(3), p), p, rtol=1e-12, atol=1e-300)


def test_a_supplied_solver_that_neglects_a_small_element():
    def careless(fn, start):
        return np.array([1e6, 3e-6])

    def by_norm(operator, b):
        return np.where(abs(b) > 1e-9 * abs(b).max(), b / 2, 0)

    x = np.array([1e6, 1e-6])
    found = [
        root(lambda x, p: x * x - p, x, x * x, solver=careless),
        fixed_point(lambda x, p: (x + p / x) / 2, x, x * x, solver=careless),
        linear_solve(lambda x, _: 2 * x, 2 * x, None, solver=by_norm),
    ]
    np.testing.assert_allclose(found, [x] * 3, rtol=1e-10)


@each_dtype
@pytest.mark.parametrize("by_fft", [False, True])
def test_a_solution_that_decays_to_nothing(dtype, by_fft):
    b = dtype(np.exp(-900 * np.linspace(-1, 1, 600) ** 2))
    column = np.zeros(600, dtype)
    column[[0, 1, -1]] = 3, -1, -1

    def matvec(x, _):
        if by_fft:
            return np.fft.irfft(np.fft.rfft(column) * np.fft.rfft(x))
        return 3 * x - np.roll(x, 1) - np.roll(x, -1)

    expected = np.linalg.solve(scipy.linalg.circulant(np.float64(column)), b)
    noise = ACCURACY[dtype] if by_fft else 1e3 * np.finfo(dtype).smallest_normal
    found = linear_solve(matvec, b, None)
    np.testing.assert_allclose(found, expected, rtol=10 * ACCURACY[dtype], atol=noise)


@each_dtype
@pytest.mark.parametrize(
    "solve",
    [
        lambda p: root(lambda x, p: np.exp(x) - 1 - p, 0 * p, p),
        lambda p: fixed_point(lambda x, p: x - 1.8 * (np.exp(x) - 1 - p), 0 * p, p),
        lambda p: fixed_point(lambda x, p: x - (np.exp(x) - 1 - p) / np.exp(x), 0 * p, p),
    ],
)
def test_elements_below_the_noise_of_a_constant_inside(solve, dtype):
    rng = np.random.default_rng(0)
    p = dtype(rng.uniform(-0.5, 0.5, 2000) * 10 ** rng.uniform(-9, -1, 2000))
    np.testing.assert_allclose(solve(p), np.log1p(p), rtol=0, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "activation", [np.tanh, lambda v: v * (1 + scipy.special.erf(v / 2**0.5)) / 2]
)
def test_an_equilibrium_layer_in_float32(activation):
    rng = np.random.default_rng(0)
    params = 0.8 * np.linalg.qr(rng.normal(size=(64, 64))).Q, rng.normal(size=(64, 64))

    def layer(x, params):
        return activation(x @ params[0] + params[1])

    expected = np.zeros((64, 64))
    for _ in range(300):
        expected = layer(expected, params)
    found = fixed_point(layer, np.zeros((64, 64), np.float32), tuple(map(np.float32, params)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5)


@each(["autograd"])
def test_a_root_that_decays_until_it_underflows(engine):
    def residual(x, p):
        return 2.5 * x - engine.np.roll(x, 1) - engine.np.roll(x, -1) + x**3 - p

    p = np.float32(np.exp(-900 * np.linspace(-1, 1, 2000) ** 2))
    x = np.float64(engine.adapter.register(root)(residual, 0 * p, p))
    assert (abs(residual(x, p)) <= 1e-5 * x + 1e-36).all()


ORIGINS = [(np.float64, 2459000.0, 0.01), (np.float64, 1.7e9, 5.0), (np.float32, 300.0, 0.03)]


def _roots(engine, residual, starts, params):
    solve = engine.vmap(lambda both: root(residual, both[0], both[1]))
    return np.float64(to_numpy(engine.compile(solve)(np.stack([starts, params], axis=1))))


@each(["jax"])
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "origin", "width"), ORIGINS)
def test_a_narrow_function_far_from_zero(engine, dtype, origin, width):
    """As of a date. A step that is short beside the unknown may span all of the function."""
    p = dtype(origin + width * np.random.default_rng(0).uniform(-2, 2, 1000))
    starts = np.full_like(p, origin)
    found = _roots(engine, lambda t, p: engine.np.tanh((t - p) / width), starts, p)
    np.testing.assert_allclose(found, p, rtol=np.finfo(dtype).eps ** 0.875)
    found = _roots(engine, lambda t, p: engine.np.sin((t - p) / width) - 1.5, starts, p)
    assert np.isnan(found).all()


@each(["jax"])
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "origin"), [(np.float32, 5000.0), (np.float64, 1e8)])
def test_keplers_equation_after_many_orbits(engine, dtype, origin):
    mean = dtype(origin + np.random.default_rng(0).uniform(0, 6.3, 500))
    found = _roots(engine, lambda e, mean: e - 0.9 * engine.np.sin(e) - mean, mean, mean)
    np.testing.assert_allclose(
        found - 0.9 * np.sin(found), mean, rtol=2 * np.finfo(dtype).eps ** 0.875
    )


@pytest.mark.parametrize("width", [0.01, 1.0, 10.0])
def test_a_date_on_plain_numpy(width):
    date = 2459000.0 + width / 2
    found = root(lambda t, p: np.tanh((t - p) / width), 2459000.0, date)
    np.testing.assert_allclose(found, date, rtol=1e-13)


@pytest.mark.parametrize("power", [3, 4, 5])
def test_a_multiple_root_on_plain_numpy(power):
    np.testing.assert_allclose(root(lambda x, p: (x - p) ** power, 3.0, 1.0), 1, rtol=1e-5)
