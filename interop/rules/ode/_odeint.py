"""`odeint` and its rules.

Moving an output's time moves that output along the slope there. Moving the first time is the same
as moving the first state against its slope.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from array_api_compat import device

import interop
from interop import Array, Example, Thunk, ZeroTangent
from interop.tree import flatten

from .._callbacks import Places, inexact_places, is_inexact, lazy_cotangent, linearized
from .._solving import (
    Field,
    Packing,
    check_options,
    flat_problem,
    nan_unless_finite,
    primitive_after,
    refuse_blurred,
    require,
    require_repeated,
)
from ._adjoint import integrate_adjoint
from ._calling import FIELD, at_time, fingerprint, is_same_slope
from ._clock import require_apart
from ._forward import Search, Trail, integrate, span_of
from ._jumps import movers, no_jumps, searched
from ._tolerance import Control


class _Options(NamedTuple):
    rtol: float
    atol: float | None
    eps: float
    limit: int

    def control(self, ts: Array, states: int, derivatives: int | None = None) -> Control:
        """`atol` is in the units of the state, which are not those of a derivative."""
        atol, essential = self.atol if derivatives is None else None, states + (derivatives or 0)
        return Control(self.rtol, atol, self.eps, span_of(ts), essential, self.atol == 0, states)


def _unrounded(f: Any, y0: Any, ts: Any, params: Any) -> tuple[Any, ...]:
    refuse_blurred("odeint", "ts", ts, (y0, params))
    return f, y0, ts, params


@primitive_after(_unrounded, accuracy=1e-7)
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
    xp, listed = interop.namespace(ts), isinstance(ts, list | tuple)
    ts = xp.asarray(ts)
    if ts.ndim != 1 or ts.shape[0] == 0 or xp.isdtype(ts.dtype, "complex floating"):
        raise interop.RuleError(
            f"odeint: argument 'ts' has shape {tuple(ts.shape)} and dtype {ts.dtype}. "
            "Pass a vector of real times, the first being that of y0."
        )
    field, start = flat_problem("odeint", "f", f, y0, params, ts[0])
    refuse_blurred("odeint", "ts", ts, start)  # Only now do the arrays show that `f` has captured.
    xp = interop.namespace(start, ts)
    ts = xp.asarray(ts, device=device(start))
    start = require_apart(ts, start, listed=listed)
    # Times keep their own precision if it is the higher, so that close ones stay apart.
    dtype = xp.result_type(ts.dtype if is_inexact(ts) else xp.asarray(0.0).dtype, start.dtype)
    ts = xp.astype(ts, dtype)
    eps = field.domain.eps
    options = _Options(rtol or max(1e-8, 64 * eps), atol, eps, max_steps + ts.shape[0])
    solution = _in_double if eps <= math.ulp(1.0) else _in_single
    return field.state(solution(field, start, ts, options=options))


def _driven_decay(y: Array, t: Array, rate: Array) -> Array:
    return interop.namespace(y, t).cos(t) - rate * y * y


@odeint.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    ts = np.array([0.1, 0.2, 0.4])
    yield Example(_driven_decay, rng.uniform(1, 2, size=2), ts, rng.uniform(0.3, 0.6, size=2))


class _Record(NamedTuple):
    """What the first run learns for the derivatives."""

    trail: Trail | None
    movers: Array
    """Whether the state, and each inexact leaf of the field, moves a jump of the field."""
    fingerprint: Array


def _solution(field: Field, y0: Array, ts: Array, *, options: _Options) -> Array:
    f, control = functools.partial(at_time, field), options.control(ts, y0.shape[0])
    with np.errstate(all="ignore"):  # A step that is too long may overflow, and is then rejected.
        return integrate(f, y0, ts, control, options.limit, "the solution").ys


def _solution_reverse(field: Field, y0: Array, ts: Array, *, options: _Options) -> Any:
    ys, record = _recorded(field, y0, ts, options=options, leave_trail=True)
    count = len(flatten(field)[0])

    def pullback(dys: Array) -> Any:
        def pull(places: Places) -> list[Any]:
            own = tuple(place for place in places if place < count)
            seeds = nan_unless_finite(ys, dys)
            found = _cotangents(field, y0, ts, record, seeds, places=own, options=options)
            by_place, moves = dict(zip((count, count + 1, *own), found)), _moves(field, record)
            # A constant may well hold the time of a jump, so only a cotangent that is used fails.
            pairs = [(moves.get(place, record.movers[0]), by_place[place]) for place in places]
            return [Thunk(functools.partial(_require_still, *pair)) for pair in pairs]

        return lazy_cotangent((field, y0, ts), pull)

    return ys, pullback


def _solution_forward(
    tangents: Any, field: Field, y0: Array, ts: Array, *, options: _Options
) -> Any:
    ys, record = _recorded(field, y0, ts, options=options, leave_trail=False)
    return ys, nan_unless_finite(ys, _tangent(field, y0, ts, record, tangents, options=options))


def _solution_with(accuracy: float | None) -> interop.Primitive[..., Array]:
    solution = interop.primitive(_solution, accuracy=accuracy)
    solution.rrule(_solution_reverse)
    solution.frule(_solution_forward, lazy=True)
    return solution


# A second run that a compiler rounds otherwise takes other steps, and so has other errors.
_in_double, _in_single = _solution_with(odeint.accuracy), _solution_with(3e-4)


def _moves(field: Field, record: _Record) -> dict[int, Array]:
    """For each inexact leaf of `field`, whether it moves a jump, directly or through the state."""
    flags = record.movers
    return {place: flags[0] | flags[1 + i] for i, place in enumerate(inexact_places(field))}


def _is_moved(field: Field, dfield: Any, record: _Record) -> Array:
    """Whether a tangent with `dfield` as its part for the field moves a jump."""
    xp, moves = interop.namespace(record.movers), _moves(field, record)
    dleaves = interop.frule_via_ad((dfield,), lambda v: [flatten(v)[0][at] for at in moves], field)
    moved = [flag & xp.any(dleaf != 0) for flag, dleaf in zip(moves.values(), dleaves[1])]
    return functools.reduce(operator.or_, moved, record.movers[0])


def _require_still(moves: Array, derivative: Array) -> Array:
    message = (
        f"{FIELD} jumps at a time that depends on the state or on an array that is being "
        "differentiated, and the derivative would miss the motion of the jump. Make the switch "
        "gradual, as tanh does, or call odeint on each side of the jump with an f that has none."
    )
    return require(~moves, derivative, message, interop.RuleError)


def _fingerprint(field: Field, y0: Array, ts: Array, options: _Options) -> Array:
    control = options.control(ts, y0.shape[0])
    return interop.namespace(y0).concat([fingerprint(field, y0, ts[i], control) for i in (0, -1)])


def _require_unchanged(
    field: Field, y0: Array, ts: Array, record: _Record, options: _Options, x: Array
) -> Array:
    again, control = _fingerprint(field, y0, ts, options), options.control(ts, y0.shape[0])
    return require_repeated(is_same_slope(record.fingerprint, again, control), x, FIELD)


@interop.primitive
def _recorded(
    field: Field, y0: Array, ts: Array, *, options: _Options, leave_trail: bool
) -> tuple[Array, _Record]:
    f, control = functools.partial(at_time, field), options.control(ts, y0.shape[0])
    search = Search(no_jumps(field, y0), functools.partial(searched, field, control))
    with np.errstate(all="ignore"):
        first = _fingerprint(field, y0, ts, options)
        ys, trail, jumps = integrate(
            f,
            y0,
            ts,
            control,
            options.limit,
            "the solution",
            leave_trail=leave_trail,
            search=search,
        )
    return ys, _Record(trail, movers(jumps), first)


@interop.primitive
def _cotangents(
    field: Field,
    y0: Array,
    ts: Array,
    record: _Record,
    dys: Array,
    *,
    places: Places,
    options: _Options,
) -> list[Array]:
    """Those of `y0`, of `ts`, and of some leaves of `field`."""
    xp, trail = interop.namespace(dys), record.trail
    assert trail is not None
    leaves = flatten(field)[0]
    packing = Packing([dys[0], *[leaves[at] for at in places]], "odeint: the pullback of 'f'")

    def pull(y: Array, t: Array, cotangent: Array) -> Array:
        varied = (len(leaves), *places)
        _, pullback = linearized(lambda field, y: at_time(field, y, t), (field, y), varied)
        return packing.pack(list(pullback(cotangent)), y)

    f = functools.partial(at_time, field)
    zero = xp.zeros(packing.size, dtype=packing.dtype, device=device(dys))
    control = options.control(ts, 0, dys.shape[1])
    with np.errstate(all="ignore"):
        dys = _require_unchanged(field, y0, ts, record, options, dys)
        # It has to stop wherever the solution did, besides the steps that it needs itself.
        both = integrate_adjoint(f, pull, trail, dys, zero, control, 2 * options.limit)
        dy0, *rest = packing.unpack(nan_unless_finite(dys, both))
        dts = xp.sum(dys * trail.slopes, axis=1)
        first = dts[:1] - xp.sum(dy0 * trail.slopes[0])
    return [dy0, xp.concat([first, dts[1:]]), *rest]


@interop.primitive
def _tangent(
    field: Field, y0: Array, ts: Array, record: _Record, tangents: Any, *, options: _Options
) -> Array:
    """The state and its tangent are integrated as one, so that the steps suit both."""
    xp, size = interop.namespace(y0), y0.shape[0]
    dfield, dy0, dts = tangents

    def slope(both: Array, t: Array) -> Array:
        pair = interop.frule_via_ad(
            (dfield, both[size:]), lambda field, y: at_time(field, y, t), field, both[:size]
        )
        return xp.concat(pair)

    dy0 = xp.zeros_like(y0) if dy0 is ZeroTangent else dy0
    dy0 = _require_still(_is_moved(field, dfield, record), dy0)
    moves_times = dts is not ZeroTangent
    with np.errstate(all="ignore"):
        if moves_times:
            dts = xp.astype(dts, y0.dtype)
            dy0 = dy0 - dts[0] * at_time(field, y0, ts[0])
        control = options.control(ts, size, size)
        start = xp.concat([y0, dy0])
        both, trail, _ = integrate(
            slope, start, ts, control, options.limit, "the tangent", leave_trail=moves_times
        )
        dys = _require_unchanged(field, y0, ts, record, options, both[:, size:])
    return dys if trail is None else dys + dts[:, None] * trail.slopes[:, :size]


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise interop.UnsupportedError(
        "odeint has first derivatives only. For a second, integrate the first as part of the state."
    )


def _end_the_chain(function: interop.Primitive[..., Any]) -> None:
    function.rrule(lambda *args, **kwargs: (function(*args, **kwargs), _refuse))
    function.frule(_refuse)


for _function in (_recorded, _cotangents, _tangent):
    _end_the_chain(_function)
