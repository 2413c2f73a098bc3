"""One of everything that a user can store. Pickles refer to the functions here, so keep them.

To add the files of a new format, run `python tests/storable.py tests/data/stored/VERSION`. Never
write an old format's files again: they stand for those that users have.
"""

import ast
import contextlib
import functools
import json
import pickle
import pkgutil
import sys
from pathlib import Path

import numpy as np
import scipy.special
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import interop
import interop_conformance
import interop_torch
from interop.adapter import primitives_in
from interop.rules import implicit, linalg, sparse, special
from interop.tree import flatten, unflatten
from interop_conformance.reports.machine import as_json

MATRIX = np.array([[2.0, 1.0], [1.0, 3.0]])


def cube(x, n=3, *, scale=2.0):
    return scale * x**n


# Each rule has a slope of its own, so that a test can tell which one ran.
def cube_rrule(x, n, *, scale):
    return cube(x, n, scale=scale), lambda dy: (scale * dy, None)


def cube_frule(tangents, x, n, *, scale):
    return cube(x, n, scale=scale), 2 * scale * tangents[0]


def cube_partials(y, x, n, *, scale):
    return 3 * scale, None


def like_x(x, n, *, scale):
    return x


def is_matrix(x, n, *, scale):
    return x.ndim == 2


def cube_examples(rng):
    yield interop.Example(rng.normal(size=2))


def erf_partials(y, t):
    return 2 / np.sqrt(np.pi) * np.exp(-(t**2))


named = interop.primitive(cube, static="n")
named.rrule(cube_rrule)


def unnamed():
    """Primitives that pickle by value, with every kind of rule and every option."""
    array = interop.primitive(cube, static="n", accuracy=1e-9)
    array.rrule(cube_rrule, tags="stored")
    array.frule(cube_frule, lazy=True)
    array.partials(cube_partials, when=is_matrix, engines=["torch", "jax", "autograd"])
    array.examples(cube_examples)
    host = interop.primitive(functools.partial(cube, scale=5.0), host=True, out=like_x, batched="x")
    host.frule(cube_frule)
    host.partials(cube_partials, replace=True)
    ufunc = interop.primitive(scipy.special.erf)
    ufunc.partials(erf_partials)
    constant = interop.primitive(cube, elementwise=True, differentiable=False)
    return {"array": array, "host": host, "ufunc": ufunc, "constant": constant}


def with_contracts():
    """What format 3 added."""
    options = {"signature": "(n)->(n)", "dtype": float, "nan_on": ZeroDivisionError}
    kernel = interop.primitive(reciprocal, **options).finite_differences()
    clipped = interop.primitive(cube)
    clipped.rrule(cube_rrule, surrogate=True)
    method = interop.primitive(Gain.power)
    return {"kernel": kernel, "surrogate": clipped, "method": method, "bound": Gain().apply}


def reciprocal(x):
    return np.array([1 / value for value in x.tolist()])


class Gain:
    def power(self, x):
        return x**2

    @interop.primitive
    def apply(self, x):
        return 2 * x


def raised(fn, *args, **kwargs):
    try:
        fn(*args, **kwargs)
    except interop.RuleError as error:
        return type(error)(*error.args)  # Once Dask is loaded, a pickle takes tracebacks along.
    raise AssertionError(f"{fn} raised nothing")


def core_values():
    with interop.record() as ran:
        named(torch.ones(1, requires_grad=True))
    with (opted_out := interop.opt_out("stored", engine="torch")):
        pass
    return {
        "spec": interop.Spec((2, 3), np.float32),
        "zero": interop.ZeroTangent,
        "not_implemented": interop.not_implemented("no formula"),
        "thunk": interop.Thunk(functools.partial(cube, 2.0)),
        "example": interop.Example(MATRIX, k=1).hermitian(0).fixed(0).named("one").first_order(),
        "rule_error": interop.RuleError("misused"),
        "unsupported": interop.UnsupportedError("second order"),
        "no_derivative": interop.NoDerivativeError("f", "x", "no formula"),
        "explanation": interop.explain(named, np.ones(1), engine="torch"),
        "record": ran,
        "opt_out": opted_out,
        "registered": interop_torch.register(special.jv, wrt=1),
        "named": named,
    }


def library_values():
    return {
        "csr": sparse.CSR([1.0, 2.0], [0, 1], [0, 1, 2], (2, 2)),
        "convergence": implicit.ConvergenceError("no root"),
        "singular": raised(linalg.cholesky, -MATRIX),
        **{name: getattr(linalg, name)(MATRIX) for name in ("eig", "eigh", "qr", "slogdet", "svd")},
    }


def library():
    modules = pkgutil.iter_modules(interop.rules.__path__)
    families = [module.name for module in modules if module.name[0] != "_"]
    return {
        (family, name): f
        for family in families
        for name, f in primitives_in(f"interop.rules.{family}").items()
        if f.__module__.startswith(f"interop.rules.{family}")  # special offers some of stable's.
    }


