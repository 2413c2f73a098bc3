"""What a piece of code does with the names in it, from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "IMPORT_FROM", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_ADDERS, _TAKERS = (".append", ".extend", ".add"), (".pop", ".popleft")
_FILLERS = (".copyto", ".fill", ".setdefault", ".update")
_EDITORS = (".at", ".fill_diagonal", ".insert", ".put", ".remove", ".reverse", ".rotate", ".sort")
_EDITING_OPTIONS = ("output", "overwrite_", "inplace")

_Start = tuple[int | None, int | None]
"""A line and a column."""


class Names(NamedTuple):
    """Variables, and with a dot before them attributes and keys, by what code does with them."""

    read: frozenset[str] = frozenset()
    """Not just to add to them, as `calls += 1` and `log.append(x)` do."""
    stored: frozenset[str] = frozenset()
    updated: frozenset[str] = frozenset()
    """Given a value that may depend on the last."""
    held: frozenset[str] = frozenset()
    """Read from an argument or an outer variable, and not from what the code has itself made."""
    made: frozenset[str] = frozenset()
    """Assigned or filled, and not just cleared, added to or taken from."""
    filling: frozenset[str] = frozenset()
    """The functions that write into some array or dict, as by an index or by `out=`."""
    refilling: frozenset[str] = frozenset()
    """Those of them in which that may be one that they have not themselves made."""
    editing: frozenset[str] = frozenset()
    """The functions that may change an array or a list otherwise, as `+=` on a variable does."""

    def plus(self, other: Names) -> Names:
        return Names(*map(frozenset.union, self, other))


class _Step(NamedTuple):
    """An instruction that loads or stores a name."""

    name: str
    operation: str
    following: str
    start: _Start


@functools.lru_cache(4096)
def names_of(code: CodeType) -> Names:
    inner = (names_of(each) for each in code.co_consts if isinstance(each, CodeType))
    every = functools.reduce(Names.plus, inner, _Listing(code).names())
    return Names(*(names.difference(code.co_cellvars) for names in every))


class _Listing:
    """One function's instructions. An expression is known by where it starts in the source."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.pairs = code, list(itertools.pairwise(dis.get_instructions(code)))
        self.steps = [
            _Step(_spelling(step), step.opname, following.opname, _start(step))
            for step, following in self.pairs
            if step.opname in _LOADS + _STORES and isinstance(step.argval, str)
        ]
        self.stores, self.loads = [], []
        for step in self.steps:
            if step.operation in _STORES or step.following == "STORE_SUBSCR":
                self.stores.append(step)
            elif step.name not in (*_ADDERS, *_TAKERS, ".setdefault"):
                self.loads.append(step)

    def names(self) -> Names:
        in_place = {
            _start(step)
            for step, _ in self.pairs
            if step.opname == "BINARY_OP" and step.argrepr.endswith("=")
        }
        cleared = {_start(after) for step, after in self.pairs if _is_none(step)}
        tallies = self._targets(in_place | self._calling(*_ADDERS))
        containers = self._targets(self._indexed(by_text=False))
        unread = tallies + containers + self._targets(self._indexed(by_text=True) - in_place)
        read = _names(step for step in self.loads if step not in unread)
        local = self._local()
        held = read & _names(step for step in self.loads if step.start not in local)
        stored = _names(self.stores)
        updated = (read & stored) | _names(tallies + self._targets(self._calling(*_TAKERS)))
        kept = _names(containers + self._targets(self._calling(".setdefault")))
        made = _names(step for step in self.stores if step.start not in cleared) | kept
        edits = (
            self._calling(*_EDITORS)
            or in_place & self._variables().keys()
            or any(name.startswith(_EDITING_OPTIONS) for name in self._keywords())
        )
        editing = frozenset([self.code.co_name] if edits else [])
        return Names(read, stored | updated | kept, updated, held, made, *self._fillers(), editing)

    def _calling(self, *methods: str) -> set[_Start]:
        return {step.start for step in self.steps if step.name in methods}

    def _keywords(self) -> set[str]:
        """The names by which it passes arguments, and any other text in a constant tuple."""
        tuples = (each for each in self.code.co_consts if type(each) is tuple)
        return {name for names in tuples for name in names if type(name) is str}

    def _indexed(self, by_text: bool) -> set[_Start]:
        """The assignments to `a["b"]`, whose key is a name of its own, or else those to `a[b]`."""
        return {
            _start(after)
            for step, after in self.pairs
            if after.opname in ("STORE_SUBSCR", "STORE_SLICE") and _is_text(step) == by_text
        }

    def _local(self) -> set[_Start]:
        """What begins with a variable that is no argument, or with the result of a call."""
        code = self.code
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return {
            _start(step)
            for step, after in self.pairs
            if (step.opname.startswith("LOAD_FAST") and step.argval not in arguments)
            or (step.opname.startswith("CALL") and after.opname == "LOAD_ATTR")
        }

    def _variables(self) -> dict[_Start, Any]:
        """The local variables that are loaded, other than for an attribute."""
        return {
            _start(step): _variable(step)
            for step, after in self.pairs
            if step.opname.startswith("LOAD_FAST") and after.opname != "LOAD_ATTR"
        }

    def _fillers(self) -> tuple[frozenset[str], frozenset[str]]:
        """`Names.filling` and `Names.refilling`."""
        function, nothing = frozenset([self.code.co_name]), frozenset[str]()
        if "out" in self._keywords() or self._calling(*_FILLERS):
            return function, function
        variables, new, old = self._variables(), set[Any](), set[Any]()
        for step, after in self.pairs:
            if after.opname.startswith("STORE_FAST"):
                (new if step.opname.startswith(("CALL", "BINARY_OP")) else old).add(
                    _variable(after)
                )
        filled = {variables.get(start) for start in self._indexed(by_text=False)}
        return function if filled else nothing, nothing if filled <= new - old else function

    def _targets(self, starts: set[_Start]) -> list[_Step]:
        """What changes in `a.b += c`, `a["b"] += c` or `a.b.append(c)`, for those at `starts`."""
        found, latest = {}, None
        for step in self.loads:
            if step.start in starts:
                latest = step.start
            is_key = step.operation == "LOAD_CONST" and step.following == "COPY"
            if latest is not None and (step.start == latest or is_key):
                found[latest] = step
        return list(found.values())


def _names(steps: Iterable[_Step]) -> frozenset[str]:
    return frozenset(step.name for step in steps)


def _spelling(step: dis.Instruction) -> str:
    return f"{step.argval}" if step.opname.endswith(("GLOBAL", "DEREF")) else f".{step.argval}"


def _start(step: dis.Instruction) -> _Start:
    assert step.positions is not None
    return step.positions.lineno, step.positions.col_offset


def _variable(step: dis.Instruction) -> Any:
    """From Python 3.13 one instruction may stand for two, and has the position of the first."""
    return step.argval[0] if type(step.argval) is tuple else step.argval


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def _is_none(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and step.argval is None
