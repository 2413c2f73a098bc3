"""One call of a primitive, as a function of the list of its operands that can run much later."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import interop
from interop import Array, Primitive, RuleError, Spec
from interop.adapter import Call, DelegatingEngine, Engine, flatten, load_engine, pick, place
from interop.adapter.staging import Closure, CompiledSnapshot, Layout, Usage, lift_captured
from interop_pytensor._variables import is_variable, variable_like

T = TypeVar("T")

FORMAT_VERSION = 1
"""Of a pickled `Function` and of the programs beside it."""


def engine_of_variables() -> DelegatingEngine:
    return cast(DelegatingEngine, load_engine("pytensor"))


def _ends_the_search(value: Any) -> bool:
    """A function that can reach a PyMC model, as through `self`, does not use all its variables.

    When it runs, it finds None there."""
    return is_variable(value) or isinstance(value, getattr(sys.modules.get("pymc"), "Model", ()))


class Function:
    """It holds no operand, so a graph can be cloned with other inputs."""

    inputs: list[Spec]
    outputs: list[Spec]
    """The types of the outputs, for operands of the types `inputs`."""
    layout: Layout
    """The tree of the outputs."""

    _order: list[int] | None
    """Where each operand now is, if this was stored by a release that had them in another order."""

    def take(self, primitive: Primitive[..., Any], args: Any, kwargs: Any) -> list[Array]:
        """Become the call on these arguments, and give its operands."""
        self.plan, xs = engine_of_variables().operands(primitive, args, kwargs)
        self.name = primitive.__name__
        self.captured = self._order = None
        if not (primitive.host or primitive.rules):
            # Other engines follow such code into the functions that it takes, as `odeint` does.
            template, found = lift_captured(self.plan.statics(), _ends_the_search)
            if found:
                self._is_operand = list(map(is_variable, found))
                self.captured, xs = template, xs + pick(found, self._is_operand)
                blanks = [None] * len(self.plan.static_leaves())
                self.plan = self.plan.with_statics(blanks + self.plan.frames())
        return xs

    def label(self, index: int) -> str:
        return self.plan.label(index) if index < self.plan.operands else "a captured variable"

    def call_on(self, engine: Engine) -> Call:
        """For the errors and checks that need only the primitive."""
        return Call(self.plan, engine)

    def arguments(self, xs: Sequence[Array]) -> tuple[Sequence[Any], dict[str, Any]]:
        if self._order is not None:
            xs = [xs[index] for index in self._order]
        if self.captured is None:
            return self.plan.arguments(xs)
        count = self.plan.operands
        found = place(xs[count:], self._is_operand)
        return self.plan.with_statics(self.captured.restore(found)).arguments(xs[:count])

    def gather(self, y: Any) -> list[Array]:
        """The arrays of a result, in the order of the node's outputs."""
        try:
            if not self.layout.has_text_of(y):
                raise ValueError("its text differs")
            return self.layout.arrays_of(y)
        except Exception as error:
            raise RuleError(
                f"{self.name} returned another tree of outputs than PyTensor's graph was built "
                "for. If that depends on sizes, give those with pt.specify_shape."
            ) from error

    # ---- State ----

    def statics(self) -> list[Any]:
        return [self.captured, *self.plan.statics()]

    def remember(self) -> None:
        """Save all that the call reads. A loop that builds a graph may edit it before any run."""
        primitive = self.plan.primitive
        snapshot = CompiledSnapshot([primitive, *self.statics()], [primitive.__module__])
        self.snapshot = snapshot if snapshot.can_change else None

    def choice(self) -> Any:
        """The rules that serve, or None if `when=` decides. It is a new object if they change."""
        return self.plan.primitive.choices.get("pytensor")

    def is_as_called(self) -> bool:
        """Whether nothing that it reads has changed, and it has run without writing anything."""
        snapshot = self.snapshot
        return snapshot is None or not (snapshot.may_be_written or snapshot.changes())

    def is_pure(self) -> bool:
        """Whether its array code would do the same at every run, for as long as that holds."""
        primitive = self.plan.primitive
        usage = Usage(primitive.traced_code, self.statics(), primitive.__module__)
        return self.is_as_called() and usage.repeats

    def as_called(
        self, run: Callable[[Function], T], if_alike: Callable[[T, T], T] | None = None
    ) -> T:
        """`run` of this function, on the state that it was called with or has itself written."""
        snapshot = self.snapshot
        if snapshot is None:
            return run(self)
        values = tuple(snapshot.values)

        def on(seen: Sequence[Any]) -> T:
            return run(self if seen is values else self._on(*seen))

        return snapshot.run(self.name, on, values, if_alike)

    def _on(self, primitive: Primitive[..., Any], captured: Any, *statics: Any) -> Function:
        other = Function()
        vars(other).update(vars(self), captured=captured, snapshot=None)
        other.plan = self.plan.with_statics(statics)._replace(primitive=primitive)
        return other

    # ---- Pickling ----

    def __getstate__(self) -> dict[str, Any]:
        """The call as its user wrote it, on new variables, and with no private class in it."""
        operands = list(map(variable_like, self.inputs))
        args, kwargs = self.as_called(lambda function: function.arguments(operands))
        return {
            "format_version": FORMAT_VERSION,
            "primitive": self.as_called(lambda function: function.plan.primitive),
            "args": [a.code.restore(a.captured) if type(a) is Closure else a for a in args],
            "closures": [position for position, a in enumerate(args) if type(a) is Closure],
            "kwargs": kwargs,
            "operands": operands,
            "result": self.layout.build(list(map(variable_like, self.outputs))),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] > FORMAT_VERSION:
            raise RuleError("a later release pickled this PyTensor graph: upgrade interop")
        self._stored = state

    def __getattr__(self, name: str) -> Any:
        """It is restored on first use, since an argument that holds the graph loads after it."""
        if name.startswith("__") or (state := vars(self).pop("_stored", None)) is None:
            raise AttributeError(name)
        self._restore(state)
        return getattr(self, name)

    def _restore(self, state: dict[str, Any]) -> None:
        args, operands = list(state["args"]), state["operands"]
        for position in state["closures"]:
            args[position] = interop.closure(args[position])
        found = self.take(state["primitive"], args, state["kwargs"])
        if found != operands:  # Variables are equal only to themselves.
            self._order = list(map(operands.index, found))
        leaves, structure = flatten(state["result"])
        places = [at for at, leaf in enumerate(leaves) if is_variable(leaf)]
        spec = engine_of_variables().spec
        self.layout = Layout(structure, leaves, places)
        self.inputs = list(map(spec, operands))
        self.outputs = [spec(leaves[at]) for at in places]
        self.remember()

    def __deepcopy__(self, memo: object) -> Function:
        return self
