"""The standard's linear algebra extension, with LU and triangular solves."""

# ruff: noqa: F401, F403  (what is imported here is part of the extension)

from array_api_compat.numpy.linalg import *

from interop._lapack import lu_factor, lu_solve, solve_triangular
