"""An iteration that fails gives an error or NaN, and never a number."""

import math
import numbers

import interop
from interop import Array

from .._values import truth


class ConvergenceError(interop.RuleError, RuntimeError):
    """A solver did not reach its tolerance, in the value or in a derivative."""


def require(converged: Array, x: Array, message: str) -> Array:
    """`x` if `converged`. Otherwise an error, or NaN in compiled or mapped code."""
    known = truth(converged)
    if known is False:
        raise ConvergenceError(message)
    xp = interop.namespace(x)
    return x if known else xp.where(converged, x, xp.nan)


def nan_unless_finite(solution: Array, tangent: Array) -> Array:
    """The derivative of a failed solution is NaN, even if its formula does not use the solution."""
    xp = interop.namespace(solution)
    solution = interop.stop_gradient(solution)
    return tangent * (1 + xp.sum(solution * 0))


def check_options(function: str, **options: float | None) -> None:
    """Refuse a tolerance or a count that no solver could meet."""
    for name, value in options.items():
        if name == "rtol":
            wanted = "a number between 0 and 1"
            valid = isinstance(value, numbers.Real) and 0 < value < 1
        elif name == "atol":
            wanted = "a number, at least 0"
            valid = isinstance(value, numbers.Real) and 0 <= value < math.inf
        else:
            wanted = "a positive integer"
            valid = isinstance(value, numbers.Integral) and value > 0
        if not valid and (value is not None or name == "max_steps"):
            raise interop.RuleError(f"{function}: {name}={value!r}. Pass {wanted}.")
