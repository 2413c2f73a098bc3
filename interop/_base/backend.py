"""The few operations that the core needs of an array library, and projection built on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from interop._base.overlay import Overlay
from interop._base.spec import Array, Spec, broadcast_shape

Like: TypeAlias = tuple[Any, Any, Any]
"""An array's shape, dtype and placement (its device or sharding), in its own library's terms."""

Node: TypeAlias = tuple[str, Any, Any]
"""One container of a tree, without its contents: its family, its type, and any keys."""

PROBE = 0.75
"""Where a linear map is differentiated to transpose it. Any point is right for a linear map; at
zero, code that stops early or masks zeros would look like the zero map."""


def is_numeric(value: Any) -> bool:
    """Whether a value that belongs to no engine is an array, as opposed to a static value."""
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufcV"
    return isinstance(value, float | complex | np.inexact)


def failed_value(dtype: np.dtype[Any]) -> Any:
    """What stands for a result that there is not. A plain NaN would leave 0 for `.imag`."""
    return {"f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind, 0)


def private_copy(array: Array) -> Array:
    """A NumPy value that every engine can take, and that no later edit of `array` reaches."""
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


class Backend:
    """An array library. The defaults are those of NumPy, on which host code runs."""

    name = "numpy"
    """The library's top-level module, which for an engine is also the name of its entry point."""

    library = "numpy"
    """The engine whose arrays it computes with: itself, unless it works for a delegating engine."""

    array_types: set[type] = {np.ndarray, np.float64, np.complex128}  # noqa: RUF012
    """Types known to be this library's arrays."""

    xp: Any
    """The Array API namespace."""

    like: Callable[[Array], Like] = operator.attrgetter("shape", "dtype", "device")

    inert_types: tuple[type, ...] = ()
    """The library's types that hold neither arrays nor state, such as its dtypes."""

    generators: Sequence[Any] = ()
    """Its global generators of random numbers, with `get_state` and `set_state`."""

    overlays: Sequence[Overlay] = ()
    """What array code needs changed in other packages' classes, for as long as it runs."""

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

    def is_on_cpu(self, x: Array) -> bool:
        """Whether `x` is on a CPU, or will be once it is computed."""
        return True

    def read(self, x: Array) -> Any:
        """The Python value of a 0-d array, or a list of them if it is mapped over a batch. None if
        it has no value yet."""
        return np.asarray(self.stop_gradient(x)).tolist()

    def concrete_bool(self, flag: Array) -> bool | None:
        """Whether a 0-d boolean array is true, in every row of a batch. None if it has no value
        yet, or none without waiting for a device."""
        if not self.is_on_cpu(flag):
            return None
        value = self.read(flag)
        return bool(np.all(value)) if type(value) is list else value

    def is_inexact(self, x: Array) -> bool:
        return self.kind(x.dtype) in "fc"

    def spec(self, x: Array) -> Spec:
        return Spec(x.shape, self.numpy_dtype(x.dtype))

    def conj(self, x: Array) -> Array:
        return self.xp.conj(x) if self.kind(x.dtype) == "c" else x

    def conjugates(self, cotangents: Sequence[Array | None]) -> list[Array]:
        """Between the adjoint's cotangents and the transpose's, which JAX and autograd use."""
        return [
            cotangent if cotangent is None else self.conj(cotangent) for cotangent in cotangents
        ]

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

    # ---- What trees and snapshots ask of an engine ----

    def owns(self, kind: type) -> bool:
        """Whether `kind` is a type of this engine's arrays."""
        return False

    def stop_gradient(self, x: Array) -> Array:
        """`x` as a constant."""
        return x

    def may_be_tracked(self, x: Array) -> bool:
        """False only if the engine will never ask for a derivative with respect to `x`."""
        return False

    def is_constant(self, x: Array) -> bool:
        """Whether `x` has a value, and belongs to no differentiation, batch or trace."""
        return not self.may_be_tracked(x)

    def edits(self, x: Array) -> int | None:
        """A count that grows when `x` is edited in place, if that can happen."""
        return None

    def differ(self, x: Array, copy: Array) -> bool:
        """Whether the values of `x` have changed in a way that `edits` does not count."""
        return False

    def buffers(self, value: Any) -> Iterable[Array]:
        """The constants that `value` holds as its own state, if it is a layer of a network."""
        return ()

    def opens(self, kind: type) -> bool:
        """Whether `kind` is a container of this engine, which `open` can take apart."""
        return False

    def open(self, container: Any) -> tuple[Node, Sequence[Any]]:
        """One level of a container. A node whose family is the engine's name goes to `close`."""
        raise NotImplementedError

    def close(self, node: Node, children: list[Any]) -> Any:
        """The inverse of `open`."""
        raise NotImplementedError

    def clear_caches(self) -> None:
        """Drop compiled code, since a primitive that lists this engine in `compiled_by` changed."""


class _NumPy(Backend):
    xp = np


NUMPY: Backend = _NumPy()
