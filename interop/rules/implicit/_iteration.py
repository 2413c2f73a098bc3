"""The iteration `x = step(x)`, and when to believe that it has converged.

A small move proves little, since a slow iteration makes small moves far from its limit. So it runs
until each element has stopped, or until what is left of the moves is rounding noise: small, no
longer shrinking, and with no steady direction.
"""

from collections.abc import Callable
from typing import NamedTuple

import interop
from interop import Array

from .._solving import largest
from ._settings import Settings

_STRIDE = 8
"""Steps between tests. A test costs as much as a cheap step, and drift shows better over many."""


class _Iteration(NamedTuple):
    x: Array
    drift: Array
    """The last move of each element that has not stopped."""
    worst: Array
    settled: Array
    steps: Array


def iterate(step: Callable[[Array], Array], x0: Array, settings: Settings) -> tuple[Array, Array]:
    """The last iterate, and whether it is the limit."""
    xp, start = interop.namespace(x0), largest(x0)
    stride = min(_STRIDE, settings.max_steps)
    noise = settings.rtol or settings.eps ** (2 / 3)

    def turn(s: _Iteration) -> _Iteration:
        previous, x = _last_two(step, s.x, stride)
        drift, sizes = x - s.x, xp.abs(x)
        moves = xp.maximum(xp.abs(drift), xp.abs(x - previous))  # A cycle has no drift.
        scale = largest(sizes)
        # No relative test is ever met on the way to a limit of zero.
        floor = settings.eps * scale + settings.eps**0.5 * start
        moving = moves > settings.goal * (sizes + floor)
        worst = largest(xp.where(moving, moves, 0))
        drift = xp.where(moving, drift / worst, 0)
        is_noise = (s.worst <= worst) & (worst <= noise * (scale + floor))
        settled = (worst == 0) | (is_noise & (xp.sum(drift * s.drift) <= 0))
        return _Iteration(x, drift, worst, settled, s.steps + stride)

    unsettled = xp.zeros_like(start, dtype=xp.bool)
    state = _Iteration(x0, xp.zeros_like(x0), start + xp.inf, unsettled, 0)
    state = interop.while_loop(lambda s: ~s.settled & (s.steps < settings.max_steps), turn, state)
    return state.x, state.settled & xp.all(xp.isfinite(state.x))


def _last_two(step: Callable[[Array], Array], x: Array, count: int) -> tuple[Array, Array]:
    if interop.engine_of(x).fuses:  # A compiler would compile each copy of the step.
        _, x = interop.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, step(s[1])), (1, x))
    else:
        for _ in range(count - 1):
            x = step(x)
    return x, step(x)
