"""Some of the entries of a list. In a list of tangents, None stands for zero."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def pick(values: Sequence[Any], mask: Sequence[bool]) -> list[Any]:
    """The values where `mask` holds."""
    return [value for value, keep in zip(values, mask) if keep]


def place(values: Sequence[Any], mask: Sequence[bool], rest: Sequence[Any] = ()) -> list[Any]:
    """The inverse of `pick`: `values` where `mask` holds, and `rest` (or None) elsewhere."""
    source, others = iter(values), rest or [None] * len(mask)
    return [next(source) if keep else other for keep, other in zip(mask, others)]


def present(values: Sequence[Any]) -> list[bool]:
    """The mask of the values that are not None."""
    return [value is not None for value in values]
