"""The functions that can be checked: primitives, composites and an engine's own glue."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from interop import Example, Primitive
from interop_conformance.drivers import load_driver, owner_of
from interop_conformance.errors import UsageError

_F = TypeVar("_F", bound=Callable[..., Any])
Examples = Callable[[np.random.Generator], Iterable[Example]]


@dataclass
class Subject:
    """A function to check. With `engine`, it is that engine's own and cannot run on NumPy."""

    fn: Callable[..., Any]
    name: str
    location: str
    parameters: tuple[str, ...]
    engine: str | None = None
    source: Examples | None = None

    @property
    def primitive(self) -> Primitive[..., Any] | None:
        return self.fn if isinstance(self.fn, Primitive) else None

    def examples(self, source: _F, /) -> _F:
        """Attach the inputs to check, as `Primitive.examples` does."""
        self.source = source
        return source

    def make_examples(self, seed: int) -> list[Example]:
        rng = np.random.default_rng(seed)
        if self.source is None:
            return self.primitive.make_examples(rng) if self.primitive else []
        examples = list(self.source(rng))
        if not all(isinstance(example, Example) for example in examples):
            raise TypeError(f"the examples of {self.name} must be interop.Example objects")
        return examples


def glue(fn: Callable[..., Any], engine: str | None = None) -> Subject:
    """Mark hand-written code of one engine for `interop check` and the pytest plugin.

    `fn` is a torch `Function`, a JAX `custom_vjp`, an autograd primitive, or, with `engine`,
    any function of that engine. Bind the result to a public name and give it examples::

        softplus = interop_conformance.glue(Softplus)

        @softplus.examples
        def _(rng):
            yield interop.Example(rng.normal(size=5))
    """
    subject = subject_of(fn, [engine] if engine else [])
    if subject.engine is None and subject.primitive is None:
        raise UsageError(f"glue cannot tell the engine of {subject.name}: pass engine=")
    return subject


def subject_of(fn: Any, engines: Iterable[str]) -> Subject:
    """`fn` as a subject. What is not a primitive belongs to the engine, if only one is named."""
    if isinstance(fn, Subject):
        return fn
    if isinstance(fn, Primitive):
        return Subject(fn, fn.__name__, fn.location, tuple(fn.signature.names))
    if not callable(fn):
        raise UsageError(f"there is nothing to check in a {type(fn).__name__}: pass a function")
    named = list(engines)
    engine = owner_of(fn) or (named[0] if len(named) == 1 else None)
    call, definition = load_driver(engine).unwrap(fn) if engine else (fn, fn)
    owner = getattr(fn, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else fn, "__name__", type(fn).__name__)
    return Subject(call, name, _location(definition), _parameters(definition), engine)


def target_of(subject: Subject) -> str | None:
    """The `module:name` by which the command finds this primitive, if there is one."""
    module = sys.modules.get(getattr(subject.primitive, "__module__", ""))
    if module is None:
        return None
    home = getattr(module, "__file__", None) if module.__name__ == "__main__" else module.__name__
    names = [name for name, value in vars(module).items() if value is subject.fn]
    return f"{home}:{names[0]}" if home and names else None


def _location(fn: Any) -> str:
    code = getattr(inspect.unwrap(getattr(fn, "func", fn)), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else ""


def _parameters(fn: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return ()
    # torch hands `ctx` to a Function's forward itself.
    return tuple(p.name for p in parameters if p.kind < p.VAR_POSITIONAL and p.name != "ctx")
