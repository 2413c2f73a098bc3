"""Matrix equations, banded systems and the generalized eigenproblem."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse

import engines
import interop
from engines import assert_close, each_mode, to_numpy
from interop.rules import linalg, sparse
from interop.rules.linalg._samples import hermitian, normal
from rules.linalg.calls import each_eager_engine

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [float, complex])
CARE, DARE = linalg.solve_continuous_are, linalg.solve_discrete_are
EYE = np.eye(2)
ROTATION = np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
BASIS = np.array([[1, 0.3, -0.7], [0.2, 1.1, 0.4], [-0.6, 0.1, 0.9]])


def similar(a):
    return BASIS @ a @ np.linalg.inv(BASIS)


def slope(fn, x, direction):
    """By differences of the fourth order."""
    at = [fn(*(v + h * d for v, d in zip(x, direction))) for h in (1e-4, -1e-4, 2e-4, -2e-4)]
    return (8 * (at[0] - at[1]) - (at[2] - at[3])) / 12e-4


def riccati_arguments(rng, dtype):
    a, b, e, s = (normal(rng, 3, n, dtype=dtype) for n in (3, 2, 3, 2))
    q, r = hermitian(rng, [1, 2, 3], dtype), hermitian(rng, [1, 2], dtype)
    return a, b, q, r, np.eye(3) + e / 4, s / 8


ARGUMENTS = {
    "solve_sylvester": lambda rng, t: [normal(rng, *s, dtype=t) for s in ((3, 3), (2, 2), (3, 2))],
    "solve_continuous_lyapunov": lambda rng, t: list(normal(rng, 2, 3, 3, dtype=t) - np.eye(3)),
    "solve_discrete_lyapunov": lambda rng, t: list(normal(rng, 2, 3, 3, dtype=t) / 4),
    "solve_continuous_are": riccati_arguments,
    "solve_discrete_are": riccati_arguments,
}


@each_eager_engine
@each_dtype
@pytest.mark.parametrize("name", ARGUMENTS)
def test_values_and_derivatives_are_those_of_scipy(engine, name, dtype):
    rng, theirs = np.random.default_rng(0), getattr(scipy.linalg, name)
    x, direction = (tuple(ARGUMENTS[name](rng, dtype)) for _ in range(2))

    def ours(x):
        return getattr(linalg, name)(*x)

    y, dy = engine.jvp(ours, *engine.array((x, direction)))
    assert_close(y, theirs(*x))
    assert_close(dy, slope(theirs, x, direction), rtol=1e-7)
    weights = normal(rng, *y.shape, dtype=dtype)
    gradient = to_numpy(engine.vjp(ours, engine.array(x))[1](engine.array(weights)))
    along = sum(np.vdot(g, d) for g, d in zip(gradient, direction))
    assert_close(along.real, np.vdot(weights, to_numpy(dy)).real)


@each_eager_engine
@each_mode
def test_second_derivative_of_a_riccati_solution(engine, mode):
    """`x = a + sqrt(a^2 + 3)`."""
    second = mode(engine, engines.grad(engine, lambda a: CARE(a, 1, 3, 1)))
    assert_close(second(engine.array(np.ones((1, 1)))), np.full((1, 1), 3 / 8))


@pytest.mark.parametrize("name", ["solve_continuous_lyapunov", "solve_discrete_lyapunov"])
def test_a_matrix_of_several_blocks(name):
    a, q = normal(np.random.default_rng(0), 2, 101, 101)
    assert_close(getattr(linalg, name)(a, q), getattr(scipy.linalg, name)(a, q), rtol=1e-9)


def test_units_and_stiffness_do_not_matter():
    units, a = np.array([1e-9, 1, 1e9]), similar(np.diag([-1.0, -2, -3]))
    x = linalg.solve_continuous_lyapunov(units[:, None] * a / units, np.diag(units**2))
    assert_close(x / np.outer(units, units), scipy.linalg.solve_continuous_lyapunov(a, np.eye(3)))
    x = linalg.solve_continuous_lyapunov(np.diag([-1e-12, -1e12]), EYE)
    np.testing.assert_allclose(x, np.diag([-5e11, -5e-13]), rtol=1e-14)


@pytest.mark.parametrize("c", [1e-160, 1e-12, 1e12, 1e160])
def test_the_double_integrator_at_any_scale(c):
    a, b = np.eye(2, k=1), np.array([[0.0], [1]])
    x = np.array([[3**0.5, 1], [1, 3**0.5]])
    assert_close(CARE(a, b, c * EYE, c), c * x)
    assert_close(CARE(c * a, c * b, EYE, 1), x / c)


def test_riccati_equations_at_their_edges():
    assert_close(CARE(ROTATION / 3 - EYE, EYE, 0 * EYE, EYE), 0 * EYE)
    assert_close(CARE(1, 1, 0, 1), np.full((1, 1), 2.0))  # Not 0, which leaves it unstable.
    assert_close(DARE(np.eye(2, k=1), [[0], [1]], EYE, 0), np.diag([1.0, 2]))
    assert_close(CARE(-EYE, np.zeros((2, 0)), EYE, np.zeros((0, 0))), EYE / 2)


NEUMANN = np.array([[-0.1] * 9, [0.1, *[0.2] * 7, 0.1], [-0.1] * 9]) * np.linspace(1, 2, 9)
# A function of one matrix, a matrix for which it fails, and the message.
FAILURES = {
    "shared": (lambda a: linalg.solve_sylvester(a, -BASIS, np.eye(3)), BASIS, "no unique"),
    "defective": (
        lambda a: linalg.solve_continuous_lyapunov(a, np.eye(3)),
        similar(np.eye(3, k=1)),
        "imaginary axis",
    ),
    "rotation": (lambda a: linalg.solve_discrete_lyapunov(a, EYE), ROTATION, "unit circle"),
    "minus one": (lambda a: linalg.solve_discrete_lyapunov(a, EYE), -EYE, "unit circle"),
    "out of reach": (lambda a: CARE(a, np.eye(2, 1), EYE, 1), EYE, "no stabilizing"),
    "double root": (lambda a: CARE(a, 1, -1, 1), np.ones((1, 1)), "no stabilizing"),
    "unweighed": (lambda a: DARE(a, EYE, 0 * EYE, EYE), ROTATION, "no stabilizing"),
    "asymmetric": (lambda q: DARE(EYE, EYE, q, EYE), ROTATION, "'q' is not Hermitian"),
    "singular e": (lambda e: CARE(EYE, EYE, EYE, EYE, e), np.ones((2, 2)), "'e' is singular"),
    "banded": (lambda ab: linalg.solve_banded((1, 1), ab, np.ones(9)), NEUMANN, "singular"),
    "indefinite": (lambda b: linalg.eigh(EYE, b)[0], -EYE, "'b' is not positive definite"),
}


@each_eager_engine
@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_raises(engine, name):
    fn, a, message = FAILURES[name]
    with pytest.raises(linalg.LinAlgError, match=message):
        engines.grad(engine, fn)(engine.array(a))


@pytest.mark.slow
@engines.each(engines.COMPILING)
@pytest.mark.parametrize("name", ["rotation", "double root", "banded", "indefinite"])
def test_a_failure_is_nan_in_its_own_row(engine, name):
    fn, bad, _ = FAILURES[name]
    good = bad + 3 * np.eye(*bad.shape)

    def both(a):
        return fn(a), engines.grad(engine, fn)(a)

    y, gradient = to_numpy(engine.staged(engine.vmap(both))(engine.array(np.stack([good, bad]))))
    assert_close(y[0], fn(good))
    assert np.isfinite(gradient[0]).all()
    assert np.isnan(y[1]).all()
    assert np.isnan(gradient[1]).any()


def test_shapes_that_do_not_fit():
    with pytest.raises(linalg.LinAlgError, match=r"'q' has shape.*'q' \(\.\.\., m, n\)"):
        linalg.solve_sylvester(EYE, BASIS, EYE)
    with pytest.raises(linalg.LinAlgError, match="l_and_u"):
        linalg.solve_banded((1, 2), NEUMANN, np.ones(9))
    with pytest.raises(linalg.LinAlgError, match="method"):
        linalg.solve_discrete_lyapunov(EYE / 2, EYE, "smith")


@each_eager_engine
@pytest.mark.parametrize(("lower", "upper", "n"), [(0, 0, 3), (2, 1, 6), (0, 2, 5), (3, 3, 2)])
def test_a_band_is_its_dense_matrix(engine, lower, upper, n):
    rng, shifts = np.random.default_rng(0), np.arange(-upper, lower + 1)[:, None]
    ab, b = normal(rng, len(shifts), n, dtype=complex) + 4 * (shifts == 0), normal(rng, 2, n, 3)
    rows = shifts + np.arange(n)
    inside = (rows >= 0) & (rows < n)
    a = scipy.sparse.dia_array((ab, -shifts[:, 0]), shape=(n, n)).toarray()
    x, multiplier = np.linalg.solve(a, b), np.linalg.solve(a.conj().T, np.ones_like(b))
    of_dense = -(multiplier @ x.conj().mT).sum(axis=0)

    def solved(ab):
        return linalg.solve_banded((lower, upper), ab, b)

    ab = engine.array(np.where(inside, ab, np.nan))
    assert_close(solved(ab), x)
    assert_close(engines.grad(engine, solved)(ab), inside * of_dense[rows % n, np.arange(n)])


@each_eager_engine
def test_a_long_band(engine):
    n = 100_000
    i, ab = np.arange(1.0, n + 1), np.repeat([[-1.0], [2], [-1]], n, axis=1)
    gradient = engines.grad(engine, lambda b: linalg.solve_banded((1, 1), ab, b))
    assert_close(gradient(engine.array(np.ones(n))), i * i[::-1] / 2, rtol=1e-7)


def test_a_small_equation_is_not_lost_beside_a_large_one():
    ab = np.array([[0, 1e20], [2, 1], [1, 0]])
    assert_close(linalg.solve_banded((1, 1), ab, np.array([1e20, 2])), np.ones(2))


@each_dtype
@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("lower", [True, False])
def test_generalized_eigenpairs_are_those_of_scipy(dtype, kind, lower):
    a, b = normal(np.random.default_rng(0), 2, 4, 4, dtype=dtype)
    a, b = a - 1j * np.diag(a.diagonal().imag) if dtype is complex else a, b / 4
    np.fill_diagonal(b, 2)
    options = {"type": kind, "lower": lower, "subset_by_index": (1, 2)}
    (w, v), expected = linalg.eigh(a, b, **options), scipy.linalg.eigh(a, b, **options)
    assert_close((w, abs(v)), (expected[0], abs(expected[1])))


@each_eager_engine
def test_the_triangle_may_still_come_second(engine):
    for fn in lambda a: linalg.eigh(a, "U")[0], lambda a: linalg.eigh(a, UPLO="U")[0]:
        assert_close(fn(engine.array(BASIS)), np.linalg.eigvalsh(BASIS, "U"))
        assert_close(engines.grad(engine, fn)(engine.array(BASIS)), np.eye(3))


@each_eager_engine
def test_tied_generalized_eigenvalues(engine):
    """Their sum is the trace of `b^-1 a`."""
    b = BASIS @ BASIS.T
    gradient = engines.grad(engine, lambda m: linalg.eigh(2 * b, (m + m.T) / 2)[0])
    assert_close(gradient(engine.array(b)), -2 * np.linalg.inv(b))


@each_eager_engine
def test_hermitian_svd_reads_the_lower_triangle(engine):
    a = BASIS - np.eye(3)
    u, s, vh = to_numpy(linalg.svd(engine.array(a), hermitian=True))
    assert_close(
        (s, u * s @ vh), (np.linalg.svd(a, hermitian=True).S, np.tril(a) + np.tril(a, -1).T)
    )
    gradient = engines.grad(engine, lambda a: linalg.svd(a, True, False, True))(engine.array(a))
    assert_close(gradient, np.tril(u @ vh) + np.tril(u @ vh, -1))


@pytest.mark.parametrize("name", sorted(filter(str.islower, linalg.__all__)))
@engines.each(["autograd"])
def test_a_sparse_matrix_is_refused_by_name(engine, name):
    function = getattr(linalg, name)
    others = {"solve_sylvester": 2, "solve_continuous_are": 3, "solve_discrete_are": 3}
    takes_two = name.startswith(("solve", "lstsq", "low_rank", "f"))

    def call(data):
        a = sparse.CSR(data, [0, 1], [0, 1, 2], (2, 2))
        if name == "solve_banded":
            return function((0, 1), a, EYE)
        return function(a, *[np.exp if name[1] == "u" else 1] * others.get(name, takes_two))

    for run in call, engines.grad(engine, call):
        with pytest.raises(interop.RuleError, match=f"{name}: argument '.*' is a sparse matrix"):
            run(np.ones(2))


@pytest.mark.parametrize("solver", [linalg.solve_continuous_are, linalg.solve_discrete_are])
def test_a_stable_system_with_no_cost(solver):
    a, b = np.array([[-0.5, 0.2], [0.1, -0.3]]), np.array([[0.7, 1.3], [-0.4, 0.9]])
    assert not solver(a, b, 0 * a, np.eye(2)).any()


@pytest.mark.parametrize("n", [3, 5])
def test_a_delay_line(n):
    x = linalg.solve_discrete_are(np.eye(n, k=1), np.eye(n)[:, -1:], np.eye(n), 1)
    np.testing.assert_allclose(x, np.diag(np.arange(1.0, n + 1)), atol=1e-14)


@engines.each(["autograd"])
@pytest.mark.parametrize(("a", "r"), [(0.9, 1e-20), (1.1e8, 1.0)])
def test_a_closed_loop_that_all_but_vanishes(engine, a, r):
    """With b = q = 1, X = 1 + a^2 r X / (r + X)."""
    x = linalg.solve_discrete_are(a, 1, 1, r)[0, 0]
    expected = 2 * a * r * x / (r + x) / (1 - (a * r / (r + x)) ** 2)
    found = engine.grad(lambda a: linalg.solve_discrete_are(a, 1, 1, r))(np.array(a))
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_the_gramian_of_a_narrow_filter():
    """Its last entry is the energy of the impulse response of the poles."""
    zeros, poles, _ = scipy.signal.butter(6, 0.04, output="zpk")
    a, b, _, _ = scipy.signal.tf2ss(np.poly(zeros), np.poly(poles))
    response = scipy.signal.lfilter([1], np.poly(poles), np.eye(1, 5000)[0])
    assert_close(linalg.solve_discrete_lyapunov(a, b @ b.T)[-1, -1], response @ response, 1e-8)


@engines.each(engines.COMPILING)
@pytest.mark.parametrize("transform", ["vmap", pytest.param("compile", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "failing",
    [lambda a: linalg.solve_sylvester(a, -a, a), lambda a: linalg.cholesky(a * a)],
    ids=["host code", "array code"],
)
def test_both_parts_of_a_complex_failure_are_nan(engine, transform, failing):
    x = to_numpy(getattr(engine, transform)(failing)(engine.array(1j * EYE[None])))
    assert np.isnan([x.real, x.imag]).all()
