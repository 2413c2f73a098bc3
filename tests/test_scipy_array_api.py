"""`SCIPY_ARRAY_API=1`, which scikit-learn asks for, wraps SciPy's ufuncs. It changes no result."""

import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import engines
import interop
from interop.adapter import primitives_in
from interop.rules import special
from interop.tree import flatten, unflatten
from test_library import MODULES

X = np.array([0.4, 2.0])


def library_results():
    """The value of each function at its first example, and a derivative in the float arrays."""
    engine, results = engines.load("autograd"), {}
    for module in MODULES:
        for name, function in primitives_in(f"interop.rules.{module}").items():
            example = function.make_examples(np.random.default_rng(0))[0]
            results[module, name] = _value_and_pullback(engine, function, example)
    return results


def _value_and_pullback(engine, function, example):
    leaves, structure = flatten(example.args)
    floats = {i: x for i, x in enumerate(leaves) if getattr(x, "dtype", None) == np.float64}

    def inexact_outputs(arrays):
        args = unflatten(structure, [arrays.get(i, leaf) for i, leaf in enumerate(leaves)])
        return [y for y in flatten(function(*args, **example.kwargs))[0] if y.dtype.kind in "fc"]

    ys, pullback = engine.vjp(inexact_outputs, floats)
    return ys, pullback(ys)


def results_of_a_users_ufunc():
    j0 = interop.primitive(scipy.special.j0)
    j0.partials(lambda y, x: -scipy.special.j1(x))
    results = []
    for engine in map(engines.load, engines.NAMES):
        for function in j0, special.j0:
            compiles = engine.name in engines.COMPILING
            gradient = engine.compiled_grad(function) if compiles else engine.grad(function)
            results.append(engines.to_numpy(gradient(engine.array(X))))
    return results


def with_the_switch_on(function, tmp_path):
    code = f"""if True:
        import pickle, numpy, scipy.special, test_scipy_array_api as tests
        assert not isinstance(scipy.special.j0, numpy.ufunc)
        with open("results", "wb") as file:
            pickle.dump(tests.{function.__name__}(), file)
    """
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    return pickle.loads((tmp_path / "results").read_bytes())


@pytest.mark.slow
def test_the_library_gives_the_same_results(tmp_path):
    np.testing.assert_equal(with_the_switch_on(library_results, tmp_path), library_results())


@pytest.mark.slow
def test_a_users_ufunc_is_host_code_on_every_engine(tmp_path):
    results = with_the_switch_on(results_of_a_users_ufunc, tmp_path)
    np.testing.assert_allclose(results, [-scipy.special.j1(X)] * 2 * len(engines.NAMES), rtol=1e-14)


def test_a_users_own_wrapper_is_kept():
    twice = functools.wraps(scipy.special.erf)(lambda x: 2 * scipy.special.erf(x))
    np.testing.assert_equal(interop.primitive(twice, host=True)(X), 2 * scipy.special.erf(X))
