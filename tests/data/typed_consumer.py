"""A typed library's use of interop, for mypy to read. A line that must fail has an `ignore`."""

from collections.abc import Callable
from typing import assert_type

import jax
import numpy as np
import numpy.typing as npt
import torch

import interop
from interop import ArrayT


@interop.primitive
def cube(x: ArrayT) -> ArrayT:
    return x * x * x


@cube.rrule
def _(x: ArrayT) -> tuple[ArrayT, Callable[[ArrayT], ArrayT]]:
    return cube(x), lambda dy: 3 * dy * x**2


@interop.primitive(accuracy=1e-9)
def residual(a: ArrayT, x: ArrayT, *, scale: float = 1.0) -> ArrayT:
    y: ArrayT = interop.namespace(a, x).tanh(a.mT @ x)
    return (1 - y[: x.shape[0]]) / scale - x**2


class Layer:
    @interop.primitive
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return cube(x)


def use(t: torch.Tensor, j: jax.Array, n: npt.NDArray[np.float64]) -> None:
    assert_type(cube(t), torch.Tensor)
    assert_type(cube(j), jax.Array)
    assert_type(cube(n), npt.NDArray[np.float64])
    assert_type(residual(t, t, scale=2.0), torch.Tensor)
    assert_type(Layer().forward(t), torch.Tensor)
    assert_type(interop.__version__, str)
    cube(np.ones(3))
    cube(np.ones(3, np.float32))
    cube(np.ones((2, 2), np.complex128))
    cube(np.arange(3))
    cube("x")  # type: ignore[type-var]
    residual(j, j, scale="2")  # type: ignore[arg-type]
