"""Where the engines' own functions disagree, the namespaces have one meaning."""

import array_api_compat.numpy as reference
import numpy as np
import pytest
import scipy.linalg

from engines import COMPILING, FUNCTIONAL, each, to_numpy
from interop import RuleError
from namespace.cases import Case
from namespace.engines import Probe, assert_same, differentiated

INF, NAN = np.inf, np.nan
pytestmark = each(FUNCTIONAL)


def of_x(source, xp):
    return eval(f"lambda x: {source}", {"xp": xp, "np": np})


def assert_gradient(engine, source, x, expected):
    """Both modes give the real function `source` this direction of steepest ascent."""
    xp, x = engine.xp, np.asarray(x, np.result_type(np.asarray(x), float))
    function = of_x(source, xp)
    step = np.cos(np.arange(x.size)).reshape(x.shape) * (1 + 2j if x.dtype.kind == "c" else 1)

    def total(x):
        return xp.sum(function(x))

    both_modes = engine.staged(lambda x, t: (engine.grad(total)(x), engine.jvp(total, x, t)[1]))
    gradient, slope = to_numpy(both_modes(engine.array(x), engine.array(step)))
    np.testing.assert_allclose(gradient, expected, 1e-12, 1e-12)
    np.testing.assert_allclose(slope, np.vdot(expected, step).real, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("source", "x", "expected"),
    [
        ("xp.abs(x)", [0, -2, 3], [0, -1, 1]),
        ("xp.abs(x)", [0, 3 + 4j], [0, 0.6 + 0.8j]),
        ("xp.real(xp.sign(x))", [0, 2j], [0, 0.5]),
        ("xp.copysign(x, -1)", [0, -2, 3], [0, 1, -1]),
        ("xp.maximum(x, 0)", [-1, 0, 1], [0, 0.5, 1]),
        ("xp.minimum(0, x)", [-1, 0, 1], [1, 0.5, 0]),
        ("xp.maximum(x, x)", [1], [1]),
        ("xp.max(x)", [2, 1, 2], [0.5, 0, 0.5]),
        ("xp.min(x, axis=1)", [[1, 1], [2, 3]], [[0.5, 0.5], [1, 0]]),
        ("xp.clip(x, 0, 1)", [-1, 0, 0.5, 1, 2], [0, 0, 1, 0, 0]),
        ("xp.clip(x[0], min=x[1])", [1, 1], [0, 1]),
        ("xp.sort(x)[0]", [1, 1, 2], [1, 0, 0]),
        ("xp.sort(x, descending=True)[0]", [1, 2, 2], [0, 1, 0]),
        ("xp.hypot(x[0], x[1])", [[0, 3], [0, 4]], [[0, 0.6], [0, 0.8]]),
        ("xp.std(x)", [2, 2], [0, 0]),
        *[(f"xp.linalg.vector_norm(x, ord={p})", [0, 0], [0, 0]) for p in (1, 2, 3, "xp.inf")],
        ("xp.linalg.vector_norm(x, ord=1)", [0, -1], [0, -1]),
        ("xp.linalg.vector_norm(x, ord=0.5)", [0, -2], [0, -1]),
        ("xp.linalg.vector_norm(x, ord=-1)", [0, 2], [0, 0]),
        ("xp.linalg.vector_norm(x[:0], ord=xp.inf) + x", [3], [1]),
        ("xp.linalg.matrix_norm(x[:0], ord=xp.inf) + x", [[3]], [[1]]),
        ("xp.linalg.matrix_norm(x)", [[0, 0]], [[0, 0]]),
        ("xp.linalg.matrix_norm(x, ord=1)", [[0], [2]], [[0], [1]]),
    ],
)
def test_derivative_at_a_kink(engine, source, x, expected):
    assert_gradient(engine, source, x, expected)


