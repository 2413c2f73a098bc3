"""The singular value decomposition."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _resolvent, _samples, _singular, _ties
from ._arguments import matrix
from ._matrices import (
    adjoint,
    column_dots,
    dense,
    from_lower,
    imaginary,
    is_complex,
    largest,
    lazily,
    on_diagonal,
    onto_lower,
    present,
    unit_of,
)
from ._qr import qr
from ._resolvent import Blocks
from ._singular import Factors


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class _Spectrum(NamedTuple):
    factors: Factors
    selection: _ties.Selection


@interop.primitive
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    subset_by_index: tuple[int, int] | None = None,
    broadening: float | None = None,
) -> Any:
    """`a = U @ diag(S) @ Vh` with descending `S`, or without `compute_uv` just `S`.

    `subset_by_index=(first, last)` selects triples, both ends included, and then `full_matrices`
    has no effect. If a selected value is tied, a derivative through the vectors is NaN: select
    untied ones, or use `polar` or `low_rank`. `broadening` is as in `eigh`. With `hermitian`,
    only the lower triangle of `a` is read.
    """
    a = _matrix(a, hermitian)
    if not (compute_uv or hermitian):
        selection = _ties.select("svd", min(a.shape[-2:]), subset_by_index, broadening)
        return selection.of(interop.namespace(a).linalg.svdvals(a))
    spectrum = _decompose(a, hermitian, subset_by_index, broadening)
    long, s, short = map(spectrum.selection.of, spectrum.factors)
    if not compute_uv:
        return s
    if _is_completed(a, full_matrices, subset_by_index):
        long = _completed(long)
    return _result(a, long, s, short)


def _matrix(a: Array, hermitian: bool) -> Array:
    a = matrix("svd", "a", a, square=hermitian)
    return from_lower(a) if hermitian else a


def _tall(x: Array, a: Array) -> Array:
    """The rules are written for tall matrices, so a wide `a` has everything transposed."""
    return adjoint(x) if a.shape[-2] < a.shape[-1] else x


def _by_eigh(a: Array) -> tuple[Array, Array, Array]:
    """The singular values are the sizes of the eigenvalues, whose signs go to one side."""
    xp = interop.namespace(a)
    w, v = xp.linalg.eigh(a)
    order = xp.argsort(-xp.abs(w), axis=-1)
    w = xp.take_along_axis(w, order, axis=-1)
    v = xp.take_along_axis(v, xp.broadcast_to(order[..., None, :], v.shape), axis=-1)
    return v, xp.abs(w), adjoint(xp.where(w[..., None, :] < 0, -v, v))


def _decompose(
    a: Array, hermitian: bool, subset_by_index: Any, broadening: float | None
) -> _Spectrum:
    selection = _ties.select("svd", min(a.shape[-2:]), subset_by_index, broadening)
    u, s, vh = _by_eigh(a) if hermitian else interop.namespace(a).linalg.svd(a, full_matrices=False)
    long, s, short = _from_result(a, u, s, vh)
    if is_complex(a):
        phase = _ties.phase_correction(short)
        long, short = long * phase, short * phase
    return _Spectrum(Factors(long, s, short), selection)


def _result(a: Array, long: Array, s: Array, short: Array) -> SVDResult:
    u, v = (short, long) if a.shape[-2] < a.shape[-1] else (long, short)
    return SVDResult(u, s, adjoint(v))


def _from_result(a: Array, u: Any, s: Any, vh: Any) -> tuple[Any, Any, Any]:
    v = lazily(adjoint, vh)
    return (v, s, u) if a.shape[-2] < a.shape[-1] else (u, s, v)


def _is_completed(a: Array, full_matrices: bool, subset_by_index: Any) -> bool:
    return bool(full_matrices and a.shape[-2] != a.shape[-1] and subset_by_index is None)


def _completed(u: Array) -> Array:
    """LAPACK's basis of the complement is arbitrary. This one is a smooth function of `u`."""
    rest = qr(u, "complete").Q[..., u.shape[-1] :]
    return interop.namespace(u).concat([u, rest], axis=-1)


