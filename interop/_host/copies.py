"""Keeping host code's memory apart from the engine's, since either may reuse its own."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import numpy as np

from interop._base.backend import NUMPY, Like
from interop._base.fingerprint import SMALL
from interop._base.spec import Array


def owned(ys: list[Array]) -> list[Array]:
    """`ys`, changed to hold arrays that host code does not also keep, in a closure or as a buffer.

    The caller must hold them through `ys` alone, or they are copied when they need not be.
    """
    for i in range(len(ys)):
        if ys[i] is not None and (ys[i].nbytes <= SMALL or not _is_unshared(ys, i)):
            ys[i] = np.asarray(ys[i]).copy()
    return ys


def dense(tangents: list[Array], likes: Sequence[Like], wanted: Sequence[bool]) -> list[Array]:
    """`owned(tangents)`, with zeros for each that is wanted and absent."""
    for index, want in enumerate(wanted):
        if want and tangents[index] is None:
            tangents[index] = NUMPY.full(likes[index], 0)
    return owned(tangents)


def _references(ys: list[Array], index: int) -> tuple[int, int]:
    return sys.getrefcount(ys[index]), sys.getrefcount(ys[index].base)


_ALONE = _references([np.empty(1)[:]], 0)


def _is_unshared(ys: list[Array], index: int) -> bool:
    flags = ys[index].flags.c_contiguous, ys[index].flags.writeable, ys[index].flags.owndata
    if type(ys[index]) is not np.ndarray or not (flags[0] and flags[1]):
        return False
    if flags[2]:
        return _references(ys, index)[0] == _ALONE[0]
    whole = type(ys[index].base) is np.ndarray and ys[index].base.flags.owndata
    return whole and ys[index].base.nbytes == ys[index].nbytes and _references(ys, index) == _ALONE
