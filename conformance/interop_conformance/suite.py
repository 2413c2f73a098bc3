"""Rules of every kind, on which `interop check` tests an adapter and not the rules.

    interop check interop_conformance.suite --engine NAME

Most are one function, exp(x) sin(x w). No engine can differentiate any of the bodies, so an
adapter that bypasses a rule gives a wrong result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Primitive, Spec, Thunk, ZeroTangent

AnyPrimitive = Primitive[..., Any]


def formula(xp: Any, x: Array, w: Array) -> Array:
    return xp.exp(x) * xp.sin(x * w)


def _examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(size=3), rng.uniform(size=(2, 1)) + 0.5j)
    yield Example(rng.uniform(size=3), rng.uniform(size=(2, 1))).named("real")


def _named(name: str, host: bool) -> AnyPrimitive:
    def body(x: Array, w: Array) -> Array:
        return interop.stop_gradient(formula(interop.namespace(x, w), x, w))

    body.__name__ = body.__qualname__ = name
    f = interop.primitive(body, host=host, elementwise=True)
    f.examples(_examples)
    return f


def _add_rrule(f: AnyPrimitive, host: bool) -> None:
    @f.rrule(host=host)
    def _(x: Array, w: Array) -> Any:
        xp = interop.namespace(x, w)
        y, saved = f(x, w), xp.exp(x) * xp.cos(x * w)
        return y, lambda dy: (
            Thunk(lambda: dy * xp.conj(y + w * saved)),
            Thunk(lambda: dy * xp.conj(x * saved)),
        )


def _add_frule(f: AnyPrimitive, host: bool) -> None:
    @f.frule(host=host)
    def _(tangents: Any, x: Array, w: Array) -> Any:
        xp, (dx, dw), y = interop.namespace(x, w), tangents, f(x, w)
        return y, y * dx + xp.exp(x) * xp.cos(x * w) * (dx * w + x * dw)


def _add_partials(f: AnyPrimitive) -> None:
    @f.partials(host=False)
    def _(y: Array, x: Array, w: Array) -> Any:
        xp = interop.namespace(x, w)
        saved = xp.exp(x) * xp.cos(x * w)
        return y + w * saved, x * saved


rrule, frule, both, partials = (_named(n, False) for n in ("rrule", "frule", "both", "partials"))
host_array, host_both, host_only = (_named(f"host_{n}", True) for n in ("array", "both", "only"))

for _f in (rrule, both, host_array):
    _add_rrule(_f, host=False)
for _f in (frule, both):
    _add_frule(_f, host=False)
for _f in (host_both, host_only):
    _add_rrule(_f, host=True)
    _add_frule(_f, host=True)
for _f in (partials, host_both):
    _add_partials(_f)


@interop.primitive(host=True, out=lambda p, index, power: {"y": p["x"], "at": Spec((), np.int32)})
def trees(p: Any, index: Array, power: int) -> Any:
    """Trees in and out, with an integer array, a static integer and an integer output."""
    return {"y": p["x"] ** power * p["w"][0][index], "at": np.argmax(index).astype(np.int32)}


@trees.rrule(host=False, lazy=True)
def _(p: Any, index: Array, power: int) -> Any:
    xp, x, w = interop.namespace(p), p["x"], p["w"][0]

    def pullback(dy: Any) -> Any:
        if dy["y"] is ZeroTangent:
            return ZeroTangent
        # The index is its own inverse.
        to_w = Thunk(lambda: xp.take(dy["y"] * x**power, index))
        return (
            {"x": dy["y"] * power * x ** (power - 1) * xp.take(w, index), "w": [to_w]},
            None,
            None,
        )

    return trees(p, index, power), pullback


@trees.examples
def _tree_examples(rng: np.random.Generator) -> Iterator[Example]:
    p = {"x": rng.uniform(1, 2, 3), "w": [rng.uniform(size=3)]}
    yield Example(p, np.array([2, 1, 0]), 3)


@interop.primitive
def looping(a: Array) -> Array:
    """A square root by Newton's method in the engine's loop, whose rule calls the engine."""
    xp = interop.namespace(a)
    tolerance = 8 * xp.finfo(a.dtype).eps
    return interop.while_loop(
        lambda root: xp.any(abs(root * root - a) > tolerance * a), lambda r: (r + a / r) / 2, a
    )


@looping.rrule
def _(a: Array) -> Any:
    root = looping(a)
    one = interop.namespace(a).ones_like(a)
    (reverse,) = interop.rrule_via_ad(lambda r: r * r, root)[1](one)
    forward = interop.frule_via_ad((one,), lambda r: r * r, root)[1]
    return root, lambda dy: 2 * dy / (reverse + forward)


@looping.examples
def _looping_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.uniform(1, 2, 3))
