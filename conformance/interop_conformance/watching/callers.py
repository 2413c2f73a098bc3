"""Says where a call was made."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable

from interop_conformance.errors import folder_of, is_users
from interop_conformance.watching.watcher import ENGINES


def caller_among(frames: Iterable[tuple[str, int]]) -> str:
    """The innermost `file:line` outside the engines, and the user's own if that is a package's.

    `frames` begin with the innermost.
    """
    lines: list[str] = []
    for file, line in frames:
        if _is_own(file):
            return ", from ".join([*lines, f"{file}:{line}"])
        if not lines and not _is_machinery(file):
            lines.append(f"{file}:{line}")
    return "".join(lines)


@functools.cache
def _is_own(file: str) -> bool:
    return not _is_machinery(file) and is_users(file)


@functools.cache
def _is_machinery(file: str) -> bool:
    adapters = [f"interop_{engine}" for engine in ENGINES]
    packages = ["interop", "interop_conformance", *ENGINES, *adapters]
    return file.startswith(tuple(map(folder_of, packages))) or file == contextlib.__file__
