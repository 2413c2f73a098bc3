"""Sparse products, solves, eigenpairs and exponentials on `CSR`, which is never made dense.

They run on the host. The gradient of a matrix is that of its stored entries.
"""

from ._csr import CSR
from ._eigsh import eigsh
from ._expm_multiply import expm_multiply
from ._matmul import matmul
from ._spsolve import spsolve

__all__ = ["CSR", "eigsh", "expm_multiply", "matmul", "spsolve"]

CSR.__module__ = __name__  # What a pickle names.
