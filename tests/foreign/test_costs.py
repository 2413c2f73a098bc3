"""What a foreign function runs, compiles and copies."""

import tracemalloc

import numpy as np
import pytest

import interop
from engines import assert_close, grad, to_numpy
from foreign.directions import crossed, each_compiled, each_direction

X = np.array([0.3, -0.7, 1.1])
ROWS = np.stack([X, 2 * X, -X, X + 1])


def counted(source, runs):
    return crossed(source, lambda xp, x: runs.append(x.shape) or xp.sin(x))


@each_direction()
def test_a_gradient_runs_the_function_once(source, engine):
    runs = []
    f = counted(source, runs)
    assert_close(grad(engine, f)(engine.array(X)), np.cos(X))
    assert len(runs) == 1


@pytest.mark.slow
@each_compiled(["torch", "autograd"])
def test_a_compiled_gradient_runs_it_once_and_tracing_leaves_no_mark(source, engine):
    runs = []
    step = engine.compiled_grad(counted(source, runs))
    for count in 1, 2:
        assert_close(step(engine.array(X)), np.cos(X))
        assert len(runs) == count


@each_compiled(["torch", "jax"])
@pytest.mark.parametrize("order", ["grad of vmap", "vmap of grad"])
def test_vmap_is_the_sources_own(source, engine, order):
    runs = []
    f = counted(source, runs)
    both = grad(engine, engine.vmap(f)) if order[0] == "g" else engine.vmap(grad(engine, f))
    assert_close(both(engine.array(ROWS)), np.cos(ROWS))
    assert runs == [(3,)]


@pytest.mark.slow
@each_compiled()
def test_an_argument_that_is_not_mapped_is_not_repeated(source, engine):
    f = crossed(source, lambda xp, w, x: xp.sum(w @ x))
    w, rows = engine.array((np.ones((300, 300)), np.ones((40, 300))))
    gradients = [
        lambda: grad(engine, lambda w: engine.vmap(f, (None, 0))(w, rows))(w),
        lambda: engine.vmap(grad(engine, lambda x: f(w, x)))(rows),
    ]
    for gradient, expected in zip(gradients, (40, 300)):
        gradient()
        tracemalloc.start()
        result = to_numpy(gradient())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (result == expected).all()
        assert peak < 10 * 300 * 300 * 8


@each_direction(["jax"], ["torch"])
def test_a_jax_function_is_traced_once_for_each_shape(source, engine):
    runs = []
    f = counted(source, runs)
    for x in X, ROWS, 2 * X, 2 * ROWS:
        assert_close((f(engine.array(x)), grad(engine, f)(engine.array(x))), (np.sin(x), np.cos(x)))
    assert runs == [(3,), (4, 3)]


@each_direction(["jax"])
def test_only_the_gradients_that_are_needed(source, engine):
    """JAX has no derivative in the first two arguments."""
    f = interop.foreign(source.jax.scipy.special.betainc, "jax")
    a, b, x = engine.array((np.array(2.0), np.array(1.0), np.array(0.25)))
    assert_close(grad(engine, lambda x: f(a, b, x))(x), 0.5)
    with pytest.raises(
        interop.UnsupportedError, match="jax cannot take this derivative of betainc"
    ):
        grad(engine, lambda a: f(a, b, x))(a)


@each_direction(["torch"])
def test_a_torch_function_is_told_which_gradients_are_needed(source, engine):
    seen = []
    f = crossed(source, lambda xp, a, b: seen.append((a.requires_grad, b.requires_grad)) or a * b)
    x = engine.array(X)
    assert_close(grad(engine, lambda b: f(x, b))(x), X)
    if engine.name == "jax":
        assert_close(engine.jax.jit(grad(engine, lambda a: f(a, x)))(x), X)
    assert seen == [(False, True), (True, False)][: len(seen)]


@each_direction(["jax"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_whatever_the_flag_of_jax(source, engine, dtype):
    f, x = crossed(source, lambda xp, x: xp.sin(x) * xp.ones(3)), engine.array(X.astype(dtype))
    with source.jax.enable_x64(False):
        y, slope = to_numpy((f(x), grad(engine, f)(x)))
        assert not source.jax.config.jax_enable_x64
    assert y.dtype == slope.dtype == dtype
    assert_close((y, slope), (np.sin(X), np.cos(X)), 4 * np.finfo(dtype).eps)


@each_direction(["jax"])
def test_an_integer_that_jax_would_wrap(source, engine):
    f = crossed(source, lambda xp, n: n + 1)
    with source.jax.enable_x64(False), pytest.raises(interop.RuleError, match="too large"):
        f(engine.array(np.array([2**40])))


@each_direction(["jax"])
@pytest.mark.parametrize("integer", [np.int64, np.uint64])
def test_a_static_integer_that_jax_would_wrap(source, engine, integer):
    f, x = crossed(source, lambda xp, x, n: x * n), engine.array(np.float32([1, 2]))
    with source.jax.enable_x64(False):
        assert_close(f(x, integer(3)), np.array([3.0, 6.0]))
        with pytest.raises(interop.RuleError, match="too large"):
            f(x, n=integer(2**40))
    assert_close(f(x, n=integer(2**40)), np.array([2.0**40, 2.0**41]))


@each_direction(callers=["jax"])
def test_an_integer_that_a_calling_jax_would_wrap(source, engine):
    f, x = crossed(source, lambda xp, x, n: x * n), engine.array(np.float32([1]))
    with engine.jax.enable_x64(False):
        assert_close(f(x, np.array([3])), np.array([3.0]))
        with pytest.raises(interop.RuleError, match="do not fit in int32"):
            f(x, np.array([2**40]))


@each_direction(["torch"], ["jax"])
def test_a_primitive_in_a_torch_function_is_mapped_as_a_whole(source, engine):
    sine, runs = interop.primitive(np.sin, host=True, elementwise=True), []
    sine.partials(lambda y, x: interop.namespace(x).cos(x))
    f = crossed(source, lambda xp, x: runs.append(x.shape) or sine(x))
    assert_close(grad(engine, engine.vmap(f))(ROWS), np.cos(ROWS))
    assert_close(engine.vmap(grad(engine, f))(ROWS), np.cos(ROWS))
    assert_close(engine.jax.jacfwd(f)(X), np.diag(np.cos(X)))
    assert runs == [(3,)] * 3


@each_direction(["autograd"], ["torch", "jax"])
def test_operands_cross_with_no_copy(source, engine):
    seen = []
    f, x = crossed(source, lambda xp, x: seen.append(x) or 2 * x), engine.array(np.ones(100_000))
    f(x)
    assert np.shares_memory(seen[0], to_numpy(x))


@each_direction(["torch"], ["jax"])
def test_results_cross_with_no_copy(source, engine):
    seen = []
    f = crossed(source, lambda xp, x: seen.append((y := 2 * x).data_ptr()) or y)
    assert f(engine.array(np.ones(100_000))).unsafe_buffer_pointer() == seen[0]
