"""`sum_map`, whole and in blocks, against derivatives worked out by hand."""

import importlib
import itertools
import tracemalloc

import numpy as np
import pytest

import interop
from engines import COMPILING, MODES, NAMES, assert_close, derivative, each, each_mode, grad
from engines import to_numpy as numpy_of
from interop.rules.functional import _blocks as blocks
from interop.rules.functional import sum_map

ENGINES = [pytest.param(name, marks=[pytest.mark.slow] * (name == "jax")) for name in NAMES]
X = np.linspace(0.1, 2.0, 30).reshape(2, 3, 5)


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_CPU_TEMPORARIES", 96)
    monkeypatch.setattr(blocks, "_SMALL", 4)
    monkeypatch.setattr(blocks, "_TURN", 4)
    monkeypatch.setattr(blocks, "_FEWEST_TURNS", 2)


@pytest.fixture(params=["whole", "blocks"])
def _blocks(request):
    if request.param == "blocks":
        request.getfixturevalue("_small_blocks")


in_blocks_too = pytest.mark.usefixtures("_blocks")


@each(ENGINES)
@in_blocks_too
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_value_and_both_modes(engine, axis):
    def f(x):
        return sum_map(engine.np.sin, x, axis=axis)

    total = np.sum(np.sin(X), axis=axis, keepdims=True)
    y, pullback = engine.vjp(f, engine.array(X))
    assert_close(y, np.sum(np.sin(X), axis=axis))
    for _ in range(2):
        assert_close(pullback(engine.array(numpy_of(y))), total * np.cos(X))
    assert_close(engine.jvp(f, engine.array(X), engine.array(X))[1], np.sum(X * np.cos(X), axis))


@each(ENGINES)
@in_blocks_too
@each_mode
def test_second_order_in_x_and_a_captured_parameter(engine, mode):
    def f(w):
        return sum_map(lambda v: engine.np.exp(w * v), w * engine.array(X))

    w, e = engine.array(0.7), np.exp(0.49 * X)
    assert_close(mode(engine, f)(w), np.sum(1.4 * X * e))
    for outer in MODES.values():
        assert_close(outer(engine, mode(engine, f))(w), np.sum((2 * X + (1.4 * X) ** 2) * e))


@each(ENGINES)
@in_blocks_too
@each_mode
@pytest.mark.parametrize("x", [X, np.arange(9)], ids=["floats", "integers"])
def test_only_a_captured_parameter_is_tracked(engine, mode, x):
    found = mode(engine, lambda w: sum_map(lambda v: w * w * v, x))(engine.array(3.0))
    assert_close(found, 6.0 * x.sum())


@each(ENGINES)
@in_blocks_too
def test_a_function_that_is_not_holomorphic(engine):
    z = X + 1j * X[::-1]
    assert_close(grad(engine, lambda z: sum_map(lambda v: abs(v) ** 2, z))(engine.array(z)), 2 * z)


@each(ENGINES)
@in_blocks_too
@pytest.mark.parametrize("shape", [X.shape, (5,), (3, 1)])
def test_a_function_that_broadcasts_against_a_captured_array(engine, shape):
    target = np.random.default_rng(0).normal(size=shape)
    constant = engine.array(target)
    found = grad(engine, lambda x: sum_map(lambda v: (v - constant) ** 2, x))(engine.array(X))
    assert_close(found, 2 * (X - target))


@each(ENGINES)
@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize(("shape", "axis"), [((3, 11), None), ((11,), 0), ((3, 1), 1)])
def test_derivatives_in_a_captured_array_that_is_cut(engine, shape, axis):
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(3, 11)), rng.normal(size=shape)

    def f(arguments):
        x, target, scale = arguments
        return sum_map(lambda v: scale * (v - 2 * target) ** 2, x, axis=axis)

    def derivatives(point):
        return f(point), grad(engine, f)(point), derivative(engine, f)(point)

    gap, point = x - 2 * target, engine.array((x, target, 0.5))
    by_target = -2 * gap.sum({(11,): 0, (3, 1): 1}.get(shape, ())).reshape(shape)
    expected = (
        np.sum(gap**2 / 2, axis),
        (gap, by_target, np.sum(gap**2)),
        np.sum(gap**2 - gap, axis),
    )
    compiled = engine.compile(derivatives) if engine.name == "jax" else derivatives
    assert_close(compiled(point), expected)


