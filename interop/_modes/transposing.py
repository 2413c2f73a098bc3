"""The engine's own derivatives of a function of lists, and the adjoint of a linear one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from interop._base.backend import PROBE, Like
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.engine import Autodiff, Flat
from interop._values.masks import pick, place, present

being_transposed: ContextVar[tuple[Any, ...]] = ContextVar("interop.transposing", default=())
"""The primitives whose frules are being transposed. Work that is put off takes this along."""

_MAX_NESTING = 8
"""A few levels are legitimate: each order of differentiation may pass through a rule again."""


def push_forward(
    engine: Autodiff[Call], fn: Flat, xs: Sequence[Array], tangents: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """The engine's own forward mode through `fn`, whose results may be None."""
    given = present(tangents)
    live: list[bool] = []

    def restricted(values: list[Array]) -> list[Array]:
        results = fn(place(values, given, xs))
        live[:] = present(results)
        return pick(results, live)

    ys, dys = engine.jvp(restricted, pick(xs, given), pick(tangents, given))
    return place(ys, live), place(dys, live)


def pull_back(
    engine: Autodiff[Call],
    fn: Flat,
    xs: Sequence[Array],
    cotangents: Sequence[Array],
    needs: Sequence[bool],
) -> list[Array]:
    """The engine's own reverse mode through `fn`, whose results may be None, for `needs`."""
    live: list[bool] = []

    def restricted(values: list[Array]) -> list[Array]:
        results = fn(place(values, needs, xs))
        live[:] = [y is not None and dy is not None for y, dy in zip(results, cotangents)]
        return pick(results, live)

    if any(needs):
        _, pullback = engine.vjp(restricted, pick(xs, needs))
        if any(live):
            return place(pullback(pick(cotangents, live)), needs)
    return [None] * len(needs)


def transpose(
    engine: Autodiff[Call],
    linear: Flat,
    domain: list[Like],
    needs: Sequence[bool],
    cotangents: Sequence[Array],
) -> list[Array]:
    """The adjoint of a linear map, applied: its pullback, which is the same anywhere."""
    probes = place([engine.full(like, PROBE) for like in pick(domain, needs)], needs)
    return pull_back(engine, linear, probes, cotangents, needs)


@contextmanager
def transposing(call: Call) -> Iterator[None]:
    """Stop the endless regress of transposing an frule that needs its own transpose."""
    if being_transposed.get().count(call.primitive) >= _MAX_NESTING:
        raise RuleError(
            f"the frule of {call.name} applies {call.name} to a tangent, so reverse mode cannot be "
            f"derived from it: write @{call.name}.rrule too, as array code"
        )
    mark = being_transposed.set((*being_transposed.get(), call.primitive))
    try:
        yield
    finally:
        being_transposed.reset(mark)
