"""`sum_map` and its rules.

One sweep over the blocks gives both the sum and the cotangents for `dy = 1`, so reverse mode does
that in its forward pass. The first call of the pullback scales those in place and gives them away,
which is why the peak is one array and not two. Any other call sweeps again.

The blocks never call the user's function, which may be random or read state that changes. Below
`sum_map`, `f(x, *others)` is the program from one trace of it, and `others` are the arrays that are
cut into blocks along with `x`.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import interop
from interop import Array, Example, Thunk, ZeroTangent
from interop.tree import flatten

from .._callbacks import (
    Places,
    inexact_places,
    is_inexact,
    lazy_cotangent,
    linearized,
    with_captured,
)
from .._precision import is_half
from .._program import Program, program_for
from ._blocks import Shape, Shapes, block_size, by_halves, corner, in_blocks, may_be_cut

Axes = tuple[int, ...]


@interop.primitive
def sum_map(
    f: Callable[[Array], Array], x: Array, *, axis: int | Sequence[int] | None = None
) -> Array:
    """`sum(f(x), axis=axis)` for an elementwise `f`, whose derivative keeps no intermediates.

    Arrays that `f` has captured get their derivatives too. Unless `x` is large and a trace proves
    that `f` is elementwise, this is the plain formula.
    """
    closed, x = with_captured("sum_map", "f", f, x)
    xp = interop.namespace(closed, x)
    x = x if hasattr(x, "shape") else xp.asarray(x)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, "sum_map: axis")
    program, others = program_for(f, x) if may_be_cut(x) else (None, [])
    if program is None:
        return xp.sum(_keeping_shape(f, x), axis=axes)
    others = [a[(None,) * (x.ndim - a.ndim)] if a.ndim < x.ndim else a for a in others]
    total = _sum(x, program, others, axes=axes)
    return xp.reshape(total, tuple(size for at, size in enumerate(x.shape) if at not in axes))


def _keeping_shape(f: Callable[[Array], Array], x: Array) -> Array:
    y = f(x)
    shape = getattr(y, "shape", () if isinstance(y, int | float | complex) else None)
    if isinstance(y, np.ma.MaskedArray):
        raise interop.RuleError("sum_map: argument 'f' returned a masked array. Fill it with 0.")
    if shape != x.shape:
        found = f"a {type(y).__name__}" if shape is None else f"the shape {tuple(shape)}"
        raise interop.RuleError(
            f"sum_map: argument 'f' returned {found} for an array of shape {tuple(x.shape)}. "
            "Pass an elementwise function."
        )
    return y


def _softplus_wave(x: Array) -> Array:
    xp = interop.namespace(x)
    return xp.log1p(xp.exp(x)) * xp.sin(x)


def _squared_modulus(x: Array) -> Array:
    return interop.namespace(x).abs(x) ** 2 * x


@sum_map.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(_softplus_wave, rng.normal(size=(2, 3)))
    z = rng.normal(size=(2, 3)) + 1j * rng.normal(size=(2, 3))
    yield Example(_squared_modulus, z, axis=0).named("complex, not holomorphic")


class _Ticket:
    """One forward pass's claim on `_prepared`."""


# Not in the pullback's closure, since an engine guards the arrays there against being written to.
_prepared: weakref.WeakKeyDictionary[_Ticket, dict[int, Array]] = weakref.WeakKeyDictionary()


@interop.primitive
def _sum(
    x: Array, f: Program, others: list[Array], *, axes: Axes, ticket: _Ticket | None = None
) -> Array:
    """The sum, with the summed axes kept. With a ticket, it may prepare cotangents too."""
    operands, shapes = [x, *others], [_summed(x, axes)]
    if ticket is not None and (limit := block_size(x, f.length)) < math.prod(x.shape):
        places = inexact_places((x, f))
        if (one := _unit_cotangent(x, f, others, places, axes)) is not None:
            xp = interop.namespace(x)

            def block(x: Array, *others: Array) -> list[Array]:
                y, pullback = linearized(_mapped, (x, f, others), places)
                return [
                    xp.sum(y, axis=axes, keepdims=True),
                    *pullback(xp.broadcast_to(one, y.shape)),
                ]

            wanted = [*shapes, *_cotangent_shapes(x, f, others, places)]
            total, *cotangents = by_halves(block, wanted, limit, operands)
            _prepared[ticket] = dict(zip(places, cotangents))
            return total

    def summed(x: Array, *others: Array) -> list[Array]:
        return [_sum_at_once(x, f, others, axes)]

    return in_blocks(summed, shapes, f.length, operands)[0]


def _unit_cotangent(
    x: Array, f: Program, others: list[Array], places: Places, axes: Axes
) -> Array | None:
    """A `dy` of 1, if the cotangents at `places` exist and any others are multiples of its.

    In half precision they are not: a loss is scaled just because those of 1 would leave the range.
    """
    if (
        not places
        or (places != (0,) and len(axes) < x.ndim)
        or any(map(is_half, flatten((x, f))[0]))
    ):
        return None
    xp, corners = interop.namespace(x), (corner(x), f, [corner(a) for a in others])
    try:
        y, pullback = linearized(_mapped, corners, places)
        pullback(xp.ones_like(y))
    except interop.NoDerivativeError:
        return None
    is_mapped = interop.concrete(xp.all(y == 0)) is None
    return xp.ones_like(y) if xp.isdtype(y.dtype, "real floating") and not is_mapped else None


