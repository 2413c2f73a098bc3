"""Which arguments of a call the entries of `signature=` stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from interop._base.backend import is_numeric
from interop._base.discovery import owner_name
from interop._base.errors import RuleError
from interop._format.cores import Core
from interop._format.primitive import Primitive
from interop._values.tangents import describe
from interop._values.trees import flatten

_AXES = frozenset({"axis", "axes", "keepdims"})
"""With these a gufunc has other core axes than the last."""


def fill_slots(
    primitive: Primitive[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[int, Core] | None]:
    """`args`, with an array wherever the signature needs one, and the cores by position.

    The entries go to the arrays. If there are more entries, they go to integers and to lists of
    numbers too, and never to an object, a tree or a static argument.
    """
    contract = primitive.contract
    assert contract is not None
    if contract.cores is None or (primitive.is_gufunc and not _AXES.isdisjoint(kwargs)):
        return args, None
    inputs, name = contract.cores.inputs, primitive.signature.name
    free = [at for at in range(len(args)) if at not in primitive.static]
    arrays = [at for at in free if _is_array(args[at])]
    numbers = [at for at in free if at not in arrays and _are_numbers(args[at])]
    if not len(arrays) <= len(inputs) <= len(arrays) + len(numbers):
        given = ", ".join(f"{describe(args[at])} as '{name(at)}'" for at in free)
        raise RuleError(
            f"the signature {contract.cores.text} of {primitive.__name__} is for {len(inputs)} "
            f"array arguments, and it was given {given or 'none'}. Pass each as one array, and "
            "name in static= any float that the signature leaves out."
        )
    cores = dict(zip(sorted(arrays + numbers[: len(inputs) - len(arrays)]), inputs))
    filled = list(args)
    for at in cores.keys() - arrays:
        array = np.asarray(args[at])
        is_weak = array.dtype.kind == "i" and not isinstance(args[at], np.generic)
        if is_weak and contract.dtype is not None:  # Python's integers have no dtype of their own.
            filled[at] = array.astype(float) if array.ndim else float(array)
        elif array.ndim or cores[at] or primitive.batched:
            filled[at] = array
    return tuple(filled), cores


def _is_array(value: Any) -> bool:
    return is_numeric(value) or isinstance(value, np.ndarray) or bool(owner_name(type(value)))


def _are_numbers(value: Any) -> bool:
    if not isinstance(value, list | tuple | int | np.generic):
        return False
    return all(isinstance(leaf, int | float | complex | np.generic) for leaf in flatten(value)[0])
