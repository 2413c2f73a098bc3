"""Derivatives of the Bessel functions: any number in the argument, and one in the order."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from interop.rules.special._kernels import bessel_order, debye, dual
from interop.rules.special._kernels.arrays import Vector, Wrt, piecewise, undefined, zero


@dataclass(frozen=True)
class Bessel:
    """The kernel of a function f with 2 f'(v) = below f(v - 1) + above f(v + 1) + 2 c f(v).

    c is 0 but for the scaled functions, which are exp(cz) times the plain ones.
    """

    function: Callable[[Vector, Vector], Vector]
    in_order: Callable[[Vector, Vector, Vector], dual.Dual]
    below: int
    above: int
    scaled: bool = False

    def __call__(self, y: Vector, v: Vector, z: Vector, *, wrt: Wrt) -> Vector:
        cases = [
            (self._cancels(v, z, wrt), lambda y, v, z: self._by_expansion(v, z, wrt)),
            (wrt == (1,) and self._may_reuse(y, v, z), self._from_one_neighbour),
            (True, lambda y, v, z: self._from_both_sides(y, v, z, wrt)),
        ]
        return piecewise(cases, y, v, z)

    def _rate(self, z: Vector) -> Vector:
        """c."""
        if not self.scaled:
            return np.zeros(z.shape)
        return np.asarray(-np.sign(z.real) if self.below > 0 else np.ones(z.shape))

    def _may_reuse(self, y: Vector, v: Vector, z: Vector) -> Vector:
        """Where y has all its digits, even if it was rounded to single precision."""
        return np.asarray((abs(y) > 1e-30) & np.isfinite(y) & (abs(z) > 1e-30))

    def _from_one_neighbour(self, y: Vector, v: Vector, z: Vector) -> Vector:
        """f' = above f(v + 1) + (v/z + c) f = below f(v - 1) + (c - v/z) f.

        Take the neighbour that is smaller near z = 0, so that the two terms do not cancel there.
        """
        regular = self.function in (special.jv, special.iv, holomorphic_ive)
        upward = (v >= 0) | (v % 1 != 0) if regular else v <= 0
        step, sign = np.where(upward, 1, -1), np.where(upward, self.above, self.below)
        return np.asarray(sign * self.function(v + step, z) + (step * v / z + self._rate(z)) * y)

    def _from_both_sides(self, y: Vector, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        """Apply the recurrence once for each derivative in z. This holds at z = 0 too."""
        count = wrt.count(1)
        term = self._order_derivative if 0 in wrt else self.function
        rate, total = self._rate(z), np.zeros_like(z)
        for c in np.unique(rate[~np.isnan(rate)]):
            chosen = rate == c
            weights = polynomial.polypow([self.below / 2, c, self.above / 2], count)
            for offset in np.flatnonzero(weights):
                total[chosen] += weights[offset] * term(v[chosen] + (offset - count), z[chosen])
        if 0 not in wrt:
            total = np.where((z == 0) & ~np.isfinite(total), self._pole(v, count), total)
            total = np.where(np.isinf(z) & (y == 0), 0, total)
        return np.where(np.isnan(rate) | (np.isnan(y) & ~np.isinf(z)), np.nan, total)

    def _pole(self, v: Vector, count: int) -> Vector:
        """The infinite limit at z = 0, whose sign is that of the leading power's derivative."""
        if self.function in (special.kv, special.kve):
            return np.full(v.shape, (-1) ** count * np.inf)
        if self.function is not special.yv:
            return np.asarray(special.gammasgn(v - count + 1) * np.inf)
        # Y(-v) = cos(πv) Y(v) + sin(πv) J(v)
        sine, cosine = dual.sin_cos_pi(np.maximum(-v, 0))
        of_j = sine * special.gammasgn(-v - count + 1)
        return np.asarray(np.where(cosine == 0, of_j, -cosine * (-1) ** count) * np.inf)

    def _cancels(self, v: Vector, z: Vector, wrt: Wrt) -> Vector | bool:
        """Where a scaled function is so flat that the recurrence loses a factor |z| each time."""
        if not self.scaled or 1 not in wrt:
            return False
        size = abs(z)
        far = (size > 2 * abs(v)) & np.isfinite(z) & debye.holds(abs(v), z)
        # Away from the imaginary axis one exponential dominates, and its expansion is everything.
        dominant = abs(z.real) * (1 - (v / size) ** 2) > 25
        if self.below < 0:
            dominant |= (z.real >= 0) | (abs(z.imag) > 2 * abs(v) + 40)
        exists = np.iscomplexobj(z) or (z > 0) | ((v % 1 == 0) & (self.below > 0 and 0 not in wrt))
        return np.asarray(far & dominant & exists)

    def _by_expansion(self, v: Vector, z: Vector, wrt: Wrt) -> Vector:
        order, argument = dual.variables([v, z], wrt)
        side = np.where(z.real < 0, -1, 1)
        # K has the same expansion in the left half-plane as I has at -z, up to a constant.
        sign, result = self.below, np.empty_like(z)
        for reflected in False, True:
            kind = -sign if reflected and sign < 0 else sign
            if not (chosen := (side < 0) == reflected).any():
                continue
            mantissa, exponent = debye.expansion(kind, order * np.sign(v), argument * side)
            if reflected:
                above = np.where(z.imag < 0, -1, 1)
                sine, cosine = dual.sin_cos_pi(order * above)
                turn = cosine + 1j * sine if np.iscomplexobj(z) else cosine
                mantissa = mantissa * (turn if sign > 0 else -1j * np.pi * above)
            result[chosen] = (dual.derivative(mantissa, wrt) * np.exp(exponent))[chosen]
        return result

    def _order_derivative(self, v: Vector, z: Vector) -> Vector:
        def inside(v: Vector, z: Vector) -> Vector:
            mirrored = z.imag < 0
            if np.iscomplexobj(z):
                z = z.real + 1j * abs(z.imag)
            slope = self.in_order(v, z, self._rate(z) * z).slope
            return np.where(mirrored, slope.conj(), slope) if np.iscomplexobj(z) else slope.real

        def at_zero(v: Vector, z: Vector) -> Vector:
            if self.function in (special.kv, special.kve):
                return np.where(v == 0, 0, np.sign(v) * np.inf)
            if self.function is special.yv:
                return np.select([v > 0, v == 0], [-np.inf, -np.pi / 2], np.nan)
            return np.select([v > 0, v == 0], [0, -np.inf], np.nan)

        # On the negative axis a real function exists only at integer orders.
        real_cut = not np.iscomplexobj(z) and z < 0
        cases = [
            (~(abs(v) <= bessel_order.LARGEST_ORDER) | real_cut, undefined),
            (z == 0, at_zero),
            ((z == np.inf) & (self.function is not special.iv), zero),
            (np.isfinite(z), inside),
        ]
        return piecewise(cases, v, z)


