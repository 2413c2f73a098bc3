"""A source may be run more than once for one call, or traced in place of being run."""

import contextvars
import functools
import random

import numpy as np
import pytest

import interop
from engines import assert_close

torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
jnp = jax.numpy


def test_an_edit_of_an_argument_is_made_once_where_torch_cannot_map():
    def halved(w, x):
        w.mul_(x)
        return w.sum() if x[0] > 0 else -w.sum()

    w, xs = jnp.array([1.0, 2.0]), jnp.arange(1.0, 7.0).reshape(3, 2)
    assert_close(jax.vmap(interop.foreign(halved, "torch"), (None, 0))(w, xs), np.asarray(xs @ w))


def test_and_where_it_has_no_forward_mode():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, dy):
            return 2 * ctx.saved_tensors[0] * dy

    f = interop.foreign(lambda x: Square.apply(x.mul_(2)), "torch")
    assert [y.item() for y in jax.jvp(f, (jnp.ones(1),), (jnp.ones(1),))] == [4, 8]


def test_the_columns_of_a_jacobian_belong_to_one_draw():
    with pytest.raises(interop.RuleError, match="it is random"):
        jax.jacfwd(interop.foreign(lambda x: x * torch.rand(()), "torch"))(jnp.ones(3))
    with pytest.raises(interop.RuleError, match="updates its buffers"):
        jax.jacfwd(interop.foreign(torch.nn.BatchNorm1d(1).double(), "torch"))(jnp.eye(3, 1))


@pytest.mark.parametrize(
    "draw", [random.random, np.random.default_rng(0).random, lambda: torch.rand(()).item()]
)
def test_a_draw_that_mostly_gives_one_trace_is_not_frozen(draw):
    f = interop.foreign(lambda x: x * (draw() < 0.9), "jax")
    assert 200 < sum(f(torch.ones(())) for _ in range(300)) < 300


def test_a_trace_takes_no_draw_from_a_generator_of_torch():
    own, twin = (torch.Generator().manual_seed(0) for _ in range(2))
    f = interop.foreign(lambda x: x * torch.rand((), generator=own).item(), "jax")
    assert [f(torch.ones(())) for _ in range(3)] == [
        torch.rand((), generator=twin) for _ in range(3)
    ]


def _in_a_file(tmp_path):
    path = tmp_path / "k.npy"
    return lambda: np.load(path), lambda k: np.save(path, k)


def _in_a_context(tmp_path):
    variable = contextvars.ContextVar("k")
    return lambda: variable.get(), variable.set


def _in_a_cache(tmp_path):
    settings = functools.cache(lambda: {})
    return lambda: settings()["k"], lambda k: settings().update(k=k)


@pytest.mark.parametrize("place", [_in_a_file, _in_a_context, _in_a_cache])
def test_a_setting_that_a_trace_would_freeze(place, tmp_path):
    read, write = place(tmp_path)
    f = interop.foreign(lambda x: x * read(), "jax")
    for k in 1.0, 2.0, 3.0:
        write(k)
        assert f(torch.ones(())) == k


def test_a_function_that_uses_its_own_count():
    class Decay:
        step = 0

        def __call__(self, x):
            self.step += 1
            return x * 0.5 ** (self.step // 4)

    f = interop.foreign(Decay(), "jax")
    assert [f(torch.ones(())).item() for _ in range(5)] == [1, 1, 1, 0.5, 0.5]


def test_dropout_under_a_checkpoint_of_jax():
    f = interop.foreign(lambda x: torch.nn.functional.dropout(x), "torch")
    y, slope = jax.value_and_grad(jax.checkpoint(lambda x: jnp.sum(f(x) ** 2)))(jnp.arange(1.0, 99))
    assert_close(slope @ jnp.arange(1.0, 99), 2 * y)


def test_rows_that_return_other_keys():
    f = interop.foreign(lambda x: {"up" if x > 0 else "down": x}, "torch")
    with pytest.raises(interop.RuleError, match="other keys"):
        jax.vmap(f)(jnp.array([1.0, -1.0]))


def test_forward_mode_of_a_function_that_takes_its_own_gradient():
    def forces(x):
        x = x if x.requires_grad else x.detach().requires_grad_()
        return torch.autograd.grad((x**3).sum(), x, create_graph=True)[0]

    x = jnp.array([1.0, 2.0])
    assert_close(jax.jvp(interop.foreign(forces, "torch"), (x,), (x,))[1], 6 * x**2)
    assert_close(jax.jacfwd(interop.foreign(forces, "torch"))(x), np.diag(6 * x))


@pytest.mark.parametrize("source", ["jax", "autograd"])
def test_a_function_that_would_draw_again_in_a_checkpoint_of_torch(source):
    from torch.utils.checkpoint import checkpoint

    rng = np.random.default_rng(0)
    f = interop.foreign(lambda x: x * rng.random(x.shape), source)
    y = checkpoint(f, torch.ones(8, dtype=torch.float64, requires_grad=True), use_reentrant=False)
    with pytest.raises(interop.RuleError, match="is random"):
        y.sum().backward()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_running_statistics_in_a_checkpoint_of_jax(wrap):
    norm = torch.nn.BatchNorm1d(1).double()
    f = interop.foreign(lambda x: (norm(x) ** 3).sum(), "torch")
    gradient = wrap(jax.grad(jax.checkpoint(lambda x: f(x))))
    for _ in range(3):
        gradient(np.array([[1.0], [2.0], [6.0]])).block_until_ready()
    np.testing.assert_allclose(norm.running_mean, 3 * (1 - 0.9**3))


def test_an_iterator_loses_nothing_to_a_trace():
    gains = iter([1.0, 2.0, 3.0])
    f = interop.foreign(lambda x: x * next(gains), "jax")
    assert [float(f(torch.ones(()))) for _ in range(3)] == [1, 2, 3]
