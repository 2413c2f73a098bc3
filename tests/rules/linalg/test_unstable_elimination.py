"""Well-conditioned matrices on which Gaussian elimination, as LAPACK does it, goes wrong."""

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, each, grad, to_numpy
from interop.rules import linalg, sparse

# The solution is all but (1, 1). Pivoting on the first row rounds the second equation away.
UNEVEN, RIGHT = np.array([[1.0, 1e20], [1.0, 1.0]]), np.array([1e20, 2.0])


def growing(n):
    """After Wilkinson: each step of the elimination doubles the last column."""
    a = np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[:, -1] = np.random.default_rng(0).uniform(0.5, 1, n)
    return a


@each()
def test_each_equation_is_met_on_its_own_scale(engine):
    assert_close(linalg.solve(*engine.array((UNEVEN, RIGHT))), np.ones(2))
    gradient = grad(engine, lambda a: linalg.solve(a, RIGHT)[0])(engine.array(UNEVEN))
    np.testing.assert_allclose(to_numpy(gradient), [[1e-20, 1e-20], [-1, -1]], rtol=1e-14)


def test_each_sparse_equation_is_met_on_its_own_scale():
    a = sparse.CSR(np.array([2.0, 1e20, 1, 1]), [0, 1, 0, 1], [0, 2, 4], (2, 2))
    assert_close(sparse.spsolve(a, RIGHT), np.ones(2))


@pytest.mark.slow
@each()
def test_growth_is_made_up_for_or_refused(engine):
    a, x = growing(60), np.cos(np.arange(60.0))
    assert_close(linalg.solve(*engine.array((a, a @ x))), x)
    assert_close(grad(engine, linalg.det)(engine.array(a)), np.linalg.det(a) * np.linalg.pinv(a).T)
    with pytest.raises(interop.RuleError, match="elimination is unstable"):
        linalg.solve(*engine.array((growing(120), np.cos(np.arange(120.0)))))


@pytest.mark.slow
@each(COMPILING)
def test_compiled_and_mapped(engine):
    for transform in engine.compile, engine.vmap:
        solve = transform(linalg.solve)
        assert_close(solve(*engine.array((UNEVEN[None], RIGHT[None, :, None]))), np.ones((1, 2, 1)))
        b = np.cos(np.arange(120.0))[None, :, None]
        assert np.isnan(to_numpy(solve(*engine.array((growing(120)[None], b))))).all()
