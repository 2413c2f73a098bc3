"""Names the likely cause of a wrong derivative, by testing what each common slip would give."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from interop import Array
from interop_conformance.checks.comparing import Comparison, compare, mismatch, tolerance
from interop_conformance.checks.forms import Forward
from interop_conformance.checks.trial import Trial
from interop_conformance.oracle import Oracle
from interop_conformance.oracle.directions import projected
from interop_conformance.vectors import Space, inner

# A slip turns the direction and cotangent into those for which the rule's answer would be right.
Slip = Callable[[Array, Array], tuple[Array, Array]]


def likely_cause(found: Comparison, entry: Comparison) -> str | None:
    """`found` is the failure as it was first seen, and `entry` what it narrowed down to."""
    if not np.isfinite(found.got):
        return "the rule divides by zero, overflows or multiplies zero by infinity"
    form, probe, oracle = found.form, found.probe, found.form.trial.oracle
    reading, rng = next(form.readings(probe)), oracle.rng("causes")
    weights = [oracle.weights(reading, probe.direction, rng) for _ in range(3)]
    samples = [compare(form, probe, reading, w) for w in weights]
    if all(abs(sample.got) <= sample.bound < abs(sample.expected) for sample in samples):
        if form.order == 2:
            return "zero: the rule hides a value from the engine (stop_gradient, NumPy, a closure)"
        return "zero: the derivative is missing"
    if form.order == 1 and (cause := _nonlinearity(samples[0])):
        return cause
    if (factor := _common_factor(samples)) is not None:
        return "wrong sign" if abs(factor + 1) < 1e-4 else f"constant factor {factor:.7g}"
    if form.order == 1:
        for cause, slip in _slips(found):
            if all(_fits(sample, slip) for sample in samples):
                return cause
        if _right_on_real_values(found):
            return "missing conjugate: the rule is right where the imaginary parts are zero"
    if abs(entry.expected) > 100 * entry.bound and _close(entry.got, -entry.expected, entry.bound):
        return "wrong sign, in part of the derivative"
    if entry.gap < 1e-5 * abs(entry.expected):
        return "a rounded constant or a small term; if the function is approximate, set accuracy="
    return None


def _close(a: float, b: float, bound: float) -> bool:
    return abs(a - b) <= bound + 1e-6 * abs(b)


def _right_on_real_values(found: Comparison) -> bool:
    trial, problem = found.form.trial, found.form.trial.problem
    if not problem.x.imag.any() or problem.derivatives:
        return False
    try:
        oracle = Oracle(problem.at(problem.x.real + 0j), trial.oracle.seed)
        form = dataclasses.replace(found.form, trial=Trial(oracle, trial.driver, trial.inductor))
        probe = oracle.along(found.probe.direction)
        reading = probe.reading(1)
        resolved = np.isfinite(reading.bound).all() and not reading.blind.any()
        return bool(resolved) and mismatch(form, probe, reading) is None
    except Exception:  # The real part of the example need not be in the domain.
        return False


def _nonlinearity(sample: Comparison) -> str | None:
    form, v, w = sample.form, sample.probe.direction, sample.weights
    seed, scale = form.seed_name, -2.0
    again = (
        form.contract(scale * v, w) if isinstance(form, Forward) else form.contract(v, scale * w)
    )
    if _close(again, sample.got, sample.bound):
        return f"ignored {seed}: the result is the same for any {seed}"
    if not _close(again, scale * sample.got, 4 * sample.bound):
        return f"the rule is not linear in its {seed}"
    return None


def _common_factor(samples: list[Comparison]) -> float | None:
    best = max(samples, key=lambda sample: abs(sample.expected) - sample.bound)
    if not abs(best.expected) > 10 * best.bound:
        return None
    factor = best.got / best.expected
    # One real output has one ratio whatever the cotangent, so the direction must vary too.
    oracle, direction = best.form.trial.oracle, best.probe.direction
    other = projected(oracle.problem, direction * oracle.problem.inputs.random(oracle.rng("ratio")))
    probe = oracle.along(other)
    for sample in [
        *samples,
        compare(best.form, probe, next(best.form.readings(probe)), best.weights),
    ]:
        slack = sample.bound * (1 + abs(factor)) + best.bound * abs(sample.got / best.expected)
        if not abs(sample.got - factor * sample.expected) <= slack:
            return None
    return factor


def _fits(sample: Comparison, slip: Slip) -> bool:
    direction, weights = slip(sample.probe.direction, sample.weights)
    if not direction.any():
        return False
    reading = sample.form.trial.oracle.along(direction).reading(1)
    expected, bound = inner(weights, reading.value), tolerance(weights, reading.bound)
    return abs(expected) > 10 * bound and _close(sample.got, expected, bound + sample.bound)


def _slips(found: Comparison) -> Iterator[tuple[str, Slip]]:
    inputs, outputs = found.form.trial.inputs, found.form.trial.outputs
    leaf = inputs.leaf_of(int(np.flatnonzero(found.probe.direction)[0]))
    if np.iscomplexobj(found.probe.direction) or np.iscomplexobj(found.weights):
        yield "missing conjugate", lambda v, w: (v.conj(), w.conj())
        yield "missing or extra conjugate", lambda v, w: (v.conj(), w)
        yield "missing or extra conjugate", lambda v, w: (v, w.conj())
    for other in inputs.leaves:
        if other != leaf and inputs.shapes[other] == inputs.shapes[leaf]:
            cause = f"swapped arguments: this is the derivative for {inputs.names[other]}"
            yield cause, _moved(inputs, leaf, other)
    if inputs.sizes[leaf] == outputs.size > 1:
        yield "missing or extra transpose", _exchanged(inputs, leaf, outputs)
    yield "missing or extra transpose", lambda v, w: (_transposed(inputs, v), w)
    yield "missing or extra transpose", lambda v, w: (v, _transposed(outputs, w))


def _fitted(space: Space, part: Array, leaves: list[int] | None = None) -> Array:
    values = part if space.dtype.kind == "c" else part.real
    return values.astype(space.dtype) if leaves is None else space.pack([values], leaves)


def _moved(inputs: Space, leaf: int, other: int) -> Slip:
    return lambda v, w: (_fitted(inputs, v[inputs.slices[leaf]], [other]), w)


def _exchanged(inputs: Space, leaf: int, outputs: Space) -> Slip:
    """The Jacobian in place of its adjoint."""

    def slip(v: Array, w: Array) -> tuple[Array, Array]:
        part = v[inputs.slices[leaf]]
        ratio = abs(part).max() / abs(w).max()
        return _fitted(inputs, w * ratio, [leaf]), _fitted(outputs, part / ratio)

    return slip


def _transposed(space: Space, vector: Array) -> Array:
    parts = [space.part(vector, leaf) for leaf in space.leaves]
    return space.pack([p.mT if p.ndim > 1 and p.shape[-1] == p.shape[-2] else p for p in parts])
