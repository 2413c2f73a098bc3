"""What array code can learn of where, and whether, its values are computed."""

import math
from collections.abc import Callable
from typing import TypeVar

from array_api_compat import device, is_lazy_array

import interop
from interop import Array

T = TypeVar("T")

# On fewer elements, a compiled branch costs more than the work that it skips.
_WORTH_A_BRANCH = 4096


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


def is_eager_on_a_cpu(x: Array) -> bool:
    """Whether each operation is a pass of its own, and to look at a result waits for no device."""
    return not interop.engine_of(x).fuses and str(device(x)) == "cpu"


def is_known_finite(x: Array) -> bool:
    """Whether one cheap pass shows that no entry is infinite or NaN."""
    return is_eager_on_a_cpu(x) and bool(truth(abs(interop.namespace(x).sum(x)) < math.inf))


def is_compiled_for_a_cpu(x: Array) -> bool:
    """Whether `x` is a large array in code that is being compiled, loops and all, for a CPU."""
    if not compiles_loops_for_a_cpu(x) or not isinstance(size := math.prod(x.shape), int):
        return False
    # Only in such code do constants have no value. Elsewhere, each call would compile its loop.
    return size >= _WORTH_A_BRANCH and truth(interop.namespace(x).ones(()) > 0) is None


def can_branch(x: Array) -> bool:
    """Whether it pays to try a plain formula on `x` first, and to have it `mended` if need be."""
    return is_eager_on_a_cpu(x) or is_compiled_for_a_cpu(x)


def mended(plain: T, safe: Array, careful: Callable[..., T], *arrays: Array) -> T:
    """`plain` if all are `safe`, and otherwise `careful(*arrays)`. It is for constants.

    Where values are unknown, the branch is a loop that runs once or not at all.
    """
    xp = interop.namespace(safe)
    safe = xp.all(safe)
    if (known := truth(safe)) is not None:
        return plain if known else careful(*arrays)

    def redo(state: tuple[Array, T]) -> tuple[Array, T]:
        # A compiler would move work that does not depend on the state out of the loop.
        return state[0] | True, careful(*(xp.where(state[0], xp.zeros_like(x), x) for x in arrays))

    return interop.while_loop(lambda state: ~state[0], redo, (safe, plain))[1]