@svd.frule
def _svd_forward(
    tangents: Any, a: Array, full_matrices: bool, compute_uv: bool, hermitian: bool, **options: Any
) -> Any:
    a = _matrix(a, hermitian)
    spectrum = _decompose(interop.stop_gradient(a), hermitian, **options)
    da = from_lower(tangents[0]) if hermitian else _tall(tangents[0], a)
    (long, s, short), (dlong, ds, dshort) = _forward((da,), _tall(a, a), spectrum)
    if not compute_uv:
        return s, ds
    if _is_completed(a, full_matrices, options["subset_by_index"]):
        long, dlong = interop.frule_via_ad((dlong,), _completed, long)
    return _result(a, long, s, short), _result(a, dlong, ds, dshort)


@svd.rrule(lazy=True)
def _svd_reverse(
    a: Array, full_matrices: bool, compute_uv: bool, hermitian: bool, **options: Any
) -> Any:
    a = _matrix(a, hermitian)
    spectrum = _decompose(interop.stop_gradient(a), hermitian, **options)
    (long, s, short), of_triples = _reverse(_tall(a, a), spectrum)
    of_completion = None
    if compute_uv and _is_completed(a, full_matrices, options["subset_by_index"]):
        long, of_completion = interop.rrule_via_ad(_completed, long)

    def pullback(dy: Any) -> Any:
        dlong, ds, dshort = _from_result(a, *dy) if compute_uv else (ZeroTangent, dy, ZeroTangent)
        if of_completion is not None and present(dlong):
            (dlong,) = of_completion(dlong)
        da, _ = of_triples((dlong, ds, dshort))
        return onto_lower(da) if hermitian else _tall(da, a), None, None, None

    return _result(a, long, s, short) if compute_uv else s, pullback


@svd.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [2, 1], (2, 3), complex), False)
    tied = _samples.with_singular_values(rng, [3, 1, 1])
    untied_vectors = Example(tied, subset_by_index=(0, 0)).reduced(_samples.without_signs)
    yield untied_vectors.named("vectors beside a tie")
    tied_values = Example(tied, compute_uv=False).reduced(_samples.sum_of_cubes)
    yield tied_values.first_order().named("tied values")


def singular_values(a: Array, factors: Factors) -> Array:
    tall = Factors(*_from_result(a, factors.u, factors.s, adjoint(factors.v)))
    return _triples(_tall(a, a), _Spectrum(tall, _ties.Selection(0, tall.s.shape[-1], None)))[1]


@interop.primitive
def _triples(a: Array, spectrum: _Spectrum) -> tuple[Array, Array, Array]:
    """`u^H dA v = ds + s u^H du` and `[du; dv] = (s - H)^+ [dA v; dA^H u]` in other directions.

    The matrix is tall or square. The phase of v is held, so u turns for both, and v stays
    differentiable at a simple zero singular value, as a null vector should.
    """
    u, s, v = map(spectrum.selection.of, spectrum.factors)
    return u, s, v


def _averaged(x: Array, a: Array, s: Array, spectrum: _Spectrum) -> Array:
    """Zeros form a group of their own, which gets no share, so this too is its own adjoint."""
    (u, values, _), xp = spectrum.factors, interop.namespace(x)
    if _ties.clearly_apart(xp.concat([values, xp.zeros_like(values[..., :1])], axis=-1)):
        return x
    error = _ties.rounding_error(interop.stop_gradient(a), u)
    slopes = _slope(_ties.splice(s, values, spectrum.selection.start), values <= error)
    return slopes * _ties.averaging(values, error)(slopes * x)


@interop.primitive(elementwise=True)
def _slope(s: Array, zero: Array) -> Array:
    """A singular value is the `abs` of a smooth function. This is the least slope of that `abs`."""
    xp = interop.namespace(s)
    return xp.where(zero, 0.0, xp.ones_like(s))


@_slope.partials
def _slope_jumps(y: Array, s: Array, zero: Array) -> Any:
    xp = interop.namespace(s)
    return xp.where(zero, xp.nan, xp.zeros_like(s)), None


