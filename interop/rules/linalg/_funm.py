"""Any scalar function of a Hermitian matrix, differentiated by divided differences."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent

from .._callbacks import is_inexact
from .._program import program_for
from . import _divided_differences, _frechet, _samples
from ._arguments import LinAlgError, matrix
from ._divided_differences import Elementwise
from ._matrices import adjoint, dense, diagonal, hermitian_part, present, unit_of
from ._unproved import Unproved

# Second divided differences are made about this many at a time, and not all n^3 at once.
_SLAB = 2**22
_UP_TO_SECOND = "funm_hermitian has derivatives up to second order"


class _Spectrum(NamedTuple):
    values: Array
    vectors: Array
    f: Elementwise


@interop.primitive
def funm_hermitian(A: Array, f: Elementwise) -> Array:
    """`V @ diag(f(w)) @ V^H` for the eigenpairs of `(A + A^H) / 2`, exact at repeated eigenvalues.

    `f` is an elementwise function of the engine's real arrays, which the engine can differentiate.
    Its values may be complex. There are derivatives up to second order, in `A` or in the arrays
    that `f` has captured; a second derivative that mixes the two is an error. So is a derivative in
    `A` if `f` is not elementwise.
    """
    a = hermitian_part(matrix("funm_hermitian", "A", A, square=True))
    if not callable(f):
        raise LinAlgError(f"funm_hermitian: argument 'f' is {f!r}. Pass an elementwise function.")
    constant = interop.stop_gradient(a)
    w, v = interop.namespace(constant).linalg.eigh(constant)
    program, vectors = program_for(f, w)
    # A vector with an entry for each eigenvalue makes a different function of each.
    f = interop.closure(f) if program is None or vectors else program
    values = f(w * 1)  # It may edit its argument.
    if tuple(getattr(values, "shape", ())) != tuple(w.shape):
        raise LinAlgError(
            f"funm_hermitian: argument 'f' did not keep the eigenvalues' shape {tuple(w.shape)}. "
            "Pass an elementwise function."
        )
    if not is_inexact(values):  # A comparison, as for a projector, is a function too.
        return funm_hermitian(A, lambda w: 0 * w + f(w))
    again = f if f is program else Unproved(f, values)
    return _funm(a, values, _Spectrum(w, v, interop.stop_gradient(again)))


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
def _funm(a: Array, values: Array, spectrum: _Spectrum) -> Array:
    """`values` is f at the constant eigenvalues, so it moves only with what f has captured."""
    return _assembled(values, spectrum.vectors)


def _assembled(values: Array, v: Array) -> Array:
    return interop.namespace(values, v).matmul(v * values[..., None, :], adjoint(v))


def _unmixed(x: Array, other: Array) -> Array:
    why = "funm_hermitian has no second derivative that mixes A with a parameter of f"
    return _frechet.higher_derivative(x, other, why=why)


@_funm.frule(lazy=True)
def _forward(tangents: Any, a: Array, values: Array, spectrum: _Spectrum) -> Any:
    da, dvalues, _ = tangents
    dy = _unmixed(_derivative(a, dense(da, a), spectrum), values) if present(da) else 0
    if present(dvalues):
        dy = dy + _assembled(_unmixed(dense(dvalues, values), a), spectrum.vectors)
    return _funm(a, values, spectrum), dy


@_funm.rrule
def _reverse(a: Array, values: Array, spectrum: _Spectrum) -> Any:
    if isinstance(spectrum.f, Unproved):
        spectrum = spectrum._replace(f=spectrum.f.with_slopes(spectrum.values))

    def pullback(dy: Array) -> Any:
        def da() -> Array:
            return _frechet.pull_back(lambda e: _derivative(a, e, spectrum), _unmixed(dy, values))

        dvalues = Thunk(lambda: _unmixed(diagonal(_rotated(spectrum.vectors, dy)), a))
        return Thunk(da), dvalues, ZeroTangent

    return _funm(a, values, spectrum), pullback


@interop.primitive
def _derivative(a: Array, e: Array, spectrum: _Spectrum) -> Array:
    """In the eigenbasis, `L[i, j] = f[w_i, w_j] E[i, j]`, after Daleckii and Krein."""
    w, v, f = spectrum
    if isinstance(f, Unproved):
        v = f.require_elementwise(w, v, order=1)
    return _rotated(adjoint(v), _divided_differences.first(f, w).values * _rotated(v, e))


def _second_derivative(a: Array, e: Array, d: Array, spectrum: _Spectrum) -> Array:
    """`L2[i, j] = sum over k of f[w_i, w_k, w_j] (E[i, k] D[k, j] + D[i, k] E[k, j])`."""
    xp, (w, v, f) = interop.namespace(a, e, d), spectrum
    if isinstance(f, Unproved):
        v = f.require_elementwise(w, v, order=2)
    # In these units, every product is the size of a first derivative.
    unit, size = unit_of(a), unit_of(e)
    slab, e, d = _divided_differences.second(f, w, unit), _rotated(v, e / size), _rotated(v, d)
    total, step = xp.zeros_like(e), max(_SLAB // max(math.prod(a.shape), 1), 1)
    for start in range(0, a.shape[-1], step):
        k = slice(start, start + step)
        weights = _frechet.higher_derivative(slab(k), a, why=_UP_TO_SECOND)
        for x, y in (e, d), (d, e):
            total = total + xp.sum(weights * x[..., :, k, None] * y[..., None, k, :], axis=-2)
    return _rotated(adjoint(v), total) * (size / unit)


_frechet.define_derivative_rules(_derivative, _second_derivative)
