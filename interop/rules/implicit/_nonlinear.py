"""Fixed points and roots.

Both solve `F(x, params) = 0`. With `J` the Jacobian of `F` in `x` at the solution, differentiating
that gives `J dx = -F_params dparams`. The solution does not depend on where the search began.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from .._solving import Field, check_options, flat_problem, largest, nan_unless_finite, norm
from ._iteration import iterate
from ._krylov import minimal_residual
from ._linear import (
    FEW,
    Displacement,
    Jacobian,
    Solver,
    if_regular,
    pull_parameters,
    push_parameters,
    solve,
    supplied,
)
from ._newton import newton
from ._repeating import refuse_if_random, require_solution, witnessed
from ._rounding import term_sizes
from ._settings import Settings


@interop.primitive
def fixed_point(
    step: Callable[[Any, Any], Any],
    x0: Any,
    params: Any,
    *,
    solver: Solver = None,
    linear_solver: Solver = None,
    rtol: float | None = None,
    max_steps: int = 10_000,
    history: int | None = None,
) -> Any:
    """The tree `x` for which `x = step(x, params)`, found by iterating `step` from `x0`.

    Args:
        solver: `solver(fn, x0)` returns the `x` with `x = fn(x)`. Its answer is checked.
        linear_solver: For the derivative, as `solver` is for `linear_solve`.
        rtol: The relative move at which to stop. By default, as small as rounding allows.
        max_steps: A limit on the iterations, and on the products in each linear solve.
        history: As for `linear_solve`.
    """
    check_options("fixed_point", rtol=rtol, max_steps=max_steps, history=history)
    field, start = flat_problem("fixed_point", "step", step, x0, params)
    settings = Settings("fixed_point", field.domain, rtol, max_steps, history, solver is None)
    return _solved(Displacement(field), start, solver, linear_solver, settings)


@interop.primitive
def root(
    residual: Callable[[Any, Any], Any],
    x0: Any,
    params: Any,
    *,
    solver: Solver = None,
    linear_solver: Solver = None,
    rtol: float | None = None,
    max_steps: int = 10_000,
    history: int | None = None,
) -> Any:
    """The tree `x` for which `residual(x, params) = 0`, found by Newton's method from `x0`.

    The options are those of `fixed_point`, but `solver(fn, x0)` returns the `x` with `fn(x) = 0`,
    and `rtol` is the size of Newton's last step, relative to `x`.
    """
    check_options("root", rtol=rtol, max_steps=max_steps, history=history)
    field, start = flat_problem("root", "residual", residual, x0, params, any_range=True)
    settings = Settings("root", field.domain, rtol, max_steps, history)
    return _solved(field, start, solver, linear_solver, settings)


def _cosine_step(x: Array, p: Array) -> Array:
    xp = interop.namespace(x, p)
    return p * xp.cos(xp.flip(x))


def _cubic(x: Array, p: Array) -> Array:
    return x**3 + 2 * x + interop.namespace(x, p).flip(x) - p


@fixed_point.examples
def _fixed_point_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_cosine_step, np.ones(2), rng.uniform(0.3, 0.7, size=2)).fixed("x0")


@root.examples
def _root_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_cubic, np.ones(2), rng.uniform(3, 5, size=2)).fixed("x0")


_Equation = Field | Displacement


def _solved(
    equation: _Equation, x0: Array, solver: Solver, linear: Solver, settings: Settings
) -> Any:
    solver = supplied(settings.function, "solver", solver)
    linear = supplied(settings.function, "linear_solver", linear)
    x = _solution(equation, x0, solver, linear, settings=settings)
    field = _field(equation)
    return field.state(witnessed(field, x, settings))


def _field(equation: _Equation) -> Field:
    return equation if isinstance(equation, Field) else equation.step


@interop.primitive
def _solution(
    equation: _Equation, x0: Array, solver: Solver, linear: Solver, *, settings: Settings
) -> Array:
    with np.errstate(all="ignore"):
        if solver is not None:
            x, converged = _by_solver(equation, x0, solver, linear, settings)
            advice = "The solver's answer is not a solution: tighten its tolerance, or raise rtol."
        elif isinstance(equation, Displacement):
            x, converged = iterate(equation.step, x0, settings)
            advice = "If 'step' contracts slowly, raise max_steps or rtol. If not at all, use root."
        else:
            refuse_if_random(equation, x0, settings)  # Each linear solve would fail slowly.
            x, converged = newton(equation, x0, linear, settings)
            advice = "Check that there is a root and start nearer to it, or supply a solver."
    advice = f"{settings.function} did not converge. {advice}"
    return require_solution(converged, x, equation, x0, settings, advice)


def _by_solver(
    equation: _Equation, x0: Array, solver: Any, linear: Solver, settings: Settings
) -> tuple[Array, Array]:
    xp, field = interop.namespace(x0), _field(equation)
    pack, unpack = field.domain.pack, field.domain.unpack
    x = pack(solver(lambda tree: field.range.unpack(field(pack(tree, x0))), unpack(x0)), x0)
    if field is equation:
        return newton(field, x0, linear, settings, answer=x)
    image, nudge = field(x), min(8 * settings.acceptable, settings.acceptable**0.5)
    bound = settings.acceptable * (largest(x) + settings.eps**0.5 * largest(x0))
    near = (largest(x - image) <= bound) & xp.isfinite(bound)
    unclear = near & xp.any(xp.abs(x - image) > settings.goal * xp.abs(x))
    terms = xp.abs(x) + term_sizes(lambda v: field(x + v) - image, nudge * x, unclear) / nudge
    holds = near & xp.all(xp.abs(x - image) <= settings.acceptable * terms)
    if settings.rtol is None:
        scales = terms + settings.tiny / settings.eps**2
        # If a short search fails, Newton's method has the caller's linear solver.
        patience = settings.max_steps if linear is None else min(settings.max_steps, 4 * FEW)
        searching = settings._replace(max_steps=patience)
        holds = _is_beside_a_fixed_point(field, x, image, scales, holds, searching)
    if interop.concrete(near & ~holds) is False:
        return x, holds
    # A solver that judges by a norm leaves small elements unfinished. NaN ends a needless search.
    answer = xp.where(near & ~holds, x, xp.nan)
    finished, converged = newton(equation, x0, linear, settings, answer=answer)
    return xp.where(holds, x, finished), holds | converged


def _is_beside_a_fixed_point(
    step: Field, x: Array, image: Array, scales: Array, moves_little: Array, settings: Settings
) -> Array:
    """Whether a point that only rounding moves can be found within tolerance of `x`.

    `image` is `step(x)`. A small move proves nothing, since a slow mode makes it far from its
    limit. The search is by differences, which need no forward mode, and what it finds is tested.
    """
    xp = interop.namespace(x)
    reach, rounding = 8 * settings.acceptable * largest(scales), 2 * settings.eps * largest(scales)

    def slope(v: Array) -> Array:
        size = xp.clip(largest(v), settings.tiny)
        shift = (x + v / size * reach) - x
        return (shift - (step(x + shift) - image)) / reach * size

    def search(move: Array) -> Array:
        error, solved = minimal_residual(slope, move, rounding / norm(move), settings)
        is_at_rest = xp.abs(step(x + error) - (x + error)) <= 2 * settings.goal * scales
        return solved & xp.all(is_at_rest & (xp.abs(error) <= settings.acceptable * scales))

    is_clear = ~moves_little | xp.all(xp.abs(image - x) <= 2 * settings.eps * scales)
    return interop.with_fallback(moves_little, is_clear, search, xp.where(is_clear, 0, image - x))


@_solution.frule(lazy=True)
def _solution_forward(
    tangents: Any,
    equation: _Equation,
    x0: Array,
    solver: Solver,
    linear: Solver,
    *,
    settings: Settings,
) -> Any:
    x = _solution(equation, x0, solver, linear, settings=settings)
    source = -push_parameters(equation, x, tangents[0])
    source = if_regular(Jacobian(equation, x), source, linear, settings)
    return x, solve(Jacobian(equation, x), source, linear, settings=settings)


@_solution.rrule
def _solution_reverse(
    equation: _Equation, x0: Array, solver: Solver, linear: Solver, *, settings: Settings
) -> Any:
    x = _solution(equation, x0, solver, linear, settings=settings)

    def pullback(dx: Array) -> Any:
        adjoint = Jacobian(equation, x, adjoint=True)
        multiplier = solve(adjoint, -nan_unless_finite(x, dx), linear, settings=settings)
        # If that has failed, the solution may not be isolated, and may well depend on x0.
        xp = interop.namespace(x)
        is_isolated = interop.concrete(xp.all(xp.isfinite(multiplier)))
        dx0 = ZeroTangent if is_isolated else nan_unless_finite(multiplier, xp.zeros_like(x))
        return pull_parameters(equation, x, multiplier), dx0, ZeroTangent, ZeroTangent

    return x, pullback
