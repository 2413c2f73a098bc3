"""The few operations that the core needs of an array library, and projection built on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from interop._spec import Array, Spec, broadcast_shape

Like: TypeAlias = tuple[Any, Any, Any]
"""An array's shape, dtype and placement (its device or sharding), in its own library's terms."""

PROBE = 0.75
"""Where a linear map is differentiated to transpose it. Any point is right for a linear map; at
zero, code that stops early or masks zeros would look like the zero map."""


def is_numeric(value: Any) -> bool:
    """Whether a value that belongs to no engine is an array, as opposed to a static value."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufcV"
    return isinstance(value, float | complex | np.inexact)


def private_copy(array: Array) -> Array:
    """A NumPy value that every engine can take, and that no later edit of `array` reaches."""
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


class Arrays:
    """An array library. This class is NumPy, on which host code runs; engines extend it."""

    array_types: set[type] = {np.ndarray, np.float64, np.complex128}  # noqa: RUF012
    """Types known to be this library's arrays."""

    xp: Any = np
    """The Array API namespace."""

    like: Callable[[Array], Like] = operator.attrgetter("shape", "dtype", "device")

    def kind(self, dtype: Any) -> str:
        """NumPy's letter for the kind of `dtype`: "f", "c", or another for data."""
        return dtype.kind  # type: ignore[no-any-return]

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]:
        """The dtype that host code would see."""
        return dtype  # type: ignore[no-any-return]

    def asarray(self, value: Any, beside: Sequence[Like]) -> Array:
        """A NumPy array or a Python number as an array, to be used with the arrays `beside`.

        A Python float or complex takes their precision.
        """
        if type(value) in (float, complex):
            inexact = [dtype for _, dtype, _ in beside if dtype.kind in "fc"]
            precision = np.finfo(np.result_type(*inexact)).dtype if inexact else np.float64
            return np.asarray(value, np.result_type(precision, value))
        return np.asarray(value)

    def full(self, like: Like, value: float) -> Array:
        return np.full(like[0], value, like[1])

    def copy(self, x: Array) -> Array:
        """`x` as a constant that no later edit of it reaches."""
        return np.array(x)

    def concrete_bool(self, flag: Array) -> bool | None:
        """Whether a 0-d boolean array is true, in every row of a batch. None if it has no value
        yet, or none without waiting for a device."""
        return bool(flag)

    def is_inexact(self, x: Array) -> bool:
        return self.kind(x.dtype) in "fc"

    def spec(self, x: Array) -> Spec:
        return Spec(x.shape, self.numpy_dtype(x.dtype))

    def conj(self, x: Array) -> Array:
        return self.xp.conj(x) if self.kind(x.dtype) == "c" else x

    def conjugates(self, cotangents: Sequence[Array | None]) -> list[Array]:
        """Between the adjoint's cotangents and the transpose's, which JAX and autograd use."""
        return [ct if ct is None else self.conj(ct) for ct in cotangents]

    def cast(self, x: Array, dtype: Any) -> Array:
        """`x` in `dtype`, without its imaginary part if that is real."""
        if x.dtype == dtype:
            return x
        if self.kind(x.dtype) == "c" and self.kind(dtype) != "c":
            x = self.xp.real(x)
        return x if x.dtype == dtype else self.xp.astype(x, dtype)

    def project_cotangent(self, cotangent: Array, like: Like) -> Array | None:
        """`cotangent` summed over the axes along which its value was broadcast, and cast.

        None if no broadcast of the value has its shape.
        """
        shape, given = tuple(like[0]), tuple(cotangent.shape)
        if given != shape:
            if broadcast_shape([shape, given]) != given:
                return None
            extra = len(given) - len(shape)
            axes = [i for i in range(len(given)) if i < extra or shape[i - extra] != given[i]]
            cotangent = self.xp.reshape(self.xp.sum(cotangent, axis=tuple(axes)), shape)
        return self.cast(cotangent, like[1])

    def project_tangent(self, tangent: Array, like: Like) -> Array | None:
        """`tangent` broadcast to the shape of its value, and cast. None if that cannot be done."""
        shape, given = tuple(like[0]), tuple(tangent.shape)
        tangent = self.cast(tangent, like[1])
        if given == shape:
            return tangent
        if broadcast_shape([shape, given]) != shape:
            return None
        return self.xp.broadcast_to(tangent, shape)


NUMPY = Arrays()
