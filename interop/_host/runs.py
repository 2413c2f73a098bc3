"""One run of a primitive's host code, or of a host rule, on copies of its operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interop._base.backend import NUMPY
from interop._base.spec import Array
from interop._call.call import Call
from interop._call.diagnosis import run_users_code
from interop._call.outputs import output_arrays
from interop._format.precedence import Rule
from interop._format.primitive import ufunc_runner
from interop._host import threads
from interop._host.copies import dense, owned
from interop._host.loans import Loan
from interop._modes.forward import push_on
from interop._modes.pullback import Pullback
from interop._modes.reverse import linearize_on
from interop._state.hidden import before_host_code


def value(call: Call, xs: list[Array]) -> list[Array]:
    """The primitive's own code. It may use its arguments as scratch memory."""
    primitive = call.primitive
    run_ufunc = _runner(call.engine)
    mark = ufunc_runner.set(run_ufunc)
    try:
        if primitive.ufunc is not None and primitive.contract is None:  # It writes to no argument.
            y = run_users_code(call, NUMPY, call.run, _threaded(primitive.ufunc, run_ufunc), xs)
            return [np.asarray(value) for value in output_arrays(call, NUMPY, y, xs)]
        before_host_code()
        # One row of Numba's gufunc would find what another had left in an argument that they share.
        loan = Loan(call, xs, watched=hasattr(primitive.fn, "gufunc_builder"))
        try:
            y = run_users_code(call, NUMPY, call.run, primitive.fn, loan.arrays)
        except Exception:
            _require_as_on_numbers(call, xs, loan, None)
            raise
        finally:
            if loan.shared or loan.marks:
                loan.refuse_writes(primitive.location)
    finally:
        ufunc_runner.reset(mark)
    ys = [np.asarray(value) for value in output_arrays(call, NUMPY, y, loan.arrays)]
    _require_as_on_numbers(call, xs, loan, ys)
    del y, loan
    return owned(ys)


def _require_as_on_numbers(call: Call, xs: list[Array], loan: Loan, ys: list[Array] | None) -> None:
    """After `t = t0`, `t += dt` edits `t0` too if that is a 0-d array, but not a number.

    So code that has edited one must give the same `ys` on numbers, or with None fail there too.
    """
    edited = [at for at, x in enumerate(xs) if not x.ndim and loan.has_changed(at, x)]
    if not edited:
        return
    if call.carries_state():
        raise call.edited_number(edited[0])
    first = ys and [y.copy() for y in ys]  # It may use one buffer for both.
    arrays = [x[()] if at in edited else x for at, x in enumerate(Loan(call, xs).arrays)]
    try:
        y = call.run(call.primitive.fn, arrays)
    except Exception:  # It is written for arrays.
        return
    again = map(np.asarray, output_arrays(call, NUMPY, y, arrays))
    if first is None or not all(_is_same(call, a, b) for a, b in zip(first, again)):
        raise call.edited_number(edited[0])


def _is_same(call: Call, a: Array, b: Array) -> bool:
    """NumPy may round a function of a number otherwise than that of an array."""
    eps = float(np.finfo(a.dtype).eps) if NUMPY.is_inexact(a) else 0.0
    rtol = max(eps**0.75, call.primitive.accuracy or 0.0)
    return a.shape == b.shape and np.allclose(a, b, rtol, 0, equal_nan=True)


@functools.cache
def _runner(engine: Any) -> Callable[..., Any]:
    return functools.partial(threads.run_ufunc, allowed=engine.threads)


def _threaded(ufunc: np.ufunc, run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: ufunc(*args, **kwargs) if kwargs else run(ufunc, args)


def push(
    call: Call, rule: Rule, xs: list[Array], tangents: list[Array]
) -> tuple[list[Array], list[Array]]:
    """The outputs, and a tangent for each that is inexact."""
    before_host_code()
    operands, moves = Loan(call, xs, watched=True), Loan(call, tangents, watched=True)
    try:
        ys, dys = push_on(call, rule, NUMPY, operands.arrays, moves.arrays)
    finally:
        operands.refuse_writes(rule.location)
        moves.refuse_writes(rule.location, "a tangent")
    ys = [np.asarray(y) for y in ys]
    dys = dense(dys, list(map(NUMPY.like, ys)), list(map(NUMPY.is_inexact, ys)))
    return owned(ys), dys


def linearize(call: Call, rule: Rule, xs: list[Array]) -> tuple[list[Array], HostResidual]:
    """The outputs, and what the backward pass needs."""
    before_host_code()
    kept = HostResidual()
    kept.location = rule.location
    kept.loan = loan = Loan(call, xs, watched=True)
    ys, kept.residual, kept.pullback = linearize_on(call, rule, NUMPY, loan.arrays)
    if loan.shared:
        loan.refuse_writes(rule.location)
    loan.end_unheld()
    return owned(ys), kept


class HostResidual:
    """A host rule's pullback, between the forward pass and the backward pass."""

    __slots__ = ("loan", "location", "pullback", "residual")

    loan: Loan
    location: str
    pullback: Pullback
    residual: object

    def parts(self) -> list[Any]:
        return [self.residual]

    def pull(self, cotangents: Sequence[Array], needs: Sequence[bool]) -> list[Array]:
        """A new array for each operand in `needs`, and None for the others."""
        before_host_code()
        pullback, code = self.pullback, (self.location, "pullback")
        given = Loan(pullback.call, cotangents, watched=True)
        try:
            results = pullback(self.residual, given.arrays, needs)
        finally:  # Whether the rule or its pullback wrote, that explains any other error too.
            self.loan.refuse_writes(code)
            given.refuse_writes(code, "a cotangent")
        return dense(results, pullback.inputs, needs)
