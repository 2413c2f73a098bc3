"""`odeint` and its rules.

Moving an output's time moves that output along the slope there. Moving the first time is the same
as moving the first state against its slope.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from array_api_compat import device

import interop
from interop import Array, Example, ZeroTangent
from interop.adapter import flatten

from .._callbacks import Places, is_inexact, lazy_cotangent, linearized
from .._solving import Field, Packing, check_options, flat_problem, nan_unless_finite, require
from ._adjoint import integrate_adjoint
from ._forward import Trail, integrate, span_of
from ._stepping import Control, Slope


class _Options(NamedTuple):
    rtol: float
    atol: float | None
    eps: float
    limit: int

    def control(self, ts: Array, essential: int, *, derivative: bool = False) -> Control:
        """`atol` is in the units of the state, which are not those of a derivative."""
        atol = None if derivative else self.atol
        return Control(self.rtol, atol, self.eps, span_of(ts), essential)


@interop.primitive(accuracy=1e-7)
def odeint(
    f: Callable[[Any, Array, Any], Any],
    y0: Any,
    ts: Array,
    params: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int = 20_000,
) -> Any:
    """The solution of `dy/dt = f(y, t, params)` from `y0` at `ts[0]`, at each of `ts`.

    Each leaf of the tree `y0` gains a first axis for the times. The method is explicit, so a very
    stiff system takes many steps. It has first derivatives, in both modes.

    Args:
        rtol: The error allowed in one step, relative to each element: by default 1e-8 in `float64`
            and 8e-6 in `float32`. Derivatives are held to it too.
        atol: The absolute error allowed besides. By default, rounding on the scale of the state.
        max_steps: A limit on the steps tried, beyond one for each of `ts`.
    """
    check_options("odeint", rtol=rtol, atol=atol, max_steps=max_steps)
    xp = interop.namespace(ts)
    ts = xp.asarray(ts)
    if ts.ndim != 1 or ts.shape[0] == 0 or xp.isdtype(ts.dtype, "complex floating"):
        raise interop.RuleError(
            f"odeint: argument 'ts' has shape {tuple(ts.shape)} and dtype {ts.dtype}. "
            "Pass a vector of real times, the first being that of y0."
        )
    field, start = flat_problem("odeint", "f", f, y0, params, ts[0])
    xp = interop.namespace(start, ts)
    ts = xp.asarray(ts, device=device(start))
    # Times keep their own precision if it is the higher, so that close ones stay apart.
    dtype = xp.result_type(ts.dtype if is_inexact(ts) else xp.asarray(0.0).dtype, start.dtype)
    ts = xp.astype(ts, dtype)
    eps = field.domain.eps
    options = _Options(rtol or max(1e-8, 64 * eps), atol, eps, max_steps + ts.shape[0])
    return field.domain.unpack(_solution(field, start, ts, options=options))


def _driven_decay(y: Array, t: Array, rate: Array) -> Array:
    return interop.namespace(y, t).cos(t) - rate * y * y


@odeint.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    ts = np.array([0.1, 0.2, 0.4])
    yield Example(_driven_decay, rng.uniform(1, 2, size=2), ts, rng.uniform(0.3, 0.6, size=2))


def _slope(field: Field) -> Slope:
    def slope(y: Array, t: Array) -> Array:
        return field(y, t if t.dtype == y.dtype else interop.namespace(y).astype(t, y.dtype))

    return slope


def _failure(what: str) -> str:
    return (
        f"odeint did not converge: {what} could not be followed to the end. Check that it stays "
        "finite. If the system is stiff or the span is long, raise max_steps, rtol or atol."
    )


def _integrated(
    field: Field, y0: Array, ts: Array, options: _Options, leave_trail: bool
) -> tuple[Array, Any]:
    control = options.control(ts, y0.shape[0])
    with np.errstate(all="ignore"):  # A step that is too long may overflow, and is then rejected.
        ys, trail, finished = integrate(
            _slope(field), y0, ts, control, options.limit, leave_trail=leave_trail
        )
    return require(finished, ys, _failure("the solution")), trail


@interop.primitive
def _solution(field: Field, y0: Array, ts: Array, *, options: _Options) -> Array:
    return _integrated(field, y0, ts, options, leave_trail=False)[0]


@_solution.rrule
def _solution_reverse(field: Field, y0: Array, ts: Array, *, options: _Options) -> Any:
    ys, trail = _with_trail(field, y0, ts, options=options)
    count = len(flatten(field)[0])

    def pullback(dys: Array) -> Any:
        def pull(places: Places) -> list[Array]:
            own = tuple(place for place in places if place < count)
            seeds = nan_unless_finite(ys, dys)
            found = _cotangents(field, ts, trail, seeds, places=own, options=options)
            by_place = dict(zip((count, count + 1, *own), found))
            return [by_place[place] for place in places]

        return lazy_cotangent((field, y0, ts), pull)

    return ys, pullback


@_solution.frule(lazy=True)
def _solution_forward(
    tangents: Any, field: Field, y0: Array, ts: Array, *, options: _Options
) -> Any:
    ys = _solution(field, y0, ts, options=options)
    return ys, nan_unless_finite(ys, _tangent(field, y0, ts, tangents, options=options))


@interop.primitive
def _with_trail(field: Field, y0: Array, ts: Array, *, options: _Options) -> tuple[Array, Trail]:
    return _integrated(field, y0, ts, options, leave_trail=True)


@interop.primitive
def _cotangents(
    field: Field, ts: Array, trail: Trail, dys: Array, *, places: Places, options: _Options
) -> list[Array]:
    """Those of `y0`, of `ts`, and of some leaves of `field`."""
    xp = interop.namespace(dys)
    leaves = flatten(field)[0]
    packing = Packing([dys[0], *[leaves[at] for at in places]], "odeint: the pullback of 'f'")

    def pull(y: Array, t: Array, cotangent: Array) -> Array:
        varied = (len(leaves), *places)
        _, pullback = linearized(lambda field, y: _slope(field)(y, t), (field, y), varied)
        return packing.pack(list(pullback(cotangent)), y)

    zero = xp.zeros(packing.size, dtype=packing.dtype, device=device(dys))
    control = options.control(ts, dys.shape[1], derivative=True)
    with np.errstate(all="ignore"):
        # It has to stop wherever the solution did, besides the steps that it needs itself.
        both, finished = integrate_adjoint(
            _slope(field), pull, trail, dys, zero, control, 2 * options.limit
        )
        both = nan_unless_finite(dys, require(finished, both, _failure("the adjoint")))
        dy0, *rest = packing.unpack(both)
        dts = xp.sum(dys * trail.slopes, axis=1)
        first = dts[:1] - xp.sum(dy0 * trail.slopes[0])
    return [dy0, xp.concat([first, dts[1:]]), *rest]


@interop.primitive
def _tangent(field: Field, y0: Array, ts: Array, tangents: Any, *, options: _Options) -> Array:
    """The state and its tangent are integrated as one, so that the steps suit both."""
    xp, size = interop.namespace(y0), y0.shape[0]
    dfield, dy0, dts = tangents

    def slope(both: Array, t: Array) -> Array:
        pair = interop.frule_via_ad(
            (dfield, both[size:]), lambda field, y: _slope(field)(y, t), field, both[:size]
        )
        return xp.concat(pair)

    dy0 = xp.zeros_like(y0) if dy0 is ZeroTangent else dy0
    moves_times = dts is not ZeroTangent
    with np.errstate(all="ignore"):
        if moves_times:
            dts = xp.astype(dts, y0.dtype)
            dy0 = dy0 - dts[0] * _slope(field)(y0, ts[0])
        control = options.control(ts, 2 * size, derivative=True)
        both, trail, finished = integrate(
            slope, xp.concat([y0, dy0]), ts, control, options.limit, leave_trail=moves_times
        )
    dys = require(finished, both, _failure("the tangent"))[:, size:]
    return dys if trail is None else dys + dts[:, None] * trail.slopes[:, :size]


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise interop.UnsupportedError(
        "odeint has first derivatives only. For a second, integrate the first as part of the state."
    )


def _end_the_chain(function: interop.Primitive[..., Any]) -> None:
    function.rrule(lambda *args, **kwargs: (function(*args, **kwargs), _refuse))
    function.frule(_refuse)


for _function in (_with_trail, _cotangents, _tangent):
    _end_the_chain(_function)
