"""Compares an engine's derivative with the oracle's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from interop import Array
from interop_conformance.checks.forms import Form
from interop_conformance.oracle.probes import Probe, Reading
from interop_conformance.vectors import inner


@dataclass(frozen=True)
class Comparison:
    """Both sides of one contraction of the derivative."""

    form: Form
    probe: Probe
    weights: Array
    got: float
    expected: float
    bound: float

    @property
    def gap(self) -> float:
        if self.got == self.expected:
            return 0.0
        return float(np.nan_to_num(abs(self.got - self.expected), nan=np.inf, posinf=np.inf))

    @property
    def agrees(self) -> bool:
        return self.gap <= self.bound and self.gap < np.inf


def tolerance(weights: Array, bounds: Array, coherent: bool = False) -> float:
    """A bound on the weighted sum of errors.

    The weights have random signs, so by Hoeffding's inequality the sum is rarely beyond a few
    times the root of the sum of squares. That is what finds one entry among thousands.
    """
    terms = abs(weights[weights != 0]) * bounds[weights != 0]
    largest = terms.max(initial=0)
    if coherent or not 0 < largest < np.inf:
        return float(terms.sum())
    return float(min(terms.sum(), 4 * largest * np.linalg.norm(terms / largest)))


def compare(form: Form, probe: Probe, reading: Reading, weights: Array) -> Comparison:
    # Engines may flush subnormal numbers to zero.
    underflow = form.trial.outputs.tiny * max(1.0, abs(probe.direction).max())
    return Comparison(
        form,
        probe,
        weights,
        got=form.contract(probe.direction, weights),
        expected=inner(weights, reading.value),
        bound=tolerance(weights, reading.bound + underflow, form.coherent),
    )


def mismatch(form: Form, probe: Probe, reading: Reading) -> Comparison | None:
    """The first comparison with this reading that fails."""
    comparisons = (compare(f, probe, reading, w) for f, w in form.trials(probe, reading))
    return next((comparison for comparison in comparisons if not comparison.agrees), None)
