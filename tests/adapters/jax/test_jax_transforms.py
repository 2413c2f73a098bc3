"""Each kind of rule under each of JAX's transforms, against JAX's own derivative."""

import itertools

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from kinds import W, X, cells, check_cell

TRANSFORMS = {}


def transform(order=1, name=None, slow=False):
    def add(fn):
        TRANSFORMS[name or fn.__name__] = fn, order, slow
        return fn

    return add


def total(f):
    return lambda x, w: jnp.sin(f(x, w)).sum()


def gradient(f):
    return jax.grad(total(f), (0, 1))


@transform()
def grad(f):
    return jax.value_and_grad(total(f), (0, 1))(X, W)


@transform()
def jvp(f):
    return jax.jvp(f, (X, W), (X / 2, W + 1))


@transform()
def vjp_called_twice(f):
    y, pullback = jax.vjp(jax.jit(f), X, W)
    return pullback(y), pullback(jnp.cos(y))


@transform()
def linearize(f):
    y, linear = jax.linearize(f, X, W)
    return y, linear(X / 2, W + 1), jax.linear_transpose(linear, X, W)(y)


@transform(2)
def hessian(f):
    return jax.jit(jax.hessian(total(f), (0, 1)))(X, W)


def _scanned(f):
    def scanned(x, w):
        last, every = lax.scan(
            lambda x, a: (jnp.sin(f(x, a * w).sum(0)),) * 2, x, jnp.arange(1, 4.0)
        )
        return last + every

    return scanned


@transform()
def scan(f):
    return gradient(_scanned(f))(X, W), jax.jvp(_scanned(f), (X, W), (X, W))


@transform(2, slow=True)
def scan_second_order(f):
    first = lambda x, w: gradient(_scanned(f))(x, w)[0]  # noqa: E731
    return jax.jit(lambda x, w: (gradient(first)(x, w), jax.jvp(first, (x, w), (x, w))))(X, W)


@transform()
def cond(f):
    def branching(x, w):
        return lax.cond(x[0] > 0, f, lambda x, w: f(2 * x, w) + 1, x, w)

    return jax.jit(
        lambda x, w: (gradient(branching)(x, w), jax.vmap(gradient(branching), (0, None))(x * w, w))
    )(X, W)


@transform()
def while_loop(f):
    def looping(x):
        step = lambda state: (state[0] + 1, jnp.sin(f(state[1], W).sum(0)))  # noqa: E731
        return lax.while_loop(lambda state: state[0] < 3, step, (0, x))[1]

    return jax.jvp(looping, (X,), (X / 2,))


@transform()
def eval_shape(f):
    results = jax.eval_shape(lambda x, w: (f(x, w), gradient(f)(x, w)), X, W)
    assert all(result.dtype == jnp.float64 for result in jax.tree.leaves(results))
    return jax.tree.map(lambda result: result.shape, results)


@transform()
def python_scalars(f):
    return gradient(f)(0.3, 0.8), jax.jit(gradient(f))(0.3, 0.8)


def _mapped(f):
    return lambda x: jax.vmap(f, 1)(jnp.stack([x, x / 2], 1))


STEPS = {
    "jacrev": jax.jacrev,
    "jacfwd": jax.jacfwd,
    "vmap": _mapped,
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
}


def _nest(steps):
    def run(f):
        g = lambda x: f(x, W * x[0]).sum(0)  # noqa: E731
        for step in reversed(steps):
            g = STEPS[step](g)
        return g(X)

    return run


def _nestings():
    """Every pair, every order of modes at third order, and each transform between two modes."""
    modes = ("jacrev", "jacfwd")
    yield from itertools.permutations(STEPS, 2)
    yield from ((mode, mode) for mode in modes)
    yield from (("jit", *steps) for steps in itertools.product(modes, repeat=3))
    for outer, between, inner in itertools.product(modes, ("vmap", "jit", "checkpoint"), modes):
        yield "jit", outer, between, inner


for steps in _nestings():
    order = steps.count("jacrev") + steps.count("jacfwd")
    transform(order, "-".join(steps), len(steps) > 2 or order != 1)(_nest(steps))


@pytest.mark.parametrize(
    ("run", "order", "kind", "complex_"), list(cells(TRANSFORMS, complex_is_slow=True))
)
def test_cell(run, order, kind, complex_):
    check_cell(run, order, kind, complex_, jnp)
