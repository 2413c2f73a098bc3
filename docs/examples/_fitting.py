"""The engines' own gradients, and one optimizer over them, for the tasks in these examples.

The rules need none of this: a primitive is called inside a loss as any function of the engine is.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import autograd
import jax
import numpy as np
import scipy.optimize
import torch

from interop import Array

jax.config.update("jax_enable_x64", True)

Function = Callable[..., Any]


def grad(function: Function, x: Array, *rest: Array) -> Array:
    """The gradient of `function` in its first argument, itself differentiable."""
    if isinstance(x, torch.Tensor):
        return torch.func.grad(function)(x, *rest)
    return (jax.grad if isinstance(x, jax.Array) else autograd.grad)(function)(x, *rest)


def on_torch(loss: Function, compiled: bool) -> Function:
    if compiled:  # The default backend works too, but needs a C++ compiler.
        loss = torch.compile(loss, fullgraph=True, backend="aot_eager")

    def step(parameters: Sequence[Array], data: Sequence[Array]) -> Any:
        tracked = [torch.tensor(parameter, requires_grad=True) for parameter in parameters]
        value = loss(*tracked, *map(torch.tensor, data))
        return value.item(), torch.autograd.grad(value, tracked)

    return step


def on_jax(loss: Function, compiled: bool) -> Function:
    return jax.jit(jax.value_and_grad(lambda parameters, data: loss(*parameters, *data)))


def on_autograd(loss: Function, compiled: bool) -> Function:
    step: Function = autograd.value_and_grad(lambda parameters, data: loss(*parameters, *data))
    return step


def fit(
    loss: Function, start: Sequence[Array], *data: Array, compiled: bool = False
) -> Iterator[tuple[str, list[Array]]]:
    """Minimize `loss(*parameters, *data)` on each engine, and yield its name and its parameters.

    JAX always runs under `jax.jit`; `compiled` puts torch under `torch.compile`.
    """
    for engine, wrap in {"torch": on_torch, "jax": on_jax, "autograd": on_autograd}.items():
        yield engine, _minimize(wrap(loss, compiled), start, data)


def _minimize(step: Function, start: Sequence[Array], data: Sequence[Array]) -> list[Array]:
    def pack(arrays: Sequence[Array]) -> Array:
        return np.concatenate([np.ravel(array) for array in arrays])

    def unpack(vector: Array) -> list[Array]:
        parts = np.split(vector, np.cumsum([array.size for array in start]))
        return [part.reshape(array.shape) for part, array in zip(parts, start)]

    def objective(vector: Array) -> tuple[float, Array]:
        value, gradients = step(unpack(vector), data)
        return float(value), pack(gradients)

    result = scipy.optimize.minimize(objective, pack(start), jac=True, method="BFGS", tol=1e-7)
    return unpack(result.x)
