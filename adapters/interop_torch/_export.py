"""A call inside `torch.export` or a tracer, which would keep the value and drop the rule.

The call stays in the graph as one operator, which applies the primitive when the graph runs. ONNX
has neither Python nor derivatives, so it gets the primitive's own operations.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from interop import Primitive, RuleError, UnsupportedError
from interop.adapter import Call, flatten, load_engine, unflatten
from interop.adapter.staging import (
    CompiledSnapshot,
    Layout,
    Usage,
    if_repeated,
    lift_captured,
)
from interop_torch import _apply
from interop_torch._internals import (
    below_autograd,
    in_compiler,
    in_dual_level,
    in_functorch,
    is_graph_value,
    is_jit_tracing,
    is_recorded,
)
from interop_torch._limits import is_for_onnx
from interop_torch._modules import with_parameters
from interop_torch._opaque import find, is_known, key_for, library
from interop_torch._tracking import is_tracked

_TENSOR = "<tensor>"
_COMMENT = " # "
"""After a portable key, before one that only this process can read."""


def outlives_python(xs: Sequence[Tensor]) -> bool:
    """Whether a graph is being recorded that may be differentiated after this call is over."""
    if not is_recorded():
        return torch.compiler.is_exporting()
    if torch.compiler.is_exporting() or is_jit_tracing():
        return True
    return not (in_compiler() or in_functorch() or in_dual_level() or is_tracked(xs))


def reads_settings(primitive: Primitive[..., Any], frames: Sequence[Any] = ()) -> bool:
    """If so, each call in a graph must keep the state that it was recorded in."""
    return Usage([primitive], frames, primitive.__module__, whole=True).reads_settings


def with_sizes_fixed(tree: Any) -> Any:
    """A symbolic number is static, like any other, so the graph serves only for its value."""
    leaves, structure = flatten(tree)
    if not any(isinstance(leaf, _SYMBOLS) for leaf in leaves):
        return tree
    fix = torch.fx.experimental.symbolic_shapes.guard_scalar
    return unflatten(structure, [fix(x) if isinstance(x, _SYMBOLS) else x for x in leaves])


_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def apply(call: Call, xs: list[Tensor]) -> list[Tensor]:
    if is_for_onnx():
        return _apply.value_first(call, xs)
    args, kwargs = call.plan.arguments([_TENSOR] * len(xs))
    primitive, arguments = call.primitive, (with_parameters(call.primitive, tuple(args)), kwargs)
    # A buffer, or a value that a function has captured, is in the graph and not in any snapshot.
    lifted, captured = lift_captured(call.reached(), is_graph_value)
    if captured and call.carries_state():
        raise UnsupportedError(
            f"{call.name} steps its own state, and reads a buffer or another traced tensor that is "
            "not among its arguments: pass that tensor as an argument"
        )
    key = None if captured else _portable_key(primitive, arguments)
    if key is None or reads_settings(primitive):
        state = CompiledSnapshot(call.reached(), [primitive.__module__])
        recorded = primitive, arguments, state, lifted if captured else None
        local = key_for(recorded, f"{call.name}:{primitive.__name__}")
        key = local if key is None else f"{key}{_COMMENT}{local}"
    _pending[key] = call  # The caller needs to know the tree of the outputs.
    try:
        return list(torch.ops.interop.call(key, xs + captured))
    finally:
        _pending.pop(key, None)


_pending: dict[str, Call] = {}


def _portable_key(primitive: Primitive[..., Any], arguments: Any) -> str | None:
    """A key that another process can read, if the primitive has a name and its statics a text."""
    module = primitive.public_module
    if getattr(sys.modules.get(module), primitive.__name__, None) is not primitive:
        return None
    if module.startswith("interop.") and "._" in module:  # Part of a rule, which may change.
        return None
    key = repr((module, primitive.__name__, arguments))
    try:
        return key if flatten(ast.literal_eval(key)[2]) == flatten(arguments) else None
    except (ValueError, SyntaxError):
        return None


def _read(key: str) -> tuple[Any, ...]:
    if not key.startswith("("):
        return find(key)  # type: ignore[no-any-return]
    if is_known(local := key.rpartition(_COMMENT)[2]):
        return find(local)  # type: ignore[no-any-return]
    module, name, arguments = ast.literal_eval(key)
    # A saved graph is data, so it does not get to import anything.
    primitive = getattr(sys.modules.get(module), name, None)
    if not isinstance(primitive, Primitive):
        raise RuleError(f"this graph calls the primitive {module}.{name}: import {module} first")
    return primitive, arguments, None, None


def _call_for(key: str, xs: list[Tensor]) -> Call:
    if key in _pending:
        return _pending[key]
    # A call that stays in this process sees its objects as they were when it was recorded.
    primitive, arguments, state, lifted = _read(key)
    leaves, structure = flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, str) and leaf == _TENSOR]
    args, kwargs = Layout(structure, leaves, places).build(xs)
    call, _ = load_engine("torch").bind(primitive, with_parameters(primitive, args), kwargs)
    if lifted is not None:  # As views, which the snapshot does not know and so does not put back.
        call = call.on(lifted.restore([x.view_as(x) for x in xs[len(places) :]]))
    return call if state is None else call.watching(state)


def _operands(call: Call, xs: list[Tensor]) -> list[Tensor]:
    """The operator's other inputs are those that the call has captured."""
    return xs[: call.plan.operands]


