"""The four things that host code does for an engine, each as a function of NumPy arrays."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from interop._base.backend import NUMPY, failed_value
from interop._base.errors import RuleError, UnsupportedError
from interop._base.spec import Array, Spec, broadcast_shape
from interop._call.call import Call
from interop._call.engine import Flat
from interop._call.repeating import agree, if_repeated, if_same_value
from interop._format.precedence import Mode, Rule
from interop._format.record import note
from interop._host import kernels, outputs, second_order, tokens
from interop._host.batching import (
    Batch,
    check_batch_axis,
    covers,
    is_one_call,
    ranks_of,
    refuse_misalignment,
    stack_rows,
    stackable,
    with_batch_first,
)
from interop._host.outputs import Specs
from interop._host.pullbacks import BatchResidual, linearize_batch
from interop._modes.forward import push_on
from interop._modes.reverse import linearize_on
from interop._state.compiled import CompiledSnapshot
from interop._values.masks import pick, place, present


class HostJob(ABC):
    """Host work on a call's operands, and on any tangents that follow them.

    With `depth` above zero, every array has that many leading batch axes, each of the batch's
    length or 1, and every result has them in full. Results are new arrays that the engine may keep.
    """

    depth = 0
    _informs_a_rule = False
    """Whether it is mapped, and a rule may go on to read what only its last row has left."""
    _promised: tuple[Any, Specs] = None, None
    """The shapes and dtypes that it last ran on, compiled, and what is declared for those."""

    def __init__(self, call: Call) -> None:
        self.call = call

    @abstractmethod
    def reference(self, arrays: list[Array]) -> list[Array]:
        """The same results for one member of the batch, by code the engine can differentiate."""

    @abstractmethod
    def _results(self, inputs: list[Spec]) -> list[Spec]: ...

    @abstractmethod
    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        """One call of the user's code, whose outputs must match `specs`. If it is for a whole
        batch, the `stacked` arrays have its axis."""

    def mapped(
        self,
        run: Callable[[Self, list[Array]], list[Array]],
        xs: Sequence[Array],
        axes: Sequence[int | None],
        size: int,
    ) -> tuple[list[Array], int]:
        """An engine's `vmap` rule, given how it runs a job.

        It gives the results, with the batch axis first, and how many at the start lack that axis.
        """
        job = copy.copy(self)
        job.depth += 1
        job._informs_a_rule = type(self) is ValueJob and self.call.may_inform_a_waiting_rule()
        ys = run(job, with_batch_first(self.call, xs, axes))
        unmapped = self._unmapped_results(present(axes)) if size else 0
        return [y[0] for y in ys[:unmapped]] + ys[unmapped:], unmapped

    def compiled(self, turn: AbstractContextManager[Any]) -> Flat:
        """`run` for a compiled program, once the function that called it has been traced.

        A program may run independent jobs at once. Those that write state take the lock `turn`.
        """
        snapshot = self.call.snapshot
        if not isinstance(snapshot, CompiledSnapshot):
            return lambda arrays: self.run(arrays, True)
        live = self.for_call(self.call.watching(None))
        if not snapshot.can_change:
            return lambda arrays: live.run(arrays, True)
        snapshot.end_tracing(self.call.name)
        while_tracing = snapshot.edits()
        is_old = bool(while_tracing) or snapshot.is_of_copies
        may_step = is_old and type(self) is not PullJob and self.call.carries_state()

        def run(arrays: list[Array]) -> list[Array]:
            edits = snapshot.before_run(self.call.name)
            if not (edits or snapshot.is_of_copies) or (type(self) is PullJob and not is_old):
                results = live.run(arrays, True)
            else:
                scratch = self.for_call(self.call.on_scratch())
                with snapshot.using_copies():
                    results = scratch.run(arrays, True)
                if may_step:  # What it writes there is dropped, so the next run must not need it.
                    results = self._if_alike(results, scratch.run(arrays, True))
                if not (edits <= while_tracing or type(self) is PullJob):
                    results = self._if_alike(results, live.run(arrays, True))
            snapshot.note_writes(edits)
            return results

        def run_in_turn(arrays: list[Array]) -> list[Array]:
            if not snapshot.may_be_written:
                return run(arrays)
            with turn:
                return run(arrays)

        return run_in_turn

    def evaluated(self, arrays: list[Array], compiled: bool = False) -> list[Array]:
        """`run` for an engine that may be evaluating a trace, as an eager checkpoint does."""
        if not isinstance(snapshot := self.call.snapshot, CompiledSnapshot):
            return self.run(arrays, compiled)

        def run(call: Call) -> list[Array]:
            return self.for_call(call.watching(None)).run(arrays, compiled)

        snapshot.end_tracing(self.call.name)
        return self.call.as_traced(run, None if type(self) is PullJob else self._if_alike)

    def _if_alike(self, old: list[Array], new: list[Array]) -> list[Array]:
        """A program holds whatever was traced from the old state, and cannot tell whether the
        caller means the new. That is harmless only if the two agree."""
        count = len(old) - (type(self) is LinearizeJob)  # Tokens differ.
        if not agree(NUMPY, old[:count], new, self.call.primitive.accuracy or 0.0):
            raise _edited_since(self.call)
        return new

    def for_call(self, call: Call) -> Self:
        """The same work for a call that differs only in the state that it sees."""
        job = copy.copy(self)
        job.call = call
        return job

    def _unmapped_results(self, mapped: Sequence[bool]) -> int:
        """How many of the first results depend on none of the `mapped` arrays."""
        return 0

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """The results' shapes and dtypes, found without running host code."""
        depth = self.depth
        batch = broadcast_shape([spec.shape[:depth] for spec in inputs]) or ()
        results = self._results([Spec(spec.shape[depth:], spec.dtype) for spec in inputs])
        return [Spec(batch + spec.shape, spec.dtype) for spec in results]

    def run(self, arrays: list[Array], compiled: bool = False) -> list[Array]:
        """The results. `compiled` says that the engine relies on `specs` being true."""
        for index, table in self.call.constants.items():  # The engine may have copied it.
            arrays[index] = table.in_place_of(arrays[index])
        if not self.depth:
            return self._run_one(arrays, self._outputs(self._operands(arrays), compiled))
        batch = Batch(arrays, self.depth)
        if not batch.size:
            results = self._results(batch.specs)
            return [np.empty(batch.shape + spec.shape, spec.dtype) for spec in results]
        specs = self._outputs(self._operands(batch.specs), compiled)
        state = self.call.compiled_state() if self._informs_a_rule and not compiled else None
        try:
            results = self._run_batch(batch, specs)
        except ValueError as error:
            refuse_misalignment(self.call, batch, error)
            raise
        if state is not None:
            state.note_writes(set())
        return list(map(batch.unflatten, results))

    def _operands(self, arrays: list[Any]) -> list[Any]:
        return arrays[: self.call.plan.operands]

    def _outputs(self, xs: Sequence[Array], compiled: bool) -> Specs:
        if not compiled:
            return outputs.expected(self.call, xs)
        types, (known, specs) = [(x.shape, x.dtype) for x in xs], self._promised
        if types != known:
            specs = outputs.declared(self.call, [Spec(*each) for each in types])
            self._promised = types, specs
        return specs

    def _stacked(self) -> list[bool]:
        """Which arrays get the batch axis when the batch is one call."""
        return stackable(self.call)

    def _ranks(self, batch: Batch) -> list[int]:
        return ranks_of(self.call, batch)

    def _run_batch(self, batch: Batch, specs: Specs) -> list[Array]:
        stacked = batch.mapped if self.call.primitive.broadcasts else self._stacked()
        if not is_one_call(self.call, batch, stacked):
            rows = [self._run_one(batch.row(index), specs) for index in range(batch.size)]
            return stack_rows(self.call, rows)
        whole = batch.whole(stacked, self._ranks(batch))
        results = self._run_one(whole, outputs.with_batch_axis(specs, batch.size), stacked)
        check_batch_axis(self.call, results, batch.size)
        return results

    def _array_rule(self, mode: Mode) -> Rule | None:
        """What serves beyond first order. None stands for differences of the first."""
        call, choice = self.call, self.call.choice
        rule = choice.array_reverse if mode == "reverse" else choice.array_forward
        if rule is None and (
            choice.differences is None or any(r.surrogate for r in choice.eligible)
        ):
            raise _first_order_only(call)
        note(call.primitive, rule or choice.differences, call.engine.name, mode)
        return rule


