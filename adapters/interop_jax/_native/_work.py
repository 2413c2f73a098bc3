"""A call of host code as a loop over rows, which is the form that every kernel is given."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from interop import RuleError, Spec
from interop.adapter import HostJob
from interop.adapter.staging import Rows, conform

Shape = tuple[int, ...]


class UnfitError(Exception):
    """Why a call takes the callback, in words for `explain`."""


@dataclasses.dataclass(frozen=True)
class Part:
    """An operand or a result."""

    source: int | np.ndarray[Any, Any]
    """Its place among the operands or the results, or the value of a static argument."""
    leading: Shape
    """The axes that the loop runs over, of which any may have length 1."""
    core: Shape
    dtype: np.dtype[Any]
    working: np.dtype[Any]
    """Its dtype in the kernel."""

    @property
    def varies(self) -> bool:
        return math.prod(self.leading) != 1

    def working_in(self, dtype: Any) -> Part:
        return dataclasses.replace(self, working=np.dtype(dtype))


class Kernel(NamedTuple):
    """NumPy's strided loop, `int loop(context, data, sizes, steps, auxdata)`, for some work."""

    addresses: Sequence[int]
    """Of the loop, its context and its auxdata."""
    inputs: list[Part]
    outputs: list[Part]
    sizes: list[int]
    """Those after the number of rows."""
    steps: list[int]
    """Those after each part's step from row to row."""
    owner: Any
    """What keeps the addresses valid."""


class Work:
    def __init__(self, job: HostJob, operands: Sequence[Spec]) -> None:
        self.call, self.depth = call, depth = job.call, job.depth
        self.results = job.specs(operands)
        if not all(math.prod(spec.shape) for spec in (*operands, *self.results)):
            raise UnfitError("an array is empty")
        self.operands = [Spec(spec.shape[depth:], spec.dtype) for spec in operands]
        rows, contract = Rows(call, self.operands), call.primitive.contract
        self.loop: Shape = self.results[0].shape[:depth] + rows.shape
        self.stacked = rows.stacked
        """Which operands the code takes with a leading axis for the rows."""
        rank = len(self.loop)
        self.inputs, self.outputs = [], []
        for index, (spec, core) in enumerate(zip(operands, rows.cores)):
            shape, dtype = spec.shape, spec.dtype
            own = shape[depth : len(shape) - len(core)]
            leading = shape[:depth] + (1,) * (len(rows.shape) - len(own)) + own
            working = contract.working_dtype(dtype) if contract else dtype
            self.inputs.append(Part(index, leading, core, dtype, working))
        for index, spec in enumerate(self.results):
            shape = spec.shape
            if shape[:rank] != self.loop or (call.primitive.elementwise and shape[rank:]):
                raise UnfitError("its output has another shape than its arguments broadcast to")
            dtype = np.dtype(jax.dtypes.canonicalize_dtype(spec.dtype))
            self.outputs.append(Part(index, self.loop, shape[rank:], dtype, dtype))

    def returning(self, dtypes: Sequence[np.dtype[Any]], is_tuple: bool) -> list[Part]:
        """The outputs of code that returns these dtypes, if the callback would accept them."""
        call, count = self.call, len(dtypes)
        assert call.output is not None
        tree, flat = call.output.build(range(len(self.outputs))), tuple(range(count))
        if (type(tree), tree) != ((tuple, flat) if is_tuple else (int, 0)):
            raise UnfitError(
                "it does not return the array, or the tuple of arrays, that is declared"
            )
        xs = [np.zeros((), part.dtype) for part in self.inputs]
        specs = [Spec((), spec.dtype) for spec in self.results]
        try:
            conform(call, xs, [np.zeros((), dtype) for dtype in dtypes], specs)
        except RuleError:
            raise UnfitError("it does not return the dtype that is declared") from None
        return list(map(Part.working_in, self.outputs, dtypes))
