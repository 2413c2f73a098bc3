"""A minimal residual solver for any real operator, as array code that compiles.

Each step adds a direction `u` whose image `c = A u` is orthonormal to the earlier images, and
removes `c` from the residual. With the whole history that is GMRES. Only the latest directions are
kept, which loses nothing if A is symmetric, definite or not: it is then MINRES.
"""

from collections.abc import Callable
from typing import NamedTuple

from array_api_compat import device

import interop
from interop import Array

from .._solving import largest, norm, with_row
from ._settings import Settings

Linear = Callable[[Array], Array]


class _Refinement(NamedTuple):
    x: Array
    residual: Array
    size: Array
    improving: Array
    steps: Array


def minimal_residual(
    apply: Linear, b: Array, settings: Settings, guess: Array | None = None
) -> tuple[Array, Array]:
    """The best `x` found for `apply(x) = b`, and whether it is good enough.

    A recurrence drifts from the residual that it claims, so each sweep starts from the true one.
    """
    xp, scale = interop.namespace(b), norm(b)
    goal = settings.goal * scale

    def improved(state: _Refinement, x: Array, steps: Array) -> _Refinement:
        residual = b - apply(x)
        size = norm(residual)
        best = [xp.where(size < state.size, *pair) for pair in zip((x, residual, size), state)]
        return _Refinement(best[0], best[1], best[2], size < state.size / 2, steps)

    def refine(state: _Refinement) -> _Refinement:
        unit, target = state.residual / state.size, goal / state.size / 4
        correction, steps = _sweep(apply, unit, target, state.steps, settings)
        return improved(state, state.x + state.size * correction, steps)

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
    apply: Linear, unit: Array, target: Array, steps: Array, settings: Settings
) -> tuple[Array, Array]:
    """Solve for a right side of norm 1. Also gives the count of steps, which starts at `steps`."""
    xp = interop.namespace(unit)

    def step(s: _Sweep) -> _Sweep:
        image = apply(s.candidate)
        scale = largest(image)
        image = image / scale
        overlap = s.images @ image
        image = image - overlap @ s.images
        # Gram-Schmidt is orthogonal to rounding only the second time.
        again = s.images @ image
        image = image - again @ s.images
        direction = s.candidate / scale - (overlap + again) @ s.directions
        length = xp.sqrt(xp.sum(image * image))
        is_new = length > 4 * settings.eps
        image, direction = image / length, xp.where(is_new, direction / length, 0)
        weight = xp.where(is_new, xp.sum(image * s.residual), 0)
        residual = s.residual - weight * image
        size = xp.where(is_new, xp.sqrt(xp.sum(residual * residual)), 0)
        # The residual is the better direction, unless it has hardly changed and so is not new.
        candidate = xp.where(size < 0.9 * s.size, residual / size, image)
        history = with_row(s.directions, s.steps, direction), with_row(s.images, s.steps, image)
        return _Sweep(s.x + weight * direction, residual, size, candidate, *history, s.steps + 1)

    shape = (settings.directions, unit.shape[0])
    directions, images = (xp.zeros(shape, dtype=unit.dtype, device=device(unit)) for _ in range(2))
    state = _Sweep(xp.zeros_like(unit), unit, xp.ones_like(target), unit, directions, images, steps)
    state = interop.while_loop(
        lambda s: (s.size > target) & (s.steps < settings.max_steps), step, state
    )
    return state.x, state.steps
