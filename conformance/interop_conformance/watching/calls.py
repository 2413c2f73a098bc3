"""One call as it is kept: its function, and NumPy copies of its arrays."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from interop import Array
from interop.tree import Structure


class Function(NamedTuple):
    """A primitive, or glue, on one engine."""

    fn: Any
    engine: str
    name: str
    # The `file:line` of its rule, and that rule's module.
    location: str
    module: str

    @property
    def key(self) -> tuple[str, str, str]:
        """The same for functions that one piece of code defines again at every step."""
        return self.name, self.location, self.engine


class Operand(NamedTuple):
    """One array of a call."""

    value: Array
    # "vjp" or "jvp", for each mode that was differentiating it.
    modes: tuple[str, ...] = ()
    # What else its engine needs to make it again, such as its device and strides.
    form: Any = None
    # For each `vmap` that it was under, a key. Their axes lead, in this order.
    levels: tuple[Any, ...] = ()

    @property
    def is_inexact(self) -> bool:
        return self.value.dtype.kind in "fc"


@dataclass(eq=False)
class Call:
    """`leaves` are those of `(args, kwargs)`, with None in the place of each operand.

    Under `vmap`, every operand that was mapped has one leading axis, for all levels together.
    """

    function: Function
    structure: Structure
    leaves: list[Any]
    operands: dict[int, Operand]
    # The `file:line` that made the call, and its number among the function's calls, from 1.
    caller: str
    number: int = 0
    # What there is to say of how it was kept.
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def modes(self) -> frozenset[str]:
        return frozenset(mode for operand in self.operands.values() for mode in operand.modes)

    @functools.cached_property
    def nbytes(self) -> int:
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, np.ndarray)]
        return sum(array.nbytes for array in (*arrays, *(o.value for o in self.operands.values())))

    @functools.cached_property
    def kind(self) -> tuple[Any, ...]:
        """All but the arrays' values. An object counts by its identity."""
        plain = (bool, int, float, complex, str, type(None))
        settings = [leaf if isinstance(leaf, plain) else id(leaf) for leaf in self.leaves]
        arrays = [(i, o.value.shape, o.value.dtype, o.modes) for i, o in self.operands.items()]
        return id(self.function.fn), self.caller, settings, arrays

    @functools.cached_property
    def digest(self) -> bytes:
        digest = hashlib.blake2b()
        for operand in self.operands.values():
            digest.update(operand.value.tobytes())
        return digest.digest()

    @functools.cached_property
    def span(self) -> tuple[float, float]:
        """The least and the greatest finite entry that was differentiated."""
        ends = [span_of(operand.value) for operand in self.operands.values() if operand.modes]
        lows, highs = zip((np.inf, -np.inf), *ends)
        return min(lows), max(highs)

    @functools.cached_property
    def is_finite(self) -> bool:
        return all(np.isfinite(operand.value).all() for operand in self.operands.values())

    @functools.cached_property
    def has_nan(self) -> bool:
        values = (operand.value for operand in self.operands.values())
        return not self.is_finite and any(np.isnan(value).any() for value in values)

    def detach(self) -> None:
        """Copy the arrays, which until now may share the program's memory."""
        self.leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in self.leaves]
        self.operands = {i: o._replace(value=o.value.copy()) for i, o in self.operands.items()}


def span_of(array: Array) -> tuple[float, float]:
    """Its least and greatest finite entries, or their sizes if they are complex."""
    values = abs(array) if array.dtype.kind == "c" else array
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)


def joined(operands: dict[int, Operand]) -> dict[int, Operand]:
    """The operands of a call under any number of `vmap`s, as those of a call under one."""
    sizes = {level: size for o in operands.values() for level, size in zip(o.levels, o.value.shape)}
    levels, rows = list(sizes), int(np.prod(list(sizes.values())))

    def join(operand: Operand) -> Operand:
        if not operand.levels:
            return operand
        shape = operand.value.shape[len(operand.levels) :]
        absent = [level for level in levels if level not in operand.levels]
        order = [levels.index(level) for level in (*absent, *operand.levels)]
        value = np.moveaxis(operand.value[(None,) * len(absent)], range(len(levels)), order)
        value = np.broadcast_to(value, (*sizes.values(), *shape)).reshape(rows, *shape)
        return operand._replace(value=value, levels=(0,))

    return {index: join(operand) for index, operand in operands.items()}
