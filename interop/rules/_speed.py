"""Which of two formulas for one result is faster, where and how the code is running."""

import math

import interop
from interop import Array

# On fewer elements, a compiled branch costs more than the work that it skips.
_WORTH_A_BRANCH = 4096


def compiles_loops_for_a_cpu(x: Array) -> bool:
    """Whether a `while_loop` on `x` would be machine code that keeps its state in the cache."""
    engine = interop.engine_of(x)
    return engine.compiles_loops and engine.on_cpu


def is_eager_on_a_cpu(x: Array) -> bool:
    """Whether each operation is a pass of its own, and to look at a result waits for no device."""
    engine = interop.engine_of(x)
    return engine.on_cpu and not engine.fuses


def is_known_finite(x: Array) -> bool:
    """Whether one cheap pass shows that no entry is infinite or NaN."""
    if not is_eager_on_a_cpu(x):
        return False
    return interop.concrete(abs(interop.namespace(x).sum(x)) < math.inf) is True


def is_compiled_for_a_cpu(x: Array) -> bool:
    """Whether `x` is a large array in code that is being compiled, loops and all, for a CPU."""
    engine = interop.engine_of(x)
    # In eager code, each call would compile its loop.
    if not (engine.is_compiling and engine.compiles_loops and engine.on_cpu):
        return False
    size = math.prod(x.shape)  # It is symbolic in code that is exported for any shape.
    return isinstance(size, int) and size >= _WORTH_A_BRANCH


def can_branch(x: Array) -> bool:
    """Whether it pays to try a fast formula on `x` first, with a careful one as its fallback."""
    return is_eager_on_a_cpu(x) or is_compiled_for_a_cpu(x)
