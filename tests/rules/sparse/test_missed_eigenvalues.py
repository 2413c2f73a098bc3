"""Spectra of which ARPACK by itself misses or blurs a part."""

import numpy as np
import pytest
import scipy.sparse

import engines
from interop.rules import sparse


def eigenvalues(m, k, **options):
    m = scipy.sparse.csr_array(m)
    return sparse.eigsh(sparse.CSR(m.data, m.indices, m.indptr, m.shape), k, **options)[0]


def path(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


@pytest.mark.parametrize(
    ("which", "expected"),
    [
        ("SA", [0]),
        ("SA", [0, 0, 1]),
        ("SM", [0, 0, 1, 1, 1, 2]),
        ("BE", [0, 0, 1, 70, 70, 70]),
    ],
)
def test_exact_zeros_and_copies(which, expected):
    m = np.diag(np.r_[0, 0, 1, 1, 1, np.arange(2, 60.0), 70, 70, 70])
    np.testing.assert_allclose(eigenvalues(m, len(expected), which=which), expected, atol=1e-12)


def test_a_zero_that_is_close_to_the_next_value():
    assert abs(eigenvalues(np.diag(np.linspace(0, 1, 300)), 1, which="SA")) < 1e-14


def test_a_shift_that_is_all_but_an_eigenvalue():
    ring = path(60)
    ring[0, -1] = ring[-1, 0] = -1
    expected = 2 - 2 * np.cos(np.pi / 30 * np.array([0, 1, 1, 2, 2]))
    np.testing.assert_allclose(eigenvalues(ring, 5, sigma=-1e-12), expected, atol=1e-14, rtol=0)


def test_boundary_conditions_by_a_penalty():
    m = path(60)
    m[0, 0] = m[-1, -1] = 1e30
    expected = 2 - 2 * np.cos(np.pi / 59 * np.arange(1, 5))
    np.testing.assert_allclose(eigenvalues(m, 4, sigma=0), expected, rtol=1e-11)


@engines.each(["autograd"])
def test_small_eigenvalues_in_single_precision_keep_their_own_slopes(engine):
    m = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(2000,) * 2, format="csr")

    def logs(scale):
        a = sparse.CSR(scale * np.float32(m.data), m.indices, m.indptr, m.shape)
        return engine.xp.log(sparse.eigsh(a, 3, sigma=0.0, return_eigenvectors=False))

    np.testing.assert_allclose(engine.grad(logs)(np.float32(1)), 3, rtol=1e-2)
