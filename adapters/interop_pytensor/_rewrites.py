"""What a node cannot know by itself: which of its outputs are used, and who differentiates it."""

from __future__ import annotations

from typing import Any

from pytensor.compile import optdb
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter, out2in

from interop_pytensor._op import Operation
from interop_pytensor._programs import Again, Derivative, Linearize, Pull, Resume, Value, take


@node_rewriter([Operation])  # type: ignore[untyped-decorator]
def drop_unused(graph: FunctionGraph, node: Apply) -> Any:
    """A derivative that nothing uses may be slow, or may not exist."""
    program = node.op.program
    used = [index for index, y in enumerate(node.outputs) if graph.clients[y]]
    if not (isinstance(program, Derivative) and 0 < len(used) < node.nout):
        return None
    narrowed = Operation(node.op.function, program.narrowed(used))
    return dict(zip(take(node.outputs, used), narrowed.make_node(*node.inputs).outputs))


@node_rewriter([Operation])  # type: ignore[untyped-decorator]
def share_pullback(graph: FunctionGraph, node: Apply) -> Any:
    """Compute a value by its reverse rule, and hand the pullback to the nodes of its gradient."""
    value, function = node.op.program, node.op.function
    if not isinstance(value, Value):
        return None
    inputs, base = [*node.inputs, *node.outputs], Again(value, node.nin)
    pulls = [
        client
        for client in dict.fromkeys(client for client, _ in graph.clients[node.outputs[0]])
        if isinstance(client.op, Operation)
        and isinstance(client.op.program, Pull)
        and (client.op.function, client.op.program.base) == (function, base)
        and client.inputs[: len(inputs)] == inputs
    ]
    if not pulls:
        return None
    spread = pulls[0].op.program.spread
    pulls = [pull for pull in pulls if pull.op.program.spread == spread]
    wrt = tuple(sorted({index for pull in pulls for index in pull.op.program.wrt}))
    *ys, token = Operation(function, Linearize(value, wrt, spread)).make_node(*node.inputs).outputs
    # The gradients come first, so that theirs are among the inputs in which the value is replaced.
    replacements: dict[Any, Any] = {}
    for pull in pulls:
        resume = Operation(function, Resume(pull.op.program, node.nin))
        replacements.update(zip(pull.outputs, resume.make_node(*pull.inputs, token).outputs))
    return replacements | dict(zip(node.outputs, ys))


def _for_backend(backend: str) -> Any:
    @node_rewriter([Operation])  # type: ignore[untyped-decorator]
    def name_backend(graph: FunctionGraph, node: Apply) -> Any:
        if node.op.backend == backend:
            return None
        op = Operation(node.op.function, node.op.program, backend)
        return Apply(op, node.inputs, [y.type() for y in node.outputs]).outputs

    return name_backend


# Every linker requires "minimum_compile". Nodes are merged at 0 and at 49, and loops and constants
# are dealt with between the two, which may leave more outputs unused.
_ALWAYS = "minimum_compile", "fast_compile", "fast_run"
optdb.register("interop_drop_unused", out2in(drop_unused), *_ALWAYS, position=0.05)
optdb.register("interop_drop_unused_late", out2in(drop_unused), *_ALWAYS, position=49.2)
optdb.register("interop_share_pullback", out2in(share_pullback), *_ALWAYS, position=49.3)
for _backend in "jax", "numba":
    optdb.register(f"interop_{_backend}", out2in(_for_backend(_backend)), _backend, position=49.4)
