"""One problem on one engine: the calls that checks make, in NumPy vectors both ways."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from interop import Array, NoDerivativeError, RuleError, UnsupportedError, record
from interop_conformance.drivers import Arrays, Driver, Flat
from interop_conformance.errors import ShapeError
from interop_conformance.oracle import Leaves, Oracle
from interop_conformance.results import Discrepancy
from interop_conformance.vectors import Space


class Failed(Exception):
    """A check found something wrong."""

    def __init__(
        self, message: str, discrepancy: Discrepancy | None = None, against: str | None = None
    ) -> None:
        super().__init__(message)
        # `against` is the other engine, if it takes two to see the failure.
        self.discrepancy, self.against = discrepancy, against


class Idle(Exception):
    """This example gives a check nothing to do."""


class Trial:
    """With `wide`, the engine is given double precision whatever the example's is."""

    def __init__(self, oracle: Oracle, driver: Driver, inductor: bool, wide: bool = False) -> None:
        self.oracle, self.driver, self.inductor, self.wide = oracle, driver, inductor, wide
        self.problem = oracle.problem
        self.inputs, self.outputs = self.problem.inputs, self.problem.outputs
        self.notes: list[str] = []
        # Reasons why the running check can be no better than inconclusive.
        self.doubts: list[str] = []
        # The rules that the running check has used so far.
        self.ran: Sequence[Any] = ()
        self._leaves: dict[str, tuple[Leaves, list[str]]] = {}
        # Whether the pullback is not the derivative, by intent. It is known once one has run.
        self.is_surrogate = self.problem.subject.surrogate

    @functools.cached_property
    def widened(self) -> Trial:
        return Trial(self.oracle, self.driver, self.inductor, wide=True)

    def primals(self, vector: Array, leaves: Iterable[int] | None = None) -> list[Array]:
        chosen = self.inputs.leaves if leaves is None else leaves
        return [self.driver.array(self.inputs.part(vector, leaf, self.wide)) for leaf in chosen]

    def cotangents(self, vector: Array) -> list[Array]:
        parts = [self.outputs.part(vector, leaf) for leaf in self.outputs.leaves]
        return [self.driver.array(part.astype(y.dtype)) for part, y in zip(parts, self.values)]

    def vector(self, space: Space, arrays: Arrays, leaves: Iterable[int] | None = None) -> Array:
        """The engine's arrays as a vector, once their shapes are known to be right."""
        chosen = space.leaves if leaves is None else tuple(leaves)
        values = [self.driver.numpy(array) for array in arrays]
        for leaf, value in zip(chosen, values):
            if value.shape != space.shapes[leaf]:
                raise ShapeError(
                    f"{space.names[leaf]} has shape {space.shapes[leaf]}, "
                    f"but {self.driver.name} gives shape {value.shape} for it or its tangent"
                )
            if np.iscomplexobj(value) and space.dtypes[leaf].kind != "c":
                raise ShapeError(
                    f"{space.names[leaf]} is real, but {self.driver.name} gives {value.dtype} "
                    "for it or its tangent"
                )
        return space.pack(values, chosen)

    def constants(self) -> list[Any]:
        """Every leaf of the arguments, with arrays as the engine's."""
        problem = self.problem
        return problem.converted(problem.arguments(problem.x, self.wide), self.driver)

    def function(
        self,
        fn: Callable[..., Any] | None = None,
        constants: Sequence[Any] | None = None,
        outputs: Sequence[int] | None = None,
    ) -> Flat:
        """The function from all inputs to the float outputs, or else to `outputs`."""
        problem, base = self.problem, self.constants() if constants is None else constants

        def flat(xs: Arrays) -> Arrays:
            given = dict(zip(problem.varied, xs))
            arguments = [given.get(i, x) for i, x in enumerate(base)]
            leaves = problem.aligned(problem.apply(arguments, fn, driver=self.driver))
            chosen = [leaves[i] for i in (problem.floats if outputs is None else outputs)]
            untracked = (np.ndarray, np.generic, float, complex, int)
            return [self.driver.array(y) if isinstance(y, untracked) else y for y in chosen]

        return flat

    def tracking(self, tracked: Leaves, xs: Arrays = (), whole: Flat | None = None) -> Flat:
        """The function of the `tracked` inputs alone, with the others at `xs`."""
        return restricted(whole or self.function(), xs or self.primals(self.problem.x), tracked)

    @functools.cached_property
    def values(self) -> list[Array]:
        """The float outputs at the example, with nothing differentiated."""
        return [self.driver.numpy(y) for y in self.function()(self.primals(self.problem.x))]

    def vjp(self, tracked: Leaves, point: Array = None) -> tuple[Array, Callable[[Array], Array]]:
        xs = self.primals(self.problem.x if point is None else point)
        ys, pullback = self.driver.vjp(self.tracking(tracked, xs), [xs[i] for i in tracked])
        is_spent = False

        def pull(weights: Array) -> Array:
            nonlocal is_spent
            if is_spent:
                return self.vjp(tracked, point)[1](weights)
            is_spent = self.problem.subject.pulls_once
            return self.vector(self.inputs, pullback(self.cotangents(weights)), tracked)

        return self.vector(self.outputs, ys), pull

    def jvp(self, tracked: Leaves, direction: Array) -> tuple[Array, Array]:
        xs, tangents = self.primals(self.problem.x, tracked), self.primals(direction, tracked)
        ys, output_tangents = self.driver.jvp(self.tracking(tracked), xs, tangents)
        return self.vector(self.outputs, ys), self.vector(self.outputs, output_tangents)

    def require_some_mode(self) -> None:
        """Refuse what has no derivative on this engine, whichever rules were written."""
        primitive = self.problem.subject.primitive
        if primitive and not primitive.differentiable:
            raise UnsupportedError(f"{primitive.__name__} is declared differentiable=False")
        is_complex = any(dtype.kind == "c" for dtype in (*self.inputs.dtypes, *self.outputs.dtypes))
        if is_complex and not self.driver.differentiates_complex:
            raise UnsupportedError(f"{self.driver.name} has no complex derivatives")

    def differentiable(self, mode: str) -> Leaves:
        """The inputs that have a derivative in "vjp" or "jvp". The others are noted."""
        self.require_some_mode()
        if not self.inputs.leaves or not self.outputs.leaves:
            lacking = "output" if self.inputs.leaves else "argument that varies (write 1.0, not 1)"
            raise Idle(f"nothing was differentiated: there is no float or complex {lacking}")
        if mode not in self._leaves:
            with record() as ran:
                self._leaves[mode] = available(self.inputs, self.inputs.leaves, self._attempt(mode))
            self.is_surrogate |= any(run.rule.surrogate for run in ran)
        leaves, notes = self._leaves[mode]
        self.notes += notes
        if not leaves:
            raise Idle("nothing was differentiated: no argument has a derivative")
        return leaves

    def supported(self, mode: str) -> Leaves:
        """As `differentiable`, but empty where this mode cannot be had."""
        try:
            return self.differentiable(mode)
        except Exception as error:
            if isinstance(error, Idle) or self.is_refusal(error):
                return ()
            raise

    def _attempt(self, mode: str) -> Callable[[Leaves], object]:
        if mode == "vjp":
            return lambda leaves: self.vjp(leaves)[1](np.ones(self.outputs.size))
        return lambda leaves: self.jvp(leaves, self.oracle.sizes)

    def is_refusal(self, error: BaseException) -> bool:
        """Whether `error` says that the engine, or this kind of rule, cannot do what was asked."""
        if cause_of(error, UnsupportedError):
            return True
        if self.problem.subject.engine is None or cause_of(error, RuleError):
            return False
        return any(text in str(e) for e in chain(error) for text in self.driver.refusals)


