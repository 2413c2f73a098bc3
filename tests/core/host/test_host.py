"""Host rules: their closures, and batches."""

import gc
import weakref

import numpy as np
import pytest

import interop
from engines import COMPILING, assert_close, derivative, each, grad, to_numpy
from interop import Spec

RNG = np.random.default_rng(0)
A = RNG.normal(size=(3, 3)) + 3 * np.eye(3)
B = RNG.normal(size=(4, 3))


class Factor:
    """Stands for an object that only host code can use."""

    __slots__ = ("__weakref__", "inverse")

    def __init__(self, a):
        self.inverse = np.linalg.inv(a)


def counted_solve(**options):
    """x = solve(a, b), a list of the shapes of `b` that its code saw, and the live factors."""
    calls, live = [], weakref.WeakSet()

    def factor(a, b):
        calls.append(b.shape)
        live.add(result := Factor(a))
        return result

    @interop.primitive(host=True, out=lambda a, b: Spec(b.shape, b.dtype), **options)
    def solve(a, b):
        return np.einsum("...ij,...j", factor(a, b).inverse, b)

    @solve.rrule
    def _(a, b):
        kept = factor(a, b)
        x = np.einsum("...ij,...j", kept.inverse, b)

        def pullback(dx):
            db = np.einsum("...ji,...j", kept.inverse, dx)
            return -db[..., :, None] * x[..., None, :], db

        return x, pullback

    @solve.frule
    def _(tangents, a, b):
        inverse, (da, db) = factor(a, b).inverse, tangents
        x = np.einsum("...ij,...j", inverse, b)
        return x, np.einsum("...ij,...j", inverse, db - np.einsum("...ij,...j", da, x))

    return solve, calls, live


def both_ways(engine, transform, solve, *args):
    """`transform` of our solve, which must equal that of the engine's."""
    args = engine.array(args)
    ours = to_numpy(transform(lambda a, b: solve(a, b) ** 2)(*args))
    assert_close(ours, transform(lambda a, b: (engine.np.linalg.inv(a) @ b) ** 2)(*args))


def _gradients(engine, f):
    return lambda a, b: grad(engine, lambda args: f(*args))((a, b))


@pytest.mark.slow
@each()
def test_a_gradient_factorizes_once_and_keeps_nothing(engine):
    solve, calls, live = counted_solve()
    both_ways(engine, lambda f: _gradients(engine, f), solve, A, B[0])
    gc.collect()
    assert (len(calls), len(live)) == (1, 0)


@each(COMPILING)
def test_compiled_code_reuses_the_closure(engine):
    solve, calls, live = counted_solve()
    gradient = engine.compiled_grad(lambda args: solve(*args) ** 2)
    for scale in (1, 2, 3):
        x = np.linalg.solve(scale * A, B[0])
        db = np.linalg.solve(scale * A.T, 2 * x)
        assert_close(gradient(engine.array((scale * A, B[0]))), (-np.outer(db, x), db))
    assert (len(calls), len(live)) == (3, 0)


def _jacobian(engine):
    return (engine.torch.func if engine.name == "torch" else engine.jax).jacrev


BATCHES = {
    "value": lambda e, f: e.vmap(f, (None, 0)),
    "vmap of grad": lambda e, f: e.vmap(lambda a, b: grad(e, lambda b: f(a, b))(b), (None, 0)),
    "grad of vmap": lambda e, f: lambda a, b: grad(e, lambda b: e.vmap(f, (None, 0))(a, b))(b),
    "jacobian of vmap": lambda e, f: _jacobian(e)(e.vmap(f, (None, 0)), 1),
    "vmap of jacobian": lambda e, f: e.vmap(_jacobian(e)(f, 1), (None, 0)),
    "vmap of jvp": lambda e, f: e.vmap(lambda a, b: derivative(e, lambda b: f(a, b))(b), (None, 0)),
}


@each(COMPILING)
@pytest.mark.parametrize("name", BATCHES)
@pytest.mark.parametrize("batched", [False, True, ("b",)], ids=str)
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_batch_is_one_call_where_the_code_allows(engine, name, batched, compiled):
    solve, calls, _ = counted_solve(batched=batched)
    wrap = engine.compile if compiled and (engine.name == "jax" or name == "value") else lambda f: f
    both_ways(engine, lambda f: wrap(BATCHES[name](engine, f)), solve, A, B)
    # Compiled forward mode makes one call for the value and one for the tangent.
    times = 2 if compiled and engine.name == "jax" and name == "vmap of jvp" else 1
    assert calls == times * ([(4, 3)] if batched else [(3,)] * 4)


@each(COMPILING)
@pytest.mark.parametrize("batched", [False, True, ("b",)], ids=str)
def test_each_row_gets_its_own_gradient_of_a_shared_argument(engine, batched):
    solve = counted_solve(batched=batched)[0]
    both_ways(engine, lambda f: engine.vmap(_gradients(engine, f), (None, 0)), solve, A, B)
    both_ways(engine, lambda f: _gradients(engine, engine.vmap(f, (None, 0))), solve, A, B)
    jacobian = _jacobian(engine)
    both_ways(engine, lambda f: jacobian(engine.vmap(f, (None, 0)), (0, 1)), solve, A, B)


@each(COMPILING)
def test_mapping_another_argument_loops(engine):
    solve, calls, _ = counted_solve(batched="b")
    both_ways(engine, lambda f: engine.vmap(f, (0, None)), solve, np.stack([A, 2 * A]), B[0])
    assert calls == [(3,)] * 2


