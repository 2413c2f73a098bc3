"""Products that contract axes."""

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _define
from ._define import Array, Function, value_of
from ._elementwise import conj
from ._manipulation import expand_dims, matrix_transpose, moveaxis, reshape
from ._reductions import sum as _sum

# Below this many elements in an operand, planning an einsum costs more than the plan saves.
_PLANNED_SIZE = 1024


def _as_matrices(g: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Put back the axes that matmul drops for a vector."""
    if value_of(b).ndim == 1:
        g, b = expand_dims(g, -1), expand_dims(b, -1)
    if value_of(a).ndim == 1:
        g, a = expand_dims(g, -2), expand_dims(a, 0)
    return g, a, b


def _pull_left(g: Array, y: Array, a: Array, b: Array) -> Array:
    g, _, right = _as_matrices(g, value_of(a), b)
    return matmul(g, matrix_transpose(right))


def _pull_right(g: Array, y: Array, a: Array, b: Array) -> Array:
    g, left, _ = _as_matrices(g, a, value_of(b))
    product = matmul(matrix_transpose(left), g)
    return matrix_transpose(product) if value_of(b).ndim == 1 else product


matmul: Function = _define.differentiable(
    np.matmul,
    (lambda t, y, a, b: matmul(t, b), _pull_left),
    (lambda t, y, a, b: matmul(a, t), _pull_right),
)


@_define.composite(np.vecdot)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(
            f"vecdot needs vectors of one length, not {x1.shape[-1]} and {x2.shape[-1]}"
        )
    return _sum(conj(x1) * x2, axis=-1)


@_define.composite(np.tensordot)
def tensordot(x1: Array, x2: Array, /, axes: int | Sequence[Any] = 2) -> Array:
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    first, second = (np.atleast_1d(side).tolist() for side in axes)
    count = len(first)
    x1, x2 = moveaxis(x1, first, range(-count, 0)), moveaxis(x2, second, range(count))
    rows, inner, columns = x1.shape[: x1.ndim - count], x2.shape[:count], x2.shape[count:]
    if x1.shape != rows + inner:
        raise ValueError(f"tensordot cannot contract {x1.shape[len(rows) :]} with {inner}")
    left = reshape(x1, (math.prod(rows), math.prod(inner)))
    right = reshape(x2, (math.prod(inner), math.prod(columns)))
    return reshape(matmul(left, right), rows + columns)


def _spell_out(subscripts: str, operands: Sequence[Array]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result: no ellipsis, nothing implied."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    hidden = [value_of(x).ndim - len(term.replace("...", "")) for term, x in zip(terms, operands)]
    batch = spare[: max(hidden)]
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, hidden)]
    return terms, output.replace("...", batch)


def _einsum_rules(position: int) -> tuple[Function, Function]:
    def pushforward(t: Array, y: Array, *args: Any) -> Array:
        return _einsum(*args[:position], t, *args[position + 1 :])

    def pullback(g: Array, y: Array, subscripts: str, *operands: Array) -> Array:
        terms, output = _spell_out(subscripts, operands)
        spare = (c for c in string.ascii_letters if c not in "".join(terms))
        factors = list(zip(terms, operands))
        term, x = factors.pop(position - 1)
        x, wanted = value_of(x), ""
        for letter, size in zip(term, x.shape):
            if letter in wanted:  # A diagonal was taken, so the cotangent lies on one.
                wanted += next(spare)
                factors.append((letter + wanted[-1], np.eye(size, dtype=x.dtype)))
                continue
            wanted += letter
            if not any(letter in other for other in [output, *(name for name, _ in factors)]):
                factors.append((letter, np.ones(size, x.dtype)))
        names = ",".join([output, *(name for name, _ in factors)])
        return _einsum(f"{names}->{wanted}", g, *(factor for _, factor in factors))

    return pushforward, pullback


def _contract(subscripts: str, *operands: Array) -> Array:
    large = len(operands) > 1 and any(np.size(x) > _PLANNED_SIZE for x in operands)
    return np.einsum(subscripts, *operands, optimize=large or len(operands) > 3)


_einsum = _define.variadic(_contract, _einsum_rules)


def einsum(subscripts: str, /, *operands: Array, optimize: Any = None) -> Array:
    """NumPy's `einsum`, with the subscripts in a string. It chooses the order of contraction."""
    if not isinstance(subscripts, str):
        raise TypeError("einsum takes its subscripts as one string, such as 'ij,jk->ik'")
    return _einsum(subscripts, *operands)
