"""diffcp's cone programs, differentiable in `b` and `c`, with a SciPy sparse matrix as a constant.

The solver returns its derivative and adjoint as closures over C++ objects. Host rules keep them, so
a step solves once, also when compiled. Run this file to learn a program's costs, on each engine.
"""

from collections.abc import Callable, Iterator
from typing import Any

import diffcp  # type: ignore[import-untyped]
import numpy as np
import scipy.sparse

import interop
from interop import Array, Example

EPS = 1e-10


def _run(solver: Any, A: Any, b: Array, c: Array, cones: Any, eps: float) -> tuple[Any, Any]:
    if (len(b), len(c)) != A.shape:
        raise ValueError(f"solve: for A of shape (m, n) = {A.shape}, give b (m,) and c (n,)")
    A = scipy.sparse.csc_matrix(A, dtype=float, copy=True)  # diffcp writes to it.
    result = solver(A, b, c, cones, eps=eps)
    return result[:3], result[3:]


def _solve_and_derivative(A: Any, *args: Any, eps: float) -> Any:
    # "dense" is the most accurate, but cubic. The default, "lsqr", may give only four digits.
    mode = "dense" if sum(A.shape) < 300 else "lsmr"
    return diffcp.solve_and_derivative(A, *args, eps=eps, mode=mode)


def _at_unit_scale(linear: Callable[..., Any], vectors: Any) -> list[Any]:
    """diffcp takes a right-hand side under 1e-8 for zero, which a gradient near a minimum is."""
    scale = max(float(np.abs(v).max()) for v in vectors) or 1.0
    return [scale * result for result in linear(*(v / scale for v in vectors))]


@interop.primitive(signature="(m),(n)->(n),(m),(m)", dtype=np.float64, static="A", accuracy=1e-7)
def solve(A: Any, b: Array, c: Array, *, cones: dict[str, Any], eps: float = EPS) -> Any:
    """Minimize c . x subject to A x + s = b, with s in `cones`. Returns x, the dual y, and s."""
    return _run(diffcp.solve_only, A, b, c, cones, eps)[0]


@solve.rrule
def _(A: Any, b: Array, c: Array, *, cones: dict[str, Any], eps: float) -> Any:
    solution, (_, adjoint) = _run(_solve_and_derivative, A, b, c, cones, eps)
    interop.constant(adjoint)  # It has all that it needs, so the rule need not run again.
    return solution, lambda cotangents: (None, *_at_unit_scale(adjoint, cotangents)[1:])


@solve.frule
def _(tangents: Any, A: Any, b: Array, c: Array, *, cones: dict[str, Any], eps: float) -> Any:
    solution, (derivative, _) = _run(_solve_and_derivative, A, b, c, cones, eps)
    zero = scipy.sparse.csc_matrix(A.shape)
    return solution, tuple(_at_unit_scale(lambda *db_dc: derivative(zero, *db_dc), tangents[1:]))


# ---- Inputs for `interop check` ----


def portfolio(n: int, risk: float) -> tuple[Any, Array, dict[str, Any]]:
    """A, b and the cones that say: sum(x) = 1, x >= 0 and |x| <= risk."""
    negate = -scipy.sparse.eye_array(n)
    blocks: Any = [np.ones((1, n)), negate, np.zeros((1, n)), negate]
    A = scipy.sparse.vstack(blocks, format="csc")
    return A, np.r_[1, np.zeros(n), risk, np.zeros(n)], {"z": 1, "l": n, "q": [n + 1]}


@solve.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    A, b, cones = portfolio(4, risk=0.65)
    costs = np.array([-1, -0.8, -0.6, 1]) + rng.uniform(-0.05, 0.05, 4)  # The last is not held.
    yield Example(A, b, costs, cones=cones)


# ---- The task ----


def main() -> None:
    """Find costs for which a given portfolio is the best one, at the risk that it takes."""
    from _fitting import fit

    wanted = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
    A, b, cones = portfolio(5, risk=float(np.linalg.norm(wanted)))

    def misfit(costs: Array, b: Array, wanted: Array) -> Array:
        return ((solve(A, b, costs, cones=cones)[0] - wanted) ** 2).sum()

    start = np.array([-0.1, -0.2, 0.1, -0.1, 0.1])
    for engine, (costs,) in fit(misfit, (start,), b, wanted, compiled=True):
        error = abs(solve(A, b, costs, cones=cones)[0] - wanted).max()
        print(f"{engine}: the portfolio is matched to {error:.0e}")


if __name__ == "__main__":
    main()
