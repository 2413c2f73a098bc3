"""What array code can ask of the engine that is running it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from interop._api.engine import Engine
from interop._base.discovery import loaded, owner_name, running, running_name
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._values.arguments import subclass_advice, take_arrays
from interop._values.layout import Layout
from interop._values.trees import flatten, unflatten

T = TypeVar("T")


def engine_for(function: str, values: Sequence[Any]) -> Engine | None:
    name = running_name()
    if name is None:
        for leaf in flatten(tuple(values))[0]:
            owner = owner_name(type(leaf))
            if name is not None and owner is not None and owner != name:
                raise _two_engines(function, name, owner)
            name = name or owner
    return None if name is None else cast(Engine, loaded[name]).acting()


def _two_engines(function: str, one: str, other: str) -> RuleError:
    return RuleError(f"{function} was given arrays of {one} and of {other}: convert them to one")


def namespace(*arrays: Any) -> Any:
    """The Array API namespace for these arrays, with `linalg` and `fft`.

    Inside an array rule it is that of the engine running the rule, whatever the arrays' types.
    """
    if (name := running_name()) is not None:
        return cast(Engine, loaded[name]).acting().xp
    engine = engine_for("namespace", arrays)
    if engine is not None:
        return engine.xp
    from interop._xp import numpy

    return numpy


class EngineInfo(NamedTuple):
    """What `engine_of` reports."""

    name: str
    has_forward_mode: bool = False
    fuses: bool = False
    compiles_loops: bool = False
    is_compiling: bool = False
    on_cpu: bool = True


def engine_of(*arrays: Any) -> EngineInfo:
    """The engine of these arrays, or the one running the rule. The result has these fields:

    - `name`: "numpy" for arrays of no engine.
    - `has_forward_mode`: whether `frule_via_ad` can be used.
    - `fuses`: whether it can compile array code, so that operations need no temporaries.
    - `compiles_loops`: whether a `while_loop` becomes machine code, even in an eager call.
    - `is_compiling`: whether the code that asks is being traced for a compiler.
    - `on_cpu`: whether none of these arrays is on an accelerator.
    """
    engine = engine_for("engine_of", arrays)
    if engine is None:
        return EngineInfo("numpy")
    own = [leaf for leaf in flatten(arrays)[0] if owner_name(type(leaf)) == engine.name]
    return EngineInfo(
        engine.name,
        engine.has_forward_mode,
        engine.fuses,
        engine.compiles_loops,
        engine.is_compiling(),
        all(map(engine.is_on_cpu, own)),
    )


def call_with_inner_ad(fn: Callable[..., Array], x: Array, *others: Array) -> Array:
    """`fn(x, *others)`, for a caller's function that may take a gradient of its own inside.

    In torch, such a function makes leaves that require grad, and its result then looks as if it had
    captured a tracked tensor. Here it does not. To tell the two apart, `fn` may be called twice.
    """
    owner = owner_name(type(x))
    if owner is None:
        return fn(x, *others)
    return cast(Engine, loaded[owner]).call_with_inner_ad(fn, (x, *others))


def as_numbers(tree: Any) -> Any:
    """`tree`, with 0-d arrays that `+=` does not edit: it makes another, as it does of a number.

    It is for the arguments of a caller's function, which may have been written for numbers.
    """
    leaves, structure = flatten(tree)
    numbers = list(map(_as_number, leaves))
    if structure is None:
        return numbers[0]
    return tree if all(map(operator.is_, numbers, leaves)) else unflatten(structure, numbers)


def _as_number(x: Any) -> Any:
    if getattr(x, "ndim", None) != 0:
        return x
    if owner := owner_name(type(x)):
        return cast(Engine, loaded[owner]).as_number(x)
    return x[()] if type(x) is np.ndarray else x


def take(function: str, engine: Engine, tree: Any) -> tuple[Layout, list[Array]]:
    def unusable(path: str, array: Any) -> RuleError:
        if owner := owner_name(type(array)):
            return _two_engines(function, engine.name, owner)
        return RuleError(f"{function} was given {subclass_advice(array)}")

    return take_arrays(engine, tree, unusable)


def as_running(engine: Engine, fn: Callable[..., T], *args: Any) -> T:
    mark = running.set(engine)
    try:
        return fn(*args)
    finally:
        running.reset(mark)
