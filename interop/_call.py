"""One call of a primitive on one engine, seen as a function of a flat list of arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from interop import _diagnosis, _outputs, _statics
from interop._arguments import Held, subclass_advice, take_arrays
from interop._arrays import NUMPY, Arrays
from interop._discovery import owner_name, running
from interop._errors import RuleError
from interop._host.jobs import ValueJob
from interop._layout import SINGLE, Layout
from interop._snapshot import Snapshot
from interop._spec import Array
from interop._trees import flatten

if TYPE_CHECKING:
    from interop._engine import Engine
    from interop._primitive import Primitive
    from interop._rules import Choice

T = TypeVar("T")


class Call:
    """A primitive, its static arguments and the rules chosen for it. It holds no arrays.

    Its operands are the arrays among the positional arguments, then any of the engine's arrays
    among the keyword arguments, which have no derivative.
    """

    choice: Choice
    count: int
    """How many operands are positional."""
    kwargs: dict[str, Any]
    layout: Layout | None = None
    """Of the positional arguments; None if each is an array."""
    keywords: Layout | None = None
    output: Layout | None = None
    """Set by whatever first computes or declares the output."""
    flat = False
    """Whether the operands are all the arguments."""
    snapshot: Snapshot | None = None
    """The static arguments as the call left them, if its code may run again later."""
    _can_change = False

    def __init__(self, primitive: Primitive[..., Any], engine: Engine) -> None:
        self.primitive, self.engine = primitive, engine

    @property
    def name(self) -> str:
        return self.primitive.__name__

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        """Keep the static arguments, choose the rules, and return the operands."""
        primitive, engine = self.primitive, self.engine
        if kwargs or len(args) != primitive.signature.arity:
            args, kwargs = primitive.signature.bind(args, kwargs)
        if primitive.static:
            xs = self._take_around_statics(args)
        elif engine.array_types.issuperset(map(type, args)):
            xs, self.flat = list(args), not kwargs
        else:
            if primitive.ufunc is not None:
                args = tuple(map(self._ufunc_argument, range(len(args)), args))
            self.layout, xs = take_arrays(engine, args, self._unusable)
        self.count, self.kwargs = len(xs), kwargs
        if kwargs:
            xs += self._take_keyword_arrays()
        self.choice = choice = primitive.choices.get(engine.name) or primitive.choose(self, xs)
        if not self.flat and (choice.eligible or primitive.host):
            self._can_change = not _statics.are_constant(self.statics())
            if self._can_change:
                self._map_statics(_statics.as_it_is_now)
        return engine.prepare(xs, primitive.host or choice.any_host)

    def _ufunc_argument(self, position: int, value: Any) -> Any:
        """A ufunc reads a list of numbers as an array, not as a tree."""
        if type(value) not in (list, tuple):
            return value
        if any(owner_name(type(leaf)) for leaf in flatten(value)[0]):
            raise RuleError(
                f"argument '{self.primitive.signature.name(position)}' of {self.name} is a "
                f"{type(value).__name__} of {self.engine.name} arrays: stack them into one"
            )
        return np.asarray(value)

    def statics(self) -> tuple[Any, ...]:
        positional, keywords = (t.leaves if t else () for t in (self.layout, self.keywords))
        return (*self.kwargs.values(), *positional, *keywords)

    def _map_statics(self, fn: Callable[[Any], Any]) -> None:
        self.kwargs = {name: fn(value) for name, value in self.kwargs.items()}
        self.layout, self.keywords = (
            tree and Layout(tree.structure, list(map(fn, tree.leaves)), tree.places)
            for tree in (self.layout, self.keywords)
        )

    def settled(self) -> Call:
        """This call with its static arguments as they were, no longer watching for edits."""
        if self.snapshot is None:
            return self
        call = copy.copy(self)
        call.snapshot = None
        if self.snapshot.is_stale():
            old = iter(self.snapshot.restored(self.statics()))
            call._map_statics(lambda value: next(old))
        return call

    def _take_around_statics(self, args: tuple[Any, ...]) -> list[Array]:
        static = self.primitive.static
        for position in static:
            if any(owner_name(type(leaf)) for leaf in flatten(args[position])[0]):
                raise RuleError(
                    f"argument '{self.primitive.signature.name(position)}' of {self.name} is "
                    f"static, but was given a {self.engine.name} array. Pass a Python value; "
                    "under a compiler, one that is fixed when it compiles, which for torch a "
                    "NumPy array is not."
                )
        held = tuple(Held(a) if position in static else a for position, a in enumerate(args))
        self.layout, xs = take_arrays(self.engine, held, self._unusable)
        self.layout.leaves = [v.value if type(v) is Held else v for v in self.layout.leaves]
        return xs

    def _take_keyword_arrays(self) -> list[Array]:
        holding = {
            name: value
            for name, value in self.kwargs.items()
            if any(owner_name(type(leaf)) for leaf in flatten(value)[0])
        }
        if not holding:
            return []
        leaves, structure = flatten(holding)
        places = [place for place, leaf in enumerate(leaves) if owner_name(type(leaf))]
        self.keywords = Layout(structure, leaves, places)
        self.kwargs = {name: value for name, value in self.kwargs.items() if name not in holding}
        for index, place in enumerate(places):
            if owner_name(type(leaves[place])) != self.engine.name:
                raise self._foreign_array(self.label(self.count + index), leaves[place])
        return [leaves[place] for place in places]

    def arguments(self, xs: Sequence[Array]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The positional and keyword arguments, with `xs` for the operands."""
        if self.snapshot is not None:
            return self.settled().arguments(xs)
        if self.keywords is None:
            return (xs if self.layout is None else self.layout.build(xs)), self.kwargs
        args = xs[: self.count] if self.layout is None else self.layout.build(xs)
        return args, {**self.kwargs, **self.keywords.build(xs[self.count :])}

    def evaluate(self, xs: list[Array]) -> Any:
        """The differentiable result, as a tree."""
        engine, primitive = self.engine, self.primitive
        host = primitive.host or self.choice.any_host
        if host and not engine.widened.keys().isdisjoint([x.dtype for x in xs]):
            ys = self._apply_widened(xs)
        elif self.choice.eligible:
            ys = engine.apply(self, xs)
        else:
            ys = self._apply(xs)
        if self._can_change and engine.runs_later(xs):
            self.snapshot = _statics.snapshot(self.statics())
        if self.output is not SINGLE:
            return self.output.build(ys)  # type: ignore[union-attr]
        if self.flat and self.choice.reverse and self.count == primitive.signature.arity:
            self.choice.usual = self
        return ys[0]

    def _apply(self, xs: list[Array]) -> list[Array]:
        if not self.primitive.differentiable:
            stop = self.engine.stop_gradient
            return [stop(y) for y in self.value([stop(x) for x in xs])]
        if self.choice.eligible or self.primitive.host:
            return self.engine.apply(self, xs)
        return self.engine.apply_without_rules(self, xs)

    def _apply_widened(self, xs: list[Array]) -> list[Array]:
        engine = self.engine
        narrow = {x.dtype for x in xs if engine.is_inexact(x)}
        ys = self._apply([engine.cast(x, engine.widened.get(x.dtype, x.dtype)) for x in xs])
        back = {engine.widened[dtype]: dtype for dtype in narrow} if len(narrow) == 1 else {}
        return [engine.cast(y, back.get(y.dtype, y.dtype)) for y in ys]

    def value(self, xs: list[Array]) -> list[Array]:
        """The primitive's own code, with no rule involved."""
        if self.primitive.host:
            return self.engine.run_host(ValueJob(self), xs)
        return self.within(self.engine, self._array_value, xs)

    def _array_value(self, xs: list[Array]) -> list[Array]:
        args, kwargs = self.arguments(xs)
        return self.outputs(self.engine, self.primitive.fn(*args, **kwargs), xs)

    def within(self, on: Arrays, function: Callable[..., T], *args: Any) -> T:
        """`function(*args)`, which runs the user's code on `on`'s arrays."""
        mark = running.set(None if on is NUMPY else self.engine)
        try:
            return function(*args)
        except Exception as error:
            self.restate(error, on)
            raise
        finally:
            running.reset(mark)

    # ---- Names, for messages ----

    def positions(self) -> list[int]:
        """For each positional operand, the position of the argument that holds it."""
        return list(range(self.count)) if self.layout is None else self.layout.branches()

    def label(self, index: int) -> str:
        """An operand as its caller would write it, such as `params['w']`."""
        if index >= self.count:
            assert self.keywords is not None
            return self.keywords.paths()[index - self.count][2:].replace("']", "", 1)
        return self.label_at(f"[{index}]" if self.layout is None else self.layout.paths()[index])

    def label_at(self, path: str) -> str:
        position, _, rest = path[1:].partition("]")
        return self.primitive.signature.name(int(position)) + rest

    def _unusable(self, path: str, array: Any) -> RuleError:
        return self._foreign_array(self.label_at(path), array)

    def _foreign_array(self, label: str, array: Any) -> RuleError:
        engine, owner = self.engine.name, owner_name(type(array))
        return RuleError(
            f"{self.name} is running on {engine}, but argument '{label}' is a {owner} "
            f"array. Convert it to a {engine} array, or to NumPy if it is a constant."
            if owner
            else f"argument '{label}' of {self.name} is {subclass_advice(array)}"
        )

    outputs = _outputs.arrays_of
    as_array = _outputs.as_array
    escaped = _diagnosis.escaped
    captured = _diagnosis.captured
    restate = _diagnosis.restate
