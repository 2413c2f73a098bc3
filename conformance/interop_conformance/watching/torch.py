"""Watching torch. Nearly all of this is private API, as torch has no hook for a `Function`."""

from __future__ import annotations

import functools
import inspect
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._C import _functorch
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad
from torch.autograd import function as functions

from interop import Array
from interop.tree import flatten
from interop_conformance.watching.callers import caller_among
from interop_conformance.watching.calls import Function, Operand
from interop_conformance.watching.keeping import Alarm
from interop_conformance.watching.patching import once_imported, patched
from interop_conformance.watching.watcher import Listener, Run, Unreadable, Watcher, glue_function

_COMPILED = (
    "it was called with no values, as under torch.compile: run it eagerly, with "
    'torch.compiler.set_stance("force_eager") or TORCH_COMPILE_DISABLE=1'
)


class TorchWatcher(Watcher):
    name = "torch"

    @contextmanager
    def hooks(self, listener: Listener) -> Iterator[None]:
        with ExitStack() as stack:
            for owner, name, hook in _function_hooks(listener):
                stack.enter_context(patched(owner, name, _eager(hook)))
            hook_dynamo = lambda: stack.enter_context(_dynamo_hook(listener))  # noqa: E731
            stack.enter_context(once_imported("torch._dynamo", hook_dynamo))
            yield

    def glue(self, fn: Any) -> Function | None:
        is_torchs = fn.__module__.partition(".")[0] in ("torch", "interop_torch")
        if is_torchs or not issubclass(fn, torch.autograd.Function):
            return None
        written = glue_function(fn, self.name, [fn.backward, fn.vjp, fn.jvp, fn.forward])
        return written or Function(fn, self.name, fn.__name__, "", fn.__module__)

    def read(self, leaf: Any) -> Operand | None:
        if not isinstance(leaf, torch.Tensor):
            return None
        modes, batches = set(), []
        for x in _layers(leaf):
            if _functorch.is_batchedtensor(x):
                batches.append((_functorch.maybe_get_level(x), _functorch.maybe_get_bdim(x)))
                continue
            if x.requires_grad and torch.is_grad_enabled():
                modes.add("vjp")
        if _tangent(leaf) is not None:
            modes.add("jvp")
        if x.is_meta or torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python):
            is_fake = x.is_meta or torch._guards.TracingContext.try_get() or _is_fake(x)
            raise Unreadable(_COMPILED if is_fake else f"a {type(x).__name__} cannot be copied")
        if x.layout != torch.strided or x.is_quantized or x.is_nested:
            if modes:
                raise Unreadable("it is differentiated in a tensor that is not dense")
            return None
        with _unseen():
            # Half precision is too coarse to judge a rule in, and relies on autocast being on.
            is_half = x.is_floating_point() and x.element_size() < 4
            value = (x.detach().float() if is_half else x).numpy(force=True)
            strides = torch.empty_like(x, device="meta").stride()
        for count, (_, axis) in enumerate(reversed(batches)):
            value = np.moveaxis(value, count + axis, count)
        levels = tuple(level for level, _ in reversed(batches))
        form = str(x.device), None if batches else strides
        return Operand(value, tuple(sorted(modes)), form, levels)

    def follow(self, function: Function, run: Run, leaves: Sequence[Any], alarm: Alarm) -> Any:
        start = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        output = run(None)
        with suppress(Exception):  # The program must go on, whatever this call returns.
            self._hook_nodes(leaves, output, start, alarm)
        return output

    def _hook_nodes(self, leaves: Sequence[Any], output: Any, start: int, alarm: Alarm) -> None:
        ys = [y for y in flatten(output)[0] if isinstance(y, torch.Tensor)]
        xs = [x for x in leaves if isinstance(x, torch.Tensor)]
        self.judge(alarm, "jvp", [*map(_tangent, xs)], [*map(_tangent, ys)])
        nodes: list[Any] = [layer.grad_fn for y in ys for layer in _layers(y)]
        for index, node in enumerate(nodes):
            # The nodes that this call made. One with nothing after it belongs to a leaf.
            is_own = node is not None and node.next_functions and node._sequence_nr() >= start
            if is_own and node not in nodes[:index]:
                self.hook(node, alarm)
                nodes += [child for child, _ in node.next_functions]

    def hook(self, node: Any, alarm: Alarm) -> None:
        needed = [child is not None for child, _ in node.next_functions]

        def after_backward(results: Any, given: Any) -> None:
            self.judge(alarm, "vjp", given, list(itertools.compress(results, needed)))

        node.register_hook(_eager(after_backward))

    def restore(self, x: Array, form: Any) -> Array:
        """A copy, since a `Function` may work in place."""
        device, strides = form
        if strides is None:
            return x.to(device, copy=True)
        return x.new_empty_strided(x.shape, strides, device=device).copy_(x)

    def for_checker(self, y: Any) -> Any:
        if not isinstance(y, torch.Tensor):
            return y
        return y.cpu().float() if y.dtype == torch.bfloat16 else y.cpu()

    def shared(self, leaves: Sequence[Any]) -> set[int]:
        """Adjoint methods and reversible layers take a module, and its parameters beside it."""
        owners = [leaf.__self__ if inspect.ismethod(leaf) else leaf for leaf in leaves]
        modules = [owner for owner in owners if isinstance(owner, torch.nn.Module)]
        parameters = {id(parameter) for module in modules for parameter in module.parameters()}
        return {index for index, leaf in enumerate(leaves) if id(leaf) in parameters}

    def reseed(self) -> None:
        torch.default_generator.manual_seed(0)