@_sum.frule(lazy=True)
def _sum_forward(
    tangents: Any, x: Array, f: Program, others: list[Array], *, axes: Axes, ticket: Any = None
) -> Any:
    dx, df, dothers = tangents
    operands = [x, *others]
    moves = [dx, *([ZeroTangent] * len(others) if dothers is ZeroTangent else dothers)]

    def block(x: Array, *pieces: Array) -> list[Array]:
        given = iter(pieces[len(others) :])
        dx, *dothers = (ZeroTangent if move is ZeroTangent else next(given) for move in moves)
        at_once = functools.partial(_sum_at_once, axes=axes)
        y, dy = interop.frule_via_ad((dx, df, dothers), at_once, x, f, list(pieces[: len(others)]))
        return [y, None if dy is ZeroTangent else dy]

    arrays = [*operands, *(move for move in moves if move is not ZeroTangent)]
    limit = block_size(x, f.length)
    y, dy = by_halves(block, [_summed(x, axes)] * 2, limit, arrays, in_place=False)
    return y, ZeroTangent if dy is None else dy


@_sum.rrule
def _sum_reverse(
    x: Array, f: Program, others: list[Array], *, axes: Axes, ticket: Any = None
) -> Any:
    own, start = _Ticket(), len(flatten((x, f))[0])

    def pullback(dy: Array) -> Any:
        def pull(places: Places) -> list[Array]:
            return _pull(x, f, others, dy, places=places, ticket=own)

        def alone(place: int) -> Thunk:
            return Thunk(lambda: pull((place,))[0])

        # Each of the others may be as large as x, and is likely to be a constant.
        rest = [alone(at) if is_inexact(a) else ZeroTangent for at, a in enumerate(others, start)]
        return *lazy_cotangent((x, f), pull), rest

    return _sum(x, f, others, axes=axes, ticket=own), pullback


@interop.primitive
def _pull(
    x: Array, f: Program, others: list[Array], dy: Array, *, places: Places, ticket: _Ticket
) -> list[Array]:
    """The cotangents of some leaves of `(x, f, others)`. It writes in place, so it has rules."""

    def block(x: Array, *rest: Array) -> list[Array]:
        return _pull_at_once(x, f, rest[:-1], rest[-1], places=places)

    shapes = _cotangent_shapes(x, f, others, places)
    return _redeemed(ticket, dy, places) or in_blocks(block, shapes, f.length, [x, *others, dy])


def _redeemed(ticket: _Ticket, dy: Array, places: Places) -> list[Array]:
    """The prepared cotangents times `dy`, if they serve. Either way they are no longer kept."""
    xp, prepared = interop.namespace(dy), _prepared.pop(ticket, {})
    # A batch of cotangents has no one value, and does not fit in one array.
    if not prepared.keys() >= set(places) or (is_one := interop.concrete(xp.all(dy == 1))) is None:
        return []
    if places[0] == 0 and not is_one:
        prepared[0] *= dy
    return [prepared[at] if at == 0 else prepared[at] * xp.sum(dy) for at in places]


@_pull.rrule
def _pull_reverse(
    x: Array, f: Program, others: list[Array], dy: Array, *, places: Places, ticket: _Ticket
) -> Any:
    def pullback(seeds: list[Array]) -> Any:
        at_once, args = functools.partial(_pull_at_once, places=places), (x, f, others, dy)
        return lazy_cotangent(args, lambda at: linearized(at_once, args, at)[1](seeds))

    return _pull(x, f, others, dy, places=places, ticket=ticket), pullback


@_pull.frule(lazy=True)
def _pull_forward(tangents: Any, *args: Any, places: Places, ticket: _Ticket) -> Any:
    return interop.frule_via_ad(tangents, functools.partial(_pull_at_once, places=places), *args)


def _pull_at_once(
    x: Array, f: Program, others: Sequence[Array], dy: Array, *, places: Places
) -> list[Array]:
    """One reverse pass serves `x` and all that `f` has captured, holomorphic or not."""
    axes = tuple(axis for axis, size in enumerate(dy.shape) if size == 1)
    _, pullback = linearized(functools.partial(_sum_at_once, axes=axes), (x, f, others), places)
    return list(pullback(dy))


def _sum_at_once(x: Array, f: Program, others: Sequence[Array], axes: Axes) -> Array:
    y = _mapped(x, f, others)
    return interop.namespace(x, y).sum(y, axis=axes, keepdims=True)


def _mapped(x: Array, f: Program, others: Sequence[Array]) -> Array:
    return f(x, *others)


def _summed(x: Array, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _cotangent_shapes(x: Array, f: Program, others: list[Array], places: Places) -> Shapes:
    """Every block adds to the cotangents of what `f` still holds."""
    shapes = [tuple(x.shape), *[None] * len(flatten(f)[0]), *(tuple(a.shape) for a in others)]
    return [shapes[at] for at in places]
