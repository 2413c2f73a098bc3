"""What an adapter provides."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeAlias

from interop._arrays import Arrays
from interop._call import Call
from interop._discovery import owner_name, running
from interop._spec import Array, Spec
from interop._state.graph import Graph
from interop._trees import Node, flatten, unflatten

if TYPE_CHECKING:
    from interop._host.jobs import HostJob
    from interop._primitive import Primitive
    from interop._tracing import Trace

Flat: TypeAlias = Callable[[list[Array]], list[Array]]
"""A function from a list of arrays to a list of arrays. In tangents, None stands for zero."""

recorder: ContextVar[Callable[..., Any] | None] = ContextVar("interop.recorder", default=None)
"""During an eager trace, it is offered each call of a primitive. None declines one."""


class Engine(Arrays, ABC):
    """An automatic differentiation engine. An adapter's entry point is an instance of this.

    Everything here works on flat lists of arrays, and on adjoint cotangents (the convention of
    ChainRules and torch).
    """

    name: str
    """The engine's top-level module, which is also the name of its entry point."""
    has_forward_mode: bool
    fuses: bool
    widened: dict[Any, Any] = {}  # noqa: RUF012
    """The engine's dtypes that NumPy lacks, and what host code gets for each."""
    inert_types: tuple[type, ...] = ()
    """The engine's types that hold neither arrays nor state, such as its dtypes."""

    def __init__(self) -> None:
        self.array_types = set()

    def __repr__(self) -> str:
        return f"<engine {self.name}>"

    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """`primitive(*args, **kwargs)` as a differentiable function of this engine."""
        if (record := recorder.get()) and (y := record(primitive, args, kwargs)) is not None:
            return y
        # The usual thing for a rule to do: compute its own value, which nothing tracks.
        is_flat = not kwargs and len(args) == primitive.signature.arity
        if is_flat and running.get() is self and primitive.is_plain and self.are_constants(args):
            y = primitive.fn(*args)
            return y if type(y) in self.array_types else self._as_output(primitive, args, y)
        call = Call(primitive, self)
        return call.evaluate(call.bind(args, kwargs))

    def _as_output(self, primitive: Primitive[..., Any], args: Any, y: Any) -> Any:
        call = Call(primitive, self)
        ys = call.outputs(self, y, call.bind(args, {}))
        return call.output.build(ys)  # type: ignore[union-attr]

    def refuse_bypass(
        self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any], y: Any
    ) -> Any:
        """`y`, which no rule is attached to, with an error for its derivative if a static argument
        holds a tracked array. The engine would differentiate the function's own code."""
        from interop._register import barrier

        named = [(primitive.signature.name(at), value) for at, value in enumerate(args)]
        for name, value in [*named, *kwargs.items()]:
            held = Graph([value], lambda part: owner_name(type(part)) == self.name).stopped
            if any(map(self.may_be_tracked, held)):
                why = (
                    f"it holds arrays that {self.name} is tracking, where the rules cannot reach "
                    "them. Pass interop.closure of it, or the arrays themselves"
                )
                stop = functools.partial(
                    barrier, function=primitive.__name__, argument=name, why=why
                )
                leaves, structure = flatten(y)
                return unflatten(structure, [stop(v) if owner_name(type(v)) else v for v in leaves])
        return y

    def are_constants(self, args: Sequence[Any]) -> bool:
        """True only if each is one of the engine's arrays, and no rule could ever apply to it."""
        return False

    @abstractmethod
    def owns(self, kind: type) -> bool:
        """Whether `kind` is a type of this engine's arrays."""

    @abstractmethod
    def apply(self, call: Call, xs: list[Array]) -> list[Array]:
        """`call.value(xs)`, differentiated by `linearize(call, ...)` and `push(call, ...)`."""

    @abstractmethod
    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        """`job.run` on the values of `xs`, differentiated as `job.reference(xs)`."""

    @abstractmethod
    def vjp(self, fn: Flat, xs: list[Array]) -> tuple[list[Array], Flat]:
        """`fn(xs)` and its pullback, by the engine's own reverse mode."""

    @abstractmethod
    def jvp(self, fn: Flat, xs: list[Array], ts: list[Array]) -> tuple[list[Array], list[Array]]:
        """`fn(xs)` and its derivative along `ts`, by the engine's own forward mode."""

    @abstractmethod
    def stop_gradient(self, x: Array) -> Array: ...

    @abstractmethod
    def diagnose(self, error: Exception, host: bool) -> str | None:
        """What an error from array or host code means: "escaped" if a tracked array reached NumPy
        or Python, "captured" if one was used without being passed, and otherwise None."""

    @abstractmethod
    def may_be_tracked(self, x: Array) -> bool:
        """False only if the engine will never ask for a derivative with respect to `x`."""

    def runs_later(self, xs: list[Array]) -> bool:
        """Whether a call on `xs` may run its code again, after the caller's has moved on."""
        return any(map(self.may_be_tracked, xs))

    def is_staged(self, xs: list[Array]) -> bool:
        """Whether a call on `xs` goes into a program that runs later, any number of times."""
        return False

    def is_constant(self, x: Array) -> bool:
        """Whether `x` has a value, and belongs to no differentiation, batch or trace."""
        return not self.may_be_tracked(x)

    def edits(self, x: Array) -> int | None:
        """A count that grows when `x` is edited in place, if that can happen."""
        return None

    def buffers(self, value: Any) -> Iterable[Array]:
        """The constants that `value` holds as its own state, if it is a layer of a network."""
        return ()

    def apply_without_rules(self, call: Call, xs: list[Array]) -> list[Array]:
        """Array code that the engine differentiates itself."""
        return call.value(xs)

    def output_specs(self, call: Call, inputs: Sequence[Spec]) -> list[Spec]:
        """The outputs of array code, found without values. Only a compiling engine is asked."""
        raise NotImplementedError

    def prepare(self, xs: list[Array], host: bool) -> list[Array]:
        """Adjust the arrays of a call to each other. `host` says that host code will see them."""
        return xs

    def while_loop(
        self, cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]
    ) -> list[Array]:
        while cond(xs):
            xs = body(xs)
        return xs

    def trace_elementwise(self, fn: Callable[..., Array], xs: list[Array]) -> Trace:
        """A program for `fn(*xs)`, whose `xs` have one shape. It raises unless that is proved to
        be elementwise, in its derivatives too."""
        raise NotImplementedError

    def run_sealed(self, fn: Callable[..., Array], xs: Sequence[Array]) -> Array:
        """`fn(*xs)`, with nothing left tracked that only `fn` itself began to track."""
        return fn(*xs)

    def threads(self) -> int:
        """The most threads that the user has allowed the engine."""
        return sys.maxsize

    def opens(self, kind: type) -> bool:
        """Whether `kind` is a container of this engine, which `open` can take apart."""
        return False

    def open(self, container: Any) -> tuple[Node, Sequence[Any]]:
        """One level of a container. A node whose family is the engine's name goes to `close`."""
        raise NotImplementedError

    def close(self, node: Node, children: list[Any]) -> Any:
        raise NotImplementedError

    def clear_caches(self) -> None:
        """Drop compiled code, since a primitive that lists this engine in `compiled_by` changed."""
