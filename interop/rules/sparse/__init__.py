"""Sparse products, solves and eigenpairs on `CSR`, which is never made dense.

They are SciPy's, on the host. The gradient of a matrix is that of its stored entries.
"""

from ._csr import CSR
from ._eigsh import eigsh
from ._matmul import matmul
from ._spsolve import spsolve

__all__ = ["CSR", "eigsh", "matmul", "spsolve"]

CSR.__module__ = __name__  # What a pickle names.
