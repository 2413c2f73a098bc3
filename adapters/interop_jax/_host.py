"""Host code as an `Op`: a direct call when the values are at hand, and a callback when compiled."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Container, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from interop import Array, Primitive, RuleError, Spec, UnsupportedError
from interop.adapter import Call, Flat, HostJob
from interop.adapter.staging import LinearizeJob, PullJob, ValueJob, is_taken_for_real, tokens
from interop_jax import _native
from interop_jax._closure_cache import closure_cache
from interop_jax._internals import (
    Program,
    ShapedArray,
    buffer_callback,
    is_for_export,
    is_tracer,
    program_of,
    vary,
)
from interop_jax._op import Axes, Op, as_array, differentiate
from interop_jax._order import STEPS, call_in_order
from interop_jax._subnormals import keeping_subnormals


def run_host(job: HostJob, xs: list[Array]) -> list[Array]:
    if any(map(is_tracer, xs)):
        return HostOp(job)(*map(as_array, xs))
    results = job.run([np.asarray(as_data(x)) for x in xs])
    if type(job) is LinearizeJob:
        # This token stays in Python, where it keeps its pullback for just as long as it is needed.
        return [*_to_device(results[:-1], xs), results[-1]]
    return _to_device(results, xs)


def _is_key(x: Any) -> bool:
    return not isinstance(x.dtype, np.dtype) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def as_data(x: Array) -> Array:
    """NumPy has no dtype for a random key, so host code gets its words, along a last axis."""
    return jax.random.key_data(x) if _is_key(x) else x


def _spec(x: Any) -> Spec:
    """Of an array or a type, as host code would see it."""
    if _is_key(x):
        x = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(x.shape, x.dtype))
    return Spec(x.shape, x.dtype)


def narrowed(array: Array, dtype: Any = None) -> Array:
    """A NumPy array in JAX's dtype for it. Without x64, JAX would wrap large integers around."""
    array = np.asarray(array)
    if array.dtype.kind not in "iu":
        return array
    result = array.astype(dtype or jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if result is not array and not np.array_equal(result, array):
        raise RuleError(
            f"a primitive was given, or returned, integers that do not fit in {result.dtype}: set "
            "jax_enable_x64"
        )
    return result


def _to_device(arrays: list[Array], beside: Sequence[Array]) -> list[Array]:
    arrays = list(map(narrowed, arrays))
    if jax.sharding.get_abstract_mesh().explicit_axes:
        return list(jax.device_put(arrays, jax.P()))
    devices = [x.devices() for x in beside if getattr(x, "committed", False)]
    device = next(iter(devices[0])) if devices and len(devices[0]) == 1 else None
    return [jax.device_put(array, device) for array in arrays]


def _replicated(xs: Sequence[Array]) -> Sequence[Array]:
    return (
        jax.sharding.reshard(xs, jax.P()) if jax.sharding.get_abstract_mesh().explicit_axes else xs
    )


def route(primitive: Primitive[..., Any], bound: tuple[Call, list[Array]] | None) -> str:
    """How host code runs under `jit`, on some arguments if there are any."""
    try:
        _native.require_kernel(primitive)
        if jax.default_backend() != "cpu":
            raise _native.UnfitError("the program is not for the CPU")
        if bound is None:
            return "natively, if its arguments allow; give them to be sure"
        _native.launch(ValueJob(bound[0]), list(map(_spec, bound[1])))
    except (_native.UnfitError, RuleError) as reason:
        return f"through a Python callback, since {reason}"
    rules = "; its host rules take a Python callback" * bound[0].choice.any_host
    return f"natively, with no Python and no GIL{rules}"


def _shapes(specs: Sequence[Spec]) -> list[jax.ShapeDtypeStruct]:
    canonical = jax.dtypes.canonicalize_dtype
    return [jax.ShapeDtypeStruct(spec.shape, canonical(spec.dtype)) for spec in specs]


class HostOp(Op):
    _weight: tuple[int, bool] | None = None
    """Of its pullback. An op always has the same shapes, so one does for all."""

    def __init__(self, job: HostJob) -> None:
        self.job = job
        self.name = f"{type(job).__name__}({job.call.name})"
        self.is_taken_for_real = type(job) is not PullJob and is_taken_for_real(job.call)

    @functools.cached_property
    def _steps(self) -> bool:
        call = self.job.call
        return type(self.job) is not PullJob and (call.may_vary() or call.may_draw_from_torch())

    def _results(
        self, run: Flat, inputs: Sequence[Any], pulled: Container[int] = ()
    ) -> list[Array]:
        job, arrays = self.job, [np.asarray(x) for x in inputs]
        results = run(arrays)
        if type(job) is LinearizeJob and results[-1].size:
            if self._weight is None:
                size, is_whole = tokens.weigh(results[-1])
                self._weight = max(size, sum(x.nbytes for x in arrays)), is_whole
            size, is_whole = self._weight
            closure_cache.keep(results[-1], size, is_whole and id(job.call.plan) in pulled)
        elif type(job) is PullJob:
            closure_cache.release(arrays[job.token_index])
        return results

    def run(self, *xs: Array) -> list[Array]:
        return _to_device(self._results(self.job.evaluated, list(map(as_data, xs))), xs)

    def lowered(self, context: Any) -> Callable[..., list[Array]]:
        if is_for_export(context):
            raise UnsupportedError(
                f"{self.job.call.name} runs host code, which jax.export cannot store: a program "
                "that it exports has no Python. Write the function and its rules as array code."
                + " If the program needs none of its value, give it out=."
                * self.is_taken_for_real
            )
        return functools.partial(self._staged, program_of(context))

    def _staged(self, program: Program, *xs: Array) -> list[Array]:
        xs = tuple(map(as_data, xs))
        operands = list(map(_spec, xs))
        specs, run = self.job.specs(operands), self.job.compiled(program.turn)
        shapes = _shapes(specs)
        if type(self.job) is PullJob:
            program.pulled.add(id(self.job.call.plan))
        narrower = [index for index, spec in enumerate(specs) if spec.dtype != shapes[index].dtype]

        def compute(inputs: Sequence[Any]) -> list[Array]:
            results = keeping_subnormals(self._results, run, inputs, program.pulled)
            for index in narrower:
                results[index] = narrowed(results[index], shapes[index].dtype)
            return results

        def fill(outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
            for output, result in zip(outputs, compute(inputs)):
                np.asarray(output)[...] = result

        def copied(*inputs: Any) -> list[Array]:
            return [np.asarray(y, shape.dtype) for y, shape in zip(compute(inputs), shapes)]

        if self._steps:
            ys = call_in_order(copied, shapes, *xs)
        elif not program.is_for_cpu:  # Its buffers would be in device memory.
            ys = jax.pure_callback(copied, shapes, *xs)
        elif program.is_lowered and (native := self._launch(operands)):
            program.keep(native)
            ys = native.stage(fill, _replicated(xs))
        else:
            ys = buffer_callback(lambda _, outputs, *inputs: fill(outputs, inputs), shapes)(*xs)
        return vary(_replicated(ys), xs)

    def _launch(self, operands: Sequence[Spec]) -> _native.Launch | None:
        if not (cast(Any, self.job.call.engine).loads_numba or "numba" in sys.modules):
            return None
        try:
            return _native.launch(self.job, operands)
        except _native.UnfitError:
            return None

    def abstract(self, avals: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        shapes = _shapes(self.job.specs(list(map(_spec, avals))))
        mesh = jax.sharding.get_abstract_mesh()
        effects = {STEPS} if self._steps else set()
        if mesh.manual_axes or mesh.explicit_axes:
            traced = jax.make_jaxpr(lambda *xs: self._staged(Program(), *xs))(*avals)
            return traced.out_avals, effects
        return [ShapedArray(shape.shape, shape.dtype) for shape in shapes], effects

    def vmap(self, xs: Sequence[Array], dims: Axes, size: int) -> tuple[list[Array], int]:
        return self.job.mapped(lambda job, moved: HostOp(job)(*moved), xs, dims, size)

    def jvp(self, xs: list[Array], tangents: list[Array]) -> tuple[list[Array], list[Array]]:
        return differentiate(lambda values: self._reference(values, self.job.depth), xs, tangents)

    def _reference(self, xs: list[Array], depth: int) -> list[Array]:
        if not depth:
            return self.job.reference(xs)
        size = max((x.shape[0] for x in xs), key=lambda size: size != 1)
        axes = [0 if x.shape[0] == size else None for x in xs]
        rows = [x[0] if axis is None else x for x, axis in zip(xs, axes)]
        return jax.vmap(lambda values: self._reference(values, depth - 1), [axes])(rows)

    def pruned(self, used: Sequence[bool]) -> Op | None:
        if isinstance(self.job, LinearizeJob) and not used[-1]:
            return HostOp(self.job.without_token())
        return None
