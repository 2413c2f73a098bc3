"""What this adapter needs of torch beyond its public API, each with the reason."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# The old style of Function is far cheaper, and torch.func refuses it.
in_functorch: Callable[[], bool] = torch._C._are_functorch_transforms_active

# One call in place of one for each type of device.
any_autocast: Callable[[], bool] = torch._C._is_any_autocast_enabled

# For every type of device at once.
without_autocast = torch._C._DisableAutocast

# Without the public one's test for TorchScript, since it is asked on every call.
is_jit_tracing: Callable[[], bool] = torch._C._is_tracing

# There is no public way to leave a TorchFunctionMode for a while.
innermost_mode: Callable[[], Any] = torch.overrides._get_current_function_mode
outside_innermost_mode = torch.overrides._pop_mode_temporarily

# An operator's autograd kernel passes the call on with this.
below_autograd = torch._C._AutoDispatchBelowAutograd

# On some versions `torch.compiler.is_compiling` is false in the stages after Dynamo.
tracing_context = torch._guards.TracingContext.try_get

# Set while Dynamo would trace the next Python frame, as it does under compiled autograd.
dynamo_callback: Callable[[], Any] = torch._C._dynamo.eval_frame.get_eval_frame_callback

# Tensors that outlive a torch.func transform keep a wrapper that no longer means anything.
unwrap_if_dead: Callable[[Tensor], Tensor] = _functorch.unwrap_if_dead

# A Function loses the graph of a tensor that `is_grads_batched` has batched.
is_legacy_batched: Callable[[Tensor], bool] = _functorch.is_legacy_batchedtensor


# True for views too, and for tensors that have no data.
shares_memory: Callable[[Tensor, Tensor], bool] = torch._C._is_alias_of  # type: ignore[attr-defined]

# A tensor with a shape and no storage.
wrapper_subclass: Callable[..., Any] = Tensor._make_wrapper_subclass

# `Function.forward` and `Function.jvp` run with forward mode off, and no public call tells.
is_forward_mode_enabled: Callable[[], bool] = torch._C._is_fwd_grad_enabled
set_forward_mode: Callable[[bool], None] = torch._C._set_fwd_grad_enabled

# What a `TorchFunctionMode` sees of `torch.no_grad`.
set_grad_mode: Callable[[bool], None] = torch._C._set_grad_enabled


class DispatchMode(TorchDispatchMode):
    """Only here can one see which operators a function of torch's dispatches."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first use would import it.


def python_sees_forward_mode() -> bool:
    """Whether this is inside `forward_ad.dual_level`. Dynamo can trace this one."""
    return forward_ad._current_level >= 0


def resume_forward_mode() -> Any:
    """Turn forward mode back on inside a `Function.jvp`, or an outer jvp would see a constant."""
    return forward_ad._set_fwd_grad_enabled(True)


REAL_TENSORS = frozenset({Tensor, torch.nn.Parameter})

_function_modes = torch._C._len_torch_function_stack
_dispatch_modes = torch._C._len_torch_dispatch_stack
_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


def to_numpy(x: Tensor) -> Any:
    """Forward mode makes zeros that have no memory, and to convert a slice of one is a crash."""
    return (torch.zeros(x.shape, dtype=x.dtype) if x._is_zerotensor() else x).numpy(force=True)


