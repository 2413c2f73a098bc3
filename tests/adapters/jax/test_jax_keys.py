"""Typed random keys are data: in arguments, closures and loops, and for host code."""

import numpy as np
import pytest

import interop
from engines import assert_close
from interop.rules.implicit import fixed_point, root
from interop.rules.ode import odeint

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

KEYS = jax.random.split(jax.random.key(3), 2)
uniform = jax.random.uniform


def host_uniform(key):
    assert (type(key), key.dtype, key.shape) == (np.ndarray, np.uint32, (2,))
    return np.random.default_rng(key).uniform()


def reference_uniform(key):
    return host_uniform(np.asarray(jax.random.key_data(key)))


@interop.primitive(host=True, out=lambda x, key: x)
def on_host(x, key):
    return x * host_uniform(key)


on_host.rrule(lambda x, key: (on_host(x, key), lambda dy: (dy * host_uniform(key), None)))
on_host.frule(lambda tangents, x, key: (on_host(x, key), tangents[0] * host_uniform(key)))


@interop.primitive(host=True, elementwise=True)
def by_keyword(x, *, key):
    return x * host_uniform(key)


by_keyword.partials(lambda y, x, *, key: y / x, host=False)


@interop.primitive
def by_rrule(x, key):
    return x * uniform(key), jax.random.split(key)[0]


by_rrule.rrule(lambda x, key: (by_rrule(x, key), lambda dy: (dy[0] * uniform(key), None)))


@interop.primitive
def by_frule(x, key):
    return x * uniform(key), jax.random.split(key)[0]


by_frule.frule(lambda tangents, x, key: (by_frule(x, key), (tangents[0] * uniform(key), None)))


@interop.primitive
def in_a_loop(x, key):
    def turn(state):
        return state[0] + 1, state[1] * uniform(state[2]), jax.random.split(state[2])[0]

    return interop.while_loop(lambda state: state[0] < 1, turn, (0, x, key))[1]


in_a_loop.rrule(lambda x, key: (in_a_loop(x, key), lambda dy: (dy * uniform(key), None)))


def in_params(x, key):
    return fixed_point(lambda s, p: (s + p[0] * uniform(p[1])) / 2, 0.0, (x, key))


def in_a_closure(x, key):
    return root(lambda s, p: s - p * uniform(key), 0.0, x)


def in_an_ode(x, key):
    return odeint(lambda y, t, p: p[0] * uniform(p[1]), 0.0, jnp.array([0.0, 1.0]), (x, key))[-1]


# Each is x times a number that is drawn from the key.
SCALINGS = {
    "host": (on_host, reference_uniform),
    "keyword": (lambda x, key: by_keyword(x, key=key), reference_uniform),
    "rrule": (lambda x, key: by_rrule(x, key)[0], uniform),
    "frule": (lambda x, key: by_frule(x, key)[0], uniform),
    "loop": (in_a_loop, uniform),
    "params": (in_params, uniform),
    "closure": (in_a_closure, uniform),
    "ode": (in_an_ode, uniform),
}
SOLVERS = ("params", "closure", "ode")
MODES = {
    "eager": lambda f: lambda x, keys: jnp.stack([jnp.stack(f(x, key)) for key in keys]),
    "jit": lambda f: MODES["eager"](jax.jit(f)),
    "vmap": lambda f: jax.vmap(lambda x, key: jnp.stack(f(x, key)), (None, 0)),
    "jit of vmap": lambda f: jax.jit(MODES["vmap"](f)),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in SCALINGS if name not in SOLVERS for mode in MODES]
    + [pytest.param(name, "jit of vmap", marks=pytest.mark.slow) for name in SOLVERS],
)
def test_a_key_passes_as_data(name, mode):
    scaled, draw = SCALINGS[name]

    def value_and_slopes(x, key):
        return *jax.value_and_grad(scaled)(x, key), jax.jacfwd(scaled)(x, key)

    expected = np.outer([draw(key) for key in KEYS], [2, 1, 1])
    assert_close(MODES[mode](value_and_slopes)(2.0, KEYS), expected, rtol=1e-8)


@pytest.mark.parametrize("fn", [by_rrule, by_frule])
def test_a_key_comes_out_of_a_differentiated_call(fn):
    _, key = jax.jit(jax.grad(fn, has_aux=True))(2.0, KEYS[0])
    assert key == jax.random.split(KEYS[0])[0]


def test_host_code_gets_all_the_words_of_a_wider_key():
    words = interop.primitive(lambda key: key, host=True, out=lambda key: key)
    keys = jax.random.split(jax.random.key(3, impl="rbg"), 3)
    np.testing.assert_array_equal(jax.jit(words)(keys), jax.random.key_data(keys))
