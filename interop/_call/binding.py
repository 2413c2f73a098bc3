"""From the arguments of a call to its plan and its operands."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from interop._base.backend import Backend
from interop._base.discovery import owner_name
from interop._base.errors import RuleError
from interop._base.spec import Array
from interop._call.constants import tables
from interop._call.names import name_of
from interop._call.plan import Plan, keyword_label
from interop._call.slots import fill_slots
from interop._format.contract import Contract
from interop._format.precedence import Choice
from interop._format.primitive import Primitive
from interop._values.arguments import StaticLeaf, subclass_advice, take_arrays
from interop._values.layout import Layout
from interop._values.trees import MAX_DEPTH, flatten, unflatten

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_MAX_PLANS = 256
"""For one primitive on one engine. A static number may be new at every call."""


class _NoKeyError(Exception):
    """A value that is more than its type and its `==` can tell."""


def bind(
    primitive: Primitive[..., Any], engine: Backend, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Plan, list[Array]]:
    """The plan for a call, which is made once for each kind of call, and the operands."""
    choice = primitive.choices.get(engine.name)
    if choice is None:
        return _make_plan(primitive, engine, tuple(args), kwargs)
    arrays: list[Array] = []
    try:
        key = _key(args, engine.array_types, arrays, 0)
        if kwargs:
            key += *kwargs, _key(kwargs.values(), engine.array_types, arrays, 0)
    except _NoKeyError:
        return _make_plan(primitive, engine, tuple(args), kwargs)
    if (plan := choice.plans.get(key)) is not None:
        return plan, arrays
    plan, xs = _make_plan(primitive, engine, tuple(args), kwargs)
    is_as_given = len(xs) == len(arrays) and all(map(operator.is_, xs, arrays))
    # Keywords may have changed places, which an array that is given twice would hide.
    is_certain = not kwargs or len(set(map(id, xs))) == len(xs)
    if is_as_given and is_certain and not plan.has_mutable_statics:
        if len(choice.plans) >= _MAX_PLANS:
            choice.plans.clear()
        choice.plans[key] = plan
    return plan, xs


def _key(values: Any, array_types: set[type], arrays: list[Array], depth: int) -> tuple[Any, ...]:
    """What tells one kind of call from another. The engine's arrays are added to `arrays`."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        key.append(kind)
        if kind in array_types:
            arrays.append(value)
        elif kind is float or kind is complex:
            key.append(repr(value))  # Since 0.0 == -0.0.
        elif kind in _IMMUTABLE:
            key.append(value)
        elif depth < MAX_DEPTH and (kind is tuple or kind is list):
            key.append(_key(value, array_types, arrays, depth + 1))
        elif depth < MAX_DEPTH and kind is dict:
            key.append(_key((*value, *value.values()), array_types, arrays, depth + 1))
        else:
            raise _NoKeyError
    return tuple(key)


def take_operands(
    primitive: Primitive[..., Any], engine: Backend, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Plan, list[Array]]:
    """A plan in which no rule is chosen yet, and the operands."""
    if kwargs or len(args) != primitive.signature.arity:
        args, kwargs = primitive.signature.bind(args, kwargs)
    slots = None
    if primitive.contract is not None:
        args, slots = fill_slots(primitive, args, kwargs)
        kwargs = _in_working_precision(primitive.contract, kwargs) if primitive.host else kwargs
    if tables:
        args = _with_constants(primitive, engine, args)
    layout, positional = _take_positional(primitive, engine, args)
    keywords, others, kwargs = _take_keywords(primitive, engine, kwargs)
    plan = Plan(primitive, _NO_RULES, len(positional), layout, keywords, kwargs, [(None, None)])
    if slots is not None:
        plan = plan._replace(cores=[*map(slots.get, plan.positions()), *[None] * len(others)])
    return plan, positional + others


def _make_plan(
    primitive: Primitive[..., Any], engine: Backend, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Plan, list[Array]]:
    plan, xs = take_operands(primitive, engine, args, kwargs)
    choice = primitive.choose(engine.name, lambda: plan.arguments(list(map(engine.spec, xs))))
    return plan._replace(
        choice=choice,
        has_host_code=primitive.host or choice.any_host,
        has_mutable_statics=not _are_immutable(plan.statics()),
    ), xs


_NO_RULES = Choice([])