def _first_order_only(call: Call) -> UnsupportedError:
    name, engine = call.name, call.engine.name
    if call.primitive.__module__ == second_order.__name__:
        return UnsupportedError(
            f"the finite differences of {name} stop at second order, and {engine} needs a third. "
            f"Add an array rule, such as @{name}.rrule(host=False)."
        )
    return UnsupportedError(
        f"{name} has only host rules, which are first order, and {engine} is differentiating its "
        f"derivative. Add an array rule, such as @{name}.rrule(host=False); the host rule will "
        f"still serve first order. Or call {name}.finite_differences()."
    )


def _edited_since(call: Call) -> RuleError:
    return RuleError(
        f"{call.name} is random, or reads state that changed after the call was compiled. Pass "
        "what changes as an array argument, or compile the function again."
    )


class ValueJob(HostJob):
    """Operands to outputs."""

    def reference(self, arrays: list[Array]) -> list[Array]:
        return self.call.engine.apply(self.call, arrays)

    def _results(self, inputs: list[Spec]) -> list[Spec]:
        return outputs.declared(self.call, inputs)

    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        return kernels.value(self.call, arrays, specs, stacked)


class LinearizeJob(HostJob):
    """Operands to outputs and a token for the pullback."""

    def __init__(self, call: Call, rule: Rule) -> None:
        super().__init__(call)
        self.rule = rule

    def without_token(self) -> HostJob:
        """The job to run in place of this one when no backward pass can follow."""
        job: HostJob = ValueJob(self.call) if self.call.primitive.host else _ForgetfulJob(self)
        job.depth = self.depth
        return job

    def reference(self, arrays: list[Array]) -> list[Array]:
        engine = self.call.engine
        # No pullback has this token's name, and none is needed: the backward pass will be
        # differentiated too, and so will take the array rule.
        nothing = engine.asarray(np.zeros(tokens.TOKEN.shape, tokens.TOKEN.dtype), [])
        return [*engine.apply(self.call, arrays), nothing]

    def _results(self, inputs: list[Spec]) -> list[Spec]:
        return [*outputs.declared(self.call, inputs), tokens.TOKEN]

    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        ys, kept = kernels.linearize(self.call, self.rule, arrays, specs)
        return [*ys, tokens.issue(BatchResidual([kept], None, 1))]

    def _run_batch(self, batch: Batch, specs: Specs) -> list[Array]:
        ys, kept = linearize_batch(self.call, self.rule, batch, specs)
        return [*ys, tokens.issue(kept, batch.size)]