def report():
    """One right result and one wrong."""
    return interop_conformance.check(named, np.ones(1), engines="torch", checks=["value", "vjp"])


def everything():
    return {
        "public": {name: getattr(interop, name) for name in interop.__all__ if name != "tree"},
        "library": library(),
        "unnamed": unnamed(),
        "values": core_values() | library_values(),
    }


class Model(torch.nn.Module):
    """Its own primitive leads back to it."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.5, dtype=torch.float64))
        self.jv = interop_torch.register(special.jv, wrt=1)
        self.stop = interop.stop_gradient
        self.own = interop.primitive(self.double)
        self.own.partials(self.surrogate)

    def double(self, x):
        return 2 * x

    def surrogate(self, y, x):
        return 7.0

    def forward(self, x):
        return self.own(self.jv(1.3, x)) + self.weight * self.stop(x)


class Guarded(torch.nn.Module):
    def forward(self, v, x):
        return interop_torch.register(special.jv, wrt=1)(v, x) + interop_torch.register(cubed)(x)


@interop.primitive
def cubed(x):
    return x**3


@cubed.partials
def _(y, x):
    return 7.0


def guarded_program():
    return torch.export.export(Guarded(), tuple(torch.ones(2, 1, dtype=torch.float64)))


class Traced(torch.nn.Module):
    """A library function of the inexact arrays of one example."""

    def __init__(self, f, example):
        super().__init__()
        self.f, self.kwargs = f, example.kwargs
        self.leaves, self.structure = flatten(example.args)
        self.places = [
            at
            for at, leaf in enumerate(self.leaves)
            if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fc"
        ]
        self.inputs = tuple(torch.tensor(self.leaves[at].copy()) for at in self.places)

    def forward(self, *xs):
        given = dict(zip(self.places, xs))
        leaves = [given.get(at, leaf) for at, leaf in enumerate(self.leaves)]
        ys = flatten(self.f(*unflatten(self.structure, leaves), **self.kwargs))[0]
        return [y for y in ys if isinstance(y, torch.Tensor)]

    def gradient(self, *xs):
        xs = [x.detach().requires_grad_() for x in xs]
        return torch.autograd.grad(sum(y.abs().sum() for y in self(*xs)), xs)


def keys_in(graph):
    return [node.args[0] for node in graph.nodes if str(node.target).startswith("interop.")]


def library_traces():
    """Each example of the library, exported and with its gradient traced, and its inputs."""
    for (family, _), f in library().items():
        if family in ("functional", "implicit", "ode", "sparse"):  # Their statics have no text.
            continue
        for example in f.make_examples(np.random.default_rng(0)):
            traced = Traced(f, example)
            if traced.inputs:
                yield torch.export.export(traced, traced.inputs).module(), traced.inputs
                with contextlib.suppress(RuntimeError, interop.RuleError):  # Some need values.
                    yield make_fx(traced.gradient)(*traced.inputs), traced.inputs


def library_calls():
    """Some arguments for each key, in the traces that another process can run."""
    calls = {}

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if target is torch.ops.interop.call.default:
                calls.setdefault(args[0], []).append([x.detach().clone() for x in args[1]])
            return super().call_function(target, args, kwargs)

    for module, inputs in library_traces():
        if (keys := keys_in(module.graph)) and all(key.startswith("(") for key in keys):
            Recorder(module).run(*inputs)
    return {key: _ordinary(key, seen) for key, seen in sorted(calls.items())}


SPECTRAL = "eig", "eigh", "svd"


def _ordinary(key, seen):
    xs = next((xs for xs in seen if all(0 < x.numel() <= 24 for x in xs)), seen[0])
    if ast.literal_eval(key)[1] in SPECTRAL:  # At a tie, the vectors would be LAPACK's choice.
        return [x + torch.tensor(np.random.default_rng(0).normal(size=x.shape)).to(x) for x in xs]
    return xs


def encoded(x):
    x = x.numpy(force=True)
    return [str(x.dtype), x.shape, " ".join(map(str, x.ravel().tolist()))]


def decoded(dtype, shape, text):
    if dtype == "bool":
        return np.reshape([word == "True" for word in text.split()], shape)
    return np.array(text.split(), dtype).reshape(shape)


def write(folder):
    folder.mkdir(exist_ok=True)
    (folder / "everything.pickle").write_bytes(pickle.dumps(everything()))
    torch.save(Model(), folder / "model.pt")
    program = guarded_program()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "guarded.pt2")
    (folder / "contracts.pickle").write_bytes(pickle.dumps(with_contracts()))
    (folder / "report.pickle").write_bytes(pickle.dumps(report()))
    (folder / "report.json").write_text(as_json(report()))
    calls = [
        [key, [*map(encoded, xs)], [*map(encoded, torch.ops.interop.call(key, xs))]]
        for key, xs in library_calls().items()
    ]
    (folder / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))


if __name__ == "__main__":
    import storable  # So that files name this module, and not `__main__`.

    storable.write(Path(sys.argv[1]))
