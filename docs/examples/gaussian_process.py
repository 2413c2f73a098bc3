"""celerite2's Gaussian process likelihood, from its compiled forward and reverse kernels.

The kernels take one series of doubles, have no forward mode, and raise if the covariance is not
positive definite. Run this file to sample a posterior with NumPyro, and to approximate it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from celerite2 import backprop  # type: ignore[import-untyped]

import interop
from interop import Array, Example

interop.constant(backprop)  # The kernels keep no state.


@interop.primitive(
    signature="(n),(j),(n),(n,j),(n,j),(n)->()", dtype=np.float64, nan_on=backprop.LinAlgError
)
def log_likelihood(t: Array, c: Array, a: Array, U: Array, V: Array, y: Array) -> Array:
    """Of `y` at the sorted times `t`, for the covariance that celerite2 writes as (c, a, U, V)."""
    return _with_pullback(t, c, a, U, V, y)[0]


@log_likelihood.rrule
def _with_pullback(t: Array, c: Array, a: Array, U: Array, V: Array, y: Array) -> Any:
    (n, j), Y = U.shape, y[:, None]
    d, W, S = backprop.factor_fwd(t, c, a, U, V, np.empty(n), np.empty((n, j)), np.empty((n, j, j)))
    Z, F = backprop.solve_lower_fwd(t, c, U, W, Y, np.empty((n, 1)), np.empty((n, j, 1)))
    z = Z[:, 0]

    def pullback(dy: Array) -> Any:
        dZ, dd = -dy * Z / d[:, None], dy * (z**2 / d - 1) / (2 * d)
        blanks = map(np.empty_like, (t, c, U, W, Y))
        dt, dc, dU, dW, dY = backprop.solve_lower_rev(t, c, U, W, Y, Z, F, dZ, *blanks)
        blanks = map(np.empty_like, (t, c, a, U, V))
        et, ec, da, eU, dV = backprop.factor_rev(t, c, a, U, V, d, W, S, dd, dW, *blanks)
        return dt + et, dc + ec, da, dU + eU, dV, dY[:, 0]

    return -np.sum(z**2 / d + np.log(2 * np.pi * d)) / 2, pullback


log_likelihood.finite_differences()  # For forward mode and the Hessian.


# ---- Inputs for `interop check` ----


def matrices(log_parameters: Array, t: Array) -> tuple[Array, ...]:
    """(c, a, U, V) for the covariance sigma^2 exp(-|t - t'| / tau), plus white noise."""
    xp = interop.namespace(log_parameters, t)
    sigma, tau, noise = (xp.exp(log_parameters[i]) for i in range(3))
    ones = xp.ones_like(t)
    return 1 / tau[None], (sigma**2 + noise**2) * ones, sigma**2 * ones[:, None], ones[:, None]


@log_likelihood.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    t = np.cumsum(rng.uniform(0.5, 1, 5))
    yield Example(t, *matrices(rng.normal(size=3) / 3, t), rng.normal(size=(2, 5)))


# ---- The task ----


def series(n: int = 100) -> tuple[Array, Array]:
    """A draw with sigma = 1, tau = 2 and a noise of 0.3."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, n / 2, n))
    covariance = np.exp(-abs(t[:, None] - t) / 2) + 0.09 * np.eye(n)
    return t, np.linalg.cholesky(covariance) @ rng.normal(size=n)


def sample(likelihood: Any, draws: int = 1000) -> Array:
    """The logarithms of the three parameters by NUTS, under a standard normal prior."""
    import jax
    import numpyro  # type: ignore[import-untyped]

    def model() -> None:
        prior = numpyro.distributions.Normal().expand([3])
        numpyro.factor("y", likelihood(numpyro.sample("log_parameters", prior)))

    nuts = numpyro.infer.NUTS(model)
    chain = numpyro.infer.MCMC(nuts, num_warmup=draws // 3, num_samples=draws, progress_bar=False)
    chain.run(jax.random.key(0))
    return np.asarray(chain.get_samples()["log_parameters"])


def laplace(likelihood: Any) -> tuple[Array, Array]:
    """The mode of the same posterior, and the inverse of its curvature there."""
    import jax
    import scipy.optimize

    def energy(p: Array) -> Array:
        return p @ p / 2 - likelihood(p)

    mode = scipy.optimize.minimize(jax.jit(jax.value_and_grad(energy)), np.zeros(3), jac=True).x
    return mode, np.linalg.inv(jax.jit(jax.hessian(energy))(mode))


def main() -> None:
    import jax

    jax.config.update("jax_enable_x64", True)
    t, y = series()

    def likelihood(log_parameters: Array) -> Array:
        return log_likelihood(t, *matrices(log_parameters, jax.numpy.asarray(t)), y)

    draws, (mode, covariance) = sample(likelihood), laplace(likelihood)
    with np.printoptions(precision=2):
        print(f"NUTS: {draws.mean(0)} +- {draws.std(0)}")
        print(f"Laplace: {mode} +- {np.sqrt(covariance.diagonal())}")


if __name__ == "__main__":
    main()
