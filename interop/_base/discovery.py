"""Finding adapters, and knowing which engine is running a rule.

An adapter is an entry point in the group `interop.engines`, named after the top-level module of
its engine. Functions here answer with that name and not with the adapter, because a compiler that
reads bytecode can fold a string into the code it compiles.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.running import Running
from interop._base.support import adapters, importing_engine

_F = TypeVar("_F", bound=Callable[..., object])

LEAF_TYPES = frozenset({np.ndarray, np.float64, float, complex, int, bool, str, type(None)})
"""Common types that belong to no engine and hold no other values."""

loaded: dict[str, Backend] = {}
running = Running()
_failures: dict[str, ImportError] = {}
_owners: dict[type, str | None] = dict.fromkeys([*LEAF_TYPES, tuple, list, dict])


def dynamo_constant(function: _F) -> _F:
    """Have `torch.compile` call `function` while it traces, and take the result as a constant.

    This is all that `torch.compiler.assume_constant_result` does. It is spelled out because the
    first call of a primitive may come inside `torch.compile`, before any adapter is imported.
    """
    function.__dict__["_dynamo_marked_constant"] = True
    return function


def engine_names() -> list[str]:
    """The engines that have an adapter, installed or not."""
    return sorted(adapters(), reverse=True)


def installed_engines() -> list[str]:
    """The engines that have an adapter and are installed, whether or not they can be used."""
    from importlib.util import find_spec

    return [name for name in engine_names() if find_spec(name)]


def load_engine(name: str) -> Backend:
    """The adapter for the engine called `name`. A `RuleError` says why there can be none."""
    if name in loaded:
        return loaded[name]
    if name not in adapters():
        raise RuleError(f"there is no engine '{name}': choose from {engine_names()}")
    if name not in _failures:  # A second import of a broken package would fail in another way.
        try:
            with importing_engine(name):
                loaded[name] = adapters()[name].load()
            return loaded[name]
        except ImportError as error:
            _failures[name] = error
    raise RuleError(str(_failures[name])) from _failures[name]


def _if_usable(name: str) -> Backend | None:
    try:
        return load_engine(name)
    except RuleError:
        return None


def _homes(kind: type) -> list[str]:
    """The imported engines that define this type or a base of it. JAX's may come from jaxlib."""
    imported = filter(sys.modules.get, adapters())
    return [name for name in imported if not _packages(kind).isdisjoint((name, f"{name}lib"))]


@functools.lru_cache(1024)
def _packages(kind: type) -> frozenset[str]:
    return frozenset(str(base.__module__).partition(".")[0] for base in kind.__mro__)


@dynamo_constant
def owner_name(kind: type) -> str | None:
    """The engine whose arrays have this type."""
    try:
        return _owners[kind]
    except KeyError:
        pass
    # An engine that cannot be used is an error for its arrays, and not for its dtypes or layers.
    is_array = hasattr(kind, "shape") and hasattr(kind, "dtype")
    for name in _homes(kind):
        engine = load_engine(name) if is_array else _if_usable(name)
        if engine is not None and engine.owns(kind):
            _owners[kind] = name
            engine.array_types.add(kind)
            return name
    if len(_owners) < 1000:  # Programs can make classes without end.
        _owners[kind] = None
    return None


@dynamo_constant
def opener_name(kind: type) -> str | None:
    """The engine that counts this type among its containers."""
    for name in adapters():
        engine = loaded.get(name)
        is_pending = engine is None and name in sys.modules
        if is_pending and (name in _homes(kind) or _may_be_registered(name, kind)):
            engine = _if_usable(name)
        if engine is not None and engine.opens(kind):
            return name
    return None


def _may_be_registered(name: str, kind: type) -> bool:
    """Whether a user's type may be among the containers of an engine whose adapter is not loaded.

    Such an engine keeps them in `tree_util`, as JAX does. To ask there saves loading its adapter
    in a program that only imports it.
    """
    registry = sys.modules.get(f"{name}.tree_util")
    if registry is None:
        return False
    return not hasattr(registry, "is_tree_node") or bool(registry.is_tree_node(kind))


@dynamo_constant
def running_name() -> str | None:
    """The engine on whose arrays a rule or a primitive's array code runs in this thread."""
    engine = running.get()
    return engine.library if engine else None
