"""Linear systems given by a function. Every implicit derivative is one of these."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import interop
from interop import Array, Example, ZeroTangent

from .._callbacks import Places, is_present, lazy_cotangent, linearized, with_captured
from .._solving import (
    Field,
    check_options,
    flat_problem,
    nan_unless_finite,
    norm,
    repeat_while,
    scattered,
)
from ._elimination import inverse
from ._iteration import iterate
from ._krylov import Linear, minimal_residual
from ._refinement import refined
from ._repeating import require_solution, witnessed
from ._settings import Settings

Solver = Callable[[Callable[[Any], Any], Any], Any] | None

FEW = 64
"""With up to this many unknowns, a solve with the whole history is quick."""


@interop.primitive
def linear_solve(
    matvec: Callable[[Any, Any], Any],
    b: Any,
    params: Any,
    *,
    solver: Solver = None,
    rtol: float | None = None,
    max_steps: int = 10_000,
    history: int | None = None,
) -> Any:
    """The `x` for which `matvec(x, params) = b`, where `matvec` is linear in the tree `x`.

    Args:
        solver: `solver(operator, b)` returns the `x` with `operator(x) = b`. Derivatives call it
            too, with the adjoint operator in reverse mode. Its answer is checked.
        rtol: The residual to reach, relative to `b` and in each equation to its own terms. By
            default, as small as rounding allows.
        max_steps: A limit on the products that the default solver takes in one solve.
        history: How many directions it keeps, at two vectors each.
    """
    check_options("linear_solve", rtol=rtol, max_steps=max_steps, history=history)
    field, vector = flat_problem("linear_solve", "matvec", matvec, b, params)
    settings = Settings("linear_solve", field.domain, rtol, max_steps, history)
    solver = supplied("linear_solve", "solver", solver)
    x = solve(field, vector, solver, settings=settings)
    return field.state(witnessed(field, x, settings))


def _product(x: Array, a: Array) -> Array:
    return interop.namespace(x, a).matmul(a, x)


@linear_solve.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    a = np.array([[0, 2], [-1, 0]]) + 0.2 * (rng.normal(size=(2, 2)) + 1j * rng.normal(size=(2, 2)))
    yield Example(_product, rng.normal(size=2), a).named("complex, far from Hermitian")


def supplied(function: str, name: str, solver: Any) -> Any:
    """A caller's solver, with what it has captured as constants: the solution ignores them."""
    if solver is None:
        return None
    return interop.stop_gradient(with_captured(function, name, solver)[0])


@dataclass(frozen=True)
class Jacobian:
    """The derivative of `fn` at `point`, or its adjoint, as a function and as a tree."""

    fn: Callable[[Array], Array]
    point: Array
    adjoint: bool = False

    def __call__(self, v: Array) -> Array:
        if self.adjoint:
            return interop.rrule_via_ad(self.fn, self.point)[1](v)[0]
        return interop.frule_via_ad((v,), self.fn, self.point)[1]

    def for_a_loop(self) -> Linear:
        """The adjoint needs only one forward pass, however often it is applied.

        A compiler hoists that pass by itself, and needs all of a loop's code in its body.
        """
        if not self.adjoint or interop.engine_of(self.point).fuses:
            return self
        _, pullback = interop.rrule_via_ad(self.fn, self.point)
        return lambda v: pullback(v)[0]


@dataclass(frozen=True)
class Displacement:
    """The function whose roots are the fixed points of `step`."""

    step: Field

    def __call__(self, x: Array) -> Array:
        return x - self.step(x)


def _adjoint(operator: Linear, like: Array) -> Jacobian:
    if isinstance(operator, Jacobian):
        return replace(operator, adjoint=not operator.adjoint)
    # A linear map is its own derivative, anywhere.
    return Jacobian(operator, interop.namespace(like).ones_like(like), adjoint=True)


def attempt(operator: Linear, b: Array, solver: Solver, settings: Settings) -> tuple[Array, Array]:
    """An `x` for `operator(x) = b`, and whether each equation holds well enough."""
    xp, apply = interop.namespace(b), _for_a_loop(operator)
    if solver is None:
        x, converged, terms = _by_default(operator, apply, b, settings)
    else:
        correct = functools.partial(_by_solver, solver, apply, norm(b), settings)
        x, converged, terms = refined(apply, b, correct, settings, repeat_while)
    if isinstance(operator, Field):
        # Scaling by -2 is exact. It exposes a function that is not linear, for which the rules
        # would be wrong.
        mismatch = xp.abs(apply(x) + apply(-2 * x) / 2)
        converged = converged & xp.all(mismatch <= settings.acceptable * terms + settings.tiny)
    return x, converged


def rough_solution(operator: Linear, b: Array, settings: Settings) -> Array:
    """An `x` that makes the norm of the residual small, whatever it leaves of small equations."""
    return _by_krylov(operator, _for_a_loop(operator), settings, b, settings.goal)[0]


def _for_a_loop(operator: Linear) -> Linear:
    return operator.for_a_loop() if isinstance(operator, Jacobian) else operator


def _by_solver(
    solver: Any, apply: Linear, scale: Array, settings: Settings, source: Array, goal: Array
) -> tuple[Array, Array]:
    """The solver may have an absolute tolerance, so each `source` is as large as the first."""
    xp, packing = interop.namespace(source), settings.packing
    size = norm(source)
    b = xp.where(size == scale, source, source / size * scale)
    x = packing.pack(
        solver(lambda x: packing.unpack(apply(packing.pack(x, b))), packing.unpack(b)), b
    )
    solved = norm(b - apply(x)) <= xp.clip(goal, settings.acceptable) * scale
    return xp.where(size == scale, x, x / scale * size), solved