class _ForgetfulJob(ValueJob):
    """The value of an array primitive by its host rule, whose pullback is dropped."""

    def __init__(self, job: LinearizeJob) -> None:
        super().__init__(job.call)
        self.rule = job.rule

    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        return kernels.linearize(self.call, self.rule, arrays, specs, stacked)[0]


class PullJob(HostJob):
    """Operands, a token, the outputs and the `given` cotangents, to the cotangents in `needs`.

    The outputs are there to check the rule against, should it have to run again.
    """

    def __init__(
        self, call: Call, rule: Rule, needs: tuple[bool, ...], given: tuple[bool, ...]
    ) -> None:
        super().__init__(call)
        self.rule, self.needs, self.given = rule, needs, given
        self.token_index = len(needs)
        self._first = slice(len(needs) + 1, len(needs) + 1 + len(given))

    def _cotangents(self, arrays: Sequence[Array]) -> list[Array]:
        return place(arrays[self._first.stop :], self.given)

    def reference(self, arrays: list[Array]) -> list[Array]:
        call, engine, xs = self.call, self.call.engine, self._operands(arrays)
        if (rule := self._array_rule("reverse")) is None:
            return second_order.pulled(call, xs, self._cotangents(arrays), self.needs)
        ys, residual, pullback = linearize_on(call, rule.needing(self.needs), engine, xs)
        results = pullback(residual, self._cotangents(arrays), self.needs)
        results = if_same_value(call, xs, arrays[self._first], ys, results)
        filled = [engine.full(x, 0) if r is None else r for r, x in zip(results, pullback.inputs)]
        return pick(filled, self.needs)

    def _results(self, inputs: list[Spec]) -> list[Spec]:
        return pick(inputs, self.needs)

    def _outputs(self, xs: Sequence[Array], compiled: bool) -> Specs:
        return None  # The forward pass has checked them.

    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        held = tokens.redeem(arrays[self.token_index])
        if held is not None and held.stacked is None:
            kept = held.kept[arrays[self.token_index][2]]
        else:
            ys, kept = kernels.linearize(self.call, self.rule, self._operands(arrays))
            if_repeated(self.call, NUMPY, arrays[self._first], ys)
        return self._pull(kept, self._cotangents(arrays))

    def _pull(self, kept: kernels.Residual, cotangents: list[Array]) -> list[Array]:
        return pick(kept.pull(cotangents, self.needs), self.needs)

    def _run_batch(self, batch: Batch, specs: Specs) -> list[Array]:
        """Rows need not be those of the forward pass: a Jacobian repeats each many times."""
        results = [np.empty((batch.size, *s.shape), s.dtype) for s in self._results(batch.specs)]
        marks = np.broadcast_to(batch.arrays[self.token_index], (batch.size, 3))
        names, groups = np.unique(marks[:, :2], axis=0, return_inverse=True)
        for group, name in enumerate(names):
            rows = np.flatnonzero(groups == group)
            # Rows with one index had the same operands, unless the token names nothing.
            indices = marks[rows, 2] if name.any() else np.arange(len(rows))
            held = tokens.redeem(name)
            differing = rows[:0]
            if held is None or not self._serves(held, indices):
                held, indices, differing = self._keep_again(batch, rows, indices)
            self._pull_rows(batch, held, rows, indices, results)
            # No error: a mapped `cond` also runs the branch that a row did not take, on junk.
            for result in results:
                result[differing] = failed_value(result.dtype)
        return results

    def _serves(self, held: BatchResidual, indices: Array) -> bool:
        if held.stacked is None:
            return True
        counts = np.bincount(indices, minlength=held.size)
        return covers(held.stacked, self.needs) and bool(counts.min() == counts.max())

    def _keep_again(
        self, batch: Batch, rows: Array, indices: Array
    ) -> tuple[BatchResidual, Array, Array]:
        """New pullbacks, the rows' indices among them, and the rows whose outputs now differ."""
        _, first, indices, counts = np.unique(indices, True, True, True)
        if counts.min() != counts.max():
            first = indices = np.arange(len(rows))
        distinct = batch.select(rows[first], slice(self.token_index))
        ys, kept = linearize_batch(self.call, self.rule, distinct, None, self.needs)
        before = batch.select(rows[first], self._first).whole([True] * len(ys))
        accuracy = self.call.primitive.accuracy or 0.0
        if agree(NUMPY, before, ys, accuracy):
            return kept, indices, rows[:0]
        repeated = [agree(NUMPY, *pair, accuracy) for pair in zip(zip(*before), zip(*ys))]
        return kept, indices, rows[~np.array(repeated)[indices]]

    def _pull_rows(
        self, batch: Batch, held: BatchResidual, rows: Array, indices: Array, results: list[Array]
    ) -> None:
        if held.stacked is None:
            for row, index in zip(rows, indices):
                pulled = self._pull(held.kept[index], self._cotangents(batch.row(row)))
                for result, value in zip(results, pulled):
                    result[row] = value
            return
        # Each turn takes one row for every member of the forward pass's batch, in its order.
        for turn in rows[np.argsort(indices, kind="stable")].reshape(held.size, -1).T:
            cotangents = batch.select(turn, slice(self._first.stop, None))
            given = place(cotangents.whole([True] * len(cotangents.arrays)), self.given)
            for result, value in zip(results, self._pull(held.kept[0], given)):
                result[turn] = value.reshape(held.size, *result.shape[1:])


