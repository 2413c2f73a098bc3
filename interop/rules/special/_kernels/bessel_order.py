"""Derivatives of the Bessel functions in their order, for any real order and complex argument.

Everything reduces to I_v(z) and K_v(z) with v ≥ 0 and Re z ≥ 0, as dual numbers in v. Debye's
expansions give those directly, or at a nearby order from which the recurrence is stable: a higher
one for I and a lower one for K. For small z, K has no such order and starts from an integral.
The connection formulas are DLMF 10.27 and 10.34; integer orders are no special case in them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from interop.rules.special._kernels import debye, dual
from interop.rules.special._kernels.arrays import Vector
from interop.rules.special._kernels.debye import Scaled
from interop.rules.special._kernels.dual import Dual
from interop.rules.special._kernels.quadrature import DECAY, integrate

# Rounding in an exponent of the order's size costs it as a factor in the relative error.
LARGEST_ORDER = 1e5

# Each function below is multiplied by exp(shift), so that the scaled ones do not overflow.


def bessel_j(v: Vector, z: Vector, shift: Vector) -> Dual:
    """For Im z ≥ 0."""
    return _turn(Dual(v, 1.0) / 2) * _right_i(v, -1j * z, shift)


def bessel_y(v: Vector, z: Vector, shift: Vector) -> Dual:
    """For Im z ≥ 0."""
    hankel = _turn(Dual(v, 1.0) / -2) * _right_k(v, -1j * z, shift)
    return 1j * bessel_j(v, z, shift) - 2 / np.pi * hankel


def bessel_i(v: Vector, z: Vector, shift: Vector) -> Dual:
    """For Im z ≥ 0."""

    def left(v: Vector, z: Vector, shift: Vector) -> Dual:
        return _turn(Dual(v, 1.0)) * _right_i(v, -z, shift)

    return _either(z.real < 0, left, _right_i, v, z, shift)


def bessel_k(v: Vector, z: Vector, shift: Vector) -> Dual:
    """For Im z ≥ 0."""

    def left(v: Vector, z: Vector, shift: Vector) -> Dual:
        k, i = _right_k(abs(v), -z, shift), _right_i(abs(v), -z, shift)
        total = _turn(-Dual(abs(v), 1.0)) * k - 1j * np.pi * i
        return Dual(total.value, np.sign(v) * total.slope)

    return _either(z.real < 0, left, _right_k, v, z, shift)


def _turn(v: Dual) -> Dual:
    """exp(iπv)."""
    sine, cosine = dual.sin_cos_pi(v)
    return Dual(cosine.value + 1j * sine.value, cosine.slope + 1j * sine.slope)


def _either(
    condition: Vector, first: Callable[..., Dual], second: Callable[..., Dual], *arrays: Vector
) -> Dual:
    """`first(*arrays)` where `condition` holds, and `second(*arrays)` elsewhere."""
    result = np.empty((2, condition.size), np.result_type(*arrays))
    for chosen, method in (condition, first), (~condition, second):
        if chosen.any():
            part = method(*(array[chosen] for array in arrays))
            result[:, chosen] = part.value, part.slope
    return Dual(*result)


def _unscale(scaled: Scaled, shift: Vector) -> Dual:
    """mantissa * exp(exponent + shift). The two phases are large, so they are not added."""
    half = np.exp((scaled.exponent.real + shift.real) / 2)
    result: Dual = scaled.mantissa * half * half
    if np.iscomplexobj(shift):
        value: Dual = result * (np.exp(1j * scaled.exponent.imag) * np.exp(1j * shift.imag))
        return value
    return result


def _right_k(v: Vector, z: Vector, shift: Vector) -> Dual:
    """K for Re z ≥ 0. It is even in v."""
    k = _either(debye.holds(abs(v), z), _k_by_expansion, _k_by_recurrence, abs(v), z, shift)
    return Dual(k.value, np.sign(v) * k.slope)


def _right_i(v: Vector, z: Vector, shift: Vector) -> Dual:
    """I for Re z ≥ 0."""

    def negative(v: Vector, z: Vector, shift: Vector) -> Dual:
        i = _right_i(-v, z, shift)
        sine, _ = dual.sin_cos_pi(Dual(v, 1.0))
        value: Dual = Dual(i.value, -i.slope) - _right_k(v, z, shift) * (2 / np.pi * sine)
        return value

    def positive(v: Vector, z: Vector, shift: Vector) -> Dual:
        return _either(debye.holds(v, z), _i_by_expansion, moderate, v, z, shift)

    def moderate(v: Vector, z: Vector, shift: Vector) -> Dual:
        # At v = 0 the derivative is -K, which the recurrence would lose beside the far larger I.
        return _either((v < 0.25) & (z.real > 1), _i_by_integral, _i_by_recurrence, v, z, shift)

    return _either(v < 0, negative, positive, v, z, shift)


def _k_by_expansion(v: Vector, z: Vector, shift: Vector) -> Dual:
    return _unscale(debye.expansion(-1, Dual(v, 1.0), z), shift - z)


def _i_by_expansion(v: Vector, z: Vector, shift: Vector) -> Dual:
    """Debye's expansion, and the multiple of K that it leaves out."""

    def oscillating(v: Vector, z: Vector, shift: Vector) -> Dual:
        side = np.sign(z.imag)
        value: Dual = (
            _k_by_expansion(v, z, shift) * _turn(Dual(v, 1.0) * side) * (1j * side / np.pi)
        )
        return value

    def near_axis(v: Vector, z: Vector, shift: Vector) -> Dual:
        value: Dual = _k_by_expansion(v, z, shift) * (dual.sin_cos_pi(Dual(v, 1.0))[0] / -np.pi)
        return value

    def nothing(v: Vector, z: Vector, shift: Vector) -> Dual:
        return Dual(np.zeros_like(v), np.zeros_like(v))

    def monotone(v: Vector, z: Vector, shift: Vector) -> Dual:
        return _either(v < 0.25, near_axis, nothing, v, z, shift)

    main = _unscale(debye.expansion(1, Dual(v, 1.0), z), shift + z)
    return main + _either(abs(z.imag) > v, oscillating, monotone, v, z, shift)


