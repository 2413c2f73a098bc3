"""One call of a primitive on one engine, seen as a function of a flat list of arrays."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from interop._arguments import Held, as_it_is_now, listed_numbers_as_array, take_arrays
from interop._arrays import NUMPY, Arrays
from interop._discovery import owner_name, running
from interop._errors import RuleError
from interop._host.jobs import ValueJob
from interop._layout import SINGLE, Layout, TreeMismatchError
from interop._outputs import is_output_array, layout_of, texts
from interop._spec import Array
from interop._tangents import describe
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
                args = tuple(map(listed_numbers_as_array, args))
            self.layout, xs = take_arrays(engine, args, self._two_engines)
        self.count, self.kwargs = len(xs), kwargs
        if kwargs:
            xs += self._take_keyword_arrays()
        self.choice = choice = primitive.choices.get(engine.name) or primitive.choose(self, xs)
        if (kwargs or self.layout is not None) and (choice.eligible or primitive.host):
            self.kwargs = {name: as_it_is_now(value) for name, value in self.kwargs.items()}
            if self.layout is not None:
                self.layout.leaves = list(map(as_it_is_now, self.layout.leaves))
        return engine.prepare(xs, primitive.host or choice.any_host)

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
        self.layout, xs = take_arrays(self.engine, held, self._two_engines)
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

    def restate(self, error: Exception, on: Arrays) -> None:
        """Raise a `RuleError` in place of an engine's error that a misused rule has caused."""
        if isinstance(error, TypeError) and _failed_to_call(error):
            raise RuleError(
                f"a rule of {self.name}, or its pullback, cannot be called: {error}. A rule takes "
                "the keyword arguments of its function, and a pullback takes one argument, dy, "
                "which has the tree of y."
            ) from error
        cause = None if isinstance(error, RuleError) else self.engine.diagnose(error, on is NUMPY)
        if cause is not None:
            raise (
                self.captured() if cause == "captured" or on is NUMPY else self.escaped()
            ) from error

    def outputs(self, on: Arrays, y: Any, xs: Sequence[Array]) -> list[Array]:
        """The arrays of the result `y`, in the same order whichever code computed it."""
        if type(y) in on.array_types and (self.output is None or self.output is SINGLE):
            self.output = SINGLE
            return [y]
        if type(y) is int and on is NUMPY and self.choice.eligible:
            y = float(y)  # A lone `return 0` from a function with a derivative is not a count.
        if self.output is None:
            self.output = layout_of(self, on, y)
        elif self.output is not SINGLE and texts(flatten(y)[0]) != texts(self.output.leaves):
            raise self._other_output("", f"a tree with other text than {texts(self.output.leaves)}")
        try:
            ys = self.output.gather(y, [True] * len(self.output.places))
        except TreeMismatchError as error:
            raise self._other_output(error.path, error.detail) from None
        for index, value in enumerate(ys):
            if not is_output_array(on, value):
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


def _failed_to_call(error: TypeError) -> bool:
    """Whether the arguments did not fit a rule, as opposed to an error within it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    ours = frame.f_globals["__name__"] in ("interop._written", "interop._partials")
    return ours and "argument" in str(error)
