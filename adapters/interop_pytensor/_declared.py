"""The outputs that `out=`, `signature=` or `elementwise=` declares, when some sizes are unknown.

The declaration gets a symbol for each unknown size, and is run once for each way in which its
questions about them could be answered. What all the answers agree on holds for any sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from interop import Spec
from interop.adapter.staging import Layout

Outputs: TypeAlias = tuple[Layout, list[Spec]]

_MAX_QUESTIONS = 20_000
"""A loop on a size could ask for ever. Past this, the declaration is taken to need numbers."""


class _Cases:
    """A search through the answers: False to each new question, and True in a later run."""

    def __init__(self) -> None:
        self.pending: list[list[bool]] = [[]]
        self.questions = 0
        self.needs_numbers = False

    def start(self) -> None:
        self._planned = self.pending.pop()
        self._given: list[bool] = []

    def answer(self) -> bool:
        self.questions += 1
        if self.questions > _MAX_QUESTIONS:
            raise self.give_up()
        if len(self._given) < len(self._planned):
            self._given.append(self._planned[len(self._given)])
        else:
            self.pending.append([*self._given, True])
            self._given.append(False)
        return self._given[-1]

    def give_up(self) -> TypeError:
        """It is noted here, since the declaration or NumPy may catch the error."""
        self.needs_numbers = True
        return TypeError("this size is not known until PyTensor runs the graph")


class _Size:
    """An unknown size. Once it has been found equal to another, or to a number, it is that one."""

    def __init__(self, cases: _Cases) -> None:
        self.cases = cases
        self.equal: Any = None

    def __eq__(self, other: object) -> bool:
        a, b = _resolved(self), _resolved(other)
        if type(a) is not _Size:
            a, b = b, a
        if type(a) is not _Size:
            return bool(a == b)
        if a is not b and self.cases.answer():
            a.equal = b
        return _resolved(a) is b

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if type(size := _resolved(self)) is _Size:
            raise self.cases.give_up()
        return operator.index(size)

    __hash__ = __index__

    def __repr__(self) -> str:
        return "?"


def _resolved(size: Any) -> Any:
    while type(size) is _Size and size.equal is not None:
        size = size.equal
    return size


def _method(operation: Any, unknown: Callable[[_Cases], Any], reflected: bool = False) -> Any:
    def method(self: _Size, other: Any) -> Any:
        sizes = [_resolved(self), _resolved(other)]
        if _Size in map(type, sizes):
            return unknown(self.cases)
        return operation(*reversed(sizes)) if reflected else operation(*sizes)

    return method


for _name in "lt", "le", "gt", "ge":
    setattr(_Size, f"__{_name}__", _method(getattr(operator, _name), _Cases.answer))
for _name in "add", "sub", "mul", "floordiv", "mod", "pow":
    setattr(_Size, f"__{_name}__", _method(getattr(operator, _name), _Size))
    setattr(_Size, f"__r{_name}__", _method(getattr(operator, _name), _Size, reflected=True))


def possible_outputs(
    declare: Callable[[list[Spec]], Outputs], inputs: Sequence[Spec]
) -> list[Outputs]:
    """The outputs in each case that `declare` accepts; none if it cannot do without numbers."""
    cases, found = _Cases(), []
    while cases.pending and not cases.needs_numbers:
        cases.start()
        shapes = [[_Size(cases) if n is None else n for n in spec.shape] for spec in inputs]
        try:
            layout, specs = declare([Spec(s, spec.dtype) for s, spec in zip(shapes, inputs)])
            found.append((layout, [Spec(map(_known, y.shape), y.dtype) for y in specs]))
        except (TypeError, AttributeError):  # It did to a symbol what only a number allows.
            return []
        except Exception:  # It refuses such sizes, as it will when the graph runs.
            continue
    return [] if cases.needs_numbers else found


def _known(size: Any) -> Any:
    size = _resolved(size)
    return None if type(size) is _Size else operator.index(size)
