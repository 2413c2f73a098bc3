"""Asking for a value that compiled or mapped code does not have."""

from array_api_compat import is_lazy_array

import interop
from interop import Array


def truth(flag: Array) -> bool | None:
    """`bool(flag)`, or None for an array that is being traced or mapped."""
    # Merely to ask would spoil the graph of an eager engine that is compiling.
    if is_lazy_array(flag) or not interop.engine_of(flag).fuses:
        try:
            return bool(flag)
        except (TypeError, RuntimeError):
            pass
    return None
