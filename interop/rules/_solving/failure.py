"""An iteration that fails gives an error or NaN, and never a number."""

import math
import numbers

import interop
from interop import Array

from .._callbacks import nan_for


class ConvergenceError(interop.RuleError, RuntimeError):
    """A solver did not reach its tolerance, in the value or in a derivative."""


def require(
    converged: Array, x: Array, message: str, error: type[Exception] = ConvergenceError
) -> Array:
    """`x` if `converged`. Otherwise an error, or NaN in compiled or mapped code."""
    known = interop.concrete(converged)
    if known is False:
        raise error(message)
    xp = interop.namespace(x)
    return x if known else xp.where(converged, x, nan_for(x))


def repeats(first: Array, again: Array, noise: Array | float) -> Array:
    """Whether a function that was called again gave what it first did, to within `noise`."""
    xp = interop.namespace(first, again)
    both_nan = xp.isnan(first) & xp.isnan(again)
    return xp.all((first == again) | both_nan | (xp.abs(first - again) <= noise))


def require_repeated(repeated: Array, x: Array, function: str) -> Array:
    """`x` if `repeated`, as `require` has it. `function` is such as "odeint: argument 'f'"."""
    message = (
        f"{function} gave another result when it was called again, so it is random, or reads "
        "state that changed. Draw random numbers outside it, and pass settings as arguments."
    )
    return require(repeated, x, message, interop.RuleError)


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
