"""Lambert's W function, on every branch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example
from interop.rules.special._derivatives import Limit, differentiate
from interop.rules.special._kernels import lambert


def _precision(z: Any) -> np.dtype[Any]:
    single = getattr(z, "dtype", None) in (np.float16, np.float32, np.complex64)
    return np.dtype(np.complex64 if single else np.complex128)


def _out(z: Any, k: Any, tol: float) -> interop.Spec:
    shape = np.broadcast_shapes(getattr(z, "shape", ()), getattr(k, "shape", ()))
    return interop.Spec(shape, _precision(z))


@interop.primitive(host=True, elementwise=True, out=_out, static="tol")
def lambertw(z: Array, k: Array = 0, tol: float = 1e-8) -> Array:
    """Branch `k` of the solution of w exp(w) = z, as `scipy.special.lambertw`. It is complex."""
    return lambert.solution(z, np.asarray(k), tol)[0].astype(_precision(z))[()]


differentiate(
    lambertw,
    "z k tol",
    lambert.lambertw,
    Limit("k tol", 0, "it selects the solution"),
    slope=lambert.slope,
    argument=0,
)


@lambertw.examples
def _(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(np.array([-0.3, 0.0, rng.uniform(1.0, 3.0), 1e4]))
    yield Example(np.array([-0.2 + 0.1j, 3 - 2j]), np.array([[-1], [2]])).named("branches")
