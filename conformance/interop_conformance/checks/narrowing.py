"""Narrows a failure down to one entry of the Jacobian, by halving the direction and cotangent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interop import Array
from interop_conformance.checks.comparing import Comparison, compare
from interop_conformance.checks.forms import Mixed, Second
from interop_conformance.oracle.directions import projected
from interop_conformance.oracle.probes import MeasuredProbe
from interop_conformance.results import Curve, Discrepancy
from interop_conformance.vectors import Space

Attempt = Callable[[Array], Comparison | None]


@dataclass(frozen=True)
class Narrowed:
    last: Comparison
    # What is left of the direction, before the example's constraints spread it again.
    direction: Array


def narrow(found: Comparison) -> Narrowed:
    form, oracle = found.form, found.form.trial.oracle

    def along(part: Array) -> Comparison | None:
        direction = projected(oracle.problem, part)
        if not direction.any():
            return None
        probe = oracle.along(direction)
        return compare(form, probe, next(form.readings(probe)), found.weights)

    direction, last = _halve(found.probe.direction, found, along)
    against = functools.partial(compare, form, last.probe, next(form.readings(last.probe)))
    _, last = _halve(last.weights, last, against)
    return Narrowed(last, direction)


def _halve(vector: Array, found: Comparison, attempt: Attempt) -> tuple[Array, Comparison]:
    """The least part of `vector` that still fails."""
    while halves := _halves(vector):
        tried = [(half, attempt(half)) for half in halves]
        failing = [(half, c) for half, c in tried if c is not None and not c.agrees]
        if not failing:
            break
        # An entry whose true derivative is not zero says more about what went wrong.
        vector, found = max(failing, key=lambda p: (abs(p[1].expected) > p[1].bound, p[1].gap))
    return vector, found


def _halves(vector: Array) -> list[Array]:
    entries = np.flatnonzero(vector)
    if entries.size > 1:
        lower = np.arange(vector.size) < entries[entries.size // 2]
        return [np.where(lower, vector, 0), np.where(lower, 0, vector)]
    if vector.real.any() and vector.imag.any():
        return [vector.real + 0j, 1j * vector.imag]
    return []


def describe(narrowed: Narrowed) -> tuple[str, Discrepancy]:
    """The failure in words and numbers, as a partial derivative where it is down to one."""
    last, form = narrowed.last, narrowed.last.form
    inputs, outputs = form.trial.inputs, form.trial.outputs
    leaves = dict.fromkeys(inputs.leaf_of(i) for i in np.flatnonzero(narrowed.direction)[:1000])
    entry, step = _name(inputs, narrowed.direction, last.probe.direction)
    output, weight = _name(outputs, last.weights, last.weights)

    def scaled(number: Array) -> Array:
        return number / weight / step / (step if form.order == 2 else 1)

    power = "^2" * (form.order == 2)
    message = f"{form.title} is wrong in d{power}({output}) / d({entry}){power}"
    if isinstance(form, Mixed):
        message = f"{form.title} is wrong in the mixed derivative of {output}, along {entry}"
    elif isinstance(form, Second) and form.mixing:
        seed = "cotangent" if form.inner == "vjp" else "tangent"
        message = (
            f"{form.title} is wrong through the {seed} of the inner mode, at {output}, {entry}"
        )
    curve = None
    if isinstance(last.probe, MeasuredProbe) and not isinstance(form, Mixed):
        ladder = last.probe.ladder
        quotients = ladder.quotients(form.order, last.weights)
        if isinstance(form, Second) and form.mixing:
            quotients = quotients + form.mixing * ladder.quotients(1, last.weights)
        gaps = [abs(scaled(quotients - target)).tolist() for target in (last.got, last.expected)]
        curve = Curve(tuple(abs(step) * t for t in ladder.steps), *map(tuple, gaps))
    return message, Discrepancy(
        got=scaled(last.got) + 0.0,
        expected=scaled(last.expected) + 0.0,
        bound=abs(scaled(last.bound)),
        argument=", ".join(inputs.names[leaf] for leaf in leaves),
        entry=entry,
        output=output,
        curve=curve,
        at=_value_at(inputs, form.trial.problem.x, narrowed.direction),
    )


def _value_at(inputs: Space, x: Array, direction: Array) -> float | complex | None:
    first, *others = np.flatnonzero(direction)
    if others:
        return None
    return complex(x[first]) if inputs.is_complex[first] else float(x[first].real)


def _name(space: Space, selected: Array, vector: Array) -> tuple[str, float]:
    """The name of the selected entries, and the size by which to divide a contraction."""
    entries = np.flatnonzero(selected)
    value = complex(vector[entries[0]])
    if entries.size > 1 or (value.real and value.imag) or not value:
        return f"a mix of {space.entries(selected)}", float(abs(vector).max())
    part = ("Im " if value.imag else "Re ") * bool(space.is_complex[entries[0]])
    return part + space.entry(entries[0]), value.real + value.imag
