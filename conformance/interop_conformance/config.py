"""The default targets in `[tool.interop]` of `pyproject.toml`."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import NamedTuple


class Configured(NamedTuple):
    targets: list[str]
    # The folder from which they are named.
    root: Path


def configured_targets(start: Path) -> Configured:
    """From the nearest `pyproject.toml` at or above `start`. Raises `ValueError` if it is bad."""
    paths = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next((path for path in paths if path.is_file()), None)
    if path is None:
        return Configured([], start)
    try:
        table = (
            tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("interop", {})
        )
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    targets = table.get("targets", []) if isinstance(table, dict) else None
    valid = isinstance(targets, list) and all(isinstance(target, str) for target in targets)
    if not valid or set(table) - {"targets"}:
        raise ValueError(f'[tool.interop] in {path} must hold only targets = ["module", ...]')
    return Configured(
        [_anchored(target, path.parent, start) for target in table.get("targets", [])], path.parent
    )


def _anchored(target: str, root: Path, start: Path) -> str:
    is_file = target.endswith(".py") or ".py:" in target
    return str(root / target) if is_file and root != start else target