@each(COMPILING)
@pytest.mark.parametrize("batched", [False, True], ids=str)
@pytest.mark.parametrize("rows", [0, 1, 2])
def test_nested_and_empty_batches(engine, batched, rows):
    solve, calls, _ = counted_solve(batched=batched)
    a = A * np.arange(1.0, rows + 1)[:, None, None]
    ours = engine.vmap(engine.vmap(_gradients(engine, solve), (None, 0)), (0, None))
    db = np.broadcast_to(np.linalg.solve(a.mT, np.ones(3))[:, None], (rows, 4, 3))
    x = np.linalg.solve(a[:, None], B[..., None])[..., 0]
    assert_close(ours(*engine.array((a, B))), (-db[..., None] * x[..., None, :], db))
    assert len(calls) == (min(rows, 1) if batched else 4 * rows)


@each(COMPILING)
def test_an_elementwise_batch_is_one_call(engine):
    calls = []
    f = interop.primitive(lambda x, w: calls.append(1) or x * w, host=True, elementwise=True)
    f.partials(lambda y, x, w: (w, x))
    mapped = engine.vmap(_gradients(engine, f), (0, None))
    assert_close(mapped(*engine.array((B[:, 0], A))), (np.full(4, A.sum()), B[:, :1, None] + 0 * A))
    assert len(calls) == 1


@each(COMPILING)
def test_eager_transforms_need_no_out(engine):
    cos = interop.primitive(lambda x: np.cos(x), host=True)
    sin = interop.primitive(lambda x: np.sin(x), host=True)
    sin.rrule(host=False)(lambda x: (sin(x), lambda dy: dy * cos(x)))
    cos.rrule(lambda x: (cos(x), lambda dy: -dy * np.sin(x)))
    assert_close(engine.vmap(grad(engine, grad(engine, sin)))(engine.array(B)), -np.sin(B))


@each(COMPILING)
def test_batches_that_cannot_be_stacked(engine):
    ragged = interop.primitive(lambda x: x[x > 0], host=True)
    with pytest.raises(interop.RuleError, match="depends on its arguments' values"):
        engine.vmap(ragged)(engine.array(np.array([[1.0, 1], [1, -1]])))
    total = interop.primitive(lambda x: x.sum(), host=True, batched=True)
    with pytest.raises(interop.RuleError, match="needs the batch axis first"):
        engine.vmap(total)(engine.array(B))


def fused_sine():
    """A kernel for each order, each of which also gives the orders below it."""
    calls = []

    def kernel(order):
        @interop.primitive(host=True, out=lambda x: (x,) * (order + 1))
        def run(x):
            calls.append(order)
            return tuple(np.sin(x + k * np.pi / 2) for k in range(order + 1))

        return run

    value, with_slope, with_curvature = kernel(0), kernel(1), kernel(2)

    @value.rrule(host=False)
    def _(x):
        y, slope = with_slope(x)
        return (y,), lambda dy: dy[0] * slope

    @with_slope.rrule(host=False)
    def _(x):
        y, slope, curvature = with_curvature(x)
        return (y, slope), lambda dy: dy[0] * slope + dy[1] * curvature

    return lambda x: value(x)[0], calls


@each()
def test_first_order_makes_one_call_of_a_fused_kernel(engine):
    (sin, calls), x = fused_sine(), engine.array(B[0])
    ways, mapped = [grad(engine, sin), derivative(engine, sin)], None
    if engine.name in COMPILING:
        mapped = engine.vmap(grad(engine, sin))
        ways += [engine.compiled_grad(sin), mapped]
    if engine.name == "torch":
        ways.append(engine.torch.func.grad(lambda x: sin(x).sum()))
        ways.append(
            lambda x: engine.torch.autograd.grad(
                sin(x := x.clone().requires_grad_()).sum(), x, create_graph=True
            )[0]
        )
    for way in ways:
        calls.clear()
        assert_close(way(x), np.cos(B[0]))
        # The kernel is not declared batched, so a vmap calls it for each row.
        assert calls == [1] * (3 if way is mapped else 1)
    assert_close(grad(engine, grad(engine, sin))(x), -np.sin(B[0]))


@each()
def test_training_on_a_gradient_needs_no_second_kernel_call(engine):
    (sin, calls), x = fused_sine(), engine.array(B[0])
    force = lambda w: grad(engine, lambda x: w * sin(x))(x) ** 2  # noqa: E731
    assert_close(grad(engine, force)(engine.array(B[1])), 2 * B[1] * np.cos(B[0]) ** 2)
    assert calls == [1]


@each()
@pytest.mark.parametrize("view", [lambda y: y, lambda y: y.reshape(2, -1)], ids=["whole", "view"])
def test_a_large_output_is_copied_only_if_the_code_keeps_it(engine, view):
    addresses, kept, x = [], [], np.ones(20_000)

    @interop.primitive(host=True)
    def f(x, *, keep):
        y = 2 * x
        addresses.append(y.ctypes.data)
        kept.extend([y] * keep)
        return view(y)

    g = engine.adapter.register(f)
    fresh, shared = to_numpy((g(x, keep=False), g(x, keep=True)))
    kept[0][...] = 0
    assert_close((fresh, shared), (view(2 * x),) * 2)
    assert engine.name == "jax" or fresh.ctypes.data == addresses[0]
