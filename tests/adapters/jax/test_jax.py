"""What is particular to JAX."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import interop
import interop_jax
import kinds
from engines import assert_close
from interop_jax import closure_cache

X = np.linspace(0, 1, 8)
each_kind = pytest.mark.parametrize("kind", kinds.KINDS)


def native(x, w):
    return kinds.formula(jnp, x, w)


def gradient(f):
    return jax.value_and_grad(lambda x, w: jnp.sin(f(x, w)).sum(), (0, 1))


@each_kind
def test_without_x64(kind):
    with jax.enable_x64(False):
        for wrap in (lambda f: f, jax.jit):
            results = wrap(gradient(kinds.KINDS[kind]))(X, 0.5)
            assert all(r.dtype == np.float32 for r in jax.tree.leaves(results))
            assert_close(results, gradient(native)(X, 0.5), 1e-5)


def test_a_double_result_of_host_code_without_x64():
    f = interop.primitive(
        lambda x: x.astype(float) ** 2, host=True, out=lambda x: interop.Spec(x.shape, float)
    )
    f.partials(lambda y, x: 2 * x)
    with jax.enable_x64(False):
        for wrap in (lambda f: f, jax.jit):
            assert_close(wrap(jax.grad(lambda x: f(x).sum()))(X), 2 * X, 1e-6)


@each_kind
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_weak_types_and_narrow_floats(kind, dtype):
    x = jnp.asarray(X, dtype)
    y, (dx, dw) = jax.jit(gradient(kinds.KINDS[kind]))(x, 0.5)
    assert (y.dtype, dx.dtype, dw.dtype) == (dtype, dtype, np.float64)
    assert_close(
        dx.astype(float),
        gradient(native)(x.astype(float), 0.5)[1][0],
        8 * float(jnp.finfo(dtype).eps),
    )


def test_array_code_keeps_a_weak_result_weak():
    assert jax.jit(kinds.rrule)(0.3, 0.5).weak_type
    assert interop_jax.register(kinds.rrule)(0.3, 0.5).weak_type


@jax.tree_util.register_pytree_node_class
class Custom:
    def __init__(self, x, scale):
        self.x, self.scale = x, scale

    def tree_flatten(self):
        return (self.x,), self.scale

    @classmethod
    def tree_unflatten(cls, scale, children):
        return cls(*children, scale)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Registered:
    scale: float = dataclasses.field(metadata={"static": True})
    x: jax.Array


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize(
    ("tree", "tangent"),
    [
        (Custom(X, 3.0), lambda dx: Custom(dx, 3.0)),
        (Registered(3.0, X), lambda dx: Registered(3.0, dx)),
        (Registered(3.0, X), lambda dx: {"x": dx}),
    ],
)
def test_registered_pytrees(host, tree, tangent):
    @interop.primitive(host=host, elementwise=True)
    def f(p):
        assert type(p.scale) is float
        return interop.stop_gradient(p.scale * p.x**2)

    f.rrule(lambda p: (f(p), lambda dy: tangent(2 * p.scale * p.x * dy)))
    for wrap in (lambda f: f, jax.jit):
        assert_close(wrap(jax.grad(lambda p: f(p).sum()))(tree).x, 6 * X)


def test_a_random_key_is_data():
    f = interop.primitive(lambda key, x: jax.random.uniform(key, x.shape) * x)
    f.rrule(lambda key, x: (f(key, x), lambda dy: (None, f(key, dy))))
    key = jax.random.key(0)
    assert_close(
        jax.jit(jax.grad(lambda k, x: f(k, x).sum(), 1))(key, X), jax.random.uniform(key, (8,))
    )


def test_compiled_code_is_that_of_a_custom_vjp():
    @jax.custom_vjp
    def by_hand(x):
        return jnp.tanh(x)

    by_hand.defvjp(lambda x: (y := jnp.tanh(x), y), lambda y, dy: (dy * (1 - y * y),))
    ours = interop.primitive(lambda x: jnp.tanh(x))
    ours.rrule(lambda x: (lambda y: (y, lambda dy: dy * (1 - y * y)))(ours(x)))

    def operations(f):
        compiled = jax.jit(jax.value_and_grad(lambda x: (f(x) ** 2).sum())).lower(X).compile()
        return re.findall(r"= (\S+ [\w-]+)\(", compiled.as_text())

    assert operations(ours) == operations(by_hand) != []


def test_a_value_captured_under_jit_is_a_constant():
    @jax.jit
    def step(x, data):
        f = interop.primitive(lambda x: jnp.sin(x * data))
        f.partials(lambda y, x: data * jnp.cos(x * data))
        return f(x), jax.grad(lambda x: f(x).sum())(x)

    assert_close(step(X, 2 * X), (np.sin(2 * X * X), 2 * X * np.cos(2 * X * X)))


def test_a_static_function_is_traced_when_it_is_called():
    f = interop.primitive(lambda fn, x: fn(x))
    f.rrule(lambda fn, x: (f(fn, x), lambda dy: (None, fn(dy))))

    @jax.jit
    def product(x):
        for k in (2, 3, 4):
            x = f(lambda v: v * k, x)  # noqa: B023
        return x

    assert_close(product(X), 24 * X)


@each_kind
def test_no_tracer_leaks(kind):
    with jax.checking_leaks():
        results = jax.jit(jax.vmap(gradient(kinds.KINDS[kind]), (0, None)))(X, 0.5)
    assert_close(results, jax.vmap(gradient(native), (0, None))(X, 0.5))


@pytest.mark.parametrize("kind", ["rrule", "frule", "both", "partials"])
def test_array_rules_stay_on_the_device(kind):
    f, x, w = kinds.KINDS[kind], jnp.asarray(X), jnp.asarray(0.5)
    hessian = jax.jit(jax.hessian(lambda x, w: f(x, w).sum()))
    with jax.transfer_guard("disallow"):
        result = hessian(x, w)
    with jax.transfer_guard_device_to_host("disallow_explicit"):
        gradient(f)(x, w)
    assert "custom_call" not in hessian.lower(x, w).as_text()
    assert_close(result, jax.hessian(lambda x: native(x, w).sum())(x))


def test_host_code_keeps_subnormal_numbers():
    f = interop.primitive(lambda x: (x * 1e-310) * 1e300, host=True, elementwise=True)
    assert_close(jax.jit(f)(X), f(X), 1e-15)
    assert f(X)[-1] > 0


@pytest.fixture
def counted():
    """A host sine, and the list of its rule's runs."""
    runs = []
    sin = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)

    @sin.rrule
    def _(x):
        runs.append(1)
        slope, ballast = np.cos(x), np.zeros(1000)
        return np.sin(x), lambda dy: dy * slope + ballast[0]

    closure_cache.clear()
    return sin, runs


