"""`quad`, and Leibniz's rule: the integral of the derivative, plus `f(b) db - f(a) da`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import interop
from interop import Array, Example, Thunk, ZeroTangent
from interop.tree import flatten

from .._callbacks import Places, inexact_places, is_inexact, is_present, lazy_cotangent, linearized
from .._solving import (
    Bound,
    Packing,
    bound_between,
    check_options,
    nan_unless_finite,
    primitive_after,
    repeats,
    require,
    require_repeated,
)
from ._adaptive import Integrand, Tolerance, integrate, middle_of
from ._limits import as_python, kept_apart


class _Settings(NamedTuple):
    tolerance: Tolerance
    subject: str = "the integral"


def _unrounded(f: Any, a: Any, b: Any, params: Any) -> tuple[Any, ...]:
    a, b = (as_python(limit, params) for limit in (a, b))
    return f, *kept_apart(a, b, (f, params)), params


@primitive_after(_unrounded)
def quad(
    f: Callable[[Any, Any], Any],
    a: Any,
    b: Any,
    params: Any = None,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    max_steps: int = 1000,
) -> Any:
    """The integral of `f(t, params)` from `a` to `b`, for a number `t` and any tree of results.

    A limit may be infinite, and `f` may have an integrable singularity at one.

    Args:
        rtol: The error allowed in each element, relative to the integral of its size. It holds for
            derivatives too. By default, nearly as small as rounding allows.
        atol: An absolute error allowed besides.
        max_steps: A limit on the panels tried, each of which calls `f` 34 times.
    """
    check_options("quad", rtol=rtol, atol=atol, max_steps=max_steps)
    fn, ends = bound_between("quad", f, params, a=a, b=b)
    # Only now do the arrays show that `f` has captured.
    if (kept := kept_apart(a, b, fn))[0] is not a:
        fn, ends = bound_between("quad", f, params, a=kept[0], b=kept[1])
    a, b = ends
    if a.ndim or b.ndim:
        raise interop.RuleError(
            f"quad: the limits have the shapes {tuple(a.shape)} and {tuple(b.shape)}. Pass one "
            "number for each. For many intervals, map over quad, or substitute one for them all."
        )
    xp, constant = interop.namespace(a, b), interop.stop_gradient(fn)
    with np.errstate(all="ignore"):
        t = middle_of(*interop.stop_gradient((a, b)))[0]
        first, again = constant.tree(t), constant.tree(t)
        if not inexact_places(first):
            raise interop.RuleError(f"quad: argument 'f' returned {first!r}. Return numbers.")
        packing = Packing(first, "quad: argument 'f'")
        first, again = packing.pack(first, t), packing.pack(again, t)
        # A device that adds in no fixed order does not repeat the last digits.
        repeated = repeats(first, again, packing.eps**0.75 * xp.abs(first))
    a = require_repeated(repeated, a, packing.source)
    dtype = xp.result_type(a.dtype, b.dtype, packing.dtype, xp.float32)
    settings = _Settings(Tolerance(packing.eps, rtol, atol, max_steps))
    a, b = xp.astype(a, dtype), xp.astype(b, dtype)
    y, _ = _integral(_Packed(fn, packing), a, b, settings=settings)
    return packing.unpack(y)


def _wave(t: Array, p: Array) -> Array:
    return interop.namespace(t, p).exp(1j * p * t)


@quad.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_wave, -0.3, 1.1, rng.uniform(0.5, 1.5))


@dataclass(frozen=True)
class _Packed:
    """The user's function, with its results as one real vector."""

    fn: Bound
    packing: Packing

    def __call__(self, t: Array) -> Array:
        vector = interop.call_with_inner_ad(lambda t: self.packing.pack(self.fn.tree(t), t), t)
        return interop.namespace(t).astype(vector, t.dtype, copy=False)


@dataclass(frozen=True)
class _Pushed:
    """`fn(t)`, followed by its derivative as the arrays in the tree `fn` move.

    With the value in it, the panels find the narrow peak that is the derivative of a steep edge.
    """

    fn: Integrand
    direction: Any

    def __call__(self, t: Array) -> Array:
        pair = interop.frule_via_ad((self.direction,), lambda fn: fn(t), self.fn)
        return interop.namespace(t).concat(pair)


@dataclass(frozen=True)
class _Pulled:
    """The same with the adjoint of the derivative, for some arrays of `fn`."""

    fn: Integrand
    direction: Array
    places: Places
    packing: Packing

    def __call__(self, t: Array) -> Array:
        xp = interop.namespace(t)
        y, pullback = linearized(lambda fn: fn(t), (self.fn,), self.places)
        vector = self.packing.pack(list(pullback(self.direction)), t)
        return xp.concat([y, xp.astype(vector, t.dtype, copy=False)])


@interop.primitive
def _integral(fn: Integrand, a: Array, b: Array, *, settings: _Settings) -> tuple[Array, Array]:
    """The integral, and whether `fn` is continuous."""
    xp, direction = interop.namespace(a, b), flatten(getattr(fn, "direction", None))[0]
    # Infinity or NaN in a tangent passes through, as loss scaling expects of a gradient. Neither
    # that nor zero needs an integral.
    excused, is_zero = xp.isnan(a) | xp.isnan(b), (a == a) & (not isinstance(fn, _Packed))
    for leaf in filter(is_inexact, direction):
        excused, is_zero = excused | ~xp.all(xp.isfinite(leaf)), is_zero & xp.all(leaf == 0)
    with np.errstate(all="ignore"):
        middle, _ = middle_of(a, b)
        a, b = (xp.where(excused | is_zero, middle, limit) for limit in (a, b))
        y, converged, is_continuous = integrate(fn, a, b, settings.tolerance)
    message = (
        f"quad: {settings.subject} did not converge. Check that it exists, and that 'f' is finite "
        "between the limits: call quad on each side of a singularity. If 'f' oscillates or is "
        "noisy, raise max_steps, rtol or atol. If it falls abruptly to zero toward an infinite "
        "limit, make that place the limit; or, if a denominator overflows there, use logarithms."
    )
    return xp.where(excused, xp.nan, require(converged, y, message)), is_continuous


