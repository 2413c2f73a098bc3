"""What is known of an array without its values."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from interop._base.errors import RuleError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array: TypeAlias = Any
"""An array of NumPy or of any engine."""


class Spec:
    """The shape and NumPy dtype of an array, as `out=` and `when=` see it.

    Under a compiler with dynamic shapes, the sizes may be the engine's symbolic integers.
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Iterable[int] | int, dtype: DTypeLike) -> None:
        self.shape: tuple[int, ...] = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        self.dtype: np.dtype[Any] = np.dtype(dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _has_no_value(self, other: object = None) -> NoReturn:
        raise RuleError(
            f"out= and when= get {self!r} for an array or a Python float, and not its value. Use "
            "its shape and dtype, or name the argument in static= of interop.primitive."
        )

    __lt__ = __le__ = __gt__ = __ge__ = __float__ = __getitem__ = _has_no_value

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | complex):
            self._has_no_value()
        return isinstance(other, Spec) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype})"


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...] | None:
    """The shape that `shapes` broadcast to, or None. NumPy's would fix symbolic sizes."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                return None
    return tuple(result)
