"""Putting a primitive in place of one of torch's functions, in code that cannot be edited."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from interop import Primitive, RuleError
from interop.adapter import flatten, unflatten
from interop.adapter.staging import running_name
from interop_torch._natives import TRANSLATIONS, Call

P = ParamSpec("P")
R = TypeVar("R")


def override(fn: Callable[P, R], replacements: Mapping[Call, Call]) -> Callable[P, R]:
    """`fn`, with each primitive in force wherever `fn` calls torch's own function for it.

    `replacements` maps torch's functions to primitives. Calling the result is a `RuleError` if
    `fn` never reaches one of those functions, or if a primitive cannot stand in for it.
    """
    table: dict[Call, _Replacement] = {}
    for index, (native, primitive) in enumerate(replacements.items()):
        translation, spellings = TRANSLATIONS.get(native, (_as_it_is, (native,)))
        table |= dict.fromkeys(spellings, _Replacement(index, native, primitive, translation))
    names = [table[native].name for native in replacements]

    def overridden(fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        mode = _Overriding(table, len(names))
        with mode:
            result = fn(*args, **kwargs)
        for name, reached in zip(names, mode.reached):
            if not reached:
                raise RuleError(
                    f"{getattr(fn, '__name__', 'the function')} never called {name}, so there was "
                    "nothing to override. Only calls from Python in this thread can be seen, not "
                    "those inside torch's own operations: override the function that it does call."
                )
        return result

    def as_function(*args: P.args, **kwargs: P.kwargs) -> R:
        return overridden(fn, *args, **kwargs)

    # Only a function binds as a method. Only a partial is deep-copied, with a module's weights.
    wrapper: Any = as_function if inspect.isfunction(fn) else functools.partial(overridden, fn)
    return functools.update_wrapper(wrapper, fn, updated=())


def _as_it_is(f: Call, *args: Any, **kwargs: Any) -> Any:
    return f(*args, **kwargs)


class _Overriding(TorchFunctionMode):
    def __init__(self, table: dict[Call, _Replacement], count: int) -> None:
        super().__init__()
        self.table, self.reached = table, [False] * count

    def __torch_function__(
        self, func: Call, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # A rule may well use the function that it stands in for.
        if func not in self.table or running_name():
            return func(*args, **(kwargs or {}))
        replacement = self.table[func]
        self.reached[replacement.index] = True
        # torch's Python functions pass their defaults on.
        given = {k: v for k, v in (kwargs or {}).items() if k != "out" or v is not None}
        if torch.compiler.is_compiling():
            return replacement.translation(replacement.primitive, *args, **given)
        return replacement.checked(func, args, given)


class _Replacement:
    def __init__(self, index: int, native: Call, primitive: Any, translation: Call) -> None:
        name = resolve_name(native) if callable(native) else None
        if name is None:
            raise RuleError(f"override needs one of torch's functions as a key, not {native!r}")
        self.primitive = getattr(primitive, "primitive", primitive)
        if not isinstance(self.primitive, Primitive):
            raise RuleError(f"override needs a primitive in place of {name}, not {primitive!r}")
        self.index, self.name, self.translation = index, name, translation
        self._matched: set[str] = set()

    def checked(self, func: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._refuse_checkpoint(sys._getframe())
        leaves, structure = flatten((tuple(args), kwargs))
        call = repr((structure, [_summary(leaf) for leaf in leaves]))
        if call in self._matched:
            return self.translation(self.primitive, *args, **kwargs)
        self._bind(self.translation, (None, *args), kwargs)
        result = self.translation(self._bound_primitive, *args, **kwargs)
        expected = _on_meta(func, structure, leaves)
        ours = [_summary(leaf) for leaf in flatten(result)[0]]
        if expected is not None and ours != expected:
            raise self._mismatch(f"it returns {ours}, where torch returns {expected}")
        if len(self._matched) < 256:
            self._matched.add(call)
        return result

    def _bound_primitive(self, *args: Any, **kwargs: Any) -> Any:
        self._bind(self.primitive.fn, args, kwargs)
        return self.primitive(*args, **kwargs)

    def _bind(self, fn: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        try:
            if fn is self.primitive.fn:
                self.primitive.signature.bind(tuple(args), kwargs)
            if inspect.isfunction(fn):
                inspect.signature(fn).bind(*args, **kwargs)
        except TypeError as error:
            raise self._mismatch(f"the signatures do not match: {error}") from None

    def _mismatch(self, why: str) -> RuleError:
        return RuleError(
            f"{self.primitive.__name__} cannot stand in for this call of {self.name}, since {why}. "
            "Wrap it in a primitive that takes and returns what torch's function does."
        )

    def _refuse_checkpoint(self, frame: FrameType | None) -> None:
        """Its second run, in the backward pass, would be outside the override."""
        while frame is not None and frame.f_code.co_name != "overridden":
            if frame.f_globals.get("__name__") == "torch.utils.checkpoint":
                raise RuleError(
                    f"{self.name} is called inside a checkpoint, which will run it again without "
                    "the override: write checkpoint(override(fn, ...), ...), with override inside"
                )
            frame = frame.f_back


def _summary(leaf: Any) -> Any:
    return (tuple(leaf.shape), leaf.dtype) if isinstance(leaf, Tensor) else leaf


def _on_meta(func: Call, structure: Any, leaves: list[Any]) -> list[Any] | None:
    """The shapes and dtypes that torch's own function gives, if it can say without values."""
    metas = [
        torch.empty(v.shape, dtype=v.dtype, device="meta") if isinstance(v, Tensor) else v
        for v in leaves
    ]
    args, kwargs = unflatten(structure, metas)
    try:
        return [_summary(leaf) for leaf in flatten(func(*args, **kwargs))[0]]
    except NotImplementedError:
        return None
