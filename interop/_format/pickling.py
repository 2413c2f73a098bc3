"""Whether a primitive is pickled by name or by value, and the versions of the second form."""

from __future__ import annotations

import importlib
import operator
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

FORMAT_VERSION = 3
"""Of a primitive pickled by value. It rises when a primitive, its signature or a rule gains or
loses an attribute."""

migrations: dict[int, Callable[[dict[str, Any]], None]] = {}
"""By version, what edits a pickled state into the next. They are in `interop._migrations`."""


def globals_of(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def name_in(module: str, primitive: Any) -> str | None:
    """The name by which `lookup` finds a primitive: any in its module, or a method's own."""
    for name, value in globals_of(module).items():
        if value is primitive:
            return name
    found: Any = sys.modules.get(module)
    for name in primitive.__qualname__.split("."):
        found = getattr(found, name, None)
    return str(primitive.__qualname__) if found is primitive else None


def lookup(module: str, name: str) -> Any:
    """What a primitive that was pickled by name loads as."""
    return operator.attrgetter(name)(importlib.import_module(module))


def copies_code_of(module: str, pickler: FrameType) -> bool:
    """Whether this is a frame of cloudpickle, which takes the reader to lack `module`.

    A pickler does not tell an object which it is, and Ray, Spark and joblib each have a copy of it.
    """
    registered = pickler.f_globals.get("list_registry_pickle_by_value")
    if registered is None:
        return False
    return any(f"{module}.".startswith(f"{name}.") for name in ("__main__", *registered()))
