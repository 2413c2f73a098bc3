"""Sources that are random, keep state or lack a derivative: the right value, or a clear error."""

import types

import numpy as np
import pytest

import interop
from engines import assert_close, derivative, each_mode, grad, to_numpy
from foreign.directions import crossed, each_compiled, each_direction
from interop import RuleError, UnsupportedError

X = np.array([0.3, -0.7, 1.1])
ROWS = np.stack([X, 2 * X, -X, X + 1])


def first_order_cube(torch, how):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(x.numpy(force=True) ** 3)

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            if how == "NumPy":
                return torch.from_numpy(3 * x.numpy(force=True) ** 2 * dy.numpy(force=True))
            return 3 * x * x * dy

    if how == "marked":
        Cube.backward = staticmethod(torch.autograd.function.once_differentiable(Cube.backward))
    return interop.foreign(lambda x: Cube.apply(x) + x**2, "torch")


@each_direction(["torch"])
@pytest.mark.parametrize("how", ["marked", "NumPy"])
@each_mode
def test_a_backward_pass_with_no_derivative(source, engine, how, mode):
    f, x = first_order_cube(source.torch, how), engine.array(X)
    assert_close(grad(engine, f)(x), 3 * X**2 + 2 * X)
    with pytest.raises(UnsupportedError, match="CubeBackward is once_differentiable"):
        mode(engine, grad(engine, f))(x)
    with pytest.raises(UnsupportedError, match="CubeBackward is once_differentiable"):
        derivative(engine, f)(x)


@each_direction(["torch"])
def test_a_function_of_the_old_style_has_every_transform(source, engine):
    f, x = first_order_cube(source.torch, "plain"), engine.array(X)
    assert_close(derivative(engine, f)(x), 3 * X**2 + 2 * X)
    assert_close(derivative(engine, grad(engine, f))(x), 6 * X + 2)
    if engine.name == "jax":
        assert_close(engine.jax.hessian(lambda x: f(x).sum())(x), np.diag(6 * X + 2))
        assert_close(engine.vmap(grad(engine, f))(ROWS), 3 * ROWS**2 + 2 * ROWS)


def reversed_by_a_hook(torch, x):
    y = x * x
    if y.requires_grad:
        y.register_hook(torch.neg)
    return y


def reversed_by_a_node(torch, x):
    y = x * x
    if y.grad_fn is not None:
        y.grad_fn.register_prehook(lambda dys: (-dys[0],))
    return y


def reversed_by_a_module(torch, x):
    module = torch.nn.Identity()
    module.register_full_backward_hook(lambda _, dxs, dys: (-dxs[0],))
    return module(x * x)


def detached_unless_tracked(torch, x):
    return -x * x if x.requires_grad else -(x.detach() ** 2)


@each_direction(["torch"], ["jax"])
@pytest.mark.parametrize(
    "formula",
    [reversed_by_a_hook, reversed_by_a_node, reversed_by_a_module, detached_unless_tracked],
)
def test_a_function_that_asks_whether_it_is_differentiated(source, engine, formula):
    f = crossed(source, formula)
    assert_close(grad(engine, f)(X), -2 * X)
    assert_close(engine.vmap(grad(engine, f))(ROWS), -2 * ROWS)
    assert_close(grad(engine, engine.vmap(f))(ROWS), -2 * ROWS)
    assert_close(engine.compiled_grad(engine.vmap(engine.vmap(f)))(ROWS), -2 * ROWS)


@each_direction(["torch"], ["jax"])
def test_such_a_function_in_mapped_forward_mode(source, engine):
    f = crossed(source, detached_unless_tracked)
    assert_close(engine.jax.jacfwd(f)(X), np.diag(-2 * X))
    assert_close(engine.jax.hessian(lambda x: f(x).sum())(X), -2 * np.eye(3))


def scaled_under_no_grad(torch, x):
    with torch.no_grad():
        total = x.sum()
    return x**3 / total


