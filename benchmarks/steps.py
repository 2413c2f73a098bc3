"""What the benchmarks time on each engine: functions of no arguments that wait for their result.

These call the engines directly, since whatever a driver does around a call would be timed too.
"""

import tracemalloc

import numpy as np

from interop.tree import flatten, unflatten
from interop_conformance.drivers import load_driver


class Eager:
    def repeat(self, count, step, state):
        for _ in range(count):
            state = step(state)
        return state


class Autograd(Eager):
    label = "autograd"

    def __init__(self):
        import autograd.numpy

        self.autograd, self.np, self.array = autograd, autograd.numpy, load_driver("autograd").array
        self.ways = {"autograd": self.reverse, "autograd, forward": self.forward}

    def reverse(self, loss, x):
        """The value and the gradient."""
        step = self.autograd.value_and_grad(loss)
        return lambda: step(x)

    def forward(self, loss, x):
        return lambda: self.autograd.make_jvp(loss)(x)(x)

    def peak(self, loss, x):
        """The most bytes that `reverse` holds at once."""
        tracemalloc.start()
        self.reverse(loss, x)()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size


class Torch(Eager):
    label = "torch, eager"

    def __init__(self, device="cpu"):
        import torch

        self.torch, self.np, self.device = torch, torch, device
        self.ways = {
            "torch": self.reverse,
            "torch, forward": self.forward,
            "torch, vmap": self.mapped,
            "torch, compiled": self.compiled,
        }

    def array(self, value):
        return load_driver("torch").array(value).to(self.device)

    def _waiting(self, step):
        if self.device == "cpu":
            return step
        return lambda: (step(), self.torch.cuda.synchronize())[0]

    def reverse(self, loss, x):
        leaves, structure = flatten(x)
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        x, grad = unflatten(structure, leaves), self.torch.autograd.grad
        return self._waiting(lambda: (y := loss(x), grad(y, leaves)))

    def forward(self, loss, x):
        return self._waiting(lambda: self.torch.func.jvp(loss, (x,), (x,)))

    def mapped(self, loss, x):
        step, batch = self.torch.vmap(self.torch.func.grad(loss)), self.torch.stack([x, x])
        return self._waiting(lambda: step(batch))

    def compiled(self, loss, x):
        self.torch.compiler.reset()
        return self.reverse(self.torch.compile(loss, dynamic=False), x)

    def peak(self, loss, x):
        with self.torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.reverse(loss, x)()
        events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
        return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


class Jax:
    label = "JAX, jit"

    def __init__(self):
        import jax

        jax.config.update("jax_enable_x64", True)
        self.jax, self.np, self.array = jax, jax.numpy, load_driver("jax").array
        self.ways = {
            "JAX, jit": self.reverse,
            "JAX, eager": self.eager,
            "JAX, forward": self.forward,
            "JAX, vmap": self.mapped,
        }

    def repeat(self, count, step, state):
        return self.jax.lax.fori_loop(0, count, lambda _, state: step(state), state)

    def _waiting(self, step, *args):
        return lambda: self.jax.block_until_ready(step(*args))

    def reverse(self, loss, x, *constants):
        """XLA would compute ahead with `constants` if `loss` closed over them."""
        return self._waiting(self.jax.jit(self.jax.value_and_grad(loss)), x, *constants)

    def eager(self, loss, x):
        return self._waiting(self.jax.value_and_grad(loss), x)

    def forward(self, loss, x):
        return self._waiting(self.jax.jit(lambda x: self.jax.jvp(loss, (x,), (x,))), x)

    def mapped(self, loss, x):
        step = self.jax.jit(self.jax.vmap(self.jax.grad(loss)))
        return self._waiting(step, self.np.stack([x, x * 1.001]))

    def peak(self, loss, x):
        buffers = self.jax.jit(self.jax.value_and_grad(loss)).lower(x).compile().memory_analysis()
        return buffers.temp_size_in_bytes + buffers.output_size_in_bytes


ENGINES = {"autograd": Autograd, "torch": Torch, "jax": Jax}
