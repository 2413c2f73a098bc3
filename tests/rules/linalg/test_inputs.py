"""Every function on extreme scales, stacks, single precision, and empty or untidy matrices."""

import numpy as np
import pytest

import engines
from engines import assert_close, to_numpy
from interop.rules import linalg
from rules.linalg.calls import CALLS, benign, both_modes, each_call, each_eager_engine

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [float, complex])
HOMOGENEOUS = [name for name, call in CALLS.items() if call.degree is not None]


def test_every_function_has_a_call():
    assert {name.split("-")[0] for name in CALLS} == set(filter(str.islower, linalg.__all__))


@each_eager_engine
@each_dtype
@pytest.mark.parametrize("name", [*HOMOGENEOUS, "logm", "slogdet"])
def test_scale_changes_nothing_else(engine, name, dtype):
    """Directions and cotangents are scaled so that every true answer is representable."""
    fn, degree = CALLS[name].fn, CALLS[name].degree or 0
    a, e, d = (benign(3, 3, dtype=dtype, seed=seed) for seed in range(3))

    def derivatives(c):
        size = c**degree
        _, forward, reverse = both_modes(engine, fn, c * a, c * e, weight=1 / size)

        def gradient(x):
            _, pullback = engine.vjp(fn, x)
            return pullback(engine.array(np.ones_like(forward) / size))

        second = to_numpy(engine.jvp(gradient, *engine.array((c * a, c * d)))[1])
        return forward / size, reverse * c, second * c + reverse * c

    expected = derivatives(1.0)
    for c in 1e-160, 1e160:
        assert_close(derivatives(c), expected, rtol=1e-9)


@pytest.mark.slow
@engines.each([name for name in engines.NAMES if name == "jax"])
@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_scale_survives_the_compiler(engine, name):
    """XLA regroups quotients and flushes subnormal numbers to zero."""
    fn, degree = CALLS[name].fn, CALLS[name].degree
    a, e = (benign(3, 3, dtype=complex, seed=seed) for seed in range(2))

    @engine.compile
    def derivatives(a, e, weight):
        y, pullback = engine.vjp(fn, a)
        return *engine.jvp(fn, a, e), pullback(weight * engines.ones_like(engine, y))

    def rescaled(c):
        y, forward, reverse = to_numpy(derivatives(*engine.array((c * a, c * e, c**-degree))))
        return y * c**-degree, forward * c**-degree, reverse * c

    for c in 1e-160, 1e160:
        assert_close(rescaled(c), rescaled(1.0), rtol=1e-9)


@each_eager_engine
@pytest.mark.parametrize("c", [1e-160, 1e160])
@pytest.mark.parametrize("a", [[[1.0, 2], [3, 5]], [[1.0, 2], [2, 4]]], ids=["regular", "singular"])
@np.errstate(over="ignore")
def test_cofactors_where_the_determinant_is_out_of_range(engine, a, c):
    (p, q), (r, s) = a
    gradient = engines.grad(engine, linalg.det)
    assert_close(gradient(engine.array(c * np.array(a))), c * np.array([[s, -r], [-q, p]]))
    second = engines.derivative(engine, gradient)(engine.array(c * np.array(a)))
    assert_close(second, np.array([[1.0, -1], [-1, 1]]))


@each_eager_engine
@each_call
@pytest.mark.parametrize("count", [2, 30], ids=["few", "many"])
def test_a_stack_is_its_matrices(engine, name, count):
    shape = (count, 1, 3, 3) if CALLS[name].square else (count, 1, 4, 3)
    sizes = np.geomspace(0.1, 10, count)[:, None, None, None]
    a, e = sizes * benign(*shape, dtype=complex), benign(*shape, dtype=complex, seed=1)
    stacked = both_modes(engine, CALLS[name].fn, a, e)
    for i in 0, -1:
        alone = both_modes(engine, CALLS[name].fn, a[i, 0], e[i, 0])
        assert_close([x[i, 0] for x in stacked], alone, rtol=1e-9)


@each_eager_engine
@each_call
@pytest.mark.parametrize("single", [np.float32, np.complex64])
def test_single_precision(engine, name, single):
    dtype = complex if single is np.complex64 else float
    shape = (12, 12) if CALLS[name].square else (12, 15)
    a, e = (benign(*shape, dtype=dtype, seed=seed) for seed in range(2))
    found = both_modes(engine, CALLS[name].fn, a.astype(single), e.astype(single))
    assert all(np.finfo(x.dtype).bits == 32 for x in found)
    for x, expected in zip(found, both_modes(engine, CALLS[name].fn, a, e)):
        np.testing.assert_allclose(x, expected, atol=2e-4 * max(np.abs(expected).max(), 1))


@each_eager_engine
@each_call
def test_empty_matrices_and_stacks(engine, name):
    shapes = [(0, 0), (0, 2, 2)] + ([] if CALLS[name].square else [(0, 2), (2, 0)])
    for shape in shapes:
        a = np.zeros(shape)
        y, dy, gradient = both_modes(engine, CALLS[name].fn, a, a)
        assert_close(y, np.asarray(CALLS[name].fn(a)))
        assert dy.shape == y.shape
        assert not dy.any()
        assert gradient.shape == shape


@each_eager_engine
@each_call
def test_one_by_one(engine, name):
    fn, a, h = CALLS[name].fn, np.array([[2.0]]), 1e-5
    _, forward, reverse = both_modes(engine, fn, a, np.ones((1, 1)))
    slope = (fn(a + h) - fn(a - h)) / (2 * h)
    np.testing.assert_allclose(forward, slope, atol=1e-8)
    np.testing.assert_allclose(reverse, np.real(slope).item(), atol=1e-8)


@each_call
def test_integer_strided_and_read_only_input(name):
    whole, fn = np.array([[4, 1, 0], [1, 5, 2], [0, 2, 9]]), CALLS[name].fn
    strided = np.repeat(whole.astype(float), 2, axis=1)[:, ::2]
    strided.flags.writeable = False
    expected = fn(whole.astype(float))
    assert_close(fn(whole), expected)
    assert_close(fn(strided), expected)


@pytest.mark.parametrize("name", ["det", "expm", "sqrtm", "pinv", "cholesky"])
def test_nested_lists(name):
    fn = CALLS[name].fn
    assert_close(fn([[4, 1], [1, 3]]), fn(np.array([[4.0, 1], [1, 3]])))


@each_eager_engine
@pytest.mark.parametrize("fn", [linalg.solve, lambda a, b: linalg.lstsq(a, b)[0]])
def test_arguments_of_different_dtypes(engine, fn):
    a, b = benign(3, 3).astype(np.float32), np.array([1j, 2, 3])
    found = both_modes(engine, lambda x: fn(x, engine.array(b)), a, a)
    x = np.linalg.solve(a.astype(complex), b)
    gradient = -np.outer(np.linalg.solve(a.T.astype(float), np.ones(3)), x.conj()).real
    assert_close(found, (x, -x, gradient), rtol=1e-6)
    assert found[2].dtype == np.float32


@each_eager_engine
def test_singular_matrices_with_badly_scaled_rows(engine):
    rng = np.random.default_rng(1)
    for _ in range(150):
        scales = 2.0 ** rng.integers(-60, 60, (5, 1))
        a = rng.integers(-9, 9, (5, 4)) @ rng.integers(-9, 9, (4, 5)) * scales
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            linalg.solve(*engine.array((a, np.ones(5))))