@each_direction(["torch"])
@pytest.mark.parametrize("formula", [scaled_under_no_grad, lambda _, x: x**3 / x.data.sum()])
def test_what_a_function_holds_constant_is_so_in_every_mode(source, engine, formula):
    f, x = crossed(source, formula), engine.array(X)
    assert_close(derivative(engine, f)(x), 3 * X**2 / X.sum())
    assert_close(derivative(engine, grad(engine, f))(x), 6 * X / X.sum())
    assert_close(derivative(engine, derivative(engine, f))(x), 6 * X / X.sum())
    if engine.name == "jax":
        for jacobian in engine.jax.jacfwd, engine.jax.jacrev:
            assert_close(jacobian(grad(engine, f))(x), np.diag(6 * X / X.sum()))


@each_direction(["torch"])
def test_no_grad_in_forward_mode_costs_no_second_run(source, engine):
    runs = []
    f = crossed(source, lambda torch, x: runs.append(1) or scaled_under_no_grad(torch, x))
    derivative(engine, f)(engine.array(X))
    assert len(runs) == 1


@each_direction(["torch"], ["jax"])
def test_the_jacobian_of_distances(source, engine):
    points = source.array(ROWS[1:])
    f = crossed(source, lambda torch, x: torch.cdist(points, x[None])[:, 0])
    offsets = X - ROWS[1:]
    assert_close(engine.jax.jacrev(f)(X), offsets / np.linalg.norm(offsets, axis=1, keepdims=True))


@each_direction(["jax"])
def test_a_mode_that_jax_lacks(source, engine):
    jax, x = source.jax, engine.array(X)
    sine = jax.custom_vjp(jax.numpy.sin)
    sine.defvjp(lambda x: (sine(x), x), lambda x, dy: (dy * jax.numpy.cos(x),))
    f = interop.foreign(sine, "jax")
    assert_close(grad(engine, f)(x), np.cos(X))
    with pytest.raises(UnsupportedError, match=r"jax cannot take this derivative.*custom_vjp"):
        derivative(engine, f)(x)
    loop = interop.foreign(
        lambda x: jax.lax.while_loop(lambda v: v[0] < 1, lambda v: 2 * v, x), "jax"
    )
    assert_close(derivative(engine, loop)(x), np.full(3, 4.0))
    with pytest.raises(UnsupportedError, match=r"jax cannot take this derivative.*while_loop"):
        grad(engine, loop)(x)


