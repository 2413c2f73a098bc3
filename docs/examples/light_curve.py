"""exoplanet-core's Kepler solver and limb darkening, for the light curve of a transiting planet.

The kernels take flat arrays of doubles, all of one length. A `vmap` over planets calls each once.
Run this file to fit a planet's size and orbit, on each engine.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from exoplanet_core import driver  # type: ignore[import-untyped]

import interop
from interop import Array, Example


@interop.primitive(signature="(),()->(),()", batched=True, dtype=np.float64)
def kepler(mean_anomaly: Array, e: Array) -> tuple[Array, Array]:
    """The sine and cosine of the true anomaly, on an orbit of eccentricity `e`."""
    sin, cos = np.empty((2, len(e)))
    driver.solve_kepler(mean_anomaly, e, sin, cos)
    return sin, cos


@kepler.partials(host=False)
def _(y: tuple[Array, Array], mean_anomaly: Array, e: Array) -> Any:
    sin, cos = y
    by_mean, by_e = (1 + e * cos) ** 2 / (1 - e**2) ** 1.5, (2 + e * cos) * sin / (1 - e**2)
    return (cos * by_mean, cos * by_e), (-sin * by_mean, -sin * by_e)


@interop.primitive(signature="(),()->(3),(3),(3)", batched=True, dtype=np.float64)
def _with_slopes(b: Array, r: Array) -> tuple[Array, Array, Array]:
    s, by_b, by_r = np.empty((3, len(b), 3))
    driver.quad_solution_vector_with_grad(b, r, s, by_b, by_r)
    return s, by_b, by_r


@interop.primitive
def occultation(b: Array, r: Array) -> Array:
    """The light in three basis functions, of a star behind a disc of radius `r` at distance `b`."""
    return _with_slopes(b, r)[0]


@occultation.rrule
def _(b: Array, r: Array) -> Any:
    xp, (s, by_b, by_r) = interop.namespace(b, r), _with_slopes(b, r)
    return s, lambda ds: (xp.vecdot(by_b, ds), xp.vecdot(by_r, ds))


# ---- Inputs for `interop check` ----


@kepler.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(-3, 3, 4), rng.uniform(0.1, 0.7, (2, 1)))


@occultation.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([0.3, 0.95, 1.04, 1.5]), rng.uniform(0.1, 0.2))


# ---- The task ----


def light_curve(planet: Array, t: Array, ops: Any = (kepler, occultation)) -> Array:
    """The relative flux at the phases `t`, for a planet's (radius, impact parameter, eccentricity).

    It transits at periastron, on an orbit of 8 stellar radii, and u = (0.4, 0.25) darkens the limb.
    """
    xp, (u1, u2) = interop.namespace(planet, t), (0.4, 0.25)
    radius, impact, e = (planet[i] * xp.ones_like(t) for i in range(3))
    sin, cos = ops[0](2 * np.pi * t, e)
    distance = 8 * (1 - e**2) / (1 + e * cos)
    s = ops[1](distance * xp.sqrt(sin**2 + (cos * impact / 8) ** 2), radius)
    weights = 1 - u1 - 1.5 * u2, u1 + 2 * u2, -u2 / 4
    flux = sum(weight * s[..., i] for i, weight in enumerate(weights))
    return flux / (np.pi * (weights[0] + weights[1] / 1.5))


def main() -> None:
    from _fitting import fit

    planet, t = np.array([0.1, 0.6, 0.2]), np.linspace(-0.03, 0.03, 200)

    def guess(shift: Array) -> Array:
        """In hundredths, since the optimizer's first step has length 1."""
        return shift / 100 + interop.namespace(shift).asarray([0.11, 0.55, 0.21])

    def misfit(shift: Array, t: Array, measured: Array) -> Array:
        return 1e3 * ((light_curve(guess(shift), t) - measured) ** 2).sum()

    for engine, (shift,) in fit(misfit, (np.zeros(3),), t, light_curve(planet, t), compiled=True):
        print(f"{engine}: the planet is measured to {abs(guess(shift) - planet).max():.0e}")


if __name__ == "__main__":
    main()
