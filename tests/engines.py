"""The checker's drivers on trees, so that a test is written once for every engine.

Everything is in the adjoint convention, and works on trees of tuples, lists and dicts.
"""

import functools
import importlib
import importlib.util

import numpy as np
import pytest

from interop.tree import flatten, unflatten
from interop_conformance.drivers import load_driver

# Each engine, and its own module of array functions.
ARRAY_MODULES = {"torch": "torch", "jax": "jax.numpy", "autograd": "autograd.numpy"}
NAMES = [name for name in ARRAY_MODULES if importlib.util.find_spec(name)]
COMPILING = [name for name in NAMES if name != "autograd"]
# The same engines, but torch by torch.func alone, where it would else use plain autograd.
FUNCTIONAL = [name.replace("torch", "torch.func") for name in NAMES]


def tree_map(fn, tree):
    leaves, structure = flatten(tree)
    return unflatten(structure, [fn(leaf) for leaf in leaves])


class OnLeaves:
    """A function of one tree as a driver takes it: from a list of arrays to a list of arrays."""

    def __init__(self, fn, x):
        self.fn = fn
        self.primals, self.inputs = flatten(x)

    def __call__(self, leaves):
        ys, self.outputs = flatten(self.fn(unflatten(self.inputs, leaves)))
        return ys


class Engine:
    """`np` is the engine's own array module, and `xp` interop's namespace for it."""

    def __init__(self, name):
        self.name, self.driver = name, load_driver(name)
        self.adapter = importlib.import_module(f"interop_{name}")
        self.np, self.xp = importlib.import_module(ARRAY_MODULES[name]), self.adapter.engine.xp
        setattr(self, name, importlib.import_module(name))  # As in `engine.torch`.

    def array(self, tree):
        return tree_map(self.driver.array, tree)

    def vjp(self, fn, x):
        flat = OnLeaves(fn, x)
        ys, pullback = self.driver.vjp(flat, flat.primals)
        return unflatten(flat.outputs, ys), lambda dy: unflatten(
            flat.inputs, pullback(flatten(dy)[0])
        )

    def grad(self, fn):
        return grad(self, fn)

    def jvp(self, fn, x, tangent):
        flat = OnLeaves(fn, x)
        ys, tangents = self.driver.for_nesting("jvp").jvp(flat, flat.primals, flatten(tangent)[0])
        return unflatten(flat.outputs, ys), unflatten(flat.outputs, tangents)

    def vmap(self, fn, in_axes=0):
        """`in_axes` is 0, or has 0 or None for each argument."""

        def mapped(*args):
            axes = (0,) * len(args) if in_axes == 0 else in_axes
            flags = [{0: True, None: False}[axis] for axis in axes]
            return _on_arguments(lambda flat: self.driver.vmap(flat, flags), fn)(*args)

        return mapped

    def compile(self, fn):
        return _on_arguments(self.driver.jit, fn)

    def compiled_grad(self, fn):
        return self.compile(grad(self, fn))

    def staged(self, fn):
        """`fn` in the form that is quickest to run once: on JAX, compiled as a whole."""
        return _on_arguments(self.driver.staged, fn)


class Torch(Engine):
    """By plain autograd where that can serve, since it takes another path than torch.func."""

    def vjp(self, fn, x):
        if self.torch._C._are_functorch_transforms_active():
            return load("torch.func").vjp(fn, x)
        return super().vjp(fn, x)

    def compile(self, fn):
        self.torch.compiler.reset()
        return self.driver.compile(fn, whole=True, optimize=False, dynamic=None)

    def compiled_grad(self, fn):
        return grad(self, self.compile(fn))


class TorchFunc(Torch):
    vjp = Engine.vjp

    def __init__(self, name):
        super().__init__(name)
        self.driver = self.driver.for_nesting("vjp", "jvp")

    def grad(self, fn):
        """This runs the pullback inside the transform, and `vjp` after it has ended."""
        return self.torch.func.grad(fn)


def _on_arguments(transform, fn):
    """For vmap and the compilers, which open the trees in a list by themselves."""
    transformed = transform(lambda args: [fn(*args)])
    return lambda *args: transformed(args)[0]


@functools.cache
def load(name):
    kind = {"torch": Torch, "torch.func": TorchFunc}.get(name, Engine)
    return kind(name.removesuffix(".func"))


def each(names=NAMES):
    """Parametrize a test by `engine`, over those of `names` that are installed."""
    installed = [name for name in names if not isinstance(name, str) or name in NAMES + FUNCTIONAL]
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