@pytest.mark.parametrize(
    ("limit", "value", "kept"), [("max_entries", 3, 3), ("max_bytes", 25_000, 2)]
)
def test_the_closure_cache_is_bounded_and_never_stale(counted, monkeypatch, limit, value, kept):
    sin, runs = counted
    monkeypatch.setattr(closure_cache, limit, value)
    f = jax.jit(sin)
    passes = [jax.block_until_ready(jax.vjp(f, X * k)) for k in range(6)]
    assert (len(closure_cache), len(runs)) == (kept, 6)
    for k, (_, pullback) in enumerate(passes):
        assert_close(pullback(np.ones(8))[0], np.cos(X * k))
    assert (len(closure_cache), closure_cache.nbytes, len(runs)) == (0, 0, 12 - kept)


def test_a_scan_reuses_each_closure(counted):
    sin, runs = counted
    total = lambda f: lambda x: jax.lax.scan(lambda x, _: (f(x), None), x, length=200)[0].sum()  # noqa: E731
    assert_close(jax.jit(jax.grad(total(sin)))(X), jax.grad(total(jnp.sin))(X))
    assert (len(runs), len(closure_cache)) == (200, 0)


def test_a_forward_pass_with_no_backward_leaves_no_closure(counted):
    sin, _ = counted
    loss = lambda x: (sin(x) ** 2).sum()  # noqa: E731
    jax.block_until_ready(jax.jit(lambda x: jax.value_and_grad(loss)(x)[0])(X))
    jax.block_until_ready(jax.jit(jax.value_and_grad(jax.checkpoint(loss)))(X))
    assert len(closure_cache) == 0


def test_rows_of_a_batch_of_pullbacks_may_be_picked_apart(counted):
    sin, _ = counted
    xs = np.stack([X, 2 * X, 3 * X])
    pullbacks = jax.vmap(lambda x: jax.vjp(sin, x)[1])(xs)
    rows = np.array([2, 2, 0])
    picked = jax.tree.map(lambda leaf: leaf[rows], pullbacks)
    assert_close(jax.vmap(lambda pull: pull(jnp.ones(8))[0])(picked), np.cos(xs[rows]))


def _mesh(kind):
    return jax.make_mesh(
        (4,), ("rows",), (getattr(jax.sharding.AxisType, kind),), devices=jax.devices("cpu")
    )


