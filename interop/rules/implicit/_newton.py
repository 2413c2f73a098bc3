"""Newton's method, with a line search, and without forming the Jacobian.

It judges by the size of Newton's step, which estimates the error. The residual has units of its
own, and may be small far from any root. A step that is small beside the whole state is only
*near*: it must also be small beside each element, or else each residual must be rounding noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import interop
from interop import Array

from .._solving import largest, norm, repeat_while
from ._linear import FEW, Jacobian, Solver, attempt, rough_solution
from ._rounding import Function, noise_near, term_sizes, widest_spacing
from ._settings import Settings

_MAX_STEPS = 200
_SHORTEST = 2.0**-40
_ROUGH = 1e-3
"""The `rtol` of a step far from the root, where the curvature of the function spoils it anyway."""
_WITHIN = 0.382
"""A place along a step that no period or symmetry shares with its ends."""
_PATIENCE = 4
"""Turns in a row that may fail to descend. Each learns more of the noise."""
_NOISY = 4
"""A residual may be this many times the noise that a few probes found in it."""


class _Newton(NamedTuple):
    x: Array
    residual: Array
    peak: Array
    """The largest that each element has been."""
    trace: Array
    """The latest residual of each equation that was not zero."""
    noise: Array
    """The residual that rounding explains, in each equation."""
    hidden: Array
    """The part of that which constants inside the function explain."""
    far: Array
    """Whether every step so far has been long. A loop that is traced or mapped ignores it."""
    going: Array
    converged: Array
    idle: Array
    steps: Array


def newton(
    fn: Function, x0: Array, solver: Solver, settings: Settings, answer: Array | None = None
) -> tuple[Array, Array]:
    """The last iterate, and whether it is a root.

    Another solver's `answer` must be near a root already. Its small elements are then finished.
    """
    xp, polishing = interop.namespace(x0), answer is not None
    # An error in a step only slows convergence, so it need not be solved to the last digit.
    loose = settings._replace(rtol=max(settings.eps**0.5, settings.rtol or 0))

    is_exact = interop.engine_of(x0).has_forward_mode
    rounding, left_over = settings.eps**0.875, max(4 * settings.eps, settings.rtol or 0)

    def jacobian(x: Array) -> Function:
        return Jacobian(fn, x) if is_exact else _differences(fn, x, x0, settings.eps)

    def turn(s: _Newton) -> _Newton:
        rough = bool(solver is None and x0.shape[0] > FEW and interop.concrete(s.far))
        source = xp.where(xp.abs(s.residual) <= s.hidden, 0, -s.residual)
        if rough:
            step = rough_solution(jacobian(s.x), source, settings._replace(rtol=_ROUGH))
            solved = xp.zeros_like(s.far)  # Only an accurate step estimates the error.
        else:
            step, solved = attempt(jacobian(s.x), source, solver, loose)
        reach = _reach(s.x, x0, settings)
        near = solved & (largest(step) <= reach)
        # Convergence is quadratic, so a step of sqrt(eps) may leave an error of only eps.
        short = xp.abs(step) <= settings.acceptable * xp.abs(s.x)
        # By Kantorovich, a bend of an eighth of the step is enough for there to be a root.
        bend = xp.abs(step) / 8
        bend = xp.minimum(bend, left_over * xp.abs(s.x)) if is_exact else bend
        last = solved & xp.all(short)
        last = last & xp.all(_is_straight(jacobian, s.x, step, bend, last))
        if not is_exact:  # Differences over a long way make any function look straight.
            terms = xp.maximum(term_sizes(jacobian(s.x), s.x, last), xp.abs(residual_at_first))
            last = last and xp.all(xp.abs(fn(s.x + step)) <= settings.goal * terms)
        x, residual, left = _line_search(fn, s.x, s.residual, s.noise, step, last)
        peak = xp.maximum(s.peak, xp.abs(x))

        def against_noise(x: Array) -> tuple[Array, Array, Array, Array]:
            # On the way to a root at zero, every step is long beside the element. So try zero.
            trial = xp.where(~short & (xp.abs(x) < settings.eps * peak), 0, x)
            # Underflow is rounding too, in an element and in a residual.
            terms = term_sizes(jacobian(trial), xp.abs(trial) + settings.tiny / rounding, unclear)
            noise = rounding * terms + xp.clip(rounding * largest(terms), None, settings.tiny)
            stalled = unclear & near & (left > 1 / 2)
            wanted = xp.where(stalled & (xp.abs(residual) > noise), xp.abs(residual), 0)
            wanted = xp.where(wanted > s.hidden, wanted / _NOISY, 0)
            spacings = xp.abs(step) / 64, xp.minimum(reach, widest_spacing(peak, settings.eps))
            # Far from zero a ripple is slight beside the terms too. Unlike noise, it has slopes.
            allowed = settings.eps**0.25 * xp.abs(step)
            is_flat = _is_straight(jacobian, x, step, allowed, xp.any(wanted > 0))
            slight = settings.eps**0.5 * terms
            slight = xp.where(is_flat & is_exact, slight, settings.eps**0.25 * slight)
            found = noise_near(fn, x, spacings, wanted, slight, s.steps)
            hidden = xp.where(near, xp.maximum(s.hidden, _NOISY * found), 0)
            noise = xp.maximum(noise, hidden)
            is_noise = near & xp.all(xp.abs(fn(trial)) <= noise)
            return xp.where(is_noise, trial, x), is_noise, noise, hidden

        # The noise of large equations may hide the progress of small ones, even far from the root.
        unclear, zeros = ~last & (near | (left == 1)), xp.zeros_like(x)
        x, converged, noise, hidden = interop.with_fallback(
            (x, last, zeros, zeros), ~unclear, against_noise, x
        )
        converged = converged & xp.all(xp.isfinite(residual))
        scale = xp.maximum(largest(x), largest(x0))
        far = s.far & (left < 1) & (largest(step) > _ROUGH**0.5 * scale)
        idle = xp.where(left < 1, 0, s.idle + 1)
        going = (idle < _PATIENCE) & ~converged & (near | (not polishing))
        trace = xp.where(residual == 0, s.trace, residual)
        return _Newton(
            x, residual, peak, trace, noise, hidden, far, going, converged, idle, s.steps + 1
        )

    x = x0 if answer is None else answer
    residual, peak = fn(x), xp.maximum(xp.abs(x0), xp.abs(x))
    going, residual_at_first = xp.asarray(xp.all(xp.isfinite(residual))), residual
    far, converged = going & (not polishing), xp.zeros_like(going)
    state = _Newton(
        x, residual, peak, residual, xp.zeros_like(x), xp.zeros_like(x), far, going, converged, 0, 0
    )
    limit = min(_MAX_STEPS, settings.max_steps)
    loop = repeat_while if polishing else interop.while_loop  # Supplied solvers may be host code.
    state = loop(lambda s: s.going & (s.steps < limit), turn, state)

    # A residual that decays for ever, as `exp(x)` does, ends by underflowing with its derivative.
    small = settings.tiny / settings.eps**2
    vanished = (state.trace != 0) & (xp.abs(state.trace) < small)
    slopes = term_sizes(jacobian(state.x), 1 + xp.abs(state.x), state.converged & xp.any(vanished))
    return state.x, state.converged & ~xp.any(vanished & (slopes < settings.tiny / settings.eps))


def _reach(x: Array, x0: Array, settings: Settings) -> Array:
    """The longest step that is near. At a root of zero, noise is on the scale of the start."""
    xp, start = interop.namespace(x), largest(x0)
    rounding = 64 * settings.eps * xp.where(start > 0, start, 1)
    return settings.acceptable * largest(x) + rounding


def _is_straight(
    jacobian: Callable[[Array], Function], x: Array, step: Array, allowed: Array, needed: Array
) -> Array:
    """For each equation, whether it bends along `step` by no more than a move of `allowed` makes.

    A step that is short beside `x` may be all that there is to a narrow valley or a pole. Far from
    zero, as a date is, it may span an inflection or a whole period, and end on the slope it began.
    """
    xp, here = interop.namespace(x), jacobian(x)
    others = jacobian(x + step), jacobian(x + _WITHIN * step)

    def bend(v: Array) -> Array:
        slope = here(v)
        return xp.maximum(*(xp.abs(there(v) - slope) for there in others))

    limit = term_sizes(here, xp.sign(step) * allowed, needed)
    return term_sizes(bend, step, needed) <= limit


def _differences(fn: Function, x: Array, x0: Array, eps: float) -> Function:
    """The Jacobian on plain NumPy, where no engine can give it."""
    xp = interop.namespace(x)
    typical = xp.maximum(xp.abs(x), xp.where(x0 == 0, 1, eps ** (1 / 3) * xp.abs(x0)))

    def apply(v: Array) -> Array:
        h = eps ** (1 / 3) / (largest(v / typical) or 1)
        return (fn(x + h * v) - fn(x - h * v)) / (2 * h)

    return apply


def _line_search(
    fn: Function, x: Array, residual: Array, noise: Array, step: Array, last: Array
) -> tuple[Array, Array, Array]:
    """Halve `step`, unless it is the `last`, until the residual beyond `noise` shrinks. Gives the
    point, its residual, and the fraction that is left: 1 if the search failed."""
    xp = interop.namespace(x)

    def excess(residual: Array) -> Array:
        return norm(xp.where(xp.abs(residual) <= noise, 0, residual))

    def descends(length: Array, residual: Array) -> Array:
        return excess(residual) < (1 - 1e-4 * length) * size

    size = excess(residual)
    length, residual = repeat_while(
        lambda s: ~(descends(*s) | last) & (s[0] > _SHORTEST),
        lambda s: (s[0] / 2, fn(x + s[0] / 2 * step)),
        (xp.ones_like(size), fn(x + step)),
    )
    left = xp.where(descends(length, residual), excess(residual) / size, 1)
    return x + length * step, residual, left
