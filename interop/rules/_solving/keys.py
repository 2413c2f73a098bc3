"""Random keys in a solver's state. They are no unknowns, so they travel beside the vector."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_jax_array

import interop
from interop import Array
from interop.tree import flatten, leaf_paths, unflatten

from .._callbacks import is_inexact
from .failure import require

Keys = dict[str, Array]
"""By their paths in the state."""


def _is_key(leaf: Any) -> bool:
    return is_jax_array(leaf) and not isinstance(leaf.dtype, np.dtype)


def take_keys(tree: Any) -> tuple[Any, Keys]:
    """`tree` with None in place of each key, and the keys."""
    leaves, structure = flatten(tree)
    if not any(map(_is_key, leaves)):
        return tree, {}
    keys = {path: leaf for path, leaf in zip(leaf_paths(structure), leaves) if _is_key(leaf)}
    return unflatten(structure, [None if _is_key(leaf) else leaf for leaf in leaves]), keys


def put_keys(tree: Any, keys: Keys, leading: tuple[int, ...] = ()) -> Any:
    """The inverse of `take_keys`, for a tree whose arrays have gained `leading` axes."""
    if not keys:
        return tree
    leaves, structure = flatten(tree)
    for place, path in enumerate(leaf_paths(structure)):
        if (key := keys.get(path)) is not None:
            leaves[place] = interop.namespace(key).broadcast_to(key, (*leading, *key.shape))
    return unflatten(structure, leaves)


@dataclass(frozen=True)
class WithKeys:
    """A user's `fn(state, ...)`, as a function of the state without its keys."""

    fn: Callable[..., Any]
    keys: Keys
    source: str

    def __call__(self, state: Any, *rest: Any) -> Any:
        image, returned = take_keys(self.fn(put_keys(state, self.keys), *rest))
        leaves, structure = flatten(image)
        for path, key in returned.items():
            message = (
                f"{self.source} returned a new random key at {path}, so there is no equation to "
                "solve. Return the state's key as it is, or None."
            )
            if path not in self.keys:
                raise interop.RuleError(message)
            same = interop.namespace(key).all(key == self.keys[path])
            leaves = [
                require(same, leaf, message, interop.RuleError) if is_inexact(leaf) else leaf
                for leaf in leaves
            ]
        return unflatten(structure, leaves)
