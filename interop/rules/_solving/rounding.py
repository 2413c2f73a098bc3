"""Looking at a caller's own numbers, before an engine rounds them on the way into a primitive."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

import interop
from interop import Array

P = ParamSpec("P")


class _LookingFirst(interop.Primitive[P, Any]):
    look: Callable[..., Sequence[Any]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self.signature.bind(args, kwargs)
        return super().__call__(*self.look(*args), **kwargs)


def primitive_after(
    look: Callable[..., Sequence[Any]], **options: Any
) -> Callable[[Callable[P, Any]], interop.Primitive[P, Any]]:
    """`interop.primitive`, with `look` to test or replace the positional arguments first."""

    def declare(fn: Callable[P, Any]) -> interop.Primitive[P, Any]:
        primitive = _LookingFirst(fn, site=sys._getframe(1), **options)
        primitive.look = look
        return primitive

    return declare


def lacks_float64(beside: Any) -> bool:
    """Whether the engine of some arrays rounds NumPy's float64, as JAX does without x64."""
    try:
        xp = interop.namespace(beside)
    except interop.UnsupportedError:  # A symbolic graph, which will run on NumPy's arrays.
        return False
    return bool(xp.result_type(xp.float64) != xp.float64)


def refuse_blurred(function: str, name: str, places: Any, beside: Any) -> None:
    """For times or knots in a NumPy array, such as dates."""
    if isinstance(places, np.ndarray) and lacks_float64(beside) and _are_blurred(places):
        raise interop.RuleError(
            f"{function}: argument '{name}' is too far from zero for float32, which would blur it. "
            "Measure from a nearer origin, or turn on float64."
        )


def _are_blurred(places: Array) -> bool:
    """Whether float32 moves them by much of their span, or, for want of a nearer origin, of their
    shorter gaps. One close pair does not count."""
    if places.dtype != np.float64 or places.ndim != 1:
        return False
    with np.errstate(all="ignore"):
        gaps = np.abs(np.diff(places))
        if not np.any(gaps > 0):
            return False
        eps, span = np.finfo(np.float32).eps, np.ptp(places)
        shorter = np.quantile(gaps[gaps > 0], 1 / 4)
        shift = np.max(np.abs(places.astype(np.float32) - places))
        return bool(shift > np.clip(shorter / 16, 16 * eps * span, eps**0.5 * span))
