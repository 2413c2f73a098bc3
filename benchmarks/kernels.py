"""What a kernel's contract costs and saves, on torch and under `jax.jit`.

python benchmarks/kernels.py
"""

import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "docs" / "examples"))

import jax
import light_curve
import numpy as np
import torch
from timing import duration, print_table, side_by_side

import interop

jax.config.update("jax_enable_x64", True)
RNG = np.random.default_rng(0)


def on_torch(loss, x):
    x = torch.tensor(x, requires_grad=True)
    return lambda: torch.autograd.grad(loss(x).sum(), x)


def on_jax(loss, x):
    step, x = jax.jit(jax.grad(lambda x: loss(x).sum())), jax.numpy.asarray(x)
    return lambda: step(x).block_until_ready()


def torch_glue(forward, backward, shape):
    class Glue(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_numpy(np.asarray(forward(x.numpy(force=True))))

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            return torch.from_numpy(backward(x.numpy(force=True), dy.numpy(force=True)))

    return Glue.apply


def jax_glue(forward, backward, shape):
    def call(kernel, shape, *arrays):
        like = jax.ShapeDtypeStruct(shape, float)
        return jax.pure_callback(lambda *xs: kernel(*map(np.asarray, xs)), like, *arrays)

    glue = jax.custom_vjp(lambda x: call(forward, shape, x))
    glue.defvjp(lambda x: (glue(x), x), lambda x, dy: (call(backward, x.shape, x, dy),))
    return glue


ENGINES = {
    "torch": (on_torch, torch_glue, torch.tensor, torch.vmap),
    "JAX": (on_jax, jax_glue, jax.numpy.asarray, jax.vmap),
}


def planets(engine, count=1000):
    """The other side is the same code without `batched=`, so that `vmap` loops."""
    gradient, _, array, vmap = ENGINES[engine]
    t = array(np.linspace(-0.03, 0.03, 20))
    rows = np.array([0.1, 0.5, 0.2]) * RNG.uniform(0.8, 1.2, (count, 3))

    def looped(kernel, signature):
        return interop.primitive(kernel.fn, signature=signature, dtype=float)

    kepler = looped(light_curve.kepler, "(n),(n)->(n),(n)")
    kepler.partials(light_curve.kepler.rules[0].fn, host=False)
    with_slopes = looped(light_curve._with_slopes, "(n),(n)->(n,3),(n,3),(n,3)")
    occultation = interop.primitive(lambda b, r: with_slopes(b, r)[0])

    @occultation.rrule
    def _(b, r):
        s, *slopes = with_slopes(b, r)
        return s, lambda ds: tuple((slope * ds).sum(-1) for slope in slopes)

    ours = vmap(lambda planet: light_curve.light_curve(planet, t))
    loop = vmap(lambda planet: light_curve.light_curve(planet, t, (kepler, occultation)))
    return gradient(ours, rows), gradient(loop, rows)


def large_table(engine, declare):
    gradient, glue, _, _ = ENGINES[engine]
    table, x = declare(RNG.normal(size=(3000, 3000))), RNG.normal(size=3000)
    product = interop.primitive(lambda table, x: table @ x, signature="(m,n),(n)->(m)")
    product.rrule(lambda table, x: (table @ x, lambda dy: (None, dy @ table)))
    theirs = glue(lambda x: table @ x, lambda x, dy: dy @ table, x.shape)
    return gradient(lambda x: product(table, x) ** 2, x), gradient(lambda x: theirs(x) ** 2, x)


def small_call(engine):
    gradient, glue, _, _ = ENGINES[engine]
    x = RNG.normal(size=8)
    square = interop.primitive(lambda x: x @ x, signature="(n)->()", dtype=float)
    square.rrule(lambda x: (x @ x, lambda dy: 2 * dy * x))
    theirs = glue(lambda x: x @ x, lambda x, dy: 2 * dy * x, ())
    return gradient(lambda x: square(x) ** 2, x), gradient(lambda x: theirs(x) ** 2, x)


CASES = {
    ("1,000 light curves of 20 points, by vmap", "a loop"): planets,
    ("A 72 MB table, declared constant", "glue"): lambda e: large_table(e, interop.constant),
    ("A 72 MB table, not declared", "glue"): lambda e: large_table(e, lambda table: table),
    ("signature= and dtype=, 8 numbers", "glue"): small_call,
}


def rows():
    for (task, other), case in CASES.items():
        for engine in ENGINES:
            ours, theirs = side_by_side(*case(engine))
            yield task, engine, duration(ours), other, duration(theirs), f"{ours / theirs:.3g}x"


if __name__ == "__main__":
    print_table(["Gradient of", "Engine", "interop", "Against", "Its time", "Ratio"], rows())
