"""Running the user's function on its own engine, and saying what went wrong there."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from interop._api.engine import Engine
from interop._api.source import CapturedError
from interop._base.discovery import owner_name, running
from interop._base.errors import RuleError, UnsupportedError
from interop._base.spec import Array, Spec
from interop._state.contents import Contents
from interop._state.graph import Graph, needs_no_watch
from interop._state.reading import readers
from interop._state.reversible import Reversible
from interop._state.usage import Usage
from interop._state.writes import is_tracked
from interop._values.layout import SINGLE, Layout
from interop._values.trees import flatten

T = TypeVar("T")

callers: ContextVar[tuple[str, ...]] = ContextVar("interop.callers", default=())
"""The engines whose calls of foreign functions are under way."""

_NUMBERS = (int, float, complex, np.ndarray, np.generic)


@dataclasses.dataclass(eq=False)
class Function:
    """`fn` with its static arguments, for one engine's calls at one set of shapes."""

    fn: Callable[..., Any]
    arguments: Layout
    """Of the pair `(args, kwargs)`."""
    specs: Sequence[Spec]
    is_widened: bool
    """Whether an operand has a dtype that NumPy lacks, which only host code converts."""
    engine: Engine
    caller: Any
    name: str
    home: str
    """The module that made it foreign."""
    out: Callable[..., Any] | None

    def __post_init__(self) -> None:
        self.source = self.engine.source(self.engine, self._call, self.specs, self._watch)
        self.traced: Any = None
        """The outputs, once a compiler has asked for them."""

    def _call(self, xs: list[Array]) -> Any:
        self.source.check_statics(self.arguments.leaves)
        args, kwargs = self.arguments.build(xs)
        return self.fn(*args, **kwargs)

    def _watch(self) -> Reversible:
        return Reversible([self.fn, *self.arguments.leaves], self.home)

    def _graph(self) -> Graph:
        roots = [self.fn, *self.arguments.leaves]
        return Graph(roots, needs_no_watch, code=True, homes=[self.home])

    def may_vary(self) -> bool:
        return self.source.may_draw or Usage([self.fn], self.arguments.leaves, self.home).may_vary

    def is_inexact(self, x: Array) -> bool:
        return x.dtype.kind in "fc" if isinstance(x, np.ndarray) else self.caller.is_inexact(x)

    def take_outputs(self, tree: Any) -> tuple[Layout, list[Array]]:
        """Numbers count as arrays, since they may depend on the operands' values."""
        if type(tree) in self.engine.array_types:
            return SINGLE, [tree]
        leaves, structure = flatten(tree)
        places = []
        for at, leaf in enumerate(leaves):
            if isinstance(leaf, _NUMBERS):
                leaves[at] = self.engine.asarray(leaf, [])
            if isinstance(leaf, _NUMBERS) or owner_name(type(leaf)) == self.engine.name:
                places.append(at)
        return Layout(structure, leaves, places), [leaves[at] for at in places]

    def outputs(self) -> Any:
        """The result as a tree of specs, found with no effect on anything."""
        if self.out is not None:
            args, kwargs = self.arguments.build(self.specs)
            return self.out(*args, **kwargs)
        if self.traced is None:
            try:
                with self._watch():
                    self.traced = self.run(self._trace, None, None)
            except RuleError:
                raise
            except Exception as error:
                raise UnsupportedError(
                    f"{self.caller.name} needs the shapes of the outputs of {self.name} without "
                    f"running it, and {self.engine.name} cannot find them ({_brief(error)}). Give "
                    "interop.foreign out=, such as out=lambda x: interop.Spec(x.shape, x.dtype)."
                ) from error
        return self.traced

    def _trace(self, _: None) -> Any:
        def specs(xs: list[Array]) -> Any:
            output, ys = self.take_outputs(self._call(xs))
            return output.build(list(map(self.engine.spec, ys)))

        return self.source.without_values(specs)

    def run(self, program: Callable[[Any], T], arrays: Any, trial: Callable[[], Any] | None) -> T:
        """`program(arrays)`. For a derivative, `trial` runs the plain function."""
        outer, mark = running.set(None), callers.set((*callers.get(), self.caller.library))
        try:
            return program(arrays)
        except CapturedError:
            raise self._captured(self.engine.name) from None
        except RuleError:
            raise
        except Exception as error:
            self.refuse_captured(self.caller.library)
            if trial is None:
                raise
            with self._watch():
                trial()
            raise UnsupportedError(
                f"{self.engine.name} cannot take this derivative of {self.name}: {_brief(error)}"
            ) from error
        finally:
            running.reset(outer)
            callers.reset(mark)

    def refuse_captured(self, engine: str) -> None:
        if any(owner_name(type(x)) == engine and is_tracked(x) for x in self._graph().arrays):
            raise self._captured(engine)

    def _captured(self, engine: str) -> RuleError:
        return RuleError(
            f"{self.name} has captured an array that {engine} is tracking, and its derivative "
            "cannot cross to another engine. Pass it as an argument, or wrap it in "
            "interop.stop_gradient."
        )

    @contextlib.contextmanager
    def running_again(self) -> Iterator[None]:
        """Refuse a network that would update its buffers a second time for one call."""
        nodes = self._graph().nodes.values()
        buffers = [buffer for node in nodes for buffer in self.engine.buffers(node.value)]
        counts = list(map(self.engine.edits, buffers))
        yield
        if list(map(self.engine.edits, buffers)) != counts:
            raise UnsupportedError(
                f"{self.name} has to run again for this derivative, and updates its buffers at "
                "each run. Call eval() on the module."
            )


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _read(function: Function) -> Contents:
    structure, places = function.arguments.structure, function.arguments.places

    def make(fn: Callable[..., Any], *leaves: Any) -> Function:
        arguments = Layout(structure, list(leaves), places)
        return dataclasses.replace(function, fn=fn, arguments=arguments)

    return Contents(make, (function.fn, *function.arguments.leaves))


readers[Function] = _read