def _vanishing(spectrum: _Spectrum) -> Array:
    (_, s, _), selection = spectrum
    return selection.of(s <= _ties.tolerance(s) * largest(s))


def _where_unique(du: Array, spectrum: _Spectrum) -> Array:
    """NaN for the u of a zero value, if it could be any of a circle or a space of vectors."""
    u, xp = spectrum.factors.u, interop.namespace(du)
    ambiguous = is_complex(u) or u.shape[-2] > u.shape[-1]
    if not ambiguous or spectrum.selection.broadening is not None:
        return du
    vanishing = _vanishing(spectrum)[..., None, :]
    return du * xp.where(vanishing, xp.nan, xp.ones_like(u[..., :1, :1]))


def _turn(u: Array, s: Array, x: Array, spectrum: _Spectrum) -> Array:
    """`u i Im(u^H x) / s`, the turning of the phase. The map is its own adjoint."""
    if not is_complex(u):
        return 0.0
    xp, along, s = interop.namespace(u, x), column_dots(u, x), s[..., None, :]
    if (width := spectrum.selection.broadening) is not None:
        return u * imaginary(along) * _ties.reciprocal(s, s, s < 0, width)
    unit = unit_of(s)  # The derivative of a quotient squares the divisor.
    divisor = xp.where(_vanishing(spectrum)[..., None, :], 1.0, s / unit)
    return u * (imaginary(along) / unit / divisor)


@_triples.frule(lazy=True)
def _forward(tangents: Any, a: Array, spectrum: _Spectrum) -> Any:
    da, (u, s, v), (factors, selection) = dense(tangents[0], a), _triples(a, spectrum), spectrum
    moved = da @ _ties.splice(v, factors.v, selection.start)
    left = _ties.splice(u, factors.u, selection.start)
    ds = selection.of(_averaged(_ties.value_tangent(left, moved), a, s, spectrum))
    source = selection.of(moved), adjoint(da) @ u
    du, dv = _solve(a, (s[..., None, :],) * 2, (u, v), source, spectrum)
    du, dv = _ties.hold_phase((u, v), (du + _turn(u, s, source[0], spectrum), dv))
    return (u, s, v), (_where_unique(du, spectrum), ds, dv)


@_triples.rrule(lazy=True)
def _reverse(a: Array, spectrum: _Spectrum) -> Any:
    (u, s, v), (factors, selection) = _triples(a, spectrum), spectrum

    def with_values(ds: Any, extra: Array) -> Array:
        padded = _ties.splice(dense(ds, s), dense(ZeroTangent, factors.s), selection.start)
        shares = _averaged(padded, a, s, spectrum)
        bases = factors.u, factors.v
        return _ties.spectral_cotangent(shares, (u, v), bases, selection.start, extra)

    def pullback(cotangents: Any) -> Any:
        du, ds, dv = cotangents
        if not (present(du) or present(dv)):  # Unused vectors must bring in no NaN from a tie.
            return with_values(ds, 0.0), ZeroTangent
        du = _where_unique(dense(du, u), spectrum) if present(du) else dense(du, u)
        across = _ties.hold_phase_adjoint((u, v), (du, dense(dv, v)))
        x, y = _solve(a, (s[..., None, :],) * 2, (u, v), across, spectrum)
        x = x + _turn(u, s, du, spectrum)
        return (with_values(ds, x) if present(ds) else x @ adjoint(v)) + u @ adjoint(y), ZeroTangent

    return (u, s, v), pullback


@interop.primitive
def _solve(a: Array, w: Blocks, v: Blocks, r: Blocks, spectrum: _Spectrum) -> Blocks:
    factors, selection = spectrum
    values, own = selection.of(factors.s), selection.of(on_diagonal(a.shape[-1], a))
    if selection.broadening is None:
        return _singular.solve(factors, values, r, own, _vanishing(spectrum))
    return _singular.solve(factors, values, r, own, values < 0, selection.broadening)


_resolvent.define_rules(_solve, _singular.apply, _singular.outer, _resolvent.SEPARATE)
