"""Intercepts calls while the program runs. Nothing that goes wrong here may reach the program."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from interop import Primitive, engine_of
from interop.adapter import Engine
from interop.tree import Structure, flatten
from interop_conformance.errors import describe_error
from interop_conformance.watching.callers import caller_among
from interop_conformance.watching.calls import Call, Function, joined
from interop_conformance.watching.keeping import Alarm, Keeper
from interop_conformance.watching.patching import once_imported, patched
from interop_conformance.watching.watcher import (
    ENGINES,
    Unreadable,
    load_watcher,
    primitive_function,
    with_leaves,
)

# The observers that are inside a call. What that call does is checked as part of it.
_busy: ContextVar[tuple[Observer, ...] | None] = ContextVar("interop_conformance.busy", default=())


@contextmanager
def unobserved() -> Iterator[None]:
    """For the checker's own calls."""
    mark = _busy.set(None)
    try:
        yield
    finally:
        _busy.reset(mark)


class Observer:
    def __init__(self, keeper: Keeper) -> None:
        self.keeper = keeper

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.keeper.forget_recent)
            stack.enter_context(patched(Engine, "call", self._seeing(Engine.call)))
            for engine in ENGINES:
                hook = functools.partial(self._hook, engine, stack)
                stack.enter_context(once_imported(engine, hook))
            yield

    def _hook(self, engine: str, stack: ExitStack) -> None:
        try:
            stack.enter_context(load_watcher(engine).hooks(self))
        except Exception as error:
            reason = f"this release of {engine} cannot be watched: {describe_error(error)}"
            self.keeper.miss(Function(None, engine, f"all glue of {engine}", "", ""), "", reason)

    def _seeing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def call(engine: Engine, primitive: Primitive[..., Any], args: Any, kwargs: Any) -> Any:
            def run(*args: Any, **kwargs: Any) -> Any:
                return original(engine, primitive, args, kwargs)

            if function := primitive_function(primitive, engine.name):
                return self.see(function, run, args, kwargs)
            return original(engine, primitive, args, kwargs)

        return call

    def _is_listening(self) -> bool:
        busy = _busy.get()
        # An engine with no arrays to go by is one that is running a rule.
        return busy is not None and self not in busy and engine_of().name == "numpy"

    def miss(self, function: Function, reason: str, caller: str | None = None) -> None:
        if self._is_listening():
            self.keeper.miss(function, caller or _caller(), reason)

    def see(
        self,
        function: Function,
        call: Callable[..., Any],
        args: Any,
        kwargs: Any,
        attach: Callable[[Alarm], object] | None = None,
    ) -> Any:
        if not self._is_listening():
            return call(*args, **kwargs)

        def run(others: Sequence[Any] | None) -> Any:
            given = (args, kwargs) if others is None else with_leaves(args, kwargs, others)
            return call(*given[0], **given[1])

        mark = _busy.set((*(_busy.get() or ()), self))
        try:
            alarm = None
            try:
                leaves, structure = flatten((tuple(args), dict(kwargs)))
                if (alarm := self._offer(function, leaves, structure)) and attach:
                    attach(alarm)
            except Unreadable as why:
                self.keeper.miss(function, _caller(), str(why))
            except Exception as error:
                reason = f"its arguments cannot be read: {describe_error(error)}"
                self.keeper.miss(function, _caller(), reason)
            if alarm is None or attach:
                return run(None)
            return load_watcher(function.engine).follow(function, run, leaves, alarm)
        finally:
            _busy.reset(mark)

    def _offer(self, function: Function, leaves: list[Any], structure: Structure) -> Alarm | None:
        """Offer the call to the keeper. The alarm is for one whose derivative should be finite."""
        if function.engine not in ENGINES:
            raise Unreadable(f"calls on {function.engine} cannot be watched: give it examples")
        watcher = load_watcher(function.engine)
        shared = watcher.shared(leaves)
        notes = ("the parameters that it also reaches through a module are not checked",)
        read = {i: watcher.read(leaf) for i, leaf in enumerate(leaves) if i not in shared}
        operands = joined({i: operand for i, operand in read.items() if operand})
        others = [None if i in operands else leaf for i, leaf in enumerate(leaves)]
        call = Call(function, structure, others, operands, _caller(), notes=notes * bool(shared))
        self.keeper.offer(call)
        if call.modes and call.is_finite and self.keeper.not_finite is None:
            return Alarm(self.keeper, call)
        return None


def _caller() -> str:
    frames = traceback.walk_stack(inspect.currentframe())
    return caller_among((frame.f_code.co_filename, line) for frame, line in frames)
