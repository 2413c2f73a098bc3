"""The iteration `x = step(x)`, and when to believe that it has converged.

A small move proves little, since a slow iteration makes small moves far from its limit. So it runs
until each element has stopped, or until what is left of the moves is rounding noise: small, no
longer shrinking, and with no steady direction. Each element is judged on its own scale.
"""

from typing import NamedTuple

import interop
from interop import Array

from .._solving import eager_count, largest, repeat_if, repeat_while
from ._rounding import Function, noise_near, term_sizes, widest_spacing
from ._settings import Settings

_STRIDE = 8
"""The steps that one test looks back over, since drift shows better over many."""


_AMPLIFIED = 1024
"""How far below its moves to seek the noise of a step, which a slow iteration magnifies."""


class _Iteration(NamedTuple):
    x: Array
    peak: Array
    """The largest that each element has been."""
    drift: Array
    """The last move of each element that has not stopped."""
    worst: Array
    settled: Array
    steps: Array
    examined: Array
    """The count of steps when the moves last looked like noise, and were not."""
    ahead: Array
    """The steps that are still needed, if the moves go on shrinking at their latest rate."""


def iterate(step: Function, x0: Array, settings: Settings) -> tuple[Array, Array]:
    """The last iterate, and whether it is the limit."""
    xp, start = interop.namespace(x0), largest(x0)
    stride = min(_STRIDE, settings.max_steps)

    def turn(s: _Iteration) -> _Iteration:
        x, skipped = s.x, _untested_steps(s, settings.max_steps - stride)
        for _ in range(skipped):
            x = step(x)
        first, (previous, x) = x, _last_two(step, x, stride)
        steps, drift, sizes = s.steps + skipped + stride, x - first, xp.abs(x)
        moves = xp.maximum(xp.abs(drift), xp.abs(x - previous))  # A cycle has no drift.
        scale = largest(sizes)
        underflow = xp.clip(settings.goal * scale, None, settings.tiny)
        moving = moves > settings.goal * sizes + underflow
        worst = largest(xp.where(moving, moves, 0))
        drift, settled = xp.where(moving, drift, 0), worst == 0

        # Noise is small beside the whole state, but so is all that a small element does. To tell
        # them apart takes many steps, so the waits between examinations grow with the count.
        is_small = worst <= settings.noise * (scale + settings.eps**0.5 * start)
        suspect = is_small & (s.worst <= worst) & _is_aimless(drift, s.drift, worst)
        due = suspect & (8 * steps > 9 * s.examined)
        if interop.concrete(due) is not False:
            rest, is_noise = _examine(
                step, x, s.peak, moves, (drift, s.drift), due, steps, settings
            )
            x, settled = xp.where(is_noise, rest, x), settled | is_noise

        # No relative test is ever met on the way to a limit of zero.
        peak = xp.maximum(s.peak, sizes)
        if interop.concrete(is_small) is not False:
            faded = moving & (sizes < settings.eps * peak)
            x = _without_faded(step, x, faded, is_small & ~settled & xp.any(faded), settings)

        ahead = (skipped + stride) * xp.log(settings.goal * scale / worst) / xp.log(worst / s.worst)
        examined = xp.where(due, steps, s.examined)
        return _Iteration(x, peak, drift, worst, settled, steps, examined, ahead)

    zeros, zero = xp.zeros_like(x0), xp.zeros_like(start)
    unsettled = xp.zeros_like(start, dtype=xp.bool)
    state = _Iteration(x0, xp.abs(x0), zeros, start + xp.inf, unsettled, 0, 0, zero)
    state = interop.while_loop(lambda s: ~s.settled & (s.steps < settings.max_steps), turn, state)
    return state.x, state.settled & xp.all(xp.isfinite(state.x))


def _is_aimless(drift: Array, earlier: Array, scales: Array) -> Array:
    return interop.namespace(drift).sum((drift / scales) * (earlier / scales)) <= 0


