"""The solve that the derivative of a sparse eigenvector needs.

It iterates with the operator B that found the vectors. So it reuses the factorization that the
value made, and makes none if the value made none.
"""

import functools

import numpy as np
import scipy.sparse.linalg

from interop import Array

from ..linalg._arguments import LinAlgError
from ..linalg._matrices import adjoint
from ._lanczos import Operator, projected

_ACCURACY = 16 * float(np.finfo(float).eps)
_REFINEMENTS = 4
# Lanczos finds no copy of an eigenvalue that is orthogonal to its start, so the probe has its own.
_PROBE_SEED = 2**31


class Resolvent:
    """Column j of the result is `(w[j] - A)^+ r[:, j]`, or NaN if `w[j]` is tied.

    Along the known vectors that is a division. In the remaining space it is an iterative solve.
    """

    def __init__(self, operator: Operator, w: Array, v: Array) -> None:
        self.operator = operator
        self.w = np.asarray(w, float).ravel() / operator.unit
        self.v = np.linalg.qr(v.astype(operator.dtype)).Q

    def __call__(self, r: Array) -> Array:
        gaps = np.where(self.tied, np.nan, self.w - self.w[:, None] + np.diag(self.w * 0 + np.inf))
        x = self.v @ (adjoint(self.v) @ r * (1 / gaps))
        for j in np.flatnonzero(np.isfinite(x).all(axis=0)) if len(self.w) < len(x) else ():
            size = np.abs(r[:, j]).max() or 1.0
            beyond, converged = self._solve(self.w[j], r[:, j] / size)
            if not converged:
                raise LinAlgError(
                    "eigsh: the derivative of the eigenvectors did not converge. "
                    "Pass a 'sigma' near the eigenvalues that you want."
                )
            x[:, j] += size * beyond
        return x / self.operator.unit

    @functools.cached_property
    def tied(self) -> Array:
        """A gap below the residual of a vector is a tie too: the vector mixes both."""
        w, v, operator = self.w, self.v, self.operator
        reach = np.maximum(operator.tie, np.linalg.norm(operator.matrix @ v - v * w, axis=0))
        tied = np.sum(np.abs(w - w[:, None]) <= reach, axis=0) > 1
        for j in np.flatnonzero(~tied) if len(w) < len(v) else ():
            tied[j] = not self._gap_beyond(w[j]) > reach[j]
        return tied

    def _gap_beyond(self, w: float) -> float:
        """A step of inverse iteration from a random start exposes any other eigenvalue at `w`."""
        start = projected(self.v, self.operator.random(_PROBE_SEED))
        x, converged = self._solve(w, start)
        return float(abs(np.vdot(x, start)) / np.vdot(x, x).real) if converged else 0.0

    def _solve(self, w: float, r: Array) -> tuple[Array, bool]:
        """MINRES drifts from its own estimate of the residual, so refine against the true one."""
        operator, target = self.operator, projected(self.v, projected(self.v, r))
        x, residual, error = np.zeros_like(target), target, 0.0
        for _ in range(_REFINEMENTS if target.any() else 0):
            x = x + self._correction(w, residual)
            residual = projected(self.v, target - (w * x - operator.matrix @ x))
            scale = operator.norm * np.linalg.norm(x) + np.linalg.norm(target)
            error = float(np.linalg.norm(residual) / scale)
            if not error > _ACCURACY:
                break
        return x, error <= 64 * _ACCURACY

    def _correction(self, w: float, r: Array) -> Array:
        """With a shift, `x = -B y` turns `(w - A) x = r` into `(I - (w - sigma) B) y = r`."""
        operator, v, shift = self.operator, self.v, self.operator.shift

        def system(parts: Array) -> Array:
            # SciPy's MINRES is real. A Hermitian map is symmetric in real and imaginary parts.
            y = np.ascontiguousarray(parts).view(operator.dtype)
            rest = projected(v, y)
            moved = operator.apply(rest)
            moved = w * rest - moved if shift is None else rest - (w - shift) * moved
            return (projected(v, moved) + (y - rest)).view(float)

        size = np.linalg.norm(r)
        parts = np.ascontiguousarray(r / size, operator.dtype).view(float)
        matrix = scipy.sparse.linalg.LinearOperator((len(parts),) * 2, system, dtype=float)
        solution = scipy.sparse.linalg.minres(matrix, parts, rtol=_ACCURACY / 4)[0]
        y = projected(v, size * solution.view(operator.dtype))
        return y if shift is None else -projected(v, operator.apply(y))
