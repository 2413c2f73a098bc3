"""What a piece of code does with the names in it, from its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
from types import CodeType
from typing import Any, NamedTuple

_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST", "IMPORT_FROM", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
_ADDERS, _TAKERS = (".append", ".extend", ".add"), (".pop", ".popleft")
_FILLERS = (".copyto", ".fill", ".setdefault", ".update")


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

    def plus(self, other: Names) -> Names:
        return Names(*map(frozenset.union, self, other))


class _Step(NamedTuple):
    """An instruction that loads or stores a name."""

    name: str
    operation: str
    following: str
    start: tuple[Any, Any]


@functools.lru_cache(4096)
def names_of(code: CodeType) -> Names:
    steps = []
    in_place, assigned, filled, local, cleared, new, old = (set[Any]() for _ in range(7))
    variables = {}
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        start = _start(step)
        if step.opname in _LOADS + _STORES and isinstance(step.argval, str):
            dot = "" if step.opname.endswith(("GLOBAL", "DEREF")) else "."
            steps.append(_Step(dot + step.argval, step.opname, following.opname, start))
        elif step.opname == "BINARY_OP" and step.argrepr.endswith("="):
            in_place.add(start)
        is_variable = step.opname.startswith("LOAD_FAST") and step.argval not in arguments
        if is_variable or (step.opname.startswith("CALL") and following.opname == "LOAD_ATTR"):
            local.add(start)
        if following.opname in ("STORE_SUBSCR", "STORE_SLICE"):
            (assigned if _is_text(step) else filled).add(_start(following))
        if following.opname.startswith("STORE_FAST"):
            is_new = step.opname.startswith(("CALL", "BINARY_OP"))
            (new if is_new else old).add(_variable(following))
        elif step.opname == "LOAD_CONST" and step.argval is None:
            cleared.add(_start(following))
        if step.opname.startswith("LOAD_FAST") and following.opname != "LOAD_ATTR":
            variables[start] = _variable(step)
    stores = [s for s in steps if s.operation in _STORES or s.following == "STORE_SUBSCR"]
    loads = [
        s for s in steps if s not in stores and s.name not in (*_ADDERS, *_TAKERS, ".setdefault")
    ]

    def calling(*methods: str) -> set[Any]:
        return {s.start for s in steps if s.name in methods}

    tallies = _targets(loads, in_place | calling(*_ADDERS))
    taken = _targets(loads, calling(*_TAKERS))
    containers = _targets(loads, filled)
    unread = tallies + containers + _targets(loads, assigned - in_place)
    read = frozenset(s.name for s in loads if s not in unread)
    held = read & {s.name for s in loads if s.start not in local}
    stored = frozenset(s.name for s in stores)
    updated = (read & stored) | {s.name for s in tallies + taken}
    kept = {s.name for s in containers + _targets(loads, calling(".setdefault"))}
    stored |= updated | kept
    made = frozenset(s.name for s in stores if s.start not in cleared) | kept
    has_out = any(type(names) is tuple and "out" in names for names in code.co_consts)
    by_call, function = has_out or calling(*_FILLERS), frozenset([code.co_name])
    into_old = any(variables.get(start) not in new - old for start in filled)
    filling = function if by_call or filled else frozenset()
    refilling = function if by_call or into_old else frozenset()
    own = Names(read, stored, updated, held, made, filling, refilling)
    inner = (names_of(each) for each in code.co_consts if isinstance(each, CodeType))
    every = functools.reduce(Names.plus, inner, own)
    return Names(*(names.difference(code.co_cellvars) for names in every))


def _start(step: dis.Instruction) -> tuple[Any, Any]:
    assert step.positions is not None
    return step.positions.lineno, step.positions.col_offset


def _variable(step: dis.Instruction) -> Any:
    """From Python 3.13 one instruction may stand for two, and has the position of the first."""
    return step.argval[0] if type(step.argval) is tuple else step.argval


def _is_text(step: dis.Instruction) -> bool:
    """Such a key is a name of its own."""
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def _targets(loads: list[_Step], starts: set[Any]) -> list[_Step]:
    """What changes in `a.b += c`, `a["b"] += c` or `a.b.append(c)`, for those that start there."""
    found, latest = {}, None
    for step in loads:
        if step.start in starts:
            latest = step.start
        is_key = step.operation == "LOAD_CONST" and step.following == "COPY"
        if latest is not None and (step.start == latest or is_key):
            found[latest] = step
    return list(found.values())