def is_untransformed() -> bool:
    """Whether no mode, tracer or transform is at work, apart from plain reverse mode."""
    return not (
        _function_modes()
        or _dispatch_modes()
        or in_functorch()
        or forward_ad._current_level >= 0
        or is_jit_tracing()
    )


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, with neither pass going through torch's Python wrappers.

    They serve torch.func, and functions that define `vjp` or `setup_context`.
    """
    function._backward_cls.apply = function.backward  # type: ignore[attr-defined]
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def in_compiler() -> bool:
    """Whether a compiler is running this code on fake tensors, at any of its stages."""
    return tracing_context() is not None


def in_dual_level() -> bool:
    """Whether forward mode is on, by `forward_ad` or by `torch.func`."""
    if forward_ad._current_level >= 0:
        return True
    if tracing_context() is None:
        return False
    # A graph from Dynamo enters the level without telling Python. There is room for only one.
    try:
        torch._C._exit_dual_level(level=torch._C._enter_dual_level())
    except RuntimeError:
        return True
    return False


@contextmanager
def forward_mode_on() -> Iterator[bool]:
    """Lets forward mode start within one under way. Yields whether that one is `forward_ad`'s.

    `Function.jvp` runs with forward mode off, and under a compiler Python's count of it is stale.
    """
    counts = torch._functorch.eager_transforms
    before, nesting = (forward_ad._current_level, counts.JVP_NESTING), _jvp_levels()
    stale = before[0] < 0 and in_dual_level()
    if stale:
        forward_ad._current_level, counts.JVP_NESTING = 0, nesting
    try:
        with forward_ad._set_fwd_grad_enabled(True):
            yield forward_ad._current_level >= 0 and not counts.JVP_NESTING
    finally:
        if stale:
            forward_ad._current_level, counts.JVP_NESTING = before


def _jvp_levels() -> int:
    return _transforms().count(_functorch.TransformType.Jvp)


def _transforms() -> list[Any]:
    return [interpreter.key() for interpreter in _functorch.get_interpreter_stack() or ()]


def is_functionalizing() -> bool:
    """Whether `torch.func.functionalize` is at work, which refuses every `Function`."""
    return _functorch.TransformType.Functionalize in _transforms()


def forward_levels() -> int:
    """How many forward differentiations are under way."""
    return max(_jvp_levels(), in_dual_level())


def forward_is_innermost() -> bool:
    transforms = _transforms()
    return transforms[-1] == _functorch.TransformType.Jvp if transforms else in_dual_level()


def vmaps_are_outermost(xs: Sequence[Tensor]) -> bool:
    """Whether there is a vmap, as in `vmap(grad(f))`, and nothing outside it tracks `xs`."""
    mapping = [transform == _functorch.TransformType.Vmap for transform in _transforms()]
    if True not in mapping or mapping != sorted(mapping, reverse=True):
        return False
    plain_forward_mode = in_dual_level() and not _jvp_levels()
    return not (plain_forward_mode or any(list(layers(x))[-1].requires_grad for x in xs))


def layers(x: Tensor) -> Iterator[Tensor]:
    """`x`, and what each of its torch.func wrappers holds."""
    yield x
    while _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
        yield x


def is_unwrapped(x: Tensor) -> bool:
    """Whether `x` is neither fake nor wrapped by torch.func."""
    return type(x) in REAL_TENSORS and not _functorch.is_functorch_wrapped_tensor(x)


def edit_count(x: Tensor | None) -> int:
    """The version counters of `x`, which every operation in place advances."""
    if x is None or x.is_inference():
        return 0
    if in_functorch():
        return sum(layer._version for layer in layers(x))
    return x._version


def is_symbolic_tracing() -> bool:
    """Asked on every call, where to search the arguments for a proxy would cost too much."""
    return torch.fx._symbolic_trace.is_fx_symbolic_tracing()


def is_mapped(x: Tensor) -> bool:
    return any(map(_functorch.is_batchedtensor, layers(x)))


def is_mapped_last(x: Tensor) -> bool:
    """Whether the innermost transform is a vmap of `x`, and has any rows."""
    if not _functorch.is_batchedtensor(x):
        return False
    is_innermost = _functorch.maybe_get_level(x) == _functorch.maybe_current_level()
    return is_innermost and _functorch.get_unwrapped(x).shape[_functorch.maybe_get_bdim(x)] != 0


def is_sole_owner(x: Tensor) -> bool:
    """Whether no other tensor or array has any of the memory of `x`."""
    storage = x.untyped_storage()
    is_whole = storage.resizable() and storage.nbytes() == x.nbytes
    return is_whole and torch._C._storage_Use_Count(storage._cdata) == 2  # `x` and `storage`.


def fake_tensors() -> Any:
    """A context in which tensors have no values. Meta tensors would not mix with a module's own."""
    return torch._subclasses.fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)


def is_recorded() -> bool:
    """Whether operations are being recorded into a graph."""
    if _dispatch_modes() or torch.compiler.is_exporting():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode() is not None:
            return True
    return is_jit_tracing()


def is_graph_value(x: Any) -> bool:
    """Whether this is a tensor that will have other values when the recorded graph runs."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

    if not isinstance(x, Tensor):
        return False
    if is_jit_tracing():
        if x.requires_grad and x.is_leaf:  # To ask about one that it has not seen is an error.
            return False
        return bool(torch._C._get_value_trace(x).node().kind() != "prim::Constant")  # type: ignore[attr-defined]
    mode = get_proxy_mode()
    slot = mode and get_proxy_slot(x, mode.tracer, None)
    return has_no_values(x) or bool(slot and slot.proxy.node.op != "get_attr")


def give_to_graph(owned: Any) -> bool:
    """Have the node that `make_fx` has just recorded keep `owned` alive. False if there is none."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if (mode := get_proxy_mode()) is None:
        return False
    nodes = reversed(mode.tracer.graph.nodes)
    next(n for n in nodes if n.target is torch.ops.interop.opaque.default).meta["interop"] = owned
    return True


