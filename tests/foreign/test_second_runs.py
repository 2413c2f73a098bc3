"""A source may be run more than once for one call, or traced in place of being run."""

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
