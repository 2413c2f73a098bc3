"""Eigenpairs of a sparse Hermitian matrix, by ARPACK.

It iterates with an operator B: the matrix, or with a shift the inverse of `A - sigma`.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.linalg import ArpackError, LinearOperator

from interop import Array

from ..linalg import _ties
from ..linalg._arguments import LinAlgError
from ..linalg._matrices import adjoint, hermitian_part, unit_of
from . import _csr
from ._csr import CSR
from ._spsolve import factorize

_EPSILON = float(np.finfo(float).eps)
# What SciPy's `which` prefers, as a score of the eigenvalues of B. "BE" takes from both ends.
_SCORES: dict[str, Any] = {
    "LA": np.positive,
    "SA": np.negative,
    "LM": np.abs,
    "SM": lambda w: -np.abs(w),
}
WHICH = (*_SCORES, "BE")
_SEEDED = "rng" in inspect.signature(scipy.sparse.linalg.eigsh).parameters


class Options(NamedTuple):
    sigma: float | None
    which: str = "LM"
    ncv: int | None = None
    maxiter: int | None = None
    tol: float = 0.0


class Operator:
    """B, for the Hermitian part of the matrix, scaled to entries near 1, in double precision."""

    def __init__(self, a: CSR, options: Options) -> None:
        self.options, self.size = options, a.shape[0]
        self.dtype = np.result_type(a.data.dtype, np.float64)
        matrix = _csr.to_scipy("eigsh", a, self.dtype).copy()
        if not np.isfinite(matrix.data).all():
            raise LinAlgError("eigsh: argument 'A' holds NaN or infinity. Pass finite entries.")
        self.unit = unit_of(matrix.data[None]).item()
        matrix.data /= 2 * self.unit
        self.matrix = (matrix + matrix.T.conj()).tocsr()
        precision = np.empty(0, _csr.result_dtype(a.data))
        self.norm = abs(self.matrix).sum(axis=1).max() or 1.0
        self.tie = _ties.tolerance(precision) * self.norm
        self.apply = self.matrix.__matmul__
        self.shift = None if options.sigma is None else float(options.sigma) / self.unit
        if self.shift is not None:
            singular = "eigsh: argument 'sigma' is an eigenvalue of 'A'. Move it a little."
            shifted = self.matrix - self.shift * scipy.sparse.eye_array(self.size)
            self.apply = factorize(shifted, singular).solve

    def random(self, seed: int) -> Array:
        return np.random.default_rng(seed).standard_normal(self.size).astype(self.dtype)

    def eigenpairs(self, k: int) -> tuple[Array, Array]:
        if k >= self.size - 1:  # ARPACK refuses, and the vectors alone fill a square matrix.
            theta, v = self._ritz_pairs(np.eye(self.size), k)
        elif not self.matrix.data.any():  # ARPACK cannot start.
            theta, v = self._ritz_pairs(np.eye(self.size, k), k)
        else:
            theta, v = self._ritz_pairs(self._search(k), k)
            for attempt in range(1, k if self.options.which in ("LA", "SA", "LM") else 0):
                if (missed := self._missed_copy(theta, v, attempt)) is None:
                    break
                theta, v = self._ritz_pairs(np.hstack([v, missed]), k)
        w = theta if self.shift is None else self.shift + 1 / theta
        order = np.argsort(w)
        return w[order] * self.unit, v[:, order]

    def _search(self, k: int) -> Array:
        start, (*_, which, _, _, tol) = self.random(0), self.options
        if which != "BE":
            return self._lanczos(self.apply, k, which, start, tol)[1]
        ends = ("SA", k // 2), ("LA", k - k // 2)  # SciPy has no "BE" for complex matrices.
        return np.hstack([self._lanczos(self.apply, n, end, start, tol)[1] for end, n in ends if n])

    def _lanczos(self, apply: Any, k: int, which: str, start: Array, tol: float) -> Any:
        operator: Any = LinearOperator((self.size, self.size), apply, dtype=self.dtype)
        ncv, maxiter = self.options.ncv, self.options.maxiter
        settings: Any = {"which": which, "v0": start, "ncv": ncv, "maxiter": maxiter, "tol": tol}
        if _SEEDED:
            settings["rng"] = 0
        try:
            return scipy.sparse.linalg.eigsh(operator, k, **settings)
        except ArpackError as error:
            raise LinAlgError(
                f"eigsh did not converge ({error}). Raise 'maxiter' or 'ncv', "
                "or pass a 'sigma' near the eigenvalues that you want."
            ) from None

    def _ritz_pairs(self, basis: Array, k: int) -> tuple[Array, Array]:
        """The wanted pairs in a subspace. ARPACK's complex vectors are not orthogonal at a tie."""
        basis = np.linalg.qr(basis).Q
        theta, rotation = np.linalg.eigh(hermitian_part(adjoint(basis) @ self.apply(basis)))
        if self.options.which == "BE":
            wanted = np.r_[: k // 2, len(theta) - (k - k // 2) : len(theta)]
        else:
            wanted = np.argsort(_SCORES[self.options.which](theta))[len(theta) - k :]
        return theta[wanted], basis @ rotation[:, wanted]

    def _missed_copy(self, theta: Array, v: Array, seed: int) -> Array | None:
        """Lanczos sees one vector of a repeated eigenvalue, until rounding shows it another.

        If it converges sooner than that, the wanted eigenvalues stand well clear of the others, so
        a rough search of the remaining space from a new start finds any copy.
        """
        which, start = self.options.which, projected(v, self.random(seed))
        # Centered, the zeros that deflation leaves are not at the end of the spectrum we search.
        mean = np.vdot(start, self.apply(start)).real / np.vdot(start, start).real
        center = 0 if which == "LM" else mean

        def deflated(x: Array) -> Array:
            x = projected(v, x)
            return projected(v, self.apply(x) - center * x)

        margin = _EPSILON**0.75 * np.abs(theta).max()
        if np.linalg.norm(deflated(start)) <= margin * np.linalg.norm(start):
            # Only one eigenvalue remains, and ARPACK could not start.
            return start[:, None] if self._beats(mean, theta, margin) else None
        best, vector = self._lanczos(deflated, 1, which, start, 1e-2)
        if not self._beats(best[0] + center, theta, margin):
            return None
        return self._lanczos(deflated, 1, which, vector[:, 0], self.options.tol)[1]

    def _beats(self, candidate: float, theta: Array, margin: float) -> bool:
        score = _SCORES[self.options.which]
        return bool(score(candidate) > score(theta).min() + margin)


def projected(v: Array, x: Array) -> Array:
    """The vector `x`, less its part along the orthonormal columns of `v`."""
    return x - v @ (x.conj() @ v).conj()