@pytest.mark.slow
@each([name for name in NAMES if name == "jax"])
@pytest.mark.usefixtures("_small_blocks")
def test_a_captured_numpy_array_keeps_its_precision(engine):
    times = 1e9 + X
    with engine.jax.enable_x64(False):
        found = sum_map(lambda v: v * (times - 1e9), engine.array(np.float32(X)))
    assert_close(found, np.sum(X * X), rtol=1e-6)


NOT_BROADCAST = {
    "its largest": lambda xp, v, t: v * t / xp.maximum(xp.max(t), xp.ones_like(v)),
    "its length": lambda xp, v, t: v * t / len(t),
    "a table": lambda xp, v, t: v * t[1 * (v > 1)],
    "a table and a target": lambda xp, v, t: v * t * t[1 * (v > 1)],
    "a product": lambda xp, v, t: v * t * (t @ t > 50),
    "a branch": lambda xp, v, t: v * t if (t > 1).any() else v,
}


@each(ENGINES)
@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("use", NOT_BROADCAST.values(), ids=NOT_BROADCAST)
def test_a_captured_array_that_is_needed_whole_is_not_cut(engine, use):
    x, table = np.linspace(0, 2, 130), np.where(np.arange(130) == 1, 9.0, 0.5)
    captured = engine.array(table)
    found = engine.vjp(lambda x: sum_map(lambda v: use(engine.np, v, captured), x), engine.array(x))
    assert_close(found[0], np.sum(use(np, x, table)))


@each(ENGINES)
@in_blocks_too
def test_a_function_that_mixes_elements_is_not_split(engine):
    found = grad(engine, lambda x: sum_map(lambda v: (v - engine.np.mean(v)) ** 2, x))
    assert_close(found(engine.array(X)), 2 * (X - X.mean()))


@each(ENGINES)
@in_blocks_too
def test_settings_that_a_loop_edits_beside_a_target(engine):
    target = engine.array(2 * X)

    def total(x):
        settings, result = {}, 0
        for settings["k"] in (1.0, 10.0):
            result = result + sum_map(lambda v: settings["k"] * (v - target) ** 2, x, axis=0)
        return result

    assert_close(grad(engine, total)(engine.array(X)), -22 * X)
    assert_close(grad(engine, grad(engine, total))(engine.array(X)), 22 * X**0)


MIXING = {
    "masked": lambda xp, v, t: (v - xp.log(xp.sum(xp.exp(v), axis=-1, keepdims=True))) * t,
    "size": lambda xp, v, t: 1e-20 * (v + t) ** 2 / v.shape[-1],
    "first axis": lambda xp, v, t: (v - xp.mean(v, axis=0)) * t,
    "running": lambda xp, v, t: xp.cumulative_sum(v, axis=-1) * t,
}


@each(ENGINES)
@in_blocks_too
@pytest.mark.parametrize("mix", MIXING.values(), ids=MIXING)
def test_mixing_that_the_values_hide(engine, mix):
    target = np.zeros((12, 40))
    target[1, 3] = 1
    t, x = engine.array((target, 0 * target))

    def f(v):
        return mix(interop.namespace(v, t), v, t)

    expected = grad(engine, lambda x: f(x).sum())(x)
    assert_close(grad(engine, lambda x: sum_map(f, x))(x), expected)


def test_mixing_that_only_an_outlier_brings_about():
    x = np.random.default_rng(0).normal(size=200_000)
    x[12345] = 1000

    def f(v):
        return (v / np.maximum(abs(v).max() / 10, 1)) ** 2

    assert_close(sum_map(f, x), f(x).sum())


