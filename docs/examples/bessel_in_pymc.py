"""The order of a Bessel function, seen through correlated noise, by PyMC's NUTS.

PyTensor has no derivative in the order, and nothing here is written for it: the rules are the
library's, and those of `gaussian_process.py`. Run this file to sample the posterior.
"""

from typing import Any

import numpy as np
import pymc as pm
from gaussian_process import log_likelihood, matrices

import interop
from interop import Array
from interop.rules.special import jv

TRUTH = {"order": 2.5, "amplitude": 3.0, "sigma": 0.1, "tau": 1.0, "noise": 0.05}

covariance_of = interop.primitive(matrices)  # Array code needs no rule, only to be a primitive.


def observations(n: int = 80) -> tuple[Array, Array]:
    order, amplitude, sigma, tau, noise = TRUTH.values()
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0.5, 20, n))
    covariance = sigma**2 * np.exp(-abs(t[:, None] - t) / tau) + noise**2 * np.eye(n)
    return t, amplitude * jv(order, t) + np.linalg.cholesky(covariance) @ rng.normal(size=n)


def model_of(times: Array, values: Array) -> Any:
    with pm.Model() as model:
        t, y = pm.Data("t", times), pm.Data("y", values)
        order = pm.LogNormal("order", np.log(2), 0.3)
        amplitude = pm.LogNormal("amplitude", np.log(2), 0.5)
        scales = pm.Normal("log_scales", np.log([0.2, 2, 0.1]), 0.7)  # sigma, tau and the noise.
        residual = y - amplitude * jv(order, t)
        pm.Potential("likelihood", log_likelihood(t, *covariance_of(scales, t), residual))
    return model


def sample(draws: int = 1000, chains: int = 2) -> dict[str, Array]:
    """Each parameter's draws."""
    with model_of(*observations()):
        options = {"tune": draws, "chains": chains, "random_seed": 0, "progressbar": False}
        posterior = pm.sample(draws, step=pm.NUTS(), **options).posterior
    scales = np.exp(posterior["log_scales"].values).reshape(-1, 3).T
    bessel = [posterior[name].values.ravel() for name in ("order", "amplitude")]
    return dict(zip(TRUTH, [*bessel, *scales]))


if __name__ == "__main__":
    for name, draws in sample().items():
        print(f"{name}: {draws.mean():.3f} +- {draws.std():.3f}, where {TRUTH[name]} is true")
