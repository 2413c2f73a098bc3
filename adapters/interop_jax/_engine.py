"""JAX, as an `Engine`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from interop import Array, Primitive, Spec
from interop.adapter import Call, Engine, Flat, HostJob, Like, Node, pick, place
from interop.adapter.staging import recast
from interop_jax import _apply, _elementwise, _host, _loops, _namespace
from interop_jax._internals import (
    AbstractValue,
    Tracer,
    ad,
    checked_item,
    concrete_value,
    is_compiling,
    is_linearized,
    is_staged,
    is_tracer,
    is_tree_node,
    underlying,
    vary,
)
from interop_jax._op import as_array, differentiate
from interop_jax._source import JaxSource

_ESCAPED = (
    jax.errors.TracerArrayConversionError,
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerIntegerConversionError,
)


class _Level(NamedTuple):
    """One level of a pytree, with its static fields where a snapshot can read and replace them."""

    treedef: Any
    static: Any

    def __hash__(self) -> int:
        return hash(self.treedef)  # JAX lets static fields be lists.

    def definition(self) -> Any:
        kind, static = self.treedef.node_data()
        if static is self.static:
            return self.treedef
        registry, children = jax.tree_util.default_registry, self.treedef.children()
        return self.treedef.from_node_data_and_children(registry, (kind, self.static), children)


class JaxEngine(Engine):
    name = "jax"
    has_forward_mode = True
    xp = _namespace
    source = JaxSource
    fuses = True
    compiles_loops = True
    widened = {np.dtype(jnp.bfloat16): np.dtype(np.float32)}  # noqa: RUF012
    inert_types = (jax.Device, jax.sharding.Sharding, AbstractValue)
    overlays = (checked_item,)
    loads_numba = True
    """False where each program runs only a few times, which never repays starting Numba."""

    def owns(self, kind: type) -> bool:
        return issubclass(kind, jax.Array | Tracer)

    def opens(self, kind: type) -> bool:
        return is_tree_node(kind)

    def open(self, container: Any) -> tuple[Node, Sequence[Any]]:
        children, level = jax.tree.flatten(container, is_leaf=lambda value: value is not container)
        _, static = level.node_data()  # type: ignore[attr-defined]
        return (self.name, type(container), _Level(level, static)), children

    def close(self, node: Node, children: list[Any]) -> Any:
        container = node[2].definition().unflatten(children)
        # JAX makes the registered class, where the node may have a copy of it as it was.
        return recast(container, node[1]) if type(container) in node[1].__bases__ else container

    def kind(self, dtype: Any) -> str:
        letter = getattr(dtype, "kind", "V")  # Random keys have no kind.
        return "f" if letter == "V" and jnp.issubdtype(dtype, jnp.floating) else letter

    def numpy_dtype(self, dtype: Any) -> np.dtype[Any]:
        return self.widened.get(dtype, dtype) if isinstance(dtype, np.dtype) else np.dtype("V8")

    def asarray(self, value: Any, beside: Sequence[Like]) -> Array:
        return as_array(_host.narrowed(value) if isinstance(value, np.ndarray) else value)

    def like(self, x: Array) -> Like:
        return x.shape, x.dtype, jax.typeof(x) if is_tracer(x) else None

    def full(self, like: Like, value: float) -> Array:
        shape, dtype, aval = like
        if aval is None:
            return jnp.full(shape, value, dtype)
        zeros = ad.zeros_like_aval(aval.strip_weak_type())  # With the sharding of `aval`.
        return zeros + value if value else zeros

    def prepare(self, xs: list[Array], host: bool) -> list[Array]:
        if host:
            xs = self._strongly_typed(xs)
        return vary(xs, xs)

    def _strongly_typed(self, xs: list[Array]) -> list[Array]:
        """NumPy has no weak arrays, so weak numbers take the precision of the others here."""
        weak = [self.is_inexact(x) and x.weak_type for x in xs]
        strong = [x.dtype for x, w in zip(xs, weak) if not w and self.is_inexact(x)]
        if not (strong and any(weak)):
            return xs
        precision = np.zeros((), jnp.result_type(*strong)).real.dtype
        return place([x.astype(jnp.result_type(precision, x)) for x in pick(xs, weak)], weak, xs)

    def call(self, primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if self.name not in primitive.compiled_by and is_compiling():
            primitive.compiled_by.add(self.name)
        return Engine.call(self, primitive, args, kwargs)

    def are_constants(self, args: Sequence[Any]) -> bool:
        return all(type(x) in self.array_types and not is_tracer(x) for x in args) and not (
            jax.sharding.get_abstract_mesh().manual_axes
        )

    def apply(self, call: Call, xs: list[Array]) -> list[Array]:
        return _apply.apply(call, xs)

    def run_host(self, job: HostJob, xs: list[Array]) -> list[Array]:
        return _host.run_host(job, xs)

    route = staticmethod(_host.route)

    def output_specs(self, call: Call, inputs: Sequence[Spec]) -> list[Spec]:
        shapes = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in inputs]
        # Often asked on one of XLA's threads, where JAX must not run, but where tracing is safe.
        return [self.spec(y) for y in jax.eval_shape(lambda xs: call.value(xs), shapes)]

    def vjp(self, fn: Flat, xs: list[Array]) -> tuple[list[Array], Flat]:
        ys, pullback = jax.vjp(fn, xs)
        avals = [jax.typeof(y).to_tangent_aval() for y in ys]

        def adjoint(cotangents: list[Array]) -> list[Array]:
            dense = [
                ad.zeros_like_aval(aval) if cotangent is None else vary([cotangent], [aval])[0]
                for cotangent, aval in zip(self.conjugates(cotangents), avals)
            ]
            return self.conjugates(pullback(dense)[0])

        return ys, adjoint

    def jvp(
        self, fn: Flat, xs: list[Array], tangents: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        return differentiate(fn, xs, tangents)

    trace_elementwise = staticmethod(_elementwise.trace)

    def stop_gradient(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def may_be_tracked(self, x: Array) -> bool:
        return is_tracer(x) and self.is_inexact(x)

    def runs_later(self, xs: list[Array]) -> bool:
        return any(map(is_tracer, xs))

    def is_staged(self, xs: list[Array]) -> bool:
        return is_staged(xs) or any(map(is_linearized, xs))

    def is_constant(self, x: Array) -> bool:
        return not is_tracer(x)

    def copy(self, x: Array) -> Array:
        return self.stop_gradient(x) if is_tracer(x) else x

    is_compiling = staticmethod(is_compiling)

    def is_on_cpu(self, x: Array) -> bool:
        value = underlying(x)
        if is_tracer(value) or not isinstance(value, jax.Array):  # It has no device yet.
            return jax.default_backend() == "cpu"
        return all(device.platform == "cpu" for device in value.devices())

    def read(self, x: Array) -> Any:
        value = concrete_value(x)
        return None if value is None else np.asarray(value).tolist()

    def while_loop(
        self, cond: Callable[[list[Array]], Array], body: Flat, xs: list[Array]
    ) -> list[Array]:
        return _loops.while_loop(cond, body, xs)

    def diagnose(self, error: Exception, host: bool) -> str | None:
        if isinstance(error, jax.errors.UnexpectedTracerError):
            return "captured"
        return "escaped" if isinstance(error, _ESCAPED) else None

    def clear_caches(self) -> None:
        jax.clear_caches()


engine = JaxEngine()
