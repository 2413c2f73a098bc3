"""The derivatives in data/hard_gradients.json, and how to compute one on each engine.

Each case follows a fault that users of an engine have reported. Its `loss` is a scalar expression
in its `args` and `consts`, differentiated `order` times in the argument `wrt`. `expected` is from
mpmath or a closed form, with complex gradients in torch's convention.
"""

import importlib
import json
import math
from pathlib import Path

import numpy as np

from engines import grad, load, to_numpy

RUNNERS = ("torch", "jax", "jax-jit", "autograd")
MODULES = ("special", "stable", "linalg", "sparse")


def _number(entry):
    return complex(entry["re"], entry["im"]) if entry.keys() == {"re", "im"} else entry


_TEXT = (Path(__file__).parent / "data" / "hard_gradients.json").read_text(encoding="utf-8")
CASES = json.loads(_TEXT.replace('"-inf"', "-Infinity"), object_hook=_number)


def library_function(name):
    for module in MODULES:
        library = importlib.import_module(f"interop.rules.{module}")
        if name in library.__all__:
            return getattr(library, name)
    raise LookupError(f"the rule library has no function {name}")


def _csr(data, indices, indptr):
    size = indptr.shape[0] - 1
    return library_function("CSR")(data, indices, indptr, (size, size))


def _to_csr(matrix):
    size = matrix.shape[0]
    indices, indptr = np.tile(np.arange(size), size), np.arange(size + 1) * size
    return _csr(matrix.reshape(-1), indices, indptr)


def loss_function(case, engine):
    """The case's loss as a function of its `wrt`, written with the engine's own functions."""
    names = {name: getattr(engine.np, name) for name in ("sum", "real", "abs", "exp", "argmax")}
    names |= {"sym": lambda a: (a + a.T) / 2, "csr": _csr, "to_csr": _to_csr}
    names[case["function"]] = library_function(case["function"])
    for name, value in (case["args"] | case["consts"]).items():
        names[name] = value if isinstance(value, int) else engine.array(np.asarray(value))
    return lambda x: eval(case["loss"], names | {case["wrt"]: x})


def hessian(engine, loss, x):
    """In the modes that the engine's own `hessian` uses."""
    gradient = grad(engine, loss)
    basis = engine.array(np.eye(math.prod(x.shape)).reshape(-1, *x.shape))
    if engine.name == "jax":
        rows = engine.vmap(lambda row: engine.jvp(gradient, x, row)[1])(basis)
    else:
        rows = engine.np.stack([*map(engine.vjp(gradient, x)[1], basis)])
    return rows.reshape(2 * x.shape)


def evaluate(case, runner):
    """The case's derivative on one of RUNNERS, as a NumPy array."""
    engine = load(runner.removesuffix("-jit"))
    loss = loss_function(case, engine)
    derivative = grad(engine, loss) if case["order"] == 1 else lambda x: hessian(engine, loss, x)
    if runner.endswith("-jit"):
        derivative = engine.compile(derivative)
    return to_numpy(derivative(engine.array(np.asarray(case["args"][case["wrt"]]))))


def error(case, runner):
    """The largest error in the derivative, relative to its largest entry unless that is 0."""
    expected, computed = np.asarray(case["expected"]), evaluate(case, runner)
    assert computed.shape == expected.shape
    return np.max(abs(computed - expected)) / (np.max(abs(expected)) or 1.0)
