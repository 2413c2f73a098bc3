"""The stabilizing solutions of the algebraic Riccati equations.

With the gain K and the closed loop `C = A - B K`, each is `F = 0` for the Hermitian part of

    continuous:  2 X C       + Q + K^H R K - 2 S K
    discrete:    C^H X C - X + Q + K^H R K - 2 S K

The optimal K makes F stationary, so K is held when F is differentiated. What remains in X is the
Lyapunov operator of C, which gives both Newton's step and the derivative.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

import interop
from interop import Array, Example

from . import _samples
from ._arguments import LinAlgError, matrices, unless_failed
from ._bartels_stewart import schur_form, solution
from ._host import each_matrix, is_finite, require_solved, spec_of
from ._matrices import adjoint, epsilon, hermitian_part, largest, unit_of
from ._solve import solve
from ._sylvester import lyapunov

_EPS = float(np.finfo(float).eps)
_NEWTON_STEPS = 32


class _System(NamedTuple):
    a: Array
    b: Array
    q: Array
    r: Array
    s: Array


@interop.primitive
def solve_continuous_are(
    a: Array, b: Array, q: Array, r: Array, e: Array = None, s: Array = None, balanced: bool = True
) -> Array:
    """The stabilizing `X` with `E^H X A + A^H X E - (E^H X B + S) R^-1 (B^H X E + S^H) + Q = 0`.

    `q` and `r` are Hermitian, and so are their gradients. It is an error if there is no such `X`;
    compiled or mapped, the result is NaN.
    """
    return _riccati(a, b, q, r, e, s, balanced=bool(balanced), discrete=False)


@interop.primitive
def solve_discrete_are(
    a: Array, b: Array, q: Array, r: Array, e: Array = None, s: Array = None, balanced: bool = True
) -> Array:
    """The stabilizing `X` with `A^H X A - E^H X E - G^H (R + B^H X B)^-1 G + Q = 0`, where
    `G = B^H X A + S^H`.

    `q` and `r` are Hermitian, and so are their gradients. It is an error if there is no such `X`;
    compiled or mapped, the result is NaN.
    """
    return _riccati(a, b, q, r, e, s, balanced=bool(balanced), discrete=True)


@solve_continuous_are.examples
@solve_discrete_are.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    a, b = (
        _samples.with_eigenvalues(rng, [1.2, 0.5j - 0.5], complex),
        _samples.orthonormal(rng, 2, 1),
    )
    yield Example(a, b, _samples.hermitian(rng, [1, 2]), np.ones((1, 1))).hermitian("q")


def _name(discrete: bool) -> str:
    return "solve_discrete_are" if discrete else "solve_continuous_are"


def _riccati(*arrays: Any, balanced: bool, discrete: bool) -> Array:
    function, axes = _name(discrete), ("mm", "mn", "mm", "nn", "mm", "mn")
    given = {name: pair for name, *pair in zip("abqres", arrays, axes) if pair[0] is not None}
    named = dict(zip(given, matrices(function, **given)))
    a, b = named["a"], named["b"]
    q, r = (_hermitian(function, name, named[name]) for name in "qr")
    s = named["s"] if "s" in named else interop.namespace(b).zeros_like(b)
    if "e" not in named:
        return _stabilizing(_System(a, b, q, r, s), balanced=balanced, discrete=discrete)
    # E^H X E solves the equation of E^-1 A and E^-1 B.
    e = named["e"]
    try:
        system = _System(solve(e, a), solve(e, b), q, r, s)
    except LinAlgError:
        raise LinAlgError(f"{function}: argument 'e' is singular. Pass a regular one.") from None
    x = _stabilizing(system, balanced=balanced, discrete=discrete)
    return hermitian_part(solve(adjoint(e), adjoint(solve(adjoint(e), x))))


def _hermitian(function: str, name: str, x: Array) -> Array:
    """The Hermitian part. The allowance is for rounding, and for a caller's finite differences."""
    fixed = interop.stop_gradient(x)
    size, skew = (largest(m, axis=(-2, -1))[..., 0, 0] for m in (fixed, fixed - adjoint(fixed)))
    message = f"{function}: argument '{name}' is not Hermitian. Pass ({name} + {name}^H) / 2."
    return unless_failed(hermitian_part(x), skew > epsilon(x) ** 0.25 * size, message)


def _gain(system: _System, x: Array, discrete: bool, solve: Any = solve) -> Array:
    a, b, _, r, s = system
    bx = adjoint(b) @ x
    return solve(r + bx @ b, bx @ a + adjoint(s)) if discrete else solve(r, bx + adjoint(s))


def _residual(system: _System, x: Array, gain: Array, discrete: bool, lost: Array = 0) -> Array:
    a, b, q, r, s = system
    closed = a - b @ gain + lost
    change = adjoint(closed) @ x @ closed - x if discrete else 2 * x @ closed
    return hermitian_part(change + q + (adjoint(gain) @ r - 2 * s) @ gain)


def _failure(discrete: bool) -> str:
    edge = "unit circle" if discrete else "imaginary axis"
    return (
        f"{_name(discrete)}: there is no stabilizing solution, to within rounding. Check that 'b' "
        f"reaches every unstable mode of 'a', that 'q' weighs every mode on the {edge}, and that "
        "'r' is positive definite."
    )


