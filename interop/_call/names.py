"""What an error calls a primitive. The library's private ones go by their caller's name."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

from interop._format.pickling import globals_of
from interop._format.primitive import Primitive
from interop._state.origins import is_stateless

_LIBRARY = "interop.rules."


@functools.cache
def _exports(module: str) -> tuple[str, ...]:
    """The public names of the library's package that holds `module`."""
    return tuple(globals_of(".".join(module.split(".")[:3])).get("__all__", ()))


def name_of(primitive: Primitive[..., Any]) -> str:
    """Asked when a call is made, since the caller's frames are gone by the backward pass."""
    name, module = primitive.__name__, primitive.__module__
    if not module.startswith(_LIBRARY) or name in _exports(module):
        return name
    return _called(sys._getframe(1)) or _served_by(module)


def _called(frame: FrameType | None) -> str | None:
    """The outermost public function since users' code, or the call whose code is running."""
    name = None
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if function == "run_users_code":
            return str(frame.f_locals["call"].name)
        if module.startswith(_LIBRARY):
            if function in _exports(module):
                name = function
        elif not is_stateless(module):
            break
        frame = frame.f_back
    return name


def _served_by(module: str) -> str:
    """`torch.compile` reads the callers' code without running it, so they have no frames."""
    package = ".".join(module.split(".")[:3])
    public = globals_of(package)
    beside = [name for name in _exports(module) if public[name].__module__ == module]
    return " or ".join(beside) or f"a function of {package}"