def _of_derivative(
    fn: Integrand, a: Array, b: Array, value: tuple[Array, Array], settings: _Settings
) -> Array:
    message = (
        "quad: argument 'f', or a derivative of it, jumps between the limits. If the jump moves, "
        "the integral of the derivative misses it. Call quad on each side of the jump."
    )
    xp, (y, is_continuous) = interop.namespace(a), value
    factor = require(is_continuous, xp.ones_like(a), message, interop.RuleError)
    settings = settings._replace(subject="the integral of a derivative")
    return factor * _integral(fn, a, b, settings=settings)[0][y.shape[0] :]


def _at_limit(fn: Integrand, limit: Array, other: Array, name: str) -> Array:
    """What `fn` tends to from inside, where it may jump or be 0 / 0. At infinity that is zero."""
    xp, (fixed, end, other) = interop.namespace(limit), interop.stop_gradient((fn, limit, other))
    eps, moves = float(xp.finfo(end.dtype).eps), xp.isfinite(end)
    with np.errstate(all="ignore"):
        middle, reach = middle_of(end, other)
        end = xp.where(moves, end, middle)
        step = 2 * eps * xp.sign(other - end) * (xp.abs(end) + eps * reach)
        step = xp.where(moves, step, 0)
        at, near, far = fixed(end), fixed(end + step), fixed(end + 16 * step)
        rounding = eps**0.5 * xp.abs(far)
        continuous = xp.abs(at - near) <= 2 * xp.abs(near - far) + rounding
        bounded = xp.abs(near) <= xp.abs(far) + rounding
        t = xp.where(moves, limit, middle) + xp.where(xp.all(continuous), 0, step)
        message = (
            f"quad: the derivative in '{name}' does not exist, as 'f' is not finite there. "
            "Substitute a variable that holds the singular limit still."
        )
        exists = xp.all((continuous | bounded) & xp.isfinite(near)) | ~moves

        def keeps_its_digits(end: Array) -> Array:
            inward = eps ** (1 / 3) * xp.sign(other - end) * reach
            inside, further = fixed(end + inward), fixed(end + 4 * inward)
            allowed = 16 * xp.abs(further - inside) + eps**0.25 * xp.abs(inside)
            return xp.all(~xp.isnan(at) | (xp.abs(near - inside) <= allowed))

        is_defined = ~xp.any(xp.isnan(at)) | ~moves | ~exists
        is_sound = interop.with_fallback(is_defined, is_defined, keeps_its_digits, end)
        cancels = (
            f"quad: 'f' is 0 / 0 at '{name}' and loses its digits near there, so that derivative "
            "is unknown. Write 'f' so that it does not cancel, as with expm1 or log1p."
        )
        factor = require(is_sound, require(exists, xp.ones_like(end), message), cancels)
        return xp.where(moves, fn(_moving(t, is_defined)), 0) * factor


@interop.primitive
def _moving(t: Array, is_defined: Array) -> Array:
    """`t`, with no derivative beside 0 / 0. Even a stable formula's slope cancels there."""
    return t


@_moving.partials
def _moving_partials(y: Array, t: Array, is_defined: Array) -> Any:
    message = (
        "quad: 'f' is 0 / 0 at a limit, so the second derivative in that limit is unknown. Give "
        "'f' its series there, with where."
    )
    return require(is_defined, interop.namespace(t).ones_like(t), message), None


@_integral.frule(lazy=True)
def _forward(tangents: Any, fn: Integrand, a: Array, b: Array, *, settings: _Settings) -> Any:
    dfn, da, db = tangents
    y, _ = value = _integral(fn, a, b, settings=settings)
    dy = interop.namespace(y).zeros_like(y)
    if is_present(dfn):
        dy = _of_derivative(_Pushed(fn, dfn), a, b, value, settings)
    if is_present(da):
        dy = dy - _at_limit(fn, a, b, "a") * da
    if is_present(db):
        dy = dy + _at_limit(fn, b, a, "b") * db
    return value, (nan_unless_finite(y, dy), ZeroTangent)


@_integral.rrule
def _reverse(fn: Integrand, a: Array, b: Array, *, settings: _Settings) -> Any:
    xp = interop.namespace(a, b)
    y, _ = value = _integral(fn, a, b, settings=settings)

    def pullback(cotangents: Any) -> Any:
        dy, leaves = nan_unless_finite(y, cotangents[0]), flatten(fn)[0]

        def pull(places: Places) -> Any:
            packing = Packing([leaves[place] for place in places], "quad: a derivative of 'f'")
            pulled = _Pulled(fn, dy, places, packing)
            # A cotangent is rounded to its array's precision, however fine that of `f` is.
            tolerance = settings.tolerance._replace(eps=max(settings.tolerance.eps, packing.eps))
            return packing.unpack(_of_derivative(pulled, a, b, value, _Settings(tolerance)))

        # Each array has an integral of its own, since that of a constant one may diverge.
        dfn = lazy_cotangent(fn, pull, separately=len(leaves))
        da = Thunk(lambda: -xp.sum(_at_limit(fn, a, b, "a") * dy))
        return dfn, da, Thunk(lambda: xp.sum(_at_limit(fn, b, a, "b") * dy))

    return value, pullback
