"""Each engine's own transforms behind one interface, so that a test is written once.

Everything is in the adjoint convention, and works on trees of tuples, lists and dicts.
"""

import functools
import importlib.util

import numpy as np
import pytest

from interop.adapter import flatten, unflatten

NAMES = [name for name in ("torch", "jax", "autograd") if importlib.util.find_spec(name)]
COMPILING = [name for name in NAMES if name != "autograd"]


def tree_map(fn, tree):
    leaves, structure = flatten(tree)
    return unflatten(structure, [fn(leaf) for leaf in leaves])


class Torch:
    name = "torch"

    def __init__(self):
        import torch

        import interop_torch

        self.torch, self.np, self.adapter = torch, torch, interop_torch

    def array(self, tree):
        return tree_map(lambda x: self.torch.tensor(np.asarray(x)), tree)

    def vjp(self, fn, x):
        """By plain autograd where that can serve, since it takes another path than torch.func."""
        torch = self.torch
        if torch._C._are_functorch_transforms_active():
            y, pullback = torch.func.vjp(fn, x)
            return y, lambda dy: pullback(dy)[0]
        leaves, structure = flatten(x)
        nested = any(leaf.requires_grad for leaf in leaves) or self.depth > 0
        inputs = [v.view_as(v) if v.requires_grad else v.clone().requires_grad_() for v in leaves]
        self.depth += 1
        try:
            y = fn(unflatten(structure, inputs))
        finally:
            self.depth -= 1

        def pullback(dy):
            pairs = [(a, b) for a, b in zip(flatten(y)[0], flatten(dy)[0]) if a.requires_grad]
            if not pairs:
                return tree_map(torch.zeros_like, x)
            ys, cts = zip(*pairs)
            results = torch.autograd.grad(ys, inputs, cts, True, nested, materialize_grads=True)
            return unflatten(structure, results)

        return y, pullback

    depth = 0

    def jvp(self, fn, x, t):
        return self.torch.func.jvp(fn, (x,), (t,))

    def vmap(self, fn, in_axes=0):
        return self.torch.vmap(fn, in_axes)

    def compile(self, fn):
        self.torch.compiler.reset()
        return self.torch.compile(fn, fullgraph=True, backend="aot_eager")

    def compiled_grad(self, fn):
        return grad(self, self.compile(fn))


class Jax:
    name = "jax"

    def __init__(self):
        import jax

        import interop_jax

        self.jax, self.np, self.adapter = jax, jax.numpy, interop_jax

    def array(self, tree):
        return tree_map(lambda x: self.np.asarray(np.asarray(x)), tree)

    def vjp(self, fn, x):
        y, pullback = self.jax.vjp(fn, x)
        return y, lambda dy: tree_map(self.np.conj, pullback(tree_map(self.np.conj, dy))[0])

    def jvp(self, fn, x, t):
        return self.jax.jvp(fn, (x,), (t,))

    def vmap(self, fn, in_axes=0):
        return self.jax.vmap(fn, in_axes)

    def compile(self, fn):
        return self.jax.jit(lambda *args: fn(*args))

    def compiled_grad(self, fn):
        return self.compile(grad(self, fn))


class Autograd:
    name = "autograd"

    def __init__(self):
        import autograd.builtins
        import autograd.numpy

        import interop_autograd

        self.autograd, self.np, self.adapter = autograd, autograd.numpy, interop_autograd

    def array(self, tree):
        return tree_map(np.array, tree)

    def _flat(self, fn, x):
        leaves, structure = flatten(x)
        output = []

        def flat(boxed):
            ys, output[:] = (lambda pair: (pair[0], [pair[1]]))(
                flatten(fn(unflatten(structure, list(boxed))))
            )
            return self.autograd.builtins.tuple(ys)

        return flat, self.autograd.builtins.tuple(leaves), structure, output

    def vjp(self, fn, x):
        flat, leaves, structure, output = self._flat(fn, x)
        pull, ys = self.autograd.make_vjp(flat)(leaves)

        def pullback(dy):
            cts = self.autograd.builtins.tuple(map(self.np.conj, flatten(dy)[0]))
            return unflatten(structure, [self.np.conj(g) for g in pull(cts)])

        return unflatten(output[0], list(ys)), pullback

    def jvp(self, fn, x, t):
        flat, leaves, _, output = self._flat(fn, x)
        results = self.autograd.make_jvp(flat)(leaves)(self.autograd.builtins.tuple(flatten(t)[0]))
        return tuple(unflatten(output[0], list(part)) for part in results)


@functools.cache
def load(name):
    return {"torch": Torch, "jax": Jax, "autograd": Autograd}[name]()


def each(names=NAMES):
    """Parametrize a test by `engine`, over those of `names` that are installed."""
    installed = [name for name in names if not isinstance(name, str) or name in NAMES]
    return pytest.mark.parametrize("engine", installed, indirect=True)


def grad(engine, fn):
    """The gradient of the sum of the real part of `fn`'s one output."""

    def gradient(x):
        y, pullback = engine.vjp(fn, x)
        return pullback(ones_like(engine, y))

    return gradient


def derivative(engine, fn):
    """The derivative along a direction of ones, by forward mode."""
    return lambda x: engine.jvp(fn, x, tree_map(lambda v: ones_like(engine, v), x))[1]


def ones_like(engine, x):
    if engine.name == "autograd":
        return np.ones(engine.np.shape(x), engine.np.result_type(x))
    return engine.np.ones_like(x)


MODES = {"reverse": grad, "forward": derivative}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def to_numpy(tree):
    return tree_map(lambda x: x.numpy(force=True) if hasattr(x, "numpy") else np.asarray(x), tree)


def assert_close(actual, expected, rtol=1e-11):
    actual, expected = flatten(to_numpy(actual))[0], flatten(to_numpy(expected))[0]
    assert len(actual) == len(expected)
    for a, e in zip(actual, expected):
        assert a.shape == e.shape
        scale = np.abs(e).max(initial=0)
        np.testing.assert_allclose(a, e, rtol=rtol, atol=rtol * scale, equal_nan=False)
