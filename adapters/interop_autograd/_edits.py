"""Keeping a pullback right when the caller edits an array before the backward pass.

NumPy has no version counters, so the pullback gets its own copy of what the caller can reach. Of
a very large array a checksum is taken instead, and an edit is an error, as it is in torch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from interop import Array, RuleError
from interop.adapter import Call, Pullback, linearize
from interop.adapter.staging import fingerprint, is_declared_constant
from interop_autograd._internals import ArrayBox, getval, with_value

SMALL = 4096
"""Up to this many bytes, a copy is quicker than finding out whether a pullback keeps the array."""
_LARGE = 8 * 2**20

Watched = list[tuple[Array, bytes]]


def linearize_apart(
    call: Call, xs: list[Array], needs: list[bool]
) -> tuple[list[Array], Any, Pullback, Watched]:
    """`linearize`, with a residual that no edit reaches, but for the arrays that are watched."""
    exposed: list[Array] = []
    xs = _with_small_copied(xs, exposed)
    from_caller = bool(exposed)
    ys, residual, pullback = linearize(call, list(map(read_only, xs)), needs)
    ys = _with_small_copied(ys, exposed)
    if not exposed:
        return ys, residual, pullback, []

    def is_exposed(value: Any) -> bool:
        value = getval(value)
        return type(value) is np.ndarray and any(np.may_share_memory(value, e) for e in exposed)

    lifted = pullback.lift(residual, is_exposed)
    if lifted is None:
        if from_caller:
            ys, residual, pullback = linearize(call, list(map(_copy, xs)), needs)
        return list(map(_copy, ys)), residual, pullback, []
    restore, kept, _ = lifted
    large = {id(v): v for v in map(getval, kept) if v.nbytes >= _LARGE and v.flags.forc}
    residual = restore([x if id(getval(x)) in large else _copy(x) for x in kept])
    return ys, residual, pullback, [(value, fingerprint(value)) for value in large.values()]


def _with_small_copied(xs: list[Array], exposed: list[Array]) -> list[Array]:
    """`xs` with the small arrays copied. The others that can be edited are added to `exposed`."""
    results = []
    for x in xs:
        value = x if type(x) is np.ndarray else getval(x)
        if type(value) is np.ndarray:
            if value.nbytes <= SMALL:
                x = x.copy() if x is value else _copy(x)
            elif (value.flags.writeable or value.base is not None) and not is_declared_constant(
                value
            ):
                exposed.append(value)
        results.append(x)
    return results


def read_only(x: Array) -> Array:
    """`x` for a rule, which must not write to it. NumPy then refuses."""

    if type(x) is not np.ndarray:
        return with_value(x, read_only) if type(x) is ArrayBox else x
    view = x.view()
    view.setflags(False)  # type: ignore[call-arg]  # write=, at a third of the cost.
    return view


def writable(x: Array) -> Array:
    """A rule's result for the caller, even if it is a view of what the rule was given."""
    value = x if type(x) is np.ndarray else getval(x)
    return _copy(x) if type(value) is np.ndarray and not value.flags.writeable else x


def _copy(x: Array) -> Array:
    return with_value(x, np.copy)


def refuse_edits(call: Call, watched: Watched) -> None:
    for array, checksum in watched:
        if fingerprint(array) != checksum:
            raise RuleError(
                f"an array of shape {array.shape} that the pullback of {call.name} needs has been "
                "modified by an inplace operation since the forward pass: edit a copy instead"
            )
