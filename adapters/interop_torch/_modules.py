"""A module as the `self` of a primitive: its parameters are arguments, as fields are."""

from __future__ import annotations

import json
import operator
from typing import Any

from torch.nn import Module

from interop import Primitive
from interop.stored import Method
from interop_torch._internals import without_proxy

_REST = "."
"""The key of all else in a module. No parameter can have this name."""
_TIES = ".."
"""That of the names which share a parameter or a submodule, as text, which is one static leaf."""


class _Parts(dict[str, Any]):
    """A module as a tree, with its parameters and submodules by name.

    A tree is rebuilt by calling its type on its items, which here gives a shallow copy of the
    module. A tangent has no module among its leaves, and stays a dict.
    """

    def __new__(cls, parts: dict[str, Any]) -> Any:
        rest, ties = parts.pop(_REST), parts.pop(_TIES, None)
        if not isinstance(rest, Module):
            return parts
        module: Any = _copy(rest, parts)
        module._parameters.ties = ties
        for later, first in json.loads(ties or "[]"):
            table, name = _slot(module, later)
            table[name] = operator.getitem(*_slot(module, first))
        return module


class _Given(dict[str, Any]):
    """The parameters, or the submodules, of a module that was built from its parts."""

    ties: str | None = None
    """Those of the whole tree, at its root. Its leaves cannot tell, as they may be stand-ins."""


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


def _slot(module: Module, path: str) -> tuple[dict[str, Any], str]:
    parent, _, name = path.rpartition(".")
    owner = module.get_submodule(parent)
    return owner._modules if name in owner._modules else owner._parameters, name


def _ties(module: Module) -> str:
    firsts: dict[int, str] = {}
    named = (
        *module.named_parameters(remove_duplicate=False),
        *module.named_modules(remove_duplicate=False),
    )
    pairs = [(path, firsts.setdefault(id(part), path)) for path, part in named]
    return json.dumps([(later, first) for later, first in pairs if later != first])


def _tied(module: Module) -> Any:
    """`_opened(module)`, to be built with its ties, so that `parameters()` gives each one once.

    A rule may still give a cotangent under each name, and torch adds them up.
    """
    if (tree := _opened(module)) is not module:
        tree[_TIES] = getattr(module._parameters, "ties", None) or _ties(module)
    return tree


def as_tree(leaf: Any) -> Any:
    return _tied(leaf) if isinstance(leaf, Module) and type(leaf._parameters) is _Given else leaf


def with_parameters(primitive: Primitive[..., Any], args: Any) -> Any:
    """`args`, in which a method's module is a tree."""
    is_bound = type(primitive) is Method and args and isinstance(args[0], Module)
    if not is_bound or 0 in primitive.static:
        return args
    return _tied(without_proxy(args[0])), *args[1:]
