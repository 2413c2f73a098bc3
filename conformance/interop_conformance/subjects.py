"""The functions that can be checked: primitives, composites and an engine's own glue."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from interop import Example, Primitive, engine_of
from interop.tree import flatten, unflatten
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
    surrogate: bool = False
    # Whether a pullback may use up what its call saved, so that each needs a call of its own.
    pulls_once: bool = False
    # What `fn` is, or stands for.
    primitive: Primitive[..., Any] | None = None
    # The `self` of a bound method, which goes before any arguments that are given.
    bound: tuple[Any, ...] = ()

    def completed(self, example: Example) -> Example:
        """`example`, which is of a call as the user writes it, with all the arguments of `fn`."""
        example = copy.copy(example)
        example.args = (*self.bound, *example.args)
        return example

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


def glue(fn: Callable[..., Any], engine: str | None = None, *, surrogate: bool = False) -> Subject:
    """Mark hand-written code of one engine for `interop check` and the pytest plugin.

    `fn` is a torch `Function`, a JAX `custom_vjp`, an autograd primitive, or, with `engine`,
    any function of that engine. Bind the result to a public name and give it examples::

        softplus = interop_conformance.glue(Softplus)

        @softplus.examples
        def _(rng):
            yield interop.Example(rng.normal(size=5))

    `surrogate` says that its gradient is not the derivative, by intent.
    """
    subject = subject_of(fn, [engine] if engine else [])
    if subject.engine is None and subject.primitive is None:
        raise UsageError(f"glue cannot tell the engine of {subject.name}: pass engine=")
    return replace(subject, surrogate=True) if surrogate else subject


def subject_of(fn: Any, engines: Iterable[str]) -> Subject:
    """`fn` as a subject. What is not a primitive belongs to the engine, if only one is named."""
    if isinstance(fn, Subject):
        return fn
    if isinstance(fn, Primitive):
        return Subject(fn, fn.__name__, fn.location, tuple(fn.signature.names), primitive=fn)
    if inspect.ismethod(fn) and isinstance(method := getattr(fn, "primitive", None), Primitive):
        return replace(subject_of(method, ()), bound=(_on_numpy(fn.__self__),))
    if not callable(fn):
        raise UsageError(f"there is nothing to check in a {type(fn).__name__}: pass a function")
    named = list(engines)
    engine = owner_of(fn) or (named[0] if len(named) == 1 else None)
    call, definition = load_driver(engine).unwrap(fn) if engine else (fn, fn)
    owner = getattr(fn, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else fn, "__name__", type(fn).__name__)
    return Subject(call, name, _location(definition), _parameters(definition), engine)


def _on_numpy(instance: Any) -> Any:
    """A `self` that is a tree is an argument like any other, whose arrays must be NumPy's."""
    leaves, structure = flatten(instance)
    for index, leaf in enumerate(leaves):
        if structure and (engine := engine_of(leaf).name) != "numpy":
            leaves[index] = load_driver(engine).numpy(leaf)
    return unflatten(structure, leaves)


def target_of(subject: Subject) -> str | None:
    """The `module:name` by which the command finds this primitive, if there is one."""
    return name_in(getattr(subject.primitive, "__module__", ""), subject.primitive)


def name_in(module_name: str, fn: Any) -> str | None:
    """The `module:name` of `fn`, if that module or one of its classes holds it."""
    module = sys.modules.get(module_name)
    if module is None:
        return None
    home = getattr(module, "__file__", None) if module_name == "__main__" else module_name
    names = [name for name, value in members(module) if value is fn]
    return f"{home}:{names[0]}" if home and names else None


def members(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """What a module holds, and then what the classes that its package defines hold."""
    package = module.__name__.partition(".")[0] + "."
    holders: list[tuple[str, Any]] = [("", module)]
    for prefix, holder in holders:
        for name, value in list(vars(holder).items()):
            if type(value) in (staticmethod, classmethod):
                value = value.__func__
            yield prefix + name, value
            is_own = issubclass(type(value), type) and f"{value.__module__}.".startswith(package)
            if is_own and all(value is not seen for _, seen in holders):
                holders.append((f"{prefix}{name}.", value))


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
