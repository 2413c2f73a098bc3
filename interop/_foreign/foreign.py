"""`interop.foreign`, and finding the bridge for a call."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, cast

import numpy as np

from interop._api.engine import Engine, load_engine
from interop._api.running import take
from interop._api.source import Source
from interop._base.backend import NUMPY
from interop._base.discovery import engine_names
from interop._base.errors import RuleError
from interop._base.spec import Spec
from interop._foreign.bridge import Bridge
from interop._foreign.function import Function, callers
from interop._format.primitive import Primitive
from interop._state.contents import Contents
from interop._state.reading import readers
from interop._values.arguments import StaticLeaf
from interop._values.dispatch import find_engine
from interop._values.layout import Layout
from interop._values.trees import flatten, unflatten

_MAX_BRIDGES = 256
"""For one function. A static argument may be new at every call."""


def foreign(
    fn: Callable[..., Any], engine: str, *, out: Callable[..., Any] | None = None
) -> Primitive[..., Any]:
    """Make a function of one engine's arrays into a primitive of all the engines.

    Args:
        fn: A pure function of trees of arrays, or a torch module.
        engine: That of `fn`: "torch", "jax" or "autograd".
        out: As for `primitive`. It is needed only to compile a call whose shapes cannot be traced.
    """
    if not callable(fn):
        raise RuleError(f"interop.foreign takes a function, not {fn!r}")
    if engine not in engine_names():
        raise RuleError(
            f"interop.foreign: there is no engine {engine!r}: choose from {engine_names()}"
        )
    site = sys._getframe(1)
    made = Foreign(Crossing(fn, engine, out, site.f_globals.get("__name__", "__main__")), site)
    made.__name__ = made.__qualname__ = _name_of(fn)
    made.__doc__ = fn.__doc__
    return made


def _name_of(fn: Callable[..., Any]) -> str:
    fn = getattr(fn, "func", fn)
    return getattr(fn, "__name__", type(fn).__name__)


class Foreign(Primitive[..., Any]):
    """A primitive with no rules of its own: those are its bridges'."""

    fn: Crossing

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        engine: Any = find_engine(args, kwargs)
        if engine is not None and engine.name == self.fn.engine and not self.rules:
            return self.fn.fn(*args, **kwargs)
        if engine is not None and (self.rules or engine.is_compiling()):
            return engine.call(self, args, kwargs)
        return self.fn.call(engine, args, kwargs)

    @property
    def traced_code(self) -> list[Callable[..., Any]]:
        return [code for code in super().traced_code if code is not self.fn]


class Crossing:
    """`fn`, on the arrays of whichever engine calls it."""

    def __init__(
        self, fn: Callable[..., Any], engine: str, out: Callable[..., Any] | None, home: str
    ) -> None:
        self.fn, self.engine, self.out, self.home = fn, engine, out, home
        self._bridges: dict[Any, Bridge] = {}

    def __reduce__(self) -> Any:
        return Crossing, (self.fn, self.engine, self.out, self.home)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(cast(Engine | None, find_engine(args, kwargs)), args, kwargs)

    def call(self, engine: Engine | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        engine = engine and engine.acting()
        if engine is not None and engine.library == self.engine:
            return self.fn(*args, **kwargs)
        caller: Any = engine or NUMPY
        layout, xs = take(_name_of(self.fn), caller, (*args, *map(_as_keyword, kwargs.values())))
        if engine is not None:
            xs = list(map(engine.source.as_data, engine.prepare(xs, host=True)))
        types = tuple([(x.shape, x.dtype) for x in xs])
        if engine is not None and engine.is_compiling():  # The source needs sizes, not symbols.
            types = tuple((tuple(map(int, shape)), dtype) for shape, dtype in types)
        key = (
            caller,
            types,
            layout.structure,
            tuple(layout.places),
            tuple(kwargs),
            *map(_key, layout.leaves),
        )
        if (bridge := self._bridges.get(key)) is None:
            if len(self._bridges) >= _MAX_BRIDGES:
                self._bridges.clear()
            bridge = self._bridges[key] = self._bridge(caller, layout, types, tuple(kwargs))
        if self.engine in callers.get():
            bridge.function.refuse_captured(self.engine)
        if engine is None:
            leaves, structure = flatten(bridge.value(Source, *xs))
            return unflatten(structure, list(map(_writable, leaves)))
        if engine.is_compiling():
            bridge.function.traced = None  # What the function reads may have changed its shapes.
        return bridge(*xs)

    def _bridge(self, caller: Any, layout: Layout, types: Any, names: tuple[str, ...]) -> Bridge:
        values = layout.build([_OPERAND] * len(types))
        count = len(values) - len(names)
        leaves, structure = flatten((values[:count], dict(zip(names, values[count:]))))
        places = [at for at, leaf in enumerate(leaves) if leaf is _OPERAND]
        leaves = [leaf.value if type(leaf) is StaticLeaf else leaf for leaf in leaves]
        specs = [Spec(shape, caller.numpy_dtype(dtype)) for shape, dtype in types]
        widened = getattr(caller, "widened", {})
        function = Function(
            fn=self.fn,
            arguments=Layout(structure, leaves, places),
            specs=specs,
            is_widened=any(dtype in widened for _, dtype in types),
            engine=load_engine(self.engine),
            caller=caller,
            name=_name_of(self.fn),
            home=self.home,
            out=self.out,
        )
        return Bridge(function, tuple(spec.ndim for spec in specs))


_OPERAND = object()


def _as_keyword(tree: Any) -> Any:
    """Python's floats are static in a keyword argument, as they are for any primitive."""
    leaves, structure = flatten(tree)
    return unflatten(
        structure, [StaticLeaf(x) if type(x) in (float, complex) else x for x in leaves]
    )


def _key(leaf: Any) -> Any:
    """What tells one static value from another. A bridge keeps the object, and so its id."""
    if type(leaf) is StaticLeaf:
        return type(leaf.value), repr(leaf.value)
    if type(leaf) in (type(None), bool, int, str, MethodType) or isinstance(leaf, np.generic):
        return type(leaf), leaf
    return id(leaf)


def _writable(leaf: Any) -> Any:
    return np.require(leaf, requirements="W") if isinstance(leaf, np.ndarray) else leaf


def _read(crossing: Crossing) -> Contents:
    make = functools.partial(Crossing, engine=crossing.engine, out=crossing.out, home=crossing.home)
    return Contents(make, (crossing.fn,))


readers[Crossing] = _read
