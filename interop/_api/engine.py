"""What an adapter provides, and the way of a call through it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, cast

from interop._api.barrier import refuse_bypass
from interop._api.source import Source
from interop._api.tape import Trace, recorder
from interop._base import discovery
from interop._base.discovery import running
from interop._base.spec import Array
from interop._call.binding import bind
from interop._call.call import Call
from interop._call.constants import tables
from interop._call.diagnosis import run_users_code
from interop._call.engine import Autodiff, Flat
from interop._call.outputs import output_arrays
from interop._format.primitive import Primitive
from interop._host import runs
from interop._host.jobs import HostJob, ValueJob
from interop._modes.own_value import on_call
from interop._state.compiled import CompiledSnapshot
from interop._state.origins import is_stateless


class Engine(Autodiff[Call]):
    """An automatic differentiation engine. An adapter's entry point is an instance of this.

    Everything here works on flat lists of arrays, and on adjoint cotangents (the convention of
    ChainRules and torch).
    """

    has_forward_mode: bool
    fuses: bool
    compiles_loops = False
    """Whether `while_loop` makes machine code, even in an eager call."""
    widened: dict[Any, Any] = {}  # noqa: RUF012
    """The engine's dtypes that NumPy lacks, and what host code gets for each."""

    source = Source
    """What `interop.foreign` needs. This one serves an engine whose constants are NumPy arrays."""

    def __init__(self) -> None:
        self.array_types = set()
        self.library = self.name

    def __repr__(self) -> str:
        return f"<engine {self.name}>"

    # ---- What an adapter provides, besides the members of the base classes ----

    @property
    @abstractmethod
    def xp(self) -> Any:
        """The engine's Array API namespace. A class attribute will do."""

    @abstractmethod
    def owns(self, kind: type) -> bool:
        """Whether `kind` is a type of this engine's arrays."""

    @abstractmethod
    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        """`job.run` on the values of `xs`, differentiated as `job.reference(xs)`."""

    @abstractmethod
    def stop_gradient(self, x: Array) -> Array:
        """`x` as a constant."""

    @abstractmethod
    def may_be_tracked(self, x: Array) -> bool:
        """False only if the engine will never ask for a derivative with respect to `x`."""

    def acting(self) -> Engine:
        """The engine that runs code on this one's arrays now: another, if that is its `library`."""
        return self

    def is_compiling(self) -> bool:
        """Whether the code that is running now is being traced for a compiler."""
        return False

    def are_constants(self, xs: Sequence[Array]) -> bool:
        """True only if no rule could ever apply to these arrays, so that `apply` is not needed."""
        return False

    def apply_without_rules(self, call: Call, xs: list[Array]) -> list[Array]:
        """Array code that the engine differentiates itself."""
        return call.value(xs)

    def prepare(self, xs: list[Array], host: bool) -> list[Array]:
        """Adjust the arrays of a call to each other. `host` says that host code will see them."""
        return xs

    def while_loop(
        self, cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]
    ) -> list[Array]:
        """`interop.while_loop` on a flat state."""
        while cond(xs):
            xs = body(xs)
        return xs

    def as_number(self, x: Array) -> Array:
        """A 0-d array to which `+=` does what it does to a number: it makes another."""
        return x

    def as_tree(self, leaf: Any) -> Any:
        """The tree that a leaf was built from for a rule, as a method's module is; or the leaf."""
        return leaf

    def trace_elementwise(self, fn: Callable[..., Array], xs: list[Array]) -> Trace:
        """A program for `fn(*xs)`, whose `xs` have one shape. It raises unless that is proved to
        be elementwise, in its derivatives too."""
        raise NotImplementedError

    def route(
        self, primitive: Primitive[..., Any], bound: tuple[Call, list[Array]] | None
    ) -> str | None:
        """For `explain`: how compiled code runs a host primitive, if there are several ways."""
        return None

    def call_with_inner_ad(self, fn: Callable[..., Array], xs: Sequence[Array]) -> Array:
        """`fn(*xs)`, with nothing left tracked that only `fn` itself began to track."""
        return fn(*xs)

    # ---- What interop provides ----

    def bind(
        self, primitive: Primitive[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Call, list[Array]]:
        """A call on this engine, and its operands."""
        plan, xs = bind(primitive, self, args, kwargs)
        call = Call(plan, self)
        if plan.has_trees and not is_stateless(primitive.__module__):
            has_partials = any(rule.kind == "partials" for rule in plan.choice.eligible)
            call.is_for_a_rule = has_partials or bool(running.get() and plan.choice.eligible)
        if tables:
            call.constants = {i: tables[id(x)] for i, x in enumerate(xs) if id(x) in tables}
        return call, self.prepare(xs, plan.has_host_code)

    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`primitive(*args, **kwargs)` as a differentiable function of this engine."""
        if (record := recorder.get()) and (y := record(primitive, args, kwargs)) is not None:
            return y
        call, xs = self.bind(primitive, args, kwargs)
        if call.plan.has_host_code and not self.widened.keys().isdisjoint([x.dtype for x in xs]):
            ys = self._apply_widened(call, xs)
        else:
            ys = self._apply(call, xs)
        if note := on_call.get():
            note(call, xs, ys)
        assert call.output is not None
        return call.output.build(ys)

    def _apply(self, call: Call, xs: list[Array]) -> list[Array]:
        primitive = call.primitive
        if not primitive.differentiable:
            ys = list(map(self.stop_gradient, call.value(list(map(self.stop_gradient, xs)))))
        elif running.get() is self and self.are_constants(xs):  # As when a rule gets its value.
            return self.value(call, xs)
        elif call.choice.eligible or primitive.host:
            ys = self.apply(call, xs)
        else:
            return self.apply_without_rules(call, xs)
        call.remember(xs)
        if call.choice.array_reverse and _derivative_needs_value(call):
            return list(map(self._with_nan_derivatives, ys))
        return ys

    def _with_nan_derivatives(self, y: Array) -> Array:
        """`y`, with derivatives that are NaN where it is, and so depend on it."""
        if not self.is_inexact(y):
            return y
        value = self.stop_gradient(y)
        return y * self.xp.where(self.xp.isnan(value), value, self.xp.ones_like(value))

    def _apply_widened(self, call: Call, xs: list[Array]) -> list[Array]:
        narrow = {x.dtype for x in xs if self.is_inexact(x)}
        ys = self._apply(call, [self.cast(x, self.widened.get(x.dtype, x.dtype)) for x in xs])
        if len(narrow) > 1:
            return ys
        back = {self.widened[dtype]: dtype for dtype in narrow}
        return [self.cast(y, back.get(y.dtype, y.dtype)) for y in ys]

    def value(self, call: Call, xs: list[Array]) -> list[Array]:
        """`call.value(xs)`."""
        if call.primitive.host:
            return self.run_host(ValueJob(call), xs)
        y = run_users_code(call, self, call.run, call.primitive.fn, xs)
        ys = output_arrays(call, self, y, xs)
        if call.plan.has_mutable_statics and call.choice.eligible:
            tracked = self.may_be_tracked
            if any(map(tracked, ys)) and not any(map(tracked, xs)):
                ys = self.refuse_bypass(call.primitive, *call.plan.arguments(xs), ys)
        return ys

    def value_on_host(self, call: Call, xs: list[Array]) -> list[Array]:
        """The primitive's own code on NumPy arrays."""
        return runs.value(call, xs)

    def refuse_bypass(
        self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any], y: Any
    ) -> Any:
        """`y`, whose derivative is an error if a static argument holds a tracked array."""
        return refuse_bypass(self, primitive, args, kwargs, y)


def _derivative_needs_value(call: Call) -> bool:
    """The function must run even where its rule has no use for the value: if it may fail, or if a
    compiler would drop it, and with it the test of what it writes."""
    contract = call.primitive.contract
    if contract is not None and contract.nan_on:
        return True
    return type(call.snapshot) is CompiledSnapshot and call.may_inform_a_rule()


def load_engine(name: str) -> Engine:
    """The adapter for the engine called `name`."""
    return cast(Engine, discovery.load_engine(name))
