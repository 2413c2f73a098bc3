"""JAX's functions in other engines, and theirs in JAX."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from interop import Array, RuleError
from interop.adapter import Flat, Linearization, Source, flatten, pick, place, present, unflatten
from interop.adapter.staging import CapturedError, Reversible
from interop_jax._host import as_data, narrowed
from interop_jax._internals import is_compiling, is_tracer
from interop_jax._op import is_inexact

T = TypeVar("T")

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class JaxSource(Source):
    """The function is traced once, and again when anything changes that it reads. If a trace
    cannot stand for it, it runs eagerly at each call."""

    def __init__(self, engine: Any, fn: Any, specs: Any, watch: Any) -> None:
        super().__init__(engine, fn, specs, watch)
        self._written = fn
        self._is_double = any(spec.dtype in (np.float64, np.complex128) for spec in specs)
        self._traced: tuple[bool, Reversible] | None = None

    as_data = staticmethod(as_data)

    @staticmethod
    def can_lend(xs: Sequence[Array]) -> bool:
        """Under one eager differentiation, unless its tangents are mapped."""
        for x in filter(is_tracer, xs):
            if not hasattr(x, "primal") or is_tracer(x.primal) or hasattr(x.tangent, "batch_dim"):
                return False
        return not is_compiling()

    @staticmethod
    def lend(x: Array) -> Array:
        is_on_cpu = all(device.platform == "cpu" for device in x.devices())
        return np.asarray(x) if is_on_cpu else x

    @staticmethod
    def adopt(x: Array, beside: Array | None = None) -> Array:
        if not isinstance(x, np.ndarray):
            return jax.dlpack.from_dlpack(x)
        is_placed = getattr(beside, "committed", False) and len(beside.devices()) == 1  # type: ignore[union-attr]
        return jax.device_put(narrowed(x), beside.device if is_placed else None)  # type: ignore[union-attr]

    def _needs_x64(self) -> bool:
        return self._is_double or jax.dtypes.canonicalize_dtype(np.float64) == np.float64

    def check_statics(self, leaves: Sequence[Any]) -> None:
        """JAX refuses a Python integer that is too large, but wraps one of NumPy's around."""
        _taken([np.asarray(x) for x in leaves if isinstance(x, np.integer)], self._needs_x64())

    def value(self, fn: Flat) -> Flat:
        return self._program(lambda xs: _fresh(fn(xs)))

    def linearization(self, fn: Flat, needs: Sequence[bool]) -> Linearization:
        def forward(xs: list[Array]) -> Any:
            ys, push = jax.linearize(lambda moving: fn(place(moving, needs, xs)), pick(xs, needs))
            types = tuple(map(jax.typeof, pick(xs, needs)))
            return _fresh(ys), jax.tree_util.Partial(_Pullback(types), push)

        run_forward = self._program(forward)

        def linearize(xs: list[Array]) -> tuple[list[Array], Flat]:
            x64 = self._needs_x64()
            ys, pullback = run_forward(xs)
            run = _apply if self.fn is self._written else _apply_compiled

            def pull(cotangents: list[Array]) -> list[Array]:
                with jax.enable_x64(x64):
                    return run(pullback, _taken(cotangents, x64))

            return ys, pull

        return linearize

    def _program(self, fn: Callable[[list[Array]], Any]) -> Callable[[list[Array]], Any]:
        latest: list[Any] = [None, None]

        def run(xs: list[Array]) -> Any:
            x64 = self._needs_x64()
            with jax.enable_x64(x64):
                xs, traced = _taken(xs, x64), self._current(x64)
                if traced is self._written:
                    results = fn(list(map(jnp.asarray, xs)))
                    if any(map(is_tracer, jax.tree.leaves(results))):
                        raise CapturedError
                    return results
                if latest[0] is not traced:  # For a new function, JAX has no old trace.
                    latest[:] = traced, jax.jit(lambda xs: fn(xs))
                return latest[1](xs)

        return run

    def _current(self, x64: bool) -> Callable[[list[Array]], Any]:
        if self._traced is None or self._traced[0] != x64 or self._traced[1].edits():
            state = self.watch()
            self.fn = self._as_traced(state) or self._written
            self._traced = x64, state
        return self.fn

    def _as_traced(self, state: Reversible) -> Callable[[list[Array]], Any] | None:
        """None if the function needs values, keeps what it computes, or is never the same twice."""
        if not state.would_repeat():  # A trace would use up what cannot be put back.
            return None
        try:
            program, result = self._trace()
            is_pure = state.would_repeat() and not any(map(is_tracer, program.consts))
            with self.watch():
                is_pure = is_pure and _are_equal(program, self._trace()[0])
        except _NEEDS_VALUES:
            is_pure = False
        if not is_pure:
            state.undo()
            return None
        state.note_writes(set())
        return lambda xs: result(jaxpr_as_fun(program)(*xs))

    def _trace(self) -> tuple[Any, Callable[[list[Array]], Any]]:
        """A jaxpr, and a function that puts its outputs in their tree."""
        found: list[Any] = []

        def flat(xs: list[Array]) -> list[Array]:
            leaves, structure = flatten(self._written(xs))
            arrays = [isinstance(leaf, jax.Array) for leaf in leaves]
            found.extend((structure, arrays, place([None] * sum(arrays), arrays, leaves)))
            return pick(leaves, arrays)

        program = jax.make_jaxpr(flat)(self._shapes())
        structure, arrays, others = found
        return program, lambda ys: unflatten(structure, place(ys, arrays, others))

    def _shapes(self) -> list[jax.ShapeDtypeStruct]:
        canonical = jax.dtypes.canonicalize_dtype
        return [jax.ShapeDtypeStruct(spec.shape, canonical(spec.dtype)) for spec in self.specs]

    def without_values(self, fn: Callable[[list[Array]], T]) -> T:
        found: list[T] = []
        with jax.enable_x64(self._needs_x64()):
            jax.eval_shape(lambda xs: found.append(fn(xs)), self._shapes())
        return found[0]

    def vmap(self, fn: Flat, xs: list[Array], mapped: Sequence[bool]) -> list[Array]:
        if self.fn is self._written:
            return super().vmap(fn, xs, mapped)
        return jax.vmap(fn, ([0 if m else None for m in mapped],))(xs)


