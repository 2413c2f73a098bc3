"""PyTensor's JAX backend: a node's program runs on JAX's tracers, through interop's JAX adapter.

So array code is compiled with the rest, and a sampler can take `jax.grad` of the whole graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from pytensor.graph import Apply
from pytensor.link.jax.dispatch import jax_funcify

from interop import Array
from interop.adapter import load_engine
from interop_pytensor._op import Operation
from interop_pytensor._running import Pullback, Runner


class _JaxRunner(Runner):
    """The whole graph is one trace, in which a pullback passes from node to node as it is."""

    engine = load_engine("jax")

    def vmap(self, xs: list[Array], mapped: list[bool], size: int) -> list[Array]:
        axes = [0 if is_mapped else None for is_mapped in mapped]
        return jax.vmap(self.value, in_axes=(axes,))(xs)

    def issue(self, pullback: Pullback | None) -> Array:
        return pullback

    def redeem(self, token: Array) -> Pullback | None:
        return token if callable(token) else None


@jax_funcify.register(Operation)  # type: ignore[untyped-decorator]
def _(op: Operation, node: Apply, **kwargs: Any) -> Callable[..., Any]:
    def run(*inputs: Array) -> Any:
        arrays = [
            x if callable(x) else jax.numpy.asarray(x, variable.dtype)
            for x, variable in zip(inputs, node.inputs)
        ]
        ys = op.function.as_called(lambda function: op.program(_JaxRunner(function), arrays))
        ys = [y if callable(y) else op.held_to_type(node, index, y) for index, y in enumerate(ys)]
        return ys if len(ys) > 1 else ys[0]

    return run
