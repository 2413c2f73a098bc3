"""A primitive that is written as a method."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from interop._base.discovery import dynamo_constant


def is_method(fn: Callable[..., Any]) -> bool:
    """Whether `fn` was written as a method. Any other primitive in a class stays unbound."""
    if not isinstance(fn, FunctionType):
        return False
    scope = fn.__qualname__.rpartition(".")[0]
    is_in_class = scope != "" and not scope.endswith(">")  # Not `<locals>`, nor a comprehension.
    return is_in_class or fn.__code__.co_varnames[:1] == ("self",)


def as_function(primitive: Callable[..., Any]) -> Callable[..., Any]:
    """What is bound to `self`. torch takes a module's `forward` to be a function, with code."""

    @functools.wraps(primitive, updated=())
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return primitive(self, *args, **kwargs)

    vars(method)["primitive"] = primitive
    return method


def bound(function: Callable[..., Any], instance: object) -> Callable[..., Any]:
    """`torch.compile` would make a bound method again by looking it up, which leads back here."""
    if _is_being_compiled():
        return functools.partial(function, instance)
    return MethodType(function, instance)


@dynamo_constant
def _is_being_compiled() -> bool:
    """The compiler reads `bound` without running it, and calls this from a frame of its own."""
    return sys._getframe(1).f_code.co_name != "bound"