def _train(f, params, batches):
    step = jax.jit(jax.grad(f))
    for batch in batches:
        params = jax.tree.map(lambda p, g: p - 0.05 * g, params, step(params, batch))
    return params


def test_a_loop_in_which_only_a_captured_value_varies_over_devices():
    def thrice(p):
        return interop.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + p), (0, np.zeros(3))
        )[1]

    sharded = jax.shard_map(thrice, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    with jax.set_mesh(_mesh("Auto")):
        assert_close(jax.jit(sharded)(np.arange(12.0)), 3 * np.arange(12.0))


@each_kind
@pytest.mark.parametrize("way", ["shard_map", "Auto", "Explicit"])
def test_training_on_several_devices(kind, way):
    rng = np.random.default_rng(0)
    params, batches = {"matrix": rng.random((3, 3)) / 3, "w": np.array(0.5)}, rng.random((2, 8, 3))

    def loss(first, second):
        def of(p, x):
            # Before 0.10, JAX cannot transpose `x @ matrix` along an explicitly sharded axis.
            product = (x[..., None] * p["matrix"]).sum(-2)
            return (second(first(product, p["w"]), p["w"]) ** 2).mean()

        return of

    ours = loss(kinds.rrule, kinds.KINDS[kind])
    if way == "shard_map":
        local = ours
        ours = jax.shard_map(
            lambda p, x: jax.lax.pmean(local(p, x), "rows"),
            in_specs=(jax.P(), jax.P("rows")),
            out_specs=jax.P(),
        )
    expected = _train(loss(native, native), params, batches)
    with jax.set_mesh(_mesh("Explicit" if way == "Explicit" else "Auto")):
        sharded = [jax.device_put(batch, jax.P("rows")) for batch in batches]
        assert_close(_train(ours, params, sharded), expected)


@pytest.mark.parametrize("way", ["Auto", "Explicit"])
def test_each_device_runs_elementwise_host_code_on_its_own_shard(way):
    sizes = []
    f = interop.primitive(
        lambda x: sizes.append(x.size) or scipy.special.erf(x), host=True, elementwise=True
    )
    f.partials(host=False)(lambda y, x: 2 / np.sqrt(np.pi) * jnp.exp(-x * x))
    with jax.set_mesh(_mesh(way)):
        y, dx = jax.jit(jax.value_and_grad(lambda x: f(x).sum()))(jax.device_put(X, jax.P("rows")))
    assert_close((y, dx), (scipy.special.erf(X).sum(), 2 / np.sqrt(np.pi) * np.exp(-X * X)))
    assert sizes == [2] * 4


def test_an_eager_gradient_opens_jaxs_tracers_itself(monkeypatch):
    """If JAX renames what that needs, results stay right, and only this shows the slower path."""
    monkeypatch.setattr(interop_jax._apply.RuleOp, "jvp", None)
    gradient = jax.grad(lambda x: kinds.rrule(x, 0.5).sum())(jnp.asarray(X))
    assert_close(gradient, jax.grad(lambda x: native(x, 0.5).sum())(X))


@pytest.mark.parametrize("signs", [[1, -1, 1], [1, 1, 1], [-1, -1, -1]])
def test_a_mapped_cond_pulls_junk_through_the_branch_not_taken(signs):
    exp = interop.primitive(lambda x: np.exp(x), host=True, out=lambda x: x)
    exp.rrule(lambda x: (np.exp(x), lambda dy: dy * np.exp(x)))
    energy = interop.primitive(
        lambda x: x @ x + 1, host=True, out=lambda x: interop.Spec((), x.dtype)
    )
    energy.rrule(lambda x: (x @ x + 1, lambda dy: 2 * dy * x))

    def loss(x):
        return jax.lax.cond(x[0] > 0, lambda x: exp(x).sum(), energy, x)

    xs = np.outer(signs, [0.5, 2.0, 1.0, 0.25])
    expected = np.where(xs > 0, np.exp(xs), 2 * xs)
    assert_close(jax.jit(jax.vmap(jax.grad(loss)))(xs), expected)


def test_a_mapped_row_that_does_not_repeat_is_nan():
    rng = np.random.default_rng(0)

    @interop.primitive(host=True, out=lambda x: x)
    def noisy(x):
        return x if x < 0 else x * rng.uniform()

    noisy.rrule(lambda x: (y := noisy(x), lambda dy: dy * y / x))
    _, pullback = jax.vjp(jax.jit(jax.vmap(noisy)), np.array([-1.0, 1.0]))
    pullback(np.ones(2))  # It uses up the closures.
    np.testing.assert_array_equal(pullback(np.ones(2))[0], [1.0, np.nan])
