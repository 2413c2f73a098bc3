"""The principal square root, logarithm and powers of a matrix.

They need a Schur form, which no engine has on the device, so they are host code. A host rule keeps
that form for the first derivative; array rules, which decompose again, give the higher orders.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Spec, Thunk

from . import _frechet, _samples, _schur
from ._arguments import LinAlgError, floating, require_dense, require_matrix
from ._kernels import lu_factor
from ._matrices import dense, present, unit_of
from ._solve import inverse_or_nan
from ._triangular_functions import Linearized


def _like_matrix(function: str, a: Any) -> Spec:
    require_dense(function, A=a)
    require_matrix(function, "A", a.shape, square=True)
    return Spec(a.shape, np.promote_types(a.dtype, np.float32) if a.dtype.kind in "fc" else float)


class _Function:
    """`A^exponent`, or for None `log A`, with what its first derivatives need."""

    def __init__(self, name: str, a: Array, exponent: Any) -> None:
        require_dense(name, A=a)
        (self.a,) = floating(np.asarray(a))
        require_matrix(name, "A", self.a.shape, square=True)
        exponent = None if exponent is None else _real_scalar(name, exponent)
        if exponent is not None and exponent.is_integer():
            value, self.derivative = _whole_power(self.a, int(exponent))
        else:
            value, self.derivative = self.decomposition.linearize(exponent)
        self.value = np.asarray(value, self.a.dtype)

    @functools.cached_property
    def decomposition(self) -> _schur.Decomposition:
        return _schur.decompose(self.a)

    def in_exponent(self) -> Array:
        """`d A^t / dt = A^t log A`."""
        return self.value @ self.decomposition.linearize(None)[0]


def _real_scalar(function: str, t: Any) -> float:
    if np.ndim(t) or np.iscomplexobj(t):
        raise LinAlgError(f"{function}: argument 't' is {t!r}. Pass one real number.")
    return float(t)


def _whole_power(a: Array, n: int) -> Linearized:
    """Products alone, so that singular matrices and negative eigenvalues are no obstacle."""
    if n < 0:
        inverse = inverse_or_nan(a, lu_factor(a))
        value, derivative = _whole_power(inverse, -n)
        return value, lambda e: derivative(-inverse @ e @ inverse)
    if n <= 1:
        return (a.copy() if n else np.zeros_like(a) + np.eye(a.shape[-1])), lambda e: n * e
    if n % 2:
        rest, of_rest = _whole_power(a, n - 1)
        return rest @ a, lambda e: of_rest(e) @ a + rest @ e
    value, of_square = _whole_power(a @ a, n // 2)
    return value, lambda e: of_square(a @ e + e @ a)


def _define_rules(function: interop.Primitive[..., Any], exponent: float | None) -> Any:
    """Rules of every order for a function of the matrix alone. Returns its Frechet derivative."""
    name = function.__name__

    @function.frule
    def _forward(tangents: tuple[Array], A: Array) -> Any:
        f = _Function(name, A, exponent)
        return f.value, f.derivative(tangents[0])

    @function.rrule
    def _reverse(A: Array) -> Any:
        f = _Function(name, A, exponent)
        return f.value, lambda dy: _frechet.pull_back(f.derivative, dy)

    @interop.primitive(host=True, out=_like_both)
    def derivative(a: Array, e: Array) -> Array:
        return np.asarray(_Function(name, a, exponent).derivative(e), np.result_type(a, e))

    def second(a: Array, e: Array, d: Array) -> Array:
        return _frechet.second_by_blocks(derivative, a, e, d, unit_of(a))

    _frechet.define_rules(function, derivative)
    _frechet.define_derivative_rules(derivative, second)
    return derivative


def _like_both(a: Spec, e: Spec, t: Any = None) -> Spec:
    return Spec(a.shape, np.result_type(a.dtype, e.dtype))


@interop.primitive(host=True, out=lambda A: _like_matrix("sqrtm", A))
def sqrtm(A: Array) -> Array:
    """The principal square root. For a real matrix it is real, or NaN if an eigenvalue is negative.

    At a singular matrix the derivative is unbounded, and is NaN.
    """
    return _Function("sqrtm", A, 0.5).value


@interop.primitive(host=True, out=lambda A: _like_matrix("logm", A))
def logm(A: Array) -> Array:
    """The principal logarithm. For a real matrix it is real, or NaN if an eigenvalue is negative.

    A singular matrix has none, and gives NaN.
    """
    return _Function("logm", A, None).value


_define_rules(sqrtm, 0.5)
_logm_derivative = _define_rules(logm, None)


@sqrtm.examples
@logm.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.hermitian(rng, [2, 2, 5])).named("tied")
    yield Example(_samples.with_eigenvalues(rng, [1, 2j, -1 - 2j], complex))


@interop.primitive(host=True, out=lambda A, t: _like_matrix("fractional_matrix_power", A))
def fractional_matrix_power(A: Array, t: Array) -> Array:
    """The principal power `A^t` for a real scalar `t`, differentiable in both.

    For a real matrix it is real, or NaN if an eigenvalue is negative and `t` is not whole.
    """
    return _power(A, t).value


@fractional_matrix_power.examples
def _power_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_samples.with_eigenvalues(rng, [1, 2, 2]), 0.3).named("tied")
    yield Example(_samples.with_eigenvalues(rng, [1, 2j, -2], complex), -2).named("whole")


_power = functools.partial(_Function, "fractional_matrix_power")


@fractional_matrix_power.frule(lazy=True)
def _power_forward(tangents: Any, A: Array, t: Array) -> Any:
    (dA, dt), f = tangents, _power(A, t)
    in_matrix = f.derivative(dense(dA, A)) if present(dA) else 0
    return f.value, in_matrix + (dense(dt, t) * f.in_exponent() if present(dt) else 0)


@fractional_matrix_power.rrule
def _power_reverse(A: Array, t: Array) -> Any:
    f = _power(A, t)

    def pullback(dy: Array) -> Any:
        dA = Thunk(lambda: _frechet.pull_back(f.derivative, dy))
        return dA, Thunk(lambda: _frechet.inner(f.in_exponent(), dy))

    return f.value, pullback


@interop.primitive(host=True, out=_like_both)
def _power_derivative(a: Array, e: Array, t: Array) -> Array:
    return np.asarray(_power(a, t).derivative(e), np.result_type(a, e))


def _power_second(a: Array, e: Array, d: Array, t: Array) -> Array:
    return _frechet.second_by_blocks(lambda x, y: _power_derivative(x, y, t), a, e, d, unit_of(a))


def _mixed(a: Array, e: Array, t: Array) -> Array:
    """The product rule on `A^t log A`."""
    of_logarithm = fractional_matrix_power(a, t) @ _logm_derivative(a, e)
    return _power_derivative(a, e, t) @ logm(a) + of_logarithm


def _in_exponent(a: Array, t: Array) -> Array:
    return fractional_matrix_power(a, t) @ logm(a)


_frechet.define_rules(fractional_matrix_power, _power_derivative, _in_exponent)
_frechet.define_derivative_rules(_power_derivative, _power_second, _mixed)
