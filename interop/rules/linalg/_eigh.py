"""Eigenvalues and eigenvectors of a Hermitian matrix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _resolvent, _samples, _ties
from ._arguments import LinAlgError, matrices, matrix, require_choice
from ._cholesky import between_inverses, cholesky
from ._matrices import (
    adjoint,
    dense,
    diagonal,
    from_lower,
    is_complex,
    largest,
    on_diagonal,
    onto_lower,
    present,
    real,
)
from ._resolvent import Blocks
from ._triangular import solve_triangular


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
    b: Array | str | None = None,
    *,
    UPLO: str | None = None,
    lower: bool = True,
    type: int = 1,
    eigvals_only: bool = False,
    subset_by_index: tuple[int, int] | None = None,
    broadening: float | None = None,
) -> Any:
    """Ascending eigenvalues and their eigenvectors, from one triangle of `a`.

    With a positive definite `b` they solve SciPy's generalized problem: `a v = w b v`, or for
    `type` 2 and 3, `a b v = w v` and `b a v = w v`. The triangle is `UPLO`, which may come second
    as in NumPy, or else is chosen by SciPy's `lower`.

    `subset_by_index=(first, last)` selects pairs, both ends included. If a selected eigenvalue is
    tied, a derivative through the vectors is NaN: select untied ones, or use `funm_hermitian`.
    `broadening=width` replaces each `1 / gap` by `gap / (gap**2 + width**2)`, which is finite and
    is not the derivative. The largest entry of a complex eigenvector is real and positive.
    """
    triangle = _triangle(b, UPLO, lower)
    if not _is_standard(a, b):
        options = {"subset_by_index": subset_by_index, "broadening": broadening}
        return _generalized(a, b, triangle, type, eigvals_only=eigvals_only, **options)
    w, v, selection = _decompose(_lower(a, triangle), subset_by_index, broadening)
    return _result(selection.of(w), selection.of(v), eigvals_only)


def _is_standard(a: Any, b: Any, **options: Any) -> bool:
    return b is None or isinstance(b, str)


def _triangle(b: Any, uplo: str | None, lower: bool) -> str:
    triangle = b if isinstance(b, str) else uplo
    if triangle is None:
        return "L" if lower else "U"
    require_choice("eigh", "UPLO", triangle, ("L", "U", "l", "u"))
    return triangle


def _generalized(a: Array, b: Array, triangle: str, kind: int, **options: Any) -> Any:
    """With `b = L L^H` it is the standard problem of `L^-1 a L^-H`, or else of `L^H a L`."""
    require_choice("eigh", "type", kind, (1, 2, 3))
    a, b = (_oriented(x, triangle) for x in matrices("eigh", a=(a, "nn"), b=(b, "nn")))
    try:
        factor = cholesky(b)
    except LinAlgError:
        raise LinAlgError(
            "eigh: argument 'b' is not positive definite. Add a multiple of the identity to it."
        ) from None
    if kind == 1:
        reduced = between_inverses(factor, from_lower(a), upper=False)
    else:
        reduced = adjoint(factor) @ from_lower(a) @ factor
    # Compiled or mapped, the factor of an indefinite matrix is NaN, for which torch would raise.
    xp = interop.namespace(reduced)
    failed = xp.any(xp.isnan(reduced), axis=(-2, -1), keepdims=True)
    pairs = eigh(xp.where(failed, 0, reduced), **options)
    spoiled = xp.where(failed[..., 0], xp.nan, xp.ones_like(real(diagonal(reduced)[..., :1])))
    if options["eigvals_only"]:
        return pairs * spoiled
    w, y = pairs
    v = factor @ y if kind == 3 else solve_triangular(adjoint(factor), y, upper=True)
    return EighResult(w * spoiled, v * _ties.phase_correction(v) if is_complex(v) else v)


def _oriented(x: Array, triangle: str) -> Array:
    return x if triangle in "Ll" else adjoint(x)


def _lower(a: Array, triangle: str) -> Array:
    return _oriented(matrix("eigh", "a", a, square=True), triangle)


def _decompose(a: Array, subset_by_index: Any, broadening: float | None) -> _Spectrum:
    selection = _ties.select("eigh", a.shape[-1], subset_by_index, broadening)
    w, v = interop.namespace(a).linalg.eigh(a)
    return _Spectrum(w, v * _ties.phase_correction(v) if is_complex(v) else v, selection)


def _result(w: Array, v: Array, eigvals_only: bool) -> Any:
    return w if eigvals_only else EighResult(w, v)


def _prepared(
    a: Array, b: Any, *, UPLO: str | None, lower: bool, type: int, **options: Any
) -> tuple[Array, str, _Spectrum]:
    triangle = _triangle(b, UPLO, lower)
    a = _lower(a, triangle)
    return a, triangle, _decompose(interop.stop_gradient(a), **options)


# The generalized problem needs no rule: it is made of functions that have theirs.
@eigh.frule(when=_is_standard)
def _eigh_forward(tangents: Any, a: Array, b: Any, *, eigvals_only: bool, **options: Any) -> Any:
    a, triangle, spectrum = _prepared(a, b, **options)
    pairs, moves = _forward((_oriented(tangents[0], triangle),), a, spectrum)
    return _result(pairs[0], pairs[1], eigvals_only), _result(moves[0], moves[1], eigvals_only)


@eigh.rrule(when=_is_standard, lazy=True)
def _eigh_reverse(a: Array, b: Any, *, eigvals_only: bool, **options: Any) -> Any:
    a, triangle, spectrum = _prepared(a, b, **options)
    (w, v), of_pairs = _reverse(a, spectrum)

    def pullback(cotangents: Any) -> Any:
        da, _ = of_pairs((cotangents, ZeroTangent) if eigvals_only else cotangents)
        return _oriented(da, triangle), None

    return _result(w, v, eigvals_only), pullback


@eigh.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [-1, 1, 3], complex))
    tied = _samples.hermitian(rng, [1, 1, 3])
    untied_vector = Example(tied, subset_by_index=(2, 2)).reduced(_samples.without_signs)
    yield untied_vector.named("a vector beside a tie")
    tied_values = Example(tied, eigvals_only=True).reduced(_samples.sum_of_cubes)
    yield tied_values.first_order().named("tied values")
    a, b = _samples.hermitian(rng, [-1, 2], complex), _samples.hermitian(rng, [1, 2])
    yield Example(a, b).named("generalized")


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
