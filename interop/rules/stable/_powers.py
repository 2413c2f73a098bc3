"""Powers and exponentials."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent
from interop.rules._callbacks import is_inexact
from interop.rules._precision import computes_in_single, is_half, widened
from interop.rules._speed import is_compiled_for_a_cpu, is_eager_on_a_cpu, is_known_finite
from interop.rules.linalg._matrices import is_complex
from interop.rules.stable._arguments import as_operand, inexact, quiet


@interop.primitive(elementwise=True)
def expm1(x: Array) -> Array:
    """exp(x) - 1, as `numpy.expm1`. Its derivative keeps its digits far to the left."""
    xp, (x,) = interop.namespace(x), inexact(x)
    if not is_compiled_for_a_cpu(x) or x.dtype not in (xp.float32, xp.float64):
        return xp.expm1(x)
    # The compiler shares this exponential with the derivative.
    near = xp.abs(x) < 0.5
    small, series = xp.where(near, x, 0), 0.0
    for k in range(15, 0, -1):
        series = (series + 1 / math.factorial(k)) * small
    return xp.where(near, series, xp.exp(x) - 1)


@expm1.partials
def _(y: Array, x: Array) -> Array:
    # To the left y + 1 cancels, and below -37 it is 0. Above 1/8 it loses at most two bits.
    xp = interop.namespace(x)
    if is_eager_on_a_cpu(y) and not (is_complex(y) or is_half(y)) and 0 not in y.shape:
        return y + 1 if interop.concrete(xp.min(y) > -0.875) else xp.exp(x)
    return xp.exp(x)


@expm1.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([0.0, rng.normal(), 20.0]))
    yield Example(np.array([0.3 - 2j])).named("complex")
    yield Example(np.array(-45.0)).exact("x", np.exp(-45.0)).named("tail")


@interop.primitive(elementwise=True)
@computes_in_single
def power(x: Array, p: Array) -> Array:
    """x to the power p, as `numpy.power`. At x = 0 its derivatives are their limits from above."""
    xp, x, p = interop.namespace(x, p), as_operand(x), as_operand(p)
    y = xp.pow(x, p)
    if not is_inexact(y) and interop.concrete(xp.any(xp.less(p, 0))):
        raise ValueError("power: integers have no negative integer powers. Pass floats.")
    return y


@power.partials
def _(y: Array, x: Array, p: Array) -> tuple[Any, Any]:
    x, p = widened(x), widened(p)  # In half precision, p - 1 can round to the other parity.
    if isinstance(p, int):
        return (p * power(x, p - 1) if p else ZeroTangent), None
    x, p = inexact(x, p)
    return _next_derivatives(x, p, 0, 0)


@power.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(0.3, 3.0, 3), np.array([[-1.5], [0.0], [1.0]]))
    yield Example(np.array([-1.3, 0.0]), np.array([[0.0], [1.0], [2.0]])).fixed("p").named("at 0")
    yield Example(np.array([-1 + 0.5j]), np.array([0.4 - 1j, 2])).named("complex")


def _next_derivatives(x: Array, p: Array, in_x: int, in_p: int) -> tuple[Any, Any]:
    return (
        Thunk(lambda: _power_derivative(x, p, in_x=in_x + 1, in_p=in_p)),
        Thunk(lambda: _power_derivative(x, p, in_x=in_x, in_p=in_p + 1)),
    )


@interop.primitive(elementwise=True)
@quiet
def _power_derivative(x: Array, p: Array, *, in_x: int, in_p: int) -> Array:
    """x^(p - in_x) times a polynomial in ln x.

    Written out whole, it has the right limit at 0 and at infinity: a power outweighs any
    logarithm, and a coefficient that is exactly 0 outweighs both.
    """
    xp = interop.namespace(x, p)
    # p (p - 1) ... (p - in_x + 1), and its derivatives in p.
    falling: list[Any] = ([p, 1] if in_x else [1]) + [0] * in_p
    for i in range(1, in_x):
        falling = [
            f * (p - i) + j * falling[j - 1] if j else f * (p - i) for j, f in enumerate(falling)
        ]
    polynomial = falling[0]
    if in_p:
        logarithm = xp.log(x)
        for j in range(1, in_p + 1):
            raised = (
                xp.where(polynomial == 0, 0, polynomial * logarithm)
                if in_x
                else polynomial * logarithm
            )
            polynomial = raised + math.comb(in_p, j) * falling[j]
    rest = xp.pow(x, p - in_x)
    if is_complex(x):  # The engines differ on the complex powers of 0.
        rest = xp.where((x == 0) & (xp.real(p) >= in_x), xp.where(p == in_x, 1.0, 0.0), rest)
    if is_known_finite(product := polynomial * rest):
        return product
    # 0^p jumps at p = 0. Its derivative in p there is the limit from above.
    vanishes = polynomial == 0 if in_x else (x == 0) & (p == 0)
    return xp.where(vanishes | (rest == 0), 0, product)


@_power_derivative.partials
def _(y: Array, x: Array, p: Array, *, in_x: int, in_p: int) -> tuple[Any, Any]:
    return _next_derivatives(x, p, in_x, in_p)
