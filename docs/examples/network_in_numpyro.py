"""A torch network in a NumPyro model. It stands in for a simulator, whose input NUTS infers."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import torch
from numpyro.infer import MCMC, NUTS

import interop

TRUTH, NOISE = jnp.array([0.5, -0.8]), 0.02


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 12))


def model(emulator, measured):
    inputs = numpyro.sample("inputs", dist.Normal().expand([2]))
    numpyro.sample(
        "measured", dist.Normal(emulator(inputs.astype(jnp.float32)), NOISE), obs=measured
    )


def posterior(emulator):
    sampler = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    sampler.run(jax.random.key(0), emulator, emulator(TRUTH.astype(jnp.float32)))
    return sampler.get_samples()["inputs"]


def main():
    samples = posterior(interop.foreign(network(), "torch"))
    print(f"the inputs are {samples.mean(0)} ± {samples.std(0)}, and were {TRUTH}")


if __name__ == "__main__":
    main()
