"""The shapes and dtypes of host code's outputs: what is declared, and holding it to that."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from interop._base.backend import NUMPY
from interop._base.errors import RuleError, UnsupportedError
from interop._base.spec import Array, Spec, broadcast_shape
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import other_output
from interop._format.cores import Shape
from interop._host.loans import Loan
from interop._state.reversible import Reversible
from interop._state.snapshot import Snapshot
from interop._values.layout import SINGLE, Layout, TreeMismatchError
from interop._values.trees import flatten, unflatten

Specs = Sequence[Spec] | None


def declared(call: Call, inputs: Sequence[Spec]) -> list[Spec]:
    """The outputs of a call, found without running it."""
    primitive = call.primitive
    if call.plan.cores is not None:
        tree = _of_signature(call, inputs)
    elif out := primitive.out or primitive.traced_out:
        tree = call.run(out, inputs)
    elif primitive.elementwise:
        tree = _of_elementwise(call, inputs)
    elif not primitive.host:
        return call.engine.output_specs(call, inputs)
    else:
        raise UnsupportedError(
            f"{call.name} is host code, so {call.engine.name} cannot compile or trace it without "
            "knowing its output's shape and dtype. Give interop.primitive out=, such as "
            "out=lambda x: interop.Spec(x.shape, x.dtype), or signature=, or elementwise=True."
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
        return call.output.arrays_of(tree)
    except TreeMismatchError as error:
        raise other_output(call, error.path, error.detail) from None


def is_declared(call: Call) -> bool:
    return bool(call.plan.cores is not None or call.primitive.out or call.primitive.elementwise)


def is_taken_for_real(call: Call) -> bool:
    """Whether its outputs' dtypes are only assumed, and a row cannot be run ahead to show them."""
    primitive = call.primitive
    return call.plan.cores is not None and not (primitive.out or primitive.ufunc)


def by_signature(call: Call, xs: Sequence[Array]) -> tuple[Shape, list[int | None], list[Shape]]:
    """The shape of the loop, the rank of each operand's core, and the outputs' core shapes."""
    contract, cores = call.primitive.contract, call.plan.cores
    assert contract is not None
    assert contract.cores is not None
    assert cores is not None
    return contract.cores.resolve(cores, [x.shape for x in xs], call.plan.label)


def _of_signature(call: Call, inputs: Sequence[Spec]) -> Any:
    loop, ranks, cores = by_signature(call, inputs)
    if call.primitive.out is not None:  # It is asked about one row.
        row = [
            x if rank is None else Spec(x.shape[x.ndim - rank :], x.dtype)
            for x, rank in zip(inputs, ranks)
        ]
        leaves, structure = flatten(call.run(call.primitive.out, row))
        whole = [Spec(loop + y.shape, y.dtype) if isinstance(y, Spec) else y for y in leaves]
        return unflatten(structure, whole)
    if any(size is None for core in cores for size in core):
        raise UnsupportedError(
            f"the signature of {call.name} has an output with a size that no argument tells. Write "
            "the size in digits, or give interop.primitive out= for the outputs of one row."
        )
    dtypes = _dtypes(call, inputs, len(cores))
    return _as_output(call, [Spec(loop + core, dtype) for core, dtype in zip(cores, dtypes)])


def _of_elementwise(call: Call, inputs: Sequence[Spec]) -> Any:
    shape, primitive = broadcast(call, inputs[: call.plan.positional]), call.primitive
    if call.output is None and primitive.host and not primitive.is_like_a_ufunc:
        leaves, structure = flatten(_on_empty_arrays(call, inputs))
        if structure is not None and all(isinstance(y, np.ndarray) for y in leaves):
            call.output = Layout(structure, leaves, range(len(leaves)))
    count = getattr(primitive.fn, "nout", 1) if call.output is None else len(call.output.places)
    return _as_output(call, [Spec(shape, dtype) for dtype in _dtypes(call, inputs, count)])


def _as_output(call: Call, specs: list[Spec]) -> Any:
    """In the tree that the code has been seen to return, or else in a tuple."""
    if call.output is not None and len(call.output.places) == len(specs):
        return call.output.build(specs)
    return tuple(specs) if len(specs) > 1 else specs[0]


def _dtypes(call: Call, inputs: Sequence[Spec], count: int) -> list[np.dtype[Any]]:
    """Those of a ufunc's loop, and for any other code, that of the arguments."""
    operands, contract = inputs[: call.plan.positional], call.primitive.contract
    working = (
        [Spec(x.shape, contract.working_dtype(x.dtype)) for x in inputs] if contract else inputs
    )
    declared = [contract.dtype] if contract and contract.dtype else []
    common = np.result_type(*(x.dtype for x in working[: len(operands)]), *declared, 1.0)
    dtypes: Sequence[Any] = [common] * count
    ufunc = getattr(call.primitive.fn, "ufunc", call.primitive.fn)  # Numba's holds NumPy's.
    if isinstance(ufunc, np.ufunc):
        args = call.plan.arguments(working)[0]
        given = [np.dtype(bool) if type(a) is bool else getattr(a, "dtype", type(a)) for a in args]
        try:
            dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[ufunc.nin :]
        except TypeError:
            if ufunc is call.primitive.fn:  # Numba may yet compile a loop.
                raise
    return [_in_precision_of(operands, dtype) for dtype in dtypes]


