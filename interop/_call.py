"""One call of a primitive on one engine, seen as a function of a flat list of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from interop._arrays import NUMPY, Arrays, is_numeric
from interop._discovery import owner_name, running
from interop._errors import RuleError
from interop._host.jobs import ValueJob
from interop._layout import SINGLE, Layout, TreeMismatchError
from interop._spec import Array
from interop._tangents import describe
from interop._trees import flatten, leaf_paths

if TYPE_CHECKING:
    from interop._engine import Engine
    from interop._primitive import Primitive
    from interop._rules import Choice

T = TypeVar("T")


def take_arrays(
    on: Arrays, tree: Any, mismatch: Callable[[str, str], RuleError]
) -> tuple[Layout, list[Array]]:
    """The layout of `tree` and its arrays, with NumPy arrays and floats converted to `on`'s."""
    leaves, structure = flatten(tree)
    places, foreign = [], []
    for place, leaf in enumerate(leaves):
        owner = owner_name(type(leaf))
        if type(leaf) in on.array_types:
            places.append(place)
        elif owner is not None:
            raise mismatch(leaf_paths(structure)[place], owner)
        elif is_numeric(leaf):
            places.append(place)
            foreign.append(place)
    if foreign:
        beside = [on.like(leaves[place]) for place in places if place not in foreign]
        # NumPy's arrays first, since they too decide the precision of Python's numbers.
        for place in sorted(foreign, key=lambda place: type(leaves[place]) in (float, complex)):
            strong = type(leaves[place]) not in (float, complex)
            leaves[place] = on.asarray(leaves[place], beside)
            if strong:
                beside.append(on.like(leaves[place]))
    return Layout(structure, leaves, places), [leaves[place] for place in places]


