"""The shapes and dtypes of host code's outputs: what is declared, and holding it to that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from interop._base.backend import NUMPY
from interop._base.errors import RuleError, UnsupportedError
from interop._base.spec import Array, Spec, broadcast_shape
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import other_output
from interop._state.snapshot import Snapshot
from interop._values.layout import SINGLE, Layout, TreeMismatchError
from interop._values.trees import flatten

Specs = Sequence[Spec] | None


def declared(call: Call, inputs: Sequence[Spec]) -> list[Spec]:
    """The outputs of a call, found without running it."""
    primitive = call.primitive
    if primitive.out is not None:
        tree = call.run(primitive.out, inputs)
    elif primitive.elementwise:
        tree = _elementwise(call, inputs, call.plan.arguments(inputs)[0])
    elif not primitive.host:
        return call.engine.output_specs(call, inputs)
    else:
        raise UnsupportedError(
            f"{call.name} is host code, so {call.engine.name} cannot compile or trace it without "
            "knowing its output's shape and dtype. Give interop.primitive out=, such as "
            "out=lambda x: interop.Spec(x.shape, x.dtype), or elementwise=True."
        )
    leaves, structure = flatten(tree)
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Spec)]
    if not places:
        raise RuleError(
            f"out= of {call.name} returned {tree!r}: return an interop.Spec(shape, dtype) for "
            "each output"
        )
    if call.output is None:
        call.output = Layout(structure, leaves, places) if structure else SINGLE
        return [leaves[place] for place in places]
    try:
        return call.output.gather(tree, [True] * len(call.output.places))
    except TreeMismatchError as error:
        raise other_output(call, error.path, error.detail) from None


def _elementwise(call: Call, inputs: Sequence[Spec], args: Sequence[Any]) -> Any:
    operands = inputs[: call.plan.positional]
    shape, ufunc = _broadcast(call, operands), call.primitive.ufunc
    if ufunc is None:
        dtypes: Sequence[Any] = [np.result_type(*(x.dtype for x in operands), 1.0)]
    else:
        given = [
            a.dtype if hasattr(a, "dtype") else int if type(a) is bool else type(a) for a in args
        ]
        dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[ufunc.nin :]
    specs = tuple(Spec(shape, _in_precision_of(operands, dtype)) for dtype in dtypes)
    return specs if len(specs) > 1 else specs[0]


def _broadcast(call: Call, operands: Sequence[Array]) -> tuple[int, ...]:
    shape = broadcast_shape([x.shape for x in operands])
    if shape is None:
        shapes = ", ".join(f"'{call.plan.label(i)}' {x.shape}" for i, x in enumerate(operands))
        raise RuleError(f"the arguments of {call.name} do not broadcast together: {shapes}")
    return shape


def _in_precision_of(operands: Sequence[Array], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """An elementwise result is as precise as its inexact operands, as the engines' own are."""
    inexact = [x.dtype for x in operands if x.dtype.kind in "fc"]
    if not inexact or dtype.kind not in "fc":
        return dtype
    return np.result_type(np.finfo(np.result_type(*inexact)).dtype, 1j if dtype.kind == "c" else 1)


def refuse_undeclared_complex(call: Call, inputs: Sequence[Spec]) -> None:
    """Elementwise code is taken to keep real input real, and is held to that when it runs.

    It never runs if a compiler needs only the imaginary part, which it believes to be zero. So it
    is asked here, on empty arrays and on copies of its state.
    """
    primitive = call.primitive
    if primitive.ufunc or any(spec.dtype.kind == "c" for spec in inputs):
        return
    empty = [np.empty(0, spec.dtype) for spec in inputs]
    snapshot = Snapshot([primitive.fn, *call.plan.arguments(empty)], [primitive.__module__])
    if snapshot.has_opaque_object or snapshot.has_unread_code:
        return
    try:
        fn, args, kwargs = snapshot.scratch(snapshot.values)
        with np.errstate(all="ignore"):
            ys = flatten(run_users_code(call, NUMPY, lambda: fn(*args, **kwargs)))[0]
    except Exception:  # It need not take empty arrays.
        return
    if any(map(np.iscomplexobj, ys)):
        raise RuleError(
            f"{call.name} gives complex output for real input, where elementwise=True declares "
            "real output. Give interop.primitive out=, such as "
            "out=lambda x: interop.Spec(x.shape, np.result_type(x.dtype, 1j))."
        )


def expected(call: Call, xs: Sequence[Array]) -> list[Spec] | None:
    """What `out=` says of a call that is about to run, if there is one."""
    if call.primitive.out is None:
        return None
    return declared(call, [Spec(x.shape, x.dtype) for x in xs])


def with_batch_axis(specs: Specs, size: int) -> Specs:
    return specs and [Spec((size, *spec.shape), spec.dtype) for spec in specs]


def conform(call: Call, xs: Sequence[Array], ys: list[Array], specs: Specs) -> list[Array]:
    """`ys`, held to `specs`. With only `elementwise` to go by, in the operands' precision."""
    primitive = call.primitive
    for y in ys:
        if y.dtype.kind == "O":
            raise RuleError(f"{call.name} returned an array of objects: cast it to floats")
    if primitive.elementwise and primitive.out is None:
        operands = xs[: call.plan.positional]
        if specs is None and len(set(map(NUMPY.like, (*operands, *ys)))) == 1:
            return ys
        if any(x.dtype != y.dtype for x in operands for y in ys):
            ys = [y.astype(_in_precision_of(operands, y.dtype), copy=False) for y in ys]
        if specs is None and primitive.ufunc is None:
            shape = _broadcast(call, operands)
            specs = [Spec(shape, y.dtype) for y in ys]
    for index, (y, spec) in enumerate(zip(ys, specs or ())):
        if y.shape != spec.shape or y.dtype != spec.dtype:
            raise _mismatch(call, index, y, spec)
    return ys


def _mismatch(call: Call, index: int, y: Array, spec: Spec) -> RuleError:
    assert call.output is not None
    primitive = call.primitive
    source = "out=" if primitive.out else "elementwise=True" if primitive.elementwise else "it"
    return RuleError(
        f"output{call.output.paths()[index]} of {call.name} has shape {y.shape} and dtype "
        f"{y.dtype}, where {source} gives shape {spec.shape} and dtype {spec.dtype}. "
        "Make the code and its rules return that, or declare what they do return with out=."
    )
