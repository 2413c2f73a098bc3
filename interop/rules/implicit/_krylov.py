"""A minimal residual solver for any real operator, as array code that compiles.

Each step adds a direction `u` whose image `c = A u` is orthonormal to the earlier images, and
removes `c` from the residual. With the whole history that is GMRES. Only the latest directions are
kept, which loses nothing if A is symmetric, definite or not: it is then MINRES. For such an
A, conjugate residuals take the same steps in a third of the passes, unless they break down.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import eager_count, largest, norm, with_row
from ._settings import Settings

Linear = Callable[[Array], Array]

_FIRST_ROWS = 16


class _Refinement(NamedTuple):
    x: Array
    residual: Array
    size: Array
    improving: Array
    steps: Array


def minimal_residual(
    apply: Linear,
    b: Array,
    goal: Array | float,
    settings: Settings,
    guess: Array | None = None,
    *,
    symmetric: bool = False,
) -> tuple[Array, Array]:
    """The best `x` found for `apply(x) = b`, and whether it leaves only `goal` of `b`.

    A recurrence drifts from the residual that it claims, so each sweep starts from the true one.
    """
    xp, scale = interop.namespace(b), norm(b)
    goal, sweep = goal * scale, _conjugate_residuals if symmetric else _sweep

    def improved(state: _Refinement, x: Array, steps: Array) -> _Refinement:
        residual = b - apply(x)
        size = norm(residual)
        best = [xp.where(size < state.size, *pair) for pair in zip((x, residual, size), state)]
        return _Refinement(best[0], best[1], best[2], size < state.size / 2, steps)

    def refine(state: _Refinement) -> _Refinement:
        unit, target = state.residual / state.size, goal / state.size / 4
        correction, steps = sweep(apply, unit, target, settings.max_steps - state.steps, settings)
        return improved(state, state.x + state.size * correction, state.steps + steps)

    state = _Refinement(xp.zeros_like(b), b, scale, xp.asarray(xp.isfinite(scale)), 0)
    if guess is not None:
        state = improved(state, guess, 0)._replace(improving=state.improving)
    state = interop.while_loop(
        lambda s: s.improving & (s.size > goal) & (s.steps < settings.max_steps), refine, state
    )
    stalled_close = (state.steps < settings.max_steps) & (state.size <= settings.acceptable * scale)
    return state.x, xp.isfinite(scale) & ((state.size <= goal) | stalled_close)


class _Sweep(NamedTuple):
    x: Array
    residual: Array
    size: Array
    """The residual's norm, or zero once there is no new direction."""
    candidate: Array
    directions: Array
    images: Array
    steps: Array


def _sweep(
    apply: Linear, unit: Array, target: Array, limit: Array, settings: Settings
) -> tuple[Array, Array]:
    """Solve for a right side of norm 1. Also gives the count of steps, at most `limit`."""
    xp = interop.namespace(unit)

    def step(s: _Sweep) -> _Sweep:
        image = apply(s.candidate)
        scale = largest(image)
        image, direction = _orthogonalized(image / scale, s.candidate / scale, s)
        length = xp.sqrt(image @ image)
        is_new = length > 4 * settings.eps
        image, direction = image / length, xp.where(is_new, direction / length, 0)
        weight = xp.where(is_new, image @ s.residual, 0)
        residual = s.residual - weight * image
        size = xp.where(is_new, xp.sqrt(residual @ residual), 0)
        # The residual is the better direction, unless it has hardly changed and so is not new.
        candidate = xp.where(size < 0.9 * s.size, residual / size, image)
        owned = bool(eager_count(s.steps))
        directions = with_row(s.directions, s.steps, direction, owned=owned)
        images = with_row(s.images, s.steps, image, owned=owned)
        x = s.x + weight * direction
        return _Sweep(x, residual, size, candidate, directions, images, s.steps + 1)

    shape = (settings.directions, unit.shape[0])
    directions, images = (xp.zeros(shape, dtype=unit.dtype, device=device(unit)) for _ in range(2))
    state = _Sweep(xp.zeros_like(unit), unit, xp.ones_like(target), unit, directions, images, 0)
    state = interop.while_loop(lambda s: (s.size > target) & (s.steps < limit), step, state)
    return state.x, state.steps


def _orthogonalized(image: Array, direction: Array, s: _Sweep) -> tuple[Array, Array]:
    """`image` without its part along the earlier images, and the direction that leads to that."""
    kept = s.images.shape[0]

    def without(count: int | None, image: Array) -> tuple[Array, Array]:
        images, directions = s.images[:count], s.directions[:count]
        overlap = images @ image
        image = image - overlap @ images
        # Gram-Schmidt is orthogonal to rounding only the second time.
        again = images @ image
        return image - again @ images, direction - (overlap + again) @ directions

    filled = eager_count(s.steps)
    if filled is not None or kept <= 2 * _FIRST_ROWS:
        return without(filled, image)
    # Compiled shapes are fixed, so a few branches each read a length of the history.
    pair, fewer, count = without(_FIRST_ROWS, image), _FIRST_ROWS, 4 * _FIRST_ROWS
    while fewer < kept:
        is_other = (s.steps <= fewer) | ((s.steps > count) & (count < kept))
        pair = interop.with_fallback(pair, is_other, functools.partial(without, count), image)
        fewer, count = count, 4 * count
    return pair


class _Conjugates(NamedTuple):
    x: Array
    residual: Array
    square: Array
    """Of the residual's norm, or zero once that has grown."""
    direction: Array
    image: Array
    energy: Array
    """`r . A r`, for the residual that gave the direction."""
    steps: Array


def _conjugate_residuals(
    apply: Linear, unit: Array, target: Array, limit: Array, settings: Settings
) -> tuple[Array, Array]:
    """As `_sweep`, for a symmetric operator. The result is NaN if an energy is zero."""
    xp = interop.namespace(unit)

    def step(s: _Conjugates) -> _Conjugates:
        applied = apply(s.residual)
        energy = s.residual @ applied
        ratio = energy / s.energy
        direction, image = s.residual + ratio * s.direction, applied + ratio * s.image
        weight = energy / (image @ image)
        residual = s.residual - weight * image
        square = residual @ residual
        square = xp.where(square <= (1 + settings.eps**0.5) * s.square, square, 0)
        x = s.x + weight * direction
        return _Conjugates(x, residual, square, direction, image, energy, s.steps + 1)

    zeros, one = xp.zeros_like(unit), xp.ones_like(target)
    state = _Conjugates(zeros, unit, one, zeros, zeros, one, 0)
    state = interop.while_loop(lambda s: (s.square > target**2) & (s.steps < limit), step, state)
    return state.x, state.steps