def _in_working_precision(contract: Contract, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A NumPy array that is passed by keyword is static, and so is not cast with the operands."""
    cast = dict(kwargs)
    for name, value in kwargs.items():
        if type(value) is np.ndarray:
            cast[name] = value.astype(contract.working_dtype(value.dtype), copy=False)
    return cast


def _with_constants(
    primitive: Primitive[..., Any], engine: Backend, args: tuple[Any, ...]
) -> tuple[Any, ...]:
    """A large NumPy array that is declared constant becomes the engine's only once."""
    free = {at: value for at, value in enumerate(args) if at not in primitive.static}
    leaves, structure = flatten(free)
    places = [i for i, x in enumerate(leaves) if id(x) in tables and isinstance(x, np.ndarray)]
    if not places or not all(
        engine.is_on_cpu(x) for x in leaves if owner_name(type(x)) == engine.name
    ):
        return args
    for place in places:
        leaves[place] = tables[id(leaves[place])].on(engine)
    return tuple((dict(enumerate(args)) | unflatten(structure, leaves)).values())


def _are_immutable(values: Sequence[Any]) -> bool:
    return all(type(v) in _IMMUTABLE or (type(v) is tuple and _are_immutable(v)) for v in values)


def _has_engine_array(tree: Any) -> bool:
    return any(owner_name(type(leaf)) for leaf in flatten(tree)[0])


def _take_positional(
    primitive: Primitive[..., Any], engine: Backend, args: tuple[Any, ...]
) -> tuple[Layout | None, list[Array]]:
    if not primitive.static and engine.array_types.issuperset(map(type, args)):
        return None, list(args)
    args = tuple(_as_tree(primitive, engine, at, value) for at, value in enumerate(args))

    def unusable(path: str, array: Any) -> RuleError:
        return _unusable(primitive, engine, primitive.signature.label(path), array)

    layout, xs = take_arrays(engine, args, unusable)
    if primitive.static:
        leaves = [leaf.value if type(leaf) is StaticLeaf else leaf for leaf in layout.leaves]
        layout = Layout(layout.structure, leaves, layout.places)
    return layout, xs


def _as_tree(primitive: Primitive[..., Any], engine: Backend, position: int, value: Any) -> Any:
    """A static argument is one leaf. So is a list of numbers for a ufunc, which reads an array."""
    is_static = position in primitive.static
    if not (is_static or (type(value) in (list, tuple, range) and primitive.is_like_a_ufunc)):
        return value
    if not _has_engine_array(value):
        return StaticLeaf(value) if is_static else np.asarray(value)
    argument = f"argument '{primitive.signature.name(position)}' of {name_of(primitive)}"
    if is_static:
        raise RuleError(
            f"{argument} is static, but was given a {engine.name} array. Pass a Python value; "
            "under a compiler, one that is fixed when it compiles, which for torch a NumPy array "
            "is not."
        )
    raise RuleError(
        f"{argument} is a {type(value).__name__} of {engine.name} arrays: stack them into one"
    )


def _take_keywords(
    primitive: Primitive[..., Any], engine: Backend, kwargs: dict[str, Any]
) -> tuple[Layout | None, list[Array], dict[str, Any]]:
    """The layout and the arrays of the keyword arguments that hold some, and the others."""
    holding = {name: value for name, value in kwargs.items() if _has_engine_array(value)}
    if not holding:
        return None, [], kwargs
    leaves, structure = flatten(holding)
    places = [place for place, leaf in enumerate(leaves) if owner_name(type(leaf))]
    layout, arrays = Layout(structure, leaves, places), [leaves[place] for place in places]
    for path, array in zip(layout.paths(), arrays):
        if owner_name(type(array)) != engine.library:
            raise _unusable(primitive, engine, keyword_label(path), array)
    return layout, arrays, {name: value for name, value in kwargs.items() if name not in holding}


def _unusable(primitive: Primitive[..., Any], engine: Backend, label: str, array: Any) -> RuleError:
    name, owner = name_of(primitive), owner_name(type(array))
    if owner is None:
        return RuleError(f"argument '{label}' of {name} is {subclass_advice(array)}")
    return RuleError(
        f"{name} is running on {engine.name}, but argument '{label}' is a {owner} array. Convert "
        f"it to a {engine.name} array, or to NumPy if it is a constant."
    )
