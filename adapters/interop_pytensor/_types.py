"""The types of a call's outputs, which PyTensor needs before anything has a value.

Where the primitive declares them, they follow from that. Array code declares nothing, so it is
rehearsed on placeholders. An unknown size then needs a number: that of the present data, or failing
that one which the code accepts. No such number reaches a type, and every run is held to the types.
"""

from __future__ import annotations

import contextlib
import itertools
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from pytensor.compile import Mode
from pytensor.graph import Constant, FunctionGraph, ancestors
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sharedvar import TensorSharedVariable

from interop import Array, RuleError, Spec, UnsupportedError
from interop.adapter import flatten
from interop.adapter.staging import Layout, Reversible, lift_captured
from interop_pytensor._declared import Outputs, possible_outputs
from interop_pytensor._function import Function, engine_of_variables
from interop_pytensor._numpy import placeholder, rehearsal
from interop_pytensor._variables import is_variable

Sizes: TypeAlias = tuple[int, ...]
"""A number for each unknown size of the operands."""

_MAX_REHEARSALS = 256
"""Then the user is asked for the sizes."""

_REMEDY = (
    "Give the sizes that are fixed, as in pt.tensor(shape=(None, 3)) or pt.specify_shape, or give "
    "interop.primitive out=."
)


def output_types(function: Function, inputs: list[Spec], xs: Sequence[Array] = ()) -> Outputs:
    """`xs` are the operands, if there are any to tell their present sizes."""
    primitive, engine = function.plan.primitive, engine_of_variables()
    if (primitive.host or primitive.out is not None) and function.captured is None:
        found = possible_outputs(lambda specs: engine.declared(function.plan, specs), inputs)
        if found:
            return _in_common(function, found)
    if not any(None in spec.shape for spec in inputs):
        return rehearse(function, inputs)

    def at(sizes: Sizes) -> Outputs:
        given = iter(sizes)
        shapes = [[next(given) if n is None else n for n in spec.shape] for spec in inputs]
        return rehearse(function, [Spec(s, spec.dtype) for s, spec in zip(shapes, inputs)])

    sizes, first = _first_accepted(function, at, _candidates(function, inputs, xs))
    layout, specs = first
    if any(1 in spec.shape for spec in specs):
        layout, specs = _in_common(function, [first, *_at_other_sizes(at, sizes, first)])
    # PyTensor broadcasts only an axis that is declared to have length 1. Others need no size.
    shapes: list[Any] = [[1 if n == 1 else None for n in spec.shape] for spec in specs]
    return layout, [Spec(shape, spec.dtype) for shape, spec in zip(shapes, specs)]


def rehearse(function: Function, inputs: Sequence[Spec]) -> Outputs:
    """The outputs for operands of known sizes. What the code writes meanwhile is undone."""
    primitive = function.plan.primitive
    args, kwargs = function.arguments(list(map(placeholder, inputs)))
    undone = Reversible([primitive, *function.statics()], primitive.__module__)
    try:
        with undone, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            leaves, structure = flatten(rehearsal.call(primitive, args, kwargs))
    except Exception as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(is_variable(value) for frame in frames for value in frame.f_locals.values()):
            raise UnsupportedError(
                f"array code of {function.name}, or a function passed to it, uses a PyTensor "
                "variable. It runs on NumPy's arrays: compute with interop.namespace in place of "
                "pytensor.tensor, and pass each variable as an argument or in interop.closure."
            ) from error
        raise
    # An integer may have come of a placeholder or its size, so it too is left to the real run.
    numbers = np.ndarray | np.generic | int
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, numbers)]
    specs = [rehearsal.spec(np.asarray(leaves[at])) for at in places]
    return Layout(structure, leaves, places), specs


def _form(outputs: Outputs) -> Any:
    """What a type cannot leave open."""
    layout, specs = outputs
    return layout.structure, [(spec.ndim, spec.dtype) for spec in specs]


