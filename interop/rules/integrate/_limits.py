"""Python's floats take the precision of the arrays beside them, which may close an interval."""

import math
from typing import Any

import numpy as np

import interop
from interop.tree import flatten

from .._callbacks import is_inexact
from .._solving import lacks_float64


def as_python(limit: Any, beside: Any) -> Any:
    """One of NumPy's numbers as Python's, if the engine would narrow it before it can be tested."""
    is_narrowed = isinstance(limit, (np.ndarray, np.integer)) and lacks_float64(beside)
    return limit.item() if is_narrowed and not limit.ndim and limit.itemsize == 8 else limit


def kept_apart(a: Any, b: Any, beside: Any) -> tuple[Any, Any]:
    """The limits, in float64 if they are numbers that the arrays in `beside` would round badly."""
    are_numbers = isinstance(a, int | float) and isinstance(b, int | float)
    if not (are_numbers and isinstance(b - a, float) and 0 < abs(b - a) < math.inf):
        return a, b
    try:
        xp = interop.namespace(beside)
    except interop.UnsupportedError:  # A symbolic graph, which will run on NumPy's arrays.
        is_blurred = _are_blurred(a, b, np.finfo(np.float32))
        return (np.float64(a), np.float64(b)) if is_blurred else (a, b)
    widest = xp.result_type(xp.float64)  # JAX may have no float64.
    infos = [_finfo(xp, leaf.dtype) for leaf in flatten(beside)[0] if is_inexact(leaf)]
    if not any(_are_blurred(a, b, info) for info in [xp.finfo(widest), *infos]):
        return a, b
    if _are_blurred(a, b, xp.finfo(widest)):
        raise interop.RuleError(
            f"quad: {widest} would round the limits {a!r} and {b!r} by much of their distance. "
            "Measure t from a nearer origin, or turn on float64."
        )
    return np.float64(a), np.float64(b)


def _finfo(xp: Any, dtype: Any) -> Any:
    """NumPy's arrays may lie beside the engine's."""
    return (np if isinstance(dtype, np.dtype) and dtype.kind in "fc" else xp).finfo(dtype)


def _are_blurred(a: float, b: float, info: Any) -> bool:
    """Whether rounding moves the limits by more than the tolerance, as a part of their distance."""
    eps, size = float(info.eps), max(abs(a), abs(b))
    if not float(info.smallest_normal) <= size <= float(info.max):
        return bool(info.bits < 64)
    allowed = eps**0.5 * abs(b - a)
    if eps * size <= allowed:
        return False
    shifts = [abs(math.remainder(x, math.ldexp(eps, math.frexp(x)[1] - 1))) for x in (a, b)]
    return bool(sum(shifts) > allowed)
