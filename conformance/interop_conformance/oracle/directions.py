"""The directions along which a function is differenced."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from interop import Array
from interop_conformance.problem import Problem

# Entries that share a direction are within this factor in size, so none drowns out another.
BAND = 100.0
# These two limits keep the number of directions from growing with the input.
MOST_BANDS = 16
MOST_GROUPS = 8


def group_leaves(problem: Problem, leaves: Sequence[int]) -> list[tuple[int, ...]]:
    """The leaves that are moved together: one at a time, unless there are many."""
    exact = [(leaf,) for leaf in leaves if leaf in problem.derivatives]
    others = [leaf for leaf in leaves if leaf not in problem.derivatives]
    count = min(len(others), MOST_GROUPS)
    ends = [len(others) * i // max(count, 1) for i in range(count + 1)]
    return sorted([tuple(others[a:b]) for a, b in itertools.pairwise(ends)] + exact)


def entry_sizes(problem: Problem) -> Array:
    """A step for each entry: its own size, so as to keep its sign. An infinite one stays put."""
    sizes = np.nan_to_num(abs(problem.x), posinf=0)
    for leaf, part in enumerate(problem.inputs.slices):
        largest = sizes[part].max(initial=0) or 1.0
        if problem.constraints.get(leaf) == "positive_definite":
            sizes[part] = largest
            continue
        if problem.constraints.get(leaf) in ("hermitian", "symmetric"):
            matrices = _matrices(problem, sizes, leaf).real
            sizes[part] = np.maximum(matrices, matrices.mT).ravel()
        sizes[part][(sizes[part] == 0) & np.isfinite(problem.x[part])] = min(largest, 1.0)
    return sizes


def bands(sizes: Array, within: Array) -> list[Array]:
    """The entries `within`, split by their order of magnitude."""
    within = within & (sizes > 0)
    logs = np.log(sizes, where=within, out=np.zeros_like(sizes))
    span = np.ptp(logs[within]) if within.any() else 0
    width = max(np.log(BAND), 1.01 * span / MOST_BANDS)
    found = []
    while within.any():
        found.append(within & (logs >= logs[within].max() - width))
        within = within & ~found[-1]
    return found


def projected(problem: Problem, direction: Array) -> Array:
    """The part of `direction` that keeps the example's constraints."""
    direction = direction.copy()
    for leaf, constraint in problem.constraints.items():
        if callable(constraint):
            part = constraint(problem.inputs.part(direction, leaf))
        else:
            part = _matrices(problem, direction, leaf)
            part = part / 2 + (part.mT if constraint == "symmetric" else part.mT.conj()) / 2
        direction[problem.inputs.slices[leaf]] = np.ravel(part)
    return direction


def draw(problem: Problem, sizes: Array, rng: np.random.Generator) -> Array:
    """A random direction with entries of about these sizes, that keeps the constraints."""
    unit = problem.inputs.random(rng)
    for leaf, constraint in problem.constraints.items():
        if not callable(constraint):
            # Mirrored, because averaging with the transpose could cancel an entry.
            part = _matrices(problem, unit, leaf)
            unit[problem.inputs.slices[leaf]] = (np.tril(part) + np.tril(part, -1)).ravel()
    direction = projected(problem, unit * sizes)
    for leaf, constraint in problem.constraints.items():
        where = problem.inputs.slices[leaf]
        if constraint == "positive_definite" and direction[where].any():
            # With A = L L^H, A + t L E L^H is positive definite while |t E| < 1.
            factor = _cholesky(problem, leaf)
            inner = problem.inputs.part(direction, leaf) / sizes[where].max() / factor.shape[-1]
            direction[where] = (factor @ inner @ factor.mT.conj()).ravel()
            direction = projected(problem, direction)
    return direction


def _matrices(problem: Problem, vector: Array, leaf: int) -> Array:
    shape = problem.inputs.shapes[leaf]
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(
            f"the example calls {problem.inputs.names[leaf]} {problem.constraints[leaf]}, "
            f"but its shape is {shape}: that needs square matrices"
        )
    return problem.inputs.part(vector, leaf)


def _cholesky(problem: Problem, leaf: int) -> Array:
    try:
        return np.linalg.cholesky(problem.inputs.part(problem.x, leaf))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the example calls {problem.inputs.names[leaf]} positive definite, but it is not: "
            "use Example.hermitian"
        ) from None
