"""A module as the `self` of a primitive: its parameters are arguments, as fields are."""

from __future__ import annotations

from typing import Any

from torch.nn import Module

from interop import Primitive
from interop.stored import Method

_REST = "."
"""The key of all else in a module. No parameter can have this name."""


class _Parts(dict[str, Any]):
    """A module as a tree, with its parameters and submodules by name.

    A tree is rebuilt by calling its type on its items, which here gives a shallow copy of the
    module. A tangent has no module among its leaves, and stays a dict.
    """

    def __new__(cls, parts: dict[str, Any]) -> Any:
        rest = parts.pop(_REST)
        if not isinstance(rest, Module):
            return parts
        return _copy(rest, parts)


class _Given(dict[str, Any]):
    """The parameters, or the submodules, of a module that was built from its parts."""


def _copy(module: Module, parts: dict[str, Any]) -> Module:
    copy = object.__new__(type(module))
    vars(copy).update(vars(module))
    for table in ("_parameters", "_modules"):
        vars(copy)[table] = _Given(
            {name: parts.get(name, part) for name, part in vars(module)[table].items()}
        )
    return copy


def _opened(module: Module) -> Any:
    """`module` itself if it has no parameters, so that it keeps what it writes to itself."""
    parts = {name: part for name, part in module._parameters.items() if part is not None}
    for name, child in module._modules.items():
        if child is not None and (tree := _opened(child)) is not child:
            parts[name] = tree
    if not parts:
        return module
    tree = dict.__new__(_Parts)
    tree.update(parts, **{_REST: _copy(module, dict.fromkeys(parts))})
    return tree


def as_tree(leaf: Any) -> Any:
    return _opened(leaf) if isinstance(leaf, Module) and type(leaf._parameters) is _Given else leaf


def with_parameters(primitive: Primitive[..., Any], args: Any) -> Any:
    """`args`, in which a method's module is a tree."""
    is_bound = type(primitive) is Method and args and isinstance(args[0], Module)
    if not is_bound or 0 in primitive.static:
        return args
    return _opened(args[0]), *args[1:]
