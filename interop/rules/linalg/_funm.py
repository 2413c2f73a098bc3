"""Any scalar function of a Hermitian matrix, differentiated by divided differences."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import interop
from interop import Array, Example

from . import _divided_differences, _frechet, _samples
from ._arguments import LinAlgError, matrix
from ._divided_differences import Elementwise
from ._matrices import adjoint, hermitian_part, unit_of

# Second divided differences are made about this many at a time, and not all n^3 at once.
_SLAB = 2**22


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    f: Elementwise


@interop.primitive
def funm_hermitian(A: Array, f: Elementwise) -> Array:
    """`V @ diag(f(w)) @ V^H` for the eigenpairs of `(A + A^H) / 2`, exact at repeated eigenvalues.

    `f` is an elementwise function of the engine's real arrays, which the engine can differentiate.
    Its values may be complex. There are derivatives up to second order.
    """
    a = hermitian_part(matrix("funm_hermitian", "A", A, square=True))
    if not callable(f):
        raise LinAlgError(f"funm_hermitian: argument 'f' is {f!r}. Pass an elementwise function.")
    constant = interop.stop_gradient(a)
    w, v = interop.namespace(constant).linalg.eigh(constant)
    return _funm(a, _Spectrum(w, v, f))


def _exp(x: Array) -> Array:
    return interop.namespace(x).exp(x)


@funm_hermitian.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [0.5, 0.5, 2], complex), _exp).named("tied")


def _rotated(v: Array, x: Array) -> Array:
    """`V^H X V`. The values of f may be complex where V is real, and `matmul` promotes."""
    xp = interop.namespace(v, x)
    return xp.matmul(xp.matmul(adjoint(v), x), v)


@interop.primitive
def _funm(a: Array, spectrum: _Spectrum) -> Array:
    w, v, f = spectrum
    values = f(w)
    if tuple(getattr(values, "shape", ())) != tuple(w.shape):
        raise LinAlgError(
            f"funm_hermitian: argument 'f' did not keep the eigenvalues' shape {tuple(w.shape)}. "
            "Pass an elementwise function."
        )
    return interop.namespace(a).matmul(v * values[..., None, :], adjoint(v))


@interop.primitive
def _derivative(a: Array, e: Array, spectrum: _Spectrum) -> Array:
    """In the eigenbasis, `L[i, j] = f[w_i, w_j] E[i, j]`, after Daleckii and Krein."""
    w, v, f = spectrum
    return _rotated(adjoint(v), _divided_differences.first(f, w).values * _rotated(v, e))


def _second_derivative(a: Array, e: Array, d: Array, spectrum: _Spectrum) -> Array:
    """`L2[i, j] = sum over k of f[w_i, w_k, w_j] (E[i, k] D[k, j] + D[i, k] E[k, j])`."""
    xp, (w, v, f) = interop.namespace(a, e, d), spectrum
    unit, size = (
        unit_of(a),
        unit_of(e),
    )  # In these, every product is the size of a first derivative.
    slab, e, d = _divided_differences.second(f, w, unit), _rotated(v, e / size), _rotated(v, d)
    total, step = xp.zeros_like(e), max(_SLAB // max(math.prod(a.shape), 1), 1)
    for start in range(0, a.shape[-1], step):
        k = slice(start, start + step)
        weights = _frechet.second_derivative(slab(k), a, of="funm_hermitian")
        for x, y in (e, d), (d, e):
            total = total + xp.sum(weights * x[..., :, k, None] * y[..., None, k, :], axis=-2)
    return _rotated(adjoint(v), total) * (size / unit)


_frechet.define_rules(_funm, _derivative, _second_derivative)
