"""The checks `vjp` and `jvp`."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from interop import Array
from interop_conformance.checks.agreement import require_same, require_within, unit_weights
from interop_conformance.checks.forms import Form, Forward, Reverse
from interop_conformance.checks.judging import judge
from interop_conformance.checks.trial import Failed, Idle, Trial
from interop_conformance.oracle import Leaves, Oracle
from interop_conformance.oracle.directions import draw, group_leaves, projected
from interop_conformance.oracle.probes import Probe
from interop_conformance.vectors import Space, inner

_SURROGATE = "the rule is a surrogate, so it is not compared with differences"


def check_vjp(trial: Trial) -> None:
    leaves = first_order_leaves(trial, "vjp", "jvp")
    form = Reverse(trial, leaves)
    if trial.is_surrogate:
        trial.notes.append(_SURROGATE)
    else:
        _judge_groups(form)
        _judge_defaults(trial, Reverse, "vjp")
    gradient = form.linearized[1](unit_weights(trial))
    _compare_engines(trial, "vjp", leaves, trial.inputs, projected(trial.problem, gradient))
    for some in _subsets(trial, leaves):
        got = trial.vjp(some)[1](unit_weights(trial))
        expected = np.where(trial.inputs.mask(some), gradient, 0)
        claim = f"the vjp is wrong when only {_names(trial, some)} are tracked"
        _require_same_gradient(trial, got, expected, claim, some)
    if len(trial.outputs.leaves) > 1:
        for output in trial.outputs.leaves:
            _use_alone(form, output)


def _use_alone(form: Reverse, output: int) -> None:
    """An output that is not used has no cotangent at all, which a rule can tell from zeros."""
    trial, outputs = form.trial, form.trial.outputs
    weights = unit_weights(trial) * outputs.mask([output])
    alone = trial.function(outputs=[trial.problem.floats[output]])
    xs = trial.primals(trial.problem.x, form.tracked)
    pullback = trial.driver.vjp(trial.tracking(form.tracked, whole=alone), xs)[1]
    got = trial.vector(trial.inputs, pullback([trial.cotangents(weights)[output]]), form.tracked)
    claim = f"the vjp is wrong when only {outputs.names[output]} is used"
    _require_same_gradient(trial, got, form.linearized[1](weights), claim, form.tracked)


def _require_same_gradient(
    trial: Trial, got: Array, expected: Array, claim: str, noisy: Leaves
) -> None:
    # Zero times an infinite derivative that `got` has left out is NaN.
    got, expected = (np.where(np.isfinite(expected), vector, 0) for vector in (got, expected))
    got, expected = (projected(trial.problem, vector) for vector in (got, expected))
    require_same(trial, trial.inputs, got, expected, claim, noisy)


def check_jvp(trial: Trial) -> None:
    leaves = first_order_leaves(trial, "jvp", "vjp")
    # An exact derivative may be infinite, which would spoil the others even with a zero tangent.
    together = measured(trial, leaves)
    if trial.problem.subject.surrogate:
        trial.notes.append(_SURROGATE)
    else:
        _judge_groups(Forward(trial, together), leaves)
        _judge_defaults(trial, Forward, "jvp")
    if together:
        direction = draw(trial.problem, trial.oracle.sizes, trial.oracle.rng("engines"))
        tangent = np.where(np.isfinite(trial.problem.y), trial.jvp(together, direction)[1], 0)
        _compare_engines(trial, "jvp", together, trial.outputs, tangent)
        for some in _subsets(trial, together):
            part = np.where(trial.inputs.mask(some), direction, 0)
            got, expected = (trial.jvp(tracked, part)[1] for tracked in (some, together))
            got, expected = (np.where(np.isfinite(expected), dy, 0) for dy in (got, expected))
            claim = f"the jvp is wrong when only {_names(trial, some)} are tracked"
            require_same(trial, trial.outputs, got, expected, claim, some)


def _subsets(trial: Trial, leaves: Leaves) -> Iterator[Leaves]:
    """Each pair of arguments, and all but each one. A lazy rule may have a branch for either."""
    groups = group_leaves(trial.problem, leaves)
    for size in sorted({2, len(groups) - 1}) if len(groups) > 2 else ():
        for chosen in itertools.combinations(groups, size):
            yield tuple(sorted(itertools.chain(*chosen)))


def _names(trial: Trial, leaves: Leaves) -> str:
    return ", ".join(trial.inputs.names[leaf] for leaf in leaves)


def _judge_defaults(trial: Trial, form: type[Form], mode: str) -> None:
    """The author did not choose this point, which may be an edge. So only a failure counts."""
    if (problem := trial.problem.in_its_defaults()) is None:
        return
    other = Trial(Oracle(problem, trial.oracle.seed), trial.driver, trial.inductor)
    if leaves := other.supported(mode):
        _judge_groups(form(other, leaves))
    trial.notes += [f"at a default, {doubt}" for doubt in other.doubts]


def measured(trial: Trial, leaves: Leaves) -> Leaves:
    """Those of `leaves` whose derivative the example leaves to finite differences."""
    return tuple(leaf for leaf in leaves if leaf not in trial.problem.derivatives)


def first_order_leaves(trial: Trial, mode: str, other_mode: str) -> Leaves:
    trial.require_some_mode()
    try:
        leaves = trial.differentiable(mode)
    except Exception as error:
        if trial.is_refusal(error) and not trial.supported(other_mode):
            raise Idle(f"nothing was differentiated, as neither mode is there: {error}") from error
        raise
    require_entries(trial, leaves)
    return leaves


def require_entries(trial: Trial, leaves: Leaves) -> None:
    if not trial.outputs.size or not trial.oracle.all_probes(leaves):
        raise Idle("nothing was differentiated: the arguments or the output have no entries")


def _judge_groups(together: Form, leaves: Leaves = ()) -> None:
    """Each argument with the others tracked, and then alone: a lazy rule tells the two apart."""
    trial = together.trial
    for group in group_leaves(trial.problem, leaves or together.tracked):
        forms = [together] if set(group) <= set(together.tracked) else []
        if group != together.tracked:
            forms.append(dataclasses.replace(together, tracked=group, signs=(1, -1)[len(forms) :]))
        for form, probe in itertools.product(forms, trial.oracle.probes(group)):
            try:
                if isinstance(form, Reverse) and not np.isfinite(probe.reading(1).value).all():
                    _judge_infinite(form, probe)
                else:
                    judge(form, probe)
            except Failed as failure:
                if form is not forms[0]:
                    failure.args = (f"{failure}, when only {_names(trial, group)} is tracked",)
                raise


def _judge_infinite(form: Reverse, probe: Probe) -> None:
    """An exact derivative with infinite entries cannot be summed, so take it entry by entry."""
    trial = form.trial
    weights = abs(trial.outputs.random(trial.oracle.rng("infinite")))
    moving, expected = probe.direction != 0, np.zeros(trial.inputs.size)
    for index in np.flatnonzero(moving):
        unit = (np.arange(trial.inputs.size) == index).astype(trial.inputs.dtype)
        expected[index] = inner(weights, trial.oracle.along(unit).reading(1).value)
    got = np.where(moving, form.linearized[1](weights).real, 0)
    size = np.nan_to_num(abs(expected), posinf=0)
    bound = trial.oracle.allowance.relative(1) * size + 100 * trial.problem.eps * (size == 0)
    claim = "the vjp differs from the example's exact derivative"
    require_within(trial, trial.inputs, got, expected, bound, claim)


def _compare_engines(trial: Trial, mode: str, leaves: Leaves, space: Space, got: Array) -> None:
    """Engines must agree with each other even where the oracle is vague, as at a kink."""
    if np.isnan(got).any():
        where = space.entries(np.isnan(got))
        if trial.doubts or not np.isfinite(trial.problem.y).all():
            trial.doubts.append(f"the {mode} is NaN at {where}")
            return
        raise Failed(f"the {mode} is NaN at {where}")
    engine, expected = trial.oracle.answers.setdefault((mode, leaves), (trial.driver.name, got))
    primitive = trial.problem.subject.primitive
    try:
        noisy = () if primitive and primitive.host else leaves
        require_same(trial, space, got, expected, f"the {mode} differs from {engine}'s", noisy)
    except Failed as failure:
        failure.against = engine
        raise
