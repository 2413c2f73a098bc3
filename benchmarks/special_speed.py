"""Time the value and gradient of each special function against SciPy's bare call.

    python benchmarks/special_speed.py [--engine torch|jax|autograd] [--size N] [FUNCTION ...]

Both run in this process on one thread, and are compared by CPU time. There is a row for each
argument that has a derivative, with times for each element.
JAX is compiled; the others are eager.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_ENABLE_X64"] = "1"

import argparse
import time

import numpy as np
import scipy.special
from timing import print_table

import interop
from interop.rules import special, stable

TARGET = 3
# Those of `stable` are in wide.py.
NAMES = [name for name in special.__all__ if name not in stable.__all__]
# SciPy has no logarithms of these, so they are set against the scaled functions.
BARE = {"log_iv": "ive", "log_kv": "kve"}
# The usual range is the first of these on which the function is finite.
RANGES = [(0.1, 10.0), (0.05, 0.95), (1.1, 10.0), (-10.0, -0.1)]


def cpu_seconds(*functions, rounds=2):
    """The least of each function's times, over interleaved rounds after one to warm up."""
    times = np.empty((rounds + 1, len(functions)))
    for row, column in np.ndindex(times.shape):
        start = time.process_time()
        functions[column]()
        times[row, column] = time.process_time() - start
    return times[1:].min(axis=0)


def value_and_gradient(engine, loss, x):
    if engine == "torch":
        import torch

        tracked = torch.tensor(x, requires_grad=True)
        return lambda: torch.autograd.grad(loss(tracked), tracked)
    if engine == "jax":
        import jax

        compiled, array = jax.jit(jax.value_and_grad(loss)), jax.numpy.asarray(x)
        return lambda: jax.block_until_ready(compiled(array))
    import autograd

    return lambda: autograd.value_and_grad(loss)(x)


def measure(engine, name, size):
    """For each argument, SciPy's seconds and ours. The others are as in the first example."""
    ours, bare = getattr(special, name), getattr(scipy.special, BARE.get(name, name))
    rng = np.random.default_rng(0)
    example = ours.make_examples(rng)[0].args
    scalars = [a if type(a) is int else np.ravel(a)[-1].item() for a in example]
    for i in (i for i, a in enumerate(scalars) if type(a) is float):

        def call(function, x, i=i):
            return function(*scalars[:i], x, *scalars[i + 1 :])

        def loss(x):
            y, xp = call(ours, x), interop.namespace(x)
            return sum(xp.sum(xp.real(part)) for part in (y if isinstance(y, tuple) else [y]))

        for low, high in RANGES:
            try:
                if np.isfinite(call(bare, np.linspace(low, high, 9))).all():
                    break
            except ValueError:  # multigammaln raises outside its domain.
                pass
        x = rng.uniform(low, high, size)
        times = cpu_seconds(lambda x=x: call(bare, x), value_and_gradient(engine, loss, x))
        yield ours.signature.name(i), *times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=NAMES)
    parser.add_argument("--engine", choices=["torch", "jax", "autograd"], default="torch")
    parser.add_argument("--size", type=int, default=200_000)
    options = parser.parse_args()
    ratios = []

    def rows():
        for name in options.functions:
            for argument, *times in measure(options.engine, name, options.size):
                ratios.append(times[1] / times[0])
                each = (f"{seconds / options.size * 1e9:.0f}" for seconds in times)
                yield f"`{name}`", f"`{argument}`", *each, f"{ratios[-1]:.1f}"

    print_table(["Function", "In", "SciPy, ns", "Value and gradient, ns", "Ratio"], rows())
    within = sum(ratio <= TARGET for ratio in ratios)
    print(f"\n{within} of {len(ratios)} within {TARGET}x; the median is {np.median(ratios):.1f}x.")


if __name__ == "__main__":
    main()
