"""Derivatives of any order on an engine, and from NumPy alone to compare with."""

import functools

import array_api_compat.numpy as reference
import numpy as np
import pytest

import engines
from engines import to_numpy
from namespace.cases import spread


def load(name):
    pytest.importorskip(name)
    return engines.load(name.replace("torch", "torch.func"))


def differentiated(engine, f, modes):
    """Differentiate a function of one real number by "f"orward and "r"everse mode in turn."""
    for mode in modes:
        f = engine.grad(f) if mode == "r" else engines.derivative(engine, f)
    return f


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