def _steps_to_expansion(v: Vector, z: Vector, direction: int) -> Vector:
    """How many orders away the expansions hold; or, going down, how far the order can fall."""
    most = np.floor(v) if direction < 0 else np.full_like(v, np.inf)
    steps, stride = np.zeros_like(v), np.ceil(2 * np.cbrt(v + 8))
    while True:
        short = ~debye.holds(v + direction * steps, z) & (steps < most)
        if not short.any():
            return steps
        steps = np.minimum(steps + short * stride, most)


def _recur(
    pair: tuple[Dual, Dual], v: Vector, steps: Vector, direction: int, z: Vector, growth: Vector
) -> Dual:
    """Take `steps` steps of f[n + direction] = f[n - direction] + (2n / z) f[n], ending at v.

    `pair` holds the first two values. Each value is divided by `growth` once more than the last.
    """
    older, newer = pair
    gain, damping = 2 / (z * growth), (1 / growth) ** 2
    for remaining in range(int(steps.max()), 0, -1):
        following = older * damping + newer * (Dual(v - direction * remaining, 1.0) * gain)
        started = remaining <= steps
        older, newer = _where(started, newer, older), _where(started, following, newer)
    return newer


def _where(condition: Vector, first: Dual, second: Dual) -> Dual:
    value = np.where(condition, first.value, second.value)
    return Dual(value, np.where(condition, first.slope, second.slope))


def _i_by_recurrence(v: Vector, z: Vector, shift: Vector) -> Dual:
    steps = _steps_to_expansion(v, z, 1)
    newer, older = (debye.expansion(1, Dual(v + steps + k, 1.0), z) for k in (0, 1))
    rate = debye.angle(v + steps, z).real
    pair = older.mantissa * np.exp(older.exponent - newer.exponent + rate), newer.mantissa
    mantissa = _recur(pair, v, steps, -1, z, np.exp(rate))
    return _unscale(Scaled(mantissa, newer.exponent + steps * rate), shift + z)


def _k_by_recurrence(v: Vector, z: Vector, shift: Vector) -> Dual:
    def start(order: Vector, z: Vector, shift: Vector) -> Dual:
        return _either(expandable, _k_by_expansion, _k_by_integral, order, z, shift)

    steps = _steps_to_expansion(v, z, -1)
    first = v - steps
    expandable = debye.holds(first, z)
    rate = debye.angle(v + 1, z).real
    newer, older = start(first, z, z), start(abs(first - 1), z, z)
    older = Dual(older.value, np.sign(first - 1) * older.slope) * np.exp(rate)
    mantissa = _recur((older, newer), v, steps, 1, z, np.exp(rate))
    return _unscale(Scaled(mantissa, steps * rate), shift - z)


def _tail_integrals(weights: Callable[[Vector, Vector], Any], v: Vector, z: Vector) -> Vector:
    """∫ weights(v, t) exp(z - z cosh t) dt from 0 to ∞, along the path of steepest descent.

    On it sinh(t/2) = √(|z| / z) sinh(s/2) for real s, so the exponent is -2|z| sinh²(s/2).
    """

    def integrand(s: Vector, v: Vector, size: Vector, rotation: Vector) -> list[Vector]:
        sinh = np.sinh(s / 2)
        t, density = s, np.exp(-2 * size * sinh * sinh)
        if np.iscomplexobj(rotation):
            turned = rotation * sinh
            cosh = np.sqrt(1 + turned * turned)
            t, density = 2 * np.arcsinh(turned), density * np.cosh(s / 2) * rotation / cosh
        return [weight * density for weight in weights(v, t)]

    size = abs(z)
    return integrate(
        integrand, 2 * np.arcsinh(np.sqrt(DECAY / 2 / size)), v, size, np.sqrt(size / z)
    )


def _k_by_integral(v: Vector, z: Vector, shift: Vector) -> Dual:
    """K = ∫ cosh(vt) exp(-z cosh t) dt, for v up to 1."""
    value, slope = _tail_integrals(lambda v, t: (np.cosh(v * t), t * np.sinh(v * t)), v, z)
    factor = np.exp(shift - z)
    return Dual(value * factor, slope * factor)


def _i_by_integral(v: Vector, z: Vector, shift: Vector) -> Dual:
    """πI = ∫ cos(vθ) exp(z cos θ) dθ - sin(πv) ∫ exp(-vt - z cosh t) dt, for θ up to π."""

    def arc(theta: Vector, v: Vector, z: Vector) -> list[Vector]:
        density = np.exp(-2 * z * np.sin(theta / 2) ** 2)
        return [np.cos(v * theta) * density, -theta * np.sin(v * theta) * density]

    main = Dual(*integrate(arc, np.full_like(v, np.pi), v, z))
    tail = Dual(*_tail_integrals(lambda v, t: (np.exp(-v * t), -t * np.exp(-v * t)), v, z))
    sine, _ = dual.sin_cos_pi(Dual(v, 1.0))
    value: Dual = (main * np.exp(shift + z) - tail * sine * np.exp(shift - z)) / np.pi
    return value
