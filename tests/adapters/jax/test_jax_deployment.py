"""`jax.export` and `jet`: array code works, and what cannot is an error that says so."""

import numpy as np
import pytest
import scipy.linalg

import interop
from engines import assert_close
from interop.rules import linalg, stable

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax.experimental.jet import jet  # noqa: E402

X = np.array([0.3, -1.2, 2.6])


@interop.primitive
def sine(x):
    return interop.namespace(x).sin(interop.stop_gradient(x))


sine.partials(lambda y, x: interop.namespace(x).cos(x))

host_sine = interop.primitive(np.sin)
host_sine.partials(lambda y, x: interop.namespace(x).cos(x), host=False)

first_order = interop.primitive(lambda x: np.sin(x), host=True, elementwise=True)
first_order.frule(lambda tangents, x: (np.sin(x), tangents[0] * np.cos(x)))


def exported(fn, *args):
    return jax.export.export(jax.jit(fn))(*args).call


def test_exported_array_code_keeps_its_rule():
    program = exported(lambda x: sine(x).sum(), X)
    assert_close(jax.value_and_grad(program)(X), (np.sin(X).sum(), np.cos(X)))


def test_array_code_is_exported_for_any_size():
    any_size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), X.dtype)
    program = exported(jax.grad(lambda x: sine(x).sum()), any_size)
    assert_close(program(X[:2]), np.cos(X[:2]))


def test_the_librarys_array_code_is_exported():
    a = np.outer(X, X[::-1])
    assert_close(exported(linalg.expm, a)(a), scipy.linalg.expm(a))
    assert_close(exported(stable.logsumexp, X)(X), np.log(np.exp(X).sum()))


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap, jax.jacrev])
def test_host_code_is_not_exported(transform):
    with pytest.raises(interop.UnsupportedError, match=r"sin runs host code, which jax\.export"):
        exported(transform(lambda x: host_sine(x) ** 2), X)


@pytest.mark.parametrize("fn", [sine, host_sine, jax.jit(sine)], ids=["array", "host", "jit"])
def test_jet_follows_the_rule(fn):
    series = [[np.ones(3), X, X**2]]
    assert_close(jet(fn, [X], series), jet(jnp.sin, [X], series))


def test_jet_passes_integers():
    @interop.primitive
    def scaled(x, n):
        return x * x * n, n + 1

    scaled.frule(lambda tangents, x, n: (scaled(x, n), (2 * x * n * tangents[0], None)))
    _, terms = jet(lambda x: scaled(x, jnp.arange(3))[0], [X], [[np.ones(3), np.zeros(3)]])
    assert_close(terms, [2 * X * np.arange(3), 2.0 * np.arange(3)])


def test_jet_beyond_a_host_rule():
    assert_close(jet(first_order, [X], [[X]])[1], [X * np.cos(X)])
    with pytest.raises(interop.UnsupportedError, match="only host rules, which are first order"):
        jet(first_order, [X], [[X, X]])
