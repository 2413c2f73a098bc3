"""Telling the ufuncs of NumPy, SciPy and Numba, which declare their own arguments and shapes."""

from __future__ import annotations

import gc
from typing import Any

import numpy as np


def is_ufunc(fn: Any) -> bool:
    """Numba's are objects of its own, which can compile further loops."""
    return isinstance(fn, np.ufunc) or type(fn).__module__.startswith("numba.np.ufunc.")


def is_parallel(fn: Any) -> bool:
    """Whether Numba built this ufunc for its own threads, of which some kinds end the process if
    two callers use them at once. Only then does it hand out NumPy's type."""
    owners = gc.get_referents(fn) if isinstance(fn, np.ufunc) else []
    return any(type(owner).__module__ == "numba" for owner in owners)


def without_scipy_dispatch(fn: Any) -> Any:
    """The ufunc that SciPy hides in a wrapper when `SCIPY_ARRAY_API` is set, or else `fn`."""
    # A user's own wrapper may copy SciPy's `__module__`, but it has other globals.
    home = getattr(fn, "__globals__", {}).get("__name__", "")
    inner = getattr(fn, "__wrapped__", None)
    return inner if home.startswith("scipy.special.") and isinstance(inner, np.ufunc) else fn
