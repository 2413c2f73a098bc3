import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import engines
from engines import assert_close
from interop.rules import linalg, sparse
from interop.rules.sparse import _taylor
from rules.linalg.calls import each_eager_engine

RANDOM = np.random.default_rng(0).normal(size=(4, 4))
UNITS = np.geomspace(1e-6, 1e6, 4)
MATRICES = {
    "zero": 0 * RANDOM,
    "oscillating": 20 * (RANDOM - RANDOM.T),
    "complex": RANDOM + 3j * RANDOM.T,
    "stiff": -30 * RANDOM @ RANDOM.T,
    "nilpotent": 1e4 * np.triu(RANDOM, 1),
    "tiny": 1e-200 * RANDOM,
}


def action(a, *options):
    """Every entry is stored, so the gradient is that of the dense matrix."""
    csr = sparse.CSR(a.reshape(-1), np.tile(np.arange(4), 4), 4 * np.arange(5), (4, 4))
    return sparse.expm_multiply(csr, RANDOM[:, :2], *options)


@each_eager_engine
@pytest.mark.parametrize("name", MATRICES)
def test_against_the_dense_exponential(engine, name):
    a, b = MATRICES[name], RANDOM[:, :2]
    exponential, moved = scipy.linalg.expm_frechet(a, RANDOM.T)
    y, dy = engine.jvp(action, *engine.array((a, 1e-30 * RANDOM.T.astype(a.dtype))))
    assert_close(y, exponential @ b, rtol=1e-10)
    assert_close(dy, 1e-30 * moved @ b, rtol=1e-10)
    expected = scipy.linalg.expm_frechet(a.conj().T, np.ones_like(b) @ b.T)[1]
    assert_close(engines.grad(engine, action)(engine.array(a)), expected, rtol=1e-10)


def test_units_add_no_steps():
    a = UNITS[:, None] * RANDOM / UNITS
    assert _taylor.Exponential(scipy.sparse.csr_array(a), 2e-16).steps < 20
    expected = UNITS[:, None] * scipy.linalg.expm(RANDOM) / UNITS @ RANDOM[:, :2]
    np.testing.assert_allclose(action(a), expected, rtol=1e-11)


@each_eager_engine
def test_states_that_are_not_kept_are_computed_again(engine, monkeypatch):
    gradient, a = engines.grad(engine, action), engine.array(MATRICES["oscillating"])
    expected = gradient(a)
    monkeypatch.setattr(_taylor, "_KEPT", 16)
    assert_close(gradient(a), expected)


@each_eager_engine
@pytest.mark.parametrize("endpoint", [None, False])
def test_several_times(engine, endpoint):
    times = np.linspace(0.5, 2, 3, endpoint=endpoint is None)
    expected = np.stack([scipy.linalg.expm(t * RANDOM) @ RANDOM[:, :2] for t in times])
    y, dy = engine.jvp(lambda t: action(RANDOM, t, t + 1.5, 3, endpoint), *engine.array((0.5, 1.0)))
    assert_close((y, dy), (expected, RANDOM @ expected))


@each_eager_engine
def test_single_precision(engine):
    a = sparse.CSR(engine.array(np.float32([1, -1])), [1, 0], [0, 1, 2], (2, 2))
    y = engines.to_numpy(sparse.expm_multiply(a, np.float32([0, 1])))
    assert y.dtype == np.float32
    assert_close(y, np.array([np.sin(1), np.cos(1)]), rtol=2e-7)


def test_bad_arguments():
    with pytest.raises(linalg.LinAlgError, match="malformed CSR"):
        sparse.expm_multiply(RANDOM, RANDOM)
    with pytest.raises(linalg.LinAlgError, match="'start' and 'stop'"):
        action(RANDOM, 0.0)
    assert np.isnan(action(RANDOM * np.inf)).all()


def test_a_norm_that_would_take_days_is_refused():
    with pytest.raises(linalg.LinAlgError, match="past 1e"):
        sparse.expm_multiply(
            sparse.CSR(np.array([-1e12, 1.0]), [0, 1], [0, 1, 2], (2, 2)), np.ones(2)
        )


@each_eager_engine
def test_times_in_integer_arrays(engine):
    a = MATRICES["oscillating"]
    start, stop = (engine.array(np.array(t, np.uint8)) for t in (2, 1))
    expected = [scipy.linalg.expm(t * a) @ RANDOM[:, :2] for t in np.linspace(2, 1, 4)]
    assert_close(action(engine.array(a), start, stop, 4), np.stack(expected))
