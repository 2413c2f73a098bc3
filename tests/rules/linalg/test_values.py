"""Values follow NumPy and SciPy, with and without differentiation, and bad input is refused."""

import numpy as np
import pytest
import scipy.linalg

import engines
import interop
from engines import assert_close, to_numpy
from interop.rules import linalg
from interop.rules.linalg._samples import hermitian, normal, with_eigenvalues, with_singular_values
from rules.linalg.calls import CALLS, benign, each_eager_engine

rng = np.random.default_rng(0)
SQUARE, TALL, WIDE = benign(4, 4), normal(rng, 5, 3), normal(rng, 3, 5, dtype=complex)
LARGE = with_eigenvalues(rng, np.geomspace(1e-2, 1e2, 70)) + 0.001 * normal(rng, 70, 70)
SAME_AS = {
    "solve": (linalg.solve, np.linalg.solve, SQUARE, normal(rng, 2, 4, 3)),
    "solve-vector": (linalg.solve, np.linalg.solve, benign(4, 4, 4), normal(rng, 4)),
    "lstsq": (linalg.lstsq, np.linalg.lstsq, TALL, normal(rng, 5)),
    "lstsq-wide": (linalg.lstsq, np.linalg.lstsq, WIDE, normal(rng, 3, 2)),
    "lstsq-rcond": (linalg.lstsq, np.linalg.lstsq, SQUARE, normal(rng, 4), 0.4),
    "pinv": (linalg.pinv, np.linalg.pinv, WIDE),
    "pinv-hermitian": (linalg.pinv, np.linalg.pinv, SQUARE, 0.4, True),
    "det": (linalg.det, np.linalg.det, normal(rng, 40, 4, 4)),
    "slogdet": (linalg.slogdet, np.linalg.slogdet, normal(rng, 3, 4, 4, dtype=complex)),
    "cholesky": (linalg.cholesky, np.linalg.cholesky, SQUARE),
    "cholesky-upper": (
        lambda a: linalg.cholesky(a, upper=True),
        lambda a: np.linalg.cholesky(a, upper=True),
        benign(4, 4, dtype=complex),
    ),
    "qr": (linalg.qr, np.linalg.qr, WIDE),
    "qr-complete": (linalg.qr, np.linalg.qr, WIDE.T, "complete"),
    "qr-reduced-already": (linalg.qr, np.linalg.qr, np.eye(4, 2), "complete"),
    "qr-deficient": (linalg.qr, np.linalg.qr, np.array([[1.0, 0], [1, 0], [1, 0]]), "complete"),
    "eigh": (lambda *a: linalg.eigh(*a)[0], np.linalg.eigvalsh, benign(4, 4, dtype=complex), "U"),
    "svd": (linalg.svd, np.linalg.svd, WIDE, True, False),
    "polar": (linalg.polar, scipy.linalg.polar, TALL),
    "polar-left": (linalg.polar, scipy.linalg.polar, WIDE, "left"),
    "expm": (linalg.expm, scipy.linalg.expm, normal(rng, 70, 70)),
    "sqrtm": (linalg.sqrtm, scipy.linalg.sqrtm, LARGE),
    "logm": (linalg.logm, scipy.linalg.logm, LARGE),
    "logm-on-the-cut": (linalg.logm, scipy.linalg.logm, np.array([[-1 + 0j, 2], [0, 3]])),
    "power": (linalg.fractional_matrix_power, scipy.linalg.fractional_matrix_power, LARGE, 1.7),
}


@each_eager_engine
@pytest.mark.parametrize("case", SAME_AS)
@pytest.mark.filterwarnings("ignore:logm result")
def test_same_as_numpy_and_scipy(engine, case):
    ours, theirs, a, *rest = SAME_AS[case]
    expected = theirs(a, *rest)
    assert_close(ours(a, *rest), expected, rtol=1e-10)

    def inexact(x):
        y = ours(x, *rest)
        return (y[0], y[1], y[3]) if ours is linalg.lstsq else y

    assert_close(engine.vjp(inexact, engine.array(a))[0], inexact(a), rtol=1e-10)


