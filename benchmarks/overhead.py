"""What a rule costs beside hand-written glue, on 8 elements, for value and gradient."""

import functools
import operator
import re
import subprocess
import sys

import autograd
import autograd.extend
import jax
import jax.numpy as jnp
import numpy as np
import torch
from steps import Autograd, Jax, Torch
from timing import duration, print_table, side_by_side

import interop

AUTOGRAD, JAX, TORCH = Autograd(), Jax(), Torch()
X = np.linspace(0.1, 1, 8)
CALLS = 20
"""Calls in a chain, so that the fixed cost of starting a backward pass does not hide theirs."""


@interop.primitive
def array_rule(x):
    return interop.namespace(x).tanh(x)


@array_rule.rrule
def _(x):
    y = array_rule(x)
    return y, lambda dy: dy * (1 - y * y)


@interop.primitive(host=True, elementwise=True)
def host_rule(x):
    return np.tanh(x)


@host_rule.rrule
def _(x):
    y = np.tanh(x)
    return y, lambda dy: dy * (1 - y * y)


@interop.primitive
def with_keyword(x, *, k):
    return interop.namespace(x).tanh(k * x)


with_keyword.partials(lambda y, x, *, k: k * (1 - y * y))


@interop.primitive
def with_trees(p):
    xp = interop.namespace(p)
    return xp.tanh(p["x"]), p["w"] * 2


@with_trees.rrule
def _(p):
    y, z = with_trees(p)
    return (y, z), lambda d: {"x": d[0] * (1 - y * y), "w": d[1] * 2}


def by_trees(f):
    return lambda x: operator.mul(*f({"x": x, "w": x}))


class TorchKeywordGlue(torch.autograd.Function):
    @staticmethod
    def forward(x, k):
        return torch.tanh(k * x)

    @staticmethod
    def setup_context(ctx, inputs, y):
        ctx.k = inputs[1]
        ctx.save_for_backward(y)

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        return dy * (ctx.k * (1 - y * y)), None


class TorchTreeGlue(torch.autograd.Function):
    @staticmethod
    def forward(x, w):
        return torch.tanh(x), w * 2

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(outputs[0])

    @staticmethod
    def backward(ctx, dy, dz):
        (y,) = ctx.saved_tensors
        return dy * (1 - y * y), dz * 2


class TorchGlue(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return torch.tanh(x)

    @staticmethod
    def setup_context(ctx, inputs, y):
        ctx.save_for_backward(y)

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        return dy * (1 - y * y)


class TorchHostGlue(TorchGlue):
    @staticmethod
    def forward(x):
        return torch.from_numpy(np.tanh(x.detach().numpy()))

    @staticmethod
    def backward(ctx, dy):
        y = ctx.saved_tensors[0].detach().numpy()
        return torch.from_numpy(dy.numpy() * (1 - y * y))


autograd_glue = autograd.extend.primitive(lambda x: np.tanh(x))
autograd.extend.defvjp(autograd_glue, lambda y, x: lambda dy: dy * (1 - y * y))


def jax_glue(value, pullback):
    f = jax.custom_vjp(value)
    f.defvjp(lambda x: (y := value(x), y), lambda y, dy: (pullback(y, dy),))
    return f


def slope(y, dy):
    return dy * (1 - y * y)


def by_callback(fn):
    return lambda *xs: jax.pure_callback(fn, jax.ShapeDtypeStruct(xs[0].shape, xs[0].dtype), *xs)


jax_array_glue = jax_glue(lambda x: jnp.tanh(x), slope)
jax_host_glue = jax_glue(
    by_callback(np.tanh), by_callback(lambda y, dy: slope(np.asarray(y), np.asarray(dy)))
)


def chain(f):
    def loss(x):
        for _ in range(CALLS):
            x = f(x)
        return x.sum()

    return loss


def timed(engine, way, *functions):
    return [way(chain(f), engine.array(X)) for f in functions]


def xla_operations(f):
    compiled = jax.jit(jax.value_and_grad(chain(f))).lower(X).compile()
    return re.findall(r"= (\S+ [\w-]+)\(", compiled.as_text())


def torch_operations(f):
    """What reaches the compiler's back end, less the operations that move no data."""
    from torch._dynamo.backends.common import aot_autograd

    seen = []

    def note(graph, inputs):
        seen.extend(str(node.target) for node in graph.graph.nodes if node.op == "call_function")
        return torch._functorch.aot_autograd.make_boxed_func(graph.forward)

    torch.compiler.reset()
    TORCH.reverse(torch.compile(chain(f), backend=aot_autograd(fw_compiler=note)), TORCH.array(X))()
    return [name for name in seen if not re.search("detach|alias", name)]


def importing(module):
    return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)


def rows():
    for name, against, operations, glue in [
        ("`jax.jit`", "`custom_vjp`", xla_operations, jax_array_glue),
        ("`torch.compile`", "a `Function`", torch_operations, TorchGlue.apply),
    ]:
        same = "the same code" if operations(array_rule) == operations(glue) else "other code"
        yield f"Array rule under {name}", against, "", "", same
    function, by_numpy = "a `setup_context` Function", "a Function that calls NumPy"
    keyword = lambda x: with_keyword(x, k=2), lambda x: TorchKeywordGlue.apply(x, 2)
    trees = by_trees(with_trees), by_trees(lambda p: TorchTreeGlue.apply(p["x"], p["w"]))
    on_torch = functools.partial(timed, TORCH, TORCH.reverse)
    for name, against, steps in [
        ("Array rule, torch", function, on_torch(array_rule, TorchGlue.apply)),
        ("Partials and a keyword, torch", function, on_torch(*keyword)),
        ("A dict and two outputs, torch", function, on_torch(*trees)),
        ("Host rule, torch", by_numpy, on_torch(host_rule, TorchHostGlue.apply)),
        (
            "Array rule, autograd",
            "`defvjp`",
            timed(AUTOGRAD, AUTOGRAD.reverse, array_rule, autograd_glue),
        ),
        ("Array rule, JAX", "`custom_vjp`", timed(JAX, JAX.eager, array_rule, jax_array_glue)),
        (
            "Host rule under `jax.jit`",
            "`custom_vjp` with `pure_callback`",
            timed(JAX, JAX.reverse, host_rule, jax_host_glue),
        ),
    ]:
        a, b = (seconds / CALLS for seconds in side_by_side(*steps, seconds=3))
        yield name, against, duration(a), duration(b), f"{b / a:.2f}x"
    a, b = side_by_side(importing("interop"), importing("numpy"), rtol=None, rounds=15)
    yield "`import interop`", "`import numpy`", duration(a), duration(b), f"{b / a:.2f}x"


def main():
    print_table(("Case", "Against", "Ours", "Theirs", "Speed"), rows())


if __name__ == "__main__":
    main()
