"""An error in the library names the function that was called, and no private part of it."""

import re

import numpy as np
import pytest

import interop
from engines import each, grad
from interop._call import names
from interop._format.primitive import instances
from interop.rules import implicit, linalg, ode

A = np.array([[2.0, 1], [1, 3]])


def escaping(x, p):
    return x / 2 + float(p)


@each(["jax"])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("fixed_point", lambda p: implicit.fixed_point(escaping, 0.0, p)),
        ("root", lambda p: implicit.root(escaping, 0.0, p)),
        ("odeint", lambda p: ode.odeint(lambda y, t, p: escaping(y, p), 1.0, np.arange(2.0), p)),
    ],
)
def test_a_solver_whose_function_leaves_the_engine(engine, name, call):
    with pytest.raises(interop.RuleError, match=f"array code of {name} handed"):
        engine.compile(call)(engine.array(np.array(1.0)))


@each()
@pytest.mark.parametrize(
    "f", [linalg.eigh, linalg.svd, linalg.det, linalg.polar], ids=lambda f: f.__name__
)
@pytest.mark.slow
def test_in_the_backward_pass_too(engine, f, monkeypatch):
    named = []
    monkeypatch.setattr("interop._call.call.Call.remember", lambda call, xs: named.append(call))
    grad(engine, grad(engine, lambda a: interop.tree.flatten(f(a))[0][0] ** 2))(engine.array(A))
    assert f.__name__ in {call.name for call in named}
    assert any(call.primitive.__name__.startswith("_") for call in named)
    assert not any(call.name.startswith("_") for call in named)


def test_a_name_is_public_even_where_a_compiler_hides_the_caller():
    library = [f for f in instances.values() if f.__module__.startswith("interop.rules.")]
    found = {(f.__module__.rpartition(".")[2], f.__name__): names.name_of(f) for f in library}
    assert found["_nonlinear", "_solution"] == "fixed_point or root"
    assert not [name for name in found.values() if re.search(r"(^| )_", name)]
