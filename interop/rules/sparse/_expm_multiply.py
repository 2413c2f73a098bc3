"""The action of a sparse matrix's exponential.

`exp([[A, E], [0, A]])` has the derivative of `exp(A)` along E in its corner. That matrix is as
sparse as A, so the action and its gradient are differentiated by applying them to it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from array_api_compat import device

import interop
from interop import Array, Example, Spec, Thunk, ZeroTangent

from ..linalg import _samples
from ..linalg._arguments import LinAlgError, floating, integer, require_dense, require_operand
from ..linalg._host import spec_of
from ..linalg._matrices import conj, dense, is_complex, present, unit_of
from . import _csr
from ._csr import CSR
from ._taylor import Exponential


class _Pattern(NamedTuple):
    """The row and column of each entry. Unlike a CSR's, these are joined by concatenation."""

    rows: Array
    columns: Array


@interop.primitive
def expm_multiply(
    A: CSR,
    B: Array,
    start: Any = None,
    stop: Any = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: Any = None,
) -> Array:
    """`expm(A) @ B`, for a dense vector `(n,)` or dense matrices `(..., n, k)`.

    With `start` and `stop`, it is `expm(t A) @ B` for each `t` of `linspace(start, stop, num,
    endpoint)`, along a new first axis. `traceA` is SciPy's hint, and is not needed.
    """
    _csr.require_layout("expm_multiply", A, square=True)
    require_dense("expm_multiply", B=B)
    data, b = floating(A.data, B)
    require_operand("expm_multiply", "B", b.shape, A.shape[0])
    xp, pattern = interop.namespace(data, b), _pattern(interop.stop_gradient(A))
    x = b[:, None] if b.ndim == 1 else b
    if all(option is None for option in (start, stop, num, endpoint)):
        y = _action(data, x, pattern)
    else:
        count = 50 if num is None else integer("expm_multiply", "num", num)
        if any(end is None or getattr(end, "ndim", 0) for end in (start, stop)) or count < 1:
            raise LinAlgError(
                "expm_multiply: for several times, pass one number for each of 'start' and "
                "'stop', and a positive 'num'."
            )
        intervals = max(count - (endpoint is None or bool(endpoint)), 1)
        start, stop = (
            floating(t, xp.real(data))[0] if hasattr(t, "shape") else t for t in (start, stop)
        )
        if any(is_complex(floating(t)[0]) for t in (start, stop)):
            data, x = data + 0j, x + 0j
        step = (stop - start) / intervals
        states = [_action(xp.astype(data * start, x.dtype), x, pattern)]
        for index in range(1, count):
            # A step toward time 0 would have to undo decay, so such a state is made afresh.
            time = start + index * step
            is_outward = xp.asarray(
                abs(time) - abs(time - step) >= 0.99 * abs(step), device=device(x)
            )
            a = xp.astype(xp.where(is_outward, data * step, data * time), x.dtype)
            states.append(_action(a, xp.where(is_outward, states[-1], x), pattern))
        y = xp.stack(states)
    return xp.squeeze(y, axis=-1) if b.ndim == 1 else y


@expm_multiply.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    data = _samples.normal(rng, 4, dtype=complex)
    unsorted_with_duplicates = CSR(data, [1, 0, 1, 0], [0, 3, 4], (2, 2))
    yield Example(unsorted_with_duplicates, _samples.normal(rng, 2))


def _pattern_spec(a: CSR) -> _Pattern:
    # Each order of derivative doubles the size.
    spec = Spec(a.indices.shape, np.int32 if a.shape[0] < 2**24 else np.int64)
    return _Pattern(spec, spec)


@interop.primitive(host=True, out=_pattern_spec, differentiable=False)
def _pattern(a: CSR) -> _Pattern:
    _csr.require_pattern("expm_multiply", a)
    dtype, counts = _pattern_spec(a).rows.dtype, np.diff(a.indptr).astype(np.intp)
    return _Pattern(np.repeat(np.arange(len(counts), dtype=dtype), counts), a.indices.astype(dtype))


def _exponential(data: Array, b: Array, pattern: _Pattern) -> Exponential:
    double, n = np.result_type(b.dtype, np.float64), b.shape[-2]
    a = scipy.sparse.csr_array((data.astype(double), tuple(pattern)), shape=(n, n))
    return Exponential(a, float(np.finfo(b.dtype).eps))