def holomorphic_ive(v: Vector, z: Vector) -> Vector:
    """I exp(∓z), with the sign of Re z. SciPy's ive has the factor exp(-|Re z|)."""
    value: Vector = special.ive(v, z)
    return value * np.exp(-1j * np.sign(z.real) * z.imag) if np.iscomplexobj(z) else value


jv = Bessel(special.jv, bessel_order.bessel_j, 1, -1)
yv = Bessel(special.yv, bessel_order.bessel_y, 1, -1)
iv = Bessel(special.iv, bessel_order.bessel_i, 1, 1)
kv = Bessel(special.kv, bessel_order.bessel_k, -1, -1)
ive = Bessel(holomorphic_ive, bessel_order.bessel_i, 1, 1, scaled=True)
kve = Bessel(special.kve, bessel_order.bessel_k, -1, -1, scaled=True)


def j0(y: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    if len(wrt) == 1:
        # SciPy's j1 is quick, but rounds its phase x - 3π/4.
        return piecewise([(abs(x) < 1e3, lambda x: -special.j1(x)), (True, _j0_slope)], x)
    return jv(y, np.zeros_like(x), x, wrt=(1,) * len(wrt))


def _j0_slope(x: Vector) -> Vector:
    return np.where(np.isinf(x), 0, -special.jv(1, x))


def k0(y: Vector, x: Vector, *, wrt: Wrt) -> Vector:
    return -special.k1(x) if len(wrt) == 1 else kv(y, np.zeros_like(x), x, wrt=(1,) * len(wrt))
