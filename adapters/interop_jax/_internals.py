"""What this adapter needs of JAX beyond its stable API, each with the reason.

A primitive with rules for each transform is the only way to have both modes at every order:
`custom_vjp` has no forward mode, and `custom_jvp` cannot take a pullback.
"""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

# These have had several public homes, and only this one in every supported release.
from jax._src import callback, effects
from jax._src.core import pvary, set_current_trace, take_current_trace, unmapped_aval
from jax._src.interpreters.mlir import _lowerings, create_token
from jax._src.interpreters.partial_eval import partial_eval_jaxpr_custom_rules as checkpoint_rules
from jax.experimental import jet

# A third of the cost of pure_callback, which can also hang on a single core.
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Literal, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from interop import Array
from interop.adapter.staging import Overlay, running_name

__all__ = [
    "AbstractValue",
    "Literal",
    "Primitive",
    "ShapedArray",
    "Tracer",
    "ad",
    "batching",
    "buffer_callback",
    "checkpoint_rules",
    "create_token",
    "jet_rules",
    "mlir",
    "partial_eval",
    "unmapped_aval",
]


eval_jaxpr = jax.core.eval_jaxpr
AbstractValue, ShapedArray, Tracer = jax.core.AbstractValue, jax.core.ShapedArray, jax.core.Tracer

# `jet` has no public way to add a rule. Before `jet2`, its rules took derivatives for terms.
jet_rules: dict[Any, Callable[..., Any]] = jet.jet_rules
JET_TERMS_ARE_COEFFICIENTS = hasattr(jet, "jet2")


def ordered_effect(if_lost: str) -> Any:
    """A new one that every transform allows. JAX has no public way to declare an effect.

    An operation that does not pass it on fails with a `KeyError`, which shows the text `if_lost`.
    """
    kind = type("Steps", (effects.Effect,), {"__repr__": lambda _: if_lost})
    allowed = "control_flow_allowed", "custom_derivatives_allowed", "remat_allowed"
    for use in "lowerable", "ordered", "shardable_ordered", "partial_eval_kept", *allowed:
        getattr(effects, f"{use}_effects").add_type(kind)
    return kind()


def emit_callback(context: Any, fn: Any, token: Any, values: Sequence[Any]) -> tuple[Any, Any]:
    """Its results, and the next token. Outside `shard_map`, one device calls `fn` for all."""
    types = context.avals_in, context.avals_out
    sharding = callback._callback_op_sharding(context.module_context.axis_context, None, types[1])
    return callback.emit_python_callback(
        context, fn, token, list(values), *types, has_side_effect=True, sharding=sharding
    )[:2]


def lowering_of(primitive: Any) -> Callable[..., Any]:
    """JAX has a public way to replace it, but none to fall back on it."""
    return _lowerings[primitive].rule


def is_hoisting() -> bool:
    """Whether a `scan` is moving work on its constants out of the loop, as it does when it is
    differentiated. It takes no notice of effects, and tells an operation nothing."""
    hoists = "_scan_known_hoisting", "_scan_partial_eval_custom"
    return any(frame.f_code.co_name in hoists for frame, _ in traceback.walk_stack(None))


def is_tracer(x: Any) -> bool:
    return isinstance(x, Tracer)


def is_tree_node(kind: type) -> bool:
    """Whether JAX counts this type among its containers. Before 0.10 only its registry tells."""
    if hasattr(jax.tree_util, "is_tree_node"):
        return bool(jax.tree_util.is_tree_node(kind))
    return kind in jax._src.tree_util._registry


def underlying(x: Array) -> Array:
    """What is left of `x` under the tracers of `vmap` and of differentiation."""
    while is_tracer(x):
        if hasattr(x, "batch_dim"):
            x = x.val
        elif hasattr(x, "primal"):
            x = x.primal
        else:
            break
    return x


def concrete_value(x: Array) -> Array | None:
    """`underlying(x)` as an array, if it has a value. Under `shard_map`, an unvarying one has."""
    x = underlying(x)
    return x.to_concrete_value() if is_tracer(x) else x


def is_staged(xs: Sequence[Array]) -> bool:
    """Whether an operation on `xs` would run later, as under `jit`, `scan` or `checkpoint`.

    There it does so even on a tracer that has a value, which the traced function has captured.
    """
    if any(isinstance(underlying(x), partial_eval.DynamicJaxprTracer) for x in xs):
        return True
    return any(map(is_tracer, xs)) and is_compiling()


def is_compiling() -> bool:
    """Whether a program is being traced. Even a call on constants then leaves its result in it."""
    with take_current_trace() as current:
        trace = current
    while trace is not None and not hasattr(trace, "frame"):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


def is_linearized(tangent: Array) -> bool:
    """Whether JAX is setting this tangent's operations aside, as it does to transpose them."""
    return isinstance(underlying(tangent), partial_eval.JaxprTracer)


def primal_trace(xs: Sequence[Array], tangent: Array) -> AbstractContextManager[Any]:
    """A context for work on primals alone, outside the linearization that `tangent` is in.

    Within it, a jitted function misses its fast path on every call.
    """
    if isinstance(tangent, partial_eval.JaxprTracer) and not any(map(is_tracer, xs)):
        return set_current_trace(tangent._trace.parent_trace)
    return nullcontext()


