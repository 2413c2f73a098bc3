"""A graph is pickled to reach other processes, and what a release has stored goes on loading."""

import pickle
import re
from pathlib import Path

import cloudpickle
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from pytensor.graph import vectorize_graph

import interop
from graphs import PYTHON, assert_close, compiled, pushforward, value_and_grad
from interop.rules import linalg, ode, special
from interop_pytensor import stored

DATA = Path(__file__).parents[2] / "data/pytensor"
X = np.array([0.5, 2.0])


def every_program():
    """The files in `DATA` hold its rewritten graph, for each major version of PyTensor."""
    x, xs = pt.vector(), pt.matrix()
    y = special.jv(1.5, x)
    outputs = [*value_and_grad(lambda x: y)(x), pushforward(y, x, x), vectorize_graph(y, {x: xs})]
    outputs.append(linalg.eigh(xs).eigenvalues)
    return pytensor.function([x, xs], outputs, mode=PYTHON.excluding("fusion"))


def check_every_program(f):
    y, slope = scipy.special.jv(1.5, X), scipy.special.jvp(1.5, X)
    assert_close(f(X, np.diag(X)), [y.sum(), slope, slope * X, np.diag(y), X])


def test_a_pickle_names_all_that_is_stored_and_nothing_private():
    data = pickle.dumps(every_program())
    assert not re.findall(rb"interop[\w.]*\._[\w.]*", data)
    assert all(name.encode() in data for name in stored.__all__)
    check_every_program(pickle.loads(data))


def test_what_was_stored_loads():
    paths = sorted(DATA.glob(f"*-pytensor-{pytensor.__version__[0]}.pickle"))
    assert paths
    for path in paths:
        inputs, outputs = pickle.loads(path.read_bytes())
        check_every_program(pytensor.function(inputs, outputs, mode=PYTHON, accept_inplace=True))


def test_a_later_format_is_refused():
    state = special.j0(pt.vector()).owner.op.function.__getstate__() | {"format_version": 99}
    with pytest.raises(interop.RuleError, match="upgrade interop"):
        stored.Function().__setstate__(state)


def test_functions_keep_what_they_captured_and_the_state_of_their_call():
    @interop.primitive
    def applied(fn, x):
        return fn(x)

    applied.rrule(lambda fn, x: interop.rrule_via_ad(lambda fn, x: fn(x), fn, x))
    settings = {"factor": 2}

    def total(x, a, b):
        path = ode.odeint(lambda y, t, _: (a - b * settings["factor"]) * y, x, np.arange(2.0), None)
        return applied(interop.closure(lambda x: b * x), path[-1])

    f = compiled(value_and_grad(total), X, 0.3, 0.4)
    settings["factor"] = 100
    data = cloudpickle.dumps(f)
    assert b"interop_pytensor._" not in data
    growth, s = np.exp(-0.5), X.sum()
    expected = [0.4 * growth * s, np.full(2, 0.4 * growth), 0.4 * growth * s, 0.2 * growth * s]
    assert_close(pickle.loads(data)(X, 0.3, 0.4), expected, rtol=1e-6)


def test_an_object_that_holds_the_graph_which_calls_it():
    class Holder:
        pass

    class Scaler:
        @interop.primitive(host=True, elementwise=True)
        def scaled(self, x):
            return self.factor * x

    scaler = Scaler()
    scaler.factor, scaler.graph = 3, interop.constant(Holder())
    scaler.graph.x = pt.vector()
    scaler.graph.y = scaler.scaled(scaler.graph.x)
    graph = pickle.loads(cloudpickle.dumps(scaler)).graph
    assert_close(graph.y.eval({graph.x: X}, mode=PYTHON), 3 * X)
