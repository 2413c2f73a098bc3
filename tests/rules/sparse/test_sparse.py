"""The sparse functions against the same mathematics on dense matrices."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import engines
import interop
from engines import assert_close, to_numpy
from interop.rules import linalg, sparse
from interop.rules.linalg._samples import hermitian, normal
from interop.rules.sparse import CSR
from rules.linalg.calls import both_modes, each_eager_engine
from rules.linalg.hard_points import projector, symmetrized

rng = np.random.default_rng(0)
each_dtype = pytest.mark.parametrize("dtype", [float, complex])


def csr(matrix):
    matrix = scipy.sparse.csr_array(matrix)
    return CSR(matrix.data, matrix.indices, matrix.indptr, matrix.shape)


def laplacian(n):
    return scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def untidy(n, dtype=float):
    """Each row has its diagonal entry last, after three random columns that may repeat."""
    indices = np.column_stack([rng.integers(n, size=(n, 3)), np.arange(n)])
    data = normal(rng, n, 4, dtype=dtype) / 3
    data[:, -1] += np.linspace(2, 30, n) * (-1) ** np.arange(n)
    return CSR(data.ravel(), indices.ravel(), 4 * np.arange(n + 1), (n, n))


def densified(a, data):
    """The dense matrix, as a differentiable function of the entries."""
    xp, (m, n) = interop.namespace(data), a.shape
    rows = np.repeat(np.arange(m), np.diff(a.indptr))
    left, right = (xp.asarray(x) for x in (np.eye(m)[:, rows], np.eye(n)[a.indices]))
    return xp.matmul(left * data, right)


def assert_like_dense(engine, a, of_sparse, of_dense, rtol=1e-10):
    """To second order: a gradient is itself differentiated in both modes."""
    e = normal(rng, len(a.data), dtype=complex if np.iscomplexobj(a.data) else float)
    found = []
    for fn in lambda data: of_sparse(a.with_data(data)), lambda data: of_dense(densified(a, data)):
        gradient = engines.grad(engine, lambda data, fn=fn: fn(data) ** 2)
        found.append([both_modes(engine, f, a.data, e) for f in (fn, gradient)])
    assert_close(*found, rtol=rtol)


@each_eager_engine
@each_dtype
@pytest.mark.parametrize("shape", [(6,), (6, 2), (2, 6, 3)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_products_and_solves(engine, dtype, shape, adjoint):
    a, b = untidy(6, dtype), engine.array(normal(rng, *shape, dtype=complex))
    before = [x.copy() for x in (a.data, a.indices)]

    def oriented(m):
        return interop.namespace(m).conj(m).mT if adjoint else m

    for ours, dense in (sparse.matmul, interop.namespace(b).matmul), (sparse.spsolve, linalg.solve):
        assert_like_dense(
            engine,
            a,
            lambda a, ours=ours: ours(a, b, adjoint=adjoint),
            lambda m, dense=dense: (
                interop.namespace(m).matmul(oriented(m), b)
                if dense is not linalg.solve
                else dense(oriented(m), b)
            ),
        )
    assert_close([a.data, a.indices], before, rtol=0)


@each_eager_engine
@each_dtype
@pytest.mark.parametrize(
    ("options", "choose"),
    [
        ({"which": "LA"}, lambda w: np.argsort(-w)),
        ({"which": "SA"}, np.argsort),
        ({"which": "LM"}, lambda w: np.argsort(-abs(w))),
        ({"which": "SM"}, lambda w: np.argsort(abs(w))),
        ({"which": "BE"}, lambda w: [0, len(w) - 1]),
        ({"sigma": 9.0}, lambda w: np.argsort(abs(w - 9))),
    ],
)
def test_eigenpairs(engine, dtype, options, choose):
    a = untidy(24, dtype)
    w = np.linalg.eigvalsh(symmetrized(densified(a, a.data)))
    chosen = sorted(map(int, choose(w)[:2]))

    def combined(w, v):
        return projector(v * w)

    def dense(m):
        w, v = linalg.eigh(symmetrized(m))
        return sum(combined(w[i : i + 1], v[:, i : i + 1]) for i in chosen)

    assert_like_dense(engine, a, lambda a: combined(*sparse.eigsh(a, 2, **options)), dense, 1e-9)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_any_number_of_pairs_of_a_small_matrix(k):
    a = hermitian(rng, [1, 2, 3], complex)
    assert_close(sparse.eigsh(csr(a), k), tuple(linalg.eigh(a, subset_by_index=(3 - k, 2))))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "diagonal", [[9, 9, 9, *np.linspace(0, 1, 200)], [9] * 30, [9, 9, 9] + [0] * 30, [0] * 30]
)
def test_every_copy_of_a_repeated_eigenvalue_is_found(diagonal, dtype):
    w, v = sparse.eigsh(csr(np.diag(diagonal).astype(dtype)), 3, which="LA")
    assert_close((w, v.conj().T @ v), (np.array(diagonal[:3], float), np.eye(3)))


@each_eager_engine
@pytest.mark.parametrize("options", [{"which": "SA"}, {"sigma": 0.0}])
def test_ties(engine, options):
    """The second and third eigenvalues of a square membrane are equal."""
    a = csr(scipy.sparse.kronsum(laplacian(6), laplacian(6)))

    def gradient(fn, k):
        loss = engines.grad(engine, lambda data: fn(*sparse.eigsh(a.with_data(data), k, **options)))
        return to_numpy(loss(engine.array(a.data)))

    def lowest(m, last):
        return linalg.eigh(symmetrized(densified(a, m)), subset_by_index=(0, last))

    for fn, k in (lambda w, v: w**2, 3), (lambda w, v: v**4, 1):
        expected = engines.grad(engine, lambda m, fn=fn, k=k: fn(*lowest(m, k - 1)))
        assert_close(gradient(fn, k), expected(engine.array(a.data)), rtol=1e-9)
    for k in 2, 3:
        assert np.isnan(gradient(lambda w, v: v**4, k)).all()


CALLS = {
    "matmul": (lambda a: sparse.matmul(a, np.ones(a.shape[0], np.float32)), 1),
    "spsolve": (lambda a: sparse.spsolve(a, np.ones(a.shape[0], np.float32)), -1),
    "eigsh": (lambda a: sparse.eigsh(a, 2)[1], 0),
    "eigsh-values": (lambda a: sparse.eigsh(a, 2, return_eigenvectors=False), 1),
}


@each_eager_engine
@pytest.mark.parametrize("name", CALLS)
def test_extreme_scales_and_single_precision(engine, name):
    (fn, degree), a = CALLS[name], untidy(30)
    e = normal(rng, len(a.data))

    def derivatives(c, dtype=float):
        data, direction, size = (c * a.data).astype(dtype), (c * e).astype(dtype), c**degree
        y, dy, gradient = both_modes(
            engine, lambda x: fn(a.with_data(x)), data, direction, 1 / size
        )
        assert y.dtype == dy.dtype == gradient.dtype == dtype
        return y / size, dy / size, gradient * c

    expected = derivatives(1.0)
    for c in 1e-160, 1e160:
        assert_close(derivatives(c), expected, rtol=1e-10)
    assert_close(derivatives(1.0, np.float32), expected, rtol=1e-4)


@engines.each()
@pytest.mark.parametrize(
    ("fn", "count"),
    [
        (lambda a: sparse.spsolve(a, np.ones(30)), 1),
        (lambda a: sparse.eigsh(a, 2, sigma=0.0)[1], 1),
        (lambda a: sparse.eigsh(a, 2)[1], 0),
    ],
)
def test_a_gradient_makes_no_factorization_of_its_own(engine, monkeypatch, fn, count):
    calls, splu, a = [], scipy.sparse.linalg.splu, untidy(30)
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *x, **k: calls.append(x) or splu(*x, **k)
    )
    engines.grad(engine, lambda data: fn(a.with_data(data)))(engine.array(a.data))
    assert len(calls) == count


@pytest.mark.slow
@engines.each(engines.NAMES[-1:])
def test_a_million_unknowns(engine):
    """Scaling the matrix scales a solution inversely and an eigenvalue in step, but no vector."""
    n = 10**6
    a, b = csr(laplacian(n) + scipy.sparse.diags_array(np.linspace(0, 50, n) ** 0.5)), np.ones(n)
    tracemalloc.start()
    try:
        x, pullback = engine.vjp(lambda d: sparse.spsolve(a.with_data(d), b), engine.array(a.data))
        assert_close(to_numpy(pullback(engine.array(b))) @ a.data, -to_numpy(x).sum(), 1e-9)
        (w, v), pullback = engine.vjp(
            lambda d: sparse.eigsh(a.with_data(d), 1, sigma=0.0), engine.array(a.data)
        )
        gradient = to_numpy(pullback((engines.ones_like(engine, w), v**3)))
        assert_close(gradient @ a.data, to_numpy(w)[0], 1e-9)
        assert tracemalloc.get_traced_memory()[1] < 1000 * n
    finally:
        tracemalloc.stop()


def test_empty_matrices_and_rows():
    assert sparse.spsolve(CSR([], [], [0], (0, 0)), np.zeros(0)).shape == (0,)
    assert_close(sparse.matmul(CSR([2], [1], [0, 0, 1, 1], [3, 2]), [5, 7]), np.array([0.0, 14, 0]))


@pytest.mark.parametrize(
    "a",
    [
        CSR([1.0, 2], [0, 2], [0, 1, 2], (2, 2)),
        CSR([1.0, 2], [0, -1], [0, 1, 2], (2, 2)),
        CSR([1.0, 2], [0.0, 1.0], [0, 1, 2], (2, 2)),
        CSR([1.0, 2], [0], [0, 1, 2], (2, 2)),
        CSR([1.0, 2], [0, 1], [0, 2], (2, 2)),
        CSR([1.0, 2], [0, 1], [0, 3, 2], (2, 2)),
        CSR([1.0, 2], [0, 1], [1, 1, 2], (2, 2)),
        CSR([1.0, 2], [0, 1], [0, 1, 1], (2, 2)),
        CSR([[1.0, 2]], [0, 1], [0, 1, 2], (2, 2)),
        CSR([1.0, 2], [0, 1], [0, 1, 2], (2,)),
        laplacian(2),
    ],
)
@pytest.mark.parametrize("name", CALLS)
def test_a_malformed_matrix_is_refused(a, name):
    with pytest.raises(interop.RuleError, match="argument 'A' is a malformed CSR"):
        CALLS[name][0](a)


def floating_network(n):
    """Resistors with no ground: singular, though rounding leaves no pivot exactly zero."""
    links = scipy.sparse.diags_array([rng.uniform(1, 2, n - 1)], offsets=[1], shape=(n, n))
    return scipy.sparse.csgraph.laplacian(links + links.T)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sparse.spsolve(csr(np.ones((2, 2))), np.ones(2)), "is singular"),
        (lambda: sparse.spsolve(csr(floating_network(50)), np.ones(50)), "is singular"),
        (lambda: sparse.spsolve(csr(np.ones((2, 3))), np.ones(2)), "square"),
        (lambda: sparse.spsolve(csr(np.eye(2)), np.ones(3)), "argument 'b'"),
        (lambda: sparse.matmul(csr(np.ones((2, 3))), np.ones(2)), "argument 'x'"),
        (lambda: sparse.eigsh(csr(np.eye(3)), 4), "argument 'k'"),
        (lambda: sparse.eigsh(csr(np.eye(3)), 1, which="LR"), "argument 'which'"),
        (lambda: sparse.eigsh(csr(np.eye(3)), 1, sigma=1), "argument 'sigma'"),
        (lambda: sparse.eigsh(csr(laplacian(500)), 1, maxiter=1), "did not converge"),
    ],
)
def test_errors(call, message):
    with pytest.raises(interop.RuleError, match=message):
        call()


def test_an_ill_conditioned_system_is_not_singular():
    n = 10**5
    rows = scipy.sparse.diags_array(np.geomspace(1e-30, 1e30, n))
    i = np.arange(1.0, n + 1)
    assert_close(sparse.spsolve(csr(rows @ laplacian(n)), rows @ np.ones(n)), i * i[::-1] / 2, 1e-5)
