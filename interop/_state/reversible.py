"""Taking back what code has written, when it ran only to be traced."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from interop._state.compiled import CompiledSnapshot
from interop._state.contents import ABSENT
from interop._state.writes import Write, arrays_within, changed_keys, is_tracked


class Reversible(CompiledSnapshot):
    """As a context manager, it undoes all that the block has written or drawn."""

    def __init__(self, values: Sequence[Any], home: str) -> None:
        super().__init__(values, [home], [])
        self._rewinds = list(map(_rewind, [np.random, random, *self.generators]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def undo(self) -> None:
        for write in self._writes():
            write.contents.put(write.original, write.key, write.was)
        for saved in self._arrays.values():
            if saved.has_changed():
                saved.put_back()
        for rewind in self._rewinds:
            rewind()

    def has_only_counted(self) -> bool:
        """Whether all that has been written is counts, and entries in logs that hold no tracer."""
        writes = list(self._writes())
        return (
            all(write.is_increment for write in writes)
            and not any(map(is_tracked, arrays_within([write.now for write in writes])))
            and not any(saved.has_changed() for saved in self._arrays.values())
        )

    def _writes(self) -> Iterator[Write]:
        then: Any
        for value, then in self._editable:
            now = then.again(value)
            for key in changed_keys(then, now):
                entries = (contents.entries().get(key, ABSENT) for contents in (then, now))
                yield Write(value, then, key, *entries)


def _rewind(generator: Any) -> Callable[[], None]:
    """What returns a generator of random numbers to its present state."""
    if hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)
        return lambda: generator.set_state(state)
    if hasattr(generator, "getstate"):
        state = generator.getstate()
        return lambda: generator.setstate(state)
    bits = getattr(generator, "bit_generator", generator)
    state = bits.state
    return lambda: setattr(bits, "state", state)
