"""Robertson's stiff reactions, solved by diffrax inside a torch training loop.

Run this file to recover the three rate constants from the concentrations.
"""

import diffrax
import jax.numpy as jnp
import torch

import interop


def robertson(t, y, rates):
    flows = rates * jnp.array([y[0], y[1] ** 2, y[1] * y[2]])
    return jnp.array([flows[2] - flows[0], flows[0] - flows[1] - flows[2], flows[1]])


def in_jax(rates, ts):
    term, start = diffrax.ODETerm(robertson), jnp.array([1.0, 0.0, 0.0])
    steps, saved = diffrax.PIDController(rtol=1e-8, atol=1e-12), diffrax.SaveAt(ts=ts)
    return diffrax.diffeqsolve(
        term,
        diffrax.Kvaerno5(),
        0,
        ts[-1],
        None,
        start,
        rates,
        stepsize_controller=steps,
        saveat=saved,
    ).ys


concentrations = interop.foreign(in_jax, "jax")

RATES = torch.tensor([0.04, 3e7, 1e4], dtype=torch.float64)
TIMES = torch.logspace(-4, 4, 17, dtype=torch.float64)


def main():
    measured = concentrations(RATES, TIMES)
    logs = (RATES * torch.tensor([2.0, 0.5, 3.0])).log().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [logs], max_iter=50, tolerance_change=1e-14, line_search_fn="strong_wolfe"
    )

    def loss():
        optimizer.zero_grad()
        misfit = ((concentrations(logs.exp(), TIMES) - measured) / measured.amax(0)).square().sum()
        misfit.backward()
        return misfit

    optimizer.step(loss)
    print(f"the rates are recovered to {(logs.exp() / RATES - 1).abs().max():.0e}")


if __name__ == "__main__":
    main()
