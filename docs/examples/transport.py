"""POT's exact optimal transport, differentiable in both weights and in the costs.

The solver's plan and dual potentials are the gradient, so either mode costs one solve.
Run this file to align two point clouds with no known correspondence, on each engine.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import ot  # type: ignore[import-untyped]

import interop
from interop import Array, Example, Thunk


@interop.primitive(signature="(n),(m),(n,m)->(),(n),(m),(n,m)", dtype=np.float64)
def _cost_and_gradient(a: Array, b: Array, costs: Array) -> tuple[Array, ...]:
    mass_a, mass_b = a.sum(), b.sum()
    if not (mass_a > 0 and mass_b > 0):
        raise ValueError("transport_cost: give a and b a positive sum")
    p, q = a / mass_a, b / mass_b
    plan, log = ot.emd(p, q, costs, numItermax=2**62, log=True)
    if log["warning"]:  # POT only warns, and returns a plan that is not optimal.
        raise ValueError(f"transport_cost: {log['warning']}")
    # An empty bin's potential is not unique. Its slope is the cheapest way to carry new mass.
    u, v = log["u"], log["v"]
    u[p == 0] = (costs[p == 0] - v).min(axis=1, where=q > 0, initial=np.inf)
    v[q == 0] = (costs.T[q == 0] - u).min(axis=1, where=p > 0, initial=np.inf)
    # The potentials are the gradient in p and q; dividing by the mass centres and scales them.
    return log["cost"], (u - u @ p) / mass_a, (v - v @ q) / mass_b, plan


@interop.primitive
def transport_cost(a: Array, b: Array, costs: Array) -> Array:
    """The least sum(plan * costs) over plans that move a / sum(a) to b / sum(b)."""
    return _cost_and_gradient(a, b, costs)[0]


@transport_cost.rrule
def _(a: Array, b: Array, costs: Array) -> Any:
    cost, da, db, plan = _cost_and_gradient(a, b, costs)
    return cost, lambda dy: (
        dy[..., None] * da,
        dy[..., None] * db,
        Thunk(lambda: dy[..., None, None] * plan),
    )


# ---- Inputs for `interop check` ----


@transport_cost.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(1, 2, 4), rng.uniform(1, 2, 5), rng.uniform(size=(4, 5)))


# ---- The task ----


def main() -> None:
    """Find the linear map and the shift that took a cloud to a shuffled copy of it."""
    from _fitting import fit

    rng = np.random.default_rng(0)
    cloud, weights = rng.normal(size=(40, 2)), rng.uniform(1, 2, 40)
    matrix, order = np.array([[1.5, 0.3], [0.2, 0.8]]), rng.permutation(40)
    target = (cloud @ matrix + [2, -1])[order]

    def distance(matrix: Array, shift: Array, cloud: Array, target: Array) -> Array:
        offsets = (cloud @ matrix + shift)[:, None] - target
        costs = interop.namespace(offsets).sum(offsets**2, axis=-1)
        return transport_cost(weights, weights[order], costs)

    for engine, (found, _) in fit(distance, (np.eye(2), np.zeros(2)), cloud, target):
        print(f"{engine}: the map is recovered to {abs(found - matrix).max():.0e}")


if __name__ == "__main__":
    main()
