"""JAX, run eagerly except in the compile check, since some code cannot be traced."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import jax
import numpy as np

from interop import Array
from interop.adapter import load_engine
from interop_conformance.drivers import Arrays, Driver, Flat

# Private API: XLA's debug options. Eager mode compiles each operation on its own, which is most of
# what a check costs, and these halve that. Each is (quick, default), and the compile check runs
# with the defaults.
_OPTIONS = {
    "xla_cpu_use_fusion_emitters": (False, True),
    "xla_backend_optimization_level": (0, 3),
    "xla_llvm_disable_expensive_passes": (True, False),
}
# XLA aborts on an option that it does not know, so they are for the release they were tried on.
_OPTIONS_KNOWN = jax.__version__.startswith("0.10.")


class JaxDriver(Driver):
    name = "jax"
    has_strides = False
    _restored: dict[str, Any] | None = None
    refusals = (
        "forward-mode autodiff (jvp) to a custom_vjp",
        "rule for 'custom_lin' not implemented",
        "Pure callbacks do not support",
        "vmap is only supported for the pure_callback",
        "conversion method __array__() was called on traced array",
    )

    def array(self, value: Array) -> Array:
        return jax.device_put(np.array(value))

    def numpy(self, array: Array) -> Array:
        return np.array(array)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        ys, transpose = jax.vjp(lambda *xs: list(fn(xs)), *primals)
        return ys, lambda cotangents: _conjugated(transpose(_conjugated(cotangents)))

    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        ys, output_tangents = jax.jvp(lambda *xs: list(fn(xs)), list(primals), list(tangents))
        return ys, output_tangents

    def vmap(self, fn: Flat, mapped: Sequence[bool]) -> Flat:
        axes = tuple(0 if is_mapped else None for is_mapped in mapped)
        return lambda xs: jax.vmap(lambda *xs: list(fn(xs)), in_axes=axes)(*xs)

    def jit(self, fn: Flat) -> Flat:
        return jax.jit(lambda xs: list(fn(xs)), compiler_options=self._restored)

    def staged(self, fn: Flat) -> Flat:
        return jax.jit(lambda xs: list(fn(xs)))

    def warm_up(self, checks: Sequence[str]) -> None:
        cast(Any, load_engine(self.name)).loads_numba = False
        if _OPTIONS_KNOWN and "XLA_FLAGS" not in os.environ:
            flags = (f"--{name}={str(quick).lower()}" for name, (quick, _) in _OPTIONS.items())
            os.environ["XLA_FLAGS"] = " ".join(flags)
            self._restored = {name: default for name, (_, default) in _OPTIONS.items()}

    def session(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = jax.enable_x64(True)
        return context

    def owns(self, fn: Any) -> bool:
        return isinstance(fn, jax.custom_vjp | jax.custom_jvp)

    def is_layer(self, value: Any) -> bool:
        return any(map(self.is_array, vars(value).values()))


def _conjugated(arrays: Arrays) -> list[Array]:
    """JAX's pullback is the transpose, which between two conjugations is the adjoint."""
    return [array.conj() if jax.numpy.iscomplexobj(array) else array for array in arrays]


driver = JaxDriver()
