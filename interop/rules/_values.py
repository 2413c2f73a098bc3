"""What array code can learn of where, and whether, its values are computed."""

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


def compiles_loops_for_a_cpu(x: Array) -> bool:
    """Whether a `while_loop` on `x` would be machine code that keeps its state in the cache."""
    if not is_lazy_array(x):
        return False
    devices = interop.namespace(x).__array_namespace_info__().devices()
    return all("cpu" in str(each).lower() for each in devices if each is not None)
