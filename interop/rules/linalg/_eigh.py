"""Eigenvalues and eigenvectors of a Hermitian matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _resolvent, _samples, _ties
from ._arguments import matrix, require_choice
from ._matrices import adjoint, dense, from_lower, is_complex, largest, on_diagonal, present
from ._resolvent import Blocks


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class _Spectrum(NamedTuple):
    """The whole decomposition, as constants, and the part of it that the caller wants."""

    values: Array
    vectors: Array
    selection: _ties.Selection


@interop.primitive
def eigh(
    a: Array,
    UPLO: str = "L",
    *,
    subset_by_index: tuple[int, int] | None = None,
    broadening: float | None = None,
) -> EighResult:
    """Ascending eigenvalues and their eigenvectors, from the triangle `UPLO` of `a`.

    `subset_by_index=(first, last)` selects pairs, both ends included. If a selected eigenvalue is
    tied, a derivative through the vectors is NaN: select untied ones, or use `funm_hermitian`.
    `broadening=width` replaces each `1 / gap` by `gap / (gap**2 + width**2)`, which is finite and
    is not the derivative. The largest entry of a complex eigenvector is real and positive.
    """
    a = matrix("eigh", "a", a, square=True)
    require_choice("eigh", "UPLO", UPLO, ("L", "U", "l", "u"))
    selection = _ties.select("eigh", a.shape[-1], subset_by_index, broadening)
    a = from_lower(a if UPLO in "Ll" else adjoint(a))
    constant = interop.stop_gradient(a)
    w, v = _eigenpairs(a, _Spectrum(*interop.namespace(constant).linalg.eigh(constant), selection))
    return EighResult(w, v * _ties.phase_correction(v) if is_complex(v) else v)


@eigh.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [-1, 1, 3], complex))
    tied = _samples.hermitian(rng, [1, 1, 3])
    untied_vector = Example(tied, subset_by_index=(2, 2)).reduced(_samples.without_signs)
    yield untied_vector.named("a vector beside a tie")
    tied_values = Example(tied).reduced(lambda pairs: _samples.sum_of_cubes(pairs[0]))
    yield tied_values.first_order().named("tied values")


@interop.primitive
def _eigenpairs(a: Array, spectrum: _Spectrum) -> tuple[Array, Array]:
    """`dw = v^H dA v` and `dv = (w - A)^+ dA v`, which leaves the phase of v unturned."""
    return spectrum.selection.of(spectrum.values), spectrum.selection.of(spectrum.vectors)


def _averaging(a: Array, spectrum: _Spectrum) -> Array:
    error = _ties.rounding_error(interop.stop_gradient(a), spectrum.vectors)
    return spectrum.selection.of(_ties.averaging(spectrum.values, error))


@_eigenpairs.frule(lazy=True)
def _forward(tangents: Any, a: Array, spectrum: _Spectrum) -> Any:
    (w, v), selection = _eigenpairs(a, spectrum), spectrum.selection
    basis = _ties.splice(v, spectrum.vectors, selection.start)
    moved = dense(tangents[0], a) @ basis
    (dv,) = _solve(a, (w[..., None, :],), (v,), (selection.of(moved),), spectrum)
    return (w, v), (_ties.value_tangent(_averaging(a, spectrum).mT, basis, moved), dv)


@_eigenpairs.rrule(lazy=True)
def _reverse(a: Array, spectrum: _Spectrum) -> Any:
    w, v = _eigenpairs(a, spectrum)

    def pullback(cotangents: Any) -> Any:
        dw, dv = cotangents
        x: Array = 0.0
        if present(dv):  # Unused vectors must bring in no NaN from a tie.
            (x,) = _solve(a, (w[..., None, :],), (v,), (dense(dv, v),), spectrum)
            if not present(dw):
                return x @ adjoint(v), ZeroTangent
        shares = _ties.mixed(_averaging(a, spectrum), dense(dw, w))
        bases, start = (spectrum.vectors, spectrum.vectors), spectrum.selection.start
        return _ties.spectral_cotangent(shares, (v, v), bases, start, x), ZeroTangent

    return (w, v), pullback


@interop.primitive
def _solve(a: Array, w: Blocks, v: Blocks, r: Blocks, spectrum: _Spectrum) -> Blocks:
    """The reduced resolvent, which is diagonal in the basis of eigenvectors."""
    values, basis, selection = spectrum
    gaps = selection.of(values)[..., None, :] - values[..., :, None]
    norm, own = largest(values)[..., None], selection.of(on_diagonal(values.shape[-1], values))
    weights = _ties.reciprocal(gaps, norm, own, selection.broadening)
    return (basis @ (weights * (adjoint(basis) @ r[0])),)


_resolvent.define_rules(
    _solve,
    apply=lambda a, x, _: (a @ x[0],),
    outer=lambda y, x, _: y[0] @ adjoint(x[0]),
    columns=_resolvent.SEPARATE,
)
