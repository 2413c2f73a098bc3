"""HIPS autograd, whose arrays are NumPy's and which has neither vmap nor a compiler."""

from __future__ import annotations

from typing import Any

import autograd
import autograd.builtins
import autograd.numpy as anp
import numpy as np

from interop import Array
from interop_conformance.drivers import Arrays, Driver, Flat


class AutogradDriver(Driver):
    name = "autograd"
    refusals = ("JVP of ", "VJP of ", "ArrayBox")

    def array(self, value: Array) -> Array:
        return np.array(value)

    def numpy(self, array: Array) -> Array:
        return np.array(array)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, np.ndarray | np.number | np.bool_ | float | complex)

    def vjp(self, fn: Flat, primals: Arrays) -> tuple[Arrays, Flat]:
        transpose, ys = autograd.make_vjp(_on_tuples(fn))(autograd.builtins.tuple(primals))
        return list(ys), lambda cotangents: list(_conjugated(transpose(_conjugated(cotangents))))

    def jvp(self, fn: Flat, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        push = autograd.make_jvp(_on_tuples(fn))(autograd.builtins.tuple(primals))
        ys, output_tangents = push(autograd.builtins.tuple(tangents))
        return list(ys), list(output_tangents)

    def owns(self, fn: Any) -> bool:
        return _wrapped_function(fn) is not None

    def unwrap(self, fn: Any) -> tuple[Any, Any]:
        return fn, _wrapped_function(fn) or fn


def _wrapped_function(fn: Any) -> Any:
    """Private API: the attributes that `autograd.extend.primitive` sets. None for any other."""
    return fn.fun if getattr(fn, "_is_autograd_primitive", False) is True else None


def _on_tuples(fn: Flat) -> Any:
    return lambda xs: autograd.builtins.tuple(fn(list(xs)))


def _conjugated(arrays: Arrays) -> Any:
    return autograd.builtins.tuple([anp.conj(a) if anp.iscomplexobj(a) else a for a in arrays])


driver = AutogradDriver()
