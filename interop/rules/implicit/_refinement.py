"""Iterative refinement, until each equation holds on its own scale.

A solver makes the norm of the residual small, which says nothing of equations whose terms are
smaller still. So it is run again on the residual of only those that fail, until
`|b - A x| <= tolerance * (|b| + |A| |x|)` in every row. By Oettli and Prager, `x` then solves a
system whose every coefficient is that close to the given one, whatever the units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import interop
from interop import Array

from .._solving import largest, norm, scattered
from ._krylov import Linear
from ._rounding import term_sizes
from ._settings import Settings

Correction = Callable[[Array, Array], tuple[Array, Array]]
"""`correct(r, goal)` gives a `d` that leaves about `goal` of `A d = r`, and whether it could."""

_PATIENCE = 3
"""Rounds in a row that may fail to halve the least residual so far."""


class _Round(NamedTuple):
    x: Array
    residual: Array
    source: Array
    """The part of the residual that the next round is for."""
    terms: Array
    """The size of each equation."""
    peak: Array
    """The largest that each unknown has been, of late."""
    solved: Array
    confirmed: Array
    least: Array
    idle: Array


def refined(
    apply: Linear, b: Array, correct: Correction, settings: Settings, loop: Callable[..., Any]
) -> tuple[Array, Array, Array]:
    """An `x` for `apply(x) = b`, whether it is good enough, and the size of each equation."""
    xp = interop.namespace(b)
    tolerance, underflow = settings.each, settings.tiny / settings.each
    floor = xp.clip(tolerance * largest(b), None, settings.tiny)

    def unmet(residual: Array, terms: Array) -> Array:
        return xp.where(xp.abs(residual) <= tolerance * terms + floor, 0, residual)

    def turn(s: _Round) -> _Round:
        finest = xp.min(xp.where(s.source == 0, xp.inf, s.terms))
        goal = xp.clip(settings.goal * finest / norm(s.source), settings.goal, 1 / 16)
        goal = xp.where(s.confirmed, xp.clip(goal, None, settings.acceptable), goal)
        correction, solved = correct(s.source, goal)
        correction = xp.where(s.confirmed, 0, correction)  # That round is only a test.
        # What a correction all but cancels was the solver's noise around a smaller number.
        cancelled = xp.abs(s.x + correction) < settings.eps**0.5 * xp.abs(s.x)
        correction = xp.where(cancelled, -s.x, correction)
        x = s.x + correction
        # Updated so, a residual is free of the noise of a product with all of `x`, which an FFT
        # spreads to every row.
        residual = s.residual - apply(correction)
        unclear = xp.any(unmet(residual, xp.abs(b)) != 0)
        terms = xp.abs(b) + term_sizes(apply, xp.abs(x) + underflow, unclear)
        # But it keeps the rounding of earlier terms. So rows start afresh if those have shrunk.
        shrunk = xp.abs(x) < s.peak / 16
        stale = term_sizes(apply, xp.where(shrunk, s.peak, 0), xp.any(shrunk)) > terms
        if interop.concrete(xp.any(stale)) is not False:
            residual = xp.where(stale, b - apply(x), residual)
        terms = xp.where(stale, terms, xp.maximum(terms, s.terms))
        peak = xp.maximum(xp.where(shrunk, 0, s.peak), xp.abs(x))
        source = unmet(residual, terms)
        size = largest(source)
        idle = xp.where(size <= s.least / 2, 0, s.idle + 1)
        least = xp.where(size > 0, xp.minimum(size, s.least), s.least)
        # Terms that drown an equation's right side may come from its neighbours, or from a huge
        # null vector. Only in the first case can what is left of that right side be solved for.
        confirming = (size == 0) & ~s.confirmed
        counts = xp.abs(b) > settings.eps * terms / 16
        drowned = counts & (xp.abs(residual) > xp.abs(b) / 64 + floor)
        source = xp.where(confirming & drowned, residual, source)
        return _Round(
            x, residual, source, terms, peak, solved, s.confirmed | confirming, least, idle
        )

    def going(s: _Round) -> Array:
        return s.solved & xp.any(s.source != 0) & (s.idle < _PATIENCE)

    zeros, finite = xp.zeros_like(b), xp.asarray(xp.all(xp.isfinite(b)))
    state = _Round(zeros, b, b, xp.abs(b), zeros, finite, finite & False, largest(b), 0)
    if b.shape[0]:
        state = loop(going, turn, state)
    # Rounding can make a huge null vector pass for a solution. No equation then shows its `b`.
    uneven = state.x * scattered(b)
    is_lost = xp.any(b != 0) & xp.all(xp.abs(b) <= 16 * settings.eps * xp.abs(apply(uneven)))
    return state.x, state.solved & xp.all(state.source == 0) & ~is_lost, state.terms