@pytest.mark.parametrize("a", [TALL, WIDE, np.eye(4, 2), np.ones((2, 4))])
def test_the_full_svd_is_one(a):
    u, s, vh = linalg.svd(a)
    assert_close((u[:, : len(s)] * s) @ vh[: len(s)], a)
    assert_close((u @ u.conj().T, vh @ vh.conj().T), (np.eye(len(u)), np.eye(len(vh))))


@pytest.mark.parametrize("a", [SQUARE, hermitian(rng, [1, 2]), benign(3, 3, dtype=complex)])
def test_eig_is_always_complex(a):
    w, v = linalg.eig(a)
    assert w.dtype == v.dtype == complex
    assert_close((w, v), tuple(np.linalg.eig(a)))


def test_a_subset_is_a_slice():
    w, v = linalg.eigh(SQUARE)
    assert_close(tuple(linalg.eigh(SQUARE, subset_by_index=[1, 2])), (w[1:3], v[:, 1:3]))
    u, s, vh = linalg.svd(WIDE)
    assert_close(tuple(linalg.svd(WIDE, subset_by_index=(1, 2))), (u[:, 1:], s[1:], vh[1:3]))


ROOTS = [linalg.sqrtm, linalg.logm, lambda a: linalg.fractional_matrix_power(a, 0.3)]


@each_eager_engine
@pytest.mark.parametrize("fn", ROOTS)
@pytest.mark.parametrize("make", [hermitian, with_eigenvalues])
def test_nan_only_for_the_matrix_with_no_real_result(engine, fn, make):
    a = engine.array(np.stack([make(rng, [-1, 2]), make(rng, [1, 2])]))
    for found in to_numpy((fn(a), engines.grad(engine, fn)(a))):
        assert found.dtype == float
        assert np.isnan(found[0]).all()
        assert np.isfinite(found[1]).all()


@each_eager_engine
@pytest.mark.parametrize("make", [hermitian, with_eigenvalues])
@pytest.mark.parametrize("seed", range(4))
def test_a_semidefinite_matrix_has_a_root_but_no_slope(engine, make, seed):
    a = make(np.random.default_rng(seed), [0, 0, 1, 4])
    root = linalg.sqrtm(a)
    assert_close(root @ root, a, rtol=1e-7)
    assert np.isnan(to_numpy(engines.grad(engine, linalg.sqrtm)(engine.array(a)))).all()


def test_rounding_gives_no_gram_matrix_a_negative_eigenvalue():
    vectors = normal(rng, 200, 3, 1)
    gram = vectors @ vectors.mT
    assert_close(linalg.sqrtm(gram), gram / np.linalg.norm(vectors, axis=1, keepdims=True), 1e-7)
    assert np.isnan(linalg.sqrtm(np.diag([1, -1e-20]))).all()


def test_singular_triangular_matrices():
    assert np.isnan(linalg.sqrtm(np.eye(2, k=1))).all()
    projector = np.array([[0.0, 3], [0, 1]])
    assert_close(linalg.fractional_matrix_power(projector, 0.01), projector)
    assert np.isnan(linalg.logm(projector)).all()


def test_expm_far_out_of_range():
    assert not linalg.expm(-1e160 * np.eye(2)).any()
    assert_close(
        linalg.expm(np.array([[1, 1e160], [0, 1]])) / [[1, 1e160], [1, 1]], np.e * np.tri(2).T
    )
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(linalg.expm(np.full((2, 2), np.inf))).any()


SINGULAR = np.arange(1.0, 10).reshape(3, 3)
FAILURES = [
    (lambda a: linalg.solve(a, np.ones(3)), SINGULAR, "solve: argument 'a' is singular"),
    (linalg.cholesky, -np.eye(3), "cholesky: argument 'a' is not positive definite"),
]


