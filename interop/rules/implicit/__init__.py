"""Solutions of equations, differentiated by the implicit function theorem and not by their solver.

So memory does not grow with the number of iterations. A solver that fails raises
`ConvergenceError`; compiled or mapped, its result and the derivatives of that result are NaN.
"""

from .._solving import ConvergenceError
from ._bracketed import bracketed_root
from ._linear import linear_solve
from ._nonlinear import fixed_point, root

__all__ = ["ConvergenceError", "bracketed_root", "fixed_point", "linear_solve", "root"]

ConvergenceError.__module__ = __name__  # What a pickle names.
