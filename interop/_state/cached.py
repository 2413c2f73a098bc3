"""What is in the cache of a function, which a copy of that function must begin with."""

from __future__ import annotations

import functools
import gc
from collections.abc import Sequence
from typing import Any, Self

from interop._state.contents import ABSENT, Editable


class Cached(Editable):
    """A function under `functools.cache` or `lru_cache`. Its entries are the results that it had.

    Another result is no change: it is what the function would have given anyway.
    """

    def __init__(self, fn: Any, keys: Sequence[Any] | None = None) -> None:
        results = _results(fn)
        keys = [*results] if keys is None else keys
        self.make, self.needs = functools.lru_cache(None, fn.cache_parameters()["typed"]), 1
        self.names = tuple((key,) for key in keys)
        self.parts = fn.__wrapped__, *(results.get(key, ABSENT) for key in keys), *keys

    def again(self, value: Any) -> Self:
        return type(self)(value, [key for (key,) in self.names])

    def fill(self, blank: Any, parts: Sequence[Any]) -> None:
        _table(blank).update(zip(parts[1 + len(self.names) :], parts[1:]))

    def put(self, value: Any, key: Any, part: Any) -> None:
        """A result that it has dropped cannot be put back, and is computed again."""


def _table(fn: Any) -> dict[Any, Any]:
    """Only the garbage collector is shown what is in a cache."""
    held = reversed(gc.get_referents(fn))
    return next(part for part in held if type(part) is dict and part is not vars(fn))


def _results(fn: Any) -> dict[Any, Any]:
    table = _table(fn)
    if fn.cache_parameters()["maxsize"] is None:
        return table
    # The table holds links, and the collector is shown each link's key, its result and its class.
    links = gc.get_referents(fn)[1 : 1 + 3 * len(table)]
    return dict(zip(links[::3], links[1::3]))
