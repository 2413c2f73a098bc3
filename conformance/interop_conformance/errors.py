"""The checker's errors, and how any exception or crash is put into a few lines."""

from __future__ import annotations

import os
import sysconfig
import traceback
from collections.abc import Sequence
from importlib.util import find_spec

from interop import RuleError
from interop.adapter import engine_names


class UsageError(RuleError, ValueError):
    """The checker was called wrongly, so there is no report."""


class ShapeError(Exception):
    """An engine or a rule gave something of the wrong tree or shape."""


def describe_error(error: BaseException) -> str:
    if isinstance(error, ShapeError):
        return str(error)
    walked = traceback.walk_tb(error.__traceback__)
    frames = [(frame.f_code.co_filename, line) for frame, line in walked]
    lines = str(error).strip().splitlines()
    text = "\n".join(lines[:12] + ["..."] * (len(lines) > 12))
    return f"{type(error).__name__}: {text[:2000]}{last_own_line(frames)}"


def last_own_line(frames: Sequence[tuple[str, int | str]]) -> str:
    """A line that names the innermost of these frames, outermost first, that is the user's."""
    own = [f"\n  at {file}:{line}" for file, line in frames if is_users(file)]
    return own[-1] if own else ""


def is_users(file: str) -> bool:
    """Whether `file` is in the rule library, or else neither installed nor part of interop."""
    if file.startswith(folder_of("interop") + "rules"):
        return True
    ours = ("interop", "interop_conformance", *(f"interop_{name}" for name in engine_names()))
    installed = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
    return not file.startswith((*installed, *map(folder_of, ours)))


def folder_of(package: str) -> str:
    spec = find_spec(package)
    return os.path.dirname(spec.origin) + os.sep if spec and spec.origin else "<"