@each_direction()
def test_the_functions_own_error_is_not_restated(source, engine):
    f = crossed(source, lambda xp, x: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        grad(engine, f)(engine.array(X))


@each_direction()
def test_a_random_function(source, engine):
    rng, x = np.random.default_rng(0), engine.array(X)
    f = crossed(source, lambda xp, x: x * x * rng.uniform(1, 2))
    for draw in np.random.default_rng(0).uniform(1, 2, 2):
        y, pullback = engine.vjp(f, x)
        assert_close((y, pullback(engine.array(np.ones(3)))), (draw * X**2, 2 * draw * X))
    with pytest.raises(RuleError, match="random, or reads state that changed"):
        grad(engine, grad(engine, f))(x)


@each_direction(["torch"])
def test_dropout(source, engine):
    f, x = interop.foreign(source.torch.nn.Dropout(), "torch"), engine.array(np.ones((4, 50)))
    for g in [f, *([engine.vmap(f), engine.compile(f)] if engine.name == "jax" else [])]:
        y, pullback = engine.vjp(g, x)
        assert set(to_numpy(y).ravel()) == {0, 2}
        assert_close(pullback(x), y)


@each_direction(["torch"])
def test_a_module_that_updates_its_buffers(source, engine):
    torch, x = source.torch, engine.array(ROWS)
    ours, plain = (torch.nn.BatchNorm1d(3).double() for _ in range(2))
    f = interop.foreign(ours, "torch")
    step = engine.compiled_grad if engine.name == "jax" else lambda f: grad(engine, f)
    expected = grad(source, lambda x: plain(x) ** 3)(source.array(ROWS))
    assert_close(step(lambda x: f(x) ** 3)(x), expected, 1e-8)
    assert_close(list(ours.buffers()), list(plain.buffers()))
    assert all(p.grad is None for p in ours.parameters())
    with pytest.raises(UnsupportedError, match="updates its buffers"):
        grad(engine, grad(engine, lambda x: f(x) ** 3))(x)


@each_direction(["jax"])
def test_a_jax_function_that_keeps_what_it_computes(source, engine):
    state = {"total": 0.0}

    def running_sum(x):
        state["total"] = state["total"] + x.sum()
        return x + state["total"]

    f = interop.foreign(running_sum, "jax")
    for count in 1, 2:
        assert_close(f(engine.array(X)), X + count * X.sum())


@each_direction()
def test_what_the_function_reads_may_change(source, engine):
    settings = types.SimpleNamespace(k=2.0, table=np.ones(1))
    f, x = crossed(source, lambda xp, x: x * settings.k * settings.table[0]), engine.array(X)
    gradients = [grad(engine, f), *([engine.compiled_grad(f)] if engine.name == "torch" else [])]
    for settings.k, settings.table[0] in (2.0, 1.0), (3.0, 1.0), (3.0, 5.0):
        for gradient in gradients:
            assert_close(gradient(x), np.full(3, settings.k * settings.table[0]))


@each_direction(["torch"], ["jax"])
def test_an_edit_after_jit(source, engine):
    layer = source.torch.nn.Linear(3, 1).double()
    f = engine.compile(interop.foreign(layer, "torch"))
    assert_close(f(X), layer(source.array(X)))
    layer.weight.data += 1
    with pytest.raises(Exception, match="state that changed after the call was compiled"):
        to_numpy(f(X))


@each_direction()
def test_a_tracked_array_that_the_function_captures(source, engine):
    def loss(w):
        return crossed(source, lambda xp, x: x * xp.sin(w))(w)

    with pytest.raises(RuleError, match=f"captured an array that {engine.name} is tracking"):
        grad(engine, loss)(engine.array(X))


@each_direction()
def test_a_tracked_array_two_crossings_away(source, engine):
    def loss(w):
        inner = interop.foreign(lambda x: x * w, engine.name)
        return interop.foreign(inner, source.name)(w)

    with pytest.raises(RuleError, match=f"captured an array that {engine.name} is tracking"):
        grad(engine, loss)(engine.array(X))


@each_direction(["jax", "autograd"])
def test_a_tracked_array_of_the_sources_own_engine(source, engine):
    def loss(w):
        grad(engine, interop.foreign(lambda x: x * w, source.name))(engine.array(X))
        return w

    with pytest.raises(RuleError, match=f"captured an array that {source.name} is tracking"):
        grad(source, loss)(source.array(X))


@each_direction(["torch"])
def test_a_function_that_edits_its_argument_and_reuses_its_result(source, engine):
    kept = source.array(np.zeros(100_000))
    f = interop.foreign(lambda x: (x.mul_(2), kept.copy_(x.detach())), "torch")
    x = engine.array(np.ones(100_000))
    first = f(x)
    assert_close(grad(engine, lambda x: f(3 * x)[0])(x), np.full(100_000, 6.0))
    assert_close((x, *first), [np.full(100_000, k) for k in (1.0, 2.0, 2.0)])


@each_direction(["jax", "autograd"], ["torch"])
def test_the_caller_may_edit_a_result_and_not_an_operand(source, engine):
    table = source.array(np.ones(100_000))
    f, x = crossed(source, lambda xp, x: (x, table, xp.sin(x))), engine.array(np.ones(100_000))
    for y in f(x):
        y += 1
    assert_close((x, table), [np.ones(100_000)] * 2)
    inner = x.clone().requires_grad_() * 1
    y = f(inner)[2]
    inner += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.slow
@each_compiled(["torch", "jax"])
def test_shapes_that_cannot_be_traced(source, engine):
    def branching(xp, x):
        return x * x if x.sum() > 0 else -x

    f, x = crossed(source, branching), engine.array(X)
    assert_close(grad(engine, f)(x), 2 * X)
    assert_close(engine.vmap(f)(engine.array(np.stack([X, -X]))), np.stack([X * X, X]))
    with pytest.raises(UnsupportedError, match=r"cannot find them.*out="):
        engine.compile(f)(x)
    step = engine.compiled_grad(crossed(source, branching, out=lambda x: x))
    assert_close((step(x), step(-x)), (2 * X, -np.ones(3)))


def test_bad_arguments():
    with pytest.raises(RuleError, match="no engine 'tensorflow'"):
        interop.foreign(abs, "tensorflow")
    with pytest.raises(RuleError, match="takes a function"):
        interop.foreign("jax", abs)