@pytest.mark.parametrize(
    ("source", "x", "expected"),
    [
        ("xp.pow(x, 0) + xp.pow(x, 1) + xp.pow(x, 2)", [0], [1]),
        ("xp.pow(0, x)", [2], [0]),
        ("xp.logaddexp(x, 0)", [-INF, -800, 0, 800], [0, 0, 0.5, 1]),
        ("xp.linalg.eigvalsh(x)", np.eye(3), np.eye(3)),
        ("xp.linalg.eigh(x).eigenvalues", np.eye(3), np.eye(3)),
        ("xp.linalg.svdvals(x)", np.eye(3), np.eye(3)),
        ("xp.linalg.cholesky(x)[1, 0]", [[4, 99], [2, 5]], [[-0.125, 0], [0.5, 0]]),
        ("xp.linalg.det(x) + xp.linalg.det(x[:0, :0])", [[0]], [[1]]),
        ("xp.linalg.det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ("xp.linalg.det(x)", np.diag([1, 2, 0, 3]), np.diag([0, 0, 6, 0])),
        ("xp.linalg.det(x)", np.diag([2, 0] + [1] * 12), np.diag([0, 2] + [0] * 12)),
        ("xp.real(xp.linalg.det(x))", np.diag([2j, 0] + [1] * 12), np.diag([0, -2j] + [0] * 12)),
        ("xp.linalg.det(x)", np.zeros((5, 5)), np.zeros((5, 5))),
        ("xp.remainder(x[0], x[1])", [1.0, 0.2], [1, -4]),
        ("xp.fft.fftfreq(4, d=x[0])[1] + xp.fft.rfftfreq(4, d=x[1])[2]", [0.5, 0.5], [-1, -2]),
    ],
)
def test_derivative_where_the_usual_formula_breaks(engine, source, x, expected):
    assert_gradient(engine, source, x, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "point"),
    [
        ("xp.prod(x), xp.prod(x, axis=1), xp.prod(x, axis=0)", [[0, 2, 3], [0, 0, 1]]),
        ("xp.cumulative_prod(x, axis=1)", [[0, 2, 3], [2, 0, 0]]),
        ("xp.linalg.vector_norm(x), xp.linalg.vector_norm(x + 0j), xp.hypot(x[0], 1)", [[0, 2]]),
        ("xp.pow(x[0], x[1]), xp.pow(x[1], 2), xp.pow(x[1], 3)", [[2], [0]]),
        ("xp.logaddexp(x, 0) - xp.maximum(x - 400, 0)", [-800, 0, 1]),
        ("xp.linalg.det(x)", [[1, 2, 3], [2, 4, 6], [3, 6, 9]]),
        ("xp.linalg.det(x)", np.diag([1, 2, 0, 3])),
        ("xp.linalg.det(x)", np.diag([1, 0, 0, 3])),
        ("xp.linalg.det(x)", np.diag([2, 0, 0] + [1] * 10)),
        ("xp.linalg.slogdet(x).logabsdet, xp.linalg.solve(x, x[0] * x[1] + 1)", [[0, 2], [3, 0]]),
    ],
)
def test_higher_orders_at_smooth_points_with_zeros(engine, source, point):
    probe = Probe(Case(source), [np.array(point, float)])
    f = probe.along_line(engine.xp, engine.array)
    modes = "f", "r", "ff", "rf", "fr", "rr"
    derivatives = engine.staged(lambda s: {m: differentiated(engine, f, m)(s) for m in modes})
    probe.assert_derivatives(derivatives(engine.array(0.0)))


