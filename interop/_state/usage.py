"""What code can use when it runs: of all that it leads to, the attributes that it names."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from inspect import getattr_static, ismodule
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from interop._state.contents import Class, Editable, Instance, Items, Namespace, Scope
from interop._state.exterior import Exterior
from interop._state.graph import Change, Graph, Node, needs_no_watch
from interop._state.names import Names, names_of
from interop._state.origins import home_of, is_stateless, names_in
from interop._state.reading import is_engines_own

_HOOKS = ("forward", "backward", "jvp", "vmap", "setup_context")
"""The methods that engines call."""
_BY_ANY_NAME = ("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter", "dumps")
_STORERS = ("setattr", ".__setattr__", ".__setitem__", ".update", ".popitem")
_PROTOCOLS = ("__call__", "__next__", "__getitem__", "__float__")


class Usage(Graph):
    """What some code reaches from its static arguments and its variables, by name.

    A host primitive that it calls reads its own state as it runs, and is left out unless `whole`.
    """

    def __init__(
        self, code: Sequence[Any], statics: Sequence[Any], *homes: str, whole: bool = False
    ) -> None:
        self._whole = whole
        self.host_primitives: list[Any] = []
        """The users' own that it has left out."""
        self.names, self._statics = Names(), statics if code else []
        self._unnamed: list[tuple[str, Any]] = []
        super().__init__([*code, *self._statics], needs_no_watch, code=True, homes=homes)

    @property
    def reads_unseen_state(self) -> bool:
        """Whether it looks into memory or files whose changes no snapshot shows."""
        return self.reads_outside or any(
            type(value) is CodeType
            or any(hasattr(type(value), name) for name in _PROTOCOLS)
            or any(f".{name}" in self.names.read for name in dir(value))
            for value in self.opaque_objects
        )

    @property
    def carries_state(self) -> bool:
        """Whether a run uses a number that the last one changed, as a warm-up does its count."""
        carried = self.names.read & self.names.updated
        return any(name in carried and _holds_numbers(part) for _, name, part in self._named())

    @property
    def counts(self) -> set[str]:
        """The names of the integers that it adds to, and does not use."""
        tallies = self.names.updated - self.names.read
        return {name for _, name, part in self._named(tallies) if type(part) is int}

    @property
    def may_vary(self) -> bool:
        """Whether one run may leave anything, other than a count, for a later one to find."""
        stores = (self.names.stored - self.counts) | self.names.read.intersection(_STORERS)
        is_unseen = self.is_random or self.has_unread_code or self.reads_unseen_state
        return bool(is_unseen or stores) or self._calls_a_librarys_stepper()

    def _calls_a_librarys_stepper(self) -> bool:
        """A stateless package's object may have state of its own, as SciPy's integrators do."""
        kinds = {
            type(value) for value, contents in self.nodes.values() if type(contents) is Instance
        }
        methods = (getattr_static(kind, name, None) for kind in kinds for name in self._attributes)
        return any(
            type(method) is FunctionType and is_stateless(home_of(method)) and _assigns(method)
            for method in methods
        )

    @property
    def may_edit_in_place(self) -> bool:
        """Whether it writes into some array or list, and can reach one that outlives the run."""
        return bool(self.names.filling or self.names.editing) and (
            any(isinstance(x, np.ndarray) and x.flags.writeable for x in self.arrays)
            or any(isinstance(value, list | deque) for value, _ in self.nodes.values())
        )

    @property
    def reads_settings(self) -> bool:
        """Whether a variable or an attribute gives it more than modules, or code by its name."""
        return not all(
            ismodule(part) or getattr(part, "__name__", None) == name.lstrip(".")
            for _, name, part in self._named()
        )

    @property
    def repeats(self) -> bool:
        """Whether one trace can stand for every run, for as long as a snapshot shows no edit."""
        return not (
            self.is_random
            or self.has_compiled_code
            or self.reads_unseen_state
            or self.carries_state
        )

    def entries(self) -> dict[Change, str]:
        """All that it reads, with the name by which it does: none for a static argument."""
        found: dict[Change, str] = {}
        parts = [("", value) for value in self._statics]
        for change, name, part in self._named():
            found[change] = name
            parts.append((name, part))
        for name, part in parts:
            if isinstance(part, np.ndarray):
                found[id(part), None] = name
            elif isinstance(part, list | tuple | deque) and (id(part), Items) not in found:
                found[id(part), Items] = name
                parts += [(name, item) for item in part]
            elif isinstance(part, dict):
                # A key that is text has been judged by name.
                keys = [k for k in part if type(k) is not str and (id(part), (k,)) not in found]
                found |= {(id(part), (key,)): name for key in keys}
                parts += [(name, part[key]) for key in keys]
        return found

    def cannot_read(self, changes: set[Change]) -> bool:
        """Whether they are all to attributes that it does not name, and has no other way to."""
        by_any_name = not self._attributes.isdisjoint(_BY_ANY_NAME)
        if by_any_name or self.has_unread_code or self.opaque_objects:
            return False
        return all(
            type(entry) is str and f".{entry}" not in self.names.read and self._is_plain(key)
            for key, entry in changes
        )

    def _is_plain(self, key: int) -> bool:
        """Not a module, nor an object with a base class that may use any attribute."""
        value, contents = self.nodes.get(key, (None, None))
        return type(contents) is Namespace or (
            type(contents) is Instance and _is_all_users(type(value))
        )

    def reused(self) -> set[int]:
        """The objects in which it keeps what it may read again, as it does in a cache."""
        names, found, tables = self.names.read & self.names.stored, set(), set()
        missing = {name for name in names if name[0] == "."}
        for (key, _), name, part in self._named():
            missing.discard(name)
            if name in names:
                found |= {key, id(part)}
            elif isinstance(part, dict):
                tables.add(id(part))
        if missing or self.names.filling:  # A key need not be in the code.
            found |= tables
        if missing or "setattr" in self.names.read:  # Any object may be about to get one.
            found.update(
                key
                for key, (value, contents) in self.nodes.items()
                if type(contents) is Namespace or id(type(value)) in self.nodes
            )
        # A constant is not copied, and may know these by their identity.
        promised = [value for value in self.stopped if not is_engines_own(value)]
        return found.difference(Graph(promised, is_engines_own).nodes) if found else found

    def entries_called(self, names: frozenset[str]) -> dict[Change, str]:
        """Those with these names, and the attributes with them that its objects may yet get."""
        found = {change: name for change, name in self.entries().items() if name in names}
        objects = [key for key, node in self.nodes.items() if isinstance(node.contents, Instance)]
        return found | {
            (key, name[1:]): name for key in objects for name in names if name[0] == "."
        }

    def may_write(self, entries: Mapping[Change, str]) -> bool:
        """A variable changes only where it is assigned, and an object wherever it is held."""
        held = {*self.nodes, *map(id, self.arrays)}
        return any(
            name in self.names.stored if entry in (name, "cell_contents") else key in held
            for (key, entry), name in entries.items()
        )

    def _named(self, names: frozenset[str] | None = None) -> Iterator[tuple[Change, str, Any]]:
        """The entries with these names, by default all that it reads, and their values."""
        names = self.names.read if names is None else names
        variables = {
            id(cell): name
            for fn, _ in self.nodes.values()
            if type(fn) is FunctionType
            for cell, name in zip(fn.__closure__ or (), fn.__code__.co_freevars)
        }
        for key, (_, contents) in self.nodes.items():
            if isinstance(contents, Editable):
                for entry, part in contents.entries().items():
                    text = entry[0] if type(entry) is tuple else entry
                    if isinstance(text, str):
                        spellings = {variables.get(key, f".{text}")}
                        spellings |= {text} if type(contents) is Scope else set()
                        yield from (((key, entry), n, part) for n in spellings & names)

    def _add(self, node: Node) -> None:
        value, contents = node
        if hasattr(type(value), "traced_code") and not self._whole:
            if not value.host:
                self._pending += value.traced_code
            elif not is_stateless(value.__module__):
                self.host_primitives.append(value)
            return
        # Only a class that code holds, and not just its instances, is likely to make more.
        held = contents.parts[contents.needs :] if isinstance(contents, Editable) else ()
        makers = [vars(part).get("__init__") for part in held if isinstance(part, type)]
        self._pending += [maker for maker in makers if type(maker) is FunctionType]
        if isinstance(contents, Class | Exterior) or (
            type(contents) is Instance and _is_all_users(type(value))
        ):
            self.nodes[id(value)] = node
            self._pending += contents.parts[: contents.needs]
            self._unnamed += contents.entries().items()
        else:
            super()._add(node)

    def _read_code(self, code: CodeType) -> None:
        super()._read_code(code)
        self.names = self.names.plus(names_of(code))

    def _read_scopes(self, known: Mapping[int, Node]) -> bool:
        by_any_name = not self._attributes.isdisjoint(_BY_ANY_NAME)
        waiting, self._unnamed, count = self._unnamed, [], len(self._pending)
        for name, part in waiting:
            is_implied = by_any_name or name in _HOOKS or name.startswith("__")
            if name in self._attributes or (is_implied and not name.endswith("init__")):
                self._pending.append(part)
            else:
                self._unnamed.append((name, part))
        return super()._read_scopes(known) or len(self._pending) > count


def _is_all_users(kind: type) -> bool:
    """A base class from a package that is not read may use any attribute."""
    return not any(is_stateless(home_of(base)) for base in kind.__mro__[:-1])


def _assigns(method: FunctionType) -> bool:
    return bool(names_in(method.__code__, "STORE_ATTR")) and not method.__name__.endswith("init__")


def _holds_numbers(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number | np.ndarray | list | deque)
