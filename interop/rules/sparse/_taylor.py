"""`exp(A) x` for a SciPy sparse matrix, in equal steps of a Taylor series, and its gradient.

SciPy's own routine keeps none of the terms that the gradient is made of, and draws from NumPy's
global random numbers.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from interop import Array

from ..linalg._arguments import LinAlgError
from ._matmul import row_products

# The size of one step's matrix. A longer step saves products, but its terms cancel by e^size.
_STEP = 8.0
_LARGEST = 1e6
# The size is judged by this power, which bad units or a nilpotent part inflate far less.
_POWER = 8
# Sixteen nodes integrate e^(2 _STEP u) over [0, 1] to rounding.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
# How many numbers the gradient keeps of the states between steps. It computes the rest again.
_KEPT = 2**24


class Exponential:
    @np.errstate(all="ignore")
    def __init__(self, a: Any, eps: float) -> None:
        n = a.shape[0]
        mean = a.trace() / max(n, 1)
        a = a - mean * scipy.sparse.eye_array(n, format="csr")
        size = _size(abs(a))
        if not math.isfinite(size):
            size, mean = 0.0, np.nan
        if size > _LARGEST:
            raise LinAlgError(
                f"expm_multiply: 'A' has a norm of about {size:.0e}, past {_LARGEST:.0e}"
                ": each unit takes six products. Use linalg.expm, or implicit steps with spsolve."
            )
        self.steps = max(math.ceil(size / _STEP), 1)
        self.a, self.growth = a / self.steps, np.exp(mean / self.steps)
        self.degree = _degree(size / self.steps, eps)
        self.inverse_factorials = 1 / np.cumprod([1.0, *range(1, self.degree + 1)])

    def _powers(self, a: Any, x: Array) -> Array:
        powers = np.empty((self.degree + 1, *x.shape), a.dtype)
        powers[0] = x
        for k in range(self.degree):
            powers[k + 1] = a @ powers[k]
        return powers

    def _advance(self, x: Array, steps: int) -> Array:
        add: Any = scipy.linalg.get_blas_funcs("axpy", dtype=self.a.dtype)
        for _ in range(steps if x.size else 0):
            power, x = x, np.array(self.growth * x, self.a.dtype).reshape(-1)
            for coefficient in self.growth * self.inverse_factorials[1:]:
                power = self.a @ power
                x = add(power.reshape(-1), x, a=coefficient)
            x = x.reshape(power.shape)
        return x

    @np.errstate(all="ignore")
    def times(self, x: Array) -> Array:
        return self._advance(x, self.steps)

    def _backwards(self, x: Array, count: int) -> Iterator[Array]:
        """The states before each of `count` steps from `x`, the last first."""
        if count > 1 and count * x.size > _KEPT:
            half = count // 2
            yield from self._backwards(self._advance(x, half), count - half)
            yield from self._backwards(x, half)
            return
        states = [x]
        for _ in range(count - 1):
            states.append(self._advance(states[-1], 1))
        yield from reversed(states)

    @np.errstate(all="ignore")
    def gradient(self, x: Array, g: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
        """That of `Re<g, exp(A) x>`, in some entries of A and in `x`. The first is the integral
        over u in [0, 1] of `exp((1 - u) A^H) g (exp(u A) x)^H`.
        """
        adjoint, growth = self.a.T.conj().tocsr(), np.conj(self.growth)
        nodes = (_NODES[:, None] + 1) / 2
        at_nodes = nodes ** np.arange(self.degree + 1) * self.inverse_factorials
        weighted = at_nodes[::-1] * (_WEIGHTS[:, None] / 2 * growth / self.steps)
        entries, flat = np.zeros(len(rows), self.a.dtype), (len(x), x.shape[1] * len(nodes))
        for state in self._backwards(x, self.steps):
            right = np.tensordot(self._powers(self.a, state), at_nodes, (0, 1))
            powers = self._powers(adjoint, g)
            left = np.tensordot(powers, weighted, (0, 1))
            entries += row_products(left.reshape(flat), right.reshape(flat).conj(), rows, columns)
            g = np.tensordot(growth * self.inverse_factorials, powers, 1)
        return entries, g


def _degree(size: float, eps: float) -> int:
    """Where the terms are rounding beside each of the first, which the size does not bound."""
    return next(
        m
        for m in itertools.count(_POWER)
        if all(size ** (m + 1 - r) <= eps * math.perm(m + 1, m + 1 - r) for r in range(_POWER))
    )


def _size(magnitudes: Any) -> float:
    """The root of the norm of a power, taken by factors that cannot overflow."""
    v, size = np.ones(magnitudes.shape[0]), 1.0
    for _ in range(_POWER):
        v = magnitudes @ v
        largest = float(v.max(initial=0))
        v, size = v / (largest or 1), size * largest ** (1 / _POWER)
    return size
