"""A primitive that is written as a method."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any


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
