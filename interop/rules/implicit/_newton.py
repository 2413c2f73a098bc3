"""Newton's method, with a line search, and without forming the Jacobian.

It judges by the size of Newton's step, which estimates the error. The residual has units of its
own, and may be small far from any root.
"""

from collections.abc import Callable
from typing import NamedTuple

import interop
from interop import Array

from .._solving import largest, norm
from .._values import truth
from ._linear import FEW, Jacobian, Solver, attempt
from ._settings import Settings

Function = Callable[[Array], Array]

_MAX_STEPS = 200
_SHORTEST = 2.0**-40
_ROUGH = 1e-3
"""The `rtol` of a step far from the root, where the curvature of the function spoils it anyway."""


class _Newton(NamedTuple):
    x: Array
    residual: Array
    far: Array
    """Whether every step so far has been long. A loop that is traced or mapped ignores it."""
    going: Array
    converged: Array
    steps: Array


def newton(fn: Function, x0: Array, solver: Solver, settings: Settings) -> tuple[Array, Array]:
    """The last iterate, and whether it is a root."""
    xp = interop.namespace(x0)
    tolerance = settings.acceptable

    def turn(s: _Newton) -> _Newton:
        rough = bool(solver is None and x0.shape[0] > FEW and truth(s.far))
        accuracy = settings._replace(rtol=_ROUGH) if rough else settings
        step, solved = _newton_step(fn, s.x, s.residual, x0, solver, accuracy)
        solved = solved & (not rough)  # Only an accurate step estimates the error.
        # Convergence is quadratic, so taking a step of sqrt(eps) leaves an error of eps.
        floor = settings.eps * xp.maximum(largest(s.x), largest(x0))
        last = solved & xp.all(xp.abs(step) <= tolerance * (xp.abs(s.x) + floor))
        near = solved & _is_small(step, s.x, x0, settings)
        x, residual, descended = _line_search(fn, s.x, s.residual, step, near)
        converged = (last | (near & ~descended)) & xp.all(xp.isfinite(residual))
        # On the way to a root at zero, every step is long beside x itself.
        scale = xp.maximum(largest(x), largest(x0))
        far = s.far & descended & (largest(step) > _ROUGH**0.5 * scale)
        return _Newton(x, residual, far, (descended | rough) & ~converged, converged, s.steps + 1)

    residual = fn(x0)
    going = xp.asarray(xp.all(xp.isfinite(residual)))
    state = _Newton(x0, residual, going, going, xp.zeros_like(going), 0)
    limit = min(_MAX_STEPS, settings.max_steps)
    state = interop.while_loop(lambda s: s.going & (s.steps < limit), turn, state)
    return state.x, state.converged


def is_root(fn: Function, x: Array, x0: Array, solver: Solver, settings: Settings) -> Array:
    """Whether another solver's answer passes the test that Newton's own would have to."""
    step, solved = _newton_step(fn, x, fn(x), x0, solver, settings)
    return solved & _is_small(step, x, x0, settings)


def _is_small(step: Array, x: Array, x0: Array, settings: Settings) -> Array:
    """Near a root at zero, the rounding of the residual is on the scale of the start."""
    xp, start = interop.namespace(x), largest(x0)
    rounding = 64 * settings.eps * xp.where(start > 0, start, 1)
    return largest(step) <= settings.acceptable * largest(x) + rounding


def _newton_step(
    fn: Function, x: Array, residual: Array, x0: Array, solver: Solver, settings: Settings
) -> tuple[Array, Array]:
    # An error in a step only slows convergence, so it need not be solved to the last digit.
    loose = settings._replace(rtol=max(settings.eps**0.5, settings.rtol or 0))
    by_engine = interop.engine_of(x).has_forward_mode
    jacobian = Jacobian(fn, x) if by_engine else _differences(fn, x, x0, settings.eps)
    return attempt(jacobian, -residual, solver, loose)


def _differences(fn: Function, x: Array, x0: Array, eps: float) -> Function:
    """The Jacobian on plain NumPy, where no engine can give it."""
    xp = interop.namespace(x)
    typical = xp.maximum(xp.abs(x), xp.where(x0 == 0, 1, eps ** (1 / 3) * xp.abs(x0)))

    def apply(v: Array) -> Array:
        h = eps ** (1 / 3) / (largest(v / typical) or 1)
        return (fn(x + h * v) - fn(x - h * v)) / (2 * h)

    return apply


def _line_search(
    fn: Function, x: Array, residual: Array, step: Array, near: Array
) -> tuple[Array, Array, Array]:
    """Halve `step` until the residual shrinks. If `near` a root, only noise can prevent that."""
    xp, size = interop.namespace(x), norm(residual)

    def descends(length: Array, residual: Array) -> Array:
        return norm(residual) < (1 - 1e-4 * length) * size

    length, residual = interop.while_loop(
        lambda s: ~(descends(*s) | near) & (s[0] > _SHORTEST),
        lambda s: (s[0] / 2, fn(x + s[0] / 2 * step)),
        (xp.ones_like(size), fn(x + step)),
    )
    return x + length * step, residual, descends(length, residual)
