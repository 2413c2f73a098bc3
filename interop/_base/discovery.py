"""Finding adapters, and knowing which engine is running a rule.

An adapter is an entry point in the group `interop.engines`, named after the top-level module of
its engine. Functions here answer with that name and not with the adapter, because a compiler that
reads bytecode can fold a string into the code it compiles.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from interop._base.backend import Backend
from interop._base.errors import RuleError
from interop._base.running import Running

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_F = TypeVar("_F", bound=Callable[..., object])

LEAF_TYPES = frozenset({np.ndarray, np.float64, float, complex, int, bool, str, type(None)})
"""Common types that belong to no engine and hold no other values."""

loaded: dict[str, Backend] = {}
running = Running()
_owners: dict[type, str | None] = dict.fromkeys([*LEAF_TYPES, tuple, list, dict])


def dynamo_constant(function: _F) -> _F:
    """Have `torch.compile` call `function` while it traces, and take the result as a constant.

    This is all that `torch.compiler.assume_constant_result` does. It is spelled out because the
    first call of a primitive may come inside `torch.compile`, before any adapter is imported.
    """
    function.__dict__["_dynamo_marked_constant"] = True
    return function


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="interop.engines")}


def engine_names() -> list[str]:
    """The engines that have an adapter, installed or not."""
    return sorted(_entry_points(), reverse=True)


def installed_engines() -> list[str]:
    """The engines that have an adapter and can be imported."""
    from importlib.util import find_spec

    return [name for name in engine_names() if find_spec(name)]


def require_engine(name: str) -> None:
    """For an adapter's first line: an ImportError that names the extra, if `name` is missing."""
    from importlib.util import find_spec

    if not find_spec(name):
        raise ModuleNotFoundError(
            f"{name} is not installed. Install the extra rule-interop[{name}]: "
            f'in a checkout of interop, pip install ".[{name}]"',
            name=name,
        )


def load_engine(name: str) -> Backend:
    """The adapter for the engine called `name`."""
    if name not in loaded:
        if name not in _entry_points():
            raise RuleError(f"there is no engine '{name}': choose from {engine_names()}")
        try:
            loaded[name] = _entry_points()[name].load()
        except ImportError as error:
            raise RuleError(f"cannot load the {name} adapter: {error}") from error
    return loaded[name]


@dynamo_constant
def owner_name(kind: type) -> str | None:
    """The engine whose arrays have this type."""
    try:
        return _owners[kind]
    except KeyError:
        # By prefix, since JAX's arrays come from jaxlib.
        modules = [str(base.__module__) for base in kind.__mro__]
        names = (name for name in _entry_points() if any(m.startswith(name) for m in modules))
        owner = next((n for n in names if sys.modules.get(n) and load_engine(n).owns(kind)), None)
        if owner:
            _owners[kind] = owner
            loaded[owner].array_types.add(kind)
        elif len(_owners) < 1000:  # Programs can make classes without end.
            _owners[kind] = None
        return owner


@dynamo_constant
def opener_name(kind: type) -> str | None:
    """The engine that counts this type among its containers."""
    for name in _entry_points():
        if sys.modules.get(name) and load_engine(name).opens(kind):
            return name
    return None


@dynamo_constant
def running_name() -> str | None:
    """The engine that is running a rule or a primitive's array code in this thread."""
    engine = running.get()
    return engine.name if engine else None
