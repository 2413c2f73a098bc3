"""Dense linear algebra whose derivatives survive repeated values and extreme scales.

Names, arguments and values follow NumPy and SciPy, and every function takes stacks of matrices.

Most rules here have one shape. They factorize a constant copy of the matrix, and hand both the
matrix and the factors to a private primitive, which computes from the factors and has its rules in
the matrix. Those call such primitives in turn, so every order comes from the one factorization.
"""

from ._arguments import LinAlgError
from ._banded import solve_banded
from ._cholesky import cholesky
from ._determinant import SlogdetResult, det, slogdet
from ._eig import EigResult, eig
from ._eigh import EighResult, eigh
from ._expm import expm
from ._funm import funm_hermitian
from ._least_squares import lstsq, pinv
from ._low_rank import low_rank
from ._polar import polar
from ._powers import fractional_matrix_power, logm, sqrtm
from ._qr import QRResult, qr
from ._riccati import solve_continuous_are, solve_discrete_are
from ._solve import solve
from ._svd import SVDResult, svd
from ._sylvester import solve_continuous_lyapunov, solve_discrete_lyapunov, solve_sylvester

__all__ = [
    "EigResult",
    "EighResult",
    "LinAlgError",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "det",
    "eig",
    "eigh",
    "expm",
    "fractional_matrix_power",
    "funm_hermitian",
    "logm",
    "low_rank",
    "lstsq",
    "pinv",
    "polar",
    "qr",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_continuous_are",
    "solve_continuous_lyapunov",
    "solve_discrete_are",
    "solve_discrete_lyapunov",
    "solve_sylvester",
    "sqrtm",
    "svd",
]

for _class in EigResult, EighResult, LinAlgError, QRResult, SVDResult, SlogdetResult:
    _class.__module__ = __name__  # What a pickle names.
