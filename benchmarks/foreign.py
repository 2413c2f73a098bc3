"""`interop.foreign`, beside hand-written glue and the published bridges between two engines.

The bridges are optional, and are in requirements/bridges.txt.
"""

import importlib.util

import autograd
import autograd.numpy
import jax
import jax.numpy as jnp
import numpy as np
import torch
from steps import Jax, Torch
from timing import duration, print_table, side_by_side

import interop

JAX, TORCH = Jax(), Torch()
SIZES = {"small": (8, 4), "large": (1024, 256)}


def network(xp):
    """Three layers with one weight. Only the gradient in the weight is taken."""
    return lambda w, x: xp.tanh(xp.tanh(xp.tanh(x @ w) @ w) @ w)


class Network(torch.nn.Module):
    def __init__(self, w):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(np.asarray(w)))

    def forward(self, x):
        return network(torch)(self.w, x)


def jax_glue():
    """It keeps the pullback, and compiles both passes."""
    forward = jax.jit(lambda w, x: jax.vjp(lambda w: network(jnp)(w, x), w))
    backward = jax.jit(lambda pullback, dy: pullback(dy)[0])

    def share(x):
        return jax.dlpack.from_dlpack(x.detach().contiguous())

    class Glue(torch.autograd.Function):
        @staticmethod
        def forward(ctx, w, x):
            y, ctx.pullback = forward(share(w), share(x))
            return torch.from_dlpack(y)

        @staticmethod
        def backward(ctx, dy):
            return torch.from_dlpack(backward(ctx.pullback, share(dy))), None

    return Glue.apply


def torch_glue():
    """For eager JAX, where a residual may be any object."""

    def forward(w, x):
        w = torch.from_dlpack(w).requires_grad_()
        y = network(torch)(w, torch.from_dlpack(x))
        return jax.dlpack.from_dlpack(y.detach()), jax.tree_util.Partial(
            lambda dy: torch.autograd.grad(y, w, torch.from_dlpack(dy))[0]
        )

    glue = jax.custom_vjp(lambda w, x: forward(w, x)[0])
    glue.defvjp(forward, lambda pullback, dy: (jax.dlpack.from_dlpack(pullback(dy)), None))
    return glue


def callback_glue(source):
    """For `jax.jit`, where the backward callback has to run the function again."""
    if source == "torch":

        def value(w, x):
            return network(torch)(torch.tensor(np.asarray(w)), torch.tensor(np.asarray(x))).numpy()

        def gradient(*arrays):
            w, x, dy = (torch.tensor(np.asarray(a)) for a in arrays)
            return torch.autograd.grad(network(torch)(w.requires_grad_(), x), w, dy)[0].numpy()
    else:

        def value(w, x):
            return network(np)(np.asarray(w), np.asarray(x))

        def gradient(*arrays):
            w, x, dy = map(np.asarray, arrays)
            return autograd.make_vjp(network(autograd.numpy))(w, x)[0](dy)

    glue = jax.custom_vjp(lambda w, x: jax.pure_callback(value, x, w, x))
    glue.defvjp(
        lambda w, x: (glue(w, x), (w, x)),
        lambda kept, dy: (jax.pure_callback(gradient, kept[0], *kept, dy), None),
    )
    return glue


def jax_in_torch_by_peer(w, x):
    from torch_jax_interop import WrappedJaxFunction

    module = WrappedJaxFunction(jax.jit(network(jnp)), jnp.asarray(w.numpy()))
    return lambda w, x: torch.func.functional_call(module, {"params.0": w}, (x,))


def torch_in_jax_by_peer(w, x):
    from torch_jax_interop import torch_module_to_jax

    f, _ = torch_module_to_jax(Network(w), torch.tensor(np.asarray(x)))
    return lambda w, x: f((w,), x)


def wrap_torch2jax(w, x):
    from wrap_torch2jax import torch2jax

    examples = (torch.tensor(np.asarray(a)) for a in (w, x))
    return torch2jax(network(torch), *examples, depth=1, nondiff_argnums=(1,))


def agjax(w, x):
    from agjax import wrap_for_jax

    return wrap_for_jax(network(autograd.numpy), nondiff_argnums=1)


def agjax_under_jit(w, x):
    from agjax.experimental.wrapper import wrap_for_jax

    return wrap_for_jax(network(autograd.numpy), jax.ShapeDtypeStruct(x.shape, x.dtype), 1)


def eager_jax(loss, w):
    step = jax.value_and_grad(loss)
    return lambda: jax.block_until_ready(step(w))


# The source, the caller and its way of differentiating, and each rival with its package.
CASES = [
    ("jax", "torch", "glue", None, lambda w, x: jax_glue()),
    ("jax", "torch", "torch-jax-interop", "torch_jax_interop", jax_in_torch_by_peer),
    ("torch", "eager JAX", "glue", None, lambda w, x: torch_glue()),
    ("torch", "eager JAX", "torch-jax-interop", "torch_jax_interop", torch_in_jax_by_peer),
    ("torch", "jax.jit", "glue", None, lambda w, x: callback_glue("torch")),
    ("torch", "jax.jit", "torch-jax-interop", "torch_jax_interop", torch_in_jax_by_peer),
    ("torch", "jax.jit", "wrap-torch2jax", "wrap_torch2jax", wrap_torch2jax),
    ("autograd", "eager JAX", "agjax", "agjax", agjax),
    ("autograd", "jax.jit", "glue", None, lambda w, x: callback_glue("autograd")),
    ("autograd", "jax.jit", "agjax", "agjax", agjax_under_jit),
]
CALLERS = {
    "torch": (TORCH, TORCH.reverse),
    "eager JAX": (JAX, eager_jax),
    "jax.jit": (JAX, JAX.reverse),
}
MODULES = {"jax": jnp, "torch": torch, "autograd": autograd.numpy}


def ratio(source, caller, make, width, rows):
    engine, reverse = CALLERS[caller]
    rng = np.random.default_rng(0)
    w = engine.array(rng.normal(size=(width, width)) / width**0.5)
    x = engine.array(rng.normal(size=(rows, width)))
    both = interop.foreign(network(MODULES[source]), source), make(w, x)
    ours, theirs = side_by_side(*(reverse(lambda w, f=f: (f(w, x) ** 2).sum(), w) for f in both))
    return f"{theirs / ours:.2g}x ({duration(ours)})"


def rows():
    for source, caller, rival, package, make in CASES:
        if package is None or importlib.util.find_spec(package):
            cells = [ratio(source, caller, make, *size) for size in SIZES.values()]
            yield f"{source} in {caller}", rival, *cells


if __name__ == "__main__":
    print_table(["Function", "Against", *SIZES], rows())