def _as_recorded(call: Call, fn: Callable[[Call], list[Tensor]]) -> list[Tensor]:
    return call.as_traced(fn, lambda a, b: if_repeated(call, call.engine, a, b, a))


def _value(key: str, xs: list[Tensor]) -> list[Tensor]:
    xs = [x.detach() for x in xs]
    ys = _as_recorded(_call_for(key, xs), lambda call: call.value(_operands(call, xs)))
    return [y.clone(memory_format=torch.contiguous_format) for y in ys]


_layouts: dict[tuple[str, ...], Any] = {}


def _in_the_functions_order(
    key: str, call: Call, xs: list[Tensor], ys: list[Tensor]
) -> list[Tensor]:
    """A graph has the outputs as the function gives them. A rule may name them in any order."""
    assert call.output is not None
    if len(ys) < 2 or call.output.is_row or key in _pending:
        return ys
    kind = key, *call.output.paths()
    if kind not in _layouts:
        plain = _call_for(key, xs)
        plain = plain.on_scratch() if plain.snapshot else plain  # So as not to take a step.
        plain.value([x.detach() for x in _operands(call, xs)])
        _layouts[kind] = plain.output
    return _layouts[kind].arrays_of(call.output.build(ys))  # type: ignore[no-any-return]


def _differentiable(key: str, xs: list[Tensor]) -> list[Tensor]:
    if not outlives_python(xs):
        call = _call_for(key, xs)
        ys = _as_recorded(call, lambda recorded: _apply.apply(recorded, _operands(call, xs)))
        return _in_the_functions_order(key, call, xs, ys)
    if in_functorch():
        raise UnsupportedError(
            f"torch cannot record {_call_for(key, xs).name} inside vmap or another transform of "
            "torch.func, and keep its rule. Transform the exported module, or use torch.compile."
        )
    if is_for_onnx():  # Of a program that was exported before.
        call = _call_for(key, xs)
        return _apply.value_first(call, _operands(call, xs))
    with below_autograd():  # Decomposing the graph must not lose the rule either.
        return list(torch.ops.interop.call(key, xs))


# A call may step its own state, so neither TorchScript nor fx may drop it or merge two.
library.define("call(str key, Tensor[] xs) -> Tensor[]", "CONSERVATIVE")
torch.fx.node.has_side_effect(torch.ops.interop.call.default)
library.impl("call", _value, "CompositeExplicitAutograd")
library.impl("call", _differentiable, "Autograd")
# Before torch.func unwraps anything; after that, its jvp through an operator is silently zero.
library.impl("call", _differentiable, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake("interop::call", _value, lib=library)
