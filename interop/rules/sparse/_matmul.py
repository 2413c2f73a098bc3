"""The product of a sparse and a dense matrix, and its adjoint in the sparse one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import interop
from interop import Array, Example, Spec, Thunk, ZeroTangent

from ..linalg import _samples
from ..linalg._matrices import dense, present
from . import _csr
from ._csr import CSR

# Entries are gathered about this many numbers at a time, which bounds memory and stays in cache.
_GATHERED = 2**16


def _product_spec(A: CSR, x: Any, *, adjoint: bool = False) -> Spec:
    _csr.require_layout("matmul", A)
    return _csr.result_spec("matmul", A, "x", x, A.shape[::-1] if adjoint else A.shape)


@interop.primitive(host=True, out=_product_spec)
def matmul(A: CSR, x: Array, *, adjoint: bool = False) -> Array:
    """`A @ x`, or `A^H @ x`, for a dense vector `(n,)` or dense matrices `(..., n, k)`."""
    x = np.asarray(x)
    spec = _product_spec(A, x, adjoint=adjoint)
    a = _csr.to_scipy("matmul", A, spec.dtype)
    return _csr.from_columns((a.T.conj(copy=False) if adjoint else a) @ _csr.as_columns(x), spec)


def data_tangent(tangent: Any) -> Any:
    """The tangent of the entries, from that of a `CSR` as a lazy rule receives it."""
    tangent = interop.unthunk(tangent)
    return interop.unthunk(tangent.data) if present(tangent) else ZeroTangent


@matmul.frule(host=False, lazy=True)
def _forward(tangents: Any, A: CSR, x: Array, *, adjoint: bool = False) -> Any:
    ddata, dx = data_tangent(tangents[0]), tangents[1]
    dy = matmul(A, dense(dx, x), adjoint=adjoint) if present(dx) else 0
    if present(ddata):
        dy = dy + matmul(A.with_data(ddata), x, adjoint=adjoint)
    return matmul(A, x, adjoint=adjoint), dy


@matmul.rrule(host=False)
def _reverse(A: CSR, x: Array, *, adjoint: bool = False) -> Any:
    def pullback(dy: Array) -> Any:
        left, right = (x, dy) if adjoint else (dy, x)
        ddata = Thunk(lambda: sampled(A.indices, A.indptr, left, right))
        return {"data": ddata}, Thunk(lambda: matmul(A, dy, adjoint=not adjoint))

    return matmul(A, x, adjoint=adjoint), pullback


@matmul.examples
def _examples(rng: np.random.Generator) -> Iterator[Example]:
    data = _samples.normal(rng, 4, dtype=complex)
    unsorted_with_duplicates = CSR(data, [2, 0, 2, 1], [0, 3, 4], (2, 3))
    yield Example(unsorted_with_duplicates, _samples.normal(rng, 3, 2))


def _sampled_spec(indices: Any, indptr: Any, left: Any, right: Any) -> Spec:
    return Spec(indices.shape, _csr.result_dtype(left, right))


@interop.primitive(host=True, out=_sampled_spec)
def sampled(indices: Array, indptr: Array, left: Array, right: Array) -> Array:
    """The entries of `left @ right^H` on a pattern, summed over any stack."""
    counts = np.diff(indptr).astype(np.intp, copy=False)
    left, right = (np.ascontiguousarray(_csr.as_columns(x)) for x in (left, right.conj()))
    dtype = _csr.result_dtype(left, right)
    if left.shape[1] == 1:
        entries = np.repeat(left[:, 0].astype(dtype, copy=False), counts)
        return np.multiply(entries, right[:, 0].take(indices), out=entries)
    return row_products(left, right, np.repeat(np.arange(len(counts)), counts), indices)


def row_products(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Some entries of `left @ right.T`, for NumPy matrices."""
    entries = np.empty(len(rows), _csr.result_dtype(left, right))
    step = max(_GATHERED // max(left.shape[1], 1), 1)
    for start in range(0, len(entries), step):
        part = slice(start, start + step)
        gathered = left.take(rows[part], axis=0), right.take(columns[part], axis=0)
        entries[part] = np.einsum("ij,ij->i", *gathered)
    return entries


@sampled.frule(host=False, lazy=True)
def _sampled_forward(
    tangents: Any, indices: Array, indptr: Array, left: Array, right: Array
) -> Any:
    dleft, dright = tangents[2:]
    dy = sampled(indices, indptr, dense(dleft, left), right) if present(dleft) else 0
    if present(dright):
        dy = dy + sampled(indices, indptr, left, dense(dright, right))
    return sampled(indices, indptr, left, right), dy


@sampled.rrule(host=False)
def _sampled_reverse(indices: Array, indptr: Array, left: Array, right: Array) -> Any:
    def pullback(dentries: Array) -> Any:
        a = CSR(dentries, indices, indptr, (left.shape[-2:][0], right.shape[-2:][0]))
        dright = Thunk(lambda: matmul(a, left, adjoint=True))
        return None, None, Thunk(lambda: matmul(a, right)), dright

    return sampled(indices, indptr, left, right), pullback
