"""The one JAX primitive. Its only parameter is an `Op`, which says what each transform does."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop import Array
from interop.adapter import pick, place, present
from interop.adapter.staging import PROBE, private_copy
from interop_jax._internals import (
    Primitive,
    ad,
    batching,
    jet_rules,
    mlir,
    partial_eval,
    trace,
    unmapped_aval,
    vary,
)
from interop_jax._order import lower_in_no_order, needed
from interop_jax._ordered_loops import stay_in_scans
from interop_jax._taylor import taylor_series

Axes = list[int | None]


def as_array(value: Any) -> Array:
    """JAX hands its rules literals and the caller's own NumPy arrays as they are."""
    if isinstance(value, jax.Array):
        return value
    return jnp.asarray(private_copy(value) if type(value) is np.ndarray else value)


def is_inexact(x: Any) -> bool:
    return getattr(x.dtype, "kind", "V") in "fc" or bool(jnp.issubdtype(x.dtype, jnp.inexact))


def differentiate(
    fn: Callable[[list[Array]], list[Array]], xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    """JAX's own forward mode through `fn`. None stands for a zero tangent."""
    given = present(tangents)
    ys, dys = jax.jvp(lambda v: fn(place(v, given, xs)), [pick(xs, given)], [pick(tangents, given)])
    return ys, [dy if is_inexact(y) else None for y, dy in zip(ys, dys)]


class Op:
    """A function of flat arrays. By default, transforms act on `run` as on any function."""

    name: str
    is_taken_for_real = False
    """Whether only a run can show that its outputs are not complex. JAX takes their imaginary
    parts for zero, so a program must run it even if it uses none of them."""
    is_unused = False

    def __call__(self, *xs: Array) -> list[Array]:
        return list(_primitive.bind(*xs, op=self))

    def __repr__(self) -> str:
        return self.name

    def run(self, *xs: Array) -> list[Array]:
        raise NotImplementedError

    def lowered(self, context: Any) -> Callable[..., list[Array]]:
        """`run`, for the program that is being compiled in `context`."""
        return self.run

    def abstract(self, avals: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        traced, _ = trace(self.run, avals)
        return traced.avals, traced.effects

    def jvp(self, xs: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        return differentiate(lambda values: self.run(*values), xs, tangents)

    def vmap(self, xs: Sequence[Array], dims: Axes, size: int) -> tuple[list[Array], int]:
        """The results for a batch, with its axis first, and how many at the start lack it."""
        moved = [x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(xs, dims)]
        return _Mapped(self, [None if dim is None else 0 for dim in dims])(*moved), 0

    def transposing(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def transpose(
        self, cotangents: list[Array], xs: Sequence[Any], linear: list[bool]
    ) -> list[Array]:
        """An frule applied this op to a tangent. A linear map's transpose is its pullback."""
        avals = [x.aval for x in pick(xs, linear)]
        probes = [ad.zeros_like_aval(aval) + PROBE for aval in avals]
        with self.transposing():
            ys, pullback = jax.vjp(lambda *values: self(*place(values, linear, xs)), *probes)
            zeros = [ad.zeros_like_aval(jax.typeof(y).to_tangent_aval()) for y in ys]
            return list(pullback([z if c is None else c for c, z in zip(cotangents, zeros)]))

    def pruned(self, used: Sequence[bool]) -> Op | None:
        """An op that gives only the first outputs, if it saves work when only `used` are needed."""
        return None


class _Mapped(Op):
    def __init__(self, op: Op, axes: Axes) -> None:
        self.name, self.op, self.axes = f"vmap({op.name})", op, axes
        self.is_taken_for_real = op.is_taken_for_real

    def run(self, *xs: Array) -> list[Array]:
        return jax.vmap(self.op.run, tuple(self.axes))(*xs)

    def jvp(self, xs: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        return jax.vmap(self.op.jvp, (self.axes, self.axes))(xs, tangents)

    def transposing(self) -> AbstractContextManager[None]:
        return self.op.transposing()


class LinearOp(Op):
    """A linear map of tangents, after `count` residuals, with a function for each direction.

    JAX does not say, when it asks for a tangent, whether it will evaluate or transpose it.
    """

    def __init__(
        self,
        name: str,
        count: int,
        avals: Sequence[Any],
        forward: Callable[[list[Array], list[Array]], list[Array]],
        backward: Callable[[list[Array], list[Array]], list[Array]],
    ) -> None:
        self.name, self.count, self.avals = name, count, avals
        self.forward, self.backward = forward, backward

    def run(self, *xs: Array) -> list[Array]:
        dys = self.forward(list(xs[: self.count]), list(xs[self.count :]))
        dense = [ad.zeros_like_aval(a) if dy is None else dy for dy, a in zip(dys, self.avals)]
        return [vary([dy], [aval])[0] for dy, aval in zip(dense, self.avals)]

    def abstract(self, avals: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        return self.avals, frozenset()

    def vmap(self, xs: Sequence[Array], dims: Axes, size: int) -> tuple[list[Array], int]:
        # Every tangent gets the batch axis, so that JAX sums the cotangent of one that had none.
        axes = [None if dim is None and i < self.count else 0 for i, dim in enumerate(dims)]
        moved = [
            x if axis is None else batching.bdim_at_front(x, dim, size)
            for x, dim, axis in zip(xs, dims, axes)
        ]
        forward, backward = (
            jax.vmap(fn, (axes[: self.count], 0), axis_size=size)
            for fn in (self.forward, self.backward)
        )
        avals = [unmapped_aval(size, 0, aval) for aval in self.avals]
        return LinearOp(f"vmap({self.name})", self.count, avals, forward, backward)(*moved), 0

    def transpose(
        self, cotangents: list[Array], xs: Sequence[Any], linear: list[bool]
    ) -> list[Array]:
        return pick(self.backward(list(xs[: self.count]), cotangents), linear[self.count :])


def _jvp(
    xs: Sequence[Array], tangents: Sequence[Array], *, op: Op
) -> tuple[list[Array], list[Array]]:
    xs = list(map(as_array, xs))
    given = [
        None if type(t) is ad.Zero or not is_inexact(x) else as_array(t)
        for x, t in zip(xs, tangents)
    ]
    if any(present(given)):
        ys, dys = op.jvp(list(xs), given)
    else:
        ys = op(*xs)
        dys = [None] * len(ys)
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) if d is None else d for y, d in zip(ys, dys)]
    return ys, zeros


def _transpose(cotangents: Sequence[Array], *xs: Any, op: Op) -> list[Array]:
    linear = [ad.is_undefined_primal(x) for x in xs]
    given = [
        None if type(cotangent) is ad.Zero else as_array(cotangent) for cotangent in cotangents
    ]
    xs = tuple(x if unknown else as_array(x) for x, unknown in zip(xs, linear))
    if not any(present(given)):
        return [None] * len(xs)
    results = op.transpose(given, xs, linear)
    return place([_typed_as(r, x.aval) for r, x in zip(results, pick(xs, linear))], linear)


def _typed_as(cotangent: Array, aval: Any) -> Array:
    if cotangent is not None and jax.sharding.get_abstract_mesh().explicit_axes:
        cotangent = jax.sharding.reshard(cotangent, aval.sharding.spec)
    return vary([cotangent], [aval])[0]


def _batch(xs: Sequence[Array], dims: Axes, *, op: Op) -> tuple[list[Array], Axes]:
    size = next(x.shape[dim] for x, dim in zip(xs, dims) if dim is not None)
    ys, unmapped = op.vmap(list(map(as_array, xs)), dims, size)
    return ys, [None if index < unmapped else 0 for index in range(len(ys))]


def _lower(context: Any, *values: Any, op: Op) -> Any:
    run = op.lowered(context)
    if isinstance(op, LinearOp):  # Its forward mode repeats a call, which is checked.
        return lower_in_no_order(run, context, *values)
    if op.is_unused:
        return lower_in_no_order(lambda *xs: needed(run(*xs)), context, *values)
    return mlir.lower_fun(lambda *xs: run(*xs))(context, *values)


def _prune(used: list[bool], *context: Any) -> tuple[list[bool], Any]:
    (equation,) = [value for value in context if hasattr(value, "invars")]  # Its place has moved.
    op, outputs = equation.params["op"], equation.outvars
    is_unused = not any(used) and not equation.effects
    if is_unused and not op.is_taken_for_real:
        return [False] * len(equation.invars), None
    if (smaller := op.pruned(used)) is not None:
        op, outputs = smaller, outputs[:-1]
    if is_unused:
        op = copy.copy(op)
        op.is_unused = True
    return [True] * len(equation.invars), equation.replace(params={"op": op}, outvars=outputs)


_primitive = Primitive("interop")
_primitive.multiple_results = True
_primitive.def_impl(lambda *xs, op: op.run(*map(as_array, xs)))
_primitive.def_effectful_abstract_eval(lambda *avals, op: op.abstract(avals))
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
partial_eval.dce_rules[_primitive] = _prune
stay_in_scans(_primitive)
jet_rules[_primitive] = lambda xs, series, *, op: taylor_series(op, list(map(as_array, xs)), series)