def _by_default(
    operator: Linear, apply: Linear, b: Array, settings: Settings
) -> tuple[Array, Array, Array]:
    """A Krylov method. If that fails though its history had room for the matrix, elimination."""
    xp = interop.namespace(b)
    correct = functools.partial(_by_krylov, operator, apply, settings)
    first = refined(apply, b, correct, settings, interop.while_loop)
    if not 0 < b.shape[0] <= min(settings.directions, settings.max_steps):
        return first

    def eliminated(b: Array) -> tuple[Array, Array, Array]:
        matrix, regular = inverse(apply, b, xp.all(xp.isfinite(b)), settings)
        source = xp.where(regular, b, xp.nan)  # That ends the refinement at once.
        second = refined(apply, source, lambda r, _: (matrix @ r, regular), settings, repeat_while)
        x, converged, terms = (xp.where(second[1], *pair) for pair in zip(second, first))
        return x, converged, terms

    return interop.with_fallback(first, first[1], eliminated, b)


def _by_krylov(
    operator: Linear, apply: Linear, settings: Settings, b: Array, goal: Array | float
) -> tuple[Array, Array]:
    guess = _cheap_guess(operator, apply, b, goal, settings)
    return minimal_residual(apply, b, goal, settings, guess)


def _cheap_guess(
    operator: Any, apply: Linear, b: Array, goal: Array | float, settings: Settings
) -> Array | None:
    """Common kinds of system need no long history, whose upkeep outweighs most operators."""
    if b.shape[0] <= FEW:
        return None
    # An elementwise function has a diagonal Jacobian, which one product reveals.
    xp = interop.namespace(b)
    quotient = b / apply(xp.ones_like(b))
    is_diagonal = xp.all(xp.abs(b - apply(quotient)) <= settings.eps**0.75 * xp.abs(b))
    if interop.concrete(is_diagonal):
        return quotient
    other = _without_history(operator, apply, xp.where(is_diagonal, 0, b), goal, settings)
    return xp.where(is_diagonal, quotient, other)


def _without_history(
    operator: Any, apply: Linear, b: Array, goal: Array | float, settings: Settings
) -> Array:
    """The solution for a contraction or a symmetric operator, and otherwise zero."""
    if settings.contracts:
        contraction = replace(operator, fn=operator.fn.step).for_a_loop()
        return iterate(lambda x: b + contraction(x), b, settings)[0]
    xp, unit = interop.namespace(b), b / norm(b)
    image = apply(unit)
    size = norm(image)
    is_symmetric = xp.abs(xp.sum(unit * apply(image / size)) - size) <= 64 * settings.eps * size
    return minimal_residual(apply, xp.where(is_symmetric, b, 0), goal, settings, symmetric=True)[0]


@interop.primitive
def solve(operator: Linear, b: Array, solver: Solver, *, settings: Settings) -> Array:
    """`x = A^-1 b` for real vectors. Differentiating `A x = b` gives `A dx = db - dA x`."""
    xp = interop.namespace(b)
    with np.errstate(all="ignore"):
        x, converged = attempt(operator, b, solver, settings)
        # Infinity or NaN on the right passes through, as loss scaling expects of a gradient.
        excused = ~xp.all(xp.isfinite(b))
        advice = _failure(operator, settings)
        x = require_solution(converged | excused, x, operator, b, settings, advice)
        return nan_unless_finite(b, x)


def _failure(operator: Linear, settings: Settings) -> str:
    what, cause = "the solve", "'matvec' is linear and not singular"
    if isinstance(operator, Jacobian):
        what, cause = "the linear solve for the derivative", "the Jacobian is not singular there"
    return (
        f"{settings.function}: {what} did not converge. Check that {cause}. If it is only "
        "ill-conditioned, raise max_steps, history or rtol, use float64, or supply a solver."
    )


@solve.frule(lazy=True)
def _solve_forward(
    tangents: Any, operator: Linear, b: Array, solver: Solver, *, settings: Settings
) -> Any:
    x = solve(operator, b, solver, settings=settings)
    source = -push_parameters(operator, x, tangents[0])
    if isinstance(operator, Field) and is_present(tangents[0]):
        source = if_regular(operator, source, solver, settings)
    return x, solve(operator, interop.accumulate(source, tangents[1]), solver, settings=settings)


def if_regular(operator: Linear, source: Array, solver: Solver, settings: Settings) -> Array:
    """Where solutions are not isolated, the tangent's system has many and none need be the tangent.

    A right side in no special direction then has none.
    """
    probe = solve(interop.stop_gradient(operator), 2 + scattered(source), solver, settings=settings)
    return nan_unless_finite(probe, source)


@solve.rrule
def _solve_reverse(operator: Linear, b: Array, solver: Solver, *, settings: Settings) -> Any:
    x = solve(operator, b, solver, settings=settings)

    def pullback(dx: Array) -> Any:
        db = solve(_adjoint(operator, x), nan_unless_finite(x, dx), solver, settings=settings)
        return pull_parameters(operator, x, -db), db, ZeroTangent

    return x, pullback


def push_parameters(fn: Callable[[Array], Array], x: Array, tangent: Any) -> Array:
    """The derivative of `fn(x)` as the arrays in the tree `fn` move. `x` is a solution."""
    _, moved = interop.frule_via_ad((tangent,), lambda fn: fn(x), fn)
    return nan_unless_finite(x, moved)


def pull_parameters(fn: Callable[[Array], Array], x: Array, cotangent: Array) -> Any:
    """The adjoint of `push_parameters`."""

    def pull(places: Places) -> Any:
        return linearized(lambda fn: fn(x), (fn,), places)[1](cotangent)

    # Beside a solve a few passes cost little, and the gradient of a constant matrix may cost much.
    return lazy_cotangent(fn, pull, separately=4)