def broadcast(call: Call, operands: Sequence[Array]) -> tuple[int, ...]:
    shape = broadcast_shape([x.shape for x in operands])
    if shape is None:
        shapes = ", ".join(f"'{call.plan.label(i)}' {x.shape}" for i, x in enumerate(operands))
        raise RuleError(f"the arguments of {call.name} do not broadcast together: {shapes}")
    return shape


def _in_precision_of(operands: Sequence[Array], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A result is as precise as its inexact operands, as the engines' own are."""
    inexact = [x.dtype for x in operands if x.dtype.kind in "fc"]
    if not inexact or dtype.kind not in "fc":
        return dtype
    return np.result_type(np.finfo(np.result_type(*inexact)).dtype, 1j if dtype.kind == "c" else 1)


def _on_empty_arrays(call: Call, inputs: Sequence[Spec]) -> Any:
    """What elementwise code returns, asked on copies of its state. None if it cannot be asked."""
    primitive = call.primitive
    empty = Loan(call, [np.empty(0, spec.dtype) for spec in inputs]).arrays
    snapshot = Snapshot([primitive.fn, *call.plan.arguments(empty)], [primitive.__module__])
    if snapshot.has_opaque_object:
        return None
    may_draw = snapshot.is_random or call.may_draw_from_torch()
    draws = Reversible(snapshot.values, primitive.__module__) if may_draw else nullcontext()
    try:
        fn, args, kwargs = snapshot.scratch(snapshot.values)
        with np.errstate(all="ignore"), draws:
            return run_users_code(call, NUMPY, lambda: fn(*args, **kwargs))
    except Exception:  # It need not take empty arrays.
        return None


def refuse_undeclared_complex(call: Call, inputs: Sequence[Spec]) -> None:
    """Elementwise code is taken to keep real input real, and is held to that when it runs.

    It never runs if a compiler needs only the imaginary part, which it believes to be zero.
    """
    if call.primitive.ufunc or any(dtype.kind == "c" for dtype in _dtypes(call, inputs, 1)):
        return
    if any(map(np.iscomplexobj, flatten(_on_empty_arrays(call, inputs))[0])):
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


def cores_of(
    call: Call, cores: list[Shape] | None, pieces: Sequence[tuple[Shape, list[Array]]]
) -> list[Spec]:
    """The outputs of one row, which each piece must have after its own leading axes."""
    leading, first = pieces[0]
    found = [y.shape[len(leading) :] for y in first]
    if cores is not None:
        if len(cores) != len(first):
            raise RuleError(
                f"{call.name} returned {len(first)} arrays, where its signature has {len(cores)}"
            )
        found = [
            tuple(n if size is None else size for size, n in zip(core, shape + (None,) * len(core)))
            for core, shape in zip(cores, found)
        ]
    for leading, ys in pieces:
        for index, (y, core) in enumerate(zip(ys, found)):
            if y.shape != leading + core:
                assert call.output is not None
                raise RuleError(
                    f"output{call.output.paths()[index]} of {call.name} has shape {y.shape}, where "
                    f"its signature gives {leading + core}. Make the code and its host rules "
                    "return the core shape, after the rows' axis if they are batched."
                )
    return [Spec(core, y.dtype) for core, y in zip(found, first)]


def conform(call: Call, xs: Sequence[Array], ys: list[Array], specs: Specs) -> list[Array]:
    """`ys`, held to `specs`. Without `out=` to go by, in the operands' precision."""
    if specs and [(y.shape, y.dtype) for y in ys] == [(spec.shape, spec.dtype) for spec in specs]:
        return ys
    primitive, contract = call.primitive, call.primitive.contract
    for y in ys:
        if y.dtype.kind == "O":
            raise RuleError(f"{call.name} returned an array of objects: cast it to floats")
    if primitive.out is None and (primitive.elementwise or contract):
        operands = xs[: call.plan.positional]
        if specs is None and len(set(map(NUMPY.like, (*operands, *ys)))) == 1:
            return ys
        if any(x.dtype != y.dtype for x in operands for y in ys):
            ys = [y.astype(_in_precision_of(operands, y.dtype), copy=False) for y in ys]
        if specs is None and primitive.elementwise and primitive.ufunc is None:
            shape = broadcast(call, operands)
            specs = [Spec(shape, y.dtype) for y in ys]
    elif specs and contract and contract.dtype:
        ys = [
            y.astype(spec.dtype, copy=False) if y.dtype.kind == spec.dtype.kind != "i" else y
            for y, spec in zip(ys, specs)
        ]
    for index, (y, spec) in enumerate(zip(ys, specs or ())):
        if y.shape != spec.shape or y.dtype != spec.dtype:
            raise _mismatch(call, index, y, spec)
    return ys


def _mismatch(call: Call, index: int, y: Array, spec: Spec) -> RuleError:
    assert call.output is not None
    source = "it"
    if call.primitive.out is not None:
        source = "out="
    elif call.primitive.elementwise:
        source = "elementwise=True"
    elif call.plan.cores is not None:
        source = "signature="
    return RuleError(
        f"output{call.output.paths()[index]} of {call.name} has shape {y.shape} and dtype "
        f"{y.dtype}, where {source} gives shape {spec.shape} and dtype {spec.dtype}. "
        "Make the code and its rules return that, or declare what they do return with out=."
    )
