"""The exoplanet-core example, against Kepler's equation, an integral and central differences."""

import numpy as np
import pytest
import scipy.integrate

from engines import COMPILING, assert_close, each, grad, to_numpy

pytest.importorskip("exoplanet_core")
import light_curve as example
from exoplanet_core.numpy import ops

PLANETS = np.array([0.1, 0.5, 0.2]) * np.random.default_rng(0).uniform(0.8, 1.2, (7, 3))
T = np.linspace(-0.03, 0.03, 7)


def plain(planet):
    """By the package's own NumPy functions."""
    return example.light_curve(planet, T, (ops.kepler, ops.quad_solution_vector))


def test_the_anomaly_solves_keplers_equation():
    mean, e = np.linspace(-3, 3, 5), np.array([[0], [0.6]])
    sin, cos = example.kepler(mean, e)
    eccentric = np.arctan2(np.sqrt(1 - e**2) * sin, e + cos)
    np.testing.assert_allclose(eccentric - e * np.sin(eccentric), [mean, mean], atol=1e-12)


def test_the_depth_of_a_central_transit():
    def ring(r):
        shade = 1 - np.sqrt(1 - r * r)
        return r * (1 - 0.4 * shade - 0.25 * shade**2)

    hidden, whole = (scipy.integrate.quad(ring, 0, r)[0] for r in (0.1, 1))
    flux = example.light_curve(np.array([0.1, 0, 0]), np.array([0.0, 0.1]))
    assert_close(flux, np.array([1 - hidden / whole, 1]), 1e-9)


@each(COMPILING)
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_batch_of_planets_is_one_call_of_each_kernel(engine, spy, dtype):
    for kernel in "solve_kepler", "quad_solution_vector_with_grad":
        calls = spy(example.driver, kernel, lambda first, *rest: first.shape)
    planets, t = engine.array((PLANETS.astype(dtype), T.astype(dtype)))
    curves = engine.vmap(lambda planet: example.light_curve(planet, t))
    slopes = engine.vmap(grad(engine, lambda planet: example.light_curve(planet, t)))
    values = np.array([plain(planet) for planet in PLANETS])
    steps = 1e-6 * np.eye(3)
    differences = np.array(
        [[sum(plain(p + h) - plain(p - h)) / 2e-6 for h in steps] for p in PLANETS]
    )
    for f, expected in [
        (curves, values),
        (slopes, differences),
        (engine.compiled_grad(curves), differences),
    ]:
        calls.clear()
        found = to_numpy(f(planets))
        assert (calls, found.dtype) == ([(49,), (49,)], dtype)
        assert_close(found, expected, 1e-4 if dtype is np.float32 else 1e-7)
