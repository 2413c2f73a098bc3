"""Proving that a function is elementwise, by writing down all that it does to a stand-in.

What is written down then runs in the function's place, on any piece of the arrays. Whatever the
function read or drew, its argument's shape included, is a constant in that program.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import numpy as np

from interop._base.errors import RuleError
from interop._base.spec import Array, broadcast_shape
from interop._format.primitive import Primitive
from interop._values.arguments import stop_gradient

_RULE_ARRAYS = 8
"""Room for the temporaries of a primitive and its rule, which a trace does not see."""

recorder: ContextVar[Callable[..., Any] | None] = ContextVar("interop.recorder", default=None)
"""During an eager trace, it is offered each call of a primitive. None declines one."""


class NotElementwiseError(RuleError):
    """A trace met an operation that is not known to be elementwise."""


class Trace(NamedTuple):
    """An elementwise program, which serves for the function that was traced."""

    run: Callable[..., Array]
    """`run(*arrays)` is that function's result, and pieces of the arrays give a piece of it."""
    arrays: list[Array]
    """The function's first argument, and then others that broadcast to its shape."""
    length: int
    """How many arrays it computes."""


def is_elementwise(primitive: Primitive[..., Any]) -> bool:
    """Whether a call may be one step. A user's primitive may be random, or read state."""
    modules = [primitive.__module__, *(rule.module for rule in primitive.rules)]
    return primitive.elementwise and all(module.startswith("interop.") for module in modules)


