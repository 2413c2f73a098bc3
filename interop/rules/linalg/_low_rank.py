"""The best approximation of a given rank."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from . import _delegate, _resolvent, _samples, _singular
from ._arguments import LinAlgError, integer, matrix
from ._matrices import adjoint, dense, identity, indices
from ._resolvent import Blocks
from ._singular import Factors


class _Cut(NamedTuple):
    """Which singular values are `kept`. None is beyond the first `width`, which is static."""

    factors: Factors
    kept: Array
    width: int


@interop.primitive(static="k")
def low_rank(A: Array, k: int) -> Array:
    """The matrix of rank at most `k` that is nearest to `A`: the truncated SVD, multiplied out.

    Derivatives are exact at ties among the kept values and among the dropped ones. At a tie across
    the cut the nearest matrix is not unique, and they are NaN.
    """
    a, k = _read(A, k)
    if k >= min(a.shape[-2:]):
        return a + 0
    u, s, v = (factor[..., :k] for factor in _singular.decompose(a))
    return (u * s[..., None, :]) @ adjoint(v)


def _read(a: Array, k: int) -> tuple[Array, int]:
    a, k = matrix("low_rank", "A", a), integer("low_rank", "k", k)
    if k < 0:
        raise LinAlgError(f"low_rank: argument 'k' is {k}. Pass a rank of 0 or more.")
    return a, k


def _composed(a: Array, k: int) -> Array:
    a, k = _read(a, k)
    if k >= min(a.shape[-2:]):
        return a + 0
    factors = _singular.decompose(interop.stop_gradient(a))
    return truncate(a, factors, indices(factors.s.shape[-1], a) < k, k)


_delegate.by_chain_rule(low_rank, _composed)


@low_rank.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_singular_values(rng, [3, 3, 1]), 2).named("kept values tied")


def truncate(a: Array, factors: Factors, kept: Array, width: int) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return adjoint(truncate(adjoint(a), factors.of_adjoint(), kept, width))
    u, core, v = _subspaces(a, _Cut(factors, kept, width))
    return u @ core @ adjoint(v)


@interop.primitive
def _subspaces(a: Array, cut: _Cut) -> tuple[Array, Array, Array]:
    """Bases U and V of the kept subspaces, and the core `M = U^H A V`.

    The bases move only out of their subspaces, and M leaves the diagonal to make up for it:
    `dM = U^H dA V`. So no gap between two kept values, or two dropped ones, is ever divided by.
    """
    xp, kept = interop.namespace(a), cut.kept[..., None, : cut.width]
    u, s, v = cut.factors
    u, s, v = (xp.where(kept, x[..., : cut.width], 0.0) for x in (u, s[..., None, :], v))
    return u, identity(cut.width, a) * s, v


@_subspaces.frule(lazy=True)
def _forward(tangents: Any, a: Array, cut: _Cut) -> Any:
    u, core, v = _subspaces(a, cut)
    moved = _singular.apply(dense(tangents[0], a), (u, v))
    du, dv = _solve(a, (core, adjoint(core)), (u, v), moved, cut)
    return (u, core, v), (du, adjoint(u) @ moved[0], dv)


@_subspaces.rrule
def _reverse(a: Array, cut: _Cut) -> Any:
    u, core, v = _subspaces(a, cut)

    def pullback(cotangents: Blocks) -> Any:
        du, dcore, dv = cotangents
        x, y = _solve(a, (adjoint(core), core), (u, v), (du, dv), cut)
        return _singular.outer((x + u @ dcore, y), (u, v)), ZeroTangent

    return (u, core, v), pullback


@interop.primitive
def _solve(a: Array, w: Blocks, v: Blocks, r: Blocks, cut: _Cut) -> Blocks:
    unused = ~cut.kept[..., : cut.width]
    excluded = cut.kept[..., :, None] | unused[..., None, :]
    return _singular.solve(cut.factors, cut.factors.s[..., : cut.width], r, excluded, unused)


_resolvent.define_rules(_solve, _singular.apply, _singular.outer, _resolvent.SUBSPACE)
