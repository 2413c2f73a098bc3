"""Small rules that show the format."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from array_api_compat import device

import interop
from interop import Array, Example, Thunk, ZeroTangent

from ._precision import computes_in_single

__all__ = ["concat", "diagm", "masked_min", "tanh"]


@interop.primitive(elementwise=True)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent. Its derivative is computed from its output."""
    return interop.namespace(x).tanh(x)


@tanh.rrule(tags="reuses-output")
def _tanh_reverse(x: Array) -> Any:
    xp, y = interop.namespace(x), tanh(x)

    def pullback(dy: Array) -> Array:
        # In the tails 1 - y² cancels. It is (1 + y)² exp(-2x) on the right, and it is even.
        left = xp.real(x) < 0
        root = xp.where(left, 1 - y, 1 + y) * xp.exp(xp.where(left, x, -x))
        return dy * xp.conj(xp.where(xp.abs(y) < 0.5, 1 - y * y, root * root))

    return y, pullback


@tanh.examples
def _tanh_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example(rng.normal(size=3))
    yield Example(rng.normal(size=2) + 1j * rng.uniform(-1, 1, size=2)).named("complex")


@interop.primitive
def diagm(diagonals: Mapping[int, Array]) -> Array:
    """The smallest square matrix with `diagonals[k]` on diagonal `k`; `k > 0` is above the main.

    A vector that is too short for its diagonal is followed by zeros.
    """
    xp, matrix = interop.namespace(diagonals), None
    size = _matrix_size(diagonals)
    for offset, vector in diagonals.items():
        zeros = xp.zeros(size - vector.shape[0], dtype=vector.dtype, device=device(vector))
        padded = xp.concat([vector, zeros])
        mask = xp.eye(size, k=operator.index(offset), dtype=xp.bool, device=device(vector))
        band = xp.where(mask, padded[:, None] if offset > 0 else padded, 0)
        matrix = band if matrix is None else xp.add(matrix, band)
    return matrix


def _matrix_size(diagonals: Any) -> int:
    entries = diagonals.items() if isinstance(diagonals, dict) else ()
    if not entries or not all(
        hasattr(offset, "__index__") and getattr(vector, "ndim", None) == 1
        for offset, vector in entries
    ):
        raise interop.RuleError(
            "diagm: argument 'diagonals' must be a dict from integer offsets to 1-D arrays, "
            "with at least one entry, such as {0: main, 1: above}."
        )
    return max(vector.shape[0] + abs(operator.index(offset)) for offset, vector in entries)  # type: ignore[no-any-return]


@diagm.rrule
def _diagm_reverse(diagonals: Mapping[int, Array]) -> Any:
    xp = interop.namespace(diagonals)
    lengths = {offset: vector.shape[0] for offset, vector in diagonals.items()}

    # The keys are static, so the cotangent is a dict with the same keys.
    def pullback(dy: Array) -> Any:
        return {k: xp.linalg.diagonal(dy, offset=int(k))[:n] for k, n in lengths.items()}

    return diagm(diagonals), pullback


@diagm.examples
def _diagm_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example({0: rng.normal(size=3), 1: rng.normal(size=1), -1: rng.normal(size=2) * 1j})


@interop.primitive
def masked_min(x: Array, mask: Array, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """The least element of `x` where `mask` is true, or infinity if it is true nowhere.

    No shape depends on the mask, as that of `x[mask]` would, so it can be compiled and mapped.
    """
    xp = interop.namespace(x, mask)
    return xp.min(xp.where(xp.asarray(mask, dtype=xp.bool), x, xp.inf), axis=axis)


@masked_min.rrule
@computes_in_single
def _masked_min_reverse(x: Array, mask: Array, *, axis: int | tuple[int, ...] | None = None) -> Any:
    xp = interop.namespace(x, mask)
    y = masked_min(x, mask, axis=axis)
    least = y if axis is None else xp.expand_dims(y, axis=axis)
    # Ties share equally: that is the subgradient of least norm.
    winners = xp.asarray(mask, dtype=xp.bool) & ((x == least) | xp.isnan(x))
    count = xp.maximum(xp.count_nonzero(winners, axis=axis, keepdims=True), 1)

    def pullback(dy: Array) -> Any:
        return xp.where(winners, xp.divide(xp.reshape(dy, count.shape), count), 0), ZeroTangent

    return y, pullback


@masked_min.examples
def _masked_min_examples(rng: np.random.Generator) -> Iterator[Example]:
    x = rng.permutation(6).reshape(2, 3) + rng.uniform(0, 0.5, size=(2, 3))
    yield Example(x, x > x.min())
    yield Example(x, np.array([True, False, True]), axis=1).named("by rows")


@interop.primitive
def concat(arrays: Sequence[Array], *, axis: int = 0) -> Array:
    """A list or tuple of arrays, joined along an axis that they have."""
    if not isinstance(arrays, list | tuple) or not arrays or axis is None:
        raise interop.RuleError("concat: pass a list of at least one array, and an integer axis.")
    return interop.namespace(arrays).concat(arrays, axis=axis)


@concat.rrule
def _concat_reverse(arrays: Sequence[Array], *, axis: int = 0) -> Any:
    y = concat(arrays, axis=axis)
    edges = [0, *itertools.accumulate(array.shape[axis] for array in arrays)]
    before = (slice(None),) * (axis % y.ndim)

    def pullback(dy: Array) -> Any:
        def piece(start: int, stop: int) -> Thunk:
            return Thunk(lambda: dy[(*before, slice(start, stop))])

        # One entry, for the one parameter. It is a list, even if of one array.
        return ([piece(*pair) for pair in itertools.pairwise(edges)],)

    return y, pullback


@concat.examples
def _concat_examples(rng: np.random.Generator) -> Iterator[Example]:
    yield Example([rng.normal(size=(2, 1)), rng.normal(size=(2, 2)) * 1j], axis=-1)
    yield Example([rng.normal(size=2)]).named("a list of one")