def _marginal(discrete: bool) -> str:
    return (
        f"{_name(discrete)}: the derivative is lost in rounding, as the closed loop is too near to "
        "an unstable one. Use a more precise dtype if there is one."
    )


@interop.primitive
def _stabilizing(system: _System, *, balanced: bool, discrete: bool) -> Array:
    x = _on_host(system, balanced=balanced, discrete=discrete)
    return require_solved(x, system, _failure(discrete))


def _linearized(system: _System, x: Array, discrete: bool) -> Any:
    """The closed loop, and the right-hand side of its Lyapunov equation as the system moves."""
    gain, sign = _gain(system, x, discrete), 1 if discrete else -1
    closed = system.a - system.b @ gain
    lost = _lost_of(*interop.stop_gradient((closed, system, x, gain))) if discrete else 0
    return closed + lost, lambda system: sign * _residual(system, x, gain, discrete, lost)


def _lost_of(closed: Array, system: _System, x: Array, gain: Array) -> Array:
    """Strong control cancels most of A. What is left satisfies `B^H X C = R K - S^H`."""
    _, b, _, r, s = system
    bx = adjoint(b) @ x
    return b @ solve(r + bx @ b, r @ gain - adjoint(s) - bx @ closed)


@_stabilizing.frule(lazy=True)
def _forward(tangents: Any, system: _System, *, balanced: bool, discrete: bool) -> Any:
    x = _stabilizing(system, balanced=balanced, discrete=discrete)
    closed, source = _linearized(system, x, discrete)
    _, moved = interop.frule_via_ad(tangents, source, system)
    return x, hermitian_part(lyapunov(adjoint(closed), moved, discrete, _marginal(discrete)))


@_stabilizing.rrule
def _reverse(system: _System, *, balanced: bool, discrete: bool) -> Any:
    x = _stabilizing(system, balanced=balanced, discrete=discrete)

    def pullback(dx: Array) -> Any:
        closed, source = _linearized(system, x, discrete)
        multiplier = lyapunov(closed, hermitian_part(dx), discrete, _marginal(discrete))
        return interop.rrule_via_ad(source, system)[1](multiplier)

    return x, pullback


@interop.primitive(host=True, out=lambda system, **_: spec_of(system.q), differentiable=False)
def _on_host(system: _System, *, balanced: bool, discrete: bool) -> Array:
    def solver(a: Array, b: Array, q: Array, r: Array, s: Array) -> Array | None:
        # X scales with the cost, and in continuous time with the unit of time.
        cost = unit_of(np.block([[q, s], [adjoint(s), r]]))
        rate = 1 if discrete else unit_of(np.hstack([a, b]))
        scaled = _System(a / rate, b / rate, q / cost, r / cost, s / cost)
        try:
            x = _checked(scaled, balanced, discrete) if is_finite(*scaled) else None
        except ValueError:  # SciPy's refusals, and NumPy's LinAlgError.
            return None
        return None if x is None else x * (cost / rate)

    return each_matrix(solver, spec_of(system.q), *system)


def _checked(system: _System, balanced: bool, discrete: bool) -> Array | None:
    """SciPy's solution, refined by Newton's method, if it holds and is stabilizing beyond doubt.

    SciPy's loses digits to bad scaling, and may be returned where there is none.
    """
    a, b, q, r, s = system
    by_scipy = scipy.linalg.solve_discrete_are if discrete else scipy.linalg.solve_continuous_are
    x = np.zeros_like(q)
    # With no cost on a stable state, SciPy's rounding would be all there is of X.
    if b.size and (q.any() or s.any() or not _stabilizes(system, x, discrete)):
        # Unless `e` is named too, SciPy 1.16 takes `s` for it.
        x = by_scipy(a, b, q, r, e=None, s=s, balanced=balanced)
    sizes = _System(*map(abs, system))
    for _ in range(_NEWTON_STEPS):
        gain = _gain(system, x, discrete, np.linalg.solve)
        closed = adjoint(a - b @ gain)
        if (form := schur_form(closed, discrete)) is None:
            return None
        sides = closed, adjoint(closed), form, form.of_adjoint()
        step_for = functools.partial(solution, *sides, discrete=discrete, eps=_EPS)
        residual = _residual(system, x, gain, discrete)
        terms = _residual(sizes, abs(x), -abs(gain), discrete) + 2 * discrete * abs(x)
        if (step := step_for(residual if discrete else -residual)) is None:
            return None
        x = x + hermitian_part(step)
        if abs(residual).max() <= (8 + len(x)) * _EPS * terms.max():
            break
    else:
        return None
    # On the edge of stability X is a double root, whose error is the root of rounding's. Then
    # the loop's margin is within a few times what the last step, or rounding, does to it.
    if (noise := step_for(np.diag(_EPS * np.diagonal(terms)).astype(x.dtype))) is None:
        return None
    trials = x, x + 4 * (step + noise), x + 4 * (step - noise)
    return x if all(_stabilizes(system, trial, discrete) for trial in trials) else None


def _stabilizes(system: _System, x: Array, discrete: bool) -> bool:
    poles = np.linalg.eigvals(system.a - system.b @ _gain(system, x, discrete, np.linalg.solve))
    margins = 1 - abs(poles) if discrete else -poles.real
    return bool(np.all(margins > 8 * _EPS * abs(poles)))
