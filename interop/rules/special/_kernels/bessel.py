"""Bessel functions, with any number of derivatives in the argument and one in the order."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from interop.rules.special._kernels import bessel_order, debye, dual, threaded
from interop.rules.special._kernels.arrays import (
    Sloped,
    Vector,
    Wrt,
    corrected,
    piecewise,
    undefined,
    zero,
)

# For each kind, (below, above) in 2 f'(v) = below f(v - 1) + above f(v + 1).
_NEIGHBOURS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}
_IN_ORDER = {
    "j": bessel_order.bessel_j,
    "y": bessel_order.bessel_y,
    "i": bessel_order.bessel_i,
    "k": bessel_order.bessel_k,
}


@dataclass(frozen=True)
class Bessel:
    """The kernel of a Bessel function, or if `scaled` of exp(cz) times it."""

    kind: Literal["j", "y", "i", "k"]
    function: Callable[[Vector, Vector], Vector]
    scaled: bool = False

    def __call__(self, y: Vector, v: Vector, z: Vector, *, wrt: Wrt) -> Vector:
        cases = [
            (self._is_flat(v, z, wrt), lambda y, v, z: self._by_expansion(v, z, wrt)),
            (self._is_lost(v, z, wrt), undefined),
            (self._is_near_even(v, z, wrt), lambda y, v, z: self._odd_in_order(y, v, z, wrt)),
            (self._is_unreliable(v, z, wrt), lambda y, v, z: self._from_own_values(v, z, wrt)),
            (True, lambda y, v, z: self._from_neighbours(y, v, z, wrt)),
        ]
        return piecewise(cases, y, v, z)

    def slope(self, y: Vector, v: Vector, z: Vector) -> Sloped:
        wrt = (1,)
        special_case = np.logical_or(self._is_flat(v, z, wrt), self._is_unreliable(v, z, wrt))
        return self._from_one_side(y, v, z, wrt), _is_reusable(y, z) & ~special_case

    def value(self, y: Vector, v: Vector, z: Vector) -> Vector:
        """The function, without SciPy. It is for finite z other than 0."""
        known = abs(v) <= bessel_order.LARGEST_ORDER
        return piecewise([(known, lambda v, z: self._as_dual_in_order(v, z).value)], v, z)

    def is_inaccurate(self, y: Vector, v: Vector, z: Vector) -> Vector:
        """Where SciPy's value y has lost digits. One that has overflowed has none to lose."""
        return np.asarray(np.isfinite(y) & self._is_unreliable(v, z, ()))

    def _rate(self, z: Vector) -> Vector:
        """c."""
        if self.scaled and self.kind == "i":
            return np.asarray(-np.sign(z.real))
        return np.full(z.shape, float(self.scaled))

    def _from_neighbours(self, y: Vector, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        reusable = wrt in [(1,), (1, 1)] and _is_reusable(y, z)
        cases = [
            (reusable, lambda y, v, z: self._from_one_side(y, v, z, wrt)),
            (True, lambda y, v, z: self._from_both_sides(y, v, z, wrt)),
        ]
        return piecewise(cases, y, v, z)

    def _from_one_side(self, y: Vector, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        """f' = above f(v + 1) + (v/z) f = below f(v - 1) - (v/z) f, and f'' by Bessel's equation.

        Take the neighbour that is smaller near z = 0, so that the terms do not cancel there.
        """
        below, above = _NEIGHBOURS[self.kind]
        upward = (v >= 0) | _is_fractional(v) if self.kind in "ji" else v <= 0
        step = np.where(upward, 1.0, -1.0)
        neighbour = np.where(upward, above, below) * self.function(v + step, z)
        first = neighbour + step * v / z * y
        if len(wrt) == 1:
            return np.asarray(first + self._rate(z) * y if self.scaled else first)
        c = self._rate(z)
        second = (v * (v - step) / z / z + below * above) * y - neighbour / z
        return np.asarray(second + c * (2 * first + c * y))

    def _from_both_sides(self, y: Vector, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        """Apply the recurrence once for each derivative in z. This holds at z = 0 too."""
        count, (below, above) = wrt.count(1), _NEIGHBOURS[self.kind]
        term = self._order_derivative if 0 in wrt else self.function
        rate, total = self._rate(z), np.zeros_like(z)
        for c in np.unique(rate[~np.isnan(rate)]):
            chosen = rate == c
            weights = polynomial.polypow([below / 2, c, above / 2], count)
            for offset in np.flatnonzero(weights):
                total[chosen] += weights[offset] * term(v[chosen] + (offset - count), z[chosen])
        if 0 not in wrt:
            # Here a neighbour has overflowed, so the leading power of z gives the sign.
            pole = (z == 0) | (np.isinf(y) & (z.imag == 0) & (z.real > 0) & (abs(z) < abs(v)))
            total = np.where(pole & ~np.isfinite(total), self._pole(v, count), total)
            total = np.where((z == np.inf) & (self.kind != "i" or self.scaled), 0, total)
        return np.where(np.isnan(v + rate) | (np.isnan(y) & ~np.isinf(z)), np.nan, total)

    def _pole(self, v: Vector, count: int) -> Vector:
        """The limit of a derivative at z = 0, where a neighbouring order is infinite."""
        if self.kind == "k":
            return np.full(v.shape, (-1) ** count * np.inf)
        if self.kind != "y":
            return np.asarray(special.gammasgn(v - count + 1) * np.inf)
        # Y(-v) = cos(πv) Y(v) + sin(πv) J(v)
        sine, cosine = dual.sin_cos_pi(np.maximum(-v, 0))
        of_j = np.where(-v > count, 0, sine * special.gammasgn(-v - count + 1) * np.inf)
        return np.where(cosine == 0, of_j, -cosine * (-1) ** count * np.inf)

    def _order_derivative(self, v: Vector, z: Vector) -> Vector:
        def at_zero(v: Vector, z: Vector) -> Vector:
            if self.kind == "k":
                return np.where(v == 0, 0, np.sign(v) * np.inf)
            limits = (-np.inf, -np.pi / 2) if self.kind == "y" else (0, -np.inf)
            return np.select([v > 0, v == 0], limits, np.nan)

        # On the negative axis a real function exists only at integer orders.
        real_cut = not np.iscomplexobj(z) and z < 0
        cases = [
            (~(abs(v) <= bessel_order.LARGEST_ORDER) | real_cut, undefined),
            (z == 0, at_zero),
            ((z == np.inf) & (self.kind != "i" or self.scaled), zero),
            (np.isfinite(z), lambda v, z: self._as_dual_in_order(v, z).slope),
        ]
        return piecewise(cases, v, z)

    def _as_dual_in_order(self, v: Vector, z: Vector) -> dual.Dual:
        """For finite z other than 0."""
        upper = z.real + 1j * abs(z.imag) if np.iscomplexobj(z) else z
        f = _IN_ORDER[self.kind](v, upper, self._rate(z) * upper)
        if not np.iscomplexobj(z):
            return dual.Dual(f.value.real, f.slope.real)
        return dual.Dual(*(np.where(z.imag < 0, part.conj(), part) for part in (f.value, f.slope)))

    def _is_unreliable(self, v: Vector, z: Vector, wrt: Wrt) -> Vector | bool:
        """Where SciPy's I loses digits: its complex routine rounds πv at negative orders."""
        if self.kind != "i" or 0 in wrt:
            return False
        complex_routine = np.iscomplexobj(z) or (self.scaled & (z > 0))
        fractional = (v < 0) & _is_fractional(v) & (v >= -bessel_order.LARGEST_ORDER)
        return np.asarray(fractional & complex_routine & (z != 0) & np.isfinite(z))

    def _from_own_values(self, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        own = replace(self, function=lambda v, z: self._as_dual_in_order(v, z).value)
        return own._from_neighbours(own.function(v, z), v, z, wrt)

    def _is_lost(self, v: Vector, z: Vector, wrt: Wrt) -> Vector | bool:
        """Where I's mixed derivative is of the size of K, and its neighbours' of the size of I."""
        return self.kind == "i" and 0 in wrt and 1 in wrt and (abs(v) < 1e-5) & (z.real > 7)

    def _is_near_even(self, v: Vector, z: Vector, wrt: Wrt) -> Vector | bool:
        """Where K's derivative in v, which is 0 at v = 0, would be a sum of terms that are not."""
        if self.kind != "k" or 0 not in wrt:
            return False
        return np.asarray((abs(v) < _small_order(z)) & ((z.real < 0) | (1 in wrt)))

    def _odd_in_order(self, y: Vector, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        """Divided by v it is a smooth function of v², so take that from four larger orders."""
        unit, nodes, total = _small_order(z), (1, 2, 3, 4), np.zeros_like(z)
        for node in nodes:
            weights = [((v / unit) ** 2 - k * k) / (node**2 - k * k) for k in nodes if k != node]
            total += np.prod(weights, 0) / node * self._from_both_sides(y, node * unit, z, wrt)
        return np.asarray(total * v / unit)

    def _is_flat(self, v: Vector, z: Vector, wrt: Wrt) -> Vector | bool:
        """Where a scaled function is so flat that the recurrence loses a factor |z| each time."""
        if not self.scaled or 1 not in wrt:
            return False
        size = abs(z)
        far = size > np.maximum(2 * abs(v), 35)  # Nearer than that, the expansions never hold.
        if not far.any():
            return False
        far &= np.isfinite(z) & debye.holds(abs(v), z)
        # Away from the imaginary axis one exponential dominates, and its expansion is everything.
        dominant = abs(z.real) * (1 - (v / size) ** 2) > 25
        if self.kind == "k":
            dominant |= (z.real >= 0) | (abs(z.imag) > 2 * abs(v) + 40)
        mirrors = ~_is_fractional(v) & (self.kind == "i" and 0 not in wrt)
        return np.asarray(far & dominant & (np.iscomplexobj(z) or (z > 0) | mirrors))

    def _by_expansion(self, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        def expanded(v: Vector, z: Vector, side: int) -> Any:
            order, argument = dual.variables([v, z], wrt)
            # In the left half-plane, both functions are multiples of I(-z).
            sign = -1 if self.kind == "k" and side > 0 else 1
            mantissa, exponent = debye.expansion(sign, order * np.sign(v), argument * side)
            if side < 0:
                above = np.where(z.imag < 0, -1, 1)
                sine, cosine = dual.sin_cos_pi(order * above)
                turn = cosine + 1j * sine if np.iscomplexobj(z) else cosine
                mantissa = mantissa * (turn if self.kind == "i" else -1j * np.pi * above)
            return dual.derivative(mantissa, wrt) * np.exp(exponent)

        cases = [
            (z.real < 0, lambda v, z: expanded(v, z, -1)),
            (True, lambda v, z: expanded(v, z, 1)),
        ]
        return piecewise(cases, v, z)


def _is_reusable(y: Vector, z: Vector) -> Vector:
    """Where y has all its digits, even if it was rounded to single precision, and y / z too."""
    return np.asarray((abs(y) > 1e-30) & np.isfinite(y) & (abs(z) > 1e-290))


def _is_fractional(v: Vector) -> Vector:
    return np.asarray(v != np.floor(v))


def _small_order(z: Vector) -> Vector:
    """A small fraction of the change in order over which K changes."""
    return np.asarray(0.02 / np.maximum(1, -np.log(abs(z))))


def value_of_yv(v: Any, z: Any) -> Any:
    """Y(-v) = cos(πv) Y(v) + sin(πv) J(v). SciPy lets Y(v) overflow even where the cosine is 0."""

    def is_doubtful(y: Vector, v: Vector, z: Vector) -> Vector:
        return np.asarray(~np.isfinite(y) & (v < 0) & (v % 1 == 0.5))

    def from_j(y: Vector, v: Vector, z: Vector) -> Vector:
        return np.asarray(dual.sin_cos_pi(-v)[0] * special.jv(-v, z))

    return corrected(threaded.yv, is_doubtful, from_j, v, z)


def value_of_iv(v: Any, z: Any) -> Any:
    return corrected(threaded.iv, iv.is_inaccurate, iv.value, v, z)


def value_of_ive(v: Any, z: Any) -> Any:
    """Beside its lost digits, SciPy's has the wrong phase at negative orders with Re z < 0."""

    def is_doubtful(y: Vector, v: Vector, z: Vector) -> Vector:
        turned = np.iscomplexobj(z) & (v < 0) & (z.real < 0) & np.isfinite(y)
        return np.asarray(turned | ive.is_inaccurate(y, v, z))

    def value(y: Vector, v: Vector, z: Vector) -> Vector:
        return np.asarray(ive.value(y, v, z) * _phase(z))

    return corrected(threaded.ive, is_doubtful, value, v, z)


def value_of_kve(v: Any, z: Any) -> Any:
    """Left of the imaginary axis, SciPy's is 0 or NaN at many a large order."""

    def is_doubtful(y: Vector, v: Vector, z: Vector) -> Vector:
        left = np.iscomplexobj(z) & (z.real < 0) & np.isfinite(z)
        return np.asarray(left & np.isfinite(v) & ((y == 0) | np.isnan(y)))

    return corrected(threaded.kve, is_doubtful, kve.value, v, z)


def holomorphic_ive(v: Vector, z: Vector) -> Vector:
    """I exp(∓z), with the sign of Re z. SciPy's ive has the factor exp(-|Re z|)."""
    return np.asarray(value_of_ive(v, z) / _phase(z))


def _phase(z: Vector) -> Any:
    return np.exp(1j * np.sign(z.real) * z.imag) if np.iscomplexobj(z) else 1.0


jv = Bessel("j", threaded.jv)
yv = Bessel("y", value_of_yv)
iv = Bessel("i", threaded.iv)
kv = Bessel("k", threaded.kv)
ive = Bessel("i", holomorphic_ive, scaled=True)
kve = Bessel("k", value_of_kve, scaled=True)


def j0_slope(y: Vector, x: Vector) -> Sloped:
    # SciPy's j0 and j1 are quick, but they round their phase, which is near x.
    return -threaded.j1(x), abs(x) < 1e3


def j0(y: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    def as_jv(x: Vector) -> Vector:
        return jv(threaded.jv(0, x), np.zeros_like(x), x, wrt=(1,) * len(wrt))

    return piecewise([(np.isinf(x), zero), (True, as_jv)], x)


def k0_slope(y: Vector, x: Vector) -> Sloped:
    return -threaded.k1(x), True


def k0(y: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    return kv(y, np.zeros_like(x), x, wrt=(1,) * len(wrt))
