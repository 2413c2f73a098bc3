"""Everything that some values lead to, however many and however deep."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Mapping
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from interop._state import constants
from interop._state.cached import Cached
from interop._state.contents import Class, Contents, Globals, Members, Scope, TreeClass
from interop._state.frames import members_of, read_tree
from interop._state.origins import (
    draws,
    finds_by_text,
    home_of,
    imports_of,
    is_compiled_module,
    is_installed,
    is_outside,
    is_stateless,
    names_in,
    native_base,
    origin_of,
    package,
    reads_files,
)
from interop._state.reading import (
    INERT_TYPES,
    Kind,
    has_attributes,
    is_engines_own,
    reader_for,
    readers,
)

Change: TypeAlias = tuple[int, Any]
"""The id of an object, and the entry of it that differs; None for the whole of it."""

_MOST_FOREIGN_CODE = 500
"""Functions, classes and modules. A large package leads to all the others, and to test those at
each call would cost more than compiling gains."""


class Node(NamedTuple):
    value: Any
    contents: Contents


def needs_no_watch(value: Any) -> bool:
    return id(value) in constants.declared or is_engines_own(value)


class Graph:
    """The objects that `roots` lead to, each read once.

    Args:
        stops: Tells the values at which the walk ends. They are listed in `stopped`.
        scopes: Whether to follow functions to the globals that they name.
        code: Whether to follow classes and modules too.
        homes: Modules whose packages are followed even if they are installed. Failing that,
            the first that the walk meets is. With "*" among them, so is any other package,
            unless its code leads on and on.
        known: Earlier readings, which stand in for these objects' present contents.
    """

    def __init__(
        self,
        roots: Iterable[Any],
        stops: Callable[[Any], bool],
        *,
        scopes: bool = False,
        code: bool = False,
        homes: Iterable[str] = (),
        known: Mapping[int, Node] = {},
    ) -> None:
        self.nodes: dict[int, Node] = {}
        self.stopped: list[Any] = []
        self.arrays: list[Any] = []
        self.classes: list[type] = []
        self.has_numbers = False
        self.opaque_objects: list[Any] = []
        self.ends: list[Any] = []
        """The code objects, and whatever else the walk has met that has no contents."""
        self.generators: list[Any] = []
        self.is_random = False
        self.uses_torch = False
        """Any of its functions and layers may draw from its global generator."""
        self.has_unread_code = False
        """Whether it leads to compiled code, files or another package, which may keep state."""
        self.has_compiled_code = False
        self.reads_outside = False
        """Whether it leads to files or other processes."""
        self.is_partial = False
        """Whether, with "*" among its homes, it has left some code of other packages unread."""
        self._foreign_code = 0
        self._scopes, self._code = scopes or code, code
        self._homes = {package(home) for home in homes if not is_stateless(home)}
        self._pending = list(roots)
        self._namespaces: dict[int, Globals] = {}
        self._modules: set[int] = set()
        self._tree_classes: list[TreeClass] = []
        self._attributes: frozenset[str] = frozenset()
        self._walk(stops, known)
        if code and self.opaque_objects:
            self._read_weak_references()

    def _walk(self, stops: Callable[[Any], bool], known: Mapping[int, Node]) -> None:
        pending, seen = self._pending, set()
        at = 0
        while at < len(pending) or self._read_scopes(known):
            value = pending[at]
            at += 1
            kind, key = type(value), id(value)
            if kind in INERT_TYPES or key in seen:
                continue
            seen.add(key)
            if stops(value):
                self.stopped.append(value)
            elif key in known:
                self._add(known[key])
            elif key not in self._namespaces:
                reader = readers.get(kind) or reader_for(kind)
                if self._code:
                    origin = origin_of(value, is_compiled=reader is Kind.COMPILED)
                    self.is_random |= draws(origin)
                    self.uses_torch |= package(origin) == "torch"
                    self._note_outside(is_outside(origin))
                contents: Any = reader if isinstance(reader, Kind) else reader(value)
                if type(contents) is Kind:
                    contents = self._note(value, contents)
                if contents is None:
                    self.ends.append(value)
                else:
                    self._add(Node(value, contents))
        pending.clear()

    def _read_weak_references(self) -> None:
        """Those to objects that it has reached anyway. A weak registry may hold anything."""
        weak = {
            id(x): Node(x, Contents(weakref.ref, [x()]))
            for x in self.opaque_objects
            if type(x) is weakref.ref and id(x()) in self.nodes
        }
        self.nodes |= weak
        self.opaque_objects = [x for x in self.opaque_objects if id(x) not in weak]
        self.ends = [x for x in self.ends if id(x) not in weak]

    def _add(self, node: Node) -> None:
        self.nodes[id(node.value)] = node
        kinds = set(map(type, node.contents.parts))
        if kinds - INERT_TYPES <= {float}:  # A long list of numbers is not worth a visit each.
            self.has_numbers |= float in kinds
        else:
            self._pending += node.contents.parts

    def _note(self, value: Any, kind: Kind) -> Contents | None:
        """Take note of a value that is no container. Code has contents if it is to be followed."""
        if kind is Kind.NUMBER:
            self.has_numbers = True
        elif kind is Kind.ARRAY:
            self.arrays.append(value)
            if self._code and has_attributes(value):
                self.opaque_objects.append(value)
        elif kind is Kind.OPAQUE:
            self.opaque_objects.append(value)
        elif kind is Kind.RANDOM:
            self.generators.append(value)
            self.is_random = True
        elif kind is Kind.COMPILED:
            if not is_stateless(getattr(value, "__module__", None)):
                if self._code and hasattr(value, "cache_parameters"):
                    return Cached(value)
                self.has_unread_code = self.has_compiled_code = True
        elif kind is Kind.ENGINE_TREE:
            return read_tree(value, whole=self._code)
        elif kind is Kind.TREE_CLASS and self._code:
            self._tree_classes.append(value)
        elif kind is Kind.GLOBALS and self._scopes and self._follows(value.namespace):
            return self._read_globals(value)
        elif kind is Kind.CODE and self._code and not self.is_partial:
            self._read_code(value)
        elif kind is Kind.MODULE and self._code and self._follows(vars(value)):
            return Contents(_Module, (Globals(vars(value), None),))
        elif kind is Kind.CLASS:
            self.classes.append(value)
            if self._code and not is_stateless(home := home_of(value)):
                module = getattr(sys.modules.get(home), "__dict__", {})
                if native_base(value) is not value and self._follows(module):
                    return Class(value)
                self.has_unread_code = True
        return None

    def _read_code(self, code: CodeType) -> None:
        """What code reaches besides its variables."""
        attributes = names_in(code, "LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "IMPORT_FROM")
        variables = names_in(code, "LOAD_GLOBAL")
        reads_its_class = "__class__" in names_in(code, "LOAD_DEREF") and "super" not in variables
        names = attributes | variables
        if reads_its_class or finds_by_text(variables, names):
            self.opaque_objects.append(code)  # In a copy, it would still find the originals.
        self._attributes |= names
        self._pending += map(sys.modules.get, imports_of(code))
        imported = not all(map(is_stateless, imports_of(code)))
        if not names.isdisjoint(("environ", "getenv")):
            self._pending.append(os.environ)
            self.has_unread_code = True
        self.is_random |= not names.isdisjoint(("random", "rvs"))
        self._note_outside(reads_files(names))
        self.has_unread_code |= imported  # A copy imports the original.

    def _note_outside(self, is_reached: bool) -> None:
        self.reads_outside |= is_reached
        self.has_unread_code |= is_reached

    def _follows(self, namespace: dict[str, Any]) -> bool:
        """Users' code is followed: their scripts, and the package in which the walk began."""
        name = namespace.get("__name__")
        if is_stateless(name):
            return False
        self._homes = self._homes or {package(name)}
        if is_installed(namespace) and package(name) not in self._homes:
            self._foreign_code += 1
            self.is_partial = "*" in self._homes and self._foreign_code > _MOST_FOREIGN_CODE
            if self.is_partial or "*" not in self._homes:
                self.has_unread_code = True
                return False
        if is_compiled_module(namespace):
            self.has_unread_code = self.has_compiled_code = True
            return False
        return True

    def _read_globals(self, scope: Globals) -> Contents:
        """Functions of one module share a `Scope`, which is read once their names are known."""
        namespace, names = scope
        if names is None:
            self._modules.add(id(namespace))
        earlier = self._namespaces.get(id(namespace))
        wanted = (names or frozenset()) | ((earlier and earlier.names) or frozenset())
        self._namespaces[id(namespace)] = Globals(namespace, wanted)
        return Contents(lambda copy: Globals(copy, names), (namespace,))

    def _read_scopes(self, known: Mapping[int, Node]) -> bool:
        """Read the globals and members that are newly named. True if they lead on."""
        count, by_any_name = (
            len(self._pending),
            not self._attributes.isdisjoint(("getattr", "vars")),
        )
        for each in self._tree_classes:
            members = members_of(each.kind, self._homes, None if by_any_name else self._attributes)
            node = self.nodes.get(id(each))
            if node is None or len(node.contents.parts) < len(members):
                self._add(Node(each, Members(each, members)))
        for key, (namespace, names) in self._namespaces.items():
            assert names is not None
            if key in self._modules:
                public = (name for name in namespace if not name.startswith("__"))
                names |= frozenset(public) if by_any_name else self._attributes & namespace.keys()
            node = self.nodes.get(key)
            if key not in known and (node is None or len(node.contents.parts) < len(names)):
                self._add(Node(namespace, Scope(namespace, sorted(names))))
        return len(self._pending) > count


class _Module:
    """Stands for a module, with other globals."""

    def __init__(self, scope: Globals) -> None:
        self.__dict__ = scope.namespace