def _every_order(engine, loss, x):
    """The value of a quadratic form, beside what each kind of derivative says that it is."""
    y, pullback = engine.vjp(loss, x)
    pullback(engine.array(1.0))
    yield y, (pullback(engine.array(1.0)) * x).sum() / 2
    y, dy = engine.jvp(loss, x, x)
    yield y, dy / 2

    def with_gradient(x):
        y, pullback = engine.vjp(loss, x)
        return y, pullback(engine.array(1.0))

    (y, _), (_, curvature) = engine.jvp(with_gradient, x, x)
    yield y, (curvature * x).sum() / 2
    (y, _), pullback = engine.vjp(with_gradient, x)
    yield y, (pullback((0 * y, x)) * x).sum() / 2


DRAWS = {
    "a number": lambda rng, v: rng.normal(),
    "an array": lambda rng, v: rng.normal(size=v.shape),
    "a row": lambda rng, v: rng.normal(size=5),
}


@each(ENGINES)
@in_blocks_too
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_function_that_draws_from_a_generator(engine, draw):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)

    def loss(x):
        return sum_map(lambda v: engine.array(draw(rng, v)) * v * v, x)

    for y, from_derivative in _every_order(engine, loss, engine.array(X)):
        expected = np.sum(draw(twin, X) * X * X)
        assert_close((y, from_derivative), (expected, expected))


@each([name for name in NAMES if name == "torch"])
@in_blocks_too
def test_dropout(engine):
    net = engine.torch.nn.Dropout(0.5)
    for y, from_derivative in _every_order(
        engine, lambda x: sum_map(lambda v: net(v) * v, x), engine.array(X)
    ):
        assert_close(from_derivative, y)


@each([name for name in NAMES if name == "jax"])
@in_blocks_too
def test_a_number_that_differs_at_each_call_under_jit(engine):
    count = itertools.count(3)
    gradient = engine.compiled_grad(lambda x: sum_map(lambda v: next(count) * v * v, x))
    assert_close(gradient(engine.array(X)), 6 * X)


@each(ENGINES)
@in_blocks_too
def test_a_class_attribute_that_a_loop_changes(engine):
    class Settings:
        rate = 0.0

    def total(x):
        result = 0
        for Settings.rate in (1.0, 10.0):
            result = result + sum_map(lambda v: Settings.rate * v**2, x, axis=0)
        Settings.rate = 100.0
        return result

    assert_close(grad(engine, total)(engine.array(0 * X)), 0 * X)
    assert_close(grad(engine, total)(engine.array(X)), 22 * X)
    assert_close(grad(engine, grad(engine, total))(engine.array(0 * X)), 22 * X**0)


@each(ENGINES)
@in_blocks_too
def test_a_constant_in_which_the_engine_has_no_derivative(engine):
    module = {"torch": "torch.special", "jax": "jax.scipy.special"}
    gammainc = importlib.import_module(module.get(engine.name, "autograd.scipy.special")).gammainc
    found = grad(engine, lambda x: sum_map(lambda v: gammainc(engine.array(1.0), v), x))
    assert_close(found(engine.array(X)), np.exp(-X))


@each(ENGINES)
def test_a_captured_constant_that_has_no_derivative(engine):
    scale = interop.primitive(lambda a, v: a * v, elementwise=True)
    scale.partials(lambda y, a, v: (interop.not_implemented("a is fixed"), a))
    a = engine.array(3.0)
    assert_close(
        grad(engine, lambda x: sum_map(lambda v: scale(a, v), x))(engine.array(X)), 3 + 0 * X
    )
    with pytest.raises(interop.NoDerivativeError, match="a is fixed"):
        grad(engine, lambda a: sum_map(lambda v: scale(a, v), X))(a)


@each(ENGINES)
def test_a_variable_that_changes_before_the_backward_pass(engine):
    def powers(x):
        total = 0
        for k in (1, 2, 3):
            total = total + sum_map(lambda v: v**k, x)  # noqa: B023
        return total

    scope = {"sum_map": sum_map}
    exec(
        "def powers(x):\n global k\n k = 2\n y = sum_map(lambda v: v**k, x)\n k = 5\n return y",
        scope,
    )
    assert_close(grad(engine, powers)(engine.array(X)), 1 + 2 * X + 3 * X**2)
    assert_close(grad(engine, scope["powers"])(engine.array(X)), 2 * X)


