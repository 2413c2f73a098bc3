"""Compares two computations of the same thing, which may differ only by rounding."""

from __future__ import annotations

import numpy as np

from interop import Array
from interop_conformance.checks.trial import Failed, Trial
from interop_conformance.oracle import Leaves
from interop_conformance.oracle.probes import MeasuredProbe
from interop_conformance.results import Discrepancy
from interop_conformance.vectors import Space


def worst_entry(got: Array, expected: Array, bound: Array) -> int | None:
    """The entry furthest outside its bound. NaN is outside, unless it is on both sides."""
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    gap = np.where(same, 0, abs(got - expected))
    outside = ~(gap <= bound) | np.isinf(gap)
    if not outside.any():
        return None
    return int(np.argmax(np.where(outside, np.nan_to_num(gap / bound, nan=np.inf), 0)))


def require_within(
    trial: Trial, space: Space, got: Array, expected: Array, bound: Array, claim: str
) -> None:
    """Fail with `claim` unless the vectors agree. Two NaNs agree, but prove nothing."""
    if (index := worst_entry(got, expected, bound)) is None:
        if np.isnan(got).any():
            kind = "" if space is trial.outputs else "the gradient of "
            trial.doubts.append(f"{kind}{space.entries(np.isnan(got))} is NaN at this example")
        return
    convert = complex if space.is_complex[index] else lambda z: float(z.real)
    entry = space.entry(index)
    is_input = space is trial.inputs
    raise Failed(
        f"{claim}, at {entry}",
        Discrepancy(
            got=convert(got[index]),
            expected=convert(expected[index]),
            bound=float(bound[index]),
            argument=space.names[space.leaf_of(index)] if is_input else None,
            entry=entry if is_input else None,
            output=None if is_input else entry,
        ),
    )


def unit_weights(trial: Trial, *purpose: object) -> Array:
    """A cotangent that makes each output about one in size."""
    outputs = trial.outputs
    sizes = outputs.largest(trial.problem.y)
    sizes = np.maximum(sizes, 1e-6 * sizes.max(initial=0) or 1.0)
    weights = outputs.random(trial.oracle.rng("plain", *purpose))
    weights /= np.maximum(sizes, outputs.tiny**0.8)
    return np.where(np.isfinite(trial.problem.y), weights, 0)


def require_same(
    trial: Trial, space: Space, got: Array, expected: Array, claim: str, noisy: Leaves = ()
) -> None:
    """Fail unless two outputs, tangents or gradients under `unit_weights` agree in norm.

    The noise that the oracle finds in the inputs `noisy` is allowed for, if it comes to that.
    """
    eps, oracle = trial.problem.eps, trial.oracle
    size = space.largest(expected)
    if space is trial.inputs:
        steps = space.largest(oracle.sizes)
        floor = np.nan_to_num(1 / steps, posinf=0)
    else:
        floor = np.max(space.largest(trial.problem.y), initial=0)
    bound = (10 * eps**0.5 + 4 * oracle.allowance.accuracy) * size + 100 * eps * floor + space.tiny
    if noisy and worst_entry(got, expected, bound) is not None:
        probes = [p for p in oracle.all_probes(noisy) if isinstance(p, MeasuredProbe)]
        bound += min(1e-2, 100 * max((p.worst_error() for p in probes), default=0)) * size
    require_within(trial, space, got, expected, bound, claim)
