"""A node under `vectorize`. `Blockwise` would hide it from the rewrites, and always loop."""

from __future__ import annotations

import pytensor.tensor as pt
from pytensor.graph import Apply
from pytensor.graph.replace import _vectorize_node  # The hook that PyTensor's own Ops use.

from interop import Array
from interop.adapter.staging import tokens
from interop_pytensor._op import Operation
from interop_pytensor._programs import Derivative, Linearize, Resume


@_vectorize_node.register(Operation)  # type: ignore[untyped-decorator]
def _vectorize(op: Operation, node: Apply, *inputs: Array) -> list[Array]:
    axes = max(new.ndim - old.ndim for new, old in zip(inputs, node.inputs))
    if not axes:
        return list(op.make_node(*inputs).outputs)
    xs = [pt.atleast_Nd(new, n=old.ndim + axes) for new, old in zip(inputs, node.inputs)]
    program = op.without_token().mapped(axes)
    if isinstance(program, Derivative):
        xs = xs[: -1 if isinstance(op.program, Resume) else None]
        shapes = [[1 if x.broadcastable[a] else x.shape[a] for a in range(axes)] for x in xs]
        batch = pt.broadcast_shape(*shapes, arrays_are_shapes=True)
        for index in range(program.count, len(xs)):
            x = xs[index]
            core = [x.shape[a] if n is None else n for a, n in enumerate(x.type.shape)][axes:]
            xs[index] = pt.broadcast_to(x, (*batch, *core))
    outputs = op.related(program, *xs)
    if isinstance(op.program, Linearize):  # A token that names nothing.
        outputs.append(pt.zeros(tokens.TOKEN.shape, tokens.TOKEN.dtype.name))
    return outputs
