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
# Eigenvalues nearer than this, relative to their size, are equally good.
_MARGIN = _EPSILON**0.75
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
        which = self.options.which
        if k >= self.size - 1:  # ARPACK refuses, and the vectors alone fill a square matrix.
            basis = np.eye(self.size)
        elif not self.matrix.data.any():  # ARPACK cannot start.
            basis = np.eye(self.size, k)
        elif which == "BE":  # SciPy has none for complex matrices.
            ends = ("SA", k // 2), ("LA", k - k // 2)
            basis = np.hstack([self._search(count, end) for end, count in ends if count])
        else:
            basis = self._search(k, which)
        w, v = self._ritz_pairs(basis, k, which)
        if self.shift is not None:
            w, v = self._unshifted(w, v, self.shift)
        order = np.argsort(w)
        return w[order] * self.unit, v[:, order]

    def _unshifted(self, theta: Array, v: Array, shift: float) -> tuple[Array, Array]:
        """The pairs of A. Rounding costs them `eps max(theta) / theta^2` in B, or `eps |A|` in A.

        The first is the worse where the shift is all but an eigenvalue.
        """
        sizes = np.abs(theta)
        if sizes.max() / sizes.min() <= self.norm * sizes.min():
            return shift + 1 / theta, v
        w, rotation = np.linalg.eigh(hermitian_part(adjoint(v) @ (self.matrix @ v)))
        return w, v @ rotation

    def _search(self, k: int, which: str) -> Array:
        """The wanted vectors. Lanczos sees only one vector of a repeated eigenvalue, and ARPACK
        none of a zero, until rounding shows them. So the remaining space is searched too.
        """
        _, found = self._lanczos(self.apply, k, which, self.random(0), self.options.tol)
        theta, v = self._ritz_pairs(found, k, which)
        for attempt in range(1, k + 1):
            start = projected(v, self.random(attempt))
            if which == "SM":
                missed = self._missed_inside(theta, v, start)
            else:
                missed = self._missed_outside(theta, v, start, which)
            if missed is None:
                break
            theta, v = self._ritz_pairs(np.hstack([v, missed]), k, which)
        return v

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

    def _ritz_pairs(self, basis: Array, k: int, which: str) -> tuple[Array, Array]:
        """The wanted pairs in a subspace. ARPACK's complex vectors are not orthogonal at a tie."""
        basis = np.linalg.qr(basis).Q
        theta, rotation = np.linalg.eigh(hermitian_part(adjoint(basis) @ self.apply(basis)))
        if which == "BE":
            wanted = np.r_[: k // 2, len(theta) - (k - k // 2) : len(theta)]
        else:
            wanted = np.argsort(_SCORES[which](theta))[len(theta) - k :]
        return theta[wanted], basis @ rotation[:, wanted]

    def _missed_outside(self, theta: Array, v: Array, start: Array, which: str) -> Array | None:
        """A vector orthogonal to `v` whose eigenvalue lies further out than one of `theta`."""
        score, margin = _SCORES[which], _MARGIN * np.abs(theta).max()
        bar = score(theta).min() + margin
        # Centered, the zeros that deflation leaves are not at the end of the spectrum we search.
        mean = np.vdot(start, self.apply(start)).real / np.vdot(start, start).real
        center = 0 if which == "LM" else mean

        def deflated(x: Array) -> Array:
            x = projected(v, x)
            return projected(v, self.apply(x) - center * x)

        if np.linalg.norm(deflated(start)) <= margin * np.linalg.norm(start):
            # Only one eigenvalue remains, and ARPACK could not start.
            return start[:, None] if score(mean) > bar else None
        # A rough search decides, once its error is small beside its distance from the bar.
        for tol in 10.0 ** np.arange(-2, -13, -2):
            (best,), vectors = self._lanczos(deflated, 1, which, start, tol)
            start, shortfall = vectors[:, 0], bar - score(best.real + center)
            if shortfall < 0:
                return self._lanczos(deflated, 1, which, start, self.options.tol)[1]
            if shortfall > 100 * tol * abs(best):
                break
        return None

    def _missed_inside(self, theta: Array, v: Array, start: Array) -> Array | None:
        """A vector orthogonal to `v` whose eigenvalue lies nearer to zero than one of `theta`."""
        bar = np.abs(theta).max()
        if bar <= _MARGIN * np.linalg.norm(self.apply(start)) / np.linalg.norm(start):
            return None
        offset = bar * _EPSILON**0.5  # So that no eigenvalue is exactly zero.

        def deflated(x: Array) -> Array:
            rest = projected(v, x)
            return projected(v, self.apply(rest)) + 2 * bar * (x - rest) + offset * x

        (best,), vectors = self._lanczos(deflated, 1, "SM", start, 0.0)
        return vectors if abs(best.real - offset) < bar * (1 - _MARGIN) else None


def projected(v: Array, x: Array) -> Array:
    """The vector `x`, less its part along the orthonormal columns of `v`."""
    return x - v @ (x.conj() @ v).conj()
