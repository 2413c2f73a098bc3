"""XLA's threads flush subnormal numbers to zero, which host code neither expects nor can see."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_Environment = ctypes.c_uint64 * 64  # Larger than any platform's fenv_t.
# PyDLL, since these calls are too short to be worth releasing the GIL for.
_libc = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)
usual_environment = _Environment()
_libc.fegetenv(usual_environment)
_SMALLEST_NORMAL = sys.float_info.min


def keeping_subnormals(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)`, with the floating-point settings that Python had when it imported this."""
    if _SMALLEST_NORMAL / 2 > 0:
        return fn(*args)
    flushing = _Environment()
    _libc.fegetenv(flushing)
    _libc.fesetenv(usual_environment)
    try:
        return fn(*args)
    finally:
        _libc.fesetenv(flushing)
