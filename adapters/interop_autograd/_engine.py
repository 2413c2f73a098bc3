"""autograd, as an `Engine`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from autograd import builtins

from interop import Array, Primitive, as_numbers
from interop.adapter import Call, Engine, Flat, HostJob, Node, pick, place
from interop.adapter.staging import Overlay, running
from interop_autograd import _elementwise, _namespace, _tracing
from interop_autograd._internals import (
    ArrayBox,
    DictBox,
    SequenceBox,
    getval,
    is_boxed_number,
    make_jvp,
    make_vjp,
    top_trace,
    trace_count,
    with_value,
)
from interop_autograd._namespace import _boxes, _updates

_UNBOXED = frozenset({np.ndarray, np.float64, np.complex128, np.float32})
_ESCAPED = re.compile(
    r"ArrayBox|not supported for the input types|object arrays are not supported|dtype\('O'\)"
    r"|setting an array element with a sequence"
)
"""How NumPy, SciPy and Python complain of a box."""


class AutogradEngine(Engine):
    """A subclass with another `name`, and "autograd" as its `library`, computes for that engine."""

    name = "autograd"
    has_forward_mode = True
    xp = _namespace
    fuses = False

    def __init__(self) -> None:
        super().__init__()
        self.array_types |= {ArrayBox, *_UNBOXED}

    @property
    def overlays(self) -> Sequence[Overlay]:  # type: ignore[override]
        # At first order a rule meets no box, and so pays nothing for them.
        if trace_count() > _tracing.opened.get():
            return _boxes.overlay, _updates.overlay
        return ()

    def acting(self) -> Engine:
        engine = running.get()
        return cast(Engine, engine) if engine and engine.library == self.name else self

    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return Engine.call(self.acting(), primitive, args, kwargs)

    def owns(self, kind: type) -> bool:
        return kind is ArrayBox

    def opens(self, kind: type) -> bool:
        return issubclass(kind, SequenceBox | DictBox)

    def open(self, container: Any) -> tuple[Node, Sequence[Any]]:
        plain = getval(container)
        if isinstance(plain, dict):
            return ("dict", dict, tuple(plain)), [container[key] for key in plain]
        family = "namedtuple" if hasattr(plain, "_fields") else "sequence"
        return (family, type(plain), None), [container[index] for index in range(len(plain))]

    def prepare(self, xs: list[Array], host: bool) -> list[Array]:
        """autograd tracks Python's floats as they are; a rule gets them as arrays."""
        numbers = list(map(is_boxed_number, xs))
        if True not in numbers:
            return xs
        beside = [self.like(x) for x, number in zip(xs, numbers) if not number]
        arrays = [with_value(x, lambda v: self.asarray(v, beside)) for x in pick(xs, numbers)]
        return place(arrays, numbers, xs)

    def are_constants(self, args: Sequence[Any]) -> bool:
        return _UNBOXED.issuperset(map(type, args))

    def conj(self, x: Array) -> Array:
        return _namespace.conj(x) if x.dtype.kind == "c" else x

    trace_elementwise = staticmethod(_elementwise.trace)

    def apply(self, call: Call, xs: list[Array]) -> list[Array]:
        return _tracing.apply(self, call, xs)

    def apply_without_rules(self, call: Call, xs: list[Array]) -> list[Array]:
        return call.value([x if x.ndim else as_numbers(x) for x in xs])

    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        if top_trace(xs) >= 0:
            return job.reference(xs)
        return job.run([np.asarray(x) for x in xs])

    def vjp(self, fn: Flat, xs: list[Array]) -> tuple[list[Array], Flat]:
        pull, ys = make_vjp(lambda boxed: self._packed(fn, boxed), builtins.tuple(xs))
        ys = list(ys[1:])
        inputs, outputs = [self.like(x) for x in xs], [self.like(y) for y in ys]

        def pullback(cotangents: list[Array]) -> list[Array]:
            dense = _tracing.gradients(self, cotangents, outputs, [True] * len(outputs))
            results = pull(builtins.tuple([self._zero(inputs), *dense]))
            return self.conjugates([_tracing.received(self, g, x) for g, x in zip(results, inputs)])

        return ys, pullback

    def jvp(
        self, fn: Flat, xs: list[Array], tangents: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        pushforward = make_jvp(lambda boxed: self._packed(fn, boxed), builtins.tuple(xs))
        ys, dys = (list(part[1:]) for part in pushforward(builtins.tuple(tangents)))
        return ys, [
            _tracing.received(self, dy, self.like(y)) if self.is_inexact(y) else None
            for y, dy in zip(ys, dys)
        ]

    def _packed(self, fn: Flat, boxed: Any) -> Any:
        """`fn`'s outputs in one box, after the inputs, so that autograd never finds them constant
        and warns of it."""
        return builtins.tuple([boxed, *fn(list(boxed))])

    def _zero(self, likes: list[Any]) -> tuple[Array, ...]:
        return tuple(self.full(like, 0) for like in likes)

    def stop_gradient(self, x: Array) -> Array:
        return getval(x)

    def copy(self, x: Array) -> Array:
        return np.array(getval(x))

    def may_be_tracked(self, x: Array) -> bool:
        return type(x) is ArrayBox

    def diagnose(self, error: Exception, host: bool) -> str | None:
        if host and "ArrayBox" not in str(error):  # NumPy has many reasons to say the rest.
            return None
        complaint = isinstance(error, TypeError | ValueError) and _ESCAPED.search(str(error))
        return "escaped" if complaint else None


engine = AutogradEngine()
