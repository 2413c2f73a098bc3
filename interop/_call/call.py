"""One call of a primitive on one engine, seen as a function of a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.constants import Table
from interop._call.engine import Autodiff
from interop._call.names import name_of
from interop._call.plan import Plan
from interop._state.baked import Baked
from interop._state.compiled import CompiledSnapshot
from interop._state.graph import Change
from interop._state.origins import is_stateless, package
from interop._state.snapshot import Snapshot, snapshot_of
from interop._state.usage import Usage
from interop._values.layout import Layout
from interop._values.trees import flatten, leaf_paths

T = TypeVar("T")

calling: ContextVar[Call | None] = ContextVar("interop.calling", default=None)
"""The call whose array code is running."""


class Call:
    """A `Plan` on an engine, and the two things that only running it can tell."""

    __slots__ = (
        "_old_code",
        "caller",
        "choice",
        "constants",
        "engine",
        "is_for_a_rule",
        "name",
        "output",
        "plan",
        "primitive",
        "snapshot",
    )

    def __init__(self, plan: Plan, engine: Autodiff[Call], name: str | None = None) -> None:
        self.plan, self.engine = plan, engine
        self.name = name or name_of(plan.primitive)
        """What errors call it."""
        self.primitive, self.choice = plan.primitive, plan.choice
        self.caller = calling.get()
        """The call whose array code has made this one."""
        self.output: Layout | None = None
        """The tree of the result, once something has computed or declared it."""
        self.snapshot: Snapshot | None = None
        """The state that the call left, if its code may run again later."""
        self.constants: dict[int, Table] = {}
        """The operands that are large arrays declared constant."""
        self.is_for_a_rule = False
        """Whether a rule of the user's may go on to read the arguments."""
        self._old_code: dict[int, Any] = {}
        """By the id of the function or of a rule, a copy that sees the state of the first run."""

    def value(self, xs: list[Array]) -> list[Array]:
        """The primitive's own code, with no rule involved."""
        return self.engine.value(self, xs)

    def run(self, code: Callable[..., Any], xs: Sequence[Array], *leading: Any) -> Any:
        """The function, a rule or an option, on this call's arguments as they first were."""
        if self.snapshot is not None:
            if isinstance(self.snapshot, CompiledSnapshot):
                self.snapshot.end_tracing(self.name)
            if edits := self.snapshot.edits():
                return self.as_it_was(edits, lambda call: call.run(code, xs, *leading))
        args, kwargs = self.plan.arguments(xs)
        if self._old_code:
            code = self._old_code.get(id(code), code)
        if self.is_for_a_rule and code is self.primitive.fn:
            return self._refusing_assignments(code, args, kwargs)
        return code(*leading, *args, **kwargs)

    def _refusing_assignments(self, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The function has its own copy of each tree, so a rule would not see what it stores."""
        given = {id(leaf): leaf for leaf in flatten(args)[0]}
        y = fn(*args, **kwargs)
        leaves, structure = flatten(args)
        for at, leaf in enumerate(leaves):
            if id(leaf) not in given and not isinstance(leaf, int | str | None):
                label = self.primitive.signature.label(leaf_paths(structure)[at])
                raise RuleError(
                    f"{self.name} assigns to '{label}' in its own copy of that argument, where its "
                    "rule cannot see it. Return it as another output, or pass an object that is "
                    "not a dataclass or a dict."
                )
        return y

    # ---- State ----

    def _written_code(self) -> list[Any]:
        return [self.primitive.fn, *(rule.run for rule in self.choice.eligible)]

    def _current(self, code: Sequence[Any]) -> list[Any]:
        return [self._old_code.get(id(each), each) for each in code]

    def state(self, code: Callable[..., Any] | None = None) -> Snapshot | None:
        """Of the static arguments and of `code`, which by default is all of the call's."""
        values = self._current([code] if code else self._written_code())
        if self.plan.has_mutable_statics:
            values += self.plan.statics()
        return snapshot_of(values, self.primitive.__module__)

    def remember(self, xs: list[Array]) -> None:
        """Once the call has run, take a snapshot if its code may run again."""
        if self.engine.is_staged(xs):
            self.snapshot = self.compiled_state()
        elif self.plan.has_mutable_statics and self.engine.runs_later(xs):
            self.snapshot = snapshot_of(self.plan.statics(), self.primitive.__module__)

    def _usage(self, code: Sequence[Any]) -> Usage:
        return Usage(code, self.plan.statics(), self.primitive.__module__)

    def compiled_state(self) -> CompiledSnapshot:
        values = [*self.plan.statics(), *self._written_code()]
        baked = {k: name for call in self._callers() for k, name in call._baked().entries.items()}
        return CompiledSnapshot(values, [self.primitive.__module__], baked)

    def _callers(self) -> Iterator[Call]:
        """This call and those that have led to it, once for each of the users' primitives."""
        call: Call | None = self
        seen = set()
        while call is not None:
            if id(call.primitive) not in seen and not is_stateless(call.primitive.__module__):
                seen.add(id(call.primitive))
                yield call
            call = call.caller

    def _baked(self) -> Baked:
        code = [rule.run for rule in self.choice.eligible if not rule.host]
        code += [] if self.primitive.host else [self.primitive.fn]
        return Baked(self.primitive, code, self.plan.statics())

    def may_inform_a_rule(self) -> bool:
        """Whether host code could write what array code reads, of this call or of its callers."""
        return not is_stateless(self.primitive.__module__) and any(
            call._baked().may_be_written(call.plan.has_trees) for call in self._callers()
        )

    def may_inform_a_waiting_rule(self) -> bool:
        """The same, if array code has made this call, or its rule needs no call of its own."""
        is_waiting = self.caller or any(rule.kind == "partials" for rule in self.choice.eligible)
        return bool(is_waiting) and self.may_inform_a_rule()

    def carries_state(self) -> bool:
        """Whether a run of its code may use a number that the last one changed."""
        return self._usage(self._written_code()).carries_state

    def may_vary(self) -> bool:
        """Whether its code may draw or step, so that it matters how often it runs, and when."""
        usage = self._usage(self._written_code())
        is_numbas = package(type(self.primitive.fn).__module__) == "numba"  # It freezes globals.
        edits = usage.may_edit_in_place and not is_numbas
        return self.primitive.varies() or usage.may_vary or edits

    def may_draw_from_torch(self) -> bool:
        is_users = not is_stateless(self.primitive.__module__)
        return is_users and self._usage([self.primitive.fn]).uses_torch

    def watching(self, snapshot: Snapshot | None) -> Call:
        """This call, to run on the state in `snapshot`; with None, on the state that it finds."""
        call = Call(self.plan, self.engine, self.name)
        call.output, call.snapshot, call._old_code = self.output, snapshot, self._old_code
        call.constants, call.is_for_a_rule = self.constants, self.is_for_a_rule
        call.caller = self.caller
        return call

    def as_it_was(self, changes: set[Change], fn: Callable[[Call], T]) -> T:
        """`fn` of this call, with `changes` to its snapshot undone in copies."""
        assert self.snapshot is not None

        def run(call: Call) -> T:
            result = fn(call)
            self.output = self.output or call.output
            return result

        if not changes:
            return run(self.watching(None))
        return self.snapshot.run_restored(lambda old: run(self.on(old)), self.reached(), changes)[0]

    def as_traced(self, fn: Callable[[Call], T], if_alike: Callable[[T, T], T] | None) -> T:
        """`fn` of this call in a trace, as `CompiledSnapshot.run` runs any code."""
        snapshot = self.snapshot
        if not isinstance(snapshot, CompiledSnapshot):
            return fn(self)
        reached = self.reached()

        def run(seen: list[Any]) -> T:
            call = self if seen is reached and not snapshot.edits() else self.on(seen)
            result = fn(call)
            self.output = call.output
            return result

        return snapshot.run(self.name, run, reached, if_alike)

    def on_scratch(self) -> Call:
        """This call on a copy of all its snapshot, which it may write to as it likes."""
        assert self.snapshot is not None
        return self.on(self.snapshot.scratch(self.reached()))

    def reached(self) -> list[Any]:
        """Its static arguments and its code, through which it finds all of its state."""
        return [*self.plan.statics(), *self._current(self._written_code())]

    def on(self, reached: list[Any]) -> Call:
        """This call with copies in place of what it has `reached`."""
        count = len(self._written_code())
        statics, code = reached[:-count], reached[-count:]
        call = Call(self.plan.with_statics(statics), self.engine, self.name)
        call.output, call._old_code = self.output, dict(zip(map(id, self._written_code()), code))
        return call

    # ---- The errors that adapters raise too ----

    def captured(self) -> RuleError:
        """For code that used a tracked array which it was not passed."""
        return RuleError(
            f"{self.name} uses an array that {self.engine.name} is tracking and that is not among "
            "its arguments: it comes from a closure, a global or a static object, where no rule "
            "can give it a derivative. Pass it as a positional argument, or wrap it in "
            "interop.stop_gradient."
        )

    def escaped(self, hint: str = "") -> RuleError:
        """For array code that turned a tracked array into NumPy or a Python number."""
        names = ", ".join(f"'{self.plan.label(index)}'" for index in range(self.plan.positional))
        return RuleError(
            f"array code of {self.name} handed NumPy or Python a value that {self.engine.name} is "
            f"tracking (from argument {names}, or a tangent). Compute with interop.namespace and "
            f"do not branch on values, or declare the function or rule with host=True.{hint}"
        )

    def edited(self, what: str) -> RuleError:
        """For array code that wrote to `what`."""
        return RuleError(
            f"array code of {self.name} edits {what} in place, which no rule can account for. "
            "Have it copy the array first, and return what it computes."
        )

    def edited_number(self, index: int) -> RuleError:
        """For code that treated a 0-d operand as one of Python's numbers."""
        return RuleError(
            f"{self.name} edits argument '{self.plan.label(index)}' in place, as `t += dt` does. "
            "It gets a number as a 0-d array, so every other name for it changes too. Write "
            "`t = t + dt`."
        )