def _taken(xs: list[Array], x64: bool) -> list[Array]:
    """A compiled function takes NumPy's arrays as they are, at less cost than JAX's own."""
    xs = [x if x is None or isinstance(x, np.ndarray) else jax.dlpack.from_dlpack(x) for x in xs]
    for x in xs:
        is_narrowed = not x64 and x is not None and x.dtype in (np.int64, np.uint64)
        if is_narrowed and (x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) != x).any():
            raise RuleError(
                "interop.foreign: an integer argument is too large for JAX's 32 bits: set "
                "jax_enable_x64"
            )
    return xs


def _fresh(ys: list[Array]) -> list[Array]:
    """Arrays that share no memory with an operand, a constant or a residual. Compiled, they are
    computed in place."""
    return list(map(jnp.copy, _widened(ys)))


def _widened(ys: list[Array]) -> list[Array]:
    return [y.astype(jnp.float32) if y.dtype == jnp.bfloat16 else y for y in ys]


class _Pullback:
    """Transposes a linear map in only the outputs that are used, so the others cost nothing."""

    def __init__(self, types: tuple[Any, ...]) -> None:
        self.types = types

    def __call__(self, push: Flat, cotangents: list[Array]) -> list[Array]:
        given = present(cotangents)

        def restricted(tangents: list[Array]) -> list[Array]:
            return _widened(pick(push(tangents), given))

        (results,) = jax.linear_transpose(restricted, list(self.types))(
            list(map(jnp.conj, pick(cotangents, given)))
        )
        return _fresh(list(map(jnp.conj, results)))


def _apply(pullback: Flat, cotangents: list[Array]) -> list[Array]:
    return pullback(cotangents)


_apply_compiled = jax.jit(_apply)


def _are_equal(one: Any, other: Any) -> bool:
    """Whether two traces are of the same program, apart from the addresses of its callbacks."""
    texts = {re.sub(r"0x[0-9a-f]+", "", str(program)) for program in (one, other)}
    return len(texts) == 1 and all(
        a is b or jnp.array_equal(a, b, equal_nan=is_inexact(a))
        for a, b in zip(one.consts, other.consts)
    )