def _function_hooks(listener: Listener) -> list[tuple[Any, str, Callable[..., Any]]]:
    """What to replace, in order to see each call of a `Function`.

    Not `apply`, which may have been bound earlier, as in `swish = Swish.apply`, and is written in
    C from torch 2.14. But it makes a context, and then looks up the `forward` to call.
    """
    contexts: Any = functions.BackwardCFunction
    metaclass: Any = functions.FunctionMeta
    init, get, apply_jvp = contexts.__init__, metaclass.__getattribute__, contexts.apply_jvp
    transformed = vars(functions)["custom_function_call"]
    thread = threading.local()
    alarms: weakref.WeakKeyDictionary[Any, Alarm] = weakref.WeakKeyDictionary()

    def begin(ctx: Any) -> None:
        init(ctx)
        thread.call = ctx, _Modes.now()

    def look_up(kind: Any, name: str) -> Any:
        if name != "forward" or not (call := vars(thread).pop("call", None)):
            return get(kind, name)
        value = get(kind, name)
        function = watcher.glue(kind) if call[0]._forward_cls is kind else None
        return functools.partial(forward, function, value, *call) if function else value

    def forward(
        function: Function, own: Any, ctx: Any, outside: _Modes, /, *args: Any, **kwargs: Any
    ) -> Any:
        inside, start = _Modes.now(), int(bool(args) and args[0] is ctx)

        def call(*_: Any, **__: Any) -> Any:
            with inside.restored():
                return own(*args, **kwargs)

        def attach(alarm: Alarm) -> None:
            alarms[ctx] = alarm
            watcher.hook(ctx, alarm)

        with outside.restored():
            return listener.see(function, call, args[start:], kwargs, attach)

    def push(ctx: Any, *tangents: Any) -> Any:
        results = apply_jvp(ctx, *tangents)
        if alarm := alarms.get(ctx):
            watcher.judge(alarm, "jvp", tangents, results)
        return results

    def transform(kind: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(transformed, kind)
        if function := watcher.glue(kind):
            return listener.see(function, call, args, kwargs)
        return call(*args, **kwargs)

    _eager(forward)
    return [
        (contexts, "__init__", begin),
        (metaclass, "__getattribute__", look_up),
        (contexts, "apply_jvp", push),
        (functions, "custom_function_call", transform),
    ]


class _Modes(NamedTuple):
    """Whether each mode is on. Both are off inside a `forward`, which hides what is tracked."""

    reverse: bool
    forward: bool

    @classmethod
    def now(cls) -> _Modes:
        return cls(torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled())

    @contextmanager
    def restored(self) -> Iterator[None]:
        with torch.set_grad_enabled(self.reverse), forward_ad._set_fwd_grad_enabled(self.forward):
            yield


def _eager(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Keep Dynamo, which compiles whatever is called after a graph break, out of `fn`."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(fn.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return fn


def _dynamo_hook(listener: Listener) -> Any:
    """Dynamo reads a `Function` without calling it."""
    from torch._dynamo.variables.misc import AutogradFunctionVariable

    original = AutogradFunctionVariable.call_apply

    def call_apply(variable: Any, translator: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(variable, translator, *args, **kwargs)
        if function := watcher.glue(variable.fn_cls):
            caller = caller_among([(translator.f_code.co_filename, translator.lineno)])
            listener.miss(function, _COMPILED, caller)
        return result

    return patched(AutogradFunctionVariable, "call_apply", call_apply)


def _layers(x: torch.Tensor) -> Iterator[torch.Tensor]:
    """`x`, and what is under each of the wrappers of `torch.func`."""
    yield x
    while _functorch.is_functorch_wrapped_tensor(x):
        x = _functorch.get_unwrapped(x)
        yield x


def _tangent(x: torch.Tensor) -> torch.Tensor | None:
    if forward_ad._current_level < 0:
        return None
    duals = [layer for layer in _layers(x) if not _functorch.is_batchedtensor(layer)]
    tangents = (forward_ad.unpack_dual(layer).tangent for layer in duals)
    return next((tangent for tangent in tangents if tangent is not None), None)


def _is_fake(x: torch.Tensor) -> bool:
    return bool(torch._subclasses.fake_tensor.is_fake(x))


@contextmanager
def _unseen() -> Iterator[None]:
    """Out of sight of the program's transforms and modes, which may count or record operations."""
    guards: Any = torch._C
    with guards._DisableFuncTorch(), guards.DisableTorchFunction(), guards._DisableTorchDispatch():
        yield


watcher = TorchWatcher()
