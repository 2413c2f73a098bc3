"""The arrays that host code is given."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from interop._base.errors import RuleError
from interop._base.fingerprint import SMALL, fingerprint
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.constants import table_at, tables


class Loan:
    """C-contiguous copies of a call's operands, or of tangents, in the precision that it declares.

    They are writable, since compiled code may take no other, and may ignore the flag anyway. A rule
    that writes to one could compute a derivative from the wreckage, so a rule's are `watched`.
    """

    __slots__ = ("arrays", "call", "marks", "shared")

    def __init__(self, call: Call, xs: Sequence[Array], watched: bool = False) -> None:
        contract = call.primitive.contract
        self.call = call
        self.arrays: list[Array] = []
        self.marks: dict[int, bytes] = {}
        self.shared: list[int] = []
        """Which arrays are constants, whose copies other calls have too."""
        for index, x in enumerate(xs):
            if x is not None:
                dtype = x.dtype if contract is None else contract.working_dtype(x.dtype)
                if x.nbytes > SMALL and (table := table_at(x)):
                    x = table.shared_copy(dtype)
                    self.shared.append(index)
                else:
                    x = np.array(x, dtype, order="C")
                    if watched:
                        self.marks[index] = fingerprint(x)
            self.arrays.append(x)

    def has_changed(self, index: int, original: Array) -> bool:
        copy = self.arrays[index]
        return bool(copy.tobytes() != original.astype(copy.dtype, copy=False).tobytes())

    def refuse_writes(self, code: Any, what: str = "") -> None:
        """Once some code has run. `code` tells it from any other that has these constants."""
        for index, mark in self.marks.items():
            if fingerprint(self.arrays[index]) != mark:
                raise self._overwritten(index, what)
        for index in self.shared:
            if not tables[id(self.arrays[index])].is_intact_after(code):
                what = what or f"argument {self.call.plan.label(index)!r}"
                raise RuleError(
                    f"host code of {self.call.name} overwrote {what}, which is an "
                    "interop.constant. Have it copy the array first, or do not declare it."
                )

    def end_unheld(self) -> None:
        """Once a rule has run: settle the large arrays that its pullback does not keep alive, and
        the numbers, an edit of which may have spoilt the value too."""
        for index in tuple(self.marks):
            if not self.arrays[index].ndim and self.arrays[index].tobytes() != self.marks[index]:
                raise self.call.edited_number(index)
            if self.arrays[index].nbytes > SMALL and _references(self.arrays, index) == _ALONE:
                if fingerprint(self.arrays[index]) != self.marks.pop(index):
                    raise self._overwritten(index, "")
                self.arrays[index] = None

    def _overwritten(self, index: int, what: str) -> RuleError:
        what = what or f"argument {self.call.plan.label(index)!r}"
        return RuleError(
            f"host code of {self.call.name} overwrote {what}. Do not let it work in place "
            "(overwrite_a=True, out=), or have it copy first."
        )


def _references(arrays: list[Array], index: int) -> int:
    return sys.getrefcount(arrays[index])


_ALONE = _references([np.empty(1)], 0)