class _Held:
    """A static argument, as a leaf that is no array."""

    def __init__(self, value: Any) -> None:
        self.value = value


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
            xs = list(args)
        else:
            if primitive.ufunc is not None:
                args = tuple(map(_listed_numbers_as_array, args))
            self.layout, xs = take_arrays(engine, args, self._two_engines)
        self.count, self.kwargs = len(xs), kwargs
        if kwargs:
            xs += self._take_keyword_arrays()
        self.choice = choice = primitive.choices.get(engine.name) or primitive.choose(self, xs)
        return engine.prepare(xs, primitive.host or choice.any_host)

    def _take_around_statics(self, args: tuple[Any, ...]) -> list[Array]:
        static = self.primitive.static
        for position in static:
            if any(owner_name(type(leaf)) for leaf in flatten(args[position])[0]):
                raise RuleError(
                    f"argument '{self.primitive.signature.name(position)}' of {self.name} is "
                    f"static, but was given a {self.engine.name} array. Pass a Python value; "
                    "under a compiler, one that is fixed when it compiles."
                )
        held = tuple(_Held(a) if position in static else a for position, a in enumerate(args))
        self.layout, xs = take_arrays(self.engine, held, self._two_engines)
        self.layout.leaves = [v.value if type(v) is _Held else v for v in self.layout.leaves]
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
            if (owner := owner_name(type(leaves[place]))) != self.engine.name:
                raise self._foreign_array(self.label(self.count + index), owner)
        return [leaves[place] for place in places]

    def arguments(self, xs: Sequence[Array]) -> tuple[Sequence[Any], dict[str, Any]]:
        """The positional and keyword arguments, with `xs` for the operands."""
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
        return ys[0] if self.output is SINGLE else self.output.build(ys)  # type: ignore[union-attr]

    def _apply(self, xs: list[Array]) -> list[Array]:
        if not self.primitive.differentiable:
            stop = self.engine.stop_gradient
            return [stop(y) for y in self.value([stop(x) for x in xs])]
        if self.choice.eligible or self.primitive.host:
            return self.engine.apply(self, xs)
        return self.value(xs)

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

    def restate(self, error: Exception, on: Arrays) -> None:
        """Raise a `RuleError` in place of an engine's error that a misused rule has caused."""
        cause = None if isinstance(error, RuleError) else self.engine.diagnose(error)
        if cause is not None:
            raise (
                self.captured() if cause == "captured" or on is NUMPY else self.escaped()
            ) from error

    def outputs(self, on: Arrays, y: Any, xs: Sequence[Array]) -> list[Array]:
        """The arrays of the result `y`, in the same order whichever code computed it."""
        if type(y) in on.array_types and (self.output is None or self.output is SINGLE):
            self.output = SINGLE
            return [y]
        if self.output is None:
            leaves, structure = flatten(y)
            places = [i for i, leaf in enumerate(leaves) if _is_output_array(on, leaf)]
            self.output = Layout(structure, leaves, places) if structure or not places else SINGLE
        try:
            ys = self.output.gather(y, [True] * len(self.output.places))
        except TreeMismatchError as error:
            raise self._other_output(error.path, error.detail) from None
        for index, value in enumerate(ys):
            if not _is_output_array(on, value):
                found = f"{describe(value)} where an array belongs"
                raise self._other_output(self.output.paths()[index], found)
        beside = [on.like(x) for x in xs]
        return [self.as_array(on, value, beside) for value in ys]

    def as_array(self, on: Arrays, value: Any, beside: Sequence[Any]) -> Array | None:
        """What the user's code returned, as one of `on`'s arrays; None if it is no array."""
        if type(value) in on.array_types:
            return value
        if (owner := owner_name(type(value))) is not None:
            if type(value) in on.array_types:
                return value
            raise RuleError(
                f"{'host' if on is NUMPY else 'array'} code of {self.name} returned a {owner} "
                f"array while running on {'NumPy' if on is NUMPY else self.engine.name}. Pass "
                "every array that it uses as an argument, and in array code use interop.namespace."
            )
        if isinstance(value, np.ndarray) and value.dtype == object:
            raise self.escaped()
        if isinstance(value, np.ndarray | np.number | np.bool_ | int | float | complex):
            return on.asarray(value, beside)
        return None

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

    def _two_engines(self, path: str, owner: str) -> RuleError:
        return self._foreign_array(self.label_at(path), owner)

    def _foreign_array(self, label: str, owner: str | None) -> RuleError:
        return RuleError(
            f"{self.name} is running on {self.engine.name}, but argument '{label}' is a {owner} "
            f"array. Convert it to a {self.engine.name} array, or to NumPy if it is a constant."
        )

    def _other_output(self, path: str, detail: str) -> RuleError:
        return RuleError(
            f"output{path} of {self.name} is {detail}. The function, its rules and its out= "
            "must all give the same tree of outputs; without out=, compiled elementwise code "
            "is taken to have one."
        )

    def escaped(self) -> RuleError:
        names = ", ".join(f"'{self.label(index)}'" for index in range(self.count))
        return RuleError(
            f"array code of {self.name} handed NumPy or Python a value that {self.engine.name} is "
            f"tracking (from argument {names}, or a tangent). Compute with interop.namespace and "
            "do not branch on values, or declare the function or rule with host=True."
        )

    def captured(self) -> RuleError:
        return RuleError(
            f"{self.name} uses an array that {self.engine.name} is tracking and that is not among "
            "its arguments: it comes from a closure, a global or a static object, where no rule "
            "can give it a derivative. Pass it as a positional argument, or wrap it in "
            "interop.stop_gradient."
        )


def _is_output_array(on: Arrays, value: Any) -> bool:
    """Integers from array code are static, as sizes are; from host code they may be results."""
    if isinstance(value, int | np.integer | np.bool_):
        return on is NUMPY or not isinstance(value, int)
    return isinstance(value, np.ndarray | float | complex | np.inexact) or bool(
        owner_name(type(value))
    )


def _listed_numbers_as_array(value: Any) -> Any:
    """A ufunc reads a list of numbers as an array, not as a tree."""
    if type(value) in (list, tuple) and not any(owner_name(type(v)) for v in flatten(value)[0]):
        return np.asarray(value)
    return value
