"""Eigenvalues and eigenvectors of a Hermitian matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _resolvent, _samples, _ties
from ._arguments import matrix, require_choice
from ._matrices import (
    adjoint,
    dense,
    from_lower,
    is_complex,
    largest,
    on_diagonal,
    onto_lower,
    present,
)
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
    eigvals_only: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    broadening: float | None = None,
) -> Any:
    """Ascending eigenvalues and their eigenvectors, from the triangle `UPLO` of `a`.

    `subset_by_index=(first, last)` selects pairs, both ends included. If a selected eigenvalue is
    tied, a derivative through the vectors is NaN: select untied ones, or use `funm_hermitian`.
    `broadening=width` replaces each `1 / gap` by `gap / (gap**2 + width**2)`, which is finite and
    is not the derivative. The largest entry of a complex eigenvector is real and positive.
    """
    w, v, selection = _decompose(_lower(a, UPLO), subset_by_index, broadening)
    return _result(selection.of(w), selection.of(v), eigvals_only)


def _oriented(x: Array, triangle: str) -> Array:
    return x if triangle in "Ll" else adjoint(x)


def _lower(a: Array, triangle: str) -> Array:
    require_choice("eigh", "UPLO", triangle, ("L", "U", "l", "u"))
    return _oriented(matrix("eigh", "a", a, square=True), triangle)


def _decompose(a: Array, subset_by_index: Any, broadening: float | None) -> _Spectrum:
    selection = _ties.select("eigh", a.shape[-1], subset_by_index, broadening)
    w, v = interop.namespace(a).linalg.eigh(a)
    return _Spectrum(w, v * _ties.phase_correction(v) if is_complex(v) else v, selection)


def _result(w: Array, v: Array, eigvals_only: bool) -> Any:
    return w if eigvals_only else EighResult(w, v)


@eigh.frule
def _eigh_forward(tangents: Any, a: Array, UPLO: str, *, eigvals_only: bool, **options: Any) -> Any:
    a, da = _lower(a, UPLO), _oriented(tangents[0], UPLO)
    pairs, moves = _forward((da,), a, _decompose(interop.stop_gradient(a), **options))
    return _result(pairs[0], pairs[1], eigvals_only), _result(moves[0], moves[1], eigvals_only)


@eigh.rrule(lazy=True)
def _eigh_reverse(a: Array, UPLO: str, *, eigvals_only: bool, **options: Any) -> Any:
    a = _lower(a, UPLO)
    (w, v), of_pairs = _reverse(a, _decompose(interop.stop_gradient(a), **options))

    def pullback(cotangents: Any) -> Any:
        da, _ = of_pairs((cotangents, ZeroTangent) if eigvals_only else cotangents)
        return _oriented(da, UPLO), None

    return _result(w, v, eigvals_only), pullback


@eigh.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [-1, 1, 3], complex))
    tied = _samples.hermitian(rng, [1, 1, 3])
    untied_vector = Example(tied, subset_by_index=(2, 2)).reduced(_samples.without_signs)
    yield untied_vector.named("a vector beside a tie")
    tied_values = Example(tied, eigvals_only=True).reduced(_samples.sum_of_cubes)
    yield tied_values.first_order().named("tied values")


@interop.primitive
def _eigenpairs(a: Array, spectrum: _Spectrum) -> tuple[Array, Array]:
    """`dw = v^H dA v` and `dv = (w - A)^+ dA v`, plus the turn that holds the phase of v."""
    return spectrum.selection.of(spectrum.values), spectrum.selection.of(spectrum.vectors)


def _averaged(x: Array, a: Array, spectrum: _Spectrum) -> Array:
    if _ties.clearly_apart(spectrum.values):
        return x
    error = _ties.rounding_error(from_lower(interop.stop_gradient(a)), spectrum.vectors)
    return _ties.averaging(spectrum.values, error)(x)


@_eigenpairs.frule(lazy=True)
def _forward(tangents: Any, a: Array, spectrum: _Spectrum) -> Any:
    (w, v), selection = _eigenpairs(a, spectrum), spectrum.selection
    basis = _ties.splice(v, spectrum.vectors, selection.start)
    moved = from_lower(dense(tangents[0], a)) @ basis
    across = _solve(a, (w[..., None, :],), (v,), (selection.of(moved),), spectrum)
    (dv,) = _ties.hold_phase((v,), across)
    return (w, v), (selection.of(_averaged(_ties.value_tangent(basis, moved), a, spectrum)), dv)


@_eigenpairs.rrule(lazy=True)
def _reverse(a: Array, spectrum: _Spectrum) -> Any:
    w, v = _eigenpairs(a, spectrum)

    def pullback(cotangents: Any) -> Any:
        dw, dv = cotangents
        x: Array = 0.0
        if present(dv):  # Unused vectors must bring in no NaN from a tie.
            across = _ties.hold_phase_adjoint((v,), (dense(dv, v),))
            (x,) = _solve(a, (w[..., None, :],), (v,), across, spectrum)
            if not present(dw):
                return onto_lower(x @ adjoint(v)), ZeroTangent
        bases, start = (spectrum.vectors, spectrum.vectors), spectrum.selection.start
        padded = _ties.splice(dense(dw, w), dense(ZeroTangent, spectrum.values), start)
        da = _ties.spectral_cotangent(_averaged(padded, a, spectrum), (v, v), bases, start, x)
        return onto_lower(da), ZeroTangent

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
    apply=lambda a, x, _: (from_lower(a) @ x[0],),
    outer=lambda y, x, _: onto_lower(y[0] @ adjoint(x[0])),
    columns=_resolvent.SEPARATE,
)
