"""What the iterative solvers share: states as real vectors, and failing loudly."""

from .arrays import eager_count, largest, norm, repeat_if, repeat_while, row, scattered, with_row
from .failure import (
    ConvergenceError,
    check_options,
    nan_unless_finite,
    repeats,
    require,
    require_repeated,
)
from .packing import Bound, Field, Packing, bound_between, flat_problem, require_whole
from .rounding import lacks_float64, primitive_after, refuse_blurred

__all__ = [
    "Bound",
    "ConvergenceError",
    "Field",
    "Packing",
    "bound_between",
    "check_options",
    "eager_count",
    "flat_problem",
    "lacks_float64",
    "largest",
    "nan_unless_finite",
    "norm",
    "primitive_after",
    "refuse_blurred",
    "repeat_if",
    "repeat_while",
    "repeats",
    "require",
    "require_repeated",
    "require_whole",
    "row",
    "scattered",
    "with_row",
]