@interop.primitive(host=True, out=lambda data, b, pattern: spec_of(b))
def _action(data: Array, b: Array, pattern: _Pattern) -> Array:
    y = _exponential(data, b, pattern).times(_csr.as_columns(b))
    return _csr.from_columns(y, spec_of(b))


@interop.primitive(host=True, out=lambda data, b, g, pattern: (spec_of(data), spec_of(b)))
def _gradient(data: Array, b: Array, g: Array, pattern: _Pattern) -> tuple[Array, Array]:
    """The gradient of `Re<g, exp(A) b>` in the entries of A and in `b`."""
    exponential = _exponential(data, b, pattern)
    ddata, db = exponential.gradient(_csr.as_columns(b), _csr.as_columns(g), *pattern)
    return np.asarray(ddata, data.dtype), _csr.from_columns(db, spec_of(b))


def _doubled(data: Array, e: Array, b: Array, pattern: _Pattern) -> Any:
    """`[[A, E / unit], [0, A]]`, `[0; b]`, their pattern, and the unit. E is made small, so that it
    adds no steps."""
    xp, (rows, columns), n = interop.namespace(data, e, b), pattern, b.shape[-2]
    unit = unit_of(e[None])[0, 0]
    rows, columns = xp.concat([rows, rows + n, rows]), xp.concat([columns, *[columns + n] * 2])
    below = xp.concat([xp.zeros_like(b), b], axis=-2)
    return xp.concat([data, data, e / unit]), below, _Pattern(rows, columns), unit


def _action_tangent(tangents: Any, data: Array, b: Array, pattern: _Pattern) -> Array:
    ddata, db = tangents
    dy = _action(data, dense(db, b), pattern) if present(db) else dense(ZeroTangent, b)
    if present(ddata):
        *doubled, unit = _doubled(data, dense(ddata, data), b, pattern)
        dy = dy + _action(*doubled)[..., : b.shape[-2], :] * unit
    return dy


@_action.frule(host=False, lazy=True)
def _forward(tangents: Any, data: Array, b: Array, pattern: _Pattern) -> Any:
    return _action(data, b, pattern), _action_tangent(tangents[:2], data, b, pattern)


@_action.rrule(host=False)
def _reverse(data: Array, b: Array, pattern: _Pattern) -> Any:
    def pullback(g: Array) -> Any:
        db = Thunk(lambda: _action(conj(data), g, _Pattern(pattern.columns, pattern.rows)))
        return Thunk(lambda: _gradient(data, b, g, pattern)[0]), db, ZeroTangent

    return _action(data, b, pattern), pullback


def _gradient_tangent(
    tangents: Any, data: Array, b: Array, g: Array, pattern: _Pattern
) -> tuple[Array, Array]:
    xp, count, n = interop.namespace(data, b, g), data.shape[0], b.shape[-2]
    (ddata, db), of_data, of_b = tangents, xp.zeros_like(data), xp.zeros_like(b)
    if present(ddata):
        entries, below, doubled, unit = _doubled(data, dense(ddata, data), b, pattern)
        above = xp.concat([g, xp.zeros_like(g)], axis=-2)
        of_entries, of_below = _gradient(entries, below, above, doubled)
        of_data = (of_entries[:count] + of_entries[count : 2 * count]) * unit
        of_b = of_below[..., n:, :] * unit
    if present(db):
        of_data = of_data + _gradient(data, dense(db, b), g, pattern)[0]
    return of_data, of_b


@_gradient.frule(host=False, lazy=True)
def _gradient_forward(tangents: Any, data: Array, b: Array, g: Array, pattern: _Pattern) -> Any:
    moved = _gradient_tangent(tangents[:2], data, b, g, pattern)
    if present(tangents[2]):
        moved = interop.accumulate(moved, _gradient(data, b, dense(tangents[2], g), pattern))
    return _gradient(data, b, g, pattern), moved


@_gradient.rrule(host=False, lazy=True)
def _gradient_reverse(data: Array, b: Array, g: Array, pattern: _Pattern) -> Any:
    def pullback(cotangents: Any) -> Any:
        # A Hessian is its own adjoint.
        ddata, db = _gradient_tangent(cotangents, data, b, g, pattern)
        return ddata, db, Thunk(lambda: _action_tangent(cotangents, data, b, pattern)), ZeroTangent

    return _gradient(data, b, g, pattern), pullback
