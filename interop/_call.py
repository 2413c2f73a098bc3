"""One call of a primitive on one engine, seen as a function of a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from interop import _diagnosis, _outputs
from interop._arguments import Held, subclass_advice, take_arrays
from interop._arrays import NUMPY, Arrays
from interop._discovery import owner_name, running
from interop._errors import RuleError
from interop._host.jobs import ValueJob
from interop._layout import Layout
from interop._repeating import agree, only_if
from interop._spec import Array
from interop._state.compiled import CompiledSnapshot
from interop._state.snapshot import Change, Snapshot, snapshot_of
from interop._trees import flatten

if TYPE_CHECKING:
    from interop._engine import Engine
    from interop._primitive import Primitive
    from interop._rules import Choice

T = TypeVar("T")

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})


def _are_immutable(values: Sequence[Any]) -> bool:
    """A quick test for the usual statics: numbers, text and tuples of them."""
    return all(type(v) in _IMMUTABLE or (type(v) is tuple and _are_immutable(v)) for v in values)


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
    _old_code: dict[int, Any] = {}  # noqa: RUF012
    """By the id of the function or of a rule, a copy that sees the state of the first run."""

    def __init__(self, primitive: Primitive[..., Any], engine: Engine) -> None:
        self.primitive, self.engine = primitive, engine

    @property
    def name(self) -> str:
        return self.primitive.__name__

    @property
    def keyword_count(self) -> int:
        """How many operands are among the keyword arguments."""
        return len(self.keywords.places) if self.keywords else 0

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
            if primitive.is_like_a_ufunc:
                args = tuple(map(self._ufunc_argument, range(len(args)), args))
            self.layout, xs = take_arrays(engine, args, self._unusable)
        self.count, self.kwargs = len(xs), kwargs
        if kwargs:
            xs += self._take_keyword_arrays()
        self.choice = choice = primitive.choices.get(engine.name) or primitive.choose(self, xs)
        if not self.flat and (choice.eligible or primitive.host):
            self._can_change = not _are_immutable(self.statics())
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

    def _code(self) -> list[Any]:
        written = [self.primitive.fn, *(rule.run for rule in self.choice.eligible)]
        return [self._old_code.get(id(code), code) for code in written]

    def state(self, code: Callable[..., Any] | None = None) -> Snapshot | None:
        """Of the static arguments and of `code`, which by default is all of the call's."""
        written = self._code() if code is None else [self._old_code.get(id(code), code)]
        statics = self.statics() if self._can_change else ()
        return snapshot_of([*statics, *written], self.primitive.__module__)

    def watching(self, snapshot: Snapshot | None) -> Call:
        """This call, to run on the state in `snapshot`; with None, on the state that it finds."""
        call = object.__new__(Call)
        call.__dict__ = {**self.__dict__, "snapshot": snapshot}
        return call

    @contextmanager
    def as_it_was(self, changes: set[Change]) -> Iterator[Call]:
        """This call, with `changes` to its snapshot undone in copies."""
        assert self.snapshot is not None
        call, written = (
            self.watching(None),
            [self.primitive.fn, *(r.run for r in self.choice.eligible)],
        )
        with self.snapshot.restored((self.statics(), self._code()), changes) as (statics, code):
            old = iter(statics)
            call._map_statics(lambda value: next(old))
            call._old_code = dict(zip(map(id, written), code))
            yield call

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
        if self.keywords is None:
            return (xs if self.layout is None else self.layout.build(xs)), self.kwargs
        args = xs[: self.count] if self.layout is None else self.layout.build(xs)
        return args, {**self.kwargs, **self.keywords.build(xs[self.count :])}

    def run(self, code: Callable[..., Any], xs: Sequence[Array], *leading: Any) -> Any:
        """The function, a rule or an option on this call's arguments, as they first were."""
        if self.snapshot is not None and (edits := self.snapshot.edits()):
            with self.as_it_was(edits) as call:
                return call.run(code, xs, *leading)
        args, kwargs = self.arguments(xs)
        return self._old_code.get(id(code), code)(*leading, *args, **kwargs)

    def repeated(
        self, on: Arrays, first: Sequence[Array], again: Sequence[Array], results: Sequence[Array]
    ) -> list[Array]:
        """`results`, if code that has run `again` gave what it did at `first`."""
        flag = agree(on, first, again, self.primitive.accuracy or 0.0)
        return only_if(on, flag, results, self.not_repeated)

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
        if (primitive.host or self.choice.eligible) and engine.is_staged(xs):
            traced = [rule.run for rule in self.choice.eligible if not rule.host]
            self.snapshot = CompiledSnapshot(
                [*self.statics(), *self._code()], [primitive.__module__], traced
            )
        elif self._can_change and engine.runs_later(xs):
            self.snapshot = snapshot_of(self.statics(), primitive.__module__)
        return self.output.build(ys)  # type: ignore[union-attr]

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
        ys = self.within(self.engine, self._array_value, xs)
        tracked = self.engine.may_be_tracked
        if self._can_change and any(map(tracked, ys)) and not any(map(tracked, xs)):
            args, kwargs = self.arguments(xs)
            return self.engine.refuse_bypass(self.primitive, args, kwargs, ys)  # type: ignore[no-any-return]
        return ys

    def _array_value(self, xs: list[Array]) -> list[Array]:
        return self.outputs(self.engine, self.run(self.primitive.fn, xs), xs)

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
    edited = _diagnosis.edited
    not_repeated = _diagnosis.not_repeated
    restate = _diagnosis.restate
