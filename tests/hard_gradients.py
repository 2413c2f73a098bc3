"""The derivatives in data/hard_gradients.json, and how to compute one on each engine.

Each case follows a fault that users of an engine have reported. Its `loss` is a scalar expression
in its `args` and `consts`, differentiated `order` times in the argument `wrt`. `expected` is from
mpmath or a closed form, with complex gradients in torch's convention.
"""

import importlib
import json
from pathlib import Path

import numpy as np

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


def loss_function(case, xp, asarray):
    """The case's loss as a function of its `wrt`, written with the engine's own module `xp`."""
    names = {name: getattr(xp, name) for name in ("sum", "real", "abs", "exp", "argmax")}
    names |= {"sym": lambda a: (a + a.T) / 2, "csr": _csr, "to_csr": _to_csr}
    names[case["function"]] = library_function(case["function"])
    for name, value in (case["args"] | case["consts"]).items():
        names[name] = value if isinstance(value, int) else asarray(np.asarray(value))
    return lambda x: eval(case["loss"], names | {case["wrt"]: x})


def evaluate(case, runner):
    """The case's derivative on one of RUNNERS, as a NumPy array."""
    x, first = np.asarray(case["args"][case["wrt"]]), case["order"] == 1
    if runner == "torch":
        import torch

        loss = loss_function(case, torch, torch.as_tensor)
        tracked = torch.tensor(x, requires_grad=True)
        if first:
            return torch.autograd.grad(loss(tracked), tracked)[0].numpy(force=True)
        return torch.autograd.functional.hessian(loss, tracked).numpy(force=True)
    if runner == "autograd":
        import autograd
        import autograd.numpy as anp

        loss = loss_function(case, anp, np.asarray)
        return np.conj((autograd.grad if first else autograd.hessian)(loss)(x))
    import jax
    import jax.numpy as jnp

    derivative = (jax.grad if first else jax.hessian)(loss_function(case, jnp, jnp.asarray))
    return np.conj((jax.jit(derivative) if runner == "jax-jit" else derivative)(jnp.asarray(x)))


def error(case, runner):
    """The largest error in the derivative, relative to its largest entry unless that is 0."""
    expected, computed = np.asarray(case["expected"]), evaluate(case, runner)
    assert computed.shape == expected.shape
    return np.max(abs(computed - expected)) / (np.max(abs(expected)) or 1.0)