class PushJob(HostJob):
    """Operands and the `given` tangents, to outputs and the tangents of the inexact ones."""

    def __init__(self, call: Call, rule: Rule, given: tuple[bool, ...]) -> None:
        super().__init__(call)
        self.rule, self.given = rule, given

    def _tangents(self, arrays: Sequence[Array]) -> list[Array]:
        return place(arrays[len(self.given) :], self.given)

    def reference(self, arrays: list[Array]) -> list[Array]:
        engine, rule = self.call.engine, self._array_rule("forward")
        xs, tangents = self._operands(arrays), self._tangents(arrays)
        if rule is None:
            ys = engine.apply(self.call, xs)
            return ys + second_order.pushed(self.call, xs, ys, tangents)
        ys, dys = push_on(self.call, rule, engine, xs, tangents)
        filled = [engine.full(engine.like(y), 0) if dy is None else dy for y, dy in zip(ys, dys)]
        return ys + pick(filled, [engine.is_inexact(y) for y in ys])

    def _results(self, inputs: list[Spec]) -> list[Spec]:
        ys = outputs.declared(self.call, self._operands(inputs))
        return ys + [spec for spec in ys if spec.dtype.kind in "fc"]

    def _unmapped_results(self, mapped: Sequence[bool]) -> int:
        assert self.call.output is not None
        return 0 if any(mapped[: len(self.given)]) else len(self.call.output.places)

    def _stacked(self) -> list[bool]:
        stacked = stackable(self.call)
        return stacked + pick(stacked, self.given)

    def _ranks(self, batch: Batch) -> list[int]:
        ranks = ranks_of(self.call, batch)
        return ranks + pick(ranks, self.given)

    def _run_one(
        self, arrays: list[Array], specs: Specs, stacked: Sequence[bool] = ()
    ) -> list[Array]:
        xs, tangents = self._operands(arrays), self._tangents(arrays)
        ys, dys = kernels.push(self.call, self.rule, xs, tangents, specs, stacked[: len(xs)])
        return ys + pick(dys, present(dys))