def _examine(
    step: Function,
    x: Array,
    peak: Array,
    moves: Array,
    drifts: tuple[Array, Array],
    needed: Array,
    seed: Array,
    settings: Settings,
) -> tuple[Array, Array]:
    """A point beside `x`, and whether rounding is all that moves each of its elements."""
    xp, noise, nudge = (
        interop.namespace(x),
        settings.noise,
        min(8 * settings.noise, settings.noise**0.5),
    )

    # An element has the scale of its terms. One that is at rest adds only its own rounding.
    weights = xp.where(moves > 0, x, x * (16 * settings.eps / noise))
    unclear = needed & xp.any(moves > noise * xp.abs(x))
    image = repeat_if(unclear, step, x, 1)
    terms = term_sizes(lambda v: step(x + v) - image, nudge * weights, unclear) / nudge
    scales = xp.abs(x) + terms + settings.tiny / settings.eps

    # Constants inside `step` are terms too.
    wanted = xp.where(needed & (moves > noise * scales), moves / noise * settings.eps, 0)
    widest = xp.minimum(xp.maximum(noise * largest(x), moves), widest_spacing(peak, settings.eps))
    slight = settings.acceptable * scales
    hidden = noise_near(step, x, (moves / _AMPLIFIED, widest), wanted, slight, seed)
    scales = scales + hidden / settings.eps
    quiet = moves <= noise * scales

    # A slow drift is never an echo, though each of its steps is small.
    steady = xp.sign(drifts[0]) * xp.sign(drifts[1]) > 0
    allowed = xp.where(steady & ~quiet, xp.minimum(noise * scales, moves / 32), noise * scales)
    rest, restless = _without_echoes(step, x, allowed, needed & ~quiet)

    drift = xp.where(quiet & (moves > settings.goal * scales), drifts[0], 0)
    return rest, needed & ~xp.any(restless) & _is_aimless(drift, drifts[1], scales)


def _without_echoes(step: Function, x: Array, allowed: Array, loud: Array) -> tuple[Array, Array]:
    """Where `x` comes to rest if only moves beyond those `allowed` are made, and what does not.

    An element that only echoes the noise of others then stops. One that they hold on the edge of
    its own rounding does not, but it will from one of the next few iterates, and a cycle will not.
    """
    xp = interop.namespace(x)

    def relax(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, y, moved = state
        image = step(y)
        holds = xp.abs(image - y) <= allowed
        return count + 1, xp.where(holds, y, image), moved | (~holds & (count >= _STRIDE))

    def attempt(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, start, _, restless = state
        _, y, moved = repeat_if(xp.any(restless), relax, (0, start, restless & False), 2 * _STRIDE)
        return count + 1, step(start), y, restless & moved

    start = 0, x, x, loud | xp.any(loud)
    return repeat_while(lambda s: xp.any(s[3]) & (s[0] < _STRIDE // 2), attempt, start)[2:]


def _without_faded(
    step: Function, x: Array, faded: Array, needed: Array, settings: Settings
) -> Array:
    """`x` with zero for the `faded` elements, if `step` is linear in them down to underflow, and
    so holds no smaller limit."""
    xp = interop.namespace(x)

    def attempt(x: Array) -> Array:
        sizes = xp.where(faded, xp.abs(x), 0)
        ratio = xp.clip(settings.tiny / settings.eps**2 / largest(sizes), None, settings.eps)
        bound = ratio * (xp.abs(step(x)) + settings.acceptable * sizes) + settings.tiny
        shrinks = xp.abs(step(xp.where(faded, ratio * x, x))) <= bound
        return xp.where(faded & xp.all(shrinks | ~faded), 0, x)

    return repeat_if(needed, attempt, x, 1)


def _untested_steps(s: _Iteration, limit: int) -> int:
    """Unfused, a test costs several cheap steps. So go half of the way that is left without one,
    but no further than so far, since the rate may improve. Noise has no rate."""
    steps = eager_count(s.steps)
    if not (steps and interop.concrete((s.ahead > 0) & (s.examined == 0))):
        return 0
    return max(0, int(min(float(s.ahead) / 2, steps, limit - steps))) // _STRIDE * _STRIDE


def _last_two(step: Function, x: Array, count: int) -> tuple[Array, Array]:
    if interop.engine_of(x).fuses:  # A compiler would compile each copy of the step.
        _, x = interop.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (1, x))
    else:
        for _ in range(count - 1):
            x = step(x)
    return x, step(x)