@engines.each()
@pytest.mark.parametrize(("fn", "a", "message"), FAILURES)
def test_a_failed_factorization_is_an_error(engine, fn, a, message):
    for call in fn, engines.grad(engine, fn):
        with pytest.raises(np.linalg.LinAlgError, match=message):
            call(engine.array(a))


@pytest.mark.slow
@engines.each(engines.COMPILING)
@pytest.mark.parametrize(("fn", "a", "message"), FAILURES)
def test_compiled_or_mapped_it_is_nan(engine, fn, a, message):
    stack = engine.array(np.stack([a, np.eye(3)]))
    for found in to_numpy((engine.compile(fn)(stack), engine.vmap(fn)(stack))):
        assert np.isnan(found[0]).all()
        assert_close(found[1], fn(np.eye(3)))


def test_bad_scaling_and_ill_conditioning_are_not_singularity():
    assert_close(linalg.solve(np.array([[1, 1], [1e-30, 2e-30]]), [2, 3e-30]), np.ones(2))
    a = with_singular_values(rng, np.geomspace(1, 1e-13, 20))
    assert_close(a @ linalg.solve(a, a[:, 0]), a[:, 0])
    # Its inverse has entries of 2^79, and it is still solved exactly.
    a = np.eye(80) - 2 * np.eye(80, k=1)
    a[-1, -1] = 2.0**-40
    assert linalg.solve(a, np.eye(80)[-1])[0] == 2.0**119


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("n", [3, 30])
def test_every_matrix_that_is_singular_to_rounding_is_refused(n, dtype):
    rng, kind = np.random.default_rng(n), complex if dtype is np.complex128 else float
    for _ in range(100):
        a = normal(rng, n, n - 1, dtype=kind) @ normal(rng, n - 1, n, dtype=kind)
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            linalg.solve((a * 10 ** rng.uniform(-8, 8, n)).astype(dtype), np.ones(n, dtype))


@pytest.mark.slow
@engines.each(engines.COMPILING)
def test_a_large_singular_matrix_is_nan_when_compiled(engine):
    rng = np.random.default_rng(0)
    stack = np.stack([normal(rng, 70, 69) @ normal(rng, 69, 70), LARGE])
    found = to_numpy(engine.compile(lambda a: linalg.solve(a, np.ones(70)))(engine.array(stack)))
    assert np.isnan(found[0]).all()
    assert_close(found[1], np.linalg.solve(LARGE, np.ones(70)))


@pytest.mark.parametrize("name", sorted(set(CALLS) - {"solve_banded"}))  # It takes no matrix.
def test_the_wrong_shape_is_refused(name):
    function = name.split("-")[0]
    for shape in [(3,), (2, 3)] if CALLS[name].square else [(3,)]:
        with pytest.raises(interop.RuleError, match=f"{function}: argument '[aA]' has shape"):
            CALLS[name].fn(np.ones(shape))


@pytest.mark.parametrize(
    ("call", "argument"),
    [
        (lambda: linalg.solve(SQUARE, np.ones(3)), "b"),
        (lambda: linalg.solve(benign(2, 4, 4), np.ones((3, 4, 1))), "b"),
        (lambda: linalg.lstsq(TALL, 1.0), "b"),
        (lambda: linalg.qr(TALL, "raw"), "mode"),
        (lambda: linalg.polar(TALL, "up"), "side"),
        (lambda: linalg.eigh(SQUARE, subset_by_index=(2, 4)), "subset_by_index"),
        (lambda: linalg.svd(TALL, subset_by_index=(2, 1)), "subset_by_index"),
        (lambda: linalg.svd(TALL, broadening=0), "broadening"),
        (lambda: linalg.low_rank(TALL, -1), "k"),
        (lambda: linalg.low_rank(TALL, 1.5), "k"),
        (lambda: linalg.fractional_matrix_power(SQUARE, np.ones(2)), "t"),
        (lambda: linalg.funm_hermitian(SQUARE, np.sum), "f"),
    ],
)
def test_a_bad_argument_is_named(call, argument):
    with pytest.raises(interop.RuleError, match=f"argument '{argument}'"):
        call()


