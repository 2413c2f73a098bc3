"""The settings in `[tool.interop]` of `pyproject.toml`."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import NamedTuple


class Configured(NamedTuple):
    targets: list[str]
    # The folder from which they are named.
    root: Path
    require: list[str]


def configured(start: Path) -> Configured:
    """From the nearest `pyproject.toml` at or above `start`. Raises `ValueError` if it is bad."""
    paths = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        return Configured([], start, [])
    try:
        table = (
            tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("interop", {})
        )
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    is_known = isinstance(table, dict) and set(table) <= {"targets", "require"}
    if not is_known or not all(map(_is_list_of_words, table.values())):
        raise ValueError(
            f'[tool.interop] in {path} must hold only targets = ["module", ...] and '
            'require = ["jvp", ...]'
        )
    targets = [_anchored(target, path.parent, start) for target in table.get("targets", [])]
    return Configured(targets, path.parent, table.get("require", []))


def _is_list_of_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _anchored(target: str, root: Path, start: Path) -> str:
    is_file = target.endswith(".py") or ".py:" in target
    return str(root / target) if is_file and root != start else target