def _in_common(function: Function, cases: list[Outputs]) -> Outputs:
    if any(_form(case) != _form(cases[0]) for case in cases):
        raise RuleError(
            f"the outputs of {function.name} depend, in their number, ranks or dtypes, on sizes "
            f"that PyTensor does not know yet. {_REMEDY}"
        )
    common = []
    for specs in zip(*(specs for _, specs in cases)):
        axes = zip(*(spec.shape for spec in specs))
        shape: list[Any] = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
        common.append(Spec(shape, specs[0].dtype))
    return cases[0][0], common


def _first_accepted(
    function: Function, at: Callable[[Sizes], Outputs], candidates: Iterator[Sizes]
) -> tuple[Sizes, Outputs]:
    errors: list[Exception] = []
    for sizes in itertools.islice(candidates, _MAX_REHEARSALS):
        try:
            return sizes, at(sizes)
        except UnsupportedError:
            raise
        except Exception as error:
            errors.append(error)
    if len(set(map(str, errors))) == 1:  # The sizes are not at fault.
        raise errors[0]
    raise RuleError(
        f"PyTensor needs the types of the outputs of {function.name}, and does not know all the "
        f"sizes of its arguments yet. {_REMEDY} For sizes that were tried, it raised: {errors[0]}"
    ) from errors[0]


def _candidates(function: Function, inputs: list[Spec], xs: Sequence[Array]) -> Iterator[Sizes]:
    """The present sizes, then equal ones, then mixtures of those that the call itself holds."""
    present = [n for x in xs for n in _present_sizes(x)]
    count = sum(spec.shape.count(None) for spec in inputs)
    present = present or [None] * count
    if None not in present:
        yield tuple(present)
    statics = function.statics()
    _, captured = lift_captured([function.plan.primitive, statics], lambda v: type(v) is np.ndarray)
    held = [n for x in (*inputs, *captured) for n in x.shape]
    held += [n for n in flatten(statics)[0] if type(n) is int]
    # Twelve has many divisors, for code that reshapes.
    numbers = list(dict.fromkeys(n for n in (*present, *held, 12, *range(2, 9), 1) if n and n > 0))
    for number in numbers:
        yield tuple(number if n is None else n for n in present)
    for newest in range(len(numbers)):
        for mixture in itertools.product(numbers[: newest + 1], repeat=count):
            if numbers[newest] in mixture:
                yield mixture


def _present_sizes(x: Array) -> list[Any]:
    """For each unknown size of `x`, what the shapes of shared variables make it now, or None."""
    unknown = [x.shape[axis] for axis, n in enumerate(x.type.shape) if n is None]
    if not unknown:
        return []
    graph = FunctionGraph(outputs=unknown, features=[ShapeFeature()], copy_inputs=False)
    infer_shape_db.default_query.rewrite(graph)
    python = Mode("py", None)
    return [int(n.eval(mode=python)) if _is_at_hand(n) else None for n in graph.outputs]


def _is_at_hand(size: Array) -> bool:
    """Whether it takes no input, no random draw, and no array that has yet to be computed."""
    for variable in ancestors([size]):
        if variable.owner is None:
            if not isinstance(variable, Constant | TensorSharedVariable):
                return False
        elif isinstance(variable.owner.op, Shape | Shape_i) and variable.owner.inputs[0].owner:
            return False
    return True


def _at_other_sizes(at: Callable[[Sizes], Outputs], sizes: Sizes, first: Outputs) -> list[Outputs]:
    """These tell an axis that `keepdims` left from one that happens to have length 1.

    Code may tie sizes together, so each changes alone, with those that equal it, and with all.
    """
    axes = range(len(sizes))
    groups = [[axis for axis in axes if sizes[axis] == size] for size in sizes]
    groups += [list(axes), *([axis] for axis in axes)]

    def accepted(changed: list[int]) -> list[Outputs]:
        found = []
        for other in {tuple(changed[a] if a in g else sizes[a] for a in axes) for g in groups}:
            with contextlib.suppress(Exception):
                found.append(at(other))
        return found

    # At size 0, a length that came of a stride or of rounding up is 0 too. But code may return
    # early for an empty array, in any form.
    empty = [case for case in accepted([0] * len(sizes)) if _form(case) == _form(first)]
    return empty + accepted([2 * max(size, 1) for size in sizes])
