"""Taking back what code has written, when it ran only to be traced."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from interop._base.discovery import loaded
from interop._state.compiled import CompiledSnapshot
from interop._state.contents import ABSENT
from interop._state.usage import Usage
from interop._state.writes import Write, arrays_within, changed_keys, is_tracked
from interop._values.trees import flatten


class Reversible(CompiledSnapshot):
    """As a context manager, it undoes all that the block has written or drawn."""

    def __init__(self, values: Sequence[Any], home: str) -> None:
        super().__init__(values, [home])
        self._home = home
        engines = [generator for engine in loaded.values() for generator in engine.generators]
        accesses = map(_access, [np.random, random, *engines, *self.generators])
        self._draws = [(read, write, read()) for read, write in accesses]

    def _watch_hidden_state(self, is_lasting: object) -> None:
        """Code that reads any is not taken to repeat."""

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
        for _, restore, state in self._draws:
            restore(state)

    def would_repeat(self) -> bool:
        """Whether code that has run would do the same again, for as long as nothing is edited.

        It may only have counted, and logged what is no tracer. A draw is more than that.
        """
        writes, usage = list(self._writes()), Usage(self.values, [], self._home)
        return (
            not (usage.reads_unseen_state or usage.carries_state)
            and all(write.is_increment for write in writes)
            and not any(map(is_tracked, arrays_within([write.now for write in writes])))
            and not any(saved.has_changed() for saved in self._arrays.values())
            and all(_are_equal(read(), state) for read, _, state in self._draws)
        )

    def _writes(self) -> Iterator[Write]:
        then: Any
        for value, then in self._editable:
            now = then.again(value)
            for key in changed_keys(then, now):
                entries = (contents.entries().get(key, ABSENT) for contents in (then, now))
                yield Write(value, then, key, *entries)


def _access(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """How to read the state of a generator of random numbers, and how to set it."""
    if hasattr(generator, "get_state"):
        options = {"legacy": False} if hasattr(generator, "standard_normal") else {}
        return lambda: generator.get_state(**options), generator.set_state
    if hasattr(generator, "getstate"):
        return generator.getstate, generator.setstate
    bits = getattr(generator, "bit_generator", generator)
    return lambda: bits.state, lambda state: setattr(bits, "state", state)


def _are_equal(one: Any, other: Any) -> bool:
    return all(map(np.array_equal, flatten(one)[0], flatten(other)[0]))