def _cube(v):
    return v**3


@each(COMPILING)
@pytest.mark.slow
@in_blocks_too
def test_compiled_and_mapped(engine):
    def f(x):
        return sum_map(_cube, x, axis=0)

    x = engine.array(X)
    assert_close(engine.compiled_grad(f)(x), 3 * X**2)
    assert_close(engine.vmap(grad(engine, f))(x), 3 * X**2)
    assert_close(engine.vmap(derivative(engine, f))(x), np.sum(3 * X**2, axis=1))
    weights = np.arange(30.0).reshape(2, 3, 5)
    found = engine.vmap(lambda dy: engine.vjp(f, x)[1](dy))(engine.array(weights))
    assert_close(found, weights[:, None] * 3 * X**2)


@each([name for name in NAMES if name == "torch"])
@in_blocks_too
def test_a_torch_module(engine):
    torch = engine.torch
    net, x = torch.nn.PReLU().double(), engine.array(X - 1)
    found = torch.autograd.grad(sum_map(net, x), net.weight)
    assert_close(found, np.array([np.minimum(X - 1, 0).sum()]))


@each([name for name in NAMES if name == "torch"])
def test_it_never_leaves_the_device(engine):
    x = engine.torch.empty(3_000_000, device="meta", requires_grad=True)
    (gradient,) = engine.torch.autograd.grad(sum_map(engine.np.sin, x), x)
    assert (gradient.device, gradient.shape, gradient.dtype) == (x.device, x.shape, x.dtype)


@pytest.mark.parametrize("x", [2.0, 2, [1.0, 2.0], np.zeros((0, 3)), X.T[::2], np.float32(X)])
def test_input_as_it_comes(x):
    np.testing.assert_array_equal(sum_map(np.square, x), np.sum(np.square(x)), strict=True)


def test_float32_blocks_add_up_accurately():
    total = sum_map(np.abs, np.full(2_000_000, 0.1, np.float32))
    assert total.dtype == np.float32
    assert total == pytest.approx(200_000, rel=1e-6)


@pytest.mark.parametrize(
    ("f", "message"),
    [(np.sum, r"shape \(\)"), (lambda v: (v, v), "a tuple"), (X, "Pass a function")],
)
def test_what_is_no_elementwise_function(f, message):
    with pytest.raises(interop.RuleError, match=message):
        sum_map(f, X)


def _chain(xp, v, depth):
    for _ in range(depth):
        v = xp.tanh(v) * v
    return v