def recording(record: Callable[..., Any], fn: Callable[..., Array], xs: list[Any]) -> Any:
    """`fn(*xs)`, with each call of an elementwise primitive offered to `record`."""

    def offer(primitive: Primitive[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return record(primitive, args, kwargs) if is_elementwise(primitive) else None

    mark = recorder.set(offer)
    try:
        return fn(*xs)
    finally:
        recorder.reset(mark)


class Slot(NamedTuple):
    """A value in a `Tape`."""

    number: int


class _Step(NamedTuple):
    fn: Callable[..., Array]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    edits: bool


class Tape:
    """The operations of an eager library. A stand-in is a slot here, with a shape and a dtype."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self._arrays: dict[int, Array] = {}
        self._steps: dict[int, _Step] = {}
        self._is_open = True

    def refuse(self, what: object) -> NoReturn:
        """End the trace, for good: the function may catch the error and carry on."""
        self._is_open = False
        raise NotElementwiseError(
            f"an array that stands in for another in a trace cannot serve for {what}. "
            "Do not keep the argument of a traced function after it returns."
        )

    def array(self, array: Array) -> Slot:
        """A slot for a real array, which nothing may edit for the rest of the trace."""
        if broadcast_shape([self.shape, tuple(array.shape)]) != self.shape:
            self.refuse("a result of another shape")
        slot = self._next_slot()
        self._arrays[slot.number] = array
        return slot

    def step(
        self, fn: Any, args: Sequence[Any], kwargs: dict[str, Any], *, edits: bool = False
    ) -> Slot:
        """A slot for the result of an elementwise `fn`, whose arguments are slots and constants."""
        slot = self._next_slot()
        self._steps[slot.number] = _Step(fn, args, kwargs, edits)
        return slot

    def _next_slot(self) -> Slot:
        if not self._is_open:
            self.refuse("anything more")
        return Slot(len(self._arrays) + len(self._steps))

    def finish(self, result: Slot) -> Trace:
        """The program for `result`, without the steps and arrays that it does not need."""
        if not self._is_open:
            self.refuse("a result")
        self._is_open = False
        needed = {0, result.number}
        for number, step in reversed(self._steps.items()):
            if number in needed or step.edits:
                operands = (*step.args, *step.kwargs.values())
                needed |= {number, *(value.number for value in operands if type(value) is Slot)}
        arrays = {number: array for number, array in self._arrays.items() if number in needed}
        steps = {number: step for number, step in self._steps.items() if number in needed}
        inputs = list(arrays)

        def run(*pieces: Array) -> Array:
            values = dict(zip(inputs, pieces))
            for number, (fn, args, kwargs, _) in steps.items():
                keywords = {name: _value_of(value, values) for name, value in kwargs.items()}
                values[number] = fn(*[_value_of(value, values) for value in args], **keywords)
            return values[result.number]

        calls = sum(isinstance(step.fn, Primitive) for step in steps.values())
        return Trace(run, list(arrays.values()), len(steps) + calls * _RULE_ARRAYS)


def _value_of(argument: Any, values: dict[int, Array]) -> Any:
    return values[argument.number] if type(argument) is Slot else argument


CONSTANTS = (type(None), bool, int, float, complex, str, np.generic, np.dtype)
"""Arguments that cannot change, and hold no array."""

_ELEMENTWISE = {np.where, np.clip, np.real, np.imag, np.angle, np.round, np.sinc, np.nan_to_num}
_ELEMENTWISE |= {np.astype, np.copy, np.zeros_like, np.ones_like, np.full_like}
_QUERIES = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}


class StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes a NumPy array's place, by NumPy's protocols. It has no values to give away."""

    __array_priority__ = 0.0

    def __init__(self, tape: Tape, slot: Slot, dtype: np.dtype[Any]) -> None:
        self.tape, self.slot, self.dtype = tape, slot, dtype
        self.shape, self.ndim, self.size = tape.shape, len(tape.shape), math.prod(tape.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a function which asks `isinstance` does what it would for an array."""
        return np.ndarray

    def __len__(self) -> int:
        return self.shape[0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if not all(isinstance(value, (np.ndarray, *CONSTANTS)) for value in args):
            return NotImplemented  # An engine's array may know what to do.
        if method != "__call__" or ufunc.signature or "where" in kwargs or len(args) > ufunc.nin:
            self.tape.refuse(ufunc)
        return self._apply(ufunc, args, kwargs)

    def __array_function__(self, fn: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if fn in _QUERIES:
            blank = np.broadcast_to(np.zeros((), self.dtype), self.shape)
            return fn(*[blank if value is self else value for value in args], **kwargs)
        if fn not in _ELEMENTWISE:
            self.tape.refuse(fn)
        return self._apply(fn, args, kwargs)

    def _apply(self, fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> StandIn:
        # Empty and read-only samples give the dtype, and refuse to be written to.
        empty = fn(*map(_empty, args), **{name: _empty(value) for name, value in kwargs.items()})
        if type(empty) is not np.ndarray or empty.shape != (0,) or empty.dtype.kind == "O":
            self.tape.refuse(fn)
        operands = [operand(self.tape, value) for value in args]
        keywords = {name: operand(self.tape, value) for name, value in kwargs.items()}
        slot = self.tape.step(_on_constants, [fn, *operands], keywords)
        return StandIn(self.tape, slot, empty.dtype)

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag"):
            return getattr(np, name)(self)
        if name in ("astype", "clip", "conj", "copy", "round"):
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if hasattr(np.ndarray, name):
            self.tape.refuse(name)
        raise AttributeError(name)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.tape.refuse("its values")

    __array__ = __bool__ = __float__ = __int__ = __getitem__ = __setitem__ = _refuse


def _on_constants(fn: Any, /, *args: Any, **kwargs: Any) -> Array:
    """A rule may track any of a program's arrays, but NumPy's own functions take none such."""
    args, kwargs = stop_gradient((args, kwargs))
    return fn(*args, **kwargs)


def _empty(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.broadcast_to(np.zeros((), value.dtype), (0,))
    return value


def operand(tape: Tape, value: Any) -> Any:
    """An argument of a NumPy function, as a step holds it."""
    if type(value) is StandIn and value.tape is tape:
        return value.slot
    if type(value) is np.ndarray:
        return tape.array(value.copy())  # The function may go on to edit it.
    if not isinstance(value, (*CONSTANTS, type)):  # A type serves as a dtype.
        tape.refuse(f"an operation with a {type(value).__name__}")
    return value


def trace_numpy(fn: Callable[..., Array], xs: list[Array]) -> Trace:
    """`Engine.trace_elementwise` for plain NumPy arrays."""
    tape = Tape(xs[0].shape)
    y = fn(*[StandIn(tape, tape.array(x), x.dtype) for x in xs])
    if type(y) is not StandIn:
        tape.refuse("a result that it does not lead to")
    return tape.finish(operand(tape, y))
