"""One way to drive each engine's transforms, and derivatives from NumPy alone to compare with."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import array_api_compat.numpy as reference
import numpy as np
import pytest

from namespace.cases import spread

NAMES = ["autograd", "jax", "torch"]


@dataclass
class Engine:
    xp: Any
    array: Callable  # From NumPy.
    grad: Callable  # Of a real scalar function, in the engine's own complex convention.
    jvp: Callable  # (f, x, t) -> tangent
    conjugates: bool  # Whether `grad` is the conjugate of the direction of steepest ascent.
    run: Callable = lambda f, *args: f(*args)  # The fastest way to run `f` once.

    def batched_ways(self, f):
        """`f`, which takes a batch axis, as it is and under each of vmap and compilation."""
        if "jax" in self.xp.__name__:
            import jax

            return [f, jax.jit(jax.vmap(f))]
        if "torch" in self.xp.__name__:
            import torch

            return [f, torch.vmap(f), torch.compile(f, backend="aot_eager", fullgraph=True)]
        return [f]

    def derivative(self, f, modes):
        """Differentiate a function of one real number by "f"orward and "r"everse mode in turn."""
        for mode in modes:
            f = self.grad(f) if mode == "r" else functools.partial(self._forward, f)
        return f

    def _forward(self, f, s):
        return self.jvp(f, s, self.xp.ones_like(s))


@functools.cache
def load(name):
    library = pytest.importorskip(name)
    xp = importlib.import_module(f"interop_{name}._namespace")
    if name == "autograd":
        return Engine(
            xp, np.array, library.grad, lambda f, x, t: library.make_jvp(f)(x)(t)[1], True
        )
    if name == "torch":
        func = library.func
        return Engine(
            xp, library.tensor, func.grad, lambda f, x, t: func.jvp(f, (x,), (t,))[1], False
        )
    return Engine(
        xp,
        library.device_put,
        library.grad,
        lambda f, x, t: library.jvp(f, (x,), (t,))[1],
        True,
        lambda f, *args: library.jit(f)(*args),
    )


def to_numpy(x):
    return x.numpy(force=True) if hasattr(x, "numpy") else np.asarray(x)


def assert_same(results, expected, tolerance=1e-12):
    """The same shapes, values and, but for the width of an integer, dtypes."""
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        result, wanted = to_numpy(result), to_numpy(wanted)
        if result.dtype.kind == "i":
            result = result.astype(np.int64)
        np.testing.assert_allclose(
            result, wanted, tolerance, tolerance, strict=True, err_msg=f"result {index}"
        )


def derivatives_at_zero(f, radius=4e-3):
    """The first three derivatives of a function of one number, from a polynomial fitted to it."""
    # Many more points than the degree needs, so that their rounding errors average out.
    points = radius * np.polynomial.chebyshev.chebpts1(49)
    centre = f(0.0)
    fit = np.polynomial.Chebyshev.fit(points, [f(s) - centre for s in points], 8)
    return [fit.deriv(order)(0.0) for order in (1, 2, 3)]


class Probe:
    """A case as a real function of one real number: a loss of its results, along a random line.

    The loss is quadratic, so that even a linear function's pullback meets a tracked cotangent.
    """

    def __init__(self, case, point=None):
        rng = np.random.default_rng(1)

        def like(x):
            x = np.asarray(x)
            parts = spread(rng, x.shape), spread(rng, x.shape)
            return np.asarray(parts[0] + 1j * parts[1] if x.dtype.kind == "c" else parts[0])

        self.case, self.point = case, case.draw() if point is None else point
        self.direction = [like(x) for x in self.point]
        self.values = case.function(reference)(*self.point)
        self.weights = like(np.concat([*self.values, *self.point], axis=None))

    def loss(self, xp, array=np.asarray, function=None):
        function, weights = function or self.case.function(xp), array(self.weights)

        def loss(*args):
            # The arguments keep the loss tracked when every result is a constant.
            terms = weights * xp.concat([*function(*args), *args], axis=None)
            return xp.sum(xp.real(terms + terms * terms / 8))

        return loss

    def along_line(self, xp, array=np.asarray):
        loss = self.loss(xp, array)
        line = [(array(x), array(t)) for x, t in zip(self.point, self.direction)]
        return lambda s: loss(*[x + s * t for x, t in line])

    @functools.cached_property
    def _expected(self):
        f = self.along_line(reference)
        return derivatives_at_zero(f), 1 + abs(f(0.0))

    def assert_derivatives(self, found):
        """`found` maps modes, such as "fr", to the derivative that they gave."""
        expected, scale = self._expected
        for modes, value in found.items():
            tolerance = (1e-10, 1e-8, 1e-5)[len(modes) - 1]
            wanted = pytest.approx(expected[len(modes) - 1], rel=tolerance, abs=tolerance * scale)
            assert float(value) == wanted, f"modes {modes!r}"