class Linearization:
    """The values and tangents of arrays in an eager `grad`, opened here and not by a `bind`.

    JAX would trace the JVP rule and then split that into its two halves, which doubles the cost.
    """

    def __init__(self, tracer: Any, xs: Sequence[Any]) -> None:
        self._box, self._trace = type(tracer), tracer._trace
        own = [type(x) is self._box and x._trace is self._trace for x in xs]
        self.values = [x.primal if is_own else x for x, is_own in zip(xs, own)]
        self.tangents = [x.tangent if is_own else None for x, is_own in zip(xs, own)]

    @classmethod
    def of(cls, xs: Sequence[Any]) -> Linearization | None:
        with take_current_trace() as current:
            tracer = next((x for x in xs if is_tracer(x) and x._trace is current), None)
        if tracer is None or not hasattr(current, "tangent_trace"):
            return None
        opened = cls(tracer, xs)
        zeros = any(type(t) is ad.Zero for t in opened.tangents)
        return None if zeros or any(map(is_tracer, opened.values)) else opened

    def on_values(self) -> AbstractContextManager[Any]:
        return set_current_trace(self._trace.parent_trace)

    def on_tangents(self) -> AbstractContextManager[Any]:
        return set_current_trace(self._trace.tangent_trace)

    def closed(self, ys: list[Array], dys: list[Array]) -> list[Array]:
        return [y if dy is None else self._box(self._trace, y, dy) for y, dy in zip(ys, dys)]


def _checked(item: Callable[..., Any] | None) -> Callable[..., Any]:
    """`Tracer.item`. Unlike `float`, JAX's own drops the derivative of a value that it knows."""

    def checked(tracer: Any, *index: Any) -> Any:
        if running_name() == "jax" and hasattr(tracer, "primal"):
            raise jax.errors.ConcretizationTypeError(tracer, "item() would drop its derivative")
        if item is None:  # Some versions find the method through the tracer's type.
            return tracer.__getattr__("item")(*index)
        return item(tracer, *index)

    return checked


# JAX has no hook for it, and array code may call it on a tracer that it has captured.
checked_item = Overlay(Tracer, {"item": _checked})


class Program:
    """One program that is being lowered. Without a module, it is only traced for its types."""

    def __init__(self, module: Any = None) -> None:
        self.is_lowered, self.turn = module is not None, threading.RLock()
        self.is_for_cpu = module is None or list(module.platforms) == ["cpu"]
        self.pulled: set[int] = set()
        """The ids of the plans of the calls whose backward pass is in it."""
        self._callbacks = [] if module is None else module.host_callbacks

    def keep(self, owner: object) -> None:
        """Have `owner` live as a callback does: until the program's last run has ended. JAX then
        also leaves the program out of its cache on disk."""
        self._callbacks.append(lambda: owner)


def program_of(context: Any) -> Program:
    """The lowering contexts of a program are copies of one, and share only its lists."""
    module = context.module_context
    for kept in module.keepalives:
        if type(kept) is Program:
            return kept
    module.add_keepalive(program := Program(module))
    return program


def is_for_export(context: Any) -> bool:
    """Whether `jax.export` is lowering. It refuses a program that keeps any Python object alive."""
    return bool(context.module_context.lowering_parameters.for_export)


class Traced:
    """A function traced once, with the tracers that it captured as further arguments."""

    def __init__(self, jaxpr: Any, constants: list[Any]) -> None:
        # On some versions a jaxpr keeps its constants, which would leak the tracers among them.
        self._jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        self._constants = [None if is_tracer(c) else c for c in constants]
        self._count = len(jaxpr.invars)
        self.avals, self.effects = [var.aval for var in jaxpr.outvars], jaxpr.effects

    def __call__(self, *xs: Array) -> list[Array]:
        captured = iter(xs[self._count :])
        constants = [next(captured) if c is None else c for c in self._constants]
        return eval_jaxpr(self._jaxpr, [], *constants, *xs[: self._count])


def trace(fn: Callable[..., list[Array]], xs: Sequence[Any]) -> tuple[Traced, list[Array]]:
    """`fn` traced on the types of `xs`, and the tracers that it captured."""
    closed = jax.make_jaxpr(lambda *values: fn(*values))(*xs)
    return Traced(closed.jaxpr, list(closed.consts)), [c for c in closed.consts if is_tracer(c)]


def run_equation(equation: Any, xs: Sequence[Array]) -> list[Array]:
    """One equation of a jaxpr on `xs`. Only `eval_jaxpr` knows how each release binds one."""
    values = {var: x for var, x in zip(equation.invars, xs) if type(var) is not Literal}
    jaxpr = _EMPTY.replace(invars=[*values], outvars=equation.outvars, eqns=[equation])
    return eval_jaxpr(jaxpr, [], *values.values())


_EMPTY = jax.make_jaxpr(lambda: [])().jaxpr


def vary(xs: Sequence[Array], like: Sequence[Any]) -> list[Array]:
    """Under `shard_map`, `xs` cast to vary over each mesh axis that any of `like` varies over.

    A rule then needs no collective: the transpose of the cast is the sum across devices.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return list(xs)
    axes = frozenset().union(*map(_varying, like))
    return [x if x is None else pvary(x, tuple(sorted(axes - _varying(x)))) for x in xs]


def _varying(x: Any) -> frozenset[Any]:
    aval: Any = x if isinstance(x, jax.core.ShapedArray) else jax.typeof(x)
    if hasattr(aval, "manual_axis_type"):
        return frozenset(aval.manual_axis_type.varying)
    return frozenset(aval.vma)  # Its name before JAX 0.10.
