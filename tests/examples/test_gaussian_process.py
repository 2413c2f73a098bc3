"""The celerite2 example, against celerite2's own JAX operations and a dense covariance."""

import numpy as np
import pytest

from engines import assert_close, each, grad, to_numpy

pytest.importorskip("celerite2")
import gaussian_process as gp

pytestmark = pytest.mark.slow

T, Y = gp.series(40)
POINT = np.array([0.1, 0.5, -1.0])


def ours(engine, dtype=float):
    t, y = engine.array((T.astype(dtype), Y.astype(dtype)))
    return lambda p: gp.log_likelihood(t, *gp.matrices(p, t), y)


def dense(engine):
    xp, (t, y) = engine.xp, engine.array((T, Y))

    def likelihood(p):
        sigma, tau, noise = (xp.exp(p[i]) for i in range(3))
        eye = xp.eye(len(T), dtype=t.dtype)
        k = sigma**2 * xp.exp(-abs(t[:, None] - t) / tau) + noise**2 * eye
        return -(y @ xp.linalg.solve(k, y) + xp.linalg.slogdet(2 * np.pi * k)[1]) / 2

    return likelihood


def theirs(p):
    import jax.numpy as jnp
    from celerite2.jax import GaussianProcess, terms

    sigma, tau, noise = jnp.exp(p)
    process = GaussianProcess(terms.RealTerm(a=sigma**2, c=1 / tau))
    process.compute(T, diag=noise**2 * jnp.ones(len(T)), check_sorted=False)
    return process.log_likelihood(Y)


@each()
def test_two_orders_in_double_and_one_in_single(engine):
    f, expected, p = ours(engine), dense(engine), engine.array(POINT)
    assert_close((f(p), grad(engine, f)(p)), (expected(p), grad(engine, expected)(p)), 1e-10)
    second = [grad(engine, grad(engine, g))(p) for g in (f, expected)]
    assert_close(*second, 1e-6)
    single = to_numpy(grad(engine, ours(engine, np.float32))(engine.array(np.float32(POINT))))
    assert single.dtype == np.float32
    assert_close(single, grad(engine, expected)(p), 1e-4)


@each()
def test_a_covariance_that_is_not_positive_definite_is_nan(engine):
    c, a, U, V = gp.matrices(POINT, T)
    diagonals = engine.array(np.array([a, 0 * a + 1e-3]))
    slope = to_numpy(grad(engine, lambda a: gp.log_likelihood(T, c, a, U, V, Y))(diagonals))
    assert np.isnan(slope).sum(axis=1).tolist() == [0, len(T)]


@each(["jax"])
def test_a_step_runs_each_kernel_once(engine, spy):
    calls = spy(gp.backprop, "factor_fwd")
    engine.compiled_grad(ours(engine))(engine.array(POINT)).block_until_ready()
    assert len(calls) == 1


@each(["jax"])
def test_nuts_gives_the_posterior_of_celerite2s_own_operations(engine):
    pytest.importorskip("numpyro")
    found, expected = (gp.sample(f, 600) for f in (ours(engine), theirs))
    # The chains part ways by rounding. 600 draws are worth about 250 independent ones.
    assert (abs(found.mean(0) - expected.mean(0)) < 0.35 * expected.std(0)).all()
    np.testing.assert_allclose(found.std(0), expected.std(0), rtol=0.3)


@each(["jax"])
def test_the_laplace_approximation(engine):
    assert_close(gp.laplace(ours(engine)), gp.laplace(dense(engine)), 1e-6)