@pytest.mark.parametrize(
    "source",
    [
        # Without a dtype, nothing is rounded to single precision.
        "xp.asarray(0.1), xp.asarray([0.1, 2]), xp.asarray(0.1j), xp.asarray([1]), xp.asarray([])",
        "xp.eye(2), xp.zeros(2), xp.ones((1, 2)), xp.empty(0), xp.full(2, 0.1), xp.full(1, True)",
        "xp.linspace(0, 1, 4), xp.linspace(0, 1, 1), xp.linspace(0, 1j, 3, endpoint=False)",
        "xp.arange(3), xp.arange(0, 1, 0.3), xp.arange(3, 0), xp.arange(3, 0, -1)",
        "xp.fft.fftfreq(3, d=0.1), xp.fft.rfftfreq(3), xp.fft.fft(xp.arange(3))",
        "xp.sqrt(xp.arange(3)), xp.divide(xp.arange(3), 3), xp.multiply(xp.arange(3), 0.1)",
        "xp.mean(xp.arange(3)), xp.where(x > 0, 0.1, 0.2), xp.where(x > 0, 1, 0)",
        "xp.linalg.vector_norm(xp.arange(3)), xp.sum(x > 0), xp.cumulative_sum(x > 0)",
        # Python scalars and NumPy constants
        "xp.log(2), xp.sqrt(2), xp.exp(1j), xp.abs(-2), xp.conj(2), xp.pow(2, 0.5)",
        "xp.maximum(1, 2), xp.atan2(1, 2), xp.isnan(1), xp.zeros_like(2)",
        "xp.where(True, x, 0), xp.where(x[0] > 0, 1, x), xp.sum(2), xp.broadcast_to(0.1, (2,))",
        "xp.asarray(np.arange(3.0)[::-1]), xp.add(x, np.ones(3)), xp.multiply(np.float64(0.1), x)",
        "xp.asarray([x[0], 1]), xp.stack([xp.log(2), x[0]]), xp.astype(x, xp.int64)",
        # Promotion
        "xp.add(xp.astype(x, xp.float32), x[0]), xp.multiply(xp.astype(x, xp.float32), 2j)",
        "xp.matmul(xp.astype(x, xp.complex64), x), xp.concat([xp.astype(x, xp.complex64), x])",
        "xp.clip(xp.astype(x, xp.float32), 0, x), xp.imag(x), xp.nextafter(x, 9) - x > 0",
        # Values that are not finite
        "xp.sign(x * xp.nan), xp.clip(x * xp.nan, 0, 1), xp.clip(x, xp.nan), xp.maximum(x, xp.nan)",
        "xp.logaddexp(x * xp.inf, xp.inf), xp.logaddexp(x * xp.inf, -xp.inf), xp.hypot(x, xp.inf)",
        "1 / xp.copysign(x * 0, -1), 1 / xp.abs(x * 0), xp.pow(x * 0, 0)",
        # Shapes that depend on values
        "xp.nonzero(x > 0)[0], xp.unique_values(x * 0)",
        "*xp.unique_counts(x), *xp.unique_inverse(x)",
        "*xp.unique_all(xp.abs(xp.round(x / 2))), xp.repeat(x, xp.asarray([2, 0, 1]))",
        # The standard's default cutoff is max(rows, columns) * eps.
        "xp.linalg.pinv(xp.eye(2) * xp.asarray([1, 2e-15])) * 1e-15,",
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_are_numpys(engine, source):
    x = np.array([-0.7, 0.1, 2.3])
    assert_same(of_x(f"({source})", engine.xp)(engine.array(x)), of_x(f"({source})", reference)(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_det_with_a_nan_entry_has_a_nan_slope(engine):
    x = engine.array(np.diag([1, 2, NAN, 3]))
    assert np.isnan(to_numpy(engine.jvp(engine.xp.linalg.det, x, x)[1]))


def test_scalars_that_array_api_compat_refuses(engine):
    xp = engine.xp
    assert_same([xp.sign(-2), xp.clip(3, 0, 1), xp.floor(1.5)], [-1, 1, 1.0])


def test_dtype_functions(engine):
    xp = engine.xp
    assert xp.result_type(xp.float32, 1j) == xp.complex64
    assert (
        xp.result_type(xp.ones((), dtype=xp.float64), xp.ones(2, dtype=xp.complex64))
        == xp.complex128
    )
    assert xp.can_cast(xp.float32, xp.float64)
    assert not xp.can_cast(xp.float64, xp.float32)
    assert xp.isdtype(xp.complex64, ("real floating", "complex floating"))
    assert xp.finfo(xp.ones(1, dtype=xp.complex64)).eps == 2.0**-23
    assert xp.iinfo(xp.int8).max == 127
    assert xp.__array_namespace_info__().default_dtypes()["real floating"] == xp.float64
    assert_same([xp.from_dlpack(engine.array(np.ones(2)))], [np.ones(2)])


@pytest.mark.parametrize("function", ["eig", "eigh", "qr", "slogdet", "svd"])
def test_results_have_the_standards_fields(engine, function):
    x = np.array([[2.0, 1.0], [1.0, 3.0]])
    result = getattr(engine.xp.linalg, function)(engine.array(x))
    expected = getattr(reference.linalg, function)(x)
    assert len(result) == len(expected)
    for field, part in zip(expected._fields, result):
        assert getattr(result, field) is part


@pytest.mark.parametrize("modes", ["f", "r"])
def test_full_svd_of_a_tall_matrix_has_values_but_no_derivative(engine, modes):
    xp, x = engine.xp, engine.array(np.array([[1.0], [2.0], [2.0]]))
    u = to_numpy(xp.linalg.svd(x).U)
    np.testing.assert_allclose(u @ u.T, np.eye(3), atol=1e-14)
    f = differentiated(engine, lambda s: xp.sum(xp.linalg.svd(x + s).U), modes)
    with pytest.raises((RuleError, NotImplementedError), match=r"full.matrices"):
        f(engine.array(np.array(0.0)))


@pytest.mark.slow
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("n", [0, 3])
def test_lu_and_triangular_solves(engine, n, is_complex):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(3, n, n)), rng.normal(size=(3, n, 2))
    if is_complex:
        a, b = a + 1j * rng.normal(size=a.shape), b + 1j * rng.normal(size=b.shape)
    linalg = engine.xp.linalg

    def solve_all(a, b):
        lu, pivots = linalg.lu_factor(a)
        return [
            lu,
            pivots,
            *[linalg.lu_solve(lu, pivots, b, adjoint=flag) for flag in (False, True)],
            *[linalg.solve_triangular(a, b, upper=flag) for flag in (False, True)],
        ]

    expected = [np.stack(part) for part in zip(*map(scipy.linalg.lu_factor, a))]
    expected += [np.linalg.solve(m, b) for m in (a, a.conj().mT, np.tril(a), np.triu(a))]
    expected[1] = expected[1].astype(np.int64)
    ways = [solve_all]
    if n and engine.name in COMPILING:
        ways += [engine.staged(engine.vmap(solve_all)), engine.compile(solve_all)]
    for way in ways:
        assert_same(way(engine.array(a), engine.array(b)), expected, 1e-10)


@pytest.mark.filterwarnings("error")
def test_a_singular_factorization_gives_no_finite_solution(engine):
    linalg, zero, b = (
        engine.xp.linalg,
        engine.array(np.zeros((2, 2))),
        engine.array(np.ones((2, 1))),
    )
    for x in (
        linalg.lu_solve(*linalg.lu_factor(zero), b),
        linalg.solve_triangular(zero, b, upper=True),
    ):
        assert not np.isfinite(to_numpy(x)).any()


def test_equal_values_whose_mean_rounds_have_no_deviation(engine):
    assert_gradient(engine, "xp.std(x)", [0.1] * 3, np.zeros(3))


def test_hypot_is_curved_where_its_arguments_are_equal(engine):
    slope = engine.grad(lambda x: engine.xp.hypot(x, -1.0))
    np.testing.assert_allclose(to_numpy(engine.grad(slope)(engine.array(1.0))), 8**-0.5)


def test_pinv_has_no_derivative_where_it_truncates(engine):
    def corner(a):
        return engine.xp.linalg.pinv(a, rtol=0.5)[0, 0]

    kept, truncated = engine.array((np.diag([4.0, 3]), np.diag([4.0, 1])))
    np.testing.assert_allclose(to_numpy(engine.grad(corner)(kept)), np.diag([-1 / 16, 0]))
    assert corner(truncated) == 0.25
    if engine.name == "autograd":
        with pytest.raises(RuleError, match="rtol drops"):
            engine.grad(corner)(truncated)
    else:
        assert np.isnan(to_numpy(engine.grad(corner)(truncated))).all()
        assert np.isnan(to_numpy(engine.jvp(corner, truncated, truncated)[1]))
