"""The tangent of a sparse matrix must be a sparse matrix too.

So a tree that holds both floats and integer arrays lends its tangent all but the floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from interop._base.backend import Backend
from interop._base.spec import Array
from interop._values.layout import Layout
from interop._values.trees import flatten, unflatten

_FLOATS = object()
"""Stands for an inexact array."""


def without_floats(backend: Backend, layout: Layout, arrays: Sequence[Array]) -> Any:
    return layout.build([_FLOATS if backend.is_inexact(x) else x for x in arrays])


def with_indices(tangent: Any, primal: Any) -> Any:
    """`tangent` with the other leaves of a `primal` that is `without_floats`, if it has both."""
    leaves, structure = flatten(primal)
    floats = [leaf is _FLOATS for leaf in leaves]
    if not (any(floats) and any(hasattr(leaf, "dtype") for leaf in leaves)):
        return tangent
    given = zip(flatten(tangent)[0], leaves, floats)
    return unflatten(structure, [own if is_float else leaf for own, leaf, is_float in given])