def keep_edits_in_order(is_ours: Callable[[], Any]) -> None:
    """`torch.func.linearize` computes its constants once, apart from any edits of them, which are
    then lost. From here on, have each run make afresh any tensor that is edited while `is_ours`."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if (mode := get_proxy_mode()) is None or "create_node" in vars(mode.tracer):
        return
    create_node = mode.tracer.create_node

    def create(*args: Any, **kwargs: Any) -> Any:
        node = create_node(*args, **kwargs)
        if is_ours() and hasattr(node.target, "_schema") and node.target._schema.is_mutable:
            edited: Any = node.kwargs.get("out", node)
            while _is_alias(edited):
                edited = edited.all_input_nodes[0]
            if edited.op == "call_function":
                vars(edited)["is_impure"] = _always
        return node

    vars(mode.tracer)["create_node"] = create
    torch.zeros(())  # With no constant at all, it misreads its own outputs.


def _is_alias(node: Any) -> bool:
    """Whether a node of a graph has the memory of its first input."""
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return node.target is operator.getitem and _is_alias(node.args[0])
    return any(result.alias_info for result in schema.returns)


def _always(*_: Any, **__: Any) -> bool:
    return True


def is_traced(xs: Sequence[Tensor]) -> bool:
    """Whether operations are being recorded, or have no values: either way, NumPy is no use."""
    for x in xs:
        if x.is_meta or (type(x) is not Tensor and has_no_values(x)):
            return True
    return is_recorded()


def has_no_values(x: Tensor) -> bool:
    *_, inner = layers(x)
    return inner.is_meta or (type(inner) is not Tensor and torch._subclasses.fake_tensor.is_fake(x))


def will_be_used(node: Any) -> bool:
    """Whether this backward pass wants the gradient that flows to `node`.

    `needs_input_grad` ignores which inputs `autograd.grad` was asked for.
    """
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It refuses to say for a leaf that autograd.grad was asked for.
        return True


def without_proxy(module: torch.nn.Module) -> torch.nn.Module:
    """To export a model that shares a layer, torch hides each module in a proxy."""
    is_proxy = any(base.__name__ == "_AttrProxy" for base in type(module).__mro__)
    return module.get_base() if is_proxy else module  # type: ignore[operator]


def through_legacy_vmap(
    fn: Callable[[list[Any]], list[Any]], xs: Sequence[Tensor | None]
) -> list[Any]:
    """`fn(xs)`, with the innermost batch of `is_grads_batched` turned into one of `torch.vmap`."""
    level = torch._C._vmapmode_increment_nesting() - 1
    torch._C._vmapmode_decrement_nesting()
    batched = [x is not None and is_legacy_batched(x) for x in xs]
    present: list[bool] = []

    def row(*rows: Tensor) -> list[Tensor]:
        source = iter(rows)
        results = fn([next(source) if b else x for x, b in zip(xs, batched)])
        present[:] = [result is not None for result in results]
        return [result for result in results if result is not None] or [rows[0]]

    plain = [torch._remove_batch_dim(x, level, 1, 0) for x, b in zip(xs, batched) if b]  # type: ignore[arg-type]
    results = iter(torch.vmap(row)(*plain))
    return [torch._add_batch_dim(next(results), 0, level) if p else None for p in present]


def loop_operator(
    cond: Callable[..., Tensor],
    body: Callable[..., tuple[Tensor, ...]],
    state: Sequence[Tensor],
    captured: Sequence[Tensor],
) -> list[Tensor]:
    """What `torch.while_loop` records, which itself would have Dynamo read both functions."""
    return list(torch.ops.higher_order.while_loop(cond, body, tuple(state), tuple(captured)))


def forget_pending_symbols() -> None:
    """After tracing failed, so that Dynamo does not complain of sizes that it left unused."""
    mode = torch._guards.detect_fake_mode()
    if mode is not None and mode.shape_env is not None:
        mode.shape_env.pending_fresh_unbacked_symbols.clear()


def untraced() -> AbstractContextManager[Any]:
    """Within it, new tensors are real ones, and no graph records them."""
    return _disable_current_modes()


def as_outside_an_operator(fn: Callable[..., Any], *args: Any) -> Any:
    """A compiled graph's first run switches autograd and torch.func off for an operator's kernel.

    Users' code there may need them, and `torch.autograd.functional` would silently give zeros.
    """
    keys = torch.DispatchKey
    if not torch._C._dispatch_tls_is_dispatch_key_excluded(keys.AutogradFunctionality):
        return fn(*args)
    with ExitStack() as stack:
        for key in (
            *(keys.AutogradFunctionality, keys.ADInplaceOrView, keys.FuncTorchBatched),
            *(keys.FuncTorchDynamicLayerFrontMode, keys.FuncTorchDynamicLayerBackMode),
            *(keys.FuncTorchVmapMode, keys.FuncTorchGradWrapper, keys.Conjugate, keys.Negative),
            keys.ZeroTensor,
        ):
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        return fn(*args)


@contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    """torch.func refuses to run under them, and a checkpoint would count what we save."""
    autograd, popped = torch._C._autograd, []
    while (hooks := _saved_tensor_hooks(False)) is not None:
        popped.append(hooks)
        autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(popped):
            autograd._push_saved_tensors_default_hooks(*hooks)


def keep_in_order(library: torch.library.Library, operator: str) -> None:
    """Compilers otherwise drop an operator whose results are unused, and may move any."""
    library._register_effectful_op(operator, torch._library.effects.EffectType.ORDERED)
