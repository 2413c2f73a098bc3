"""The iteration `x = step(x)`, and when to believe that it has converged.

A small move proves little, since a slow iteration makes small moves far from its limit. So it runs
until each element has stopped, or until what is left of the moves is rounding noise: small, no
longer shrinking, and with no steady direction.
"""

from collections.abc import Callable
from typing import NamedTuple

import interop
from interop import Array

from .._solving import known, largest
from .._values import truth
from ._settings import Settings

_STRIDE = 8
"""The steps that one test looks back over, since drift shows better over many."""


class _Iteration(NamedTuple):
    x: Array
    drift: Array
    """The last move of each element that has not stopped."""
    worst: Array
    settled: Array
    steps: Array
    ahead: Array
    """The steps that are still needed, if the moves go on shrinking at their latest rate."""


def iterate(step: Callable[[Array], Array], x0: Array, settings: Settings) -> tuple[Array, Array]:
    """The last iterate, and whether it is the limit."""
    xp, start = interop.namespace(x0), largest(x0)
    stride = min(_STRIDE, settings.max_steps)
    noise = settings.rtol or settings.eps ** (2 / 3)

    def turn(s: _Iteration) -> _Iteration:
        x, skipped = s.x, _untested_steps(s, settings.max_steps - stride)
        for _ in range(skipped):
            x = step(x)
        first, (previous, x) = x, _last_two(step, x, stride)
        drift, sizes = x - first, xp.abs(x)
        moves = xp.maximum(xp.abs(drift), xp.abs(x - previous))  # A cycle has no drift.
        scale = largest(sizes)
        # No relative test is ever met on the way to a limit of zero.
        floor = settings.eps * scale + settings.eps**0.5 * start
        moving = moves > settings.goal * (sizes + floor)
        worst = largest(xp.where(moving, moves, 0))
        drift = xp.where(moving, drift / worst, 0)
        is_noise = (s.worst <= worst) & (worst <= noise * (scale + floor))
        settled = (worst == 0) | (is_noise & (xp.sum(drift * s.drift) <= 0))
        ahead = (skipped + stride) * xp.log(settings.goal * scale / worst) / xp.log(worst / s.worst)
        return _Iteration(x, drift, worst, settled, s.steps + skipped + stride, ahead)

    unsettled = xp.zeros_like(start, dtype=xp.bool)
    state = _Iteration(x0, xp.zeros_like(x0), start + xp.inf, unsettled, 0, xp.zeros_like(start))
    state = interop.while_loop(lambda s: ~s.settled & (s.steps < settings.max_steps), turn, state)
    return state.x, state.settled & xp.all(xp.isfinite(state.x))


def _untested_steps(s: _Iteration, limit: int) -> int:
    """Unfused, a test costs several cheap steps. So go half of the way that is left without one,
    but no further than so far, since the rate may improve."""
    steps = known(s.steps)
    if not (steps and truth(s.ahead > 0)):
        return 0
    return max(0, int(min(float(s.ahead) / 2, steps, limit - steps))) // _STRIDE * _STRIDE


def _last_two(step: Callable[[Array], Array], x: Array, count: int) -> tuple[Array, Array]:
    if interop.engine_of(x).fuses:  # A compiler would compile each copy of the step.
        _, x = interop.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (1, x))
    else:
        for _ in range(count - 1):
            x = step(x)
    return x, step(x)