def restricted(whole: Flat, xs: Arrays, tracked: Leaves) -> Flat:
    def part(moving: Arrays) -> Arrays:
        given = dict(zip(tracked, moving))
        return whole([given.get(leaf, x) for leaf, x in enumerate(xs)])

    return part


def available(
    inputs: Space, leaves: Leaves, attempt: Callable[[Leaves], object], kind: str = ""
) -> tuple[Leaves, list[str]]:
    """The leaves in which `attempt` finds a derivative, and a note on each of the others."""

    def reason(chosen: Leaves) -> str | None:
        try:
            attempt(chosen)
        except Exception as error:
            if (missing := cause_of(error, NoDerivativeError)) is None:
                raise
            return f"{missing.function} has no derivative for {missing.argument} ({missing.why})"
        return None

    if (why := reason(leaves)) is None:
        return leaves, []
    reasons = {leaf: reason((leaf,)) if len(leaves) > 1 else why for leaf in leaves}
    notes = [f"{kind}skipped {inputs.names[leaf]}: {why}" for leaf, why in reasons.items() if why]
    return tuple(leaf for leaf in leaves if reasons[leaf] is None), notes


def chain(error: BaseException) -> list[BaseException]:
    """`error` and what it was raised from, as compilers wrap what they meet."""
    errors = [error]
    while (cause := errors[-1].__cause__) is not None and cause not in errors:
        errors.append(cause)
    return errors


def cause_of(error: BaseException, kind: type[Exception]) -> Any:
    return next((e for e in chain(error) if isinstance(e, kind)), None)


def reason_for(refusal: BaseException) -> str:
    return str(cause_of(refusal, UnsupportedError) or refusal).split("\n")[0]
