"""Between the trees that rules see and the flat lists of arrays that engines see."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interop._base.discovery import owner_name
from interop._base.spec import Array
from interop._values.tangents import (
    ZeroTangent,
    absent_from,
    as_meant,
    describe,
    is_missing,
    unthunk,
)
from interop._values.trees import (
    Structure,
    child_labels,
    children_like,
    flatten,
    leaf_count,
    leaf_paths,
    row_structure,
    split,
    unflatten,
)


class TreeMismatchError(Exception):
    """A tree does not have the structure asked of it. Callers restate this as a `RuleError`."""

    def __init__(self, leaf: int, path: str, found: Any, expected: str) -> None:
        self.leaf, self.path = leaf, path
        self.detail = f"{describe(found)} where {expected} belongs"


class Reading(NamedTuple):
    """How to take each level of a tree, and what stands for a child that it lacks."""

    level: Callable[[Any], Any]
    absent: Callable[[Any], Any] = lambda tree: ZeroTangent


VALUE, COTANGENT, TANGENT = Reading(unthunk), Reading(as_meant), Reading(as_meant, absent_from)


class Layout:
    """A tree with its arrays taken out: its structure, static leaves, and the arrays' places."""

    __slots__ = ("is_row", "leaves", "places", "structure")

    def __init__(self, structure: Structure, leaves: list[Any], places: Sequence[int]) -> None:
        self.structure, self.leaves, self.places = structure, list(leaves), places
        self.is_row = structure == row_structure(len(leaves))
        """Whether it is a tuple of leaves, as most calls' arguments are."""
        for place in places:
            self.leaves[place] = None

    def build(self, arrays: Sequence[Array]) -> Any:
        """The tree, with `arrays` in their places."""
        if self is SINGLE:
            return arrays[0]
        return self._filled(list(self.leaves), arrays)

    def build_tangent(self, tangents: Sequence[Any], lazy: bool) -> Any:
        """A tangent of the tree. The tangent of a static number is zero; of the rest, None."""
        if self is SINGLE:
            return tangents[0]
        if lazy:
            return self._filled([ZeroTangent] * len(self.leaves), tangents)
        return self._filled([0 if isinstance(v, int) else None for v in self.leaves], tangents)

    def _filled(self, leaves: list[Any], arrays: Sequence[Array]) -> Any:
        for place, array in zip(self.places, arrays):
            leaves[place] = array
        return tuple(leaves) if self.is_row else unflatten(self.structure, leaves)

    def has_text_of(self, tree: Any) -> bool:
        """Whether the leaves of `tree` that are text are its own, in any order."""
        return _texts(flatten(tree)[0]) == self.texts()

    def texts(self) -> list[str]:
        return _texts(self.leaves)

    def arrays_of(self, tree: Any) -> list[Any]:
        """What another value of this tree holds in each array's place."""
        return self.gather(tree, [True] * len(self.places), VALUE)

    def gather(self, tree: Any, wanted: Sequence[bool], reading: Reading) -> list[Any]:
        """What `tree` holds in each wanted array's place, with thunks forced on the way there.

        `ZeroTangent` or a missing derivative may stand for a whole subtree.
        """
        wanted_leaves = [False] * len(self.leaves)
        for place, want in zip(self.places, wanted):
            wanted_leaves[place] = want
        found = [None] * len(self.leaves)
        _gather(self.structure, tree, wanted_leaves, found, 0, reading)
        return [found[place] for place in self.places]

    def paths(self) -> list[str]:
        paths = leaf_paths(self.structure)
        return [paths[place] for place in self.places]

    def branches(self) -> list[int]:
        """For each array, the index of the root's child that holds it."""
        assert self.structure is not None
        children = enumerate(self.structure[1])
        owners = [index for index, child in children for _ in range(leaf_count(child))]
        return [owners[place] for place in self.places]


SINGLE = Layout(None, [None], [0])
"""The layout of one array."""


@functools.cache
def row_of_arrays(count: int) -> Layout:
    return Layout(row_structure(count), [None] * count, range(count))


def _gather(
    structure: Structure,
    tree: Any,
    wanted: list[bool],
    found: list[Any],
    start: int,
    reading: Reading,
) -> None:
    stop = start + leaf_count(structure)
    if True not in wanted[start:stop]:
        return
    tree = reading.level(tree)
    if tree is ZeroTangent or is_missing(tree):
        found[start:stop] = [tree] * (stop - start)
    elif structure is None:
        parts = split(tree)
        if parts is not None and parts[1]:
            raise TreeMismatchError(start, "", tree, "an array")
        found[start] = tree if parts is None else ZeroTangent
    else:
        node, children, _ = structure
        given = children_like(node, len(children), tree, reading.absent(tree))
        if given is None:
            entries = ", ".join(child_labels(node, len(children)))
            raise TreeMismatchError(
                start, "", tree, f"a {node[1].__name__} with the entries {entries}"
            )
        for index, (child, value) in enumerate(zip(children, given)):
            if child is None and wanted[start] and owner_name(type(value)):
                found[start] = value
            else:
                try:
                    _gather(child, value, wanted, found, start, reading)
                except TreeMismatchError as error:
                    error.path = child_labels(node, len(children))[index] + error.path
                    raise
            start += child[2] if child else 1


def _texts(leaves: Sequence[Any]) -> list[str]:
    return sorted(leaf for leaf in leaves if isinstance(leaf, str))
