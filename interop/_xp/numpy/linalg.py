"""The standard's linear algebra extension, with LU and triangular solves."""

# ruff: noqa: F401, F403  (what is imported here is part of the extension)
# mypy: disable-error-code="no-redef"

from array_api_compat.numpy import linalg as _compat
from array_api_compat.numpy.linalg import *

from interop._xp import formulas as _formulas
from interop._xp.lapack import lu_factor, lu_solve, solve_triangular

vector_norm = _formulas.norm_in_double(_compat.vector_norm)
matrix_norm = _formulas.norm_in_double(_compat.matrix_norm)