def _cofactors(b):
    return np.cross(np.roll(b, -1, 0), np.roll(b, -2, 0))


@engines.each(["autograd", "torch"])
@pytest.mark.parametrize(
    "b", [[[4.0, 2, 1], [2, 5, 1], [1, 1, 3]], [[1.0, 2, 3], [2, 4, 6], [1, 0, 2]]]
)
def test_the_determinant_of_a_matrix_in_mixed_units(engine, b):
    b, units, e = np.array(b), np.array([2.0**-30, 1, 2.0**30]), normal(rng, 3, 3)
    scales = engine.array(units[:, None] * units)
    gradient = engines.grad(engine, lambda b: linalg.det(b * scales))
    found = engine.jvp(gradient, engine.array(b), engine.array(e))
    assert_close(found, (_cofactors(b), (_cofactors(b + e) - _cofactors(b - e)) / 2))


@engines.each(["autograd", "torch"])
def test_the_hessian_of_a_graded_determinant_in_plain_units(engine):
    a, e = np.array([[1.0, 2], [3e-20, 1e-20]]), np.array([[1.0, 2], [3, 4]])
    found = engine.jvp(engines.grad(engine, linalg.det), engine.array(a), engine.array(e))[1]
    assert_close(found, np.array([[4.0, -3], [-2, 1]]))


@each_eager_engine
@engines.each_mode
@pytest.mark.parametrize(
    "fit", [lambda a, b: linalg.lstsq(a, b)[0], lambda a, b: linalg.pinv(a) @ b]
)
def test_a_regression_on_columns_of_different_units(engine, mode, fit):
    t = np.linspace(0, 1, 20)
    y = 1 + 2 * np.exp(-3 * t) + 0.05 * np.cos(40 * t)

    def intercept(k):
        columns = [engine.array(t**0), 1e9 * engine.xp.exp(-k * engine.array(t))]
        return fit(engine.xp.stack(columns, axis=1), engine.array(y))[0]

    a = np.stack([t**0, np.exp(-(2 + 1e-20j) * t)], 1)  # By a complex step, in plain units.
    expected = np.linalg.solve(a.T @ a, a.T @ y)[0].imag * 1e20
    assert_close(mode(engine, intercept)(engine.array(2.0)), expected, rtol=1e-6)


def test_whitening_a_covariance_in_mixed_units():
    b, units = (
        normal(np.random.default_rng(2), 30, 30),
        np.random.default_rng(2).permutation(np.logspace(-4, 4, 30)),
    )
    correlation = b @ b.T / 30 + np.eye(30)
    root = linalg.fractional_matrix_power(correlation * np.outer(units, units), -0.5)
    assert_close(root @ root * np.outer(units, units), np.linalg.inv(correlation), rtol=1e-9)


@engines.each()
def test_the_rank_of_a_long_matrix_in_single_precision(engine):
    x = np.linspace(0, 1000, 100_000, dtype=np.float32)
    line, b = engine.array((np.stack([x, x**0], axis=1), x / 2 + 30))
    assert_close(linalg.lstsq(line, b)[0], np.float32([0.5, 30]), rtol=1e-3)
    # Here the decomposition's own rounding makes a singular value of about the same size.
    flat = np.full((100_000, 3), 0.1, np.float32) * np.float32([1, 3, 7])
    for a in flat, flat.T:
        assert linalg.lstsq(*engine.array((a, a[:, 0])))[2] == 1


@engines.each()
def test_a_regression_in_mixed_units_in_single_precision(engine):
    year = np.arange(1990, 2025, dtype=np.float32)
    a, b = np.stack([year**0, year], axis=1), year / 64 - 30
    assert_close(linalg.lstsq(*engine.array((a, b)))[0], np.float32([-30, 1 / 64]), rtol=1e-3)
    # Indicators that add up to the intercept, and a multiple that is rounded, bring nothing new.
    more = np.stack([year % 2, 1 - year % 2, year / 3], axis=1)
    assert linalg.lstsq(*engine.array((np.hstack([a, more]), b)))[2] == 3