def _peak(engine, loss, x):
    """Bytes for a value and its gradient, the input excluded."""
    if engine.name == "jax":
        both = engine.jax.jit(engine.jax.value_and_grad(loss))
        buffers = both.lower(x).compile().memory_analysis()
        return buffers.temp_size_in_bytes + buffers.output_size_in_bytes
    if engine.name == "torch":
        return _torch_peak(engine.torch, lambda: loss(x.requires_grad_()).backward())
    grad(engine, lambda x: sum_map(abs, x))(np.ones(2))  # Imports are not to be counted.
    tracemalloc.start()
    try:
        engine.autograd.value_and_grad(loss)(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _torch_peak(torch, run):
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


PEAKS = {
    "shallow": ((4_000_000,), None, None, 1),
    "deep": ((4_000_000,), None, None, 20),
    "a prime size and a target": ((4_000_037,), None, (4_000_037,), 3),
    "rows": ((2000, 2000), 1, (2000,), 3),
    "columns": ((2000, 2000), 0, (2000, 1), 3),
    "few long rows": ((3, 1_333_357), 1, None, 3),
}


@each()
@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis", "captured", "depth"), PEAKS.values(), ids=PEAKS)
def test_peak_memory_is_little_more_than_the_gradient(engine, shape, axis, captured, depth):
    x, target = np.full(shape, 9.0), engine.array(np.ones(captured)) if captured else 1.0

    def loss(x):
        return engine.np.sum(sum_map(lambda v: _chain(engine.np, v - target, depth), x, axis=axis))

    assert _peak(engine, loss, engine.array(x)) <= 1.25 * x.nbytes


@each()
@pytest.mark.slow
def test_peak_memory_with_a_captured_threshold(engine):
    x, floor = engine.array((np.ones(4_000_000), np.zeros(4_000_000)))

    def loss(x):
        return sum_map(lambda v: engine.np.where(v > floor, v * v, v - floor), x)

    assert _peak(engine, loss, x) <= 1.25 * x.nbytes


@each()
@pytest.mark.slow
def test_peak_memory_with_functions_of_a_captured_array(engine):
    x, width = engine.array((np.ones(4_000_000), np.ones(4_000_000)))

    def loss(x):
        xp = interop.namespace(x)
        return sum_map(lambda v: xp.logaddexp(v, 0.0) / width**2 + xp.log(width) / len(v), x)

    assert _peak(engine, loss, x) <= 1.25 * x.nbytes


@each([name for name in NAMES if name == "torch"])
@pytest.mark.slow
def test_peak_memory_when_mapped(engine):
    torch, x = engine.torch, engine.array(np.ones((2, 4_000_000)))

    def loss(x):
        return sum_map(lambda v: _chain(torch, v, 3), x)

    assert _torch_peak(torch, lambda: torch.vmap(torch.func.grad(loss))(x)) <= 1.25 * x.nbytes
    x.requires_grad_()
    assert _torch_peak(torch, lambda: torch.vmap(loss)(x).sum().backward()) <= 1.25 * x.nbytes


@each([name for name in NAMES if name == "torch"])
@in_blocks_too
def test_a_mapped_function_that_mixes_elements_is_not_split(engine):
    x = np.stack([0 * X, X])
    found = engine.vmap(lambda x: sum_map(lambda v: (v - v.mean()) ** 2, x))(engine.array(x))
    assert_close(found, np.array([0, X.var() * X.size]))


@each(COMPILING)
@pytest.mark.slow
@in_blocks_too
def test_a_compiled_function_that_mixes_elements_is_not_split(engine):
    found = engine.compile(lambda x: sum_map(lambda v: (v - v.mean()) ** 2, x))(engine.array(X))
    assert_close(found, X.var() * X.size)


@each([name for name in NAMES if name == "jax"])
@in_blocks_too
@pytest.mark.parametrize("kind", ["Auto", "Explicit", "shard_map"])
def test_a_sharded_array(engine, kind):
    jax, x = engine.jax, np.linspace(0, 1, 1024)
    axis_type = getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Auto)

    def f(x):
        return sum_map(engine.np.sin, x)

    def by_shards(x):
        return jax.shard_map(
            lambda x: jax.lax.psum(f(x), "i"), in_specs=jax.P("i"), out_specs=jax.P()
        )(x)

    with jax.set_mesh(jax.make_mesh((4,), ("i",), (axis_type,))):
        both = jax.jit(jax.value_and_grad(by_shards if kind == "shard_map" else f))
        assert_close(both(jax.device_put(x, jax.P("i"))), (np.sin(x).sum(), np.cos(x)))


@each([name for name in NAMES if name == "torch"])
@in_blocks_too
def test_torch_func_and_a_graph_that_is_kept(engine):
    torch, x = engine.torch, engine.array(X)
    y, pullback = torch.func.vjp(lambda x: sum_map(torch.sin, x), x)
    assert_close([pullback(y * 0 + 2), pullback(y * 0 + 3)], [2 * np.cos(X), 3 * np.cos(X)])
    assert_close(torch.func.jacrev(lambda x: sum_map(torch.sin, x))(x), np.cos(X))
    y = sum_map(torch.sin, x.requires_grad_())
    (2 * y).backward(retain_graph=True)
    (3 * y).backward()
    assert_close(x.grad, 5 * np.cos(X))


@each(["torch", "autograd"])
@pytest.mark.usefixtures("_small_blocks")
def test_a_scaled_loss_in_half_precision(engine):
    def loss(x):
        return 65536 * sum_map(lambda v: 1e-8 * engine.xp.astype(v, engine.xp.float32) ** 2, x)

    found = grad(engine, loss)(engine.array(np.float16(X)))
    assert_close(found, 65536 * 2e-8 * X, rtol=2e-3)
