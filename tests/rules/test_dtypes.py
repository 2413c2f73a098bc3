"""Half precision, long sums, and constants of another dtype beside a tracked argument."""

import numpy as np
import pytest

import interop
from engines import COMPILING, MODES, assert_close, each, grad, to_numpy
from interop.rules import basic, linalg, polynomial, sparse, special, stable
from interop.tree import flatten

COUNT = 70_000  # More than the largest float16.


def _chebyshev(x):
    return polynomial.chebvander(x, 60)[..., -1]


def _of_columns(function, *args):
    return lambda x: function(x, *args, axis=0)


ONES = np.ones((COUNT, 2))
# The first half of each column is 2, so the partial products leave the range of float16.
HALVES = np.repeat([[2.0, 2.0], [0.5, 0.5]], 20, axis=0)
# A function, a point that half precision holds exactly, the value, and the gradient of its sum.
LONG = {
    "norm": (_of_columns(stable.norm), ONES, COUNT**0.5, COUNT**-0.5),
    "norm of order 3": (_of_columns(stable.norm, 3), ONES, COUNT ** (1 / 3), COUNT ** (-2 / 3)),
    "norm of order 1": (_of_columns(stable.norm, 1), ONES / 64, COUNT / 64, 1),
    "logsumexp": (_of_columns(stable.logsumexp), ONES, 1 + np.log(COUNT), 1 / COUNT),
    "prod": (_of_columns(stable.prod), HALVES, 1, 1 / HALVES),
    "cumprod": (lambda x: stable.cumprod(x, 0)[-1], HALVES, 1, 1 / HALVES),
    "masked_min": (_of_columns(basic.masked_min, np.array(True)), ONES, 1, 1 / COUNT),
    "power": (lambda x: stable.power(x, 4097), -np.ones(2), -1, 4097),
    "chebvander": (
        _chebyshev,
        np.full(2, 63 / 64),
        np.cos(60 * np.arccos(63 / 64)),
        60 * np.sin(60 * np.arccos(63 / 64)) / np.sqrt(1 - (63 / 64) ** 2),
    ),
    "vector_norm": (
        lambda x: interop.namespace(x).linalg.vector_norm(x, axis=0),
        ONES,
        COUNT**0.5,
        COUNT**-0.5,
    ),
}
each_long_case = pytest.mark.parametrize("name", LONG)


def _check_half(engine, name, dtype, compiled):
    function, point, value, gradient = LONG[name]
    x = engine.array(point)
    xp = interop.namespace(x)
    x = xp.astype(x, getattr(engine.np, dtype))
    if compiled:
        results = [engine.compile(function)(x), engine.compiled_grad(function)(x)]
    else:
        results = [function(x), grad(engine, function)(x), MODES["forward"](engine, function)(x)]
    slope = np.broadcast_to(gradient, point.shape).reshape(-1, 2).sum(axis=0)
    for result, expected in zip(results, [value, gradient, slope]):
        assert result.dtype == x.dtype
        with np.errstate(over="ignore"):
            expected = np.float16(expected) if dtype == "float16" else expected
        rtol = float(xp.finfo(x.dtype).eps)
        np.testing.assert_allclose(to_numpy(xp.astype(result, xp.float32)), expected, rtol=rtol)


@each(["torch", pytest.param("jax", marks=pytest.mark.slow), "autograd"])
@each_long_case
@np.errstate(over="ignore")
def test_float16_is_rounded_only_once(engine, name):
    _check_half(engine, name, "float16", compiled=False)


@pytest.mark.slow
@each(COMPILING)
@pytest.mark.parametrize("name", ["norm", "logsumexp", "prod"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_compiled_half_precision(engine, name, dtype):
    _check_half(engine, name, dtype, compiled=True)


@each(["torch", "autograd"])
def test_the_gradient_of_a_broadcast_float16(engine):
    def spread(p):
        return stable.xlogy(engine.array(np.ones((5000, 1), np.float16)), p)

    assert_close(grad(engine, spread)(engine.array(np.float16([1, 2]))), np.array([5000, 2500]))


@each(["autograd"])
def test_long_sums_of_numpy_float32(engine):
    x = np.full((10**6, 2), 0.1, np.float32)

    def norms(x):
        return stable.norm(x, 1, axis=0), stable.norm(x, 2, axis=0)

    for computed in norms(x), engine.vjp(norms, x)[0]:
        assert_close(computed, (np.full(2, 1e5), np.full(2, 100)), rtol=1e-6)


def _csr(data):
    return sparse.CSR(data, np.array([0, 2, 0, 1, 1, 2]), np.array([0, 2, 4, 6]), (3, 3))


SQUARE = np.array([[1.0, 0, 1], [1, 1, 0], [0, 1, 1]])
BITS, FULL = np.array([1.0, 0, 1]), np.ones(3)
OF_TWO = {
    "solve": (linalg.solve, SQUARE, BITS),
    "lstsq": (linalg.lstsq, SQUARE[:, :2], BITS),
    "lstsq with a cut-off": (lambda a, b: linalg.lstsq(a, b, 1e-3), SQUARE[:2], BITS[:2]),
    "fractional_matrix_power": (linalg.fractional_matrix_power, np.triu(SQUARE), np.array(1.0)),
    "matmul": (lambda data, x: sparse.matmul(_csr(data), x), np.ones(6), BITS),
    "spsolve": (lambda data, b: sparse.spsolve(_csr(data), b), np.ones(6), BITS),
    "power": (stable.power, FULL, BITS),
    "xlogy": (stable.xlogy, BITS, FULL),
    "logsumexp": (lambda a, b: stable.logsumexp(a, b=b), FULL, BITS),
    "stdtr": (special.stdtr, FULL, BITS),
}


def _check_constant(engine, name, tracked, dtypes):
    function, *args = OF_TWO[name]

    def derivatives(dtype):
        constant = engine.array(args[1 - tracked].astype(dtype))

        def loss(x):
            results = function(constant, x) if tracked else function(x, constant)
            return sum((y * y).sum() for y in flatten(results)[0])

        return [mode(engine, loss)(engine.array(args[tracked])) for mode in MODES.values()]

    expected = derivatives(float)
    for dtype in dtypes:
        np.testing.assert_allclose(
            *(
                np.hstack([d.ravel() for d in to_numpy(pair)])
                for pair in (derivatives(dtype), expected)
            ),
            rtol=1e-6 if np.dtype(dtype).kind == "f" else 1e-13,
            atol=1e-13,
        )


@each(["torch", "autograd"])
@pytest.mark.parametrize("name", OF_TWO)
@pytest.mark.parametrize("tracked", [0, 1])
def test_a_constant_of_any_dtype(engine, name, tracked):
    _check_constant(engine, name, tracked, [int, bool, np.uint8, np.float32])


@pytest.mark.slow
@each(["jax"])
def test_lstsq_of_an_integer_matrix_on_jax(engine):
    _check_constant(engine, "lstsq", 1, [int])


@each(["torch", "autograd"])
@pytest.mark.parametrize("name", ["det", "expm", "sqrtm", "pinv"])
def test_a_float16_matrix_is_computed_in_single_precision(engine, name):
    a = np.triu(SQUARE) * 3
    computed = getattr(linalg, name)(engine.array(a.astype(np.float16)))
    assert to_numpy(computed).dtype == np.float32
    assert_close(computed, getattr(linalg, name)(a), rtol=1e-5)
