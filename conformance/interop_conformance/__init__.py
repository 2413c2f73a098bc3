"""Check derivative rules against finite differences, on every engine."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interop_conformance.api import Report, assert_conforms, check
    from interop_conformance.errors import UsageError
    from interop_conformance.results import Result
    from interop_conformance.subjects import glue
    from interop_conformance.watching import Calls, watch

__all__ = ["Calls", "Report", "Result", "UsageError", "assert_conforms", "check", "glue", "watch"]

# Every pytest run imports this package for its plugin, so NumPy must wait until it is needed.
_HOMES = {
    "Result": "results",
    "UsageError": "errors",
    "glue": "subjects",
    "Calls": "watching",
    "watch": "watching",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
