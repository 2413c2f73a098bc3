"""The Sylvester and Lyapunov equations. One pair of Schur forms serves every derivative."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, Spec, Thunk, ZeroTangent

from . import _samples
from ._arguments import matrices, require_choice
from ._bartels_stewart import Form, schur_form, solution
from ._host import each_matrix, require_solved, spec_of
from ._matrices import adjoint, dense, epsilon, present


class _Equation(NamedTuple):
    """`A X + X B = Q`, or if it is discrete `X - A X B = Q`, with the constant forms of A and B."""

    left: Form
    right: Form
    discrete: bool
    if_singular: str

    def of_adjoint(self) -> "_Equation":
        return self._replace(left=self.left.of_adjoint(), right=self.right.of_adjoint())


@interop.primitive
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    """The `x` with `a @ x + x @ b = q`.

    It is an error if `a` and `-b` share an eigenvalue; compiled or mapped, the result is NaN.
    """
    a, b, q = matrices("solve_sylvester", a=(a, "mm"), b=(b, "nn"), q=(q, "mn"))
    message = _singular("solve_sylvester", "An eigenvalue of 'a' and one of 'b' add up to zero")
    return _solve(a, b, q, _Equation(_form(a), _form(b), False, message))


@interop.primitive
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    """The `x` with `a @ x + x @ a^H = q`.

    It is an error if `a` and `-a^H` share an eigenvalue; compiled or mapped, the result is NaN.
    """
    a, q = matrices("solve_continuous_lyapunov", a=(a, "nn"), q=(q, "nn"))
    cause = "An eigenvalue of 'a' is on the imaginary axis, or two mirror each other in it"
    return lyapunov(a, q, False, _singular("solve_continuous_lyapunov", cause))


@interop.primitive
def solve_discrete_lyapunov(a: Array, q: Array, method: str | None = None) -> Array:
    """The `x` with `x = a @ x @ a^H + q`. Either of SciPy's methods gives the same result.

    It is an error if `a^H` has the reciprocal of an eigenvalue of `a`; compiled or mapped, the
    result is NaN.
    """
    if method is not None:
        choices = "direct", "bilinear"
        require_choice("solve_discrete_lyapunov", "method", str(method).lower(), choices)
    a, q = matrices("solve_discrete_lyapunov", a=(a, "nn"), q=(q, "nn"))
    cause = "An eigenvalue of 'a' is on the unit circle, or two mirror each other in it"
    return lyapunov(a, q, True, _singular("solve_discrete_lyapunov", cause))


def lyapunov(a: Array, q: Array, discrete: bool, if_singular: str) -> Array:
    form = _form(a, discrete)
    return _solve(a, adjoint(a), q, _Equation(form, form.of_adjoint(), discrete, if_singular))


def _singular(function: str, cause: str) -> str:
    return (
        f"{function}: the equation has no unique solution. {cause}, to within the rounding of the "
        "dtype. Shift or scale 'a', or use a more precise dtype if there is one."
    )


@solve_sylvester.examples
def _sylvester_examples(rng: np.random.Generator) -> Iterator[Example]:
    a, b = _samples.with_eigenvalues(rng, [1, 2j], complex), np.array([[3.0]])
    yield Example(a, b, _samples.normal(rng, 2, 1))


@solve_continuous_lyapunov.examples
@solve_discrete_lyapunov.examples
def _lyapunov_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([[-0.5, 0.6], [-0.3, -0.2]]), _samples.normal(rng, 2, 2))


def _form(a: Array, discrete: bool = False) -> Form:
    packed = _packed_form(interop.stop_gradient(a), discrete=discrete)
    return Form(*(packed[..., part, :, :] for part in range(3)))


def _form_spec(a: Any, **options: Any) -> Spec:
    return Spec((*a.shape[:-2], 3, *a.shape[-2:]), a.dtype)


@interop.primitive(host=True, out=_form_spec, differentiable=False)
def _packed_form(a: Array, *, discrete: bool) -> Array:
    return each_matrix(lambda a: schur_form(a, discrete), _form_spec(a), a)


@interop.primitive(host=True, out=lambda q, *_, **options: spec_of(q), differentiable=False)
def _on_host(q: Array, a: Array, b: Array, left: Form, right: Form, *, discrete: bool) -> Array:
    eps = epsilon(q)

    def solver(q: Array, a: Array, b: Array, *parts: Array) -> Array | None:
        return solution(a, b, Form(*parts[:3]), Form(*parts[3:]), q, discrete=discrete, eps=eps)

    return each_matrix(solver, spec_of(q), q, a, b, *left, *right)


@interop.primitive
def _solve(a: Array, b: Array, q: Array, equation: _Equation) -> Array:
    """X moves by the solution for `dQ - dA X - X dB`, or if discrete `dQ + dA X B + A X dB`."""
    x = _on_host(q, a, b, equation.left, equation.right, discrete=equation.discrete)
    return require_solved(x, (a, b, q), equation.if_singular)


def _beside_a(x: Array, b: Array, equation: _Equation) -> Array:
    return x @ b if equation.discrete else -x


def _beside_b(a: Array, x: Array, equation: _Equation) -> Array:
    return a @ x if equation.discrete else -x


@_solve.frule(lazy=True)
def _forward(tangents: Any, a: Array, b: Array, q: Array, equation: _Equation) -> Any:
    (da, db, dq, _), x = tangents, _solve(a, b, q, equation)
    source = dense(dq, q)
    if present(da):
        source = source + dense(da, a) @ _beside_a(x, b, equation)
    if present(db):
        source = source + _beside_b(a, x, equation) @ dense(db, b)
    return x, _solve(a, b, source, equation)


@_solve.rrule
def _reverse(a: Array, b: Array, q: Array, equation: _Equation) -> Any:
    x = _solve(a, b, q, equation)

    def pullback(dx: Array) -> Any:
        dq = _solve(adjoint(a), adjoint(b), dx, equation.of_adjoint())
        da = Thunk(lambda: dq @ adjoint(_beside_a(x, b, equation)))
        db = Thunk(lambda: adjoint(_beside_b(a, x, equation)) @ dq)
        return da, db, dq, ZeroTangent

    return x, pullback
