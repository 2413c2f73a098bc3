"""What code has written to copies of objects, and which of that may reach the originals.

A copy holds old or detached values, so what is computed from them, such as a cached factor, would
be wrong in the original. Counting and logging are the same in both.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from interop._base.discovery import loaded, owner_name
from interop._state.contents import ABSENT, Editable, Items, are_identical
from interop._state.graph import Graph

SETTINGS = type(None), bool, int, float, str


class Write(NamedTuple):
    """One entry of a copy of `original` that `was` one value and `now` is another."""

    original: Any
    contents: Editable
    """Of the copy, as it was made."""
    key: Any
    was: Any
    now: Any

    @property
    def is_increment(self) -> bool:
        """Whether it adds to an integer or appends to a list."""
        if type(self.was) is type(self.now) is Items:
            return are_identical(self.was, self.now[: len(self.was)])
        return type(self.was) is type(self.now) is int

    def add(self) -> None:
        """Make the same increment in the original, which may have had others."""
        contents = self.contents.again(self.original)
        present = contents.entries().get(self.key)
        if type(present) is type(self.now) is int:
            contents.put(self.original, self.key, present + self.now - self.was)
        elif type(present) is Items:
            added = self.now[len(self.was) :]
            if not any(map(is_tracked, arrays_within(added))):  # Their differentiation is ending.
                contents.put(self.original, self.key, (*present, *added))

    def assign(self) -> None:
        self.contents.put(self.original, self.key, self.now)


def changed_keys(before: Editable, after: Editable) -> list[Any]:
    old, new = before.entries(), after.entries()
    return [key for key in old | new if not is_same(old.get(key, ABSENT), new.get(key, ABSENT))]


def is_same(a: Any, b: Any) -> bool:
    if type(a) is Items and type(b) is Items:
        return len(a) == len(b) and all(map(is_same, a, b))
    if type(a) is bytes and type(b) is bytes:
        return a == b
    return a is b or (type(a) is type(b) and type(a) in SETTINGS and repr(a) == repr(b))


def arrays_within(value: Any) -> list[Any]:
    return Graph([value], lambda part: False).arrays


def is_tracked(array: Any) -> bool:
    owner = owner_name(type(array))
    return owner is not None and not loaded[owner].is_constant(array)
