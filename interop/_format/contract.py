"""What a kernel's author declares once, so that interop broadcasts, casts and catches for it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from interop._base.errors import RuleError
from interop._format.cores import CoreShapes


class Contract:
    """The options `signature=`, `dtype=` and `nan_on=` of a primitive that has any of them."""

    def __init__(self, function: str, signature: str | None, dtype: Any, nan_on: Any) -> None:
        self.function = function
        self.cores = None if signature is None else CoreShapes(signature, function)
        self.dtype = None if dtype is None else _precision(function, dtype)
        self.nan_on = _exceptions(function, nan_on)

    def check(self, host: bool, elementwise: bool, has_out: bool) -> None:
        """Refuse what the primitive's other options make meaningless."""
        if not host and (self.cores or self.nan_on):
            raise RuleError(
                f"{self.function} is array code, and {'signature' if self.cores else 'nan_on'}= is "
                "for code that takes NumPy arrays: pass host=True, or remove it"
            )
        if self.cores and elementwise:
            raise RuleError(f"{self.function} has both signature= and elementwise=: give only one")
        if self.nan_on and not (self.cores or elementwise or has_out):
            raise RuleError(
                f"nan_on= of {self.function} needs the shapes of the outputs that are to be NaN: "
                "give signature=, out= or elementwise=True"
            )

    def options(self) -> dict[str, Any]:
        """Plain data, from which it can be made again."""
        signature = self.cores and self.cores.text
        return {"signature": signature, "dtype": self.dtype, "nan_on": self.nan_on}

    def working_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """What host code gets for an array of `dtype`. Complex stays complex."""
        if self.dtype is None or dtype.kind not in "fc":
            return dtype
        return np.promote_types(self.dtype, np.complex64) if dtype.kind == "c" else self.dtype

    def gives_nan_for(self, error: Exception) -> bool:
        """A misused rule is no failed step, even for `nan_on=Exception`."""
        kinds = self.nan_on
        if isinstance(error, RuleError):
            kinds = tuple(kind for kind in kinds if kind not in Exception.__mro__)
        return isinstance(error, kinds)

    def __repr__(self) -> str:
        words = []
        if self.cores is not None:
            words.append(f"has the core shapes {self.cores.text}")
        if self.dtype is not None:
            words.append(f"computes in {self.dtype}")
        if self.nan_on:
            words.append(f"gives NaN on {' or '.join(kind.__name__ for kind in self.nan_on)}")
        return ", ".join(words)


def _precision(function: str, given: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] | None = np.dtype(given)
    except TypeError:
        dtype = None
    if dtype is None or dtype.kind not in "fc":
        raise RuleError(
            f"dtype= of {function} is {given!r}: give a float or complex dtype of NumPy, such as "
            "numpy.float64"
        )
    return dtype


def _exceptions(function: str, given: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise RuleError(
            f"nan_on= of {function} is {given!r}: give a class of exceptions, or a tuple of them"
        )
    return kinds
