"""Applies the derivative that an example gives with `Example.exact`."""

from __future__ import annotations

import numpy as np

from interop import Array
from interop.tree import flatten
from interop_conformance.problem import Problem


def exact_jvp(problem: Problem, leaf: int, direction: Array) -> Array:
    """The tangent of the outputs, along this leaf's part of `direction`."""
    derivative, tangent = problem.derivatives[leaf], problem.inputs.part(direction, leaf)
    given = derivative(tangent) if callable(derivative) else derivative
    parts = [given] if problem.structure is None else flatten(given)[0]
    if len(parts) == len(problem.returned):
        parts = [parts[i] for i in problem.floats]
    name, shapes = problem.inputs.names[leaf], problem.outputs.shapes
    try:
        pairs = list(zip(parts, shapes, strict=True))
        if not callable(derivative):
            pairs = [(_apply(np.asarray(part), tangent, shape), shape) for part, shape in pairs]
        tangents = [np.broadcast_to(part, shape) for part, shape in pairs]
    except ValueError:
        raise ValueError(
            f"the exact derivative in {name} has shapes {[np.shape(part) for part in parts]}, "
            f"for outputs of shapes {shapes} and {name} of shape {tangent.shape}: "
            "give a partial or a Jacobian for each output"
        ) from None
    kinds = [dtype.kind for dtype in problem.outputs.dtypes]
    return problem.outputs.pack([t if kind == "c" else t.real for t, kind in zip(tangents, kinds)])


def _apply(derivative: Array, tangent: Array, shape: tuple[int, ...]) -> Array:
    # An infinite derivative contributes nothing along an entry that does not move.
    terms = np.where(tangent == 0, 0, derivative * tangent)
    if derivative.shape == shape + tangent.shape:
        return terms.sum(axis=tuple(range(len(shape), terms.ndim)))
    return terms
