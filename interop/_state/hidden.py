"""Edits to the state that no copy can stand for: compiled objects, and other packages' settings.

Eager code is run again and held to its first result. A compiled program has no first result, so it
must see such an edit, and refuse.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from inspect import ismodule, isroutine
from types import FunctionType
from typing import Any

import numpy as np

from interop._state import arrays
from interop._state.cached import Cached
from interop._state.contents import ABSENT, Contents, Editable, Globals, Instance
from interop._state.exterior import Compiled, Exterior
from interop._state.graph import Change, Node
from interop._state.origins import is_compiled_module, is_stateless, origin_of
from interop._state.reading import Kind, has_attributes
from interop._state.usage import Usage
from interop._state.writes import SETTINGS, changed_keys

_tracing: list[weakref.ref[Hidden]] = []
"""Those of the calls that may still be being traced."""


def before_host_code() -> None:
    """Any host code may use a compiled object as scratch memory, and that is no edit."""
    if _tracing:
        _end_tracing(lambda hidden: True)


def _end_tracing(is_chosen: Callable[[Hidden], bool]) -> None:
    waiting, _tracing[:] = _tracing[:], []
    for reference in waiting:
        if (hidden := reference()) is not None:
            if is_chosen(hidden):
                hidden.end_tracing()
            else:
                _tracing.append(reference)


class Hidden:
    """What code reads beyond the ends of a snapshot of `values`.

    Only an assignment changes a plain setting. A solver may write anything else as it solves, for
    any caller, so that counts as an edit only while the call is traced, or if it `is_lasting`.
    """

    def __init__(
        self,
        values: Sequence[Any],
        homes: Sequence[str],
        is_lasting: Callable[[Change], bool] = lambda change: False,
    ) -> None:
        self._is_lasting = is_lasting
        ends = _ends(Usage(values, [], *homes, whole=True))
        usage, near = (_Beyond(ends, [], *homes, *more, whole=True) for more in (["*"], []))
        self._near = {*near.nodes, *map(id, near.arrays)}
        """What is watched after the first run too. Another package has too much for every run."""
        self._unwritten = usage.names.read - usage.names.stored
        self._names = usage.entries()
        self._nodes: dict[int, Any] = {
            key: node for key, node in usage.nodes.items() if self._may_hold_settings(node)
        }
        pointed_at = {
            id(part)
            for _, contents in usage.nodes.values()
            if type(contents) is Exterior
            for part in contents.parts[: contents.needs]
        }
        read = [x for x in usage.arrays if id(x) in pointed_at or self._is_read(id(x), None)]
        self._arrays = {id(x): saved for x in read if (saved := arrays.save(x))}
        self._own: set[Change] = set()
        """What its own runs have been seen to write."""
        self._while_tracing: set[Change] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._nodes or self._arrays)

    def holds_any(self, keys: Iterable[int]) -> bool:
        return any(key in self._nodes or key in self._arrays for key in keys)

    def begin_tracing(self) -> None:
        """An earlier call must have seen the same of the objects that the two share."""
        _end_tracing(lambda other: other.holds_any([*self._nodes, *self._arrays]))
        _tracing.append(weakref.ref(self))

    def end_tracing(self) -> None:
        if self._while_tracing is None:
            self._while_tracing = {change for change, _ in self._changes()}

    def edits(self) -> set[Change]:
        return {
            change
            for change, is_setting in self._changes()
            if is_setting or change in (self._while_tracing or ()) or self._is_lasting(change)
        }

    def before_run(self) -> set[Change]:
        """The edits. If tracing ended at an unknown time, the solver may have been used since."""
        self._while_tracing = self._while_tracing or set()
        return self.edits()

    def after_run(self, edits: set[Change]) -> None:
        """Whatever differs besides the `edits` from before it, a run has written."""
        if not edits:
            self._nodes = {key: x for key, x in self._nodes.items() if key in self._near}
            self._arrays = {k: x for k, x in self._arrays.items() if self._is_lasting((k, None))}
        self._own |= self.edits() - edits

    def _changes(self) -> Iterator[tuple[Change, bool]]:
        """Each with whether it is to a plain setting, which only an assignment can change."""
        for key, (value, then) in self._nodes.items():
            if then.is_current(value):
                continue
            now = then.again(value)
            for entry in changed_keys(then, now):
                is_own = (key, entry) in self._own or _is_memo(value, entry)
                if self._is_read(key, entry) and not is_own:
                    both = (each.entries().get(entry, ABSENT) for each in (then, now))
                    yield (key, entry), all(type(part) in SETTINGS for part in both)
        for key, saved in self._arrays.items():
            if (key, None) not in self._own and saved.has_changed():
                yield (key, None), False

    def _is_read(self, key: int, entry: Any) -> bool:
        text = entry[0] if type(entry) is tuple else entry
        name = self._names.get((key, entry), f".{text}" if type(text) is str else None)
        return type(entry) is Compiled or name in self._unwritten

    def _may_hold_settings(self, node: Node) -> bool:
        """Most classes and modules hold only code, and are not worth a test at each run."""
        value, contents = node
        if not isinstance(contents, Editable) or type(contents) is Cached:
            return False
        return isinstance(contents, Exterior | Instance) or any(
            self._is_read(id(value), entry) and not (callable(part) or ismodule(part))
            for entry, part in contents.entries().items()
        )


def _is_memo(value: Any, entry: Any) -> bool:
    return type(entry) is str and isinstance(getattr(type(value), entry, None), cached_property)


def _ends(usage: Usage) -> list[Any]:
    """Where its walk has ended, and what a copy of its functions would still find."""
    ends, opaque = usage.ends, set(map(id, usage.opaque_objects))
    texts = {name[1:] for name in usage.names.read}
    for fn, _ in usage.nodes.values():
        if type(fn) is FunctionType and id(fn.__code__) in opaque:
            ends.append(Globals(fn.__globals__, frozenset(texts & fn.__globals__.keys())))
            cells = zip(fn.__code__.co_freevars, fn.__closure__ or ())
            ends += [cell for name, cell in cells if name == "__class__"]
    return ends


class _Beyond(Usage):
    def _note(self, value: Any, kind: Kind) -> Contents | None:
        contents = super()._note(value, kind)
        return Exterior(value) if contents is None and _may_show_state(value, kind) else contents

    def _add(self, node: Node) -> None:
        super()._add(Node(os.environ, Exterior(os.environ)) if node.value is os.environ else node)


def _may_show_state(value: Any, kind: Kind) -> bool:
    if kind is Kind.ARRAY:
        return has_attributes(value) or (isinstance(value, np.ndarray) and value.dtype.hasobject)
    if kind is Kind.COMPILED or (kind is Kind.MODULE and is_compiled_module(vars(value))):
        is_function = isroutine(value) or hasattr(type(value), "argtypes")  # The latter in ctypes.
        return not (is_function or is_stateless(origin_of(value, is_compiled=True)))
    return kind is Kind.OPAQUE
